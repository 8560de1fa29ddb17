"""What the laws on pairs share: the models they fit, features for labels, and colours."""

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
from gnncheck.properties.engine.tolerance import Tolerance
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.graphs.palette import number_rows
from gnncheck.reference.isomorphism.partitions import partition, signatures

#: What an aggregator keeps of a node's own colour and its neighbours' sorted colours.
Summary = Callable[[int, tuple[int, ...]], Hashable]
WHOLE = (Level.GRAPH, Level.BATCH)
#: How many decisive pairs make a pass.
DECISIVE_PAIRS = 20
#: A mean often divides by its count plus 1e-6 or so, which is no reason to call it a sum.
GUARDED_MEAN = Tolerance(1e-4)


def multiset(own: int, heard: tuple[int, ...]) -> Hashable:
    return own, heard


def proportions(own: int, heard: tuple[int, ...]) -> Hashable:
    return own, tuple((item, Fraction(count, len(heard))) for item, count in Counter(heard).items())


def proportions_with_itself(own: int, heard: tuple[int, ...]) -> Hashable:
    return proportions(own, tuple(sorted([own, *heard])))


def support(own: int, heard: tuple[int, ...]) -> Hashable:
    return own, frozenset(heard)


def needs_plain_graphs(model: Model) -> str | None:
    spec, schema = model.spec, model.spec.schema
    has_more = schema.num_node_types or schema.references or schema.sets or schema.has_queries
    if has_more and _grouping(spec) is None:
        return "its inputs are more than nodes and edges, so no pairs can be built for it"
    if spec.fields_of(Point) or any(each.rows == Level.PAIR for each in schema.features):
        return "its nodes cannot be made alike, since they have positions or values for pairs"
    if not any(field.rows in levels_of(spec) for field in spec.outputs.values()):
        return "it has no output for the graph, or for nodes that hear neighbours"
    return None


def _grouping(spec: Spec) -> Reference | None:
    """For a bare aggregation, the index that puts each row into a group."""
    schema = spec.schema
    if spec.has_edges or len(schema.references) != 1:
        return None
    [index] = schema.references
    only_rows = all(each.rows == Level.NODE for each in schema.arrays)
    return index if only_rows and schema.sets == [index.into] and not index.shape else None


def levels_of(spec: Spec) -> tuple[str, ...]:
    """The outputs that show the aggregation best: those of nodes, or else those of the graph."""
    if (index := _grouping(spec)) is not None:
        return (index.into,)
    has_nodes = any(field.rows == Level.NODE for field in spec.outputs.values())
    return (Level.NODE,) if has_nodes and spec.has_edges else WHOLE


def attach_features(
    spec: Spec, labelled: Sequence[Graph], rng: np.random.Generator, style: Style = ORDINARY
) -> Graphs:
    """The graphs as inputs. Each ``label`` gets a random row, and all edges get one."""
    labels = [graph.node.get("label", np.zeros(graph.num_nodes, int)) for graph in labelled]
    count = 1 + max(each.max() for each in labels)
    palettes = [(each, _different_rows(each, count, rng, style)) for each in spec.schema.features]
    inputs = []
    for graph, label in zip(labelled, labels, strict=True):
        edges = graph.edges()
        if spec.domain.self_loops == "all":
            edges = sorted({*edges, *((node, node) for node in range(graph.num_nodes))})
        graph = Graph.from_edges(graph.num_nodes, edges)
        if (index := _grouping(spec)) is not None:
            graph = index.put(graph.with_set(index.into, 1), np.zeros((graph.num_nodes, 1), int))
        for feature, rows in palettes:
            if feature.rows == Level.NODE:
                graph = feature.put(graph, rows[label])
            else:
                graph = _with_one_row(graph, feature, rows[0])
        inputs.append(spec.schema.repair(graph))
    return tuple(inputs)


def as_labelled(spec: Spec, graph: Graph) -> Graph:
    """A user's graph as a start for pairs: simple and undirected, with a label for its features.

    Node 0 has the most neighbours, and the last node is one of them.
    """
    linked = (graph.adjacency() + graph.adjacency().T) > 0
    np.fill_diagonal(linked, False)
    centre = linked.sum(axis=0).argmax()
    rank = np.where(np.arange(graph.num_nodes) == centre, -1, linked[centre])
    [labels] = colours(spec, [graph])
    return Graph.from_adjacency(linked).with_node(label=labels).subgraph(np.argsort(rank))


def with_features_of(spec: Spec, original: Graph, graph: Graph) -> Graph:
    """A graph made of the original's nodes, with its features for edges and for the whole too."""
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
    """So many rows, which differ as far as the feature has different values."""
    rows = feature.source.draw(8 * count, rng, style)
    _, firsts = np.unique(rows, axis=0, return_index=True)
    return np.asarray(rows[np.resize(np.sort(firsts), count)])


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


def for_second(graphs: Sequence[Graph], finding: Finding) -> list[Finding]:
    """A pair has one finding. It goes to the second graph, whose nodes it names."""
    return [*(VACUOUS for _ in graphs[1:]), finding]


def _rows(feature: Feature, graphs: Sequence[Graph]) -> Array:
    return np.concatenate([feature.of(g).reshape(-1, prod(feature.shape)) for g in graphs])


def colours(
    spec: Spec, graphs: Sequence[Graph], summary: Summary = multiset, rounds: int | None = 0
) -> list[list[int]]:
    """Each graph's colours, from its features, after so many rounds or with None until stable."""
    bare = [Graph(graph.num_nodes, graph.edge_index, directed=True) for graph in graphs]
    union = Graph.join(bare)
    columns = [_rows(each, graphs) for each in spec.schema.features if each.rows == Level.NODE]
    found = number_rows(np.hstack([np.zeros((union.num_nodes, 1)), *columns]) + 0.0).tolist()
    for _ in range(union.num_nodes if rounds is None else rounds):
        before, found = found, partition(summary(*each) for each in signatures(union, found))
        if found == before:
            break
    starts = [0, *accumulate(graph.num_nodes for graph in graphs)]
    return [found[start:end] for start, end in pairwise(starts)]


def heard_by(spec: Spec, graphs: Sequence[Graph]) -> list[list[tuple[int, tuple[int, ...]]]]:
    """For each node of each graph, its own features' number and those of its neighbours."""
    return list(map(signatures, graphs, colours(spec, graphs)))


def in_letters(items: Sequence[int]) -> str:
    """A multiset, with one letter for each row of features."""
    return "{" + ", ".join(map(letter, sorted(items))) + "}"


def letter(item: int) -> str:
    return ascii_lowercase[item] if item < len(ascii_lowercase) else str(item)


def two_neighbourhoods(spec: Spec, graphs: Sequence[Graph], first: int, second: int) -> str:
    """What a node of each graph hears, in words."""
    of_first, of_second = heard_by(spec, graphs)
    (own, one), (_, other) = of_first[first], of_second[second]
    return (
        f"node {first} of graph 0 hears {in_letters(one)} and node {second} of graph 1 hears "
        f"{in_letters(other)}, and both have the features {letter(own)}"
    )


def two_multisets(spec: Spec, graphs: Sequence[Graph]) -> str:
    """The rows of two graphs with no edges, in words."""
    return "the rows are {} and {}".format(*map(in_letters, colours(spec, graphs)))
