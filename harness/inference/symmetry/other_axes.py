"""Looks for the nodes on another axis of the features, in an example that has no edges.

With no edges, only the model shows which axis holds the nodes: shape alone cannot tell
``[samples, steps, N, F]`` from ``[samples, N, neighbours, F]``. An axis can hold the nodes only if
it has a *symmetry*: reordering that axis, perhaps together with axes of other arrays, at most
reorders the outputs. Samples have a symmetry too, but samples are independent of each other, while
nodes usually interact.

An ``Axis`` names an array by its path, and one axis of that array. A symmetry is a ``PlaceGroup``,
whose ``places`` are the axes that are reordered together. ``assumed_axis`` is the axis of the
features on which the current reading has the nodes.

``has_weight_matrix`` says whether the model has a weight of two or more axes. A model with none
treats all channels alike, so a symmetry of the last axis is then no sign of nodes.

The answer is an ``OtherNodes``. If it ``is_convincing``, the caller prefers a reading with the
nodes there. If not, the model may just as well have a fault. The caller then normally keeps its
reading, and reports any failure as inconclusive.
"""

from collections.abc import Iterator

from gnncheck.inference.example.reading import Proposal
from gnncheck.inference.symmetry.other_nodes import OtherNodes
from gnncheck.inference.symmetry.places import Axis, places_of_size
from gnncheck.inference.symmetry.proposed_places import node_axis_of_features
from gnncheck.inference.symmetry.search import PlaceGroup, SymmetrySearch


def nodes_on_another_axis(
    search: SymmetrySearch, assumed_axis: Axis, has_weight_matrix: bool
) -> OtherNodes | None:
    """Another axis for the nodes, given that the assumed axis has no symmetry."""
    assumed_length = search.arrays[assumed_axis.path].shape[assumed_axis.axis]
    assumed_is_in_outputs = search.has_output_axis(assumed_length)

    for candidate, symmetry in _other_axes_with_a_symmetry(search, assumed_axis, has_weight_matrix):
        is_in_outputs = search.has_output_axis(symmetry.size)
        if candidate.axis == 0:
            # The first axis usually holds samples, which are independent or averaged into a loss.
            # Rows that interact and reach the outputs are nodes, or else samples that leak.
            if is_in_outputs and not search.rows_are_independent(candidate):
                return OtherNodes([symmetry], is_convincing=False)
        elif is_in_outputs:
            # This axis beats the assumed one if its rows interact, or if the outputs lack the
            # assumed axis.
            rows_interact = not search.rows_are_independent(candidate)
            return OtherNodes([symmetry], is_convincing=rows_interact or not assumed_is_in_outputs)
        elif not assumed_is_in_outputs:
            # The model reduces both axes away, so the outputs favour neither.
            return OtherNodes([symmetry], is_convincing=False)
        # Otherwise the model reduces only this axis away, as it would each node's neighbours.
    return None


def nodes_in_place_of_samples(
    search: SymmetrySearch, reading: Proposal, has_weight_matrix: bool
) -> OtherNodes | None:
    """Another axis for the nodes, if the assumed axis has a symmetry but really holds samples.

    The sign is that the assumed rows are independent, while the rows of another axis interact.
    That is looked for in two kinds of example:

    - ``[N, samples, F]`` was read as ``[graphs, N, F]``, with no mask or sizes to confirm it. The
      interacting nodes would then be blamed as graphs that leak into each other.
    - A matrix such as ``[N, D]`` shares a length with an inner axis of the features, as in
      ``[samples, N, F]``. An axis that is reordered together with another array holds the nodes.
    """
    assumed_axis = node_axis_of_features(reading.example.leaves)
    if reading.spec.has_edges or assumed_axis is None:
        return None

    has_axis_for_graphs = reading.structure.is_padded  # It was read as [graphs, N, F].
    has_mask_or_sizes = reading.spec.marks_graphs
    graphs_are_unconfirmed = has_axis_for_graphs and not has_mask_or_sizes
    inner_lengths = set(search.arrays[assumed_axis.path].shape[1:-1])
    matrices = [array for array in search.arrays.values() if array.dim() == 2]
    matrix_shares_a_length = any(len(matrix) in inner_lengths for matrix in matrices)
    if not (graphs_are_unconfirmed or matrix_shares_a_length):
        return None
    if not search.rows_are_independent(assumed_axis):
        return None

    for candidate, symmetry in _other_axes_with_a_symmetry(search, assumed_axis, has_weight_matrix):
        moves_another_array = len(symmetry.places) > 1
        if not (graphs_are_unconfirmed or moves_another_array):
            continue
        if search.has_output_axis(symmetry.size) and not search.rows_are_independent(candidate):
            return OtherNodes([symmetry], is_convincing=True)
    return None


def _other_axes_with_a_symmetry(
    search: SymmetrySearch, assumed_axis: Axis, has_weight_matrix: bool
) -> Iterator[tuple[Axis, PlaceGroup]]:
    """Each other axis of the features that has a symmetry, together with that symmetry.

    The first axis comes last, since it usually holds samples.
    """
    shape = search.arrays[assumed_axis.path].shape
    for axis in [*range(1, len(shape)), 0]:
        # A model with no matrix of weights treats all channels alike, so that the last axis has a
        # symmetry whether or not it holds the nodes.
        may_be_channels = axis == len(shape) - 1 and not has_weight_matrix
        if axis == assumed_axis.axis or may_be_channels:
            continue
        candidate = Axis(assumed_axis.path, axis)
        equally_long = [
            place
            for place in places_of_size(search.arrays, shape[axis])
            if isinstance(place, Axis) and place.path != assumed_axis.path
        ]
        # The search must move the candidate. It first tries moving the other arrays' axes with it.
        symmetry = search.find_symmetry(shape[axis], required=[candidate], proposed=equally_long)
        if symmetry is not None:
            yield candidate, symmetry
