"""Tries the proposed ways to call a model, and measures the first that works."""

import inspect
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import torch

from gnncheck.binding.by_data import plans_for_data
from gnncheck.binding.by_example import plans_for_example
from gnncheck.binding.by_name import Guesser
from gnncheck.binding.caller import Caller
from gnncheck.binding.layout import Layout, Probe, learn_layouts, split
from gnncheck.binding.matrices import Matrix
from gnncheck.binding.plan import Plan, forward_of
from gnncheck.binding.replica import Replica
from gnncheck.binding.subject import BoundModel
from gnncheck.generators.domain import Domain
from gnncheck.generators.families import tree
from gnncheck.options import Options, as_domain
from gnncheck.properties.devices import CPU, borrowed_state, resolve_device
from gnncheck.properties.law import with_choices
from gnncheck.properties.outputs import Level, reorder
from gnncheck.properties.subject import Batching, ModelError, OutsideDomain
from gnncheck.reference.errors import InputError
from gnncheck.reference.graph import Array, Graph

_MAX_PLANS = 800
#: Sizes of probe graphs. They differ from each other, so that no width can pass for a count.
_SIZES = (7, 11, 6)


class _Discard(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)


@contextmanager
def quietly(seed: int, device: torch.device) -> Iterator[None]:
    """Run a model many times without its prints and warnings, and leave no trace in torch."""
    with (
        borrowed_state(seed, device),
        torch.inference_mode(False),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        redirect_stdout(_Discard()),
    ):
        yield


def bind(
    model: Any, options: Options | None = None, *, name: str | None = None, like: Plan | None = None
) -> BoundModel:
    """Work out how to call ``model``. Raises InputError with the way out if that fails.

    ``like`` is the plan of a model that probably takes the same arguments, and is tried first.
    """
    options, name = options or Options(), name or name_of(model)
    if isinstance(model, type):
        raise InputError(f"{name} is a class: pass an instance, such as {name}(...)")
    if not callable(model) and options.call is None:
        raise InputError(f"a model must be a module or a function, got {type(model).__name__}")
    if (
        options.call is None
        and getattr(forward_of(model), "__func__", None) is torch.nn.Module.forward
    ):
        raise InputError(f"{name} has no forward(): check one of its methods, or give call=")
    device = device_of(model, options)
    with quietly(0, device), redirect_stderr(_Discard()):
        try:
            master = Replica.of(model)
        except Exception as error:
            raise InputError(f"{name} cannot be copied: {type(error).__name__}: {error}") from error
        master.root.train(options.training)
        try:
            # A wrong guess can trip an assertion on a GPU, which then stays unusable.
            return _Prober(name, master, options, CPU).bind(device, like)
        except InputError:
            if device == CPU:
                raise
        return _Prober(name, master, options, device).bind(device, like)


def name_of(model: Any) -> str:
    if inspect.ismethod(model):
        return f"{type(model.__self__).__name__}.{model.__name__}"
    return str(getattr(model, "__name__", type(model).__name__))


def device_of(model: Any, options: Options) -> torch.device:
    owner = getattr(model, "__self__", model)
    weights = owner.parameters() if isinstance(owner, torch.nn.Module) else iter(())
    return resolve_device(options.device or next((weight.device for weight in weights), CPU))


