"""Groups what was scored into *sets*, such as a test set that is read in batches.

A *reading* holds the labels or pairs that one call scored. A *round* is all the readings between
two backward passes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.items import NO_ITEMS, Entries, union
from gnncheck.scripts.auditing.evidence.pairs import PairReading
from gnncheck.scripts.auditing.evidence.readings import READ_OUT, LabelReading, Reading
from gnncheck.scripts.auditing.following.flows import Noise, Site

#: One line scores at most so many sets in a round. Any more are batches of one set.
_MOST_SETS = 6


@dataclass(eq=False)
class ScoredSet:
    """One set, as of the latest round in which it was scored.

    Attributes:
        step: how many backward passes had run by then.
        times: in how many rounds it was scored.
        noise: what ran as in training, in any of those rounds.
    """

    readings: Sequence[Reading]
    step: int
    times: int = 1
    noise: Noise | None = None
    of_labels: list[LabelReading] = field(init=False)
    of_pairs: list[PairReading] = field(init=False)

    def __post_init__(self) -> None:
        self.noise = next((each.noise for each in self.readings if each.noise), None)
        self.of_labels = [each for each in self.readings if isinstance(each, LabelReading)]
        self.of_pairs = [each for each in self.readings if isinstance(each, PairReading)]

    @property
    def site(self) -> Site:
        return self.readings[0].site

    @property
    def is_doubtful(self) -> bool:
        return any(each.is_doubtful for each in self.readings)

    @property
    def is_differentiable(self) -> bool:
        return any(each.tape is not None for each in self.readings)

    @property
    def is_evaluation(self) -> bool:
        """Whether it had a call of its own, and is no figure printed from training's output."""
        return not self.is_differentiable or self.times == 1

    @property
    def is_from_training(self) -> bool:
        """Whether it was scored on outputs that were also trained on."""
        return all(each.tape is not None and each.tape.was_trained_on for each in self.readings)

    @property
    def suspects(self) -> int:
        """How many of its items were also edges or inputs."""
        on_edges = sum(len(each.on_edges) for each in self.of_pairs)
        return on_edges + sum(len(each.fed) for each in self.of_labels)

    @cached_property
    def labels(self) -> Array:
        return _all_entries([each.labels for each in self.of_labels])

    @cached_property
    def nodes(self) -> Array:
        return _all_entries([each.nodes for each in self.of_labels])

    @cached_property
    def samples(self) -> Array:
        """The graphs that were scored. Empty if one has several labels, as when it is in pairs."""
        found = _all_entries([each.samples for each in self.of_labels])
        return found if len(found) == sum(each.length for each in self.of_labels) else NO_ITEMS

    def gathered(self, part: Callable[[Any], Array]) -> Array:
        """The union of ``part(reading)`` over its readings."""
        return union([part(each) for each in self.readings])

    def shortfall(self) -> tuple[int, int] | None:
        """How many items were scored and how many were on offer, if the batches stopped short."""
        first, scored = self.readings[0], sum(each.length for each in self.readings)
        if first.portion is not None and first.portion.start == 0 and len(self.readings) > 1:
            starts = [each.portion.start for each in self.readings if each.portion]
            is_in_turn = starts == list(range(0, scored, first.length))
            if is_in_turn and scored < first.portion.total:
                return scored, first.portion.total
        loader = first.loader
        if loader is None or not loader.size or not loader.batch_size:
            return None
        has_only_full_batches = all(each.length % loader.batch_size == 0 for each in self.readings)
        is_only_last_batch = scored == loader.size % loader.batch_size
        is_whole = all(each.is_whole for each in self.of_labels)
        if (has_only_full_batches or is_only_last_batch) and is_whole and scored < loader.size:
            return scored, loader.size
        return None


def _all_entries(parts: Sequence[Entries | None]) -> Array:
    """All of them, or none if some are unknown."""
    known = [each.numbers for each in parts if each is not None]
    return union(known) if len(known) == len(parts) else NO_ITEMS


def as_sets(readings: Sequence[Reading], step: int) -> Iterator[tuple[Any, ScoredSet]]:
    """The sets of a round, each with a key that it will have in the next round too."""
    by_site: dict[tuple[Site, str], list[list[Reading]]] = {}
    for reading in readings:
        groups = by_site.setdefault((reading.site, reading.how), [])
        if groups and reading.how == READ_OUT and reading.key == groups[-1][-1].key:
            continue  # A library reads its arguments several times over.
        if groups and _continues(groups[-1], reading):
            groups[-1].append(reading)
        else:
            groups.append([reading])
    for site, groups in by_site.items():
        if len(groups) > _MOST_SETS:
            groups = [[reading for group in groups for reading in group]]
        for place, group in enumerate(groups):
            yield (site, place), ScoredSet(group, step)


def _continues(group: Sequence[Reading], reading: Reading) -> bool:
    """Whether a reading is the next batch of a set, and not another set of the same line."""
    first, last = group[0], group[-1]
    if reading.loader != last.loader or reading.key == first.key:
        return False
    if reading.graph != last.graph:
        return True
    batch_size = first.loader.batch_size if first.loader else None
    picks_nodes = isinstance(reading, LabelReading) and not reading.is_whole
    if picks_nodes and first.length != batch_size:  # As in a loop over masks.
        return False
    was_full_batch = last.length == first.length and (len(group) > 1 or first.length == batch_size)
    return reading.length == last.length or (was_full_batch and reading.length < last.length)
