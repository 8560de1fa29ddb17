"""A run of claims: the one source of its exit status, JSON, terminal text and page."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from gnncheck.claims.selection import ClaimOptions, ListedClaim
from gnncheck.properties.claims.outcome import ClaimOutcome, Conclusion, WorkedCase
from gnncheck.reference.graphs.graph import Graph
from gnncheck.terminal import Exit

_COLOURS = {Exit.OK: "green", Exit.FAILED: "red", Exit.INCONCLUSIVE: "yellow"}
_TONES = {Exit.OK: "good", Exit.FAILED: "bad", Exit.INCONCLUSIVE: "unsure"}


@dataclass(frozen=True, repr=False)
class ClaimsReport:
    """The claims that ran, each with its outcome. It is true if all got their expected verdict.

    Attributes:
        left_out: for each claim that could not be asked of the user's component, why not.
    """

    options: ClaimOptions
    entries: Sequence[ListedClaim]
    outcomes: Sequence[ClaimOutcome]
    left_out: Mapping[str, str | None]

    @classmethod
    def of(
        cls, options: ClaimOptions, entries: Sequence[ListedClaim], outcomes: Sequence[ClaimOutcome]
    ) -> "ClaimsReport":
        """The report of each entry's outcome, in the same order."""
        left_out = {one.id: one.reason for one in outcomes if one.observed is Conclusion.LEFT_OUT}
        return cls(
            options,
            [entry for entry in entries if entry.id not in left_out],
            [outcome for outcome in outcomes if outcome.id not in left_out],
            left_out,
        )

    @property
    def status(self) -> Exit:
        statuses = set(map(status_of, self.outcomes))
        if Exit.FAILED in statuses:
            return Exit.FAILED
        return Exit.OK if statuses == {Exit.OK} else Exit.INCONCLUSIVE

    @property
    def ok(self) -> bool:
        return self.status is Exit.OK

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join(map(str, self.lines()))

    def __repr__(self) -> str:
        return f"<{self.summary()}>"

    def by_topic(self) -> dict[str, list[tuple[ListedClaim, ClaimOutcome]]]:
        topics: dict[str, list[tuple[ListedClaim, ClaimOutcome]]] = {}
        for entry, outcome in zip(self.entries, self.outcomes, strict=True):
            topics.setdefault(entry.topic_title, []).append((entry, outcome))
        return topics

    def command(self, id: str) -> str:
        """The command line that runs one claim again."""
        options = self.options
        words = ["gnncheck", "claims", id, "--seed", str(options.seed), "--device", options.device]
        words += ["--profile", options.profile]
        for name, theirs in options.components.items():
            target = (
                theirs if isinstance(theirs, str) else f"FILE.py:{options.component_names[name]}"
            )
            words += ["--with", f"{name}={target}"]
        return shlex.join(words)

    def to_html(self) -> str:
        """A self-contained page to learn from."""
        from gnncheck.claims.refinement_examples import refinement_examples
        from gnncheck.pages import render

        return render(
            "claims.html",
            report=self,
            refinement_examples=refinement_examples(),
            tones={outcome.id: _TONES[status_of(outcome)] for outcome in self.outcomes},
            case_parts=case_parts,
        )

    def summary(self) -> str:
        verdicts = Counter(outcome.observed for outcome in self.outcomes)
        counts = ", ".join(
            f"{verdict}: {verdicts[verdict]}" for verdict in Conclusion if verdicts[verdict]
        )
        expected = sum(outcome.ok for outcome in self.outcomes)
        return f"{expected} of {len(self.outcomes)} claims got their expected verdict ({counts})."

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": 1,
            "seed": self.options.seed,
            "device": self.options.device,
            "profile": self.options.profile,
            "with": self.options.component_names,
            "left_out": dict(self.left_out),
            "claims": [outcome.to_dict() for outcome in self.outcomes],
        }

    def lines(self) -> Iterator[Text]:
        """The report for a terminal."""
        for name, theirs in self.options.component_names.items():
            yield Text(f"With {theirs} as {name}\n")
        for title, claims in self.by_topic().items():
            yield Text(title, style="bold")
            for _, outcome in claims:
                verdict = f"  {outcome.observed:<8} ", _COLOURS[status_of(outcome)]
                warning = " ⚠" if outcome.correction else ""
                cases = (
                    f"  {outcome.examples} cases" if outcome.observed is Conclusion.HOLDS else ""
                )
                yield Text.assemble(verdict, outcome.id, warning, (cases, "dim"))
                yield from (
                    Text(f"{'':11}{line}") for line in details(outcome, self.command(outcome.id))
                )
            yield Text()
        for id, reason in self.left_out.items():
            yield Text(f"Left out {id}: {reason}.", style="dim")
        yield Text(self.summary(), style=_COLOURS[self.status])


def status_of(outcome: ClaimOutcome) -> Exit:
    if outcome.ok:
        return Exit.OK
    return Exit.INCONCLUSIVE if outcome.observed is Conclusion.INCONCLUSIVE else Exit.FAILED


def details(outcome: ClaimOutcome, command: str) -> Iterator[str]:
    """The statement, what refutes or corrects it, and the ``command`` that repeats a surprise."""
    yield outcome.statement
    if outcome.counterexample:
        yield from _described(outcome.counterexample)
    if correction := outcome.correction:
        yield f"As taught: {correction.taught}"
        if correction.counterexample and not outcome.counterexample:
            yield from _described(correction.counterexample)
        yield f"Corrected: {correction.corrected}"
    if not outcome.ok:
        yield from (outcome.reason or "").splitlines()
        yield f"The expected verdict is '{outcome.expected}'. To see this again:"
        yield f"  {command}"


def case_parts(counterexample: WorkedCase) -> list[str]:
    """Each graph, multiset and value of the case, in words."""
    case = counterexample.case
    return [
        *map(_graph_in_words, case.graphs),
        *(f"{{{', '.join(map(str, items))}}}" for items in case.multisets),
        *(f"{name} = {value}" for name, value in case.values.items()),
    ]


def _described(counterexample: WorkedCase) -> Iterator[str]:
    yield "Counterexample:"
    yield from (f"  {line}" for line in [*case_parts(counterexample), *counterexample.notes])


def _graph_in_words(graph: Graph) -> str:
    edges = " ".join(f"{u}{'→' if graph.directed else '-'}{v}" for u, v in graph.edges())
    arrays = [f"{name} {array.tolist()}" for name, array in graph.node.items()]
    return ", ".join([f"n = {graph.num_nodes}", f"edges {edges}" if edges else "no edges", *arrays])
