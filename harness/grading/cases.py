"""A task's test cases, which depend on the assignment's seed alone, and their arguments."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count, product
from typing import Any

import numpy as np

from gnncheck.grading import structures
from gnncheck.grading.assignment import Task
from gnncheck.grading.host import Callee, Network, Perceptron
from gnncheck.grading.signature import CHOICE, RANDOM, Signature
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, Graph

#: Widths in and out. Unequal ones tell a weight's role, and equal ones let in other mistakes.
_WIDTHS = ((3, 5), (4, 4))
_HIDDEN, _EDGE_WIDTH, _PROBE_NODES = 7, 2, 10
_MAX_SIZE = 64
#: Uncompressed colours are right, but on longer paths they outgrow any limit.
_STRENUOUS_PATH = 17


@dataclass(frozen=True, eq=False)
class Case:
    """One call.

    Attributes:
        setup: which of the task's constructor calls made the layer.
        values: the arguments that are not read from the graphs.
    """

    group: str
    graphs: tuple[Graph, ...]
    setup: int = 0
    values: Mapping[str, Any] = field(default_factory=dict)

    @property
    def share(self) -> tuple[str, str]:
        """Its choices and its group. The cases of one share earn their marks together."""
        chosen = (f"{k}={v!r}" for k, v in self.values.items() if not isinstance(v, np.ndarray))
        return " and ".join(chosen), self.group

    @property
    def size(self) -> int:
        return sum(graph.num_nodes + graph.num_edges for graph in self.graphs)

    @property
    def strenuous(self) -> bool:
        """Whether right code may run out of time or memory here."""
        longest = self.graphs[0].num_nodes / len(self.graphs)
        return self.group == structures.LONG and longest >= _STRENUOUS_PATH


class Cases:
    """All that a task is tried on.

    Attributes:
        setups: the arguments of each constructor call. A function has empty ones.
        probes: for each setup, an ordinary case.
        contrasts: probes, each with a case that differs only in its edges or its features.
    """

    def __init__(self, task: Task, signature: Signature, seed: int) -> None:
        if unknown := set(task.skip) - set(structures.GROUPS):
            raise InputError(f"cannot skip {min(unknown)!r}: the groups are {structures.GROUPS}")
        self._task, self._signature = task, signature
        self.rng = np.random.default_rng([abs(seed), zlib.crc32(task.solved_by.encode())])
        made = list(product(self._choices(signature.constructor or {}), _WIDTHS))
        self._widths = [widths for _, widths in made]
        self.setups = [self._setup(chosen, *widths) for chosen, widths in made]
        self.contrasts: list[tuple[Case, Case]] = []
        if signature.takes("graph") and not signature.takes("x"):
            self.all = list(self._bare())
            self.probes = [
                replace(self.all[-1], graphs=self.all[0].graphs, setup=s) for s in range(len(made))
            ]
        else:
            self.all = list(self._with_features())
            choices = self._choices(signature.call)
            self.probes = [self._probe(setup, choices[0]) for setup in range(len(made))]
            self.contrasts = [pair for chosen in choices for pair in self._contrasts(chosen)]
        self.all = [case for case in self.all if case.group not in task.skip]
        if not self.all:
            raise InputError("`skip` leaves no cases")

    def arguments(self, case: Case) -> dict[str, Any]:
        whole = Graph.join(case.graphs) if not self._signature.takes("other_graph") else None
        return {
            name: case.values[name] if name in case.values else _READERS[kind](case, whole)
            for name, kind in self._signature.call.items()
        }

    def build(self, callee: Callee, setup: int) -> None:
        callee.build(setup, self.setups[setup], self.arguments(self.probes[setup]))

    def allows(self, graphs: tuple[Graph, ...]) -> bool:
        """Whether a smaller input is still one that the task covers."""
        if self._signature.takes("other_graph") and len(graphs) != 2:
            return False
        if structures.ISOLATED in self._task.skip and not all(g.degrees().all() for g in graphs):
            return False
        return all(g.num_nodes == (self._task.nodes or g.num_nodes) for g in graphs)

    def normal(self, *shape: int, scale: float = 1.0) -> Array:
        """Short decimals, so that what feedback prints is exactly what was passed."""
        return (self.rng.standard_normal(shape) * scale).round(2).astype(np.float32)

    def _choices(self, kinds: Mapping[str, str]) -> list[dict[str, Any]]:
        names = [name for name, kind in kinds.items() if kind == CHOICE]
        combinations = product(*(self._task.choices[name] for name in names))
        return [dict(zip(names, values, strict=True)) for values in combinations]

    def _setup(self, chosen: Mapping[str, Any], inputs: int, outputs: int) -> dict[str, Any]:
        kinds = self._signature.constructor or {}
        return {
            name: chosen[name] if kind == CHOICE else self._sized(kind, inputs, outputs)
            for name, kind in kinds.items()
        }

    def _sized(self, kind: str, inputs: int, outputs: int) -> Any:
        if kind == "mlp":
            shapes = (_HIDDEN, inputs), (outputs, _HIDDEN)
            return Perceptron([(self.normal(*s, scale=0.6), self.normal(s[0])) for s in shapes])
        return {"in_channels": inputs, "out_channels": outputs, "hidden_channels": _HIDDEN}[kind]

    def _bare(self) -> Iterator[Case]:
        if self._signature.takes("other_graph"):
            groups = structures.for_comparisons(self.rng)
        else:
            groups = structures.for_algorithms(self.rng, self._task.directed)
        for chosen in self._choices(self._signature.call):
            for group, inputs in groups.items():
                yield from (Case(group, graphs, 0, self._values(0, chosen)) for graphs in inputs)

    def _with_features(self) -> Iterator[Case]:
        task, rng = self._task, self.rng
        groups = structures.for_layers(rng, task.directed, task.nodes)
        if not self._signature.has_edges:
            lone = groups.pop(structures.ISOLATED)[:2]
            groups = {structures.SMALL: lone + groups.pop(structures.CONNECTED), **groups}
        turns = count()
        for chosen in self._choices(self._signature.call):
            for group, graphs in groups.items():
                for place, graph in enumerate(graphs):
                    setup = next(turns) % len(self.setups)
                    mates = self._mates(11 if group == structures.LARGE_GRAPHS else place % 4)
                    mates.insert(place % (len(mates) + 1), graph)
                    dressed = (self._dressed(g, setup, group, place) for g in mates)
                    yield Case(group, tuple(dressed), setup, self._values(setup, chosen))

    def _mates(self, how_many: int) -> list[Graph]:
        sizes = self.rng.integers(2, 7, how_many * self._signature.takes("batch"))
        return [structures.connected(self._task.nodes or n, self.rng) for n in sizes]

    def _probe(self, setup: int, chosen: Mapping[str, Any]) -> Case:
        graph = structures.probe(self._task.nodes or _PROBE_NODES, self.rng)
        graphs = tuple(self._dressed(g, setup) for g in [graph, *self._mates(2)])
        return Case(structures.CONNECTED, graphs, setup, self._values(setup, chosen))

    def _contrasts(self, chosen: Mapping[str, Any]) -> Iterator[tuple[Case, Case]]:
        case = self._probe(0, chosen)
        first, *rest = case.graphs
        other_features = first.with_node(x=self.normal(*first.node["x"].shape))
        other_edges = first.without_edges(np.arange(first.num_edges)[::3])
        for other in other_features, other_edges:
            yield case, replace(case, graphs=(other, *rest))

    def _values(self, setup: int, chosen: Mapping[str, Any]) -> dict[str, Any]:
        values, widths = dict(chosen), self._widths[setup]
        for name, kind in self._signature.call.items():
            if kind == RANDOM:
                sizes = (self._size(size, widths[0]) for size in self._task.shapes[name])
                values[name] = self.normal(*sizes)
            elif kind not in _READERS and kind != CHOICE:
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
        n, takes = graph.num_nodes, self._signature.takes
        if self._task.self_loops and group != structures.ISOLATED:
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
        graph = graph.with_node(x=x, **({"pos": self.normal(n, 3)} if takes("pos") else {}))
        edges = np.arange(graph.num_edges)
        twins = edges if graph.directed else np.minimum(edges, graph.reverse_edges())
        if takes("shift"):
            graph = graph.with_edge(shift=self.normal(len(edges), scale=0.7)[twins])
        if takes("edge_weight"):
            graph = graph.with_edge(edge_weight=abs(self.normal(len(edges)))[twins] + 0.25)
        if takes("edge_attr"):
            graph = graph.with_edge(edge_attr=self.normal(len(edges), _EDGE_WIDTH)[twins])
        return graph


def _matrix(graph: Graph, entries: Any) -> Array:
    matrix = np.zeros((graph.num_nodes, graph.num_nodes), np.float32)
    matrix[tuple(graph.edge_index)] = entries
    return matrix


def _queries(nodes: int) -> Array:
    return np.stack([np.arange(nodes), np.roll(np.arange(nodes), 1)])


def _network(case: Case, graph: Graph) -> Network:
    n = graph.num_nodes
    names = list(range(3 * n, 0, -3) if case.group == structures.RENAMED else range(n))
    return Network(names, [(names[u], names[v]) for u, v in graph.edges()], graph.directed)


_READERS: dict[str, Callable[[Case, Any], Any]] = {
    "x": lambda case, whole: whole.node["x"],
    "pos": lambda case, whole: whole.node["pos"],
    "edge_index": lambda case, whole: whole.edge_index,
    "edge_label_index": lambda case, whole: _queries(whole.num_nodes),
    "edge_weight": lambda case, whole: whole.edge["edge_weight"],
    "edge_attr": lambda case, whole: whole.edge["edge_attr"],
    "batch": lambda case, whole: np.arange(len(case.graphs)).repeat(
        [g.num_nodes for g in case.graphs]
    ),
    "num_nodes": lambda case, whole: whole.num_nodes,
    "adj": lambda case, whole: _matrix(whole, 1),
    "shift": lambda case, whole: _matrix(whole, whole.edge["shift"]),
    "graph": lambda case, whole: _network(case, whole or case.graphs[0]),
    "other_graph": lambda case, whole: _network(case, case.graphs[1]),
}
