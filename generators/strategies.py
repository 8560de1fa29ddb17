"""Hypothesis strategies for graphs, permutations, batches and multisets.

A graph is drawn as one string of bytes, which a *decoder* turns into structure and features.
Smaller bytes give a simpler graph, so Hypothesis's own shrinking makes a failing graph small.
"""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, TypedDict, Unpack

import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from gnncheck.generators import from_bytes
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, Graph

#: Graphs are built as dense matrices, and Hypothesis allows one example about 8,000 bytes.
MAX_NODES = 2000
DEFAULT_MAX_NODES = 12
_SEED_BYTES = 3
#: Large graphs repeat rows of edge features. A prime, so that repeats follow no pattern.
_MOST_EDGE_ROWS = 4099


class ImpossibleOptions(InputError, InvalidArgument):
    """No value fits the options given to a strategy."""


class GraphOptions(TypedDict, total=False):
    """The options of :func:`graphs`."""

    min_nodes: int
    max_nodes: int | None
    directed: bool
    self_loops: bool
    connected: bool
    tree: bool
    bipartite: bool
    regular: bool
    degree: int | None
    features: int
    edge_features: int


def graphs(
    *,
    min_nodes: int = 1,
    max_nodes: int | None = None,
    directed: bool = False,
    self_loops: bool = False,
    connected: bool = False,
    tree: bool = False,
    bipartite: bool = False,
    regular: bool = False,
    degree: int | None = None,
    features: int = 0,
    edge_features: int = 0,
) -> st.SearchStrategy[Graph]:
    """Graphs of every density, which shrink to few nodes, few edges and features of 0 and ±1.

    Args:
        min_nodes: the fewest nodes.
        max_nodes: the most nodes; by default 12, or ``min_nodes`` if that is more.
        directed: an edge need not have its reverse.
        self_loops: a node may have an edge to itself.
        connected: one component, whatever the edges' directions.
        tree: connected, with no cycle.
        bipartite: no cycle of odd length.
        regular: all nodes have one degree.
        degree: that degree. It implies ``regular``.
        features: the width of ``graph.x``, or 0 for none.
        edge_features: the width of ``graph.edge_attr``, or 0 for none. Both directions of an
            undirected edge get the same row.
    """
    length, graph_from = _decoder(**locals())  # Here, the locals are exactly the options.
    # One draw: Hypothesis would spend most examples copying several draws over each other.
    return _bytes(length).map(graph_from)


def _decoder(
    *,
    min_nodes: int = 1,
    max_nodes: int | None = None,
    directed: bool = False,
    self_loops: bool = False,
    connected: bool = False,
    tree: bool = False,
    bipartite: bool = False,
    regular: bool = False,
    degree: int | None = None,
    features: int = 0,
    edge_features: int = 0,
) -> tuple[int, Callable[[bytes], Graph]]:
    """How many bytes describe a graph with these options, and the function that reads them."""
    _check_counts(features=features, edge_features=edge_features)
    most = _upper_bound("nodes", min_nodes, max_nodes, DEFAULT_MAX_NODES)
    _check_node_limit(most)
    if self_loops and (tree or bipartite):
        raise ImpossibleOptions("a tree or a bipartite graph cannot have self_loops")
    if (connected or tree) and most == 0:
        raise ImpossibleOptions("a connected graph needs a node, but max_nodes is 0")
    least = max(min_nodes, 1) if connected or tree else min_nodes

    sizes = range(least, most + 1)
    if regular or degree is not None:
        if directed or self_loops or tree:
            raise ImpossibleOptions("regular cannot be combined with directed, self_loops or tree")
        structure = _regular(sizes, degree, connected, bipartite)
        length = 2  # One byte for the size, and one for the degree.
    else:
        kind = from_bytes.GraphKind(sizes, directed, self_loops, connected, tree, bipartite)
        structure, length = kind.build, kind.code_length

    # The bytes are, in order: the structure, node features, edge features, and the seed.
    nodes_end = length + min(most * features, from_bytes.EDITS)
    edges_end = nodes_end + min(most**2 * edge_features, from_bytes.EDITS)
    edge_rows = min(most * (most + 1) + 1, _MOST_EDGE_ROWS)

    def graph_from(code: bytes) -> Graph:
        rng = np.random.default_rng(int.from_bytes(code[edges_end:]))
        # Every possible node and edge has its row, so that deleting one leaves the others alone.
        if features:
            x = from_bytes.feature_rows(most, features, rng, code[length:nodes_end])
        if edge_features:
            rows = from_bytes.feature_rows(edge_rows, edge_features, rng, code[nodes_end:edges_end])
        graph, nodes = structure(code[:length], rng)
        if features:
            graph = graph.with_node(x=x[nodes])
        if edge_features:
            slots = from_bytes.edge_slots(nodes[graph.edge_index], directed, self_loops)
            graph = graph.with_edge(edge_attr=rows[slots % edge_rows])
        return graph

    return edges_end + _SEED_BYTES, graph_from


