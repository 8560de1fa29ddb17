"""The faults rebuilt from public bug reports."""

import pytest
import torch

import gnncheck
from checks import built
from gnncheck.containers import tensors
from models import further_reports, unseen_reports

REPORTS = unseen_reports.MODELS + further_reports.MODELS
#: The law that shows each fault. The others compute another formula, and break no law.
SHOWN_BY = {
    "PoolsTheChannels": "permutation",
    "GraphFeaturesLeftOut": "uses_inputs",
    "EncodesTheFullGraph": "uses_graph",
    "EdgesOfTheFirstGraph": "batching",
    "DistanceToItself": "uses_weights",
    "NodeNumberedAsItsGraph": "permutation",
    "StrideOfTheBatchSize": "batching",
    "GathersItself": "uses_inputs",
    "OffsetAlwaysZero": "uses_inputs",
    "LayersNotChained": "uses_weights",
    "TableOffsetByWidth": "batching",
    "UnsetWithoutEdges": "finite",
    "SoftmaxOfTheMaximum": "uses_weights",
    "AttentionSumsToOne": "uses_weights",
    "EdgeFeaturesUnsorted": "edge_order",
    "FeaturesOnlyWithWeights": "uses_inputs",
    "EdgeFeaturesOverwritten": "uses_inputs",
    "DropoutMadeInForward": "deterministic",
    "AttentionDropoutStaysOn": "deterministic",
    "NormOfTheInput": "uses_graph",
    "LearntAdjacencyDetached": "backward",
    "ScorerMadeInForward": "trainable",
}


@pytest.fixture
def unwritten_memory_is_nan():
    """One fault returns memory that it never wrote, which could otherwise hold anything."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def status_of(kind, faulty, law):
    model = built(lambda: kind(faulty))
    return gnncheck.check(model, example=kind.example(), laws=[law])[law].status


@pytest.mark.parametrize("kind", [kind for kind in REPORTS if kind.__name__ in SHOWN_BY])
@pytest.mark.usefixtures("verdicts_only")
def test_a_law_blames_the_fault_and_not_its_repaired_twin(kind, request):
    if kind is further_reports.UnsetWithoutEdges:
        request.getfixturevalue("unwritten_memory_is_nan")
    law = SHOWN_BY[kind.__name__]
    if law != "deterministic":
        request.getfixturevalue("named_laws_only")
    assert status_of(kind, faulty=True, law=law) == "failed"
    assert status_of(kind, faulty=False, law=law) == "passed"


@pytest.mark.parametrize("kind", [kind for kind in REPORTS if kind.__name__ not in SHOWN_BY])
@pytest.mark.usefixtures("verdicts_only")
def test_any_other_fault_is_still_read_and_run(kind):
    assert status_of(kind, faulty=True, law="deterministic") == "passed"


def output_of(kind, faulty):
    torch.manual_seed(0)
    example = kind.example()
    output = kind(faulty).eval()(*example)
    return torch.cat([each.flatten() for _, each in tensors(output, "")])


@pytest.mark.parametrize("kind", unseen_reports.MODELS)
def test_each_fault_is_silent_and_changes_the_answer(kind):
    faulty, repaired = output_of(kind, faulty=True), output_of(kind, faulty=False)
    assert faulty.isfinite().all()
    assert faulty.shape != repaired.shape or not torch.allclose(faulty, repaired, atol=1e-3)


def test_a_point_cloud_with_two_inputs_of_channels_first_is_read():
    kind = unseen_reports.GathersItself
    report = gnncheck.check(built(kind), example=built(kind.example), laws=["uses_inputs"])
    assert report.unused == ["coords"]
