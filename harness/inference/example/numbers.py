"""Reads the plain integers of an example: counts, a node's number, or the number of seed nodes."""

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.layouts import Single
from gnncheck.generators.spec.structure_kinds import Count, Seeds
from gnncheck.generators.spec.value_kinds import Ref
from gnncheck.inference import names
from gnncheck.inference.example.frame import Frame
from gnncheck.inference.example.leaves import Leaf
from gnncheck.inference.example.watching import Watched, Watcher


def read_number(leaf: Leaf, frame: Frame, watch: Watcher, watched: Watched) -> None:
    if not _read_as_pick(leaf, frame, watch, watched):
        if count := _count(leaf, frame, watch):
            leaf.read_as("batch", count, f"It equals the number of {count.of}s")
        else:
            leaf.read_as_constant(leaf.doubt)


def _read_as_pick(leaf: Leaf, frame: Frame, watch: Watcher, watched: Watched) -> bool:
    """Whether it names a node or the first few. Another value shows if that is chance."""
    value = int(leaf.given)
    is_seeds, is_node = leaf.role == "seeds", leaf.role == "ref"
    sizes = [size for rows, size in frame.sizes.items() if rows.name == Level.NODE and value < size]
    if not leaf.role and frame.mask is None:
        for size in sizes:
            if (size, value) in watched.picks | watched.prefixes:
                other = value + 1 if value + 1 < size else value - 1
                again = watch({leaf: other})
                is_seeds |= (size, other) in again.prefixes - watched.prefixes
                is_node |= (size, other) in again.picks - watched.picks
    if (is_seeds or is_node) and frame.node_types:
        leaf.doubt = f"{leaf.path} picks nodes of one type by number, which cannot be renumbered."
    elif is_seeds:
        leaf.read_as("graph", Seeds(), "It takes the first nodes", layout=Single())
    elif is_node:
        leaf.read_as("graph", Ref("node"), "It picks one node", layout=Single())
    return leaf.part is not None


def _count(leaf: Leaf, frame: Frame, watch: Watcher) -> Count | None:
    value = int(leaf.given)
    if value == frame.num_graphs and (leaf.hint == "num_graphs" or names.is_bare_size(leaf.name)):
        return Count("graph")
    counts = [Count(rows.name, rows.type) for rows in frame.sets_of_size(value)]
    if frame.mask is not None:
        counts = [Count("node", largest=True)] if value == frame.side else []
    if leaf.key in frame.node_types:
        counts = [count for count in counts if count.type == leaf.key]
    further = [count for count in counts if count.of not in set(Level)]
    if further and leaf.hint == "num_graphs":  # With an empty group, they are no graphs.
        return further[0]
    # A small number, as in heads=4, may equal a count by chance.
    is_filed = leaf.key in frame.node_types
    is_telling = value > 4 or is_filed or names.says(leaf.name, names.SIZE_WORDS)
    if counts and is_telling and not names.says(leaf.name, names.SETTING_WORDS):
        return counts[0]
    if value == frame.num_graphs and frame.marked:
        counts.append(Count("graph"))
    return counts[-1] if counts and _sizes_a_scatter(leaf, value, watch) else None


def _sizes_a_scatter(leaf: Leaf, value: int, watch: Watcher) -> bool:
    before, after = (
        {use.size for uses in watch({leaf: each}).uses.values() for use in uses}
        for each in (value, value + 1)
    )
    return value + 1 in after - before
