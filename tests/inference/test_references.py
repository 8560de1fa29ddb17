"""Inputs that point into the graph are read, renumbered, batched and reduced."""

import numpy as np
import pytest
import torch
from torch import nn
from torch_geometric.data import Data

import gnncheck
from checks import assert_script_fails, built, failures, neighbour_sum
from gnncheck import Graph
from gnncheck.checking.checker import Checker
from gnncheck.checking.origin import Origin
from models import pointing
from models.pointing import EDGES, nearest

LAWS = ["permutation", "edge_order", "batching", "any_graph"]
FAULTY = [case for case in pointing.CASES if case.wrong]


@pytest.mark.parametrize("case", pointing.CASES, ids=lambda case: case.name)
def test_a_correct_model_passes(case):
    report = gnncheck.check(case.right, example=built(case.example), laws=LAWS)
    assert report.ok, report
    assert report["permutation"].status == "passed"


@pytest.mark.parametrize("case", FAULTY, ids=lambda case: case.wrong.__name__)
@pytest.mark.usefixtures("named_laws_only")
def test_a_fault_is_caught_on_a_small_graph_and_reproduced(case):
    checker = Checker(case.wrong, {"example": built(case.example), "laws": LAWS}, Origin())
    results = map(checker.result, checker.laws)  # No law is searched after the first that fails.
    found = next(result.counterexample for result in results if result.status == "failed")
    assert sum(graph.num_nodes for graph in found.graphs) <= 12
    assert gnncheck.Counterexample.from_dict(found.to_dict()).graphs == found.graphs
    assert_script_fails(found, model=case.wrong)


def test_what_every_example_shows_is_kept():
    def model(x, table):
        assert (table != torch.arange(len(x))[:, None]).all()
        assert (table.sort().values.diff() > 0).all()
        return x + x[table].sum(1)

    spec = gnncheck.infer(model, example=(torch.randn(7, 4), nearest(7, 3)))
    assert spec.inputs["table"].kind == gnncheck.Ref("node", itself=False, repeats=False)
    for each in (spec, eval(repr(spec))):  # Cut from the example, and then drawn.
        assert gnncheck.check(model, spec=each, laws=LAWS).ok


def test_references_follow_their_rows():
    faces = {"face": (2, {"corners": [[0, 1, 2], [1, 2, 3]]})}
    refs = {"corners": "node", "next": "node"}
    graph = Graph(4, node={"next": [1, 2, 3, 0]}, sets=faces, refs=refs)
    assert graph.relabel([3, 2, 1, 0]).arrays("face")["corners"].tolist() == [[3, 2, 1], [2, 1, 0]]
    smaller = graph.without_nodes([0])
    assert smaller.arrays("face")["corners"].tolist() == [[0, 1, 2]]
    assert smaller.node["next"].tolist() == [1, 2, -1]
    union = Graph.join([smaller, graph])
    assert union.arrays("face")["corners"].tolist() == [[0, 1, 2], [3, 4, 5], [4, 5, 6]]
    assert union.node["next"].tolist() == [1, 2, -1, 4, 5, 6, 3]
    assert Graph.from_dict(union.to_dict()) == eval(repr(union)) == union != graph
    with pytest.raises(gnncheck.InputError, match="names a node"):
        Graph(2, node={"next": [1, 2]}, refs={"next": "node"})


def through_python(x, edge_index, numbers):
    return torch.stack([x[each] for each in numbers.tolist()]) + neighbour_sum(x, edge_index)


@pytest.mark.usefixtures("verdicts_only")
def test_numbers_that_cannot_be_followed_are_read_by_their_symmetry_unless_declared():
    example = torch.randn(7, 4), EDGES, torch.tensor([0, 0, 1, 1, 4, 4, 2])
    options = {"example": example, "laws": ["permutation", "stateless"]}
    report = gnncheck.check(through_python, **options)
    assert report.ok
    assert report.spec.inputs["numbers"].kind.into == "node"
    assert failures(through_python, inputs={"numbers": "node"}, **options) == {"permutation"}
    laws = {"laws": ["permutation"], "spec": report.spec}
    assert gnncheck.check(through_python, inputs={"numbers": "ref:node"}, **laws).ok


def test_a_table_of_the_nodes_own_weights_is_no_fault():
    class Transductive(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(7, 4)

        def forward(self, edge_index):
            return neighbour_sum(self.table.weight, edge_index)

    report = gnncheck.check(built(Transductive), example=(EDGES,), laws=["permutation"])
    assert report["permutation"].status == "passed"


def test_integers_of_unknown_name_and_no_example_are_in_doubt():
    report = gnncheck.check(lambda x, edge_index, knn: x + x[knn], laws=["permutation"])
    assert "example=" in report["permutation"].reason


def test_an_unnamed_array_that_the_batch_vector_indexes_is_per_graph():
    report = gnncheck.check(lambda x, u, batch: x + u[batch], laws=LAWS)
    assert report.ok
    assert report.spec.inputs["u"].rows == "graph"


@pytest.mark.usefixtures("verdicts_only")
def test_pygs_collation_of_a_table_is_checked():
    class Offset(Data):
        def __inc__(self, key, value, *args, **kwargs):
            return (
                self.num_nodes if key == "table" else super().__inc__(key, value, *args, **kwargs)
            )

    for kind, broken in ((Offset, set()), (Data, {"batching"})):
        data = [kind(x=torch.randn(n, 4), table=nearest(n, 3)) for n in (6, 8, 9)]
        assert failures(lambda data: data.x[data.table].sum(1), data=data, laws=LAWS) == broken


def test_a_transposed_matrix_has_the_targets_on_its_rows():
    def mean_of_sources(x, adj_t):
        return torch.sparse.mm(adj_t, x) / torch.sparse.mm(adj_t, torch.ones_like(x))

    domain = {"directed": True, "min_degree": 1, "min_nodes": 2}
    assert gnncheck.check(mean_of_sources, features=4, domain=domain, laws=["finite"]).ok


def test_an_output_that_cannot_be_read_is_named():
    report = gnncheck.check(lambda x: (x, "done", np.array(["a"])), laws=["permutation"])
    assert "output[1] is not compared" in report.binding
    assert "output[1], output[2]" in str(report)


def test_pairs_that_never_share_an_end_are_kept_so_and_the_report_says_it():
    x, edges, pairs, gaps = built(pointing.with_more_pairs)
    options = {"example": (x, edges, pairs, gaps), "laws": ["permutation"]}
    report = gnncheck.check(pointing.two_sets_of_edges, **options)
    assert "pairs in contacts that share a source" in str(report)
    pairs[0, 0] = 1
    assert "share a source" not in str(gnncheck.check(pointing.two_sets_of_edges, **options))


def test_lists_that_may_not_be_neighbours_are_in_doubt():
    def bags(x, words):
        return x + torch.tensor([[sum(each)] for each in words])

    example = torch.randn(5, 4), [[1], [0, 3], [4, 4, 2], [2], [1, 0]]
    report = gnncheck.check(bags, example=example, laws=["permutation"])
    assert report["permutation"].status == "inconclusive"
    assert "may hold categories" in report["permutation"].reason
