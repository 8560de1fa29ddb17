"""Generates a task's cases from the roles of its arguments, such as "x" or "edge_index".

A case's *group* is the sort of graph or features that it tries, and its *place* is its index in
that group. A *variant* is one way to call a layer's constructor. A task is *bare* if it takes
networkx graphs and no node features. ``chosen`` holds a value for each argument for which the task
lists choices, such as ``aggr``. A *probe* is an ordinary case that earns no marks, and helps to
find a fault. The base class ``Cases`` describes the lists of probes.

The files that students practise with depend on the exact random draws here, so the order of the
draws must not change.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import cycle, product
from typing import Any

import numpy as np

from gnncheck.generators.domain import Domain
from gnncheck.grading.assignment.tasks import Task
from gnncheck.grading.key import structures
from gnncheck.grading.key.cases import EDGE_WIDTH, WIDTHS, Cases, TaskCase, short_decimals
from gnncheck.grading.key.signature import CHOICE, RANDOM, Signature, base_role
from gnncheck.grading.key.specs import EDGE_SETS, encoded, spec_of
from gnncheck.grading.running.arguments import NetworkxGraph
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, Graph

#: The number of nodes in a probe's graph.
_PROBE_NODES = 10
#: The largest size that a task's `shapes` may give for one axis.
_MAX_SIZE = 64
#: How many small graphs share a batch with a large one.
_MATES_OF_A_LARGE_GRAPH = 11
#: Beside `x`, the roles of argument whose values are drawn and kept in the graph. A "shift" is a
#: graph shift operator: a matrix with a random weight on each edge.
_DRAWN_ARRAYS = ("pos", "shift", "edge_weight", "edge_attr")


class GeneratedCases(Cases):
    """Graphs in groups, with every array that the task reads."""

    def __init__(self, task: Task, signature: Signature, seed: int) -> None:
        super().__init__(task, signature, seed)
        if unknown := set(task.skip) - set(structures.GROUPS):
            raise InputError(f"cannot skip {min(unknown)!r}: the groups are {structures.GROUPS}")
        self._arguments: dict[TaskCase, dict[str, Any]] = {}
        self._domain = _read_domain(task)
        self._directed = task.directed or self._domain.directed
        # What only some tasks need, such as repairs to fit a domain, comes from a second generator.
        # The main generator's draws are then the same with or without it.
        [self._spare_rng] = self.rng.spawn(1)

        self._widths = []  # For each variant.
        specs = {
            widths: spec_of(signature, widths.inputs, EDGE_WIDTH, self._whole_domain())
            for widths in WIDTHS
        }
        for chosen, widths in product(self._choices(signature.constructor or {}), WIDTHS):
            self._widths.append(widths)
            self.variants.append(self._constructor_arguments(chosen, widths))
            self.specs.append(specs[widths])

        is_bare = signature.takes("graph") and not signature.takes("x")
        # Skipped groups are drawn too, so that skipping one leaves the others as they are.
        drawn = list(self._bare_cases() if is_bare else self._cases_with_features())
        self.all = [case for case in drawn if case.group not in task.skip]
        if not self.all:
            raise InputError("`skip` and `domain` leave no cases")
        if is_bare:
            self._add_bare_probes(drawn)
        else:
            self._add_probes()

    def arguments(self, case: TaskCase) -> dict[str, Any]:
        if case not in self._arguments:
            self._arguments[case] = self._encode(case)
        return self._arguments[case]

    def _encode(self, case: TaskCase) -> dict[str, Any]:
        """The arguments of a case's call, by the solution's names."""
        roles = self._signature.call
        given = {**case.choice_values, **case.values}
        takes_arrays = any(role not in ("graph", "other_graph", CHOICE) for role in roles.values())
        if takes_arrays:
            given |= encoded(case.spec or self.specs[case.variant], case.graphs)
        for name, role in roles.items():
            if role == "other_graph":
                given[name] = _network(case.graphs[1], case.group)
            elif role == "graph" and self._signature.takes("other_graph"):
                given[name] = _network(case.graphs[0], case.group)
            elif role == "graph":
                given[name] = _network(Graph.join(case.graphs), case.group)
        return {name: given[name] for name in roles}

    def allows(self, graphs: tuple[Graph, ...]) -> bool:
        if self._signature.takes("other_graph") and len(graphs) != 2:
            return False
        return all(map(self._covers, graphs))

    def _covers(self, graph: Graph) -> bool:
        """Whether the task's `nodes`, `skip` and `domain` allow this graph."""
        task = self._task
        if task.nodes and graph.num_nodes != task.nodes:
            return False
        if structures.ISOLATED in task.skip and not graph.degrees().all():
            return False
        if not task.domain:
            return True
        low, high = self._domain.feature_range or (-np.inf, np.inf)
        if graph.x is not None and ((graph.x < low) | (graph.x > high)).any():
            return False
        return self._domain.admits(graph)

    def _whole_domain(self) -> Domain:
        """The task's `domain`, with what its other keys say about graphs."""
        task = self._task
        domain = replace(self._domain, directed=self._directed)
        if task.self_loops and not domain.self_loops:
            domain = replace(domain, self_loops=True)
        if task.nodes:
            domain = replace(domain, min_nodes=task.nodes, max_nodes=task.nodes)
        if structures.ISOLATED in task.skip:
            domain = replace(domain, min_degree=max(domain.min_degree, 1))
        return domain

    def _in_domain(self, graph: Graph, group: str) -> Graph | None:
        """The graph, repaired to fit the task's `domain`. None if it has to be dropped."""
        if not self._task.domain:
            return graph
        return structures.in_domain(graph, group, self._domain, self._spare_rng)

    def _ordinary_in_domain(self, graph: Graph) -> Graph:
        fitted = self._in_domain(graph, structures.CONNECTED)
        if fitted is None:
            raise InputError("found no graph in this `domain`")
        return fitted

    def _bare_cases(self) -> Iterator[TaskCase]:
        """For a function of networkx graphs, which carry no features."""
        if self._signature.takes("other_graph"):
            groups = structures.for_comparisons(self.rng)
        else:
            groups = structures.for_algorithms(self.rng, self._directed)
        variant = 0
        for chosen, group in product(self._choices(self._signature.call), groups):
            for graphs in groups[group]:
                # Repairing a graph to fit the domain would spoil what a pair has in common. So
                # pairs are treated like the symmetric graphs, which are dropped and not repaired.
                treated_as = group if len(graphs) == 1 else structures.SYMMETRIC
                fitted = [self._in_domain(graph, treated_as) for graph in graphs]
                kept = tuple(graph for graph in fitted if graph is not None)
                if len(kept) == len(graphs):
                    yield TaskCase(group, kept, variant, chosen, self._other_values(variant))

    def _add_bare_probes(self, drawn: list[TaskCase]) -> None:
        """Add a probe for each variant, made from cases that exist, so that nothing is drawn.

        It takes the graphs of the first case, which are small, and the other values of the last.
        """
        for variant in range(len(self.variants)):
            self.probes.append(replace(drawn[-1], graphs=drawn[0].graphs, variant=variant))
        self.probe_per_combination = self._probes_at_first_widths()

    def _cases_with_features(self) -> Iterator[TaskCase]:
        groups = self._groups_with_features()
        variants = cycle(range(len(self.variants)))
        for chosen, group in product(self._choices(self._signature.call), groups):
            place = 0
            for structure in groups[group]:
                graph = self._in_domain(structure, group)
                if graph is None:
                    continue
                variant = next(variants)
                batch = self._batch_around(graph, group, place)
                graphs = tuple(self._with_arrays(each, variant, group, place) for each in batch)
                yield TaskCase(group, graphs, variant, chosen, self._other_values(variant))
                place += 1

    def _groups_with_features(self) -> dict[str, list[Graph]]:
        groups = structures.for_layers(self.rng, self._directed, self._task.nodes)
        # If the task reads no edges, isolated nodes are nothing special. So the groups ISOLATED and
        # CONNECTED become one group of small graphs.
        if not self._signature.has_edges:
            without_edges = groups.pop(structures.ISOLATED)[:2]
            connected = groups.pop(structures.CONNECTED)
            groups = {structures.SMALL: without_edges + connected, **groups}
        if self._domain.feature_range:
            del groups[structures.LARGE_FEATURES]
        return groups

    def _batch_around(self, graph: Graph, group: str, place: int) -> list[Graph]:
        """The graph in a batch with mates. Their number and its position vary by ``place``."""
        count = _MATES_OF_A_LARGE_GRAPH if group == structures.LARGE_GRAPHS else place % 4
        batch = self._mates(count)
        batch.insert(place % (len(batch) + 1), graph)
        return batch

    def _mates(self, count: int) -> list[Graph]:
        """Small graphs to share a call, if the task takes batches."""
        if not self._signature.takes("batch"):
            return []
        mates = []
        for size in self.rng.integers(2, 7, count):
            graph = structures.connected(self._task.nodes or size, self.rng)
            mates.append(self._ordinary_in_domain(graph))
        return mates

    def _add_probes(self) -> None:
        """Add the ordinary cases that help to find a fault, for a task with features."""
        choices = self._choices(self._signature.call)
        self.probes = [self._probe(variant, choices[0]) for variant in range(len(self.variants))]
        self.probe_per_combination = self._probes_at_first_widths()
        for place, chosen in enumerate(choices):
            case = self._probe(0, chosen)
            self.pairs_differing_in_one_input += [
                (case, other) for other in self._with_one_input_changed(case)
            ]
            if place > 0:  # The probes have the first choice.
                self.probe_per_combination.append(case)

    def _probes_at_first_widths(self) -> list[TaskCase]:
        return [probe for probe in self.probes if self._widths[probe.variant] == WIDTHS[0]]

    def _probe(self, variant: int, chosen: Mapping[str, Any]) -> TaskCase:
        structure = structures.probe(self._task.nodes or _PROBE_NODES, self.rng)
        batch = [self._ordinary_in_domain(structure), *self._mates(2)]
        graphs = tuple(self._with_arrays(graph, variant) for graph in batch)
        return TaskCase(structures.CONNECTED, graphs, variant, chosen, self._other_values(variant))

    def _with_one_input_changed(self, case: TaskCase) -> list[TaskCase]:
        """Copies of the case whose first graph has new values in one array, or fewer edges."""
        graph, *mates = case.graphs
        every_third_edge = np.arange(0, graph.num_edges, 3)
        changed = [self._redrawn(graph, "x", self.rng), graph.without_edges(every_third_edge)]
        for role in self._signature.call.values():
            if role != "x" and base_role(role) in ("x", *_DRAWN_ARRAYS):
                changed.append(self._redrawn(graph, role, self._spare_rng))
        return [replace(case, graphs=(each, *mates)) for each in changed]

    def _other_values(self, variant: int) -> dict[str, Any]:
        """The arguments of a call that are neither chosen nor read from its graphs."""
        widths = self._widths[variant]
        values = {}
        for name, role in self._signature.call.items():
            if role == RANDOM:
                shape = [self._size(size, widths.inputs) for size in self._task.shapes[name]]
                values[name] = short_decimals(self.rng, *shape)
            elif role != CHOICE and name not in self.specs[variant].inputs:
                values[name] = self._from_widths(role, widths)
        return values

    def _size(self, size: Any, features: int) -> int:
        """What one entry of the task's `shapes` stands for."""
        if isinstance(size, list) and size:
            size = size[self.rng.integers(len(size))]
        if size == "features":
            return features
        if isinstance(size, int) and 0 < size <= _MAX_SIZE:
            return int(size)
        raise InputError(f'a size is "features", 1 to {_MAX_SIZE}, or a list of them: {size!r}')

    def _with_arrays(self, graph: Graph, variant: int, group: str = "", place: int = 0) -> Graph:
        """The graph with its edges shuffled, and with every array that the task reads."""
        num_nodes = graph.num_nodes
        adds_loops = self._task.self_loops and not self._domain.self_loops
        if adds_loops and group != structures.ISOLATED:
            loops = [(node, node) for node in range(num_nodes) if self.rng.random() < 0.4]
            graph = Graph.from_edges(num_nodes, graph.edges() + loops, directed=graph.directed)
        graph = graph.reorder_edges(self.rng.permutation(graph.num_edges))

        x = short_decimals(self.rng, num_nodes, self._widths[variant].inputs)
        if group == structures.ODD_FEATURES:
            x = _odd_features(x, place)
        elif group == structures.LARGE_FEATURES:
            x = _large_features(x, place)
        graph = graph.with_node(x=self._in_range(x))

        for role in _DRAWN_ARRAYS:
            if self._signature.takes(role):
                graph = self._redrawn(graph, role, self.rng)
        for role in self._signature.call.values():
            if role != base_role(role):  # A further argument of one role, such as "x#2".
                graph = self._redrawn(graph, role, self._spare_rng)
        return graph

    def _in_range(self, x: Array) -> Array:
        """Features, squeezed into the domain's range if it has one."""
        if self._domain.feature_range is None:
            return x
        low, high = self._domain.feature_range
        squeezed: Array = low + (high - low) * (np.tanh(x / 2) + 1) / 2
        return squeezed.round(2).clip(low, high).astype(np.float32)

    def _redrawn(self, graph: Graph, role: str, rng: np.random.Generator) -> Graph:
        """The graph with new random values for one role of argument, stored under that name."""
        base = base_role(role)
        if base == "x":
            x = short_decimals(rng, *graph.node["x"].shape)
            return graph.with_node(**{role: self._in_range(x)})
        if base == "pos":
            return graph.with_node(**{role: short_decimals(rng, graph.num_nodes, 3)})

        if base == "shift":
            values = short_decimals(rng, graph.num_edges, scale=0.7)
        elif base == "edge_weight":
            values = abs(short_decimals(rng, graph.num_edges)) + 0.25
        elif base == "edge_attr":
            values = short_decimals(rng, graph.num_edges, EDGE_WIDTH)
        elif base in EDGE_SETS:  # A second edge list or adjacency matrix has some of the edges.
            values = rng.random(graph.num_edges) < 0.6
        else:
            return graph
        if not graph.directed:  # Both ways of an edge get the values of the earlier one.
            earlier = np.minimum(np.arange(graph.num_edges), graph.reverse_edges())
            values = values[earlier]
        return graph.with_edge(**{role: values})


