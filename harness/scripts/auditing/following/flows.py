"""What is known about how one tensor was computed: its *flow*.

A *meeting* is where predictions are compared with labels, and a *pairing* is where the rows of two
nodes are combined. Both are *events*. A *track* follows some items of an event through later
steps, such as a mask and a mean, until they reach a backward pass or are read out as a score.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gnncheck.instruments.locations import StackFrame
from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.following.lineage import Lineage, Portion

#: The user's frames at some moment, innermost first.
Site = tuple[StackFrame, ...]
#: The trial of a weight that no backward pass has reached. A *trial* is the life of one model.
UNTRAINED = -1
#: A flow that outlives many calls, such as a running total, keeps only so many of each thing.
_MOST_KEPT = 512


def as_array(values: Any) -> Array:
    if isinstance(values, Tensor):
        plain = values.detach().cpu()
        array: Array = (plain.float() if plain.is_floating_point() else plain).numpy()
        return array
    return np.asarray(values)


def digest(*arrays: Array) -> tuple[int, ...]:
    """The size and the checksum of each array, as a key for their contents."""
    return tuple(
        each
        for array in arrays
        for each in (array.size, zlib.crc32(np.ascontiguousarray(array).data))
    )


def positions_of(index: Any, size: int) -> Array:
    """The rows, out of ``size``, that a slice, a mask or a list of numbers picks."""
    if isinstance(index, slice):
        return np.arange(*index.indices(size))
    array = as_array(index)
    if array.dtype in (np.bool_, np.uint8):
        return np.flatnonzero(array)
    array = array.astype(np.int64, copy=False).ravel()
    return array % size if array.size and array.min() < 0 else array


@dataclass(frozen=True, eq=False, slots=True)
class Gather:
    """Says that a tensor's rows are ``source[index]``, for a source of ``size`` rows.

    Attributes:
        lineage: which entries of the script's data the index holds, if that is known.
        parent: how the source's own rows were picked, as for the nodes of a sampled subgraph.
        after_messages: whether messages had been passed to make the source.
    """

    size: int
    index: Any
    lineage: Lineage | None
    parent: "Gather | None"
    after_messages: bool

    def positions(self) -> Array:
        return positions_of(self.index, self.size)

    def in_subgraph(self) -> tuple[Array, "Gather"]:
        """The rows in the numbering that the messages had, and the gather from that numbering."""
        rows, gather = self.positions(), self
        while gather.parent is not None and gather.parent.after_messages:
            gather = gather.parent
            rows = gather.positions()[rows]
        return rows, gather

    def in_whole_graph(self) -> tuple[Array, int]:
        """The rows as numbers of the whole graph's nodes, and how many nodes that has."""
        rows, gather = self.in_subgraph()
        while gather.parent is not None:
            nodes = gather.parent.positions()
            if len(np.unique(nodes)) < len(nodes):  # It looks up kinds of node, and not nodes.
                break
            rows, gather = nodes[rows], gather.parent
        return rows, gather.size


@dataclass(eq=False)
class Edges:
    """Edges that carried messages, from ``sizes[0]`` nodes to ``sizes[1]``."""

    sizes: tuple[int, int]
    ends: Callable[[], tuple[Array, Array]]
    site: Site

    @property
    def is_block(self) -> bool:
        """Whether it is like a sampled block, which sends from more nodes than it reaches."""
        return self.sizes[0] > self.sizes[1]


@dataclass(eq=False)
class Tape:
    """One call of a model with gradients on."""

    was_trained_on: bool = False


class Noise(NamedTuple):
    """A step that ran as in training. ``what`` is "dropout" or "batch statistics"."""

    what: str
    site: Site


@dataclass(eq=False)
class LoaderPass:
    """One pass over a ``DataLoader`` that offers ``size`` items, with their numbers if known."""

    size: int | None
    batch_size: int | None
    items: Array | None
    was_scored: bool = False


@dataclass(eq=False)
class Meeting:
    """Predictions meet labels. Without ``labels``, predictions were read out alone.

    Attributes:
        flow: that of the predictions, which have ``length`` rows.
        how: the name of the torch function.
        is_certain: whether it was a loss of torch's. Any other may be a step inside a model.
        ignored: a mask of the labels that the loss leaves out.
        values: the labels themselves.
        highest: the largest label, if they are classes.
        looks_made_up: whether the labels are ones and then zeros, or a count, as in a contrast.
        are_decisions: whether predictions that were read out are classes or probabilities.
        misuse: what is wrong with it as a loss or a score, if anything.
    """

    flow: "Flow"
    length: int
    labels: Lineage | None
    how: str
    site: Site
    is_certain: bool = False
    ignored: Array | None = None
    values: Tensor | None = None
    highest: int | None = None
    misuse: str = ""
    is_of_pairs: bool = False
    looks_made_up: bool = False
    are_decisions: bool = False
    loader: LoaderPass | None = None
    is_trained_in_full: bool = False


@dataclass(eq=False)
class Pairing:
    """The rows of two nodes are combined, for each of ``length`` pairs.

    Attributes:
        relation: further rows that went in with them, such as those of each fact's relation.
        is_message: whether the result was summed into nodes, as attention scores are.
        metric: the name of scikit-learn's function, if they were paired in NumPy for that.
    """

    flow: "Flow"
    length: int
    first: Gather
    second: Gather
    site: Site
    relation: Gather | None = None
    is_message: bool = False
    metric: str = ""
    loader: LoaderPass | None = None
    is_trained_in_full: bool = False

    @property
    def portion(self) -> Portion | None:
        lineage = self.second.lineage or self.first.lineage
        return None if lineage is None else lineage.portion


