"""Records which labels reached a loss or a score, as a *reading*: plain arrays of numbers.

A *meeting* is a call that compares predictions with labels, and a *track* says which of its rows
went on to the loss or the score. A *root* is an array of the script's that data was picked out of.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.items import NO_ITEMS, Entries, are_in
from gnncheck.scripts.auditing.following.flows import (
    LoaderPass,
    Meeting,
    Noise,
    Site,
    Tape,
    Track,
    digest,
)
from gnncheck.scripts.auditing.following.lineage import (
    NOWHERE,
    ROOT_SHIFT,
    Lineage,
    Numbered,
    Portion,
)

#: The ``how`` of a meeting that happens outside torch.
READ_OUT = "read out"


@dataclass(kw_only=True)
class Reading:
    """What labels and pairs have in common.

    Attributes:
        how: the name of the comparing function, or "pairs", or ``READ_OUT``.
        length: how many rows were compared or paired, before any were masked.
        noise: the dropout or batch statistics that were on, if any.
        is_doubtful: whether a selection of rows could not be followed.
        tape: stands for the model's call, if that had gradients on.
        graph: the sizes of the first graph that the model was given, which differ among batches.
        metric: the name of the function of scikit-learn's that was given them, if it was seen.
        key: equal for two readings of the same items in the same order.
    """

    site: Site
    how: str
    length: int
    graph: tuple[int, int] | None
    noise: Noise | None
    is_doubtful: bool
    tape: Tape | None
    key: tuple[int, ...]
    metric: str = ""
    loader: LoaderPass | None = None
    portion: Portion | None = None
    #: How many times weights had been trained or loaded. It is set when the reading is kept.
    weights_version: int = 0


@dataclass(kw_only=True)
class LabelReading(Reading):
    """Labels, known both as entries of their own array and by the nodes that they were met at.

    Attributes:
        samples: the graphs that they are labels of, known by their features.
        fed: those of the labels that were also inputs of the predictions.
        is_whole: whether no rows of the model's output were left out.
        families: the dtype and number of axes of each array that they came from.
    """

    labels: Entries | None
    nodes: Entries | None
    samples: Entries | None
    is_whole: bool
    is_of_pairs: bool
    families: frozenset[Any]
    fed: Array = field(default_factory=lambda: NO_ITEMS)

    @property
    def graphs(self) -> Array | None:
        """All the graphs of the loader that these are labels of, if each has one row of labels."""
        loader = self.loader
        if loader is None or loader.items is None or not self.is_whole or self.is_of_pairs:
            return None
        is_batch = self.length <= (loader.batch_size or 0)
        return loader.items if is_batch or self.length == loader.size else None


def read_labels(track: Track, meeting: Meeting, is_scored: bool) -> LabelReading:
    """The reading of the track's labels. For scored ones, it also says which were inputs."""
    flow, lineage = meeting.flow, meeting.labels
    labels = None if lineage is None else _labels(track, meeting, lineage)
    nodes = None if meeting.is_of_pairs else _nodes(track, meeting)
    known = labels or nodes
    reading = LabelReading(
        site=meeting.site,
        how=meeting.how,
        length=meeting.length,
        graph=flow.graphs[0].sizes if flow.graphs else None,
        noise=flow.noise,
        is_doubtful=track.is_doubtful,
        tape=flow.tape,
        key=digest(NO_ITEMS if known is None else known.numbers),
        loader=meeting.loader,
        labels=labels,
        nodes=nodes,
        samples=_samples(track, meeting),
        is_whole=track.rows is None and not any(each.after_messages for each in flow.gathers),
        is_of_pairs=meeting.is_of_pairs,
        families=frozenset(root.family for root in lineage.roots) if lineage else frozenset(),
    )
    if is_scored and lineage is not None and labels is not None:
        reading.fed = _fed(labels.numbers, lineage, flow.inputs)
    return reading


def _labels(track: Track, meeting: Meeting, lineage: Lineage) -> Entries:
    """The entries of the labels that are on the track, and that the loss does not ignore."""
    numbers = lineage.numbers().numpy()
    if meeting.ignored is not None:
        numbers = np.where(meeting.ignored, NOWHERE, numbers)
    if track.entries is not None:
        numbers = numbers.ravel()[track.entries]
    elif track.rows is not None:
        numbers = numbers.reshape(meeting.length, -1)[track.rows]
    return Entries.of(numbers.ravel(), lineage.roots)


def _nodes(track: Track, meeting: Meeting) -> Entries | None:
    """The predictions' rows, as rows of the whole graph's features, if they are such."""
    flow, gather = meeting.flow, meeting.flow.nodes
    if track.entries is not None or (meeting.labels and meeting.labels.hides_entries):
        return None
    rows, size = (np.arange(meeting.length), meeting.length)
    if gather is not None:
        rows, size = gather.in_whole_graph()
    elif flow.graphs and not any(size in edges.sizes for edges in flow.graphs):
        return None  # They are rows of graphs.
    # The features are the first input that has a row for each node.
    alone = [each for each in flow.inputs if len(each.roots) == 1 and not each.joins_rows]
    root = next((root for each in alone for root in each.roots if root.length == size), None)
    if root is None or len(rows) != meeting.length:
        return None
    numbers = rows + (root.number << ROOT_SHIFT)
    if meeting.ignored is not None:
        numbers = np.where(meeting.ignored.reshape(len(rows), -1).all(1), NOWHERE, numbers)
    return Entries.of(numbers if track.rows is None else numbers[track.rows], [root])


def _samples(track: Track, meeting: Meeting) -> Entries | None:
    """The graphs of a batch, if some input joins one array for each row of the predictions."""
    if track.rows is not None or track.entries is not None or meeting.is_of_pairs:
        return None
    # Predictions that were made in several calls have one such input from each.
    by_columns: dict[tuple[int, ...], dict[int, Numbered | None]] = {}
    for each in meeting.flow.inputs:
        by_columns.setdefault(each.shape[1:], {}).update(each.members())
    for members in by_columns.values():
        if len(members) == meeting.length:
            return Entries.of(np.fromiter(members, np.int64), filter(None, members.values()))
    return None


def _fed(labels: Array, lineage: Lineage, inputs: tuple[Lineage, ...]) -> Array:
    """Those of the labels' numbers that are also among the entries of the model's inputs."""
    are_measurements = all(root.family[0].is_floating_point for root in lineage.roots)
    found = []
    for each in inputs:
        entries = each.entries_from(lineage.roots)
        # An input that is mostly of the targets' own array is being reconstructed or forecast.
        is_signal = are_measurements and 2 * len(entries) > each.shape.numel()
        if len(entries) and not is_signal:
            found.append(entries)
    if not found:
        return NO_ITEMS
    return labels[are_in(labels, np.sort(np.concatenate(found)))]
