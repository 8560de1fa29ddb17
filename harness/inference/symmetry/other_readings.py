"""Looks for another place for the nodes, where the model does not respect the proposed one.

A faulty model has symmetries too: among its samples, its channels or its labels. So a symmetry
counts only if it moves something of note: the graph's structure, with features if there are any.

A place is an axis of an array, or the values of an index. A symmetry is a group of places that the
model respects: renumbering them together at most renumbers its outputs. ``reading`` is the proposed
spec with the example's arrays, its leaves. ``search.telling`` keeps the places whose renumbering
changes an array that the model reads.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gnncheck.generators.spec.batch import Level, Rows
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import ByTarget, Padded
from gnncheck.generators.spec.matrix_kinds import SparseEdges
from gnncheck.generators.spec.structure_kinds import Ends
from gnncheck.generators.spec.value_kinds import Drawn, Ref
from gnncheck.inference.example.frame import nodes_at_ends
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.reading import Proposal
from gnncheck.inference.example.rules import NodePlaces
from gnncheck.inference.symmetry.places import Axis, Place, Values, lines_of, places_of_size
from gnncheck.inference.symmetry.search import Symmetry, SymmetrySearch

#: Each further number of nodes that is tried costs a search.
_MOST_OTHER_COUNTS = 2


class OtherNodes(NamedTuple):
    """Symmetries that could be the nodes', one for each type.

    Attributes:
        is_clear: if not, the proposal may as well be right, and the model faulty.
    """

    symmetries: Sequence[Symmetry]
    is_clear: bool = True


def other_nodes(search: SymmetrySearch, reading: Proposal, has_layers: bool) -> OtherNodes | None:
    """Where else the nodes may be. None if the proposed ones are respected, or nothing else is.

    ``has_layers`` says whether the model has a matrix of weights.
    """
    frame = reading.frame
    symmetries = []
    is_new = False  # Whether any of them differs from the proposal.
    for node_type in frame.node_types or [None]:
        nodes = Rows("node", node_type)
        size = frame.sizes[nodes] if node_type else frame.side
        proposed = set(search.telling(proposed_places(reading.example.leaves, nodes), size))
        if reading.spec.has_edges:
            found = _around_the_structure(search, reading, nodes, size, proposed)
        else:
            found = _around_the_features(search, reading, size, proposed)
            if found is None:
                return _on_another_axis(search, reading, has_layers)
        if found is None or _contradicts_the_user(search, reading, found, proposed):
            return None
        symmetries.append(found)
        is_new |= set(search.telling(found.places, found.size)) != proposed
    return OtherNodes(symmetries) if is_new else None


def nodes_that_interact(
    search: SymmetrySearch, reading: Proposal, has_layers: bool
) -> OtherNodes | None:
    """Another axis whose rows interact, if the model keeps the proposed nodes apart like samples.

    It is sought only where there are no edges, and in the two cases that follow.

    As a stack, ``[N, samples, F]`` respects the proposal, and would seem to leak between its
    graphs. In ``[samples, N, F]`` beside a table of ``[N, D]``, the shared axis shows the nodes.
    """
    is_bare_stack = reading.frame.mask is not None and not reading.spec.marks_graphs
    main = _main_axis(reading)
    if reading.spec.has_edges or main is None:
        return None
    inner_axes = set(search.arrays[main.path].shape[1:-1])
    is_beside_a_table = any(
        array.dim() == 2 and len(array) in inner_axes for array in search.arrays.values()
    )
    if not (is_bare_stack or is_beside_a_table) or not search.keeps_apart(main):
        return None
    for place, found in _symmetries_on_other_axes(search, main, has_layers):
        is_likely = is_bare_stack or len(found.places) > 1
        if is_likely and search.has_output_axis(found.size) and not search.keeps_apart(place):
            return OtherNodes([found])
    return None


def _contradicts_the_user(
    search: SymmetrySearch, reading: Proposal, found: Symmetry, proposed: set[Place]
) -> bool:
    """Whether it would change the role of an array that was declared."""
    leaves = reading.example.leaves
    declared = {leaf.path for leaf in leaves if leaf.part is not None and leaf.part.guess is None}

    def roles(places: Iterable[Place]) -> set[tuple[str, type]]:
        return {(place.path, type(place)) for place in places if place.path in declared}

    return roles(search.telling(found.places, found.size)) != roles(proposed)


def _around_the_structure(
    search: SymmetrySearch, reading: Proposal, nodes: Rows, size: int, proposed: set[Place]
) -> Symmetry | None:
    """A symmetry that moves the edges, and some features too if any were proposed.

    The edges say what a node is. Only which arrays move with them is open.
    """
    for structure in _structures(reading.example.leaves):
        required = proposed_places(structure, nodes)
        features = {place for place in proposed if isinstance(place, Axis)} - set(required)
        counts = [size] if nodes.type else _possible_counts(search, required, size)
        for count in counts:
            found = search.nearest(count, required, proposed)
            if found is None:
                continue
            moves_features = any(isinstance(p, Axis) for p in found.places - set(required))
            if moves_features or not features:
                return found
    return None


def _structures(leaves: Sequence[Leaf]) -> list[list[Leaf]]:
    """The edge lists together, or else each matrix, since square features look like one too."""
    shown = [leaf for leaf in leaves if any(part.kind.shows_edges for part in _fields(leaf))]
    lists = [leaf for leaf in shown if any(part.rows == Level.EDGE for part in _fields(leaf))]
    lists = [leaf for leaf in lists if leaf.is_index or not leaf.is_dense]
    return [lists] if lists else [[leaf] for leaf in shown]


def _possible_counts(search: SymmetrySearch, required: Sequence[Place], size: int) -> list[int]:
    """The numbers of nodes to try: ``size``, and beside an edge list a few other axes' lengths.

    An edge list does not say how many nodes there are, so any axis that is long enough may count
    them.
    """
    indices = [place.of(search.arrays[place.path]) for place in required if type(place) is Values]
    if len(indices) < len(required):
        return [size]
    highest = max((int(index.max()) for index in indices if index.numel()), default=size)
    lengths = {length for array in search.arrays.values() for length in array.shape}
    long_enough = sorted(length for length in lengths - {size} if length > highest)
    return [size, *long_enough[:_MOST_OTHER_COUNTS]]


def _around_the_features(
    search: SymmetrySearch, reading: Proposal, size: int, proposed: set[Place]
) -> Symmetry | None:
    """A symmetry that moves the first features, which say what a node is if no edges do."""
    main = _main_axis(reading)
    return None if main is None else search.nearest(size, [main], proposed)


def _on_another_axis(
    search: SymmetrySearch, reading: Proposal, has_layers: bool
) -> OtherNodes | None:
    """Look for the nodes on the other axes of the first features.

    Shape alone cannot tell ``[samples, steps, N, F]`` from ``[samples, N, neighbours, F]``.
    """
    main = _main_axis(reading)
    if main is None:
        return None
    outputs_keep_proposed = search.has_output_axis(search.arrays[main.path].shape[main.axis])
    for place, found in _symmetries_on_other_axes(search, main, has_layers):
        outputs_keep_it = search.has_output_axis(found.size)
        may_count_samples = place.axis == 0
        if not outputs_keep_it and (outputs_keep_proposed or may_count_samples):
            continue  # It is pooled away, as neighbours are, or samples in a loss.
        rows_interact = not search.keeps_apart(place)
        if not may_count_samples:
            is_clear = outputs_keep_it and (rows_interact or not outputs_keep_proposed)
            return OtherNodes([found], is_clear)
        if rows_interact:  # These are nodes, or samples that leak into each other.
            return OtherNodes([found], is_clear=False)
    return None


def _symmetries_on_other_axes(
    search: SymmetrySearch, main: Axis, has_layers: bool
) -> Iterator[tuple[Axis, Symmetry]]:
    """Each other axis of the first features that the model respects, with its symmetry.

    The first axis comes last, since it usually counts samples.
    """
    shape = search.arrays[main.path].shape
    for axis in [*range(1, len(shape)), 0]:
        # With no layer to tell them apart, channels can always be renumbered.
        may_be_channels = axis == len(shape) - 1 and not has_layers
        if axis == main.axis or may_be_channels:
            continue
        place = Axis(main.path, axis)
        others = [
            each
            for each in places_of_size(search.arrays, shape[axis])
            if isinstance(each, Axis) and each.path != main.path
        ]
        if (found := search.nearest(shape[axis], [place], others)) is not None:
            yield place, found


def _main_axis(reading: Proposal) -> Axis | None:
    """The proposed node axis of the first features, preferring floats."""
    floats_first = sorted(reading.example.leaves, key=lambda leaf: leaf.is_index)
    for leaf in floats_first:
        part = leaf.part
        is_features = isinstance(part, Field) and isinstance(part.kind, Drawn) and not part.label
        if is_features and (axes := _node_axes(leaf, part, Rows("node"))):
            return axes[0]
    return None


def _fields(leaf: Leaf) -> list[Field]:
    return [each.part for each in leaf.lines or [leaf] if isinstance(each.part, Field)]


def proposed_places(leaves: Sequence[Leaf], nodes: Rows) -> list[Place]:
    """The places that the leaves' fields renumber with the nodes of one type."""
    places: list[Place] = []
    for leaf in leaves:
        if isinstance(leaf.part, Field) and not isinstance(leaf.part.layout, ByTarget):
            if leaf.is_one_array:
                places += _node_axes(leaf, leaf.part, nodes)
                places += _node_numbers(leaf, leaf.part, nodes)
        elif leaf.is_index:
            for number, line in enumerate(leaf.lines):
                if isinstance(line.part, Field) and _node_numbers(line, line.part, nodes):
                    places.append(Values(leaf.path, leaf.line_axis, number))
        elif leaf.lines:  # A matrix whose channels differ in kind.
            squares = [axis for axis in range(leaf.given.dim()) if axis != leaf.line_axis][-2:]
            places += [Axis(leaf.path, axis) for axis in squares]
    return places


