"""Writes what surrounds a script's assertion, so that the model runs as it did in the check.

The *script* reproduces a failure, and its *body* makes the calls and the assertion. It names the
user's model ``model``, and a second one that is compared with it ``other``. The functions here
return lines of code.

Three things stand for a model here. ``checked`` is the check's ``TorchModel``, which says how the
failing calls ran, for both models if there are two. A ``binding`` is what the check knows of one
of them, and its ``original`` is the user's own object.

A binding's *template* is the check's deep copy of the user's model. A *bridge* is a torch module
around a model of another framework, whose *held* arguments are the same in every call.
"""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch import nn

from gnncheck.instruments.dropout import WithoutDropout
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.engine.tolerance import has_changed
from gnncheck.properties.engine.weights import perturb
from gnncheck.reproduction.bridges import BRIDGED, bridge_of, defining_held, wrapping_in_bridge
from gnncheck.reproduction.calls import FIXED_GRAPH, CallWriter, copy_variable, module_code
from gnncheck.reproduction.pairs import sharing_weights
from gnncheck.reproduction.quoting import import_of, source_of
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.calculators import wrapping_code
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.exported import as_model
from gnncheck.torch_models.modes import WidenedFloats
from gnncheck.torch_models.torch_model import TorchModel

_WHY_NOISE = "# the given weights hide the fault"


def bindings_by_name(checked: TorchModel) -> dict[str, Binding]:
    """The one or two models of a script."""
    if checked.binding.other is None:
        return {"model": checked.binding}
    return {"model": checked.binding, "other": checked.binding.other}


def prepared(
    checked: TorchModel, body: Sequence[str], given: Mapping[str, Any], needs_autograd: bool
) -> list[str]:
    """The ``body`` of a script, after lines that give each model its dtype, mode and weights.

    ``given`` has the user's own models by name.
    """
    code = "\n".join(body)
    sharing = sharing_weights(checked)
    all_code = "\n".join([*sharing, code])
    bindings = bindings_by_name(checked)
    bridges = [bridge for bridge in map(bridge_of, bindings.values()) if bridge is not None]
    lines = []
    for name in bindings:
        if as_model(given[name]) is not given[name]:  # An exported program, or its file.
            lines += [import_of(as_model), f"{name} = as_model({name})"]
    if checked.caller.fixed_graph is not None:
        lines += checked.caller.fixed_graph.definition(FIXED_GRAPH)
    if bridges:
        lines += defining_held(bridges[0])  # Two models are given the same example.
        if BRIDGED not in code:  # The body calls the model natively, as it is.
            return [*lines, code]

    for name, binding in bindings.items():
        if (bridge := bridge_of(binding)) is not None:
            lines += wrapping_in_bridge(name, bridge)
    if checked.caller.precise:
        lines.append("torch.set_default_dtype(torch.float64)")
    for name, binding in bindings.items():
        lines += _preparing_model(name, binding, checked, given[name], all_code)
    return [*lines, *sharing, *_in_contexts(checked, code, needs_autograd)]


def _preparing_model(
    name: str, binding: Binding, checked: TorchModel, original: Any, later_code: str
) -> list[str]:
    """Lines that give the model called ``name`` the dtype, mode and weights of the check.

    ``original`` is the user's own object, and ``later_code`` is the rest of the script.
    """
    template = binding.template
    compares_two_models = checked.setup.paired
    if compares_two_models:  # `sharing_weights` adds the noise to both, so none is added here.
        checked = checked.copy(replace(checked.setup, perturbation_seed=0))
    # A function has no `parameters()`. Code that needs its weights, to share them or to take their
    # gradients, gets them from a variable that holds a copy. That variable must then be defined.
    script_uses_the_copy = copy_variable(name) in later_code
    if script_uses_the_copy or _needs_deep_copy(binding, checked, original):
        preparing = _preparing_copy(name, checked)
    elif template.is_module:
        preparing = _preparing_module(name, binding, checked, original)
    else:
        preparing = []
    # A calculator of the ASE library is first wrapped in a function. No other model needs that.
    wrapping = wrapping_code(template.model, name)
    return [*wrapping, *preparing]


def _needs_deep_copy(binding: Binding, checked: TorchModel, original: Any) -> bool:
    """Whether the check changed a tensor or a mode that ``model.double().eval()`` cannot reach.

    That happens for a module's unregistered tensors, and for the modules that a function uses.
    """
    template = binding.template
    changes_tensors = bool(checked.caller.precise or checked.setup.perturbation_seed)
    if template.is_module:
        registered = {id(each) for each in (*template.root.parameters(), *template.root.buffers())}
        unregistered = [tensor for tensor in template.tensors if id(tensor) not in registered]
        return changes_tensors and any(tensor.is_floating_point() for tensor in unregistered)

    if template.tensors and (changes_tensors or _needs_moving(checked)):
        return True
    uses_modules = bool(list(template.root.children()))
    return uses_modules and (_is_training(checked) or _mode_matters(binding, original))


