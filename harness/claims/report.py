"""Gathers the results of a run of claims, and gives its exit status, JSON, terminal text and page.

A claim is *expected* either to hold or to be refuted. All is well when that is what was *observed*.
"""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.text import Text

from gnncheck.claims.selection import ClaimOptions, ListedClaim
from gnncheck.properties.claims.result import ClaimResult, Conclusion, WorkedCase
from gnncheck.reference.graphs.graph import Graph
from gnncheck.terminal import Exit

_COLOURS = {Exit.OK: "green", Exit.FAILED: "red", Exit.INCONCLUSIVE: "yellow"}
#: The page's CSS classes.
_TONES = {Exit.OK: "good", Exit.FAILED: "bad", Exit.INCONCLUSIVE: "unsure"}
#: The indent that lines up a claim's details with its id.
_UNDER_THE_ID = " " * 11


@dataclass(frozen=True, repr=False)
class ClaimsReport:
    """The claims that ran, each with its result. It is true if all got their expected verdict.

    Attributes:
        left_out: for each claim that could not be asked of the user's component, why not.
    """

    options: ClaimOptions
    entries: Sequence[ListedClaim]
    results: Sequence[ClaimResult]
    left_out: Mapping[str, str | None]

    @classmethod
    def of(
        cls, options: ClaimOptions, entries: Sequence[ListedClaim], results: Sequence[ClaimResult]
    ) -> "ClaimsReport":
        """The report of each entry's result, in the same order."""
        left_out = {}
        for result in results:
            if result.observed is Conclusion.LEFT_OUT:
                left_out[result.id] = result.reason
        return cls(
            options,
            [entry for entry in entries if entry.id not in left_out],
            [result for result in results if result.id not in left_out],
            left_out,
        )

    @property
    def outcomes(self) -> Sequence[ClaimResult]:
        """Another name for ``results``."""
        return self.results

    @property
    def status(self) -> Exit:
        statuses = set(map(status_of, self.results))
        if Exit.FAILED in statuses:
            return Exit.FAILED
        if statuses == {Exit.OK}:
            return Exit.OK
        return Exit.INCONCLUSIVE  # Also if every claim was left out.

    @property
    def ok(self) -> bool:
        return self.status is Exit.OK

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join(map(str, self.lines()))

    def __repr__(self) -> str:
        return f"<{self.summary()}>"

    def by_topic(self) -> dict[str, list[tuple[ListedClaim, ClaimResult]]]:
        topics: dict[str, list[tuple[ListedClaim, ClaimResult]]] = {}
        for entry, result in zip(self.entries, self.results, strict=True):
            topics.setdefault(entry.topic_title, []).append((entry, result))
        return topics

    def command(self, id: str) -> str:
        """The command line that runs one claim again."""
        options = self.options
        words = ["gnncheck", "claims", id]
        words += ["--seed", str(options.seed)]
        words += ["--device", options.device]
        words += ["--profile", options.profile]
        for name, target in options.component_names.items():
            was_given_as_object = not isinstance(options.components[name], str)
            file = "FILE.py:" if was_given_as_object else ""  # The reader fills it in.
            words += ["--with", f"{name}={file}{target}"]
        return shlex.join(words)

    def to_html(self) -> str:
        """A self-contained page to learn from."""
        from gnncheck.claims.page import claims_page

        return claims_page(
            report=self,
            tones={result.id: _TONES[status_of(result)] for result in self.results},
            case_parts=case_parts,
        )

    def summary(self) -> str:
        verdicts = Counter(result.observed for result in self.results)
        counts = [f"{verdict}: {verdicts[verdict]}" for verdict in Conclusion if verdicts[verdict]]
        as_expected = sum(result.ok for result in self.results)
        total = len(self.results)
        return f"{as_expected} of {total} claims got their expected verdict ({', '.join(counts)})."

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": 1,
            "seed": self.options.seed,
            "device": self.options.device,
            "profile": self.options.profile,
            "with": self.options.component_names,
            "left_out": dict(self.left_out),
            "claims": [result.to_dict() for result in self.results],
        }

    def lines(self) -> Iterator[Text]:
        """The report for a terminal."""
        for name, theirs in self.options.component_names.items():
            yield Text(f"With {theirs} as {name}\n")

        for title, claims in self.by_topic().items():
            yield Text(title, style="bold")
            for _, result in claims:
                yield _headline(result)
                for line in details(result, self.command(result.id)):
                    yield Text(_UNDER_THE_ID + line)
            yield Text()

        for id, reason in self.left_out.items():
            yield Text(f"Left out {id}: {reason}.", style="dim")
        yield Text(self.summary(), style=_COLOURS[self.status])


def _headline(result: ClaimResult) -> Text:
    """A claim's first line in a terminal, such as ``holds    gat.local  171 cases``."""
    line = Text()
    line.append(f"  {result.observed:<8} ", style=_COLOURS[status_of(result)])
    line.append(result.id)
    if result.correction:
        line.append(" ⚠")
    if result.observed is Conclusion.HOLDS:
        line.append(f"  {result.examples} cases", style="dim")
    return line


def status_of(result: ClaimResult) -> Exit:
    if result.ok:
        return Exit.OK
    if result.observed is Conclusion.INCONCLUSIVE:
        return Exit.INCONCLUSIVE
    return Exit.FAILED


def details(result: ClaimResult, command: str) -> Iterator[str]:
    """A claim's statement, counterexample and correction. An unexpected result adds ``command``."""
    yield result.statement
    if result.counterexample:
        yield from _described(result.counterexample)
    if correction := result.correction:
        yield f"As taught: {correction.taught}"
        if correction.counterexample and not result.counterexample:
            yield from _described(correction.counterexample)
        yield f"Corrected: {correction.corrected}"
    if not result.ok:
        yield from (result.reason or "").splitlines()
        yield f"The expected verdict is '{result.expected}'. To see this again:"
        yield f"  {command}"


def case_parts(counterexample: WorkedCase) -> list[str]:
    """Each graph, multiset and value of the case, in words."""
    case = counterexample.case
    parts = [_graph_in_words(graph) for graph in case.graphs]
    for items in case.multisets:
        parts.append("{" + ", ".join(map(str, items)) + "}")
    for name, value in case.values.items():
        parts.append(f"{name} = {value}")
    return parts


def _described(counterexample: WorkedCase) -> Iterator[str]:
    yield "Counterexample:"
    for line in [*case_parts(counterexample), *counterexample.notes]:
        yield f"  {line}"


def _graph_in_words(graph: Graph) -> str:
    """Such as ``n = 3, edges 0-1 1-2, label [0, 0, 1]``."""
    link = "→" if graph.directed else "-"
    edges = " ".join(f"{u}{link}{v}" for u, v in graph.edges())
    parts = [f"n = {graph.num_nodes}", f"edges {edges}" if edges else "no edges"]
    parts += [f"{name} {array.tolist()}" for name, array in graph.node.items()]
    return ", ".join(parts)
