"""Groups the batches that a training script scored into sets, such as its test set.

    for mask in (val_mask, test_mask): ...       # One line scores two sets.
    for batch in test_loader: ...                # One line scores one set, in batches.

A *batch* has the ids of the labels, or of the pairs of nodes, that one call scored. Two batches
of the same items have the same ``key``. A batch ``is_whole_output`` unless a mask or an index
picked its rows. A *round* of scoring is all the batches between two backward passes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.fingerprints import Fingerprints, concatenated
from gnncheck.scripts.auditing.evidence.id_sets import NO_IDS, Entries, union
from gnncheck.scripts.auditing.evidence.label_batches import OUTSIDE_TORCH, Batch, LabelBatch
from gnncheck.scripts.auditing.evidence.pair_batches import PairBatch
from gnncheck.scripts.auditing.tracking.history import CallSite, TrainModeOp

#: A line that seems to score more sets than this in one round is scoring batches of one set.
_MOST_SETS = 6


class Shortfall(NamedTuple):
    """Says that only ``scored`` items were scored, of ``offered`` that were there to score."""

    scored: int
    offered: int


@dataclass(eq=False)
class ScoredSet:
    """One set, with its batches from one round. All are of labels, or all are of pairs.

    Attributes:
        step: how many backward passes had run by that round.
        times: in how many rounds the set was scored.
        batches_of_other_round: what its line scored in another round, if there was one.
        train_mode_op: dropout or batch statistics that were on while it was scored, if any.
    """

    batches: Sequence[Batch]
    step: int
    times: int = 1
    batches_of_other_round: Sequence[Batch] = ()
    train_mode_op: TrainModeOp | None = field(init=False)
    label_batches: list[LabelBatch] = field(init=False)
    pair_batches: list[PairBatch] = field(init=False)

    def __post_init__(self) -> None:
        ops = (each.train_mode_op for each in self.batches)
        self.train_mode_op = next(filter(None, ops), None)
        self.label_batches = [each for each in self.batches if isinstance(each, LabelBatch)]
        self.pair_batches = [each for each in self.batches if isinstance(each, PairBatch)]

    @property
    def site(self) -> CallSite:
        return self.batches[0].site

    @property
    def row_count(self) -> int:
        return sum(each.length for each in self.batches)

    @property
    def is_uncertain(self) -> bool:
        """Whether some of its items may have been dropped in a way that was not seen."""
        return any(each.is_uncertain for each in self.batches)

    @property
    def had_gradients_on(self) -> bool:
        return any(each.forward_pass is not None for each in self.batches)

    @property
    def is_from_training_output(self) -> bool:
        """Whether it was scored on outputs that also went into a backward pass."""
        passes = [each.forward_pass for each in self.batches]
        return all(each is not None and each.was_trained_on for each in passes)

    @property
    def leak_count(self) -> int:
        """How many of its items the model was given, as edges or as input labels."""
        on_edges = sum(len(each.on_edges) for each in self.pair_batches)
        return on_edges + sum(len(each.among_inputs) for each in self.label_batches)

    @cached_property
    def label_ids(self) -> Array:
        return _all_ids([each.labels for each in self.label_batches])

    @cached_property
    def node_ids(self) -> Array:
        return _all_ids([each.nodes for each in self.label_batches])

    @cached_property
    def fingerprints(self) -> Fingerprints | None:
        """The hashes of its items' inputs, if all are known."""
        return concatenated([each.fingerprints for each in self.label_batches])

    @cached_property
    def pairs_on_edges(self) -> Array:
        """The ids of its pairs that carried messages in the call that scored them."""
        return union([each.on_edges for each in self.pair_batches])

    def shortfall(self) -> Shortfall | None:
        """How many items were scored, if the batches stopped before the end of the set."""
        return self._shortfall_of_slices() or self._shortfall_of_loader()

    def _shortfall_of_slices(self) -> Shortfall | None:
        """As in ``for i in range(len(pairs) // size): pairs[i * size : (i + 1) * size]``."""
        first, scored = self.batches[0], self.row_count
        if first.batch_slice is None or len(self.batches) == 1:
            return None
        starts = [each.batch_slice.start for each in self.batches if each.batch_slice]
        are_consecutive = starts == list(range(0, scored, first.length))
        total = first.batch_slice.total
        return Shortfall(scored, total) if are_consecutive and scored < total else None

    def _shortfall_of_loader(self) -> Shortfall | None:
        """As with ``drop_last=True``, or with a score after the loop, of only the last batch."""
        loader, scored = self.batches[0].loader, self.row_count
        if loader is None or not loader.size or not loader.batch_size or scored >= loader.size:
            return None
        if not all(each.is_whole_output for each in self.label_batches):
            return None  # A mask picked the rows, so they cannot be counted against the loader's.
        has_only_full_batches = all(each.length % loader.batch_size == 0 for each in self.batches)
        is_only_last_batch = scored == loader.size % loader.batch_size
        if has_only_full_batches or is_only_last_batch:
            return Shortfall(scored, loader.size)
        return None


def _all_ids(parts: Sequence[Entries | None]) -> Array:
    """The ids of all these entries, or none if some are unknown."""
    known = [each.ids for each in parts if each is not None]
    return union(known) if len(known) == len(parts) else NO_IDS


def grouped_into_sets(batches: Sequence[Batch], step: int) -> Iterator[tuple[Any, ScoredSet]]:
    """The sets of a round, each with a key that it will have in the next round too."""
    groups_by_call: dict[tuple[CallSite, str], list[list[Batch]]] = {}
    for batch in batches:
        groups = groups_by_call.setdefault((batch.site, batch.function), [])
        if groups and batch.function == OUTSIDE_TORCH and batch.key == groups[-1][-1].key:
            continue  # A library converts its arguments to NumPy several times over.
        if groups and _is_next_batch(groups[-1], batch):
            groups[-1].append(batch)
        else:
            groups.append([batch])
    for call, groups in groups_by_call.items():
        if len(groups) > _MOST_SETS:
            groups = [[batch for group in groups for batch in group]]
        for number, group in enumerate(groups):
            yield (call, number), ScoredSet(group, step)


def _is_next_batch(group: Sequence[Batch], batch: Batch) -> bool:
    """Whether a batch continues the set that its line has begun, or else begins another."""
    first, last = group[0], group[-1]
    if batch.loader != last.loader:
        return False
    if batch.key == first.key:  # The line has begun to score the same items again.
        return False
    # Each mini-batch has a graph of its own.
    if batch.first_layer_node_counts != last.first_layer_node_counts:
        return True
    batch_size = first.loader.batch_size if first.loader else None
    picks_nodes = isinstance(batch, LabelBatch) and not batch.is_whole_output
    if picks_nodes and first.length != batch_size:  # It is a loop over the masks of one graph.
        return False
    if batch.length == last.length:
        return True
    # A last batch may be shorter, but only after batches that are known to be full.
    was_full = last.length == first.length and (len(group) > 1 or first.length == batch_size)
    return was_full and batch.length < last.length
