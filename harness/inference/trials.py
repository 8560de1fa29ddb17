"""Calls the model on small graphs, to see whether it runs under a proposed spec.

All of inference learns about a model through these *trial calls*. An error in a trial call is no
fault of the model's: it only shows that the spec may be wrong.

The graphs are of two sorts. *Probes* are made up. The user's own graphs are ``spec.examples``, if
there are any. A trial call takes them from ``samples``, which gives only some of the examples, and
replaces a large example by small subgraphs.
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
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.bridging import ask_for_bridge
from gnncheck.inference.probes import probe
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
#: If most probes fail, up to this many of the user's graphs are tried besides the first.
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
    """The ``size`` for which ``Trials.graph`` draws a probe about as large as this graph."""
    return graph.num_nodes // max(len(spec.node_types), 1)


def _has_a_set_of_one_size(spec: Spec, calls: Sequence[TrialCall]) -> bool:
    """Whether a set of rows, such as the hyperedges, has the same size in all these calls.

    That can happen where new graphs are cut from the user's. An output with a row for each
    hyperedge would then seem to have a fixed width.
    """
    graphs = [call.graphs[0] for call in calls]
    return any(len({graph.size(rows) for graph in graphs}) == 1 for rows in spec.schema.sets)


def _stands_for(spec: Spec, graph_that_ran: Graph, untried: Graph) -> bool:
    """Whether a graph that has run makes a call on the ``untried`` probe needless."""
    if spec.examples:  # It may be the user's graph, which may be regular or have odd features.
        return graph_that_ran == untried
    return graph_that_ran.num_nodes == untried.num_nodes  # One probe is as good as another.


class Trials:
    """Calls copies of the model, on graphs for any proposed spec.

    Args:
        template: the private copy of the model from which all others are made. It is never called.
        given: graphs that the domain is widened to admit.
        kept_on_cpu: the model belongs on a GPU, but these trials run on the CPU. Where its code
            asks for the GPU by name, as in ``x.to("cuda")``, it is given the CPU.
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
        #: The dtype in which the model is given floats.
        self.floats = next(floats, torch.get_default_dtype())
        self._has_lazy_layers = any(map(torch.nn.parameter.is_lazy, template.tensors))
        #: The copy whose last call raised, which the next call may use again.
        self._reusable: ModelCopy | None = None
        #: Set once the model turns out to be made for one graph.
        self.fixed_graph: FixedGraphCall | None = None

    def caller(self, spec: Spec) -> Caller:
        call = self.options.get("call")
        # In training mode, dropout is switched off so that calls can be repeated. In eval mode it
        # is left alone, since dropout that stays on there is a fault for the laws to find.
        leaves_dropout_alone = not self.options.get("training")
        caller = Caller(
            spec, self._device, self.floats, call, self.transform, dropout=leaves_dropout_alone
        )
        return replace(caller, kept_on_cpu=self._kept_on_cpu, fixed_graph=self.fixed_graph)

    def run(self, spec: Spec, graphs: Sequence[Graph]) -> TrialCall:
        """Call a copy of the model on these graphs. Raises ModelError or OutsideDomain."""
        copy = self._copy_to_call()
        self._reusable = copy  # If the call raises, this stays set for the next call.
        returned = self.caller(spec)(copy, graphs)
        if not copy.is_module and "call" not in self.options:
            ask_for_bridge(returned.value)  # A plain function may turn out to be JAX's.
        self._reusable = None  # The call ran, and may have filled a cache in the copy.
        if not returned.tensors:
            raise ModelError("it returned no tensor")
        if self._has_lazy_layers:
            # The call has sized the copy's lazy layers, so the template takes the copy's weights.
            self.template.root.load_state_dict(copy.root.state_dict())
            self.template = self.template.copy()
            self._has_lazy_layers = False
        # Only arrays are kept: a tensor would keep the copy's weights alive through autograd.
        paths = [path for path, value in leaves(returned.value, "output") if value is not None]
        return TrialCall(graphs, returned.arrays(), paths)

    def _copy_to_call(self) -> ModelCopy:
        """A new copy of the model, or the last one if its call raised.

        Hundreds of wrong guesses may raise in a row, and copying is slow. But a call that ran may
        have filled a cache, and even one that raised may have sized a lazy layer.
        """
        copy = self._reusable
        if copy is None or self._has_lazy_layers:
            copy = self.template.copy()
        if self._device != CPU and copy.cpu_copy is None:
            # These trials run on a GPU, which an index out of range can leave unusable. So each
            # call is first made on a second copy, on the CPU.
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
        """A probe with ``size`` nodes for each node type. Another ``variant`` is another draw."""
        return probe(spec, size, variant)

    def samples(self, spec: Spec) -> list[Graph]:
        """Some of the user's own graphs, with the random orders by which laws renumber them."""
        rng = np.random.default_rng(0)
        return [with_choices(graph, rng) for graph in spec.schema.samples]

    def single_graph_calls(self, spec: Spec, earlier: TrialCall | None = None) -> list[TrialCall]:
        """Calls that ran on one graph each, of several sizes if the model allows that.

        ``earlier`` is a call that has already run, and is included in the result. Its graph is the
        user's first if the spec has examples, and is otherwise a probe.
        """
        probes = [self.graph(spec, size) for size in SIZES]
        if earlier is not None and _stands_for(spec, earlier.graphs[0], probes[0]):
            del probes[0]
        calls = self.successful_calls(spec, [[graph] for graph in probes])
        if earlier is None:
            return calls

        graph_that_ran = earlier.graphs[0]
        if len(calls) < 2:  # Most probes failed, so try other sizes, and more of the user's graphs.
            n = nodes_of_each_type(spec, graph_that_ran)
            far_larger = 2 * n + 9
            sizes = (n, max(n - 1, 1), n + 1, far_larger)
            more_probes = [self.graph(spec, size, variant=1) for size in sizes]
            own_graphs = self.samples(spec)[1 : 1 + _FURTHER_OWN_GRAPHS]
            calls += self.successful_calls(spec, [[graph] for graph in more_probes + own_graphs])
        if _has_a_set_of_one_size(spec, [*calls, earlier]):
            doubled = spec.schema.repair(Graph.join([graph_that_ran] * 2))
            calls += self.successful_calls(spec, [[doubled]])

        # The model is later measured on the graph at the head of the list. A probe is better for
        # that than the user's graph, which may be tiny or regular.
        ran_on_users_graph = bool(spec.examples)
        return [*calls, earlier] if ran_on_users_graph else [earlier, *calls]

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

        A spec's ``extent`` is the sizes beyond which an error is no failure. The model must run on
        all of a declared domain, so the extent is then dropped.
        """
        if self.domain is not None:
            return replace(spec, domain=self.domain, extent=None)
        if self._given and not spec.node_types and "spec" not in self.options:
            extent = None if spec.extent is None else spec.extent.enlarged(self._given)
            return replace(spec, domain=spec.domain.widened(self._given), extent=extent)
        return spec
