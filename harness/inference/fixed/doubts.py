"""Says why a model of one fixed graph might fail the law ``permutation`` though it has no fault.

Such a model stores arrays about its nodes, and the law renumbers those arrays together with the
arguments. A ``FixedReading`` says which arrays those are, in its ``numbering``, which a search by
trial calls has found. If the search missed an array, or took a layer's width for the number of
nodes, a correct model fails. A *doubt* names that risk, and makes the failure inconclusive.

``numbering.places`` are the axes and indices that are renumbered, and ``numbering.moved_paths`` are
their arrays. ``example.uses`` tells what one recorded call did with each array.

``example.weights`` are all the model's trained arrays. ``example.uses.layer_weights`` are only
those of linear layers and convolutions, and so leave out an embedding table.
"""

from gnncheck.inference.fixed.array_types import is_index
from gnncheck.inference.fixed.holdings import is_held
from gnncheck.inference.fixed.reading import FixedReading
from gnncheck.inference.symmetry.places import Axis
from gnncheck.reference.errors import listing


def doubt_about(reading: FixedReading) -> str:
    """The doubt in words, or an empty string if there is none."""
    if reading.numbering.is_respected:  # Renumbering kept the example's outputs, so it is right.
        return ""
    count = reading.nodes.count
    if _reads_node_rows_from_outside(reading):
        return (
            "It reads an array with a row for each node that is neither an argument nor a tensor "
            "of the model, and so cannot be renumbered. Make it an attribute of the model."
        )
    if longer := _unmoved_with_one_more_row(reading):
        return f"{listing(longer)} stayed in place, but may belong to the {count} nodes."
    if _has_layers_as_wide_as_the_graph(reading):
        return f"It has {count} nodes, and layers of that width. Check it with another width."
    return ""


def _set_sizes(reading: FixedReading) -> set[int]:
    """The number of all the nodes, and of each set among them, such as the users and the items."""
    return {block.size for block in reading.numbering.blocks}


def _reads_node_rows_from_outside(reading: FixedReading) -> bool:
    """Whether the model reads an array with a row for each node from a global variable, say."""
    uses = reading.example.uses
    # `uses` records only torch operations. Say that the model stores a NumPy array, and calls
    # torch.tensor on it. That array then seems never to be read, and the new tensor seems to come
    # from outside. So an unread array means that `outside_lengths` cannot be trusted.
    may_convert_its_own_array = any(
        path not in uses.read_paths for path in reading.numbering.moved_paths
    )
    if may_convert_its_own_array:
        return False
    # `outside_lengths` are the axis lengths of the tensors that seem to come from outside.
    return bool(_set_sizes(reading) & uses.outside_lengths)


def _unmoved_with_one_more_row(reading: FixedReading) -> list[str]:
    """The arrays of N + 1 rows that may belong to the nodes, and are not renumbered."""
    example = reading.example
    explained = {*reading.numbering.moved_paths, *example.uses.layer_weights}
    paths = []
    for path, array in example.arrays.items():
        if len(array) != reading.nodes.count + 1 or path in explained:
            continue
        may_be_row_pointers = is_index(array)
        is_stored_in_model = is_held(path)
        may_be_padded_embedding = is_stored_in_model and array.dim() == 2
        if may_be_row_pointers or may_be_padded_embedding:
            paths.append(path)
    return paths


def _has_layers_as_wide_as_the_graph(reading: FixedReading) -> bool:
    """Whether the number of nodes is also a hidden width, so that the two may be confused."""
    example, numbering = reading.example, reading.numbering
    unmoved_shapes = {
        path: array.shape
        for path, array in example.arrays.items()
        if path in example.weights and path not in numbering.moved_paths
    }

    # A layer that gives a score for each node rightly has an axis of N, in its weight and in its
    # bias. More such arrays than those two show a hidden width of N.
    sizes = _set_sizes(reading)
    as_wide = {path for path, shape in unmoved_shapes.items() if sizes & set(shape)}
    if len(as_wide & example.uses.layer_weights) > 2:
        return True

    # A weight of [N, N] that was renumbered on both axes may link hidden units, and not nodes. If N
    # is a hidden width, an unmoved weight has a multiple of N too, such as a GRU's bias of [3 * N].
    moved = set(numbering.places)
    moves_a_square = any({Axis(path, 0), Axis(path, 1)} <= moved for path in example.weights)
    unmoved_lengths = [length for shape in unmoved_shapes.values() for length in shape]
    return moves_a_square and any(length % reading.nodes.count == 0 for length in unmoved_lengths)