def _odd_features(x: Array, place: int) -> Array:
    """By ``place``, features that are all negative, equal at every node, zero, or whole."""
    negative = -abs(x) - 1
    tied = np.repeat(x[:1], len(x), axis=0)
    zero = 0 * x
    whole = x.round()
    odd: Array = [negative, tied, zero, whole][place % 4]
    return odd


def _large_features(x: Array, place: int) -> Array:
    """The features plus a large offset, which is the same at every node.

    Such an offset overflows a naive exp, but leaves a stable softmax exact. Which signs overflow
    depends on the weights. So successive places try different patterns of signs, each followed by
    its negation.
    """
    period = 1 + (place // 2) % 3
    signs = np.where(np.arange(x.shape[1]) % period == 0, 1, -1)  # [features]
    if place % 2:
        signs = -signs
    size = 100 if place < 4 else 10_000
    shifted: Array = x + (size * signs).astype(np.float32)
    return shifted


def _read_domain(task: Task) -> Domain:
    try:
        return Domain(**task.domain)
    except TypeError as error:
        raise InputError(f"`domain` cannot be read: {error}") from None


def _network(graph: Graph, group: str) -> NetworkxGraph:
    names = list(range(graph.num_nodes))
    if group == structures.RENAMED:
        names = [3 * (graph.num_nodes - node) for node in names]  # Falling, with gaps, and no 0.
    edges = [(names[source], names[target]) for source, target in graph.edges()]
    return NetworkxGraph(names, edges, graph.directed)
