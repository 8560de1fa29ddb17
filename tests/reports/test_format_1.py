"""Counterexamples that release 0.1.0 found from an example still show their faults."""

from pathlib import Path

import pytest

import gnncheck
from checks import built
from models import reported, styles

SAVED = Path(__file__).parent / "format1" / "examples"
FAULTY = [case for case in styles.CASES + reported.CASES if (SAVED / f"{case.name}.json").exists()]


@pytest.mark.parametrize("case", FAULTY, ids=lambda case: case.name)
def test_it_replays(case):
    saved = SAVED / f"{case.name}.json"
    report = gnncheck.replay(saved, built(case.build), example=built(case.example))
    assert report[case.breaks].status == "failed", report
