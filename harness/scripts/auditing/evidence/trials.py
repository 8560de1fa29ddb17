"""What one model was trained on, and what it scored. A *trial* is the life of one model.

A *step* is one backward pass, and a *site* is a line of the script with its callers. A *reading*
holds the labels or pairs that one call used, and a *round* is those scored between two steps.
"""

from collections import Counter, deque
from dataclasses import dataclass
from typing import Any

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.items import Entries, TrainedItems
from gnncheck.scripts.auditing.evidence.pairs import Messages, Pairs
from gnncheck.scripts.auditing.evidence.readings import LabelReading, Reading
from gnncheck.scripts.auditing.evidence.scored import ScoredSet, as_sets
from gnncheck.scripts.auditing.evidence.telltales import telltale_columns
from gnncheck.scripts.auditing.evidence.twins import Twins
from gnncheck.scripts.auditing.following.flows import Flow, Meeting, Noise, Site, Track

#: An array that still exists so many steps after its use is the data set's, and no batch's own.
_STEPS_TO_LAST = 3
#: A loss's labels count as followed while it loses at most this share as many as it keeps.
_LOST_SHARE = 0.1
#: Below this share of pairs that are edges, training is about which pairs are edges.
_ALL_EDGES = 0.9
#: Of the graphs that training meets in two epochs or more, at most this share are distinct.
_DISTINCT_SHARE = 0.75
#: The features are compared with the labels of only so many sets or batches.
_MOST_LOOKS = 12


class TrainedEntries:
    """Entries of the data set that were trained on, such as labels.

    Entries wait a few steps. If their array is gone by then, it was one batch's own and identifies
    nothing, so they only count as *lost* at the site of their loss.
    """

    def __init__(self) -> None:
        self.items = TrainedItems()
        self._waiting: deque[tuple[Entries, int, Site | None]] = deque()
        self._kept: Counter[Site] = Counter()
        self._lost: Counter[Site] = Counter()

    @property
    def is_lost(self) -> bool:
        """Whether there are losses with labels, and the labels of none could be followed."""
        sites = self._kept.keys() | self._lost.keys()
        return bool(sites) and all(map(self._is_lost_at, sites))

    def add(self, entries: Entries | None, step: int, site: Site | None) -> None:
        """Take one loss's entries, or None if they are unknown, and settle those of older steps.

        Labels that a script may well make up come with no site, and never count as lost.
        """
        if entries is not None:
            self._waiting.append((entries, step, site))
        elif site is not None:
            self._lost[site] += 1
        while self._waiting and self._waiting[0][1] <= step - _STEPS_TO_LAST:
            oldest, its_step, its_site = self._waiting.popleft()
            lasting = oldest.lasting()
            self.items.add(lasting, its_step)
            if its_site is not None and len(oldest.numbers):
                (self._kept if len(lasting) else self._lost)[its_site] += 1

    def finish(self) -> None:
        """Settle the waiting entries. They are taken to last, unless their site is lost."""
        while self._waiting:
            entries, step, site = self._waiting.popleft()
            would_last = site is not None and not self._is_lost_at(site)
            self.items.add(entries.numbers if would_last else entries.lasting(), step)

    def _is_lost_at(self, site: Site) -> bool:
        return self._lost[site] > _LOST_SHARE * self._kept[site]


@dataclass
class Switches:
    """How many backward passes of one line had dropout or batch statistics on, and then off."""

    on: int = 0
    off_after_on: int = 0
    off: int = 0


