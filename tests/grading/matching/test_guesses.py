"""Values that follow from names and shapes, without running any layer."""

import numpy as np

from gnncheck.grading.matching.blind_guesses import blind_guesses
from gnncheck.grading.matching.guesses import Layouts, first_guess

MATRIX = np.arange(1.0, 13).reshape(3, 4)
VECTOR = np.array([20.0, 30, 40])


def layouts(shapes, biases=(), weights=None, weight_biases=()):
    return Layouts(shapes, set(biases), weights or {"w": MATRIX}, set(weight_biases))


def test_the_first_guess_pairs_vectors_by_their_roles():
    weights = {"scale": VECTOR, "shift": -VECTOR}
    guess = first_guess(layouts({"p": (3,), "q": (3,), "r": (3,)}, "pr", weights, ["shift"]))
    assert [guess[name][0] for name in "pqr"] == [-20, 20, 0]


def test_a_matrix_is_cut_and_transposed_to_fit():
    guesses = blind_guesses(layouts({"left": (2, 3), "right": (2, 3)}))
    halves = [MATRIX[:, :2].T.tolist(), MATRIX[:, 2:].T.tolist()]
    assert halves in [[values.tolist() for values in guess.values()] for guess in guesses]


def test_no_guess_leaves_a_weight_out():
    assert list(blind_guesses(layouts({"half": (3, 2)}))) == []


def test_room_for_a_bias():
    weights = {"w": MATRIX, "c": VECTOR}
    assert layouts({"a": (4, 3), "b": (1, 3)}, "b", weights, "c").has_room_for_biases
    assert not layouts({"a": (4, 3)}, "", weights, "c").has_room_for_biases
