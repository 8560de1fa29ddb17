"""Builds and describes the pairs of graphs that the laws of expressive power are tried on.

A pair starts as two *labelled* graphs, with one integer for each node. ``attach_features`` turns
each label into a random row of features, so that equal labels give equal features.

``colours`` goes the other way. It numbers the nodes by their features, and refines those numbers as
the Weisfeiler-Leman (WL) test does. In each round a node *hears* its neighbours' colours, and its
new colour is a *summary* of them and its own. The summary keeps only what an aggregator keeps.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from math import prod
from string import ascii_lowercase

import numpy as np

from gnncheck.generators.features import ORDINARY, Feature, Style
from gnncheck.generators.references import Reference
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.spatial_kinds import Point
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.findings import VACUOUS, Finding
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.shrinking import Graphs
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.graphs.palette import number_rows
from gnncheck.reference.isomorphism.partitions import partition, signatures

#: What an aggregator keeps of a node's own colour and its neighbours' sorted colours.
Summary = Callable[[int, tuple[int, ...]], Hashable]
#: The levels of the outputs that are about a whole graph, when it is alone in its call.
GRAPH_LEVELS = (Level.GRAPH, Level.BATCH)
#: How many decisive pairs make a pass.
DECISIVE_PAIRS = 20


def multiset(own: int, heard: tuple[int, ...]) -> Hashable:
    """What a sum can see: how many neighbours have each colour."""
    return own, heard


def proportions(own: int, heard: tuple[int, ...]) -> Hashable:
    """What a mean can see: the share of the neighbours that has each colour."""
    counts = Counter(heard)
    return own, tuple((colour, Fraction(count, len(heard))) for colour, count in counts.items())


def proportions_with_itself(own: int, heard: tuple[int, ...]) -> Hashable:
    """What a mean can see if it counts the node among its own neighbours."""
    return proportions(own, tuple(sorted([own, *heard])))


def support(own: int, heard: tuple[int, ...]) -> Hashable:
    """What a max can see: which colours there are among the neighbours."""
    return own, frozenset(heard)


def needs_plain_graphs(model: Model) -> str | None:
    """The reason why no pairs can be tried on the model, or None if they can."""
    spec = model.spec
    schema = spec.schema
    # *Sets* are rows besides nodes and edges, and *references* are indices that point into a set.
    has_more = schema.num_node_types or schema.references or schema.sets or schema.has_queries
    if has_more and _grouping(spec) is None:
        return "its inputs are more than nodes and edges, so no pairs can be built for it"
    if spec.fields_of(Point) or any(each.rows == Level.PAIR for each in schema.features):
        return "its nodes cannot be made alike, since they have positions or values for pairs"
    if not any(field.rows in levels_to_compare(spec) for field in spec.outputs.values()):
        return "it has no output for the graph, or for nodes that hear neighbours"
    return None


def _grouping(spec: Spec) -> Reference | None:
    """For a bare aggregation such as ``scatter(x, index)``, the index of each row's group."""
    schema = spec.schema
    if spec.has_edges or len(schema.references) != 1:
        return None
    [index] = schema.references
    has_only_rows = all(each.rows == Level.NODE for each in schema.arrays)
    names_one_group = schema.sets == [index.into] and not index.shape
    return index if has_only_rows and names_one_group else None


def levels_to_compare(spec: Spec) -> tuple[str, ...]:
    """The levels of the outputs that show the aggregation best: the nodes, or else the graph."""
    if (index := _grouping(spec)) is not None:
        return (index.into,)
    has_nodes = any(field.rows == Level.NODE for field in spec.outputs.values())
    return (Level.NODE,) if has_nodes and spec.has_edges else GRAPH_LEVELS


def compares_whole_graphs(spec: Spec) -> bool:
    """Whether the outputs to compare are those of whole graphs, as no node's output will do."""
    return levels_to_compare(spec) == GRAPH_LEVELS


def attach_features(
    spec: Spec, labelled: Sequence[Graph], rng: np.random.Generator, style: Style = ORDINARY
) -> Graphs:
    """Turn labelled graphs into inputs for a model.

    Nodes with the same ``label`` get the same random row of features, in all the graphs. All edges
    get one row, and so do all graphs, so that those features tell nothing apart.
    """
    labels = [graph.node.get("label", np.zeros(graph.num_nodes, int)) for graph in labelled]
    num_labels = 1 + max(each.max() for each in labels)
    features = spec.schema.features
    tables = [_different_rows(each, num_labels, rng, style) for each in features]  # [labels, ...]

    inputs = []
    for graph, node_labels in zip(labelled, labels, strict=True):
        graph = _structure_for(spec, graph)
        for feature, table in zip(features, tables, strict=True):
            if feature.rows == Level.NODE:
                graph = feature.put(graph, table[node_labels])
            else:
                graph = _with_one_row(graph, feature, table[0])
        inputs.append(spec.schema.repair(graph))
    return tuple(inputs)


def _structure_for(spec: Spec, graph: Graph) -> Graph:
    """The graph without its labels, and with the self-loops or the index that the model needs."""
    edges = graph.edges()
    if spec.domain.self_loops == "all":
        loops = [(node, node) for node in range(graph.num_nodes)]
        edges = sorted({*edges, *loops})
    structure = Graph.from_edges(graph.num_nodes, edges)

    index = _grouping(spec)
    if index is None:
        return structure
    all_in_group_zero = np.zeros((graph.num_nodes, 1), int)
    return index.put(structure.with_set(index.into, 1), all_in_group_zero)


