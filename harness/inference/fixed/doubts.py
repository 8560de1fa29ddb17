"""Says why a model of one fixed graph might fail ``permutation`` though it has no fault.

That happens if some array belongs to the nodes and was not renumbered with them, or if one was
renumbered that only has their size. With a doubt, the failure is reported as inconclusive.
"""

from gnncheck.inference.fixed.holdings import HELD
from gnncheck.inference.fixed.nodes import is_index
from gnncheck.inference.fixed.reading import FixedReading
from gnncheck.inference.symmetry.places import Axis
from gnncheck.reference.errors import listing


def doubt_about(reading: FixedReading) -> str:
    """The reason in words, or an empty string if there is none."""
    if reading.numbering.is_respected:
        return ""
    count = reading.nodes.count
    if _reads_rows_from_elsewhere(reading):
        return (
            "It reads an array with a row for each node that is neither an argument nor a tensor "
            "of the model, and so cannot be renumbered. Make it an attribute of the model."
        )
    if longer := _with_one_row_more(reading):
        return f"{listing(longer)} stayed in place, but may belong to the {count} nodes."
    if _has_layers_as_wide_as_the_graph(reading):
        return f"It has {count} nodes, and layers of that width. Check it with another width."
    return ""


def _reads_rows_from_elsewhere(reading: FixedReading) -> bool:
    """Whether it reads an array with a row for each node from a global variable or the like."""
    uses, numbering = reading.example.uses, reading.numbering
    # An array of another library's cannot be followed, and so only seems to come from elsewhere.
    all_were_followed = uses.touched.issuperset(numbering.paths)
    return all_were_followed and any(block.size in uses.unseen for block in numbering.blocks)


def _with_one_row_more(reading: FixedReading) -> list[str]:
    """The unmoved arrays with one row more than the nodes: row pointers and padded tables."""
    example = reading.example
    explained = {*reading.numbering.paths, *example.uses.layers}
    return [
        path
        for path, array in example.arrays.items()
        if len(array) == reading.nodes.count + 1 and path not in explained
        if is_index(array) or (path.startswith(HELD) and array.dim() == 2)
    ]


def _has_layers_as_wide_as_the_graph(reading: FixedReading) -> bool:
    """Whether the number of nodes is also a width, so that the search may confuse the two."""
    example, numbering = reading.example, reading.numbering
    sizes = {block.size for block in numbering.blocks}
    in_place = example.weights.intersection(example.arrays).difference(numbering.paths)
    shapes = {path: example.arrays[path].shape for path in in_place}
    layers = [path for path in in_place & example.uses.layers if sizes & set(shapes[path])]
    has_several_layers = len(layers) > 2  # One weight and its bias may give a score for each node.
    if has_several_layers:
        return True

    # A weight of [N, N] links nodes, or hidden units. Those would show in other weights too, as
    # in the [3 * N] bias of a gated cell.
    moved = set(numbering.places)
    moves_a_square = any({Axis(path, 0), Axis(path, 1)} <= moved for path in example.weights)
    lengths = [length for shape in shapes.values() for length in shape]
    return moves_a_square and any(length % reading.nodes.count == 0 for length in lengths)