class Trial:
    """The evidence about one model.

    Attributes:
        labels, nodes: the labels that reached a backward pass, and the nodes that they were at.
        samples: the graphs that they were labels of, known by their features.
        pairs: the pairs that did so as edges. ``spaces`` are their numberings.
        negatives: for each line, the first pairs that it trained on as no edges.
        messages: for each numbering, the edges that carried messages in training.
        graphs: what the loaders of training offered. ``loaders`` has their sizes.
        predicts_links: whether pairs that are no edges were trained on too.
        labels_edges_zero: whether the script's label for an edge is 0, and not 1.
        telltales: for some scored labels, the columns of the features that give them away, if any.
        repeats_pairs: whether one pair came many times in one list.
        other_losses: the lines of backward passes in which no labels or pairs were found.
    """

    def __init__(self, number: int) -> None:
        self.number = number
        self.steps = 0
        self.labels, self.nodes, self.pairs = TrainedEntries(), TrainedEntries(), TrainedItems()
        self.samples, self.graphs = TrainedEntries(), TrainedItems()
        self.loaders: set[int] = set()
        self.label_sites: dict[Site, None] = {}
        self.pair_sites: dict[Site, None] = {}
        self.negatives: dict[Site, Array] = {}
        self.other_losses: dict[Site, None] = {}
        self.spaces: set[tuple[int, int] | None] = set()
        #: The lines that read out what a call without gradients gave, with dropout on in it.
        self.noisy_outputs: dict[Site, Noise] = {}
        self.messages: dict[tuple[int, int] | None, Messages] = {}
        self.predicts_links = self.repeats_pairs = self.is_doubtful = False
        self.labels_edges_zero = False
        self.twins = Twins()
        self.telltales: dict[tuple[int, ...], list[int]] = {}
        self.switches: dict[Site, Switches] = {}
        self.sets: dict[Any, ScoredSet] = {}
        #: Readings that are yet to be grouped into sets.
        self.round: list[Reading] = []
        #: How many readings were of the very batch that was being trained on.
        self.batch_scores = 0
        #: Whether labels that it scored went into something that could be differentiated.
        self.labels_met_weights = False
        #: The keys of what this step and the two before it trained on.
        self._keys: set[tuple[int, ...]] = set()
        self._earlier: deque[set[tuple[int, ...]]] = deque(maxlen=2)
        self._families: set[Any] = set()
        self._highest_class = 0
        self._samples_met = self._largest_loader = 0
        self._are_samples_random = False

    @property
    def knows_samples(self) -> bool:
        """Whether graphs tell the samples apart: each came again as it was, and in one sample."""
        count = len(self.samples.items.all())
        came_again = 0 < count <= _DISTINCT_SHARE * self._samples_met
        are_shared = count < _DISTINCT_SHARE * self._largest_loader
        return came_again and not are_shared and not self.samples.is_lost

    @property
    def needs_contents(self) -> bool:
        """Whether a loader's graphs should be numbered by their contents, which takes time."""
        may_be_lost = self.steps <= _STEPS_TO_LAST or self.labels.is_lost
        return may_be_lost and not self._are_samples_random

    def begin_pass(self) -> None:
        """As a loader starts a pass, stop hashing graphs if two epochs did not tell them apart."""
        if self.labels.is_lost and self._samples_met > 2 * self._largest_loader > 0:
            self._are_samples_random = not self.knows_samples

    def could_be_labels(self, meeting: Meeting) -> bool:
        """Whether data that predictions met is like the training labels, and no mask or index."""
        if meeting.labels is None or meeting.is_certain or meeting.is_of_pairs:
            return True
        if not self._families:
            return not meeting.labels.is_mask
        has_family = any(root.family in self._families for root in meeting.labels.roots)
        is_index = self._highest_class and (meeting.highest or 0) > 2 * self._highest_class + 2
        return (has_family or self.labels.is_lost) and not is_index

    def train_on_labels(self, reading: LabelReading, meeting: Meeting, step: int) -> None:
        """Record labels that reached a backward pass, with their nodes and graphs."""
        self._keys.add(reading.key)
        if meeting.is_of_pairs and self.predicts_links:  # They are the pairs' ones and zeros.
            return
        self.label_sites[reading.site] = None
        self.twins.look_at(meeting)
        self.is_doubtful |= reading.is_doubtful
        site = None if meeting.looks_made_up else reading.site
        if site is not None:
            self._families |= reading.families
            self._highest_class = max(self._highest_class, meeting.highest or 0)
            self.nodes.add(reading.nodes, step, site)
            self.samples.add(reading.samples, step, site)
            self._samples_met += reading.length
            offered = reading.loader.size if reading.loader else None
            self._largest_loader = max(self._largest_loader, offered or 0)
        self.labels.add(reading.labels, step, site)
        if reading.graphs is not None and not (reading.loader and reading.loader.was_scored):
            self.graphs.add(reading.graphs, step)
            self.loaders.add(len(reading.graphs))

    def train_on_pairs(self, pairs: Pairs, site: Site, step: int) -> None:
        """Record pairs that reached a backward pass, unless the step before had the same ones."""
        is_repeat = self.steps > 2 and pairs.key in self._earlier[0]
        self._keys.add(pairs.key)
        if is_repeat:
            return
        if site not in self.pair_sites:
            self.repeats_pairs |= pairs.has_repeats()
            if (messages := pairs.messages()) is not None:
                self.messages.setdefault(pairs.numbered[1], messages)
        self.pair_sites[site] = None
        if site not in self.negatives and len(negatives := pairs.negatives()):
            self.negatives[site] = negatives
        if not self.predicts_links:
            self.predicts_links = pairs.share_on_edges() < _ALL_EDGES
        positives = pairs.positives(step)
        if len(positives):
            space = pairs.numbered[1]
            self.spaces.add(space)
            if space is not None:
                self.pairs.add(positives, step)

    def look_at_values(self, reading: LabelReading, track: Track, meeting: Meeting) -> None:
        """Look for copies of scored labels that were made outside torch, by their values."""
        self.twins.look_at(meeting)
        if reading.key not in self.telltales and len(self.telltales) < _MOST_LOOKS:
            self.telltales[reading.key] = telltale_columns(reading, track, meeting)

    def note_switches(self, loss: Flow, site: Site) -> None:
        """Count whether this loss was computed with dropout or batch statistics on, or off."""
        switches = self.switches.setdefault(site, Switches())
        if loss.noise is not None:
            switches.on += 1
        elif loss.is_quiet:
            switches.off += 1
            switches.off_after_on += bool(switches.on)

    def end_round(self, step: int, is_last: bool = False, is_cut_short: bool = False) -> None:
        """Group what was scored since the last backward pass.

        After the last round, the script's arrays may be gone only because it has ended.
        """
        readings, self.round = self.round, []
        for reading in readings:
            if isinstance(reading, LabelReading) and not is_last:
                reading.labels = _if_lasting(reading.labels)
                reading.nodes = _if_lasting(reading.nodes)
                reading.samples = _if_lasting(reading.samples)
        for key, scored in as_sets(readings, step):
            if len(scored.readings) == 1 and self._is_of_this_batch(scored.readings[0]):
                self.batch_scores += 1
                continue
            earlier = self.sets.get(key)
            if earlier is None:
                self.sets[key] = scored
                continue
            # The latest round stands for them all, unless an earlier one has more to show.
            kept = earlier if is_cut_short or earlier.suspects > scored.suspects else scored
            kept.times, kept.noise = earlier.times + 1, earlier.noise or scored.noise
            self.sets[key] = kept

    def _is_of_this_batch(self, reading: Reading) -> bool:
        """Whether it scores a batch of training, where the batches differ from step to step."""
        steps = [keys for keys in (self._keys, *self._earlier) if keys]
        is_trained = any(reading.key in keys for keys in steps[:2])
        return is_trained and not all(reading.key in keys for keys in steps)

    def end_step(self, step: int) -> None:
        self.end_round(step)
        self._earlier.appendleft(self._keys)
        self._keys = set()
        self.steps += 1

    def finish(self, step: int, is_cut_short: bool = False) -> None:
        self.end_round(step, is_last=True, is_cut_short=is_cut_short)
        if self.steps:  # What was scored only before any training says nothing of a leak.
            first_step = step - self.steps
            self.sets = {key: each for key, each in self.sets.items() if each.step > first_step}
        self.labels.finish()
        self.nodes.finish()
        self.samples.finish()


def _if_lasting(entries: Entries | None) -> Entries | None:
    """The entries whose arrays still exist, or None if there are none."""
    if entries is None:
        return None
    lasting = entries.lasting()
    return Entries(lasting, []) if len(lasting) else None
