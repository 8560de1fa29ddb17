"""Doubts on the leaves of an example that were read as categories or as constants.

Those two readings are what is left when no rule has recognised a leaf, so they may be wrong. A
*doubt* is a sentence that tells the user of another meaning, and makes any failure inconclusive.

Two experiments may have shown what a leaf is. The example's call was *watched*, and ``leaf.uses``
lists the indexing that the model did with the leaf. The call may also have been repeated with its
nodes renumbered, which gives ``leaf.known_node_axes``. ``structure.sizes`` has the example's
numbers of nodes, edges and any other rows.
"""

from gnncheck.generators.spec.batch import Rows
from gnncheck.inference import names
from gnncheck.inference.example.index_targets import could_not_be_watched, is_used_as_category
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.structure import LARGEST_BY_CHANCE, Structure
from gnncheck.inference.example.watching import How
from gnncheck.reference.graphs.graph import NO_ROW


def doubt_about_categories(leaf: Leaf, rows: Rows, structure: Structure) -> str:
    """A doubt on integers that were read as categories but may be an index. Else an empty string.

    ``rows`` is what the leaf has a row for. With 7 nodes, ``[0, 3, 3, 1, 6, 2, 0]`` may hold each
    node's type, or each node's parent.
    """
    if not leaf.holds_integers or not leaf.array.size:
        return ""
    if leaf.suggests_categories or names.is_label(leaf.name):
        return ""
    lowest, highest = leaf.array.min(), leaf.array.max()
    most_rows = max(structure.sizes.values())
    are_valid_row_numbers = lowest >= NO_ROW and 0 < highest < most_rows  # NO_ROW is -1.

    # Watching would have shown an index, unless the model left torch, as with leaf.tolist(), or
    # indexed by a product, as in one_hot(leaf, N) @ x.
    one_hot_widths = [use.axis_length for use in leaf.uses if use.how is How.IS_MADE_ONE_HOT]
    is_one_hot_over_nodes = structure.node_axis_length in one_hot_widths
    may_index_unseen = could_not_be_watched(leaf) or is_one_hot_over_nodes
    if not (are_valid_row_numbers and may_index_unseen):
        return ""
    return (
        f"{leaf.path} was read as categories, but could not be followed through the call. If it is "
        f"right, say inputs={{{leaf.path!r}: {rows.name!r}}}; if it holds node numbers 'ref:node', "
        "and if cluster numbers 'ref:cluster'."
    )


def doubt_about_constant(leaf: Leaf, structure: Structure) -> str:
    """A doubt on a constant array that may belong to the graph. Else an empty string."""
    if not leaf.shape:
        return ""
    # A small count, such as 3 nodes, too often equals some other number by chance.
    row_counts = {size for size in structure.sizes.values() if size > LARGEST_BY_CHANCE}
    has_an_axis_of_such_length = not row_counts.isdisjoint(leaf.shape)
    are_node_axes_unknown = leaf.known_node_axes is None

    if _may_point_at_rows(leaf, row_counts):
        problem = "its integers may point at nodes or edges"
    elif not leaf.is_dense:
        problem = "a sparse matrix may describe the graph"
    elif has_an_axis_of_such_length and are_node_axes_unknown:
        problem = f"with shape {list(leaf.shape)}, it may have an axis for nodes or edges"
    else:
        return ""
    return (
        f"{leaf.path} was left as it is, but {problem}. If it is the same for every graph, say "
        f"inputs={{{leaf.path!r}: 'constant'}}; if not, edit the spec."
    )


def _may_point_at_rows(leaf: Leaf, row_counts: set[int]) -> bool:
    """Whether the leaf may be an index, or may say how the rows are shared among the graphs."""
    if not leaf.holds_integers or leaf.array.size <= 1 or is_used_as_category(leaf):
        return False
    may_be_an_index = bool(leaf.uses)
    may_be_offsets = leaf.array.max() in row_counts  # [0, 3, 7], beside 7 nodes.
    may_be_graph_sizes = leaf.array.sum() in row_counts  # [3, 4], beside 7 nodes.
    return may_be_an_index or may_be_offsets or may_be_graph_sizes