@dataclass(eq=False)
class Track:
    """Some items of an event, on their way to a loss or a score.

    Attributes:
        event: None once the track has been read, so that a kept loss keeps nothing else alive.
        rows: which of the event's rows, or None for all.
        entries: which of its entries, if a mask of the same shape picked them.
        start: the row of the tensor at which its items begin, or None if rows no longer tell.
        signs: for pairs, whether each is labelled as an edge, if that was seen.
        is_doubtful: whether a selection on the way could not be followed.
    """

    event: Meeting | Pairing | None
    length: int
    start: int | None = 0
    rows: Array | None = None
    entries: Array | None = None
    signs: Array | None = None
    is_doubtful: bool = False

    def picked(self, positions: Array) -> "Track":
        """What is left of it in ``tensor[positions]``."""
        if self.start is None:
            return replace(self, is_doubtful=True)
        own = positions - self.start
        own = own[(own >= 0) & (own < self.length)]
        return replace(
            self,
            length=len(own),
            start=0 if len(own) == len(positions) else None,
            rows=own if self.rows is None else self.rows[own],
            signs=None if self.signs is None else self.signs[own],
        )

    @cached_property
    def unaligned(self) -> "Track":
        """The same items, in a tensor whose rows no longer stand for them."""
        return replace(self, start=None)


class Table(NamedTuple):
    """Says that a tensor scores each of some rows against all of ``columns`` nodes."""

    rows: int
    columns: int
    row_gather: Gather | None
    column_gather: Gather | None


class Flow(NamedTuple):
    """How a tensor was computed.

    Attributes:
        is_learned: whether a weight went into it. ``is_weight``: whether nothing else did.
        trial: the latest trial in which one of those weights was trained.
        step: how many backward passes had run when a weight last went into it.
        inputs: data that went through a layer on the way. ``beside``: data that has yet to.
        graphs: the edges that carried messages on the way.
        gathers: how its rows were picked out of other tensors.
        is_quiet: whether it passed dropout or a batch norm that was set to evaluate.
        tape: if a layer on the way ran with gradients on, stands for that call of the model.
        last: the function that gave its values, where a loss cares, such as "softmax".
    """

    is_learned: bool = False
    is_weight: bool = False
    trial: int = UNTRAINED
    step: int = 0
    graphs: tuple[Edges, ...] = ()
    inputs: tuple[Lineage, ...] = ()
    beside: tuple[Lineage, ...] = ()
    noise: Noise | None = None
    is_quiet: bool = False
    gathers: tuple[Gather, ...] = ()
    tracks: tuple[Track, ...] = ()
    table: Table | None = None
    last: str = ""
    tape: Tape | None = None

    @property
    def is_differentiable(self) -> bool:
        return self.tape is not None

    @property
    def nodes(self) -> Gather | None:
        """The gather that is likeliest to say which node each row is."""
        if not self.gathers:
            return None
        return max(self.gathers, key=lambda each: (each.after_messages, each.size))


def distinct(first: tuple[Any, ...], second: Sequence[Any]) -> tuple[Any, ...]:
    """Both, without repeats, and at most the latest ``_MOST_KEPT``."""
    if not second or first is second:
        return first
    return tuple(dict.fromkeys((*first, *second)))[-_MOST_KEPT:]


def merged(first: Flow, second: Flow) -> Flow:
    """The flow of a result of both. Each must already describe the result's rows."""
    if first is second:
        return first
    tracks = first.tracks
    if second.tracks:
        both = dict.fromkeys((*tracks, *second.tracks))
        tracks = tuple(track for track in both if track.event is not None)
    gathers = distinct(first.gathers, second.gathers)
    table = first.table or second.table
    if first.is_learned and second.is_learned and first.step != second.step:
        # State from an earlier step, such as a memory, says nothing of how this call runs.
        older, newer = sorted((first, second), key=lambda flow: flow.step)
        if not older.is_weight:
            return newer._replace(
                is_weight=False,
                trial=max(first.trial, second.trial),
                graphs=newer.graphs or older.graphs,
                gathers=gathers,
                tracks=tracks,
                table=table,
                last="",
            )
    return Flow(
        is_learned=first.is_learned or second.is_learned,
        is_weight=first.is_weight and second.is_weight,
        trial=max(first.trial, second.trial),
        step=max(first.step, second.step),
        graphs=distinct(first.graphs, second.graphs),
        inputs=distinct(first.inputs, second.inputs),
        beside=distinct(first.beside, second.beside),
        noise=first.noise or second.noise,
        is_quiet=first.is_quiet or second.is_quiet,
        gathers=gathers,
        tracks=tracks,
        table=table,
        tape=first.tape or second.tape,
    )


def without_rows(flow: Flow) -> Flow:
    """For a result whose rows are not those of the tensor that had this flow."""
    if not flow.gathers and not flow.tracks:
        return flow
    tracks = tuple(each if each.start is None else each.unaligned for each in flow.tracks)
    return flow._replace(gathers=(), tracks=tracks)


def through_layer(flow: Flow) -> Flow:
    """After a layer, data is an input, and what only looked like a loss was a step of the model."""
    if not flow.beside and not flow.tracks and flow.table is None:
        return flow
    tracks = tuple(
        track
        for track in flow.tracks
        if not isinstance(track.event, Meeting) or track.event.is_certain
    )
    inputs = distinct(flow.inputs, flow.beside)
    return flow._replace(inputs=inputs, beside=(), tracks=tracks, table=None)