def _mode_matters(binding: Binding, original: Any) -> bool:
    """Whether the function's outputs change when the modules that it uses are put in eval mode."""
    probe = binding.probes[0]
    try:
        as_given = binding.caller(ModelCopy.of(original), probe).arrays()
        as_checked = binding.caller(binding.template.copy(), probe).arrays()
    except (ModelError, OutsideDomain):
        return True
    if as_given.keys() != as_checked.keys():
        return True
    epsilon = binding.own_epsilon
    return any(has_changed(as_given[path], as_checked[path], epsilon) for path in as_given)


def _preparing_module(name: str, binding: Binding, checked: TorchModel, original: Any) -> list[str]:
    """Lines that change the user's module in place, as in ``model.double().eval()``."""
    module = module_code(name, binding)
    calls = ""
    if _needs_moving(checked):
        calls += f".to('{checked.caller.device}')"
    if checked.caller.precise:
        calls += ".double()"
    calls += ".train()" if _is_training(checked) else ".eval()"
    lines = [module + calls]
    # Weights must exist before the script adds noise to them, or shares them between two models.
    if checked.setup.perturbation_seed or checked.setup.paired:
        lines += _sizing_lazy_layers(name, binding, checked, original)
    if seed := checked.setup.perturbation_seed:
        lines.append(source_of(perturb))
        lines.append(f"perturb({module}.parameters(), {seed}, {module}.modules())  {_WHY_NOISE}")
    return lines


def _sizing_lazy_layers(
    name: str, binding: Binding, checked: TorchModel, original: Any
) -> list[str]:
    """Lines that call the model once if it has lazy layers, so that their weights exist."""
    if not _has_lazy_weights(original):
        return []
    writer = CallWriter(TorchModel(binding, checked.setup), name)
    call = writer.inline_call(writer.callee, writer.model.caller, binding.probes[0])
    return [writer.seeding(), f"{call}  # gives the lazy layers their weights"]


def _has_lazy_weights(original: Any) -> bool:
    owner = getattr(original, "__self__", original)
    if not isinstance(owner, nn.Module):
        return False
    return any(nn.parameter.is_lazy(weight) for weight in owner.parameters())


def _preparing_copy(name: str, checked: TorchModel) -> list[str]:
    """Lines that replace the model by a ``ModelCopy``, prepared as the check's own copy was."""
    copy = copy_variable(name)
    lines = [
        import_of(ModelCopy),
        f"{copy} = ModelCopy.of({name})  # with every module and tensor that it uses",
        f"{copy}.set_mode(training={_is_training(checked)})",
    ]
    if checked.caller.precise or _needs_moving(checked):
        dtype = "torch.float64" if checked.caller.precise else None
        lines.append(f"{copy}.convert(torch.device('{checked.caller.device}'), {dtype})")
    if seed := checked.setup.perturbation_seed:
        lines.append(f"{copy}.perturb({seed})  {_WHY_NOISE}")
    return [*lines, f"{name} = {copy}.model"]


def _is_training(checked: TorchModel) -> bool:
    return checked.traits.training or checked.setup.training


def _needs_moving(checked: TorchModel) -> bool:
    """Whether the script, or the model that it is given, may be on a GPU."""
    # A check on a GPU tries each call on the CPU first, and the script may be for that trial.
    was_checked_on_a_gpu = checked.binding.tries_cpu_first
    return checked.caller.device.type != "cpu" or was_checked_on_a_gpu


def _in_contexts(checked: TorchModel, body: str, needs_autograd: bool) -> list[str]:
    """The body, inside the context managers that the check's calls ran under."""
    caller = checked.caller
    definitions, contexts = [], []
    # Without weights, autograd has nothing to record, and the script can do without no_grad().
    if checked.traits.has_weights and not caller.grad and not needs_autograd:
        contexts.append("torch.no_grad()")
    if caller.as_default:  # The check made its device torch's default.
        contexts.append(f"torch.device('{caller.device}')")
    if caller.precise and caller.widened:  # The check made the model's `x.float()` give float64.
        definitions.append(source_of(WidenedFloats))
        contexts.append("WidenedFloats()")
    if not caller.dropout:
        definitions.append(source_of(WithoutDropout))
        contexts.append("WithoutDropout()")

    if not contexts:
        return [body]
    return [*definitions, f"with {', '.join(contexts)}:", textwrap.indent(body, "    ")]
