"""Trial calls of a model that is not bound yet."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from gnncheck.binding.caller import Caller
from gnncheck.binding.layout import Layout, Probe, split
from gnncheck.binding.plan import Plan
from gnncheck.binding.replica import Replica
from gnncheck.generators.domain import Domain
from gnncheck.generators.families import tree
from gnncheck.options import Options, as_domain
from gnncheck.properties.engine.law import with_choices
from gnncheck.properties.engine.outputs import reorder
from gnncheck.properties.engine.subject import ModelError, OutsideDomain
from gnncheck.reference.graphs.graph import Array, Graph

#: Sizes of probe graphs. They differ from each other, so that no width can pass for a count.
SIZES = (7, 11, 6)


class Trials:
    """``master`` is never called, but is replaced once a trial has sized its lazy layers."""

    def __init__(self, master: Replica, options: Options, device: torch.device) -> None:
        self.master, self._options, self._device = master, options, device
        master.convert(device, None)
        declared = options.domain or getattr(master.root, "gnncheck_domain", None)
        self.declared = None if declared is None else as_domain(declared)
        floats = (t.dtype for t in master.tensors if t.is_floating_point())
        self._floats = next(floats, torch.get_default_dtype())
        self._lazy = any(map(torch.nn.parameter.is_lazy, master.tensors))
        self._scratch: Replica | None = None

    def domain(self, plan: Plan) -> Domain:
        return self.declared or plan.evidence.domain

    def caller(self, plan: Plan) -> Caller:
        if self.declared is not None:  # The user's word on the domain outranks the evidence.
            plan = replace(plan, evidence=replace(plan.evidence, extent=None))
        return Caller(plan, self._device, self._floats, dropout=not self._options.training)

    def run(self, plan: Plan, graphs: Sequence[Graph]) -> Probe:
        # A call that worked may have filled a cache, and any call may size a lazy layer.
        replica = self.master.copy() if self._scratch is None or self._lazy else self._scratch
        self._scratch = replica
        caller = self.caller(plan)
        call = caller(replica, caller.pack(graphs))
        self._scratch = None
        if not call.outputs:
            raise ModelError("it returned no tensor")
        if self._lazy:
            self.master.root.load_state_dict(replica.root.state_dict())
            self.master, self._lazy = self.master.copy(), False
        return Probe(call.pack, call.arrays())

    def graph(self, plan: Plan, size: int, variant: int = 0) -> Graph:
        """A connected, irregular graph that few models should have trouble with."""
        domain, rng = self.domain(plan), np.random.default_rng([size, variant])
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

    def singles(self, plan: Plan, first: Probe | None = None) -> list[Probe]:
        graphs = [self.graph(plan, size) for size in SIZES]
        graphs = graphs[first is not None and first.pack.graphs[0] == graphs[0] :]
        found = self.successes(plan, [[graph] for graph in graphs])
        if first is not None and len(found) < 2:
            n = first.pack.graphs[0].num_nodes // max(len(plan.schema.node_types), 1)
            nearby = [self.graph(plan, size, 1) for size in (n, max(n - 1, 1), n + 1, 2 * n + 9)]
            found += self.successes(plan, [[g] for g in [*nearby, *plan.evidence.samples[1:4]]])
        if first is None:
            return found
        return [*found, first] if plan.evidence.samples else [first, *found]

    def successes(self, plan: Plan, calls: Sequence[Sequence[Graph]]) -> list[Probe]:
        probes = []
        for graphs in calls:
            with suppress(ModelError, OutsideDomain):
                probes.append(self.run(plan, graphs))
        return probes

    def agree(
        self,
        plan: Plan,
        layouts: dict[str, Layout],
        first: Sequence[Graph],
        second: Sequence[Graph],
        order: Array | None = None,
    ) -> bool:
        """Whether two calls say roughly the same of their first graphs."""
        try:
            calls = [self.run(plan, first), self.run(plan, second)]
            before, after = (split(layouts, call.arrays, call.pack)[0][0] for call in calls)
        except (ModelError, OutsideDomain):
            return False
        after = reorder(after, nodes=order)
        return all(
            part.values.shape == after[path].values.shape
            and np.allclose(part.values, after[path].values, 1e-3, 1e-4)
            for path, part in before.items()
        )
