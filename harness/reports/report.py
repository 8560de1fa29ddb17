"""What a check found: a ``Result`` for each law, gathered in a ``Report``.

A report prints itself for the terminal, and gives its own JSON and HTML.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.search import Status
from gnncheck.reference.errors import InputError, listing
from gnncheck.reports.counterexample import Counterexample
from gnncheck.reports.wording import counted

if TYPE_CHECKING:
    from gnncheck import Equation

#: At most this many of a counterexample's graphs are described.
_SHOWN_GRAPHS = 2
#: At most this many unused inputs and weights are named.
_SHOWN_UNUSED = 8


@dataclass(frozen=True, kw_only=True)
class Result:
    """What the search for a counterexample to one law found.

    Attributes:
        cause: the mistake that usually breaks the law.
        examples: how many cases were tried.
        decisive: on how many of them the law clearly held or was clearly broken.
        required: False for a law that can only give advice on this model.
        advice: further findings that fail nothing. The option ``strict`` makes them failures.
        equations: if the law ``equivalent`` failed, the equations of the two models.
    """

    law: str
    status: Status
    statement: str
    cause: str = ""
    examples: int = 0
    decisive: int = 0
    reason: str = ""
    counterexample: Counterexample | None = None
    required: bool = True
    advice: Sequence["Result"] = ()
    equations: Sequence["Equation"] = ()

    def to_dict(self) -> dict[str, Any]:
        return {
            "law": self.law,
            "status": self.status.value,
            "examples": self.examples,
            "decisive": self.decisive,
            "reason": self.reason,
            "counterexample": self.counterexample and self.counterexample.to_dict(),
        }

    @property
    def summary(self) -> str:
        """What stands beside the status in a report's table."""
        return self.reason or counted(self.examples, "case")

    @property
    def brief(self) -> str:
        """A failure in one line, as advice is shown."""
        found = self.counterexample
        if found is None:
            return self.summary
        text = found.message
        if found.sides:  # The two outputs that differ, by labels such as "alone" and "in a batch".
            sides = ", ".join(f"{label} {value}" for label, value in found.sides.items())
            text = f"{text}: {sides}"
        # `change` is normally what a law did to the input, such as renumbering the nodes, which the
        # law's name already says. Where two models are compared, it says on which inputs they
        # differ, such as "with self-loops", and the reader needs that first.
        compares_two_models = bool(found.other_source)  # The line at fault in the second model.
        if found.change and compares_two_models:
            text = f"{found.change}, {text}"
        if found.source:
            text = f"{text} ({found.source})"
        return text

    def details(self) -> list[tuple[str, str]]:
        """A failure as labelled lines, ten at most."""
        found = self.counterexample
        if found is None:
            return []
        lines = _graph_lines(found)
        # When two outputs are shown, the message says where they differ.
        message_label = "where" if found.sides else "problem"
        lines += [
            ("change", found.change),
            (message_label, "; ".join([found.message, *found.notes])),
            *found.sides.items(),
            ("culprit", _culprit_text(found)),
            ("in the other", found.other_source or ""),
            ("usual cause", self.cause),
            ("reproduce", found.command),
        ]
        return [(label, text) for label, text in lines if text]

    def __str__(self) -> str:
        if self.counterexample is None:
            return f"{self.law} {_in_words(self.status)}: {self.summary}"
        lines = [f"  {label:<15}{text}" for label, text in self.details()]
        for side, equation in zip(("the model", "the reference"), self.equations, strict=False):
            lines.append(f"  {side} computes")
            lines += [f"    {line}" for line in equation.formulas.splitlines()]
        return "\n".join([f"{self.law} failed: {self.statement}", *lines])


def _in_words(status: Status) -> str:
    return status.value.replace("_", " ")


def _graph_lines(found: Counterexample) -> list[tuple[str, str]]:
    texts = list(found.described[:_SHOWN_GRAPHS])
    not_shown = len(found.graphs) - _SHOWN_GRAPHS
    if not_shown > 0:
        texts[-1] += f" (and {not_shown} more graphs)"
    return [(f"graph {number}", text) for number, text in enumerate(texts)]


