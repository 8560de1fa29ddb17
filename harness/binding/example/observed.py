"""The graphs in a user's example, and what can be learnt from them."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gnncheck.binding.plan import Evidence
from gnncheck.generators.domain import Domain
from gnncheck.generators.features import Reals, Rows, Source
from gnncheck.generators.schema import TYPE, Feature, Group, Queries, Schema
from gnncheck.reference.graphs.graph import Array, Graph, is_symmetric

_MAX_SAMPLES, _MAX_ROWS = 16, 2000
#: A larger graph is only met in pieces of the second size.
_WHOLE_NODES, _PIECE_NODES = 200, 24
#: With this many graphs, a corner that none of them has is taken to be outside the domain.
_TELLING_GRAPHS = 20


class Column(NamedTuple):
    """One array. A typed one has rows only for the nodes or edges from ``offset`` on."""

    group: Group
    name: str
    values: Array
    offset: int = 0


@dataclass
class Observed:
    """All the graphs as one union. Nodes, and edges, of one type are numbered together."""

    owner: Array
    edge_index: Array
    columns: list[Column] = field(default_factory=list)
    pairs: dict[str, list[Array]] = field(default_factory=dict)
    node_types: tuple[str, ...] = ()
    relations: tuple[tuple[int, int], ...] = ()
    queries: Queries | None = None
    #: Arrays that the user called positions.
    points: set[str] = field(default_factory=set)

    def learn(self) -> tuple[Schema, Evidence]:
        rng = np.random.default_rng(0)
        n = len(self.owner)
        directed = bool(self.node_types) or not is_symmetric(self.edge_index, n)
        count = int(self.owner.max()) + 1
        chosen = rng.permutation(count)[:_MAX_SAMPLES] if count > _MAX_SAMPLES else range(count)
        samples = [
            self._graph(place, nodes, directed)
            for place in chosen
            for nodes in self._pieces(
                np.flatnonzero(self.owner == place), 4 if count < 4 else 1, rng
            )
        ]
        features = [
            self._feature(column, samples, rng) for column in self.columns if column.name != TYPE
        ]
        features += [_pair_feature(name, blocks, rng) for name, blocks in self.pairs.items()]
        schema = Schema(tuple(features), self.node_types, self.relations, self.queries)
        samples = [schema.ask(graph, rng) for graph in samples]
        return schema, Evidence(samples, self._domain(directed), self._extent(count))

    def _domain(self, directed: bool) -> Domain:
        if self.node_types:
            return Domain()  # The schema gives typed edges their directions.
        source, target = self.edge_index
        looped = len(np.unique(source[source == target]))
        keys = np.sort(source * len(self.owner) + target)
        return Domain(
            directed=directed,
            self_loops="all" if looped == len(self.owner) else looped > 0,
            parallel_edges=bool((keys[1:] == keys[:-1]).any()),
        )

    def _extent(self, count: int) -> Domain:
        source, target = self.edge_index
        sizes = np.bincount(self.owner)
        degrees = np.bincount(target[source != target], minlength=len(self.owner))
        extent = Domain(max_nodes=int(sizes.max()), max_degree=int(degrees.max()) or None)
        if count < _TELLING_GRAPHS:
            return extent
        return replace(extent, min_nodes=max(int(sizes.min()), 1), min_degree=int(degrees.min()))

    def _pieces(self, nodes: Array, count: int, rng: np.random.Generator) -> list[Array]:
        if len(nodes) <= _WHOLE_NODES:
            return [nodes] if len(nodes) else []
        source, target = self.edge_index
        types = next((c.values for c in self.columns if c[:2] == ("node", TYPE)), None)
        pieces = []
        for _ in range(count):
            inside = np.zeros(len(self.owner), dtype=bool)
            inside[rng.choice(nodes)] = True
            for _ in range(3):
                leaving = np.flatnonzero(inside[source] != inside[target])
                room = (_PIECE_NODES - int(inside.sum())) // 2
                inside[self.edge_index[:, rng.permutation(leaving)[:room]]] = True
            inside[rng.choice(nodes, 3)] = True
            if types is not None:
                inside[nodes[np.unique(types[nodes], return_index=True)[1]]] = True
            pieces.append(np.flatnonzero(inside))
        return pieces

    def _graph(self, place: int, nodes: Array, directed: bool) -> Graph:
        number = np.full(len(self.owner), -1)
        number[nodes] = np.arange(len(nodes))
        inside = number >= 0
        edges = np.flatnonzero(inside[self.edge_index[0]] & inside[self.edge_index[1]])
        groups: dict[str, dict[str, Array]] = {"node": {}, "edge": {}, "whole": {}}
        for group, name, values, offset in self.columns:
            # Clipping gives rows of other types some valid value, which is never used.
            rows = place if group == "whole" else (nodes if group == "node" else edges) - offset
            groups[group][name] = _widened(values.take(rows, axis=0, mode="clip"))
        within = np.searchsorted(np.flatnonzero(self.owner == place), nodes)
        pair = {name: blocks[place][within][:, within] for name, blocks in self.pairs.items()}
        edge_index = number[self.edge_index[:, edges]]
        node, edge, whole = groups.values()
        return Graph(
            len(nodes), edge_index, directed=directed, node=node, edge=edge, pair=pair, whole=whole
        )

    def _feature(self, column: Column, samples: list[Graph], rng: np.random.Generator) -> Feature:
        group, name, values, _ = column
        source: Source = _rows(values, rng)
        assert isinstance(source, Rows)
        spatial = group == "node" and [size for size in source.shape if size > 1] in ([2], [3])
        if spatial and name in self.points and not source.continuous:
            source = Reals(source.shape, distinct=True)
        elif spatial and source.continuous:
            points = np.unique(source.rows, axis=0)
            unit = source.rows.min() >= 0 and source.rows.max() <= 1
            # Probably positions, which must not coincide. Shares and colours stay as they are.
            if 2 * len(points) > len(source.rows) and not unit:
                source = Reals(
                    source.shape, distinct=True, centre=points.mean(), spread=points.std()
                )
            elif 2 * len(points) > len(source.rows):
                source = replace(source, distinct=True)
        mirrored = group == "edge" and all(
            not graph.directed
            and np.array_equal(graph.edge[name], graph.edge[name][graph.reverse_edges()])
            for graph in samples
        )
        return Feature(group, name, source, mirrored)


def _widened(values: Array) -> Array:
    return values.astype(np.float64) if values.dtype.kind == "f" else values


def _rows(values: Array, rng: np.random.Generator) -> Rows:
    if len(values) > _MAX_ROWS:
        values = values[rng.integers(len(values), size=_MAX_ROWS)]
    complete = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    return Rows(_widened(values[complete] if complete.any() else np.nan_to_num(values)))


def _pair_feature(name: str, blocks: list[Array], rng: np.random.Generator) -> Feature:
    diagonal = np.concatenate([np.diagonal(block) for block in blocks])
    others = np.concatenate([block[~np.eye(len(block), dtype=bool)] for block in blocks])
    mirrored = all(np.allclose(block, block.T) for block in blocks)
    return Feature(
        "pair",
        name,
        _rows(others if len(others) else diagonal, rng),
        mirrored,
        _rows(diagonal, rng),
    )
