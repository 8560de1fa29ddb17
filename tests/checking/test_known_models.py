"""Models with known verdicts: each fault is caught, and each correct model is left in peace."""

import pytest
import torch_geometric

import gnncheck
from checks import assert_script_fails, built, line_shown, statuses
from gnncheck.properties.laws.registry import LAWS
from models import faults, pyg, reported, styles

CULPRITS = {
    "RecurrentReadout": "cell",
    "LstmOverNeighbours": "cell",
    "InstanceNormWithoutBatch": "norm",
    "CachedNormalisation": "first",
}
#: A piece of the line that each report must show.
LINES = {
    "HeadsViewMixesNodes": "h.view(4, len(h), 4)",
    "GraphTokenWrongRow": "to_dense_batch(rows[order], owner)",
    "RecurrentReadout": "self.cell(dense)",
    "LstmOverNeighbours": "self.cell(h[table])",
    "ReverseEdgeAssumedAdjacent": "state[back]",
    "PoolSoftmaxOverBatch": "logit.softmax(0)",
    "InstanceNormWithoutBatch": "self.norm(h)",
    "BiasOnPaddingSlot": "self.messages(h)[table].sum(1)",
    "SoftmaxOnBatchAxis": "logit.softmax(0)",
    "DropoutInEval": "F.dropout(h, 0.2)",
    "CachedNormalisation": "self.first(x, edge_index)",
    "EdgeWeightScaledInPlace": "weight *= factor",
    "SelfLoopsAddedInPlace": "adj += torch.eye",
    "NodeCountFromEdges": 'scatter(message, dst, 0, reduce="mean")',
    "IsolatedNodeAttendsToAll": "logit.softmax(1)",
    "NeighbourCap32": "table[:, :32]",
    "NodesPast24Dropped": "to_dense_batch(",
    "SampleVarianceOfOneNode": "/ (len(h) - 1)",
    "SoftmaxShiftedByGlobalMax": "logit.max()",
    "RootOfZeroDistance": "squared.sqrt()",
    "padded": ".mean(1)",
    "positions": "x.data +=",
    "forces_along_axes": ".pow(self.power)",
    "typed": "self.relations[key]",
    "pair_tensor": ".triu()",
    "softmax_over_the_batch": ".softmax(0)",
    "isolated_nodes": "/ degree(x, edge_index)",
    "cached_normalisation": "* self.scale",
    "order_of_types": "stacked[src]",
    "sparse_differs": "edge_index.to(x.dtype) @",
    "not_saved": "/ self.mean_degree",
}
KEPT_FROM_SPILLING = ("deterministic", "stateless", "inputs_unchanged")


@pytest.mark.parametrize("case", faults.CASES, ids=lambda case: case.faulty.__name__)
def test_fault_is_caught_under_its_law(case, device):
    report = gnncheck.check(built(case.faulty), device=device)
    found = report[case.law].counterexample
    assert report[case.law].status == "failed"
    assert not report.ok
    assert found.culprit == CULPRITS.get(case.faulty.__name__)
    assert LINES[case.faulty.__name__] in line_shown(found)
    assert len(str(report[case.law]).splitlines()) <= 10
    smallest = {"NeighbourCap32": 34, "NodesPast24Dropped": 25}.get(case.faulty.__name__, 4)
    assert sum(graph.num_nodes for graph in found.graphs) <= smallest
    if case.law in KEPT_FROM_SPILLING:
        assert statuses(report, "failed") == {case.law}
    if device == "cpu":
        assert_script_fails(found, model=built(case.faulty))


@pytest.mark.parametrize("case", faults.CASES, ids=lambda case: case.repaired.__name__)
def test_twin_passes_on_enough_cases(case, device):
    report = gnncheck.check(built(case.repaired), device=device)
    assert report.ok, report
    for result in report.having("passed"):
        assert result.decisive >= LAWS[result.law].cases
    assert len(report.having("passed")) >= 9


@pytest.mark.parametrize("case", styles.CASES + reported.CASES, ids=lambda case: case.name)
def test_verdict_from_an_example_alone(case, device):
    example = built(case.example)
    report = gnncheck.check(
        built(case.build), example=example, laws=case.laws or None, device=device
    )
    if not case.breaks:
        assert report.ok, report
        return
    assert statuses(report, "failed") == {case.breaks}
    assert LINES[case.name] in line_shown(report[case.breaks].counterexample)
    if device == "cpu":
        model = built(case.build)
        assert_script_fails(report[case.breaks].counterexample, model=model, new_model=type(model))


# The survey in benchmarks/ checks them all. These differ in how they must be called.
NEWER_IN_PYG = {"ClusterPooling", "ARLinkPredictor"}
SOME_OF_PYG = {
    "GCN2Conv", "HEATConv", "NNConv", "RGATConv", "PointNetConv", "SortAggregation", "TopKPooling",
    "ClusterPooling", "DenseGATConv", "SignedGCN", "DeepGCNLayer", "LabelPropagation",
    "ARLinkPredictor", "global_max_pool", "HeteroLinear", "MulAggregation", "ChebConv[norm=None]",
}  # fmt: skip


@pytest.mark.parametrize(
    "case", [c for c in pyg.CASES if c.name in SOME_OF_PYG], ids=lambda c: c.name
)
@pytest.mark.usefixtures("verdicts_only")
def test_pyg_module_needs_no_adapter(case):
    if case.name in NEWER_IN_PYG and not hasattr(torch_geometric.nn, case.name):
        pytest.skip(f"PyG {torch_geometric.__version__} has no {case.name}")
    report = gnncheck.check(built(case.build))
    assert statuses(report, "failed") == set(case.breaks.split())
    assert not statuses(report, "inconclusive")
    assert case.level in report.binding.partition("output")[2]
