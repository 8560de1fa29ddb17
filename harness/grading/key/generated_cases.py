"""Cases that gnncheck makes up, from the kinds of a task's arguments."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count, product
from typing import Any

import numpy as np

from gnncheck.generators.domain import Domain
from gnncheck.grading.assignment import Task
from gnncheck.grading.key import structures
from gnncheck.grading.key.cases import WIDTHS, Cases, TaskCase, short_decimals
from gnncheck.grading.key.signature import CHOICE, RANDOM, REPEAT, Signature
from gnncheck.grading.key.specs import EDGE_SETS, EDGE_WIDTH, encoded, spec_of
from gnncheck.grading.running.arguments import Network
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, Graph

_PROBE_NODES = 10
_MAX_SIZE = 64
_NODE_ARRAYS, _EDGE_ARRAYS = ("x", "pos"), ("shift", "edge_weight", "edge_attr")


class GeneratedCases(Cases):
    """Graphs in groups, with every array that the task reads."""

    def __init__(self, task: Task, signature: Signature, seed: int) -> None:
        super().__init__(task, signature, seed)
        if unknown := set(task.skip) - set(structures.GROUPS):
            raise InputError(f"cannot skip {min(unknown)!r}: the groups are {structures.GROUPS}")
        self._arguments: dict[TaskCase, dict[str, Any]] = {}
        self._domain = _domain(task)
        self._directed = task.directed or self._domain.directed
        # What only some tasks need is drawn apart, so that it leaves the other draws as they are.
        (self._spare_rng,) = self.rng.spawn(1)
        made = list(product(self._choices(signature.constructor or {}), WIDTHS))
        self._widths = [widths for _, widths in made]
        self.setups = [self._setup(chosen, *widths) for chosen, widths in made]
        specs = {width: spec_of(signature, width, self._whole_domain) for width, _ in WIDTHS}
        self.specs = [specs[width] for width, _ in self._widths]
        is_bare = signature.takes("graph") and not signature.takes("x")
        self.all = list(self._bare() if is_bare else self._with_features())
        if all(case.group in task.skip for case in self.all):
            raise InputError("`skip` and `domain` leave no cases")
        if is_bare:
            first, last = self.all[0], self.all[-1]
            self.probes = [replace(last, graphs=first.graphs, setup=s) for s in range(len(made))]
            self.drills = self.probes[:: len(WIDTHS)]
        else:
            choices = self._choices(signature.call)
            self.probes = [self._probe(setup, choices[0]) for setup in range(len(made))]
            self.contrasts = [pair for chosen in choices for pair in self._contrasts(chosen)]
            other_choices = list(dict.fromkeys(case for case, _ in self.contrasts))[1:]
            self.drills = self.probes[:: len(WIDTHS)] + other_choices
        self.all = [case for case in self.all if case.group not in task.skip]

    def arguments(self, case: TaskCase) -> dict[str, Any]:
        if case not in self._arguments:
            self._arguments[case] = self._encoded(case)
        return self._arguments[case]

    def _encoded(self, case: TaskCase) -> dict[str, Any]:
        given = {**case.chosen, **case.values}
        if set(self._signature.call.values()) - {"graph", "other_graph", CHOICE}:
            given |= encoded(case.spec or self.specs[case.setup], case.graphs)
        for name, kind in self._signature.call.items():
            if kind == "other_graph":
                given[name] = _network(case, case.graphs[1])
            elif kind == "graph":
                is_pair = self._signature.takes("other_graph")
                given[name] = _network(case, case.graphs[0] if is_pair else Graph.join(case.graphs))
        return {name: given[name] for name in self._signature.call}

    @property
    def _whole_domain(self) -> Domain:
        """The task's `domain`, with what its other keys say about graphs."""
        task, domain = self._task, replace(self._domain, directed=self._directed)
        if task.self_loops and not domain.self_loops:
            domain = replace(domain, self_loops=True)
        if task.nodes:
            domain = replace(domain, min_nodes=task.nodes, max_nodes=task.nodes)
        if structures.ISOLATED in task.skip:
            domain = replace(domain, min_degree=max(domain.min_degree, 1))
        return domain

    def allows(self, graphs: tuple[Graph, ...]) -> bool:
        if self._signature.takes("other_graph") and len(graphs) != 2:
            return False
        if structures.ISOLATED in self._task.skip and not all(g.degrees().all() for g in graphs):
            return False
        if self._task.domain and not all(map(self._admits, graphs)):
            return False
        return all(g.num_nodes == (self._task.nodes or g.num_nodes) for g in graphs)

    def _admits(self, graph: Graph) -> bool:
        low, high = self._domain.feature_range or (-np.inf, np.inf)
        in_range = graph.x is None or bool(((low <= graph.x) & (graph.x <= high)).all())
        return in_range and self._domain.admits(graph)

    def _fitted(self, graph: Graph, group: str = structures.CONNECTED) -> Graph | None:
        if not self._task.domain:
            return graph
        return structures.fitted(graph, group, self._domain, self._spare_rng)

    def _ordinary(self, graph: Graph) -> Graph:
        if (fitted := self._fitted(graph)) is None:
            raise InputError("found no graph in this `domain`")
        return fitted

    def _bare(self) -> Iterator[TaskCase]:
        if self._signature.takes("other_graph"):
            groups = structures.for_comparisons(self.rng)
        else:
            groups = structures.for_algorithms(self.rng, self._directed)
        for chosen in self._choices(self._signature.call):
            for group, inputs in groups.items():
                for graphs in inputs:
                    # Mending would spoil what the two graphs of a pair have in common.
                    kind = group if len(graphs) == 1 else structures.SYMMETRIC
                    fitted = [g for each in graphs if (g := self._fitted(each, kind)) is not None]
                    if len(fitted) == len(graphs):
                        yield TaskCase(group, tuple(fitted), 0, chosen, self._values(0))

    def _with_features(self) -> Iterator[TaskCase]:
        task, rng = self._task, self.rng
        groups = structures.for_layers(rng, self._directed, task.nodes)
        if not self._signature.has_edges:
            lone = groups.pop(structures.ISOLATED)[:2]
            groups = {structures.SMALL: lone + groups.pop(structures.CONNECTED), **groups}
        if self._domain.feature_range:
            del groups[structures.LARGE_FEATURES]
        turns = count()
        for chosen in self._choices(self._signature.call):
            for group, graphs in groups.items():
                fitted = (self._fitted(graph, group) for graph in graphs)
                for place, graph in enumerate(g for g in fitted if g is not None):
                    setup = next(turns) % len(self.setups)
                    mates = self._mates(11 if group == structures.LARGE_GRAPHS else place % 4)
                    mates.insert(place % (len(mates) + 1), graph)
                    dressed = (self._dressed(g, setup, group, place) for g in mates)
                    yield TaskCase(group, tuple(dressed), setup, chosen, self._values(setup))

    def _mates(self, how_many: int) -> list[Graph]:
        if not self._signature.takes("batch"):
            return []
        sizes = self.rng.integers(2, 7, how_many)
        return [
            self._ordinary(structures.connected(self._task.nodes or n, self.rng)) for n in sizes
        ]

    def _probe(self, setup: int, chosen: Mapping[str, Any]) -> TaskCase:
        graph = self._ordinary(structures.probe(self._task.nodes or _PROBE_NODES, self.rng))
        graphs = tuple(self._dressed(g, setup) for g in [graph, *self._mates(2)])
        return TaskCase(structures.CONNECTED, graphs, setup, chosen, self._values(setup))

    def _contrasts(self, chosen: Mapping[str, Any]) -> Iterator[tuple[TaskCase, TaskCase]]:
        case = self._probe(0, chosen)
        first, *rest = case.graphs
        others = [
            first.with_node(x=self._in_range(self.normal(*first.node["x"].shape))),
            first.without_edges(np.arange(first.num_edges)[::3]),
        ]
        for kind in self._signature.call.values():
            if kind != "x" and kind.partition(REPEAT)[0] in _NODE_ARRAYS + _EDGE_ARRAYS:
                others.append(self._with_array(first, kind, self._spare_rng))
        for other in others:
            yield case, replace(case, graphs=(other, *rest))

    def _values(self, setup: int) -> dict[str, Any]:
        values, widths = {}, self._widths[setup]
        for name, kind in self._signature.call.items():
            if kind == RANDOM:
                sizes = (self._size(size, widths[0]) for size in self._task.shapes[name])
                values[name] = self.normal(*sizes)
            elif name not in self.specs[setup].inputs and kind != CHOICE:
                values[name] = self._sized(kind, *widths)
        return values

    def _size(self, size: Any, features: int) -> int:
        if isinstance(size, list) and size:
            size = size[self.rng.integers(len(size))]
        if size != "features" and not (isinstance(size, int) and 0 < size <= _MAX_SIZE):
            raise InputError(f'a size is "features", 1 to {_MAX_SIZE}, or a list of them: {size!r}')
        return features if size == "features" else int(size)

    def _dressed(self, graph: Graph, setup: int, group: str = "", place: int = 0) -> Graph:
        """The graph with its edges in any order, and with every array that the task reads."""
        n = graph.num_nodes
        if self._task.self_loops and not self._domain.self_loops and group != structures.ISOLATED:
            loops = [(v, v) for v in range(n) if self.rng.random() < 0.4]
            graph = Graph.from_edges(n, graph.edges() + loops, directed=graph.directed)
        graph = graph.reorder_edges(self.rng.permutation(graph.num_edges))
        x = self.normal(n, self._widths[setup][0])
        if group == structures.ODD_FEATURES:
            x = [-abs(x) - 1, x[[0] * n], 0 * x, x.round()][place % 4]
        elif group == structures.LARGE_FEATURES:
            # An offset that all nodes share overflows exp, and leaves any stable softmax exact.
            signs = np.where(np.arange(x.shape[1]) % (1 + place // 2 % 3), -1, 1) * (-1) ** place
            x = x + (signs * (100 if place < 4 else 10_000)).astype(np.float32)
        graph = graph.with_node(x=self._in_range(x))
        for kind in ("pos", *_EDGE_ARRAYS):
            if self._signature.takes(kind):
                graph = self._with_array(graph, kind, self.rng)
        for kind in self._signature.call.values():
            if REPEAT in kind:
                graph = self._with_array(graph, kind, self._spare_rng)
        return graph

    def _in_range(self, x: Array) -> Array:
        if self._domain.feature_range is None:
            return x
        low, high = self._domain.feature_range
        spread: Array = (low + (high - low) * (np.tanh(x / 2) + 1) / 2).round(2).clip(low, high)
        return spread.astype(np.float32)

    def _with_array(self, graph: Graph, name: str, rng: np.random.Generator) -> Graph:
        """The graph with fresh values for an argument. Both ways of an edge get the same."""
        kind, n, m = name.partition(REPEAT)[0], graph.num_nodes, graph.num_edges
        if kind == "x":
            drawn = short_decimals(rng, *graph.node["x"].shape)
            return graph.with_node(**{name: self._in_range(drawn)})
        if kind == "pos":
            return graph.with_node(**{name: short_decimals(rng, n, 3)})
        if kind == "shift":
            values = short_decimals(rng, m, scale=0.7)
        elif kind == "edge_weight":
            values = abs(short_decimals(rng, m)) + 0.25
        elif kind == "edge_attr":
            values = short_decimals(rng, m, EDGE_WIDTH)
        elif kind in EDGE_SETS:
            values = rng.random(m) < 0.6
        else:
            return graph
        twins = np.arange(m) if graph.directed else np.minimum(np.arange(m), graph.reverse_edges())
        return graph.with_edge(**{name: values[twins]})


def _domain(task: Task) -> Domain:
    try:
        return Domain(**task.domain)
    except TypeError as error:
        raise InputError(f"`domain` cannot be read: {error}") from None


def _network(case: TaskCase, graph: Graph) -> Network:
    n = graph.num_nodes
    names = list(range(3 * n, 0, -3) if case.group == structures.RENAMED else range(n))
    return Network(names, [(names[u], names[v]) for u, v in graph.edges()], graph.directed)
