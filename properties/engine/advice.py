"""Tells what a model must keep from advice: a true fact that its author may have intended."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gnncheck.properties.engine.clock import overtime
from gnncheck.properties.engine.findings import HOLDS, Comparison, Finding
from gnncheck.properties.engine.judge import Case, off_columns, residual
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import rows
from gnncheck.properties.engine.scales import spread
from gnncheck.properties.engine.search import Search, SearchResult, Status
from gnncheck.properties.engine.tolerance import FLOAT32_EPSILON, Tolerance, Verdict
from gnncheck.reference.graphs.graph import Graph

#: Advice gets this many decisive cases, and this many attempts at a smaller counterexample.
_BRIEF_CASES, _BRIEF_ATTEMPTS = 10, 40
_SLIGHT = Tolerance.of_floats(FLOAT32_EPSILON).rounding


class Found(NamedTuple):
    """A result, with the form of the law that gave it and so can explain it."""

    law: Law
    result: SearchResult


class ResultWithAdvice(NamedTuple):
    """What decides a law's status, the counterexamples that are only advice, and what was left."""

    main: Found
    advice: Sequence[Found] = ()
    not_tried: Sequence[str] = ()


def search_with_advice(
    search: Search, law: Law, required: bool, strict: bool, saved: Case | None = None
) -> ResultWithAdvice:
    """Search a law and its further searches. With ``strict``, the first advice is a failure."""
    if law.lacking(search.model):
        return ResultWithAdvice(Found(law, search.run(law)))
    if required:
        main, advice, _ = _required(search, law, saved)
    else:
        main, advice, _ = _optional(search, law)
    if main.result.case is not None:
        return ResultWithAdvice(main)
    not_tried = []
    for part in law.also:
        if any(search.first_case(presumed) for presumed in part.presumes):
            continue
        result = search.run(part, saved)
        if result.case is not None:
            return ResultWithAdvice(Found(part, result))
        if result.status is Status.SKIPPED:
            not_tried.append(result.reason)
        elif result.status is Status.INCONCLUSIVE:
            not_tried.append(f"a part of {law.name}, which could not be decided: {result.reason}")
    advice = [*advice, *_further(search, law)]
    if strict and advice:
        return ResultWithAdvice(advice[0])
    return ResultWithAdvice(main, advice, not_tried)


def forgiving(search: Search, law: Law) -> Law:
    """The law, with a gap no larger than float32's rounding as advice, if it shows such a gap.

    Iterating to a tolerance leaves one, and it harms nobody.
    """
    if law.exact or not law.precise or law.lacking(search.model):
        return law

    def check(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
        return [
            finding._replace(advice=True) if _is_slight(finding, model) else finding
            for finding in law.check(model, graphs)
        ]

    first, forgiven = search.first_case(law), replace(law, check=check)
    if first is None or _is_advice(search, law, first):
        return law
    return forgiven if _is_advice(search, forgiven, first) else law


def _is_slight(finding: Finding, model: Model) -> bool:
    """Each output is measured by how much it varies, so that no offset makes a fault slight."""
    if not isinstance(finding, Comparison) or isinstance(finding.expected, Exception):
        return False
    if off_columns(finding, model):
        return False
    for path, part in finding.expected.items():
        gap, usual = residual(finding, [path]), model.traits.scales.get(path)
        if gap is None or usual is None:
            return False
        if abs(gap).max(initial=0) > _SLIGHT * max(usual.spread, spread(rows(part))):
            return False
    return True


def is_required(search: Search, law: Law) -> bool:
    """Asked of the copy that the law will run on, since the answer may take calls."""
    if law.lacking(search.model):
        return law.required is True
    if callable(law.required):
        return law.is_required_of(search.judge.model(search.setup(law)))
    return law.required


def _required(search: Search, law: Law, saved: Case | None) -> ResultWithAdvice:
    first = search.first_case(law)
    if first is None or not _is_advice(search, law, first):
        result = search.run(law, saved)
        # Shrinking, or a saved case, may have led from a fault to mere advice.
        if result.case is None or not _is_advice(search, law, result.case):
            return ResultWithAdvice(Found(law, result))
    faults_only = _without_advice(law)
    main = Found(faults_only, search.run(faults_only, saved))
    if first is None or main.result.case is not None:
        return ResultWithAdvice(main)
    advice = search.confirmed(brief(law), SearchResult(Status.FAILED, 1, 1, case=first))
    if advice.case is None:
        return ResultWithAdvice(main)
    return ResultWithAdvice(main, [Found(law, advice)])


def _optional(search: Search, law: Law) -> ResultWithAdvice:
    result = search.run(brief(law))
    if result.case is not None:
        skipped = SearchResult(Status.SKIPPED, result.examples, reason="it gave advice")
        return ResultWithAdvice(Found(law, skipped), [Found(law, result)])
    if result.status is Status.INCONCLUSIVE:
        result = replace(result, status=Status.SKIPPED)
    return ResultWithAdvice(Found(law, result))


def _further(search: Search, law: Law) -> Iterator[Found]:
    for further in law.further:
        result = search.run(brief(further))
        if result.case is not None:
            yield Found(further, result)


def brief(law: Law) -> Law:
    """The law with a short search and a short shrinking."""
    cases, attempts = min(law.cases, _BRIEF_CASES), min(law.attempts, _BRIEF_ATTEMPTS)
    return replace(law, thorough=False, cases=cases, attempts=attempts)


def _is_advice(search: Search, law: Law, case: Case) -> bool:
    with overtime(case.calls):
        judged_findings = search.judge.screen(law, case)
    marks = [
        judged.finding.advice for judged in judged_findings if judged.verdict is Verdict.BROKEN
    ]
    return bool(marks) and all(marks)


def _without_advice(law: Law) -> Law:
    def check(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
        return [HOLDS if finding.advice else finding for finding in law.check(model, graphs)]

    return replace(law, check=check)
