"""Makes small graphs for a proposed spec, and calls the model on them to see whether it runs.

All of inference learns about a model through these *trial calls*. An error in one is no fault of
the model's: it only shows that the spec may be wrong.
"""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from gnncheck.containers import leaves
from gnncheck.encode.arguments import Transform
from gnncheck.encode.results import Arrays, split
from gnncheck.generators.choices import with_choices
from gnncheck.generators.domain import Domain
from gnncheck.generators.families import tree
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.bridging import ask_for_bridge
from gnncheck.options import Options, as_domain
from gnncheck.properties.engine.clock import before_a_call
from gnncheck.properties.engine.devices import CPU
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.engine.outputs import in_order_of
from gnncheck.properties.engine.seeding import seed_all
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.caller import Caller, FixedGraphCall, invoke
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.cpu_trial import KeptOnCpu

#: The sizes of the trial graphs. They differ, so that no fixed width can pass for a count of nodes.
SIZES = (7, 11, 6)
#: How often a graph's inputs are drawn. The last draw is used even if the schema rejects it.
_MOST_DRAWS = 20
#: The chance that a probe graph links two nodes, beyond what keeps it connected.
_LINK_CHANCE = 0.2
#: If most made-up graphs fail, so many more of the user's own graphs are tried.
_FURTHER_OWN_GRAPHS = 3


class TrialCall(NamedTuple):
    """One call that ran, the arrays that it returned, and the paths of all that it returned."""

    graphs: Sequence[Graph]
    arrays: Arrays
    paths: Sequence[str] = ()


class WorkingSpec(NamedTuple):
    """A spec under which the model ran, and those calls, each on a single graph."""

    spec: Spec
    calls: list[TrialCall]

    @property
    def takes_other_sizes(self) -> bool:
        return len({call.graphs[0].num_nodes for call in self.calls}) > 1

    def doubted(self, doubt: str) -> "WorkingSpec":
        """With a doubt on the spec, which tells the user why a failure would be inconclusive."""
        return self._replace(spec=self.spec.doubted(doubt))


def cyclically_renumbered(spec: Spec, graph: Graph) -> Graph:
    """The graph with each node's number one higher, and the last node first."""
    return spec.schema.repair(graph.relabel(np.roll(np.arange(graph.num_nodes), 1)))


def nodes_of_each_type(spec: Spec, graph: Graph) -> int:
    """The ``size`` for which ``Trials.graph`` draws one about as large as this."""
    return graph.num_nodes // max(len(spec.node_types), 1)


def _size_within(domain: Domain, size: int) -> int:
    """This number of nodes if the domain allows it, or else one wrapped into the allowed range."""
    low = max(domain.min_nodes, domain.min_degree + 1)
    high = max(domain.max_nodes or low + size + 1, low)
    return size if low <= size <= high else low + size % (high - low + 1)


def _connected_graph(n: int, rng: np.random.Generator) -> Graph:
    """The undirected union of a random tree, some random edges and a path, without self-loops."""
    path = np.eye(n, k=1, dtype=bool)
    linked = tree(n, rng) | (rng.random((n, n)) < _LINK_CHANCE) | path
    return Graph.from_adjacency((linked | linked.T) & ~np.eye(n, dtype=bool))


def _has_a_set_of_one_size(spec: Spec, calls: Sequence[TrialCall]) -> bool:
    """Whether a set of rows, such as the hyperedges, has the same size in all these calls.

    That can happen where new graphs are cut from the user's. An output with a row for each
    hyperedge would then seem to have a fixed width.
    """
    graphs = [call.graphs[0] for call in calls]
    return any(len({graph.size(rows) for graph in graphs}) == 1 for rows in spec.schema.sets)