def _culprit_text(found: Counterexample) -> str:
    if found.culprit and found.source:
        return f"{found.culprit} at {found.source}"
    if found.source:
        return f"no one submodule; see {found.source}"
    return found.culprit or ""


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """What a check found. It is true only if it is ``ok``.

    ``report["batching"]`` is the result of one law. A result has ``law``, ``status``, ``reason``,
    ``examples`` (the cases tried), ``decisive`` and a ``counterexample`` or None.

    Attributes:
        spec: what the inputs and outputs were taken to be.
        binding: one line of text that sums up the spec.
        results: one for each required law.
        advice: results for findings that the author may have intended. The report stays ``ok``.
        also_held: results for laws that are not required of this model, but held anyway.
        not_tried: what the check left out, in plain lines.
        unused: inputs and weights that never changed an output.
        error: why the model could not be checked at all, on the command line.
        profile: ``"quick"``, ``"default"`` or ``"thorough"``. It is empty if no search was made.
        equation: what the model computes, where a page was asked for with ``--html``.
    """

    subject: str
    results: Sequence[Result] = ()
    seed: int = 0
    device: str = "cpu"
    binding: str = ""
    spec: Spec | None = None
    advice: Sequence[Result] = ()
    also_held: Sequence[Result] = ()
    not_tried: Sequence[str] = ()
    unused: Sequence[str] = ()
    notes: Sequence[str] = ()
    error: str | None = None
    equation: "Equation | None" = None
    profile: str = ""

    @property
    def ok(self) -> bool:
        """Whether the model was checked, and no law failed or was inconclusive."""
        return self.error is None and not self.having(Status.FAILED, Status.INCONCLUSIVE)

    def having(self, *statuses: Status) -> list[Result]:
        """The results with any of these statuses, as in ``report.having("failed")``."""
        return [result for result in self.results if result.status in statuses]

    def __getitem__(self, law: str) -> Result:
        for result in (*self.results, *self.also_held):
            if result.law == law:
                return result
        if any(each.law == law for each in self.advice):
            raise KeyError(f"{law} is not required of this model: see report.advice")
        raise KeyError(f"{law} has no result; the report has {[r.law for r in self.results]}")

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __bool__(self) -> bool:
        """So that ``assert gnncheck.check(model)`` tests something."""
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, as ``--json`` writes it."""
        return {
            "subject": self.subject,
            "ok": self.ok,
            "seed": self.seed,
            "profile": self.profile,
            "device": self.device,
            "binding": self.binding,
            "spec": self.spec and self.spec.to_dict(),
            "results": [result.to_dict() for result in self.results],
            "advice": [
                {
                    "law": each.law,
                    "message": each.brief,
                    "counterexample": each.counterexample and each.counterexample.to_dict(),
                }
                for each in self.advice
            ],
            "also_held": [result.to_dict() for result in self.also_held],
            "not_tried": list(self.not_tried),
            "unused": list(self.unused),
            "notes": list(self.notes),
            "error": self.error,
        }

    @property
    def remarks(self) -> list[str]:
        """The notes. If there is no counterexample, a line on unused inputs comes first."""
        has_counterexample = any(each.counterexample for each in (*self.results, *self.advice))
        if self.unused and not has_counterexample:
            return [f"never changed an output: {listing(self.unused, _SHOWN_UNUSED)}", *self.notes]
        return list(self.notes)

    @property
    def tally(self) -> str:
        """The report's last line, such as "5 passed, 1 failed"."""
        counts = Counter(result.status for result in self.results)
        parts = [f"{counts[status]} {_in_words(status)}" for status in Status if counts[status]]
        if self.advice:
            parts.append(f"{counted(len(self.advice), 'piece')} of advice")
        return ", ".join(parts)

    @property
    def circumstances(self) -> str:
        """How it was run, such as "seed 0, cpu, default profile"."""
        words = f"seed {self.seed}, {self.device}"
        return f"{words}, {self.profile} profile" if self.profile else words

    def __str__(self) -> str:
        if self.error is not None:
            return f"{self.subject}: {self.error}"
        width = max((len(result.law) for result in self.results), default=0) + 2
        lines = [self.subject, f"  called with {self.binding or 'nothing yet'}", ""]
        for result in self.results:
            status = "FAILED" if result.status is Status.FAILED else result.status.value
            lines.append(f"  {result.law:<{width}}{status:<18}{result.summary}")
        lines += [f"  also held: {each.law}, on {each.summary}" for each in self.also_held]
        lines += [f"  advice: {each.law}: {each.brief}" for each in self.advice]
        lines += [f"  not tried: {line}" for line in self.not_tried]
        lines += [f"  note: {remark}" for remark in self.remarks]
        lines += [f"\n{result}" for result in self.having(Status.FAILED) if result.counterexample]
        return "\n".join([*lines, "", f"{self.tally} ({self.circumstances})"])

    __repr__ = __str__

    def to_html(self) -> str:
        """A self-contained HTML page, with the counterexamples drawn."""
        from gnncheck.pages import render

        return render("check.html", reports=[self])

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        from gnncheck.pages import render

        return render("check_report.html", report=self)


class NothingTried(InputError):
    """The time budget ran out on inferring the spec. In ``report``, each law is inconclusive."""

    def __init__(self, report: Report) -> None:
        super().__init__(report.results[0].reason)
        self.report = report
