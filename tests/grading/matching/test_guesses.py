"""The ways to lay weights out, without running any layer."""

from itertools import islice

import numpy as np

from gnncheck.grading.matching.guesses import Sides, paired
from gnncheck.grading.matching.rearranging import has_room, rearrangements
from gnncheck.grading.matching.tracing import ColumnMatcher, WeightUse

MATRIX = np.arange(1.0, 13).reshape(3, 4)
VECTOR = np.array([20.0, 30, 40])


def sides(shapes, biases=(), weights=None, weight_biases=()):
    return Sides(shapes, frozenset(biases), weights or {"w": MATRIX}, frozenset(weight_biases))


def test_the_first_guess_pairs_vectors_by_their_roles():
    weights = {"scale": VECTOR, "shift": -VECTOR}
    guess = paired(sides({"p": (3,), "q": (3,), "r": (3,)}, "pr", weights, ["shift"]))
    assert [guess[name][0] for name in "pqr"] == [-20, 20, 0]


def test_a_matrix_is_cut_and_transposed_to_fit():
    guesses = rearrangements(sides({"left": (2, 3), "right": (2, 3)}))
    halves = [MATRIX[:, :2].T.tolist(), MATRIX[:, 2:].T.tolist()]
    assert halves in [[v.tolist() for v in each.values.values()] for each in islice(guesses, 20)]


def test_no_guess_leaves_a_weight_out():
    assert list(rearrangements(sides({"half": (3, 2)}))) == []


def test_room_for_a_bias():
    weights = {"w": MATRIX, "c": VECTOR}
    assert has_room(sides({"a": (4, 3), "b": (1, 3)}, "b", weights, "c"))
    assert not has_room(sides({"a": (4, 3)}, "", weights, "c"))


def test_a_matrix_follows_the_order_of_its_inputs_columns():
    columns = np.array([[1.0], [2], [3], [4]])
    order = [2, 0, 3, 1]
    matcher = ColumnMatcher(sides({"own": (4, 3)}), [WeightUse(["w"], 1, columns)])
    found = matcher.match(lambda values: [WeightUse(["own"], 0, columns[order])])
    assert found["own"].tolist() == MATRIX[:, order].T.tolist()
