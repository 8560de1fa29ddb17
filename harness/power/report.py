"""The result of ``expressivity``: the one source of its table, JSON and page.

A pair of graphs is *separated* if it was told apart, *tied* if it was not, and *inconclusive* if
noise or an error left that open. The *ladder* is the built-in pairs. Each of its *rungs* is named
after a test that separates them, and holds pairs that the test of the rung below ties.

A set of graphs is compared either all against all or, if ``source.in_pairs``, only in consecutive
pairs: 0 with 1, 2 with 3, and so on.

A ``Partition`` gives the same *class* to graphs that were not told apart. It calls a graph
*unusable* if it gave no output, and *unsure* if noise leaves its class in doubt. The label that a
data set gives a graph is called its *target*.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile
from math import comb
from typing import Any, Literal, NamedTuple

import numpy as np

from gnncheck.power.inputs import GraphSet
from gnncheck.properties.power.partition import Partition
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.graphs.palette import number_rows

PairVerdict = Literal["separated", "tied", "inconclusive"]
VERDICTS: tuple[PairVerdict, ...] = ("separated", "tied", "inconclusive")

_MODEL_CAVEAT = (
    "A split is proof that the model can tell a pair apart. "
    "A tie under random weights is evidence that it cannot, not proof."
)
_TEST_CAVEAT = "A split is proof that the two graphs are not isomorphic."


class ExamplePair(NamedTuple):
    """Two graphs of a set, by their positions from 0, and what became of them."""

    source: GraphSet
    positions: tuple[int, int]
    verdict: PairVerdict

    @property
    def name(self) -> str:
        first, second = self.positions
        if self.source.pair_names:
            return self.source.pair_names[first // 2]
        if self.source.in_pairs:
            return f"pair {first // 2 + 1} of {self.source.name}"
        return f"graphs {first + 1} and {second + 1} of {self.source.name}"

    @property
    def num_nodes(self) -> int:
        return int(self.source.packed.sizes[list(self.positions)].max())

    @property
    def graphs(self) -> list[Graph]:
        return [self.source.packed[position] for position in self.positions]

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "verdict": self.verdict,
            "positions": [position + 1 for position in self.positions],
            "num_nodes": self.num_nodes,
        }


@dataclass(frozen=True, eq=False, repr=False)
class SetResult:
    """The counts for one set. ``pairs`` is ``separated + tied + inconclusive``."""

    source: GraphSet
    partition: Partition

    @property
    def name(self) -> str:
        return self.source.name

    @cached_property
    def pairs(self) -> int:
        return self._pairs_among(np.ones(len(self.source.packed), bool))

    @cached_property
    def separated(self) -> int:
        usable = ~self.partition.unusable
        together = _pairs_in_same_class(self.partition.classes[usable & self._shares_its_class])
        return self._pairs_among(usable) - together

    def _pairs_among(self, chosen: Array) -> int:
        """How many of the pairs to compare have both graphs chosen."""
        if self.source.in_pairs:
            firsts, seconds = chosen[::2], chosen[1::2]
            return int(np.count_nonzero(firsts & seconds))
        return comb(int(np.count_nonzero(chosen)), 2)

    @cached_property
    def tied(self) -> int:
        return _pairs_in_same_class(self.partition.classes[self._has_tie])

    @property
    def inconclusive(self) -> int:
        return self.pairs - self.separated - self.tied

    @property
    def graphs_with_a_tie(self) -> int:
        return int(self._has_tie.sum())

    @cached_property
    def best_accuracy(self) -> float | None:
        """The share of graphs that are right if all tied graphs get their commonest target."""
        classes, targets = self.partition.classes, self.source.targets
        if targets is None or self.inconclusive:
            return None
        # For each graph, count those that are tied with it and also have its target.
        groups = number_rows(np.array([classes, targets]).T)  # [graphs]: equal rows, equal numbers
        counts = np.bincount(groups)[groups]  # [graphs]
        # The largest count among tied graphs is how many of them one guess gets right.
        commonest = np.zeros(classes.max() + 1, int)
        np.maximum.at(commonest, classes, counts)
        return float(commonest.sum() / len(classes))

    @cached_property
    def _shares_its_class(self) -> Array:
        """For each graph, whether some other was not separated from it."""
        is_shared_class = np.bincount(self.partition.classes) > 1
        shared: Array = is_shared_class[self.partition.classes]
        return shared

    @cached_property
    def _has_tie(self) -> Array:
        tied: Array = self._shares_its_class & ~self.partition.unsure
        return tied

    @cached_property
    def verdicts(self) -> list[PairVerdict]:
        """For a set of pairs, the verdict on each."""
        graph_in_doubt = self.partition.unsure | self.partition.unusable
        doubts = graph_in_doubt[::2] | graph_in_doubt[1::2]  # [pairs]
        ties = self._has_tie[::2]  # The first graph of each pair speaks for both.
        verdicts: list[PairVerdict] = []
        for is_in_doubt, is_tied in zip(doubts.tolist(), ties.tolist(), strict=True):
            if is_in_doubt:
                verdicts.append("inconclusive")
            elif is_tied:
                verdicts.append("tied")
            else:
                verdicts.append("separated")
        return verdicts

    def pair(self, index: int) -> ExamplePair:
        return ExamplePair(self.source, (2 * index, 2 * index + 1), self.verdicts[index])

    def unsplit(self, most: int) -> list[ExamplePair]:
        """The smallest pairs that gave outputs and were not separated, one from each class."""
        classes, packed = self.partition.classes, self.source.packed
        shared = np.flatnonzero(self._shares_its_class)
        # Sort them by their nodes, and then by their edges.
        shared = shared[np.lexsort([packed.edge_counts()[shared], packed.sizes[shared]])]
        examples: list[ExamplePair] = []
        while len(shared) and len(examples) < most:
            together = classes[shared] == classes[shared[0]]
            first, second = sorted(shared[together][:2].tolist())
            verdict: PairVerdict = "tied" if self._has_tie[first] else "inconclusive"
            examples.append(ExamplePair(self.source, (first, second), verdict))
            shared = shared[~together]
        return examples

    def to_dict(self) -> dict[str, Any]:
        counts = {key: getattr(self, key) for key in ("name", "pairs", *VERDICTS)}
        if self.source.in_pairs:
            return {**counts, "verdicts": self.verdicts}
        return {
            **counts,
            "graphs": len(self.source.packed),
            "graphs_with_a_tie": self.graphs_with_a_tie,
            "classes": int(self.partition.classes.max() + 1),
            "best_accuracy": self.best_accuracy,
        }

    def __repr__(self) -> str:
        counts = ", ".join(f"{getattr(self, verdict)} {verdict}" for verdict in VERDICTS)
        return f"<{self.name}: {counts}>"


def _pairs_in_same_class(numbers: Array) -> int:
    """The sum of n(n - 1) / 2 over the classes, where n is the size of each."""
    counts = np.bincount(numbers)
    return (int(counts @ counts) - len(numbers)) // 2


@dataclass(frozen=True, eq=False, repr=False)
class ExpressivityReport:
    """What a test or a model tells apart. Index it by a set's name or position.

    Attributes:
        settings: what the verdicts depend on, such as the rounds or the seed.
        on_ladder: whether the sets are the built-in rungs, from the weakest up.
    """

    subject: str
    is_model: bool
    sets: Sequence[SetResult]
    settings: dict[str, Any]
    notes: Sequence[str]
    on_ladder: bool

    def __getitem__(self, key: str | int) -> SetResult:
        if isinstance(key, int):
            return self.sets[key]
        by_name = {result.name: result for result in self.sets}
        return by_name[key]

    def total(self, count: str) -> int:
        """``pairs``, ``separated``, ``tied`` or ``inconclusive``, over all sets."""
        return sum(getattr(result, count) for result in self.sets)

    @property
    def reaches(self) -> str | None:
        """The highest rung on and below which it separates every pair."""
        climbed = list(takewhile(lambda rung: rung.separated == rung.pairs, self.sets))
        return climbed[-1].name if self.on_ladder and climbed else None

    @property
    def exceeds(self) -> str | None:
        """The strongest test that ties a built-in pair which it separates."""
        beaten = [below.name for below, rung in pairwise(self.sets) if rung.separated]
        return beaten[-1] if self.on_ladder and beaten else None

    @cached_property
    def smallest_unsplit(self) -> ExamplePair | None:
        """The pair with the fewest nodes that it does not tell apart, if any."""
        examples = [example for result in self.sets for example in result.unsplit(1)]
        return min(examples, key=lambda example: example.num_nodes, default=None)

    def table(self) -> list[list[str]]:
        """The heading, a row for each set, and the totals of several."""
        counts = ("pairs", *VERDICTS)
        rows = [["rung" if self.on_ladder else "set", *counts]]
        for result in self.sets:
            rows.append([result.name, *(f"{getattr(result, count):,}" for count in counts)])
        if len(self.sets) > 1:
            rows.append(["all", *(f"{self.total(count):,}" for count in counts)])
        return rows

    def findings(self) -> list[str]:
        """What the table means, a sentence each."""
        sentences = self._place_on_ladder() if self.on_ladder else []
        splits_on_higher_rung = self.total("separated") > self._separated_up_to(self.reaches)
        if self.exceeds and splits_on_higher_rung:
            sentences.append(f"It also separates a pair that {self.exceeds} ties.")
        for result in self.sets:
            if not result.source.in_pairs:
                graphs = len(result.source.packed)
                sentences.append(
                    f"{result.graphs_with_a_tie:,} of {graphs:,} graphs tie with another."
                )
            if result.best_accuracy is not None:
                who = "a classifier on its outputs" if self.is_model else "a model within this test"
                sentences.append(f"The best accuracy of {who} is {result.best_accuracy:.2%}.")
            elif result.source.targets is not None:
                sentences.append("The best accuracy is unknown, since some pairs are inconclusive.")
        if example := self.smallest_unsplit:
            sentences.append(
                f"Smallest pair not separated: {example.name} "
                f"({example.num_nodes:,} nodes, {example.verdict})."
            )
        return [*sentences, *self.notes, _MODEL_CAVEAT if self.is_model else _TEST_CAVEAT]

    def _place_on_ladder(self) -> list[str]:
        sentences = []
        if self.reaches:
            sentences.append(
                f"On the built-in pairs it reaches {self.reaches}: it separates all up to there."
            )
        above = next((rung for rung in self.sets if rung.separated < rung.pairs), None)
        if above and not above.tied:
            sentences.append(f"Whether it reaches {above.name} is inconclusive.")
        # The lowest rung is the test that only compares the graphs' degrees.
        return sentences or ["It is below degrees: it ties a pair whose degrees differ."]

    def _separated_up_to(self, rung: str | None) -> int:
        """How many pairs it separates on this rung and below."""
        if rung is None:
            return 0
        names = [result.name for result in self.sets]
        return sum(result.separated for result in self.sets[: names.index(rung) + 1])

    @property
    def heading(self) -> str:
        given = [f"{name} {value}" for name, value in self.settings.items() if value is not None]
        settings = ", ".join(given)
        return f"{self.subject} ({settings})" if settings else self.subject

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON, as ``--json`` writes it."""
        smallest = self.smallest_unsplit
        ladder = {"reaches": self.reaches, "exceeds": self.exceeds}
        return {
            "format": 1,
            "subject": self.subject,
            "settings": self.settings,
            "sets": [result.to_dict() for result in self.sets],
            "ladder": ladder if self.on_ladder else None,
            "smallest_unsplit": None if smallest is None else smallest.to_dict(),
            "notes": [*self.notes, _MODEL_CAVEAT if self.is_model else _TEST_CAVEAT],
        }

    def to_html(self) -> str:
        """A self-contained HTML page."""
        from gnncheck.pages import render

        return render("expressivity.html", report=self)

    def __repr__(self) -> str:
        table = self.table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        name_width, *count_widths = widths
        lines = []
        for name, *counts in table:
            cells = [name.ljust(name_width), *map(str.rjust, counts, count_widths)]
            lines.append("  ".join(cells))
        return "\n".join([self.heading, "", *lines, "", *self.findings()])
