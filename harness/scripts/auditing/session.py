"""One audit of a training script, from its first call of torch to its report.

The script may train several models in turn, as for folds or seeds. As it finishes with each, the
rules judge the evidence about it, which is a ``TrainingRun``, and give *outcomes*. The report has
one result for each rule, made from all its outcomes. It begins with an *account*, which says in
plain words what each model was trained on and which sets it scored.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gnncheck.properties.engine.search import Status
from gnncheck.reference.errors import InputError, listing
from gnncheck.reports.report import Result
from gnncheck.reports.wording import counted
from gnncheck.scripts.auditing.evidence.training_runs import TrainingRun
from gnncheck.scripts.auditing.observer import Observer
from gnncheck.scripts.auditing.report import AuditReport
from gnncheck.scripts.auditing.rules import training
from gnncheck.scripts.auditing.rules.account import account
from gnncheck.scripts.auditing.rules.comparing import evaluations_of
from gnncheck.scripts.auditing.rules.edge_leak import edge_leak
from gnncheck.scripts.auditing.rules.label_leak import label_leak
from gnncheck.scripts.auditing.rules.outcomes import Outcome
from gnncheck.scripts.auditing.rules.scoring import scoring, scoring_untrained

RULES = {
    "edge_leak": "Held-out pairs that are scored carry no messages.",
    "label_leak": "Held-out labels reach neither a backward pass nor the model's inputs.",
    "modes": "Dropout and batch statistics are on for training, and off for scoring.",
    "optimiser": "Weights that get gradients move, and gradients are cleared.",
    "loss": "Predictions have their targets' shape, and are what the loss expects.",
    "scoring": "Each held-out set is scored in full, and apart from the others.",
}
#: The first of these statuses among a rule's outcomes is its result. A pass comes before a lack of
#: evidence, since a stage such as pretraining may score nothing but its training set. But a pass is
#: dropped beforehand in two cases: if another set of the same model is inconclusive about a leak,
#: and if any model's outcome `overrides_passes`, because its rule saw a sign of a leak.
_PRECEDENCE = (Status.FAILED, Status.PASSED, Status.INCONCLUSIVE, Status.SKIPPED)
#: The account covers at most this many models, and a result gives at most this many findings.
_MOST_SHOWN = 3
#: A sweep may train many models, so at most this many outcomes are kept for each rule and status.
_MOST_KEPT = 20


class Audit:
    """What ``with gnncheck.audit() as run:`` gives. After the block, ``run.report`` is there."""

    def __init__(self, on_call_after_end: Callable[[], None] = lambda: None) -> None:
        # Another thread may end the audit while the script goes on. The observer then calls
        # `on_call_after_end` at each of the script's torch calls, which can hold the script there.
        self._observer = Observer(self._judge, on_call_after_end)
        self._outcomes: dict[Outcome, None] = {}
        #: For each rule, an inconclusive outcome for a model that scored nothing. It is used only
        #: if the rule ends with no other outcome.
        self._fallbacks: dict[str, Outcome] = {}
        self._accounts: list[list[str]] = []
        self._models = 0
        self._is_cut_short = False
        self._report: AuditReport | None = None

    @property
    def report(self) -> AuditReport:
        if self._report is None:
            raise InputError("an audit has its report only after its `with` block")
        return self._report

    @contextmanager
    def observing(self) -> Iterator[None]:
        with self._observer.observing():
            yield

    @property
    def saw_anything(self) -> bool:
        return bool(self._observer.notes.step or self._observer.collector.run.scored_sets)

    def finish(self, subject: str, is_cut_short: bool) -> AuditReport:
        """``is_cut_short`` says that the script did not reach its own end."""
        self._is_cut_short = is_cut_short
        observer = self._observer
        observer.close(is_cut_short)
        self._keep(list(training.optimiser(observer.collector.weights, is_cut_short)))
        self._keep(list(training.loss(observer.collector)))
        if not is_cut_short:  # A stopped script may have been about to train its newest model.
            self._keep(list(scoring_untrained(observer.collector.untrained_score)))
        notes = []
        if observer.errors:
            calls = counted(sum(observer.errors.values()), "call")
            notes.append(f"gnncheck could not follow {calls}: {listing(observer.errors, 3)}")

        advice = [
            Result(
                law=each.rule,
                status=each.status,
                statement=RULES[each.rule],
                reason=each.text,
                required=False,
            )
            for rule in RULES
            for each in self._of(rule, is_advice=True)[:_MOST_SHOWN]
        ]
        results = [self._result(rule) for rule in RULES]
        if any(each.law == "scoring" for each in advice):
            # This rule can only advise and never fails, so a pass beside its advice would mislead.
            results = [each for each in results if each.law != "scoring"]
        self._report = AuditReport(
            subject=subject, results=results, advice=advice, notes=notes, account=self._account()
        )
        return self._report

    def _judge(self, run: TrainingRun) -> None:
        """Apply the rules that concern one model, once the script is done with it."""
        evaluations = evaluations_of(run)
        outcomes = [
            *_without_partial_passes(list(edge_leak(run, evaluations))),
            *_without_partial_passes(list(label_leak(run, evaluations))),
            *training.modes(run, evaluations),
            *scoring(run, evaluations, self._is_cut_short),
        ]
        if not evaluations:  # It may be a stage such as pretraining, after which another is scored.
            inconclusive = [each for each in outcomes if each.status is Status.INCONCLUSIVE]
            fallbacks = [each for each in inconclusive if not each.overrides_passes]
            self._fallbacks |= {each.rule: each for each in fallbacks}
            outcomes = [each for each in outcomes if each not in fallbacks]
        self._keep(outcomes)
        self._models += 1
        if len(self._accounts) < _MOST_SHOWN:
            self._accounts.append(account(run, evaluations))

    def _keep(self, outcomes: Sequence[Outcome]) -> None:
        """Keep these outcomes, each once, and at most ``_MOST_KEPT`` of a kind."""
        for outcome in outcomes:
            of_rule = self._of(outcome.rule, outcome.is_advice)
            alike = [each for each in of_rule if each.status is outcome.status]
            if (
                sum(each.overrides_passes == outcome.overrides_passes for each in alike)
                < _MOST_KEPT
            ):
                self._outcomes[outcome] = None

    def _of(self, rule: str, is_advice: bool) -> list[Outcome]:
        return [each for each in self._outcomes if (each.rule, each.is_advice) == (rule, is_advice)]

    def _result(self, rule: str) -> Result:
        """One rule's result, from its outcomes. A leak rule cannot pass if calls were missed."""
        outcomes = self._of(rule, is_advice=False)
        if not outcomes and rule in self._fallbacks:
            outcomes = [self._fallbacks[rule]]
        if any(each.overrides_passes for each in outcomes):
            # A sign of a leak in one model outranks a pass for another model.
            outcomes = [
                each for each in outcomes if each.overrides_passes or each.status is Status.FAILED
            ]
        status, reason = Status.INCONCLUSIVE, "nothing that it could judge was seen"
        if outcomes:
            status = min((each.status for each in outcomes), key=_PRECEDENCE.index)
            texts = [each.text for each in outcomes if each.status is status]
            reason = "\n".join(texts[: _MOST_SHOWN if status is Status.FAILED else 1])
        if status is Status.PASSED and self._observer.errors and rule.endswith("_leak"):
            status, reason = Status.INCONCLUSIVE, "some calls could not be followed"
        return Result(law=rule, status=status, statement=RULES[rule], reason=reason)

    def _account(self) -> list[str]:
        if self._models == 1:
            return self._accounts[0]
        lines = []
        for number, (first, *others) in enumerate(self._accounts, start=1):
            lines += [f"model {number}: {first}", *others]
        if self._models > len(self._accounts):
            lines.append(f"and {counted(self._models - len(self._accounts), 'more model')}")
        return lines


def _without_partial_passes(outcomes: list[Outcome]) -> list[Outcome]:
    """Drop the passes if any outcome is inconclusive: one set's pass says nothing of another."""
    if any(each.status is Status.INCONCLUSIVE for each in outcomes):
        return [each for each in outcomes if each.status is not Status.PASSED]
    return outcomes


@contextmanager
def audit() -> Iterator[Audit]:
    """Observe the training and scoring inside a ``with`` block, and look for leaks and slips.

    The code runs as it would otherwise. After ``with gnncheck.audit() as run:``, ``run.report``
    has a result for each rule, even if the block raised or was interrupted.
    """
    run, is_cut_short = Audit(), True
    try:
        with run.observing():
            yield run
        is_cut_short = False
    finally:
        run.finish("audit", is_cut_short)