def _node_axes(leaf: Leaf, field: Field, nodes: Rows) -> list[Axis]:
    """The axes of the leaf that have one row for each of these nodes."""
    if isinstance(field.kind, SparseEdges):
        ends = _ends_at(field, nodes)
        return [Axis(leaf.path, 1 - end if field.kind.transposed else end) for end in ends]
    graph_axes = 1 if isinstance(field.layout, Padded) else 0
    axes = (field.axes or range(graph_axes + len(field.sides)))[graph_axes:]
    return [Axis(leaf.path, a) for a, side in zip(axes, field.sides, strict=False) if side == nodes]


def _node_numbers(leaf: Leaf, field: Field, nodes: Rows) -> list[Values]:
    """The parts of the leaf whose values are numbers of these nodes."""
    kind = field.kind
    if isinstance(kind, Ends) and kind.end is None:
        axis = 0 if field.axes == (1,) else 1
        return [Values(leaf.path, axis, end) for end in _ends_at(field, nodes)]
    if isinstance(kind, Ends):
        return [Values(leaf.path)] if kind.end in _ends_at(field, nodes) else []
    is_reference = isinstance(kind, Ref) and Rows(kind.into) == nodes
    return lines_of(leaf.path, leaf.given) if is_reference else []


def _ends_at(field: Field, nodes: Rows) -> list[int]:
    """Which of the sources, 0, and the targets, 1, are nodes of this type."""
    return [end for end, rows in enumerate(nodes_at_ends(field.type)) if rows == nodes]


def as_node_places(search: SymmetrySearch, symmetries: Sequence[Symmetry]) -> NodePlaces:
    """What these symmetries say of each array that had a say in them."""
    axes: dict[str, tuple[int, ...]] = {}
    is_moved: dict[str, set[bool]] = {}
    for size, moved in symmetries:
        for place in search.telling(list(places_of_size(search.arrays, size)), size):
            if isinstance(place, Axis):
                axes.setdefault(place.path, ())
                if place in moved:
                    axes[place.path] += (place.axis,)
            elif isinstance(place, Values):
                is_moved.setdefault(place.path, set()).add(place in moved)
    # A table of which only some lines name nodes is left to the rules, which cut it.
    indices = {path: found.pop() for path, found in is_moved.items() if len(found) == 1}
    return NodePlaces(symmetries[0].size, axes, indices)


def describe(symmetry: Symmetry) -> str:
    """Such as "axis 2 of x, the values of parents"."""
    return ", ".join(sorted(set(_names_of_places(symmetry))))


def _names_of_places(symmetry: Symmetry) -> Iterator[str]:
    for place in symmetry.places:
        if isinstance(place, Axis):
            yield f"axis {place.axis} of {place.path}"
        elif isinstance(place, Values):
            yield f"the values of {place.path}"
