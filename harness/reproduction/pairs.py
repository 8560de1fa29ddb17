"""The parts of a reproduction that two models need: their weights, gradients and dropout.

A reproduction is a script that shows a failure, and the functions here give lines of its code. The
script calls the two models ``model`` and ``other``. A ``Binding`` is what the check holds of one of
them, and its ``shared_weights`` says how the weights of the two correspond. ``WeightSharing`` is
the base class of those ways, and ``Mapped`` is the one that gives the model the other's weights.
"""

from collections.abc import Sequence

from gnncheck.compare import gradients
from gnncheck.compare.shared_weights import Mapped, StateCode, WeightSharing
from gnncheck.compare.state import has_plain_state, load_state, state_of
from gnncheck.instruments.dropout import DropoutRates
from gnncheck.properties.engine.weights import perturb, perturb_by_value, perturb_statistics
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reproduction.bridges import bridge_of
from gnncheck.reproduction.calls import CallWriter, copy_variable, module_code, output_code
from gnncheck.reproduction.errors import NoReproduction
from gnncheck.reproduction.quoting import import_of, source_of
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.torch_model import TorchModel


def _state_code(name: str, binding: Binding) -> StateCode:
    """The code that reads and loads the weights of the model in the script's variable ``name``.

    It uses torch's own state dict if that has every weight, as it does for a *bridge*, the torch
    module around another framework's model. Otherwise it goes through gnncheck's copy of the model.
    ``load`` is a template, whose ``{}`` is filled with a state dict.
    """
    module = module_code(name, binding)
    if has_plain_state(binding.template) or bridge_of(binding) is not None:
        return StateCode(
            module,
            read=f"{module}.state_dict(keep_vars=True)",
            load=f"{module}.load_state_dict({{}}, strict=False)",
            weights=f"{module}.parameters()",
        )
    copy = copy_variable(name)
    return StateCode(
        f"{copy}.root",
        read=f"state_of({copy})",
        load=f"load_state({copy}, {{}})",
        weights=f"{copy}.weights",
    )


def _both_states(model: TorchModel) -> tuple[StateCode, StateCode]:
    assert model.binding.other is not None
    return _state_code("model", model.binding), _state_code("other", model.binding.other)


def sharing_weights(model: TorchModel) -> list[str]:
    """Lines that give both models the weights that they had in the check."""
    shared = model.binding.shared_weights
    ran_as_given = not model.setup.paired
    if ran_as_given or not isinstance(shared, WeightSharing):
        return []
    lines = shared.lines(model.setup.perturbation_seed, *_both_states(model))
    return [*_defining_what_is_called(lines), *lines]


def _defining_what_is_called(lines: Sequence[str]) -> list[str]:
    """The imports and definitions of those helpers of ours that the lines call."""
    code = "\n".join(lines)
    quoted = (perturb, perturb_statistics, perturb_by_value)
    definitions = [source_of(each) for each in quoted if f"{each.__name__}(" in code]
    imports = [import_of(each) for each in (state_of, load_state) if f"{each.__name__}(" in code]
    return [*imports, *definitions]


def _writers(model: TorchModel) -> tuple[CallWriter, CallWriter]:
    other = model.other()
    assert isinstance(other, TorchModel)
    return CallWriter(model), CallWriter(other, "other")


def dropout_lines(model: TorchModel, graphs: Sequence[Graph]) -> list[str]:
    """Lines that assert that both models ask for dropout at the same rates."""
    lines = [source_of(DropoutRates)]
    for name, writer in zip(("first", "second"), _writers(model), strict=True):
        call = writer.inline_call(writer.callee, writer.model.caller, graphs)
        lines += [f"with DropoutRates() as {name}:", f"    {call}"]
    return [*lines, "assert first.rates == second.rates, (first.rates, second.rates)"]


def gradient_lines(model: TorchModel, graphs: Sequence[Graph], name: str) -> list[str]:
    """Lines that assert that both models give the same gradient for ``name``.

    ``name`` is that of an input, or else of one of the other model's weights.
    """
    lines = [source_of(gradients.loss_of)]
    is_input = any(field.name == name for field in model.spec.fields)
    if is_input:
        for variable, writer in zip(("expected", "actual"), _writers(model), strict=True):
            lines += _input_gradient_lines(writer, graphs, name, variable)
    else:
        for writer in _writers(model):
            call = writer.call_code(graphs)
            lines += [*call.assignments, call.call, f"{_loss_code(writer)}.backward()"]
        lines += _weight_gradient_lines(model, name)
    allowed = "1e-4 * max(expected.abs().max(), actual.abs().max())"
    return [*lines, f"assert abs(actual - expected).max() <= {allowed}, (expected, actual)"]


def _loss_code(writer: CallWriter) -> str:
    outputs = ", ".join(map(output_code, writer.model.spec.outputs))
    return f"loss_of({outputs})"


def _input_gradient_lines(
    writer: CallWriter, graphs: Sequence[Graph], name: str, variable: str
) -> list[str]:
    """Lines that call one model, and set ``variable`` to the sorted gradient of input ``name``.

    It is sorted since the two models may take that input in different layouts.
    """
    call = writer.call_code(graphs)
    tensor = call.code[_path_of(writer.model, name, call.differentiable)]
    gradient = f"torch.autograd.grad({_loss_code(writer)}, {tensor}, materialize_grads=True)[0]"
    return [
        *call.assignments,
        f"{tensor}.requires_grad_()",
        call.call,
        f"{variable} = {gradient}.flatten().sort().values",
    ]


def _path_of(model: TorchModel, name: str, differentiable: Sequence[str]) -> str:
    """The path, among the ``differentiable`` arguments, of the input called ``name``."""
    for path, part in model.spec.walk():
        if getattr(part, "name", None) == name and path in differentiable:
            return path
    raise NoReproduction(f"{name} is no tensor among the arguments")


def _weight_gradient_lines(model: TorchModel, name: str) -> list[str]:
    """Lines that set ``expected`` and ``actual`` to two gradients for the other's weight ``name``.

    They follow both backward passes. ``actual`` is the other's own gradient. The model's weights
    are ``weight_map`` of the other's, so the chain rule through that map gives ``expected``.
    """
    shared = model.binding.shared_weights
    assert isinstance(shared, Mapped)
    mine, theirs = _both_states(model)
    lines = [
        f"own, weight = {mine.read}, {theirs.read}[{name!r}]",
        f"mapped = weight_map({theirs.read})",
        # A tied weight has several names, and must count once.
        "reached = {id(own[n]): n for n in mapped if own[n].grad is not None}.values()",
        # The zero keeps `weight` in autograd's graph, even if the map never reads it.
        "total = 0 * weight.sum() + sum((mapped[n] * own[n].grad).sum() for n in reached)",
        "[expected] = torch.autograd.grad(total, weight)  # the model's, through the map",
        "actual = torch.zeros_like(weight) if weight.grad is None else weight.grad",
    ]
    is_map_defined = bool(sharing_weights(model))
    return [
        *_defining_what_is_called(lines),
        *([] if is_map_defined else [shared.definition()]),
        *lines,
    ]
