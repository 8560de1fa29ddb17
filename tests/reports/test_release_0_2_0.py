"""Files that release 0.2.0 wrote open whole, and still show their faults."""

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import gnncheck
from checks import assert_script_fails, built
from gnncheck.reports.counterexample import read_counterexamples

SAVED = Path(__file__).parent / "format1" / "release_0_2_0"
NETS = runpy.run_path(str(SAVED / "nets.py"))
FAULTY = {
    "permutation": NETS["numbers_its_nodes"],
    "batching": NETS["mixes_graphs"],
    "finite": NETS["divides_by_degree"],
    "continuity": NETS["cuts_off_sharply"],
    "uses_weights": built(NETS["HasSpareLayer"]),
}


def content_of(name):
    return json.loads((SAVED / f"{name}.json").read_text())


def assert_nothing_is_lost(stored, written_again):
    """A later release may add keys, at any depth."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_nothing_is_lost(value, written_again[key])
    elif isinstance(stored, list):
        for old, new in zip(stored, written_again, strict=True):
            assert_nothing_is_lost(old, new)
    else:
        assert written_again == stored


@pytest.mark.parametrize("law", FAULTY)
def test_a_counterexample_opens_whole_and_replays(law):
    [found] = read_counterexamples(SAVED / f"{law}.json")
    assert_nothing_is_lost(content_of(law), found.to_dict())
    assert gnncheck.replay(found, FAULTY[law])[law].status == "failed"


@pytest.mark.parametrize("law", FAULTY)
def test_its_reproduction_still_fails(law, monkeypatch):
    [found] = read_counterexamples(SAVED / f"{law}.json")
    monkeypatch.setitem(sys.modules, "nets", SimpleNamespace(**NETS))
    assert_script_fails(found)


def test_a_report_opens_whole_and_replays():
    [report] = content_of("report")["reports"]
    [stored] = [each["counterexample"] for each in report["results"] if each["counterexample"]]
    [found] = read_counterexamples(SAVED / "report.json")
    assert_nothing_is_lost(stored, found.to_dict())
    assert not gnncheck.replay(SAVED / "report.json", FAULTY["batching"]).ok


@pytest.mark.parametrize("law", ["batching", "continuity"])
def test_a_spec_opens_whole_and_still_calls_its_model(law):
    model = FAULTY[law]
    stored = content_of(f"spec_{model.__name__}")
    spec = gnncheck.Spec.from_dict(stored)
    assert_nothing_is_lost(stored, spec.to_dict())
    assert gnncheck.replay(SAVED / f"{law}.json", model, spec=spec)[law].status == "failed"
