"""The rule for a split, on made-up outputs whose truth is known."""

import numpy as np
import pytest

from gnncheck.generators.spec.batch import Level
from gnncheck.properties.engine.outputs import Part
from gnncheck.properties.power.copies import summary
from gnncheck.properties.power.separation import separate

EPSILON = np.finfo(float).eps


def observer(truth, noise, calls=None):
    rng = np.random.default_rng(0)
    truth, noise = np.asarray(truth, float), np.broadcast_to(noise, len(truth))

    def observe(draw, copies, which):
        if calls is not None:
            calls.append(len(copies) * len(which))
        return [truth[g] + noise[g] * rng.standard_normal((len(copies), 1)) for g in which]

    return observe


def verdicts(observe, graphs, draws=2):
    found = separate(observe, np.arange(graphs) // 2, draws, EPSILON)
    doubts = (found.unsure | found.unusable).reshape(-1, 2).any(axis=1)
    tied = found.classes[::2] == found.classes[1::2]
    return np.where(doubts, "inconclusive", np.where(tied, "tied", "separated")).tolist()


def test_each_pair_is_judged_by_its_own_noise():
    truth = [1, 1 + 8e-5, 1, 1, 1, 1, 1, 1 + 1e-3, 1, 1 + 1e-13]
    noise = np.repeat([1e-15, 5e-3, 1e-15, 5e-3, 0], 2)
    expected = ["separated", "inconclusive", "tied", "inconclusive", "tied"]
    assert verdicts(observer(truth, noise), 10) == expected


def test_noise_in_one_number_never_earns_credit():
    assert "separated" not in verdicts(observer(np.ones(2000), 1e-3), 2000, draws=1)


def test_nor_do_outputs_that_often_agree_by_luck():
    rng = np.random.default_rng(0)

    def coins(draw, copies, which):
        return rng.integers(2, size=(len(which), len(copies), 1)).astype(float)

    assert "separated" not in verdicts(coins, 3000, draws=1)


@pytest.mark.parametrize(("split", "copies"), [(20, 16), (500, 4)])
def test_a_tie_takes_one_copy_a_draw_and_a_split_fewer_among_many_quiet_graphs(split, copies):
    calls, truth = [], [1, 2] * split + [1, 1] * 10
    found = verdicts(observer(truth, 1e-16, calls), len(truth), draws=3)
    assert found == ["separated"] * split + ["tied"] * 10
    assert sum(calls) == 2 * split * copies + 20 * 3


def test_all_against_all_finds_the_true_classes():
    truth = np.random.default_rng(0).integers(4, size=(300, 3))
    found = separate(observer(truth + 1, 1e-14), np.zeros(300, int), 2, EPSILON)
    same = (truth[:, None] == truth).all(axis=2)
    assert ((found.classes[:, None] == found.classes) == same).all()
    assert not found.unsure.any()


@pytest.mark.parametrize(("failing_draw", "expected"), [(0, "inconclusive"), (1, "separated")])
def test_a_draw_that_fails(failing_draw, expected):
    def observe(draw, copies, which):
        values = [np.full((len(copies), 1), 1.0 + g * (draw == 2)) for g in which]
        return [None, *values[1:]] if draw == failing_draw else values

    assert verdicts(observe, 2, draws=3) == [expected]


def test_node_outputs_are_compared_as_multisets_of_whole_rows():
    def of(rows):
        return summary({"output": Part(Level.NODE, np.array(rows, float))})

    assert of([[0, 1], [1, 0]]) == pytest.approx(of([[1, 0], [0, 1]]))
    assert of([[0, 1], [1, 0]]) != pytest.approx(of([[0, 0], [1, 1]]))
