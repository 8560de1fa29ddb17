"""The faults rebuilt from public bug reports."""

import pytest
import torch

import gnncheck
from checks import built
from gnncheck.containers import tensors
from models import unseen_reports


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
