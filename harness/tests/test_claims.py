"""One pytest item for each claim and device."""

import pytest
import torch

from gnncheck.claims import jobs
from gnncheck.claims.report import details
from gnncheck.claims.selection import Options
from gnncheck.properties.claims.catalogue import all_claims


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    metafunc.parametrize("claim", list(all_claims()))
    chosen = metafunc.config.getoption("gnncheck_device", None)
    no_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
    # A device that was asked for and is missing must fail, not skip.
    metafunc.parametrize(
        "device", [chosen] if chosen else ["cpu", pytest.param("cuda", marks=no_cuda)]
    )


def test_claim(claim: str, device: str, pytestconfig: pytest.Config) -> None:
    options = Options(
        seed=pytestconfig.getoption("gnncheck_seed", None) or 0,
        device=device,
        profile=pytestconfig.getoption("gnncheck_profile", None) or "default",
    )
    outcome = jobs.outcome(options, claim)
    if not outcome.ok:
        lines = [f"{claim}: {outcome.observed}", *details(outcome, options)]
        pytest.fail("\n".join(lines), pytrace=False)