class Trials:
    """Draws probe graphs for any proposed spec, and calls copies of the model on them.

    ``template`` is never called, but is replaced once a trial has sized its lazy layers. ``given``
    are graphs that the domain is widened to admit.
    """

    def __init__(
        self,
        template: ModelCopy,
        options: Options,
        device: torch.device,
        given: Sequence[Graph] = (),
        *,
        kept_on_cpu: bool = False,
    ) -> None:
        self._kept_on_cpu = kept_on_cpu
        self.template, self.options, self._device, self._given = template, options, device, given
        template.convert(device, None)
        declared = options.get("domain") or getattr(template.root, "gnncheck_domain", None)
        #: The domain that the user or the module declared, if any.
        self.domain = None if declared is None else as_domain(declared)
        transform = options.get("transform")
        self.transform = None if transform is None else Transform(transform)
        floats = (t.dtype for t in template.tensors if t.is_floating_point())
        self.floats = next(floats, torch.get_default_dtype())
        self._lazy = any(map(torch.nn.parameter.is_lazy, template.tensors))
        #: The copy whose last call raised, which the next call may use again.
        self._reusable: ModelCopy | None = None
        #: Set once the model turns out to be made for one graph.
        self.fixed_graph: FixedGraphCall | None = None

    def caller(self, spec: Spec) -> Caller:
        call, dropout = self.options.get("call"), not self.options.get("training")
        caller = Caller(spec, self._device, self.floats, call, self.transform, dropout=dropout)
        return replace(caller, kept_on_cpu=self._kept_on_cpu, fixed_graph=self.fixed_graph)

    def run(self, spec: Spec, graphs: Sequence[Graph]) -> TrialCall:
        """Call a copy of the model on these graphs. Raises ModelError or OutsideDomain."""
        copy = self._reusable = self._copy_to_call()
        returned = self.caller(spec)(copy, graphs)
        if not copy.is_module and "call" not in self.options:
            ask_for_bridge(returned.value)  # A plain function may turn out to be JAX's.
        self._reusable = None
        if not returned.tensors:
            raise ModelError("it returned no tensor")
        if self._lazy:  # The call has sized the lazy layers, so the template takes its weights.
            self.template.root.load_state_dict(copy.root.state_dict())
            self.template, self._lazy = self.template.copy(), False
        # Only arrays are kept: a tensor would keep the copy's weights alive through autograd.
        paths = [path for path, value in leaves(returned.value, "output") if value is not None]
        return TrialCall(graphs, returned.arrays(), paths)

    def _copy_to_call(self) -> ModelCopy:
        """A new copy of the model, or the last one if its call raised.

        Hundreds of wrong guesses may raise in a row, and copying is slow. But a call that ran may
        have filled a cache, and even one that raised may have sized a lazy layer.
        """
        copy = self.template.copy() if self._reusable is None or self._lazy else self._reusable
        if self._device != CPU and copy.cpu_copy is None:
            # Each call goes to the CPU first, where an index out of range does no lasting harm.
            copy.cpu_copy = self.template.copy()
            copy.cpu_copy.convert(CPU, None)
        return copy

    def run_raw(self, arguments: Mapping[str, Any], positional: int) -> Any:
        """Call a new copy on arguments that did not come from a spec."""
        before_a_call()
        model = self.template.copy().model
        seed_all(0, self._device)
        with KeptOnCpu() if self._kept_on_cpu else nullcontext():
            return invoke(model, arguments, positional, self.options.get("call"))

    def graph(self, spec: Spec, size: int, variant: int = 0) -> Graph:
        """A connected, irregular graph that few models should have trouble with.

        It has ``size`` nodes for each node type. Another ``variant`` is another draw of that size.
        """
        domain, rng = spec.domain, np.random.default_rng([size, variant])
        size *= max(len(spec.node_types), 1)
        graph = domain.repair(_connected_graph(_size_within(domain, size), rng), rng)
        if domain.self_loops == "all":
            graph = Domain(self_loops="all").vary(graph, rng)
        # Sorted by target, the one order that some aggregations insist on.
        graph = graph.reorder_edges(np.lexsort(graph.edge_index))
        # A random index may break a rule of the spec, such as having no cycle. Then draw again.
        for _ in range(_MOST_DRAWS):
            drawn = spec.schema.make_input(graph, rng)
            if spec.schema.admits(drawn):
                break
        return with_choices(drawn, rng)  # It adds the random orders by which laws renumber it.

    def samples(self, spec: Spec) -> list[Graph]:
        """The user's own graphs, ready to be run."""
        rng = np.random.default_rng(0)
        return [with_choices(graph, rng) for graph in spec.schema.samples]

    def single_graph_calls(self, spec: Spec, first: TrialCall | None = None) -> list[TrialCall]:
        """Calls on one graph each, of several sizes if the model allows that.

        ``first`` is such a call that has already run, on the user's first graph if there is one. It
        is among the result.
        """
        graphs = [self.graph(spec, size) for size in SIZES]
        if first is not None and first.graphs[0] == graphs[0]:
            del graphs[0]
        found = self.successful_calls(spec, [[graph] for graph in graphs])
        if first is None:
            return found
        if len(found) < 2:  # Most sizes failed, so try others, and the user's further graphs.
            n = nodes_of_each_type(spec, first.graphs[0])
            far_larger = 2 * n + 9
            sizes = (n, max(n - 1, 1), n + 1, far_larger)
            made_up = [self.graph(spec, size, variant=1) for size in sizes]
            own = self.samples(spec)[1 : 1 + _FURTHER_OWN_GRAPHS]
            found += self.successful_calls(spec, [[graph] for graph in made_up + own])
        if _has_a_set_of_one_size(spec, [*found, first]):
            doubled = spec.schema.repair(Graph.join([first.graphs[0]] * 2))
            found += self.successful_calls(spec, [[doubled]])
        # The first of these is later used to measure the model, so it should be an ordinary graph.
        return [*found, first] if spec.examples else [first, *found]

    def successful_calls(self, spec: Spec, batches: Sequence[Sequence[Graph]]) -> list[TrialCall]:
        """Call the model on each list of graphs, and keep the calls that did not raise."""
        calls = []
        for graphs in batches:
            with suppress(ModelError, OutsideDomain):
                calls.append(self.run(spec, graphs))
        return calls

    def agree(self, spec: Spec, first: Sequence[Graph], second: Sequence[Graph]) -> bool:
        """Whether two calls say roughly the same of their first graphs, in any numbering."""
        try:
            before, after = (
                split(spec.outputs, self.run(spec, graphs).arrays, spec.batch(graphs)).outputs[0]
                for graphs in (first, second)
            )
        except (ModelError, OutsideDomain):
            return False
        after = in_order_of(first[0], second[0], after)
        return all(ROUGHLY.agree(part.values, after[path].values) for path, part in before.items())

    def in_domain(self, spec: Spec) -> Spec:
        """The spec with the declared domain, or else with its own widened to the given graphs.

        A spec's ``extent`` is the sizes beyond which an error is no failure. A declared domain
        leaves no such excuse.
        """
        if self.domain is not None:
            return replace(spec, domain=self.domain, extent=None)
        if self._given and not spec.node_types and "spec" not in self.options:
            extent = None if spec.extent is None else spec.extent.enlarged(self._given)
            return replace(spec, domain=spec.domain.widened(self._given), extent=extent)
        return spec
