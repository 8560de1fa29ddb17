"""A run of claims: the one source of its exit status, JSON, terminal text and page."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from gnncheck.claims.selection import Entry, Options
from gnncheck.properties.claims.outcome import ClaimOutcome, Conclusion, WorkedCase
from gnncheck.reference.graphs.graph import Graph
from gnncheck.terminal import Exit

_COLOURS = {Exit.OK: "green", Exit.FAILED: "red", Exit.INCONCLUSIVE: "yellow"}


@dataclass(frozen=True)
class ClaimsReport:
    """Each entry's outcome, in the same order."""

    options: Options
    entries: Sequence[Entry]
    outcomes: Sequence[ClaimOutcome]

    @property
    def status(self) -> Exit:
        statuses = set(map(status_of, self.outcomes))
        return Exit.FAILED if Exit.FAILED in statuses else max(statuses, default=Exit.OK)

    def by_topic(self) -> dict[str, list[ClaimOutcome]]:
        topics: dict[str, list[ClaimOutcome]] = {}
        for entry, outcome in zip(self.entries, self.outcomes, strict=True):
            topics.setdefault(entry.topic_title, []).append(outcome)
        return topics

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
            "claims": [outcome.to_dict() for outcome in self.outcomes],
        }

    def lines(self) -> Iterator[Text]:
        """The report for a terminal."""
        for title, outcomes in self.by_topic().items():
            yield Text(title, style="bold")
            for outcome in outcomes:
                verdict = f"  {outcome.observed:<8} ", _COLOURS[status_of(outcome)]
                warning = " ⚠" if outcome.correction else ""
                cases = (
                    f"  {outcome.examples} cases" if outcome.observed is Conclusion.HOLDS else ""
                )
                yield Text.assemble(verdict, outcome.id, warning, (cases, "dim"))
                yield from (Text(f"{'':11}{line}") for line in details(outcome, self.options))
            yield Text()
        yield Text(self.summary(), style=_COLOURS[self.status])


def status_of(outcome: ClaimOutcome) -> Exit:
    if outcome.ok:
        return Exit.OK
    return Exit.INCONCLUSIVE if outcome.observed is Conclusion.INCONCLUSIVE else Exit.FAILED


def details(outcome: ClaimOutcome, options: Options) -> Iterator[str]:
    """The statement, what refutes or corrects it, and how to repeat a surprise."""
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
        yield f"  {command(outcome.id, options)}"


def command(id: str, options: Options) -> str:
    how = f"--seed {options.seed} --device {options.device} --profile {options.profile}"
    return f"gnncheck claims {id} {how}"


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
