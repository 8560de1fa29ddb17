"""Writes each kind of ``Assertion`` as lines of torch for a reproduction script.

The lines assume that ``preparation.py`` has set up the model above them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, singledispatchmethod

from gnncheck.generators.spec.layouts import Padded
from gnncheck.properties.engine import assertions
from gnncheck.properties.engine.failure import CallCode
from gnncheck.properties.engine.findings import Finding, error_of
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import ShapeError
from gnncheck.properties.engine.tolerance import finite_difference_gap, step_size
from gnncheck.properties.engine.weights import Direction, randomise
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reproduction.calls import CallWriter, copy_variable, output_code
from gnncheck.reproduction.comparisons import comparison_lines, shape_assertion
from gnncheck.reproduction.errors import NoReproduction
from gnncheck.reproduction.pairs import dropout_lines, gradient_lines
from gnncheck.reproduction.quoting import source_of
from gnncheck.torch_models.torch_model import TorchModel

_DEFINING_LOSS = [
    "def loss(*outputs):  # with uneven weights: a plain sum has no gradient after a softmax",
    "    outputs = [out.flatten() for out in outputs if out.requires_grad]",
    "    return sum((out * torch.arange(len(out)).to(out).cos()).sum() for out in outputs)",
]


@dataclass
class AssertionWriter:
    """Writes assertions about one failure. ``finding`` is about the graph ``graphs[place]``."""

    model: TorchModel
    law: Law
    graphs: Sequence[Graph]
    finding: Finding
    place: int

    @singledispatchmethod
    def lines(self, assertion: assertions.Assertion) -> list[str]:
        """Lines that end in an error if the assertion is false."""
        raise NoReproduction(f"{type(assertion).__name__} is no known kind of assertion")

    # Values

    @lines.register
    def _outputs_agree(self, assertion: assertions.OutputsAgree) -> list[str]:
        return comparison_lines(self.model, self.law, self.graphs, self.place)

    @lines.register
    def _gradients_agree(self, assertion: assertions.GradientsAgree) -> list[str]:
        return gradient_lines(self.model, self.graphs, assertion.name)

    @lines.register
    def _dropout_agrees(self, assertion: assertions.DropoutAgrees) -> list[str]:
        return dropout_lines(self.model, self.graphs)

    @lines.register
    def _runs(self, assertion: assertions.Runs) -> list[str]:
        lines = self._calling(self._values_writer.call_code(self.graphs))
        error = error_of(self.finding)
        if isinstance(error, ShapeError):
            lines.append(shape_assertion(error))
        return lines

    @lines.register
    def _output_is_finite(self, assertion: assertions.OutputIsFinite) -> list[str]:
        output = self._values_writer.as_tensor(output_code(assertion.path))
        lines = self._calling(self._values_writer.call_code(self.graphs))
        if assertion.is_masked:  # Its infinities are intended.
            return [*lines, f"assert not {output}.isnan().any()"]
        return [*lines, f"assert {output}.isfinite().all()"]

    @lines.register
    def _does_not_jump(self, assertion: assertions.DoesNotJump) -> list[str]:
        return [
            *self._calling_on(assertion.before),
            f"before = {self._entry(assertion.entry)}",
            *self._calling_on(assertion.after),
            f"after = {self._entry(assertion.entry)}",
            f"assert abs(after - before) <= {assertion.allowed_gap:.1g}, (before, after)",
        ]

    @lines.register
    def _entry_is_slope(self, assertion: assertions.EntryIsSlope) -> list[str]:
        energy = f"{self._output(assertion.energy)}.sum().item()"
        return [
            *self._calling_on(assertion.ahead),
            f"ahead = {energy}",
            *self._calling_on(assertion.behind),
            f"behind = {energy}",
            *self._calling_on(assertion.graph),
            f"expected = {assertion.factor:.8g} * (ahead - behind)  # {assertion.meaning}",
            f"actual = {self._entry(assertion.entry)}",
            f"assert abs(actual - expected) <= {assertion.allowed_gap:.1g}, (expected, actual)",
        ]

    @lines.register
    def _graphs_differ(self, assertion: assertions.GraphsDiffer) -> list[str]:
        parts = []
        for path in assertion.paths:
            values = f"{self._output(path)}.flatten()"
            parts.append(f"{values}.sort().values" if path in assertion.unordered else values)
        return self._differing_between_graphs(parts, assertion.least_share)

    @lines.register
    def _first_nodes_differ(self, assertion: assertions.FirstNodesDiffer) -> list[str]:
        parts = []
        for path, width in assertion.widths.items():
            field, output = self.model.spec.outputs[path], self._output(path)
            if field.is_blocked:  # All nodes' first values come first, and then all their second.
                raise NoReproduction(f"a node's values are not side by side in {path}")
            if field.axes:  # Move the axes of nodes to the front, so that node 0's values lead.
                output += f".movedim({field.axes}, {tuple(range(len(field.axes)))})"
            parts.append(f"{output}.flatten()[:{width}]")
        return self._differing_between_graphs(parts, assertion.least_share)

    def _differing_between_graphs(self, parts: Sequence[str], least_share: float) -> list[str]:
        """Lines that assert that the two graphs give different values for these expressions."""
        joined = f"torch.cat([{', '.join(parts)}]).double()"
        first, second = self.graphs
        return [
            *self._calling_on(first),
            f"first = {joined}",
            *self._calling_on(second),
            f"second = {joined}",
            f"assert abs(first - second).max() > {least_share:.0e} * abs(first).max(), first",
        ]

    # Inputs

    @lines.register
    def _input_is_unchanged(self, assertion: assertions.InputIsUnchanged) -> list[str]:
        code = self._failing_call
        return [
            *code.assignments,
            f"given = {code.code[assertion.path]}",
            "before = given.clone()",
            *self._seeded(code.call),
            "assert given.is_sparse or given.untyped_storage().nbytes(), 'its memory was freed'",
            "assert torch.equal(given.to_dense(), before.to_dense()), (before, given)",
        ]

    @lines.register
    def _input_matters(self, assertion: assertions.InputMatters) -> list[str]:
        rows = "" if assertion.nodes is None else self._rows_of(assertion.nodes)
        outputs = self._all_outputs(f"{rows}.clone()")
        return [
            *self._calling(self._failing_call),
            f"before = [{outputs}]",
            *self._calling_on(assertion.changed),
            f"assert not all(map(torch.allclose, before, [{outputs}]))",
        ]

    def _rows_of(self, nodes: Sequence[int]) -> str:
        """The index that picks these nodes from each output."""
        fields = self.model.spec.outputs.values()
        if self.model.spec.node_types or any(field.axes or field.is_flat for field in fields):
            raise NoReproduction("the nodes' numbers are not their rows in the output")
        has_batch_axis = any(isinstance(field.layout, Padded) for field in fields)
        return f"[0, {list(nodes)}]" if has_batch_axis else f"[{list(nodes)}]"

    # Weights

    @lines.register
    def _weight_matters(self, assertion: assertions.WeightMatters) -> list[str]:
        outputs = self._all_outputs(".clone()")
        return [
            *source_of(randomise).splitlines(),
            *self._calling(self._failing_call),
            f"before = [{outputs}]",
            # `columns` is code such as "[:, 4:8]", or empty for the whole weight.
            f"weight = {self._weight(assertion.name)}.data{assertion.columns}",
            "randomise([weight], seed=0)",
            *self._calling(self._failing_call),
            f"assert not all(map(torch.allclose, before, [{outputs}]))",
        ]

    @lines.register
    def _weight_is_registered(self, assertion: assertions.WeightIsRegistered) -> list[str]:
        module = self._writer.module
        return [
            f"weight = {module}.{assertion.attribute}",
            f"assert any(weight is parameter for parameter in {module}.parameters())",
        ]

    @lines.register
    def _reset_replaces(self, assertion: assertions.ResetReplaces) -> list[str]:
        resetting = f"{self._writer.module}.reset_parameters()"
        if not assertion.name:  # No weight is named if the reset itself raises.
            return [resetting]
        weight = f"{self._writer.module}.state_dict()[{assertion.name!r}]"
        # 7 is a value that no usual initialisation gives.
        return [f"{weight}.fill_(7)", resetting, f"assert not ({weight} == 7).any()"]

    # Gradients

    @lines.register
    def _gradients_are_finite(self, assertion: assertions.GradientsAreFinite) -> list[str]:
        return [
            *_DEFINING_LOSS,
            *self._failing_call.assignments,
            f"sources = {self._sources(assertion.inputs)}",
            "for source in sources:",
            "    source.grad = None",
            *self._seeded(self._failing_call.call),
            f"loss({self._all_outputs()}).backward()",
            "assert all(source.grad is None or source.grad.isfinite().all() for source in sources)",
        ]

    @lines.register
    def _weight_gets_gradient(self, assertion: assertions.WeightGetsGradient) -> list[str]:
        return [
            *self._calling(self._failing_call),
            f"weight = {self._weight(assertion.name)}",
            f"loss = sum(out.sum() for out in [{self._all_outputs()}])",
            "assert loss.requires_grad",
            "assert torch.autograd.grad(loss, weight, allow_unused=True)[0] is not None",
        ]

    @lines.register
    def _gradient_is_slope(self, assertion: assertions.GradientIsSlope) -> list[str]:
        step = step_size(self.model.epsilon)
        allowed_share = finite_difference_gap(step)
        return [
            *source_of(Direction).splitlines(),
            *_DEFINING_LOSS,
            *self._failing_call.assignments,
            f"sources = {self._sources()}",
            "noise = torch.Generator().manual_seed(0)",
            f"steps = [Direction.random(source, noise).times({step:.0e}) for source in sources]",
            "def loss_after_moving(times):",
            "    for source, step in zip(sources, steps):",
            "        step.times(times).move(source)",
            *(f"    {line}" for line in self._seeded(self._failing_call.call)),
            f"    return loss({self._all_outputs()})",
            "slopes = torch.autograd.grad(loss_after_moving(0), sources, materialize_grads=True)",
            "expected = sum(step.dot(slope) for slope, step in zip(slopes, steps))",
            # Moves add up, so these two losses are at +1 step and at -1 step.
            "ahead, behind = loss_after_moving(1), loss_after_moving(-2)",
            "actual = (ahead - behind) / 2",
            f"assert abs(actual - expected) <= {allowed_share:.0e} * abs(expected), "
            "(expected, actual)",
        ]

    def _sources(self, inputs: Sequence[str] | None = None) -> str:
        """Code for the tensors whose gradients count: these inputs, or all inputs and weights."""
        paths = self._failing_call.differentiable if inputs is None else inputs
        if not set(paths) <= self._failing_call.code.keys():
            raise NoReproduction("the input is not among the call's arguments")
        sources = [f"{self._failing_call.code[path]}.requires_grad_()" for path in paths]

        template = self.model.binding.template
        if inputs is None and template.weights:
            weights = f"{self._writer.module}.parameters()"
            if not template.is_module:
                weights = f"{copy_variable('model')}.weights"
            sources.insert(0, f"*(weight for weight in {weights} if weight.requires_grad)")
        return f"[{', '.join(sources)}]"

    # Pieces that several share

    @cached_property
    def _writer(self) -> CallWriter:
        return CallWriter(self.model)

    @cached_property
    def _values_writer(self) -> CallWriter:
        """For assertions about values alone, which need no torch wrapper around a JAX model."""
        return CallWriter(self.model, values_only=True)

    @cached_property
    def _failing_call(self) -> CallCode:
        """The call on the failure's graphs."""
        return self._writer.call_code(self.graphs)

    def _calling_on(self, graph: Graph) -> list[str]:
        return self._calling(self._writer.call_code([graph]))

    def _calling(self, code: CallCode) -> list[str]:
        """Lines that build the arguments and make the call, whose result is ``out0``."""
        return [*code.assignments, *self._seeded(code.call)]

    def _seeded(self, call: str) -> list[str]:
        return [self._writer.seeding(), call] if self._writer.may_be_random else [call]

    def _output(self, path: str) -> str:
        return self._writer.as_tensor(output_code(path))

    def _all_outputs(self, suffix: str = "") -> str:
        """Code that lists the latest call's outputs, each followed by the code in ``suffix``."""
        return ", ".join(self._output(path) + suffix for path in self.model.spec.outputs)

    def _entry(self, entry: assertions.OutputEntry) -> str:
        return f"{self._output(entry.path)}.flatten()[{entry.index}].item()"

    def _weight(self, name: str) -> str:
        return f"{self._writer.module}.get_parameter({name!r})"
