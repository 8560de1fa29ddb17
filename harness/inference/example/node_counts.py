"""Guesses how many nodes an example has, if its graphs lie end to end and are not padded.

The edges give a lower bound: ``edge_index`` of ``[2, 12]`` with 5 as its highest value means at
least 6 nodes. The last nodes may have no edges, so the count is taken from a number such as
``num_nodes=7``, or from node features such as ``x`` of ``[7, F]``.

A leaf's ``suggested_role`` is what the user declared it to hold, or else what its name suggests.
Its ``uses`` are the indexing that the model did with it, when the example's call was watched.
"""

from collections.abc import Sequence

from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.leaves import ADVICE_TO_USE_CALL
from gnncheck.inference.example.pair_lists import PairList
from gnncheck.inference.example.watching import How
from gnncheck.reference.errors import InputError


def count_nodes(leaves: Sequence[Leaf], least: int, num_edges: int | None = None) -> int:
    """The number of nodes: as stated, or else the length of the likeliest array of node features.

    ``least`` is the lower bound that the edges give.
    """
    for leaf in filter(_states_node_count, leaves):
        if leaf.original < least:
            problem = f"{leaf.path} is {leaf.original}, but the edges name node {least - 1}"
            raise InputError(f"{problem}. {ADVICE_TO_USE_CALL}")
        return int(leaf.original)

    def signs_against(leaf: Leaf) -> tuple[bool, ...]:
        """A sort key: the reasons to doubt that the leaf's rows are nodes, the weightiest first."""
        is_unnamed = leaf.suggested_role not in ("node", "batch", "positions")
        has_edge_rows = leaf.shape[0] == num_edges
        is_used_as_index = leaf.holds_integers and bool(leaf.uses)
        return is_unnamed, has_edge_rows, is_used_as_index

    long_enough = [leaf for leaf in leaves if leaf.shape and leaf.shape[0] >= least]
    fitting = [leaf for leaf in long_enough if not leaf.suggests_edge_rows]
    return min(fitting, key=signs_against).shape[0] if fitting else least


def _states_node_count(leaf: Leaf) -> bool:
    """Whether it is a number such as ``num_nodes=7``. One letter, as in ``n``, says too little."""
    return leaf.suggested_role == "num_nodes" and not leaf.shape and len(leaf.name) > 1


def count_joined_nodes(leaves: Sequence[Leaf], edges: PairList | None) -> int:
    """The number of nodes, if the arrays have no axis for graphs. ``edges`` is any edge list."""
    for leaf in leaves:  # A sparse [N, N], or an incidence matrix of [N, hyperedges], settles it.
        is_sparse_square = not leaf.is_dense and leaf.is_like_adjacency(rank=2)
        if (is_sparse_square and edges is None) or leaf.declared_role == "incidence":
            return leaf.shape[0]
    with_rows = [leaf for leaf in leaves if not _is_stack_of_squares(leaf)]
    if edges is None:
        return count_nodes(with_rows or leaves, least=1)
    if any(map(_states_node_count, leaves)):  # num_nodes=7 outranks what the model indexed.
        return count_nodes(leaves, edges.fewest_nodes)
    if edges.num_nodes_seen is not None:  # The model took x[edge_index[0]], and this is len(x).
        return edges.num_nodes_seen

    n = count_nodes(with_rows, edges.fewest_nodes, edges.length)
    # If no array has enough rows for the nodes that the edges name, `n` is only the edges' lower
    # bound, and is in no feature's shape. The example then contradicts itself, unless the model
    # takes only edge features, which have `edges.length` in their shape.
    feature_shapes = [leaf.shape for leaf in leaves if leaf.shape and not leaf.holds_integers]
    some_features_fit = any(n in shape or edges.length in shape for shape in feature_shapes)
    if feature_shapes and not some_features_fit:
        path, last = edges.leaves[0].path, edges.fewest_nodes - 1
        raise InputError(f"{path} names node {last}, but no other argument has so many rows")
    return n


def _is_stack_of_squares(leaf: Leaf) -> bool:
    """Whether it is like ``[channels, N, N]``, whose first axis does not count the nodes."""
    return len(leaf.shape) == 3 and leaf.shape[1] == leaf.shape[2]


def nodes_of_unstacked_graph(leaves: Sequence[Leaf], *, one_graph: bool) -> int | None:
    """The number of nodes, if a matrix or a batch vector shows that no axis counts graphs.

    None means that the arrays may be a stack of padded graphs, ``[B, N, ...]``. With ``one_graph``,
    ``[K, N, N]`` is taken for K matrices of one graph, and not for K graphs.
    """
    arrays = [leaf for leaf in leaves if leaf.shape]
    possible_stacks = [leaf.shape for leaf in arrays if len(leaf.shape) > 2]
    for leaf in filter(_is_matrix_or_batch_vector, arrays):
        n = leaf.shape[-1]
        is_shared = any(_is_shared_along_first_axis(leaf, shape) for shape in possible_stacks)
        if is_shared or (one_graph and leaf.is_like_adjacency(rank=3)):
            return n
        # The usual case: [N, N] beside [N, F].
        is_beside_features = not possible_stacks and sum(n in each.shape for each in arrays) > 1
        if leaf.is_like_adjacency(rank=2) and is_beside_features:
            # [1, 1], or a square mask, may also be [B, N] with as many graphs as nodes.
            may_be_a_stack = n <= 1 or leaf.suggested_role == "mask"
            return None if may_be_a_stack else n
    return None


def _is_shared_along_first_axis(leaf: Leaf, shape: tuple[int, ...]) -> bool:
    """Whether a matrix or a batch vector serves every slice of an array such as ``[steps, N, F]``.

    The leaf is ``[N, N]``, ``[K, N, N]`` or ``[N]``. If the first axis of ``shape`` counted graphs,
    the leaf would start with an axis of the same length. So another length there shows that the
    slices are not graphs.
    """
    n = leaf.shape[-1]
    return shape[0] != leaf.shape[0] and n in shape[1:]


def _is_matrix_or_batch_vector(leaf: Leaf) -> bool:
    """Whether it is like an adjacency, ``[N, N]`` or ``[K, N, N]``, or a batch vector, ``[N]``."""
    groups_rows = leaf.suggested_role == "batch" or leaf.was_used(How.SCATTERS)
    is_batch_vector = leaf.holds_integers and len(leaf.shape) == 1 and groups_rows
    return is_batch_vector or leaf.is_like_adjacency(rank=2) or leaf.is_like_adjacency(rank=3)
