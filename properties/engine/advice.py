"""Sorts what a search finds into faults and advice.

A *fault* fails the check. *Advice* is a true fact about the model that its author may have
intended, such as an unused weight, so it is reported and fails nothing. A broken law is advice if
the law is not required of this model, or if the finding itself is marked as advice.

A law may have an *excuse* for a model: a reason why the user's own calls would never show the
failure, which makes it advice too. ``law.lacking(model)`` says why the law does not apply, if so.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from gnncheck.properties.engine.clock import overtime
from gnncheck.properties.engine.difference import residual, small_columns_that_differ
from gnncheck.properties.engine.findings import HOLDS, Comparison, Finding
from gnncheck.properties.engine.judge import Case
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model, Setup
from gnncheck.properties.engine.outputs import rows
from gnncheck.properties.engine.scales import spread
from gnncheck.properties.engine.search import Search, SearchResult, Status
from gnncheck.properties.engine.tolerance import HARMLESS_GAP
from gnncheck.reference.graphs.graph import Graph

#: A search for advice needs only this many decisive cases.
_BRIEF_CASES = 10
#: It makes this many attempts at a smaller counterexample.
_BRIEF_ATTEMPTS = 40


class Found(NamedTuple):
    """A result, with the version of the law that gave it and so can explain it."""

    law: Law
    result: SearchResult


class ResultWithAdvice(NamedTuple):
    """All that the searches for one law found.

    Attributes:
        main: the result that decides the law's status.
        advice: counterexamples that are reported, but fail nothing.
        not_tried: lines for the report, about parts of the law that were skipped or undecided.
        required: whether ``main`` counts towards the report being ``ok``.
    """

    main: Found
    advice: Sequence[Found] = ()
    not_tried: Sequence[str] = ()
    required: bool = True


def search_law(
    search: Search, law: Law, saved: Case | None, *, was_named: bool, strict: bool
) -> ResultWithAdvice:
    """Search a law as hard as this model calls for, starting with the ``saved`` counterexample.

    With ``strict``, advice fails the check too, so every law counts towards the report's ``ok``.
    """
    if was_named:  # The user asked for it, so every failure is a fault.
        return _search_parts(search, law, saved, in_full=True, strict=strict)

    must_hold = _is_required(search, law)
    if (found := _search_excused(search, law, strict)) is not None:
        must_hold = must_hold and not found.advice  # The excuse has made advice of its failure.
    elif must_hold:
        found = _search_parts(search, _forgiving(search, law), saved, in_full=True, strict=strict)
    else:
        found = _search_parts(search, law, saved, in_full=False, strict=strict)
    return found._replace(required=must_hold or strict)


def _search_parts(
    search: Search, law: Law, saved: Case | None, *, in_full: bool, strict: bool
) -> ResultWithAdvice:
    """Search a law, then its parts in ``also``, and then briefly those in ``further``.

    Unless it is searched ``in_full``, the law itself gets only a brief search for advice.
    The parts in ``also`` must hold too, while those in ``further`` can only give advice.
    The search ends at the first fault. With ``strict``, the first advice is a failure too.
    """
    if law.lacking(search.model):
        return ResultWithAdvice(Found(law, search.run(law)))
    found = _search_required(search, law, saved) if in_full else _search_optional(search, law)
    main = found.main
    if main.result.case is not None:
        return ResultWithAdvice(main)
    not_tried = []
    for part in law.also:
        if any(search.first_case(presumed) for presumed in part.presumes):
            continue  # It would fail for a reason that another law reports.
        result = search.run(part, saved)
        if result.case is not None:
            return ResultWithAdvice(Found(part, result))
        if result.status is Status.SKIPPED:
            not_tried.append(result.reason)
        elif result.status is Status.INCONCLUSIVE:
            not_tried.append(f"a part of {law.name}, which could not be decided: {result.reason}")
    advice = [*found.advice, *_search_further(search, law)]
    if strict and advice:
        return ResultWithAdvice(advice[0])
    return ResultWithAdvice(main, advice, not_tried)


def _search_excused(search: Search, law: Law, strict: bool) -> ResultWithAdvice | None:
    """The result of a law that the model breaks with an excuse. Usually that is advice.

    None if the law does not apply, is not broken, or has no excuse for this model.
    """
    if law.lacking(search.model) or not law.excuse(search.model):
        return None
    first = search.first_case(law)
    if first is None:
        return None
    # The excuse above is for the usual form of the call. The failing case may be in another form,
    # and is a plain fault if that form has no excuse.
    excuse = law.excuse(search.judge.model(first.setup))
    if not excuse:
        return None

    # The failing case is excused. But the model may take an optional argument, such as a batch
    # vector, with which it has no excuse. The law is then judged in those forms alone. The excused
    # failure is not even advice, since the model offers a call that should avoid it.
    copies = {form: search.judge.model(Setup(form=form)) for form in search.model.forms}
    unexcused_forms = [form for form, copy in copies.items() if not law.excuse(copy)]
    if unexcused_forms:
        unexcused = _where_unexcused(law)
        result = search.run(unexcused)
        if result.status is Status.PASSED:
            # Drop the count of cases, which would mislead: the excused ones hold untested.
            result = SearchResult(Status.PASSED, reason=f"when called {unexcused_forms[0]}")
        return ResultWithAdvice(Found(unexcused, result))

    # Every form has an excuse, so the failure becomes advice.
    found = _briefly_confirmed(search, law, first)
    advice = Found(replace(law, cause=f"{law.cause}. {excuse}"), found)
    if strict or found.case is None:
        return ResultWithAdvice(advice)
    skipped = SearchResult(Status.SKIPPED, reason="it gave advice")
    return ResultWithAdvice(Found(law, skipped), [advice])


def _where_unexcused(law: Law) -> Law:
    """A version of the law that holds trivially on any copy of the model that has an excuse."""

    def check(model: Model, graphs: Sequence[Graph]) -> Sequence[Finding]:
        return [HOLDS] * len(graphs) if law.excuse(model) else law.check(model, graphs)

    return replace(law, check=check)


def _forgiving(search: Search, law: Law) -> Law:
    """The law to search: ``law`` itself, or a version that marks tiny differences as advice.

    A model that iterates to a tolerance leaves differences as small as float32's rounding, which
    harm nobody. That version is given only if the first broken case has such a difference.
    """
    # An exact law makes the same call twice, so no difference is harmless. A law that runs on the
    # model as given compares no outputs.
    if law.exact or law.runs_as_given or law.lacking(search.model):
        return law

    def check(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
        return [
            finding._replace(advice=True) if _is_harmless(finding, model) else finding
            for finding in law.check(model, graphs)
        ]

    first = search.first_case(law)
    forgiven = replace(law, check=check)
    if first is None or _is_advice(search, law, first):
        return law
    return forgiven if _is_advice(search, forgiven, first) else law


def _is_harmless(finding: Finding, model: Model) -> bool:
    """Whether the two sides of a comparison differ by no more than float32's rounding.

    The difference is measured against how much each output varies, and not against its size.
    Otherwise a large constant offset would make a real fault look harmless.
    """
    if not isinstance(finding, Comparison) or isinstance(finding.expected, Exception):
        return False
    # A difference may be tiny beside the whole output, and yet large for a column of small values.
    if small_columns_that_differ(finding, model):
        return False
    for path, part in finding.expected.items():
        gap = residual(finding, [path])
        usual = model.traits.scales.get(path)
        if gap is None or usual is None:
            return False
        if abs(gap).max(initial=0) > HARMLESS_GAP * max(usual.spread, spread(rows(part))):
            return False
    return True


def _is_required(search: Search, law: Law) -> bool:
    """Whether breaking the law is a fault of this model."""
    if law.lacking(search.model):
        # The law will be skipped, so a function that would have to call the model is not asked.
        return not callable(law.required) and law.required
    if callable(law.required):
        # Finding out may take calls, so it is asked of the copy that the law will run on.
        return law.is_required_of(search.judge.model(search.setup(law)))
    return law.required


def _search_required(search: Search, law: Law, saved: Case | None) -> ResultWithAdvice:
    """Search a law that the model must keep, and do not let advice hide a fault.

    A search stops at the first broken case. If that case is only advice, a second search ignores
    advice and looks for a fault.
    """
    first = search.first_case(law)
    starts_with_advice = first is not None and _is_advice(search, law, first)
    if not starts_with_advice:
        result = search.run(law, saved)
        # Shrinking, or a saved case, may have led from a fault to mere advice.
        if result.case is None or not _is_advice(search, law, result.case):
            return ResultWithAdvice(Found(law, result))
    faults_only = _without_advice(law)
    main = Found(faults_only, search.run(faults_only, saved))
    if first is None or main.result.case is not None:
        return ResultWithAdvice(main)
    advice = _briefly_confirmed(search, law, first)
    if advice.case is None:
        return ResultWithAdvice(main)
    return ResultWithAdvice(main, [Found(law, advice)])


def _search_optional(search: Search, law: Law) -> ResultWithAdvice:
    """Search briefly for advice. A law that is not required either passes or is skipped."""
    result = search.run(brief(law))
    if result.case is not None:
        skipped = SearchResult(Status.SKIPPED, result.examples, reason="it gave advice")
        return ResultWithAdvice(Found(law, skipped), [Found(law, result)])
    if result.status is Status.INCONCLUSIVE:
        result = replace(result, status=Status.SKIPPED)
    return ResultWithAdvice(Found(law, result))


def _search_further(search: Search, law: Law) -> Iterator[Found]:
    """The failures of the law's parts in ``further``, each from a brief search."""
    for further in law.further:
        result = search.run(brief(further))
        if result.case is not None:
            yield Found(further, result)


def brief(law: Law) -> Law:
    """The law with a short search and a short shrinking."""
    cases, attempts = min(law.cases, _BRIEF_CASES), min(law.attempts, _BRIEF_ATTEMPTS)
    return replace(law, thorough=False, cases=cases, attempts=attempts)


def _briefly_confirmed(search: Search, law: Law, case: Case) -> SearchResult:
    """The failure on this case, after a short shrinking. It has no case if it is not confirmed."""
    failed = SearchResult(Status.FAILED, examples=1, decisive=1, case=case)
    return search.confirmed(brief(law), failed)


def _is_advice(search: Search, law: Law, case: Case) -> bool:
    """Whether the case breaks the law, and only by findings that are marked as advice."""
    with overtime(case.calls):  # A failure that was found in time must not be lost to the budget.
        judged_findings = search.judge.screen(law, case)
    broken = [judged.finding for judged in judged_findings if judged.is_broken]
    return bool(broken) and all(finding.advice for finding in broken)


def _without_advice(law: Law) -> Law:
    """A version of the law under which each finding that is marked as advice holds."""

    def check(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
        return [HOLDS if finding.advice else finding for finding in law.check(model, graphs)]

    return replace(law, check=check)
