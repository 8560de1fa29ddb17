"""Advice is shown in every kind of report, and fails only when asked to."""

from dataclasses import replace

import pytest
from tests.support.checks import Plain, built

import gnncheck
from gnncheck.properties.engine.findings import HOLDS, Observation
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.properties.laws.registry import LAWS


def small(most, advice=False):
    def check(model, graphs):
        if graphs[0].num_nodes <= most:
            return [HOLDS]
        return [Observation(Verdict.BROKEN, f"over {most} <nodes>", advice=advice)]

    return Law(name="small", statement="It is small.", check=check, reproduction=None)


@pytest.fixture
def check_with():
    laws = dict(LAWS)

    def check(law, **options):
        LAWS.clear()
        LAWS.update({"permutation": laws["permutation"], law.name: law})
        return gnncheck.check(built(Plain), **options)

    yield check
    # In their old order, which is that of every report.
    LAWS.clear()
    LAWS.update(laws)


FORMS = {
    "not required": replace(small(2), required=lambda model: False),
    "marked": small(2, advice=True),
    "further": replace(small(10**6), further=(small(2),)),
}


@pytest.mark.parametrize("law", FORMS.values(), ids=FORMS)
def test_advice_leaves_the_report_ok_unless_strict(check_with, law):
    report = check_with(law)
    assert report.ok
    assert {result.status for result in report} == {"passed"}
    [entry] = report.to_dict()["advice"]
    assert entry["law"] == "small"
    assert entry["counterexample"]["graphs"][0]["num_nodes"] == 3
    assert "advice: small: over 2 <nodes>" in str(report)
    assert "over 2 &lt;nodes&gt;" in report.to_html()
    assert not gnncheck.replay(report.advice[0].counterexample, built(Plain))
    strict = check_with(law, strict=True)
    assert (strict["small"].status, strict.advice) == ("failed", [])


def test_a_law_asked_for_by_name_is_required(check_with):
    assert not check_with(FORMS["not required"], laws=["small"])


def test_advice_does_not_hide_a_fault_of_the_same_law(check_with):
    def check(model, graphs):
        return small(6 if graphs[0].num_nodes > 6 else 2, graphs[0].num_nodes <= 6).check(
            model, graphs
        )

    found = check_with(replace(small(2), check=check))["small"].counterexample
    assert found.graphs[0].num_nodes == 7


@pytest.mark.parametrize("strict", [False, True])
def test_undecided_advice_is_listed_as_not_tried(check_with, strict):
    unsure = [Observation(Verdict.UNSURE, "too dark")]
    law = replace(small(2), required=False, check=lambda *_: unsure, not_tried=lambda _: ["cats"])
    report = check_with(law, strict=strict)
    assert report.ok
    assert "cats" in report.to_dict()["not_tried"]
    assert any("too dark" in line for line in report.not_tried)
