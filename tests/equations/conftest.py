from itertools import islice

import pytest

from gnncheck.equations.samples import Sampler


@pytest.fixture
def one_other_call(monkeypatch):
    """Checks an equation on one call only, for the tests that are about something else."""
    ordinary = Sampler.ordinary
    monkeypatch.setattr(Sampler, "ordinary", lambda *args: islice(ordinary(*args), 1))
    monkeypatch.setattr(Sampler, "other_sizes", lambda *_: ())
    monkeypatch.setattr(Sampler, "large", lambda *_: None)