class _Prober:
    def __init__(self, name: str, master: Replica, options: Options, device: torch.device) -> None:
        self._name, self._master, self._options, self._device = name, master, options, device
        master.convert(device, None)
        declared = options.domain or getattr(master.root, "gnncheck_domain", None)
        self._declared = None if declared is None else as_domain(declared)
        floats = (t.dtype for t in master.tensors if t.is_floating_point())
        self._floats = next(floats, torch.get_default_dtype())
        self._lazy = any(map(torch.nn.parameter.is_lazy, master.tensors))
        self._scratch: Replica | None = None

    def bind(self, device: torch.device, like: Plan | None) -> BoundModel:
        plan, singles = self._first_working(like)
        domain = self._domain(plan)
        if (
            self._declared is None
            and plan.evidence.samples
            and len({p.pack.sizes("node")[0] for p in singles}) == 1
        ):
            size = singles[0].pack.sizes("node")[0]  # Built for the example's size alone.
            domain = replace(domain, min_nodes=size, max_nodes=size)
        elif self._declared is None:
            plan = self._with_least_size(plan)
        layouts, batching, probes = self._outputs(plan, singles)
        if plan.stacked_twin is not None and self._options.output is None:
            twin = plan.stacked_twin
            with suppress(InputError):
                if (stacked := self._singles(twin)) and self._is_likelier(
                    plan, layouts, twin, stacked
                ):
                    plan, singles = twin, stacked
                    layouts, batching, probes = self._outputs(plan, singles)
        caller = replace(self._caller(plan), device=device)
        return BoundModel(
            self._name,
            self._master,
            caller,
            self._options,
            layouts,
            domain,
            batching,
            [probe.pack.graphs for probe in probes],
            [path for path in probes[0].arrays if path not in layouts],
            scouted=device != self._device,
        )

    def _with_least_size(self, plan: Plan) -> Plan:
        """A model that refuses three nodes, as one that takes k neighbours may, has a limit."""
        extent = plan.evidence.extent
        if extent is None or plan.schema.node_types:
            return plan
        sizes = range(3, min(graph.num_nodes for graph in plan.evidence.samples) + 1)
        least = next((n for n in sizes if self._successes(plan, [[self._graph(plan, n)]])), 0)
        if least <= max(3, extent.min_nodes):
            return plan
        return replace(
            plan, evidence=replace(plan.evidence, extent=replace(extent, min_nodes=least))
        )

    def _domain(self, plan: Plan) -> Domain:
        return self._declared or plan.evidence.domain

    def _caller(self, plan: Plan) -> Caller:
        if self._declared is not None:  # The user's word on the domain outranks the evidence.
            plan = replace(plan, evidence=replace(plan.evidence, extent=None))
        return Caller(plan, self._device, self._floats, dropout=not self._options.training)

    def _plans(self) -> Iterator[Plan]:
        options = self._options
        if options.example is not None:
            return plans_for_example(self._master.model, options)
        guesser = Guesser(self._master, options, self._declared or Domain())
        if options.data is not None or options.call is not None or options.transform is not None:
            return plans_for_data(self._master.model, guesser, options)
        return guesser.plans()

    def _first_working(self, like: Plan | None) -> tuple[Plan, list[Probe]]:
        failures: list[tuple[Plan, Exception]] = []
        rigid = None
        for plan in islice(chain([like] if like else [], self._plans()), _MAX_PLANS):
            try:
                first = self._run(
                    plan, [*plan.evidence.samples[:1]] or [self._graph(plan, _SIZES[0])]
                )
            except (ModelError, OutsideDomain) as error:
                failures.append((plan, error))
            else:
                singles = self._singles(plan, first)
                sizes = {probe.pack.graphs[0].num_nodes for probe in singles}
                # If an example runs at one size only, another of its axes may be the nodes'.
                if len(sizes) > 1 or self._options.example is None:
                    return plan, singles
                rigid = rigid or (plan, singles)
        if rigid is not None:
            return rigid
        # Some models run on few sizes. Find one, and let `any_graph` tell of the rest.
        for plan, _ in failures[:6]:
            others = [*plan.evidence.samples[1:], *(self._graph(plan, n) for n in range(2, 33))]
            for graph in others if self._options.example is None else ():
                with suppress(ModelError, OutsideDomain):
                    return plan, self._singles(plan, self._run(plan, [graph]))
        # A bare squeeze() breaks a batch of one graph, which is a fault for `any_graph` to show.
        for plan, _ in failures[:6]:
            if plan.batching is Batching.ANY_SIZES:
                pairs = [[self._graph(plan, size)] * 2 for size in _SIZES]
                if found := self._successes(plan, pairs):
                    return plan, found
        raise self._explain(failures)

    def _explain(self, failures: Sequence[tuple[Plan, Exception]]) -> InputError:
        plan, error = failures[0]
        advice = (
            "If an argument was misread, name its role with inputs=; derived inputs need data= "
            "and transform=; any other way to call it can be given as call=."
            if plan.evidence.samples
            else "Give the width with features= (--features), an argument's role with inputs= "
            "(--input NAME=ROLE), or one real call with example= (--example), as typed graphs need."
        )
        tried = f"none of {len(failures)} guesses ran. " if len(failures) > 1 else ""
        problem = InputError(
            f"cannot call {self._name}: {tried}With {plan.describe()}, {error}\n{advice}"
        )
        problem.__cause__ = error.__cause__
        return problem

    def _run(self, plan: Plan, graphs: Sequence[Graph]) -> Probe:
        # A call that worked may have filled a cache, and any call may size a lazy layer.
        replica = self._master.copy() if self._scratch is None or self._lazy else self._scratch
        self._scratch = replica
        caller = self._caller(plan)
        call = caller(replica, caller.pack(graphs))
        self._scratch = None
        if not call.outputs:
            raise ModelError("it returned no tensor")
        if self._lazy:
            self._master.root.load_state_dict(replica.root.state_dict())
            self._master, self._lazy = self._master.copy(), False
        return Probe(call.pack, call.arrays())

    def _graph(self, plan: Plan, size: int, variant: int = 0) -> Graph:
        """A connected, irregular graph that few models should have trouble with."""
        domain, rng = self._domain(plan), np.random.default_rng([size, variant])
        size *= max(len(plan.schema.node_types), 1)
        low = max(domain.min_nodes, domain.min_degree + 1)
        high = max(domain.max_nodes or low + size + 1, low)
        n = size if low <= size <= high else low + size % (high - low + 1)
        linked = tree(n, rng) | (rng.random((n, n)) < 0.2) | np.eye(n, k=1, dtype=bool)
        linked = (linked | linked.T) & ~np.eye(n, dtype=bool)
        graph = domain.mend(Graph.from_adjacency(linked), rng)
        if domain.self_loops == "all":
            graph = Domain(self_loops="all").vary(graph, rng)
        # Sorted by target, the one order that some aggregations insist on.
        graph = graph.reorder_edges(np.lexsort(graph.edge_index))
        return with_choices(plan.schema.furnish(graph, rng), rng)

    def _singles(self, plan: Plan, first: Probe | None = None) -> list[Probe]:
        graphs = [self._graph(plan, size) for size in _SIZES]
        graphs = graphs[first is not None and first.pack.graphs[0] == graphs[0] :]
        found = self._successes(plan, [[graph] for graph in graphs])
        if first is not None and len(found) < 2:
            n = first.pack.graphs[0].num_nodes // max(len(plan.schema.node_types), 1)
            nearby = [self._graph(plan, size, 1) for size in (n, max(n - 1, 1), n + 1, 2 * n + 9)]
            found += self._successes(plan, [[g] for g in [*nearby, *plan.evidence.samples[1:4]]])
        if first is None:
            return found
        return [*found, first] if plan.evidence.samples else [first, *found]

    def _successes(self, plan: Plan, calls: Sequence[Sequence[Graph]]) -> list[Probe]:
        probes = []
        for graphs in calls:
            with suppress(ModelError, OutsideDomain):
                probes.append(self._run(plan, graphs))
        return probes

    def _outputs(
        self, plan: Plan, singles: list[Probe]
    ) -> tuple[dict[str, Layout], Batching, list[Probe]]:
        """How the outputs are laid out, how graphs can share a call, and the calls that ran."""
        graphs = [probe.pack.graphs[0] for probe in singles]
        batching, batches = plan.batching, []
        if batching in (Batching.ANY_SIZES, Batching.EQUAL_SIZES):
            equal = self._successes(plan, [graphs[:1] * 2])
            mixed = (
                self._successes(plan, [(graphs * 3)[:3]]) if batching is Batching.ANY_SIZES else []
            )
            batches = equal + mixed
            # With a batch vector or a mask, to refuse a batch is a fault. Otherwise it is a limit.
            if not mixed and not plan.marks_graphs:
                batching = Batching.EQUAL_SIZES if equal else Batching.NONE
        layouts = learn_layouts(singles + batches, plan.schema, self._options.output)
        if len({graph.num_nodes for graph in graphs}) == 1 and self._options.output is None:
            layouts = {
                path: self._at_one_size(plan, singles[0], path, each)
                for path, each in layouts.items()
            }
        if (
            all(layout.level is Level.BATCH for layout in layouts.values())
            and self._options.output != "batch"
        ):
            scalar = not any(layout.axes for layout in layouts.values())
            if not (scalar and batches):  # One number from a batch is a loss.
                told = plan.marks_graphs and batching is not Batching.NONE
                layouts = {path: _as_graph_level(layout, told) for path, layout in layouts.items()}
                batching = batching if told else Batching.NONE
        return layouts, batching, singles + batches

    def _at_one_size(self, plan: Plan, probe: Probe, path: str, layout: Layout) -> Layout:
        """With one size only, an axis of that size is the nodes' unless it ignores their order."""
        graph = probe.pack.graphs[0]
        n = graph.num_nodes
        if n not in layout.axes or layout.level not in (Level.BATCH, Level.GRAPH):
            return layout
        moved = self._successes(plan, [[graph.relabel(np.roll(np.arange(n), 1))]])
        if moved and np.allclose(moved[0].arrays[path], probe.arrays[path], 1e-3, 1e-5):
            return layout
        count = ("widest" if layout.level is Level.GRAPH else "node", None)
        place = layout.axes.index(n)
        axes = [*layout.axes[:place], count, *layout.axes[place + 1 :]]
        if axes[place + 1 : place + 2] == [n] and moved:
            rolled = np.roll(probe.arrays[path], 1, place)
            if not np.allclose(moved[0].arrays[path], rolled, 1e-3, 1e-5):
                axes[place + 1] = count
                return Layout(Level.PAIR, tuple(axes))
        return Layout(Level.NODE, tuple(axes))

    def _is_likelier(
        self, flat: Plan, layouts: dict[str, Layout], twin: Plan, probes: list[Probe]
    ) -> bool:
        """Dense code often runs with or without a batch axis, and means only one of the two."""
        twin_layouts, batching, _ = self._outputs(twin, probes)
        if batching is Batching.NONE or not self._is_equivariant(twin, twin_layouts, probes[0]):
            return False
        if not any(isinstance(slot, Matrix) for slot in flat.walk()):
            # Code for sets: the batch axis is meant if only that keeps two sets apart.
            return self._mixes(flat, layouts) and not self._mixes(twin, twin_layouts)
        pools_features = all(each.axes == (("node", None),) for each in layouts.values())
        pools_nodes = all(each.level is Level.GRAPH for each in twin_layouts.values())
        return (pools_features and pools_nodes) or not self._is_equivariant(
            flat, layouts, probes[0]
        )

    def _is_equivariant(self, plan: Plan, layouts: dict[str, Layout], probe: Probe) -> bool:
        graph = probe.pack.graphs[0]
        order = np.roll(np.arange(graph.num_nodes), 1)
        return self._agree(plan, layouts, [graph], [graph.relabel(order)], order)

    def _mixes(self, plan: Plan, layouts: dict[str, Layout]) -> bool:
        graph, mate = (self._graph(plan, _SIZES[0], variant) for variant in (0, 1))
        return not self._agree(plan, layouts, [graph], [graph, mate])

    def _agree(
        self,
        plan: Plan,
        layouts: dict[str, Layout],
        first: Sequence[Graph],
        second: Sequence[Graph],
        order: Array | None = None,
    ) -> bool:
        """Whether two calls say roughly the same of their first graphs."""
        try:
            calls = [self._run(plan, first), self._run(plan, second)]
            before, after = (split(layouts, call.arrays, call.pack)[0][0] for call in calls)
        except (ModelError, OutsideDomain):
            return False
        after = reorder(after, nodes=order)
        return all(
            part.values.shape == after[path].values.shape
            and np.allclose(part.values, after[path].values, 1e-3, 1e-4)
            for path, part in before.items()
        )


def _as_graph_level(layout: Layout, told_of_batches: bool) -> Layout:
    """An output of one fixed shape. A model that is told of batches owes one for each graph."""
    if not told_of_batches or not layout.axes:
        return Layout(Level.GRAPH, layout.axes)
    first = layout.axes[0]
    assert isinstance(first, int)
    return Layout(Level.GRAPH, (("graph", None), *layout.axes[1:]), per_graph=first)
