"""Reads the plain Python integers of an example, such as ``num_nodes=7`` or ``heads=4``.

An integer may count nodes, edges or graphs, and must then change with each made-up graph. It may
pick a node, as in ``x[i]``, or the seed nodes of a sampled subgraph, as in ``x[:i]``. Any other is
a constant. ``structure`` has the example's numbers of nodes, edges and graphs to compare it with.
"""

from gnncheck.generators.spec.batch import WHOLE_CALL, Level
from gnncheck.generators.spec.layouts import Single
from gnncheck.generators.spec.structure_kinds import Count, Seeds
from gnncheck.generators.spec.value_kinds import Ref
from gnncheck.inference import names
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.structure import LARGEST_BY_CHANCE, Structure
from gnncheck.inference.example.watching import Watched, Watcher


def read_number(leaf: Leaf, structure: Structure, watch: Watcher, watched: Watched) -> None:
    """Set ``leaf.part``: to a choice of nodes, or else a count of rows, or else a constant.

    ``watched`` is what the example's own call was seen to do. ``watch`` runs that call again, with
    other values for some leaves.
    """
    if _read_as_pick(leaf, structure, watch, watched):
        return
    if count := _count(leaf, structure, watch):
        leaf.read_as(WHOLE_CALL, count, f"It equals the number of {count.of}s")
    else:
        leaf.read_as_constant(leaf.pending_doubt)


def _read_as_pick(leaf: Leaf, structure: Structure, watch: Watcher, watched: Watched) -> bool:
    """Read it as the ``i`` of ``x[i]`` or ``x[:i]`` on the nodes, if it is. True if it was read.

    The user may have declared that. In a typed graph it cannot be varied, so it stays unassigned,
    with a doubt that tells the user so.
    """
    is_seeds, is_node = leaf.declared_role == "seeds", leaf.declared_role == "ref"
    is_padded = structure.is_padded
    if not leaf.declared_role and not is_padded:
        is_seeds, is_node = _slices_or_picks_nodes(leaf, structure, watch, watched)
    if (is_seeds or is_node) and structure.node_types:
        leaf.pending_doubt = (
            f"{leaf.path} picks nodes of one type by number, which cannot be renumbered."
        )
    elif is_seeds:
        leaf.read_as("graph", Seeds(), "It takes the first nodes", layout=Single())
    elif is_node:
        leaf.read_as("graph", Ref("node"), "It picks one node", layout=Single())
    return leaf.part is not None


def _slices_or_picks_nodes(
    leaf: Leaf, structure: Structure, watch: Watcher, watched: Watched
) -> tuple[bool, bool]:
    """Whether the model takes ``x[:i]`` of the nodes with this number, and whether ``x[i]``.

    A call with another value shows whether a match is chance.
    """
    value = int(leaf.original_tensor)
    sizes = [
        size for rows, size in structure.sizes.items() if rows.name == Level.NODE and value < size
    ]
    slices = picks = False
    for size in sizes:
        if (size, value) in watched.picks | watched.prefixes:
            other = value + 1 if value + 1 < size else value - 1
            again = watch({leaf: other})
            slices |= (size, other) in again.prefixes - watched.prefixes
            picks |= (size, other) in again.picks - watched.picks
    return slices, picks


def _count(leaf: Leaf, structure: Structure, watch: Watcher) -> Count | None:
    """What the number counts, or None if it seems to equal a count only by chance."""
    value = int(leaf.original_tensor)
    is_named_for_graphs = leaf.suggested_role == "num_graphs"
    if value == structure.num_graphs and (is_named_for_graphs or names.is_bare_size(leaf.name)):
        return Count("graph")
    counts = _row_counts_equal_to(leaf, structure)

    # An index such as [0, 0, 2] skips a number, so its groups were read as clusters and not as
    # graphs. A `dim_size` or `batch_size` beside that index counts the clusters.
    built_in_sets = set(Level)  # The nodes, the edges and so on.
    of_clusters = [count for count in counts if count.of not in built_in_sets]
    if of_clusters and is_named_for_graphs:
        return of_clusters[0]

    is_keyed_by_type = leaf.dict_key in structure.node_types  # As in num_nodes["user"].
    is_no_accident = (
        value > LARGEST_BY_CHANCE or is_keyed_by_type or names.says(leaf.name, names.SIZE_WORDS)
    )
    if counts and is_no_accident and not names.says(leaf.name, names.SETTING_WORDS):
        return counts[0]

    # Neither its value nor its name decides, so see whether it sizes the result of a scatter. Such
    # a result more often has a row for each graph than for each node.
    if value == structure.num_graphs and structure.has_graph_boundaries:
        coarsest = Count("graph")
    elif counts:
        coarsest = counts[-1]
    else:
        return None
    return coarsest if _sizes_a_scatter(leaf, value, watch) else None


def _row_counts_equal_to(leaf: Leaf, structure: Structure) -> list[Count]:
    """The counts of rows that have the number's value.

    Nodes come first, as the likeliest. Then come edges, and last any coarser sets, such as
    clusters.
    """
    value = int(leaf.original_tensor)
    is_padded = structure.is_padded
    if is_padded:
        padded_length = structure.node_axis_length
        counts = [Count("node", largest=True)] if value == padded_length else []
    else:
        counts = [Count(rows.name, rows.type) for rows in structure.sets_of_size(value)]
    if leaf.dict_key in structure.node_types:
        return [count for count in counts if count.type == leaf.dict_key]
    return counts


def _sizes_a_scatter(leaf: Leaf, value: int, watch: Watcher) -> bool:
    """Whether raising the number by one makes the model index an axis of that new length."""
    before, after = (
        {use.axis_length for uses in watch({leaf: each}).uses.values() for use in uses}
        for each in (value, value + 1)
    )
    return value + 1 in after - before