def as_labelled(spec: Spec, graph: Graph) -> Graph:
    """A user's graph as a start for pairs: simple and undirected, with a label for its features.

    Node 0 has the most neighbours, and the last node is one of them. The laws rely on that, since
    they make a pair by repeating the neighbours of node 0, or the last node.
    """
    linked = (graph.adjacency() + graph.adjacency().T) > 0
    np.fill_diagonal(linked, False)
    centre = linked.sum(axis=0).argmax()
    # Sorting by this puts the centre (-1) first, and its neighbours (1) last.
    rank = linked[centre].astype(int)  # [N]
    rank[centre] = -1
    [labels] = colours(spec, [graph])
    return Graph.from_adjacency(linked).with_node(label=labels).subgraph(np.argsort(rank))


def with_features_of(spec: Spec, original: Graph, graph: Graph) -> Graph:
    """Give the original's edge and whole-graph features to a graph that was built from it."""
    for feature in spec.schema.features:
        if feature.rows != Level.NODE:
            row = _rows(feature, [original])[0].reshape(feature.shape)
            graph = _with_one_row(graph, feature, row)
    return spec.schema.repair(graph)


def _with_one_row(graph: Graph, feature: Feature, row: Array) -> Graph:
    if feature.rows == Level.EDGE:
        row = np.broadcast_to(row, (graph.num_edges, *feature.shape))
    return feature.put(graph, row)


def _different_rows(feature: Feature, count: int, rng: np.random.Generator, style: Style) -> Array:
    """``count`` random rows of a feature, all different if the feature has that many values."""
    rows = feature.source.draw(8 * count, rng, style)  # Spare ones, since categories repeat.
    _, first_places = np.unique(rows, axis=0, return_index=True)
    chosen = np.resize(np.sort(first_places), count)  # If they are too few, they come round again.
    return np.asarray(rows[chosen])


def is_fair_pair(spec: Spec, graphs: Sequence[Graph]) -> bool:
    """Whether there are two graphs, which differ only in their edges and their nodes' features."""
    if len(graphs) != 2:
        return False
    for feature in spec.schema.features:
        if feature.rows != Level.NODE:
            rows = _rows(feature, graphs)
            if (rows != rows[:1]).any():
                return False
    return True


def findings_of_pair(graphs: Sequence[Graph], finding: Finding) -> list[Finding]:
    """A pair's one finding, as the list with a finding for each graph that a check must give.

    The finding goes to the second graph, since any nodes that it names are in that graph.
    """
    return [*(VACUOUS for _ in graphs[1:]), finding]


def _rows(feature: Feature, graphs: Sequence[Graph]) -> Array:
    """The feature's rows in all the graphs, end to end, as ``[rows, columns]``."""
    return np.concatenate([feature.of(g).reshape(-1, prod(feature.shape)) for g in graphs])


def colours(
    spec: Spec, graphs: Sequence[Graph], summary: Summary = multiset, rounds: int | None = 0
) -> list[list[int]]:
    """For each graph, the colour of each node. A colour means the same in all the graphs.

    After 0 rounds, nodes have one colour if they have the same features. With ``rounds=None`` the
    colours are refined until they no longer change.
    """
    bare = [Graph(graph.num_nodes, graph.edge_index, directed=True) for graph in graphs]
    union = Graph.join(bare)
    columns = [np.zeros((union.num_nodes, 1))]  # So that there is a column even with no features.
    columns += [_rows(each, graphs) for each in spec.schema.features if each.rows == Level.NODE]
    table = np.hstack(columns) + 0.0  # [N, columns]. Adding zero turns -0.0 into 0.0.
    current = number_rows(table).tolist()

    if rounds is None:
        rounds = union.num_nodes  # No refinement takes more.
    for _ in range(rounds):
        refined = partition(summary(own, heard) for own, heard in signatures(union, current))
        if refined == current:
            break
        current = refined

    starts = [0, *accumulate(graph.num_nodes for graph in graphs)]
    return [current[start:end] for start, end in pairwise(starts)]


def heard_by(spec: Spec, graphs: Sequence[Graph]) -> list[list[tuple[int, tuple[int, ...]]]]:
    """For each node of each graph, its colour by features and its neighbours' sorted colours."""
    return list(map(signatures, graphs, colours(spec, graphs)))


def in_letters(items: Sequence[int]) -> str:
    """A multiset, with one letter for each row of features."""
    return "{" + ", ".join(map(letter, sorted(items))) + "}"


def letter(item: int) -> str:
    return ascii_lowercase[item] if item < len(ascii_lowercase) else str(item)


def two_neighbourhoods(spec: Spec, graphs: Sequence[Graph], first: int, second: int) -> str:
    """What a node of each graph hears, in words."""
    of_first, of_second = heard_by(spec, graphs)
    own, one = of_first[first]
    _, other = of_second[second]
    return (
        f"node {first} of graph 0 hears {in_letters(one)} and node {second} of graph 1 hears "
        f"{in_letters(other)}, and both have the features {letter(own)}"
    )


def two_multisets(spec: Spec, graphs: Sequence[Graph]) -> str:
    """The rows of two graphs with no edges, in words."""
    first, second = colours(spec, graphs)
    return f"the rows are {in_letters(first)} and {in_letters(second)}"
