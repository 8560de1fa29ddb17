"""Hypothesis as a way in, and a law written outside the package."""

import numpy as np
import pytest
import torch
from hypothesis import find, given
from hypothesis.errors import FailedHealthCheck, Unsatisfiable
from torch import nn

import gnncheck
from checks import Plain, assert_script_fails, built, failures, neighbour_sum
from gnncheck.generators import graphs
from models import pointing

SOUND = built(Plain)


@given(gnncheck.infer(SOUND).strategy(max_nodes=6))
@pytest.mark.parametrize("law", ["permutation", "batching"])
def test_a_sound_model_keeps_the_law_on_drawn_graphs(law, graph):
    gnncheck.assert_law(law, SOUND, graph)


def breaks(law, model, graph):
    try:
        gnncheck.assert_law(law, model, graph)
    except AssertionError as error:
        return f"{law} failed" in str(error)
    return False


def test_drawn_graphs_shrink_and_show_a_fault():
    model = built(lambda: Plain(lambda h, _: h.cumsum(0)))
    graph = find(gnncheck.infer(model).strategy(), lambda graph: graph.num_edges)
    assert graph.num_nodes == 2
    assert breaks("permutation", model, graph)
    assert not breaks("permutation", SOUND, graph)


def test_the_spec_of_an_example_is_remembered():
    example = built(pointing.ragged_table)
    for model, broken in (
        (pointing.minus_one_for_none, False),
        (pointing.reads_the_last_node_for_none, True),
    ):
        strategy = gnncheck.infer(model, example=example).strategy()
        graph = find(strategy, lambda graph: graph.num_nodes > 4)
        assert breaks("batching", model, graph) == broken


def test_a_test_in_which_no_graph_decides_anything_does_not_pass():
    with pytest.raises(AssertionError, match="inconclusive"):
        gnncheck.assert_law("permutation", SOUND, gnncheck.Graph(1))
    with pytest.raises(gnncheck.InputError, match="does not apply"):
        gnncheck.assert_law("key_order", SOUND, gnncheck.Graph(2))

    @given(graphs(max_nodes=1))
    def test(graph):
        gnncheck.assert_law("permutation", SOUND, graph)

    with pytest.raises((Unsatisfiable, FailedHealthCheck)):
        test()


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_the_users_strategy_is_searched_with_its_own_features_and_edges():
    def trips_on_one_way_edges(h, edge_index):
        leaving, arriving = (torch.bincount(row, minlength=len(h)) for row in edge_index)
        return neighbour_sum(h, edge_index) / (leaving == arriving)[:, None]

    def trips_on_one_value(h, edge_index):
        return neighbour_sum(h, edge_index) / (h - 1.25)

    rare = graphs(features=4).map(lambda graph: graph.with_node(x=0 * graph.x + 1.25))
    for model, strategy in (
        (trips_on_one_way_edges, graphs(directed=True)),
        (trips_on_one_value, rare),
    ):
        assert not failures(model, laws=["finite"])
        assert failures(model, laws=["finite"], graphs=strategy) == {"finite"}


def gradients_add_up(model, batch):
    apart = [model.gradients([graph]) for graph in batch]
    together = model.gradients(batch)
    sizes = [{"size": gnncheck.Part("graph", np.array([[float(size)]]))} for size in (
        max(abs(each["x"]).max() for each in apart) > 0,
        abs(together["x"]).max() > 0,
    )]  # fmt: skip
    return [gnncheck.Comparison(*sizes)] * len(batch)


def first_flat_submodule(failure):
    calls = failure.submodule_calls()
    flat = (call.name for call in calls if call.inputs[0].any() and not call.outputs[0].any())
    return gnncheck.Culprit(next(flat, None))


def shows_no_gradient(failure):
    code = failure.call_code()
    x = code.code["x"]
    return [*code.assignments, f"{x}.requires_grad_()", code.call,
            f"{code.code['output']}.sum().backward()", f"assert {x}.grad.any()"]  # fmt: skip


KEEPS_LEARNING = gnncheck.Law(
    name="keeps_learning",
    statement="A batch gives the inputs a gradient if its graphs do alone.",
    check=gradients_add_up,
    draws=gnncheck.Draws.BATCH,
    needs=(gnncheck.cannot_batch,),
    default=False,
    culprit=first_flat_submodule,
    reproduction=shows_no_gradient,
)


class Gate(nn.Module):
    def forward(self, h, batch):
        return h * (batch.max() == 0)


class Pooled(nn.Module):
    def __init__(self, gate):
        super().__init__()
        self.layer, self.gate = Plain(), gate

    def forward(self, x, edge_index, batch):
        h = self.layer(x, edge_index)
        return h if self.gate is None else self.gate(h, batch)


@pytest.mark.usefixtures("named_laws_only")
def test_a_law_from_outside_has_batches_gradients_a_culprit_and_a_reproduction():
    assert gnncheck.check(built(lambda: Pooled(None)), laws=[KEEPS_LEARNING]).ok
    model = built(lambda: Pooled(Gate()))
    found = gnncheck.check(model, laws=[KEEPS_LEARNING])["keeps_learning"].counterexample
    assert [graph.num_nodes for graph in found.graphs] == [1, 1]
    assert found.culprit == "gate"
    assert_script_fails(found, model=model)
    lone = gnncheck.check(lambda x: x.sum(0), output="graph", laws=[KEEPS_LEARNING])
    assert lone["keeps_learning"].reason == "it takes one graph at a time"


@pytest.mark.usefixtures("named_laws_only")
def test_a_crash_while_explaining_does_not_cost_the_report():
    def crash(failure):
        raise KeyError("lost")

    law = gnncheck.Law(**{**vars(KEEPS_LEARNING), "culprit": crash, "reproduction": crash})
    result = gnncheck.check(built(lambda: Pooled(Gate())), laws=[law])["keeps_learning"]
    assert result.status == "failed"
    assert "could not be placed: KeyError('lost')" in str(result)


def test_assert_law_sees_each_change_to_a_model_that_it_has_read():
    class Switched(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.leak, self.gain = torch.nn.Parameter(torch.zeros(()), requires_grad=False), 1

        def forward(self, x, adj):
            return adj @ x + x + self.gain * self.leak * x.cumsum(0)

    model, graph = Switched(), gnncheck.Graph.from_edges(3, [(0, 1)])
    gnncheck.infer(model)
    gnncheck.assert_law("permutation", model, graph)
    model.leak.data += 1
    with pytest.raises(AssertionError, match="permutation failed"):
        gnncheck.assert_law("permutation", model, graph)
    model.gain = 0
    gnncheck.assert_law("permutation", model, graph)