def _regular(
    sizes: range, degree: int | None, connected: bool, bipartite: bool
) -> Callable[[bytes, np.random.Generator], tuple[Graph, Array]]:
    """A function that reads two bytes as a regular graph. It also gives the nodes' numbers."""
    if degree is not None:
        _check_counts(degree=degree)
    kind = {"connected": connected, "bipartite": bipartite}
    options: list[tuple[int, Sequence[int]]] = []  # Each size, with the degrees that it allows.
    for n in sizes:
        possible = from_bytes.regular_degrees(n, **kind)
        if degree is None and possible:
            options.append((n, possible))
        elif degree is not None and degree in possible:
            options.append((n, [int(degree)]))
    if not options:
        words = [word for word, wanted in kind.items() if wanted]
        words.append("regular" if degree is None else f"{degree}-regular")
        raise ImpossibleOptions(f"no {' '.join(words)} graph has {sizes[0]} to {sizes[-1]} nodes")

    def structure(code: bytes, rng: np.random.Generator) -> tuple[Graph, Array]:
        n, degrees = from_bytes.pick(options, code[0])
        chosen_degree = from_bytes.pick(degrees, code[1])
        return from_bytes.regular_graph(n, chosen_degree, rng, **kind), np.arange(n)

    return structure


def permutations(num_nodes: int) -> st.SearchStrategy[list[int]]:
    """Orders of ``0..num_nodes-1`` for :meth:`Graph.relabel`, which shrink to one exchange.

    The identity tests nothing, so it is drawn only where there is no other order.
    """
    _check_counts(num_nodes=num_nodes)
    _check_node_limit(num_nodes)
    return _bytes(num_nodes).map(lambda swaps: from_bytes.permutation(num_nodes, swaps))


def relabelled_pairs(**options: Unpack[GraphOptions]) -> st.SearchStrategy[tuple[Graph, Graph]]:
    """A graph, and the same graph with its nodes renumbered. The options are those of graphs."""
    length, graph_from = _decoder(**options)
    most = options.get("max_nodes") or max(DEFAULT_MAX_NODES, options.get("min_nodes", 0))

    def pair_from(code: bytes) -> tuple[Graph, Graph]:
        graph = graph_from(code[:length])
        return graph, graph.relabel(from_bytes.permutation(graph.num_nodes, code[length:]))

    return _bytes(length + most).map(pair_from)


def batches(
    members: st.SearchStrategy[Graph] | None = None,
    *,
    min_size: int = 1,
    max_size: int | None = None,
    **options: Unpack[GraphOptions],
) -> st.SearchStrategy[list[Graph]]:
    """Lists of graphs of mixed sizes, from ``members`` or else from ``graphs(**options)``.

    ``max_size`` is by default 4, or ``min_size`` if that is more.
    """
    most = _upper_bound("size", min_size, max_size, 4)
    if members is None:
        members = graphs(**options)
    elif options:
        raise ImpossibleOptions(f"give {', '.join(options)} to the strategy for the members")
    return st.lists(_checked_strategy("members", members), min_size=min_size, max_size=most)


def multisets(
    elements: st.SearchStrategy[Any] | None = None,
    *,
    min_size: int = 1,
    max_size: int | None = None,
) -> st.SearchStrategy[list[Any]]:
    """Lists in which elements often repeat; by default of the integers 0 to 9.

    ``max_size`` is by default 8, or ``min_size`` if that is more.
    """
    most = _upper_bound("size", min_size, max_size, 8)
    if elements is None:
        return st.lists(st.integers(0, 9), min_size=min_size, max_size=most)

    def with_repeats(drawn: list[tuple[Any, bool]]) -> list[Any]:
        items: list[Any] = []
        for element, repeat in drawn:
            if repeat and items:
                items.append(items[len(items) // 2])
            else:
                items.append(element)
        return items

    items = st.tuples(_checked_strategy("elements", elements), st.booleans())
    return st.lists(items, min_size=min_size, max_size=most).map(with_repeats)


def _bytes(count: int) -> st.SearchStrategy[bytes]:
    return st.binary(min_size=int(count), max_size=int(count))


def _check_counts(**counts: Any) -> None:
    for name, count in counts.items():
        if isinstance(count, bool) or not isinstance(count, Integral) or int(count) < 0:
            raise ImpossibleOptions(f"{name} must be a whole number, at least 0; got {count!r}")


def _upper_bound(noun: str, least: int, most: int | None, default: int) -> int:
    """Check the options ``min_<noun>`` and ``max_<noun>``, and give the latter or its default."""
    _check_counts(**{f"min_{noun}": least})
    if most is None:
        most = max(default, least)
    _check_counts(**{f"max_{noun}": most})
    if least > most:
        raise ImpossibleOptions(f"min_{noun}={least} is more than max_{noun}={most}")
    return most


def _check_node_limit(num_nodes: int) -> None:
    if num_nodes > MAX_NODES:
        raise ImpossibleOptions(f"the strategies draw at most {MAX_NODES} nodes, not {num_nodes}")


def _checked_strategy(name: str, strategy: st.SearchStrategy[Any]) -> st.SearchStrategy[Any]:
    if not isinstance(strategy, st.SearchStrategy):
        raise ImpossibleOptions(f"{name} must be a Hypothesis strategy, got {strategy!r}")
    return strategy
