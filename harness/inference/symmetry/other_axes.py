"""Looks for the nodes on another axis of the features, in an example that has no edges.

With no edges, only the model shows which axis holds the nodes: shape alone cannot tell
``[samples, steps, N, F]`` from ``[samples, N, neighbours, F]``. An axis can hold the nodes only if
it has a *symmetry*: reordering that axis, perhaps together with axes of other arrays, at most
reorders the outputs. Samples have a symmetry too, but samples are independent of each other, while
nodes usually interact.

In this file, ``proposed`` is the axis of the features on which the reading put the nodes.
"""

from collections.abc import Iterator

from gnncheck.inference.example.reading import Proposal
from gnncheck.inference.symmetry.other_nodes import OtherNodes
from gnncheck.inference.symmetry.places import Axis, places_of_size
from gnncheck.inference.symmetry.proposed_places import node_axis_of_features
from gnncheck.inference.symmetry.search import PlaceGroup, SymmetrySearch


def nodes_on_another_axis(
    search: SymmetrySearch, proposed: Axis, has_weight_matrix: bool
) -> OtherNodes | None:
    """Another axis for the nodes, given that the proposed axis has no symmetry."""
    proposed_length = search.arrays[proposed.path].shape[proposed.axis]
    proposed_is_in_outputs = search.has_output_axis(proposed_length)

    for candidate, symmetry in _other_axes_with_a_symmetry(search, proposed, has_weight_matrix):
        is_in_outputs = search.has_output_axis(symmetry.size)
        if candidate.axis == 0:
            # The first axis usually holds samples, which are independent or averaged into a loss.
            # Rows that interact and reach the outputs are nodes, or else samples that leak.
            if is_in_outputs and not search.rows_are_independent(candidate):
                return OtherNodes([symmetry], is_convincing=False)
        elif is_in_outputs:
            # This axis beats the proposed one if its rows interact, or if only it is kept.
            rows_interact = not search.rows_are_independent(candidate)
            return OtherNodes([symmetry], rows_interact or not proposed_is_in_outputs)
        elif not proposed_is_in_outputs:
            # The model reduces both axes away, so the outputs favour neither.
            return OtherNodes([symmetry], is_convincing=False)
        # Otherwise the model reduces only this axis away, as it would each node's neighbours.
    return None


def nodes_in_place_of_samples(
    search: SymmetrySearch, reading: Proposal, has_weight_matrix: bool
) -> OtherNodes | None:
    """Another axis for the nodes, if the proposed axis has a symmetry but really holds samples.

    The sign is that the proposed rows are independent, while the rows of another axis interact.
    That is looked for in two kinds of example:

    - ``[N, samples, F]`` was read as ``[graphs, N, F]``, with no mask or sizes to confirm it. The
      interacting nodes would then be blamed as graphs that leak into each other.
    - A matrix such as ``[N, D]`` shares a length with an inner axis of the features, as in
      ``[samples, N, F]``. An axis that is reordered together with another array holds the nodes.
    """
    proposed = node_axis_of_features(reading.example.leaves)
    if reading.spec.has_edges or proposed is None:
        return None

    has_axis_for_graphs = reading.structure.real_nodes is not None
    graphs_are_unconfirmed = has_axis_for_graphs and not reading.spec.marks_graphs
    inner_lengths = set(search.arrays[proposed.path].shape[1:-1])
    matrices = [array for array in search.arrays.values() if array.dim() == 2]
    matrix_shares_a_length = any(len(matrix) in inner_lengths for matrix in matrices)
    if not (graphs_are_unconfirmed or matrix_shares_a_length):
        return None
    if not search.rows_are_independent(proposed):
        return None

    for candidate, symmetry in _other_axes_with_a_symmetry(search, proposed, has_weight_matrix):
        moves_another_array = len(symmetry.places) > 1
        if not (graphs_are_unconfirmed or moves_another_array):
            continue
        if search.has_output_axis(symmetry.size) and not search.rows_are_independent(candidate):
            return OtherNodes([symmetry])
    return None


def _other_axes_with_a_symmetry(
    search: SymmetrySearch, proposed: Axis, has_weight_matrix: bool
) -> Iterator[tuple[Axis, PlaceGroup]]:
    """Each other axis of the features that has a symmetry, together with that symmetry.

    The first axis comes last, since it usually holds samples.
    """
    shape = search.arrays[proposed.path].shape
    for axis in [*range(1, len(shape)), 0]:
        # A model with no matrix of weights treats all channels alike, so that the last axis has a
        # symmetry whether or not it holds the nodes.
        may_be_channels = axis == len(shape) - 1 and not has_weight_matrix
        if axis == proposed.axis or may_be_channels:
            continue
        candidate = Axis(proposed.path, axis)
        in_other_arrays = [
            place
            for place in places_of_size(search.arrays, shape[axis])
            if isinstance(place, Axis) and place.path != proposed.path
        ]
        symmetry = search.find_symmetry(shape[axis], required=[candidate], proposed=in_other_arrays)
        if symmetry is not None:
            yield candidate, symmetry
