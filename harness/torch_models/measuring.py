"""Calls a model a few times before any law is checked, to learn how it must be run.

It learns, for example, whether the model runs in float64, whether it has gradients, and how large
its outputs are. All of that is written into the model's ``Binding``, which its copies share. The
calls are on the binding's *probes*: graphs on which the model is already known to run.

An *epsilon* is the machine epsilon of the least precise floats that a call used. A *precise* run
converts the model to float64. A *widened* run also reads any float32 in its code as float64.
"""

import inspect
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from gnncheck.encode.results import Arrays, split
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.layouts import Pooled
from gnncheck.properties.engine.devices import CPU
from gnncheck.properties.engine.findings import attempt
from gnncheck.properties.engine.model import ModelError, OutsideDomain, Setup
from gnncheck.properties.engine.outputs import Output
from gnncheck.properties.engine.scales import Scale
from gnncheck.properties.engine.seeding import drew_at_random
from gnncheck.properties.engine.tolerance import (
    FLOAT32_EPSILON,
    FLOAT64_EPSILON,
    magnitude,
)
from gnncheck.reference.errors import InputError, listing
from gnncheck.torch_models.attributes import Attributes
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.bridge import Bridge
from gnncheck.torch_models.compiled import Compilations, has_compiled_code
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.default_dtype import needs_the_real_default
from gnncheck.torch_models.lines import LineCoverage
from gnncheck.torch_models.modes import CoarsestFloats
from gnncheck.torch_models.probing import has_own_reset
from gnncheck.torch_models.thresholds import thresholds
from gnncheck.torch_models.torch_model import TorchModel
from gnncheck.torch_models.training_mode import left_out_arguments, measure_training

#: The model with its own weights and its own dtype.
_AS_GIVEN = Setup(precise=False)
#: How many calls may trigger torch.compile: for the usual way to call the model, and for each other
#: form of the call, such as one with an optional argument.
_COMPILATIONS, _COMPILATIONS_OF_A_FORM = 5, 2
_ARGUMENTS_LISTED = 8


def measure(binding: Binding, returned: Sequence[Arrays]) -> None:
    """Fill in what the binding does not know yet. Each step relies on those before it.

    ``returned`` has what the model gave on each of the probes, when it was found to run on them.
    """
    _set_default_device_if_needed(binding)
    # The user's own `call` may keep state in the model, so each call then gets a new copy.
    model = TorchModel(binding, replace(_AS_GIVEN, isolated=binding.caller.call is not None))
    attributes = Attributes(model.own.root)
    output = _measure_first_call(binding, model)
    draws_at_random = drew_at_random(binding.caller.device)  # During that first call.

    has_gradients, backward_raises = _measure_gradients(binding, model)
    _spare_other_threads(binding)
    binding.precise_epsilon = _precise_epsilon(binding)
    _widen_if_needed(binding)

    template = binding.template
    has_own_call = binding.caller.call is not None
    binding.traits = replace(
        binding.traits,
        typical=max((magnitude(part.values) for part in output.values()), default=0.0),
        scales=_scales(binding, output, returned),
        thresholds=thresholds(template),
        draws_at_random=draws_at_random,
        # A bridge's attributes are ours, and each call sets one.
        changes_itself=attributes.have_changed() and not isinstance(template.root, Bridge),
        rounds_at_random=binding.caller.device != CPU,
        is_module=template.is_module,
        has_weights=bool(template.weights),
        has_gradients=has_gradients,
        is_forward=template.model is template.root and not has_own_call,
        has_reset=has_own_reset(template.root),
        backward_raises=backward_raises,
        can_perturb=any(weight.requires_grad for weight in template.weights),
        sees_batches=not has_own_call or _call_passes_batches(binding),
    )

    _switch_autograd_off_if_possible(binding, model)
    # A function has a training mode only through the modules that it uses.
    has_training_mode = template.is_module or any(template.root.children())
    if has_training_mode:
        measure_training(binding)


def _measure_first_call(binding: Binding, model: TorchModel) -> Output:
    """Note which floats and which kinds of operation the model uses, and give its output."""
    try:
        with CoarsestFloats() as seen:
            output = model(binding.probes[0])[0]
    except (ModelError, OutsideDomain) as error:
        device = binding.caller.device
        raise InputError(f"{binding.name} does not run on {device}: {error}") from error
    binding.solves = seen.saw_solver
    binding.differentiates = seen.saw_autograd
    of_weights = torch.finfo(binding.caller.floats).eps
    binding.own_epsilon = max(seen.epsilon, _epsilon_outside_torch(model.own), of_weights)
    return output


def _switch_autograd_off_if_possible(binding: Binding, model: TorchModel) -> None:
    """Make later calls without autograd, which is quicker, unless the model then raises."""
    without_autograd = replace(model.caller, grad=False)
    try:
        # On a new copy, since one that has been called may only repeat a cached output.
        without_autograd(model.copy().own, binding.probes[0])
    except (ModelError, OutsideDomain):
        return
    binding.caller = replace(binding.caller, grad=False)


def track_what_is_untried(binding: Binding) -> None:
    """Prepare to report what the check leaves untried.

    This notes the optional arguments that are never passed, and starts to record which lines run.
    """
    lines = LineCoverage(binding.template)
    never_passed = left_out_arguments(binding)
    for form in (binding, *binding.forms.values()):
        form.caller = replace(form.caller, lines=lines)
        never_passed = [name for name in never_passed if name in left_out_arguments(form)]
    if never_passed:
        names = listing(never_passed, _ARGUMENTS_LISTED)
        binding.not_tried.insert(0, f"the arguments {names}, which were left out")


def _measure_gradients(binding: Binding, model: TorchModel) -> tuple[bool, bool]:
    """Whether an output has a gradient, and whether a backward pass raises.

    It also notes in the binding if the inputs cannot be given gradients.
    """
    with suppress(ModelError, OutsideDomain):
        if model.gradients(binding.probes[0]):  # For most models, this one call answers both.
            return True, False
    has_gradients = _has_gradients(model)
    if not has_gradients:
        # The model may refuse inputs that require a gradient. Try again with the weights alone.
        binding.input_gradients = False
        has_gradients = _has_gradients(model)
    return has_gradients, _backward_raises(model)


def _backward_raises(model: TorchModel) -> bool:
    try:
        model.gradients(model.binding.probes[0])
    except (ModelError, OutsideDomain):
        return True
    return False


def _scales(binding: Binding, first: Output, returned: Sequence[Arrays]) -> dict[str, Scale]:
    """The usual scale of each output, from ``first`` and the outputs on two more probes."""
    spec = binding.caller.spec
    outputs = [first]
    for graphs, arrays in zip(binding.probes[1:3], returned[1:3], strict=True):
        with suppress(ModelError):  # An output has a wrong shape, which a law will report.
            outputs.append(split(spec.outputs, arrays, spec.batch(graphs)).outputs[0])
    return {path: Scale.of([output[path] for output in outputs]) for path in first}


def note_unread_outputs(binding: Binding, returned: Sequence[str]) -> None:
    """Say which of the returned tensors are not compared, or are compared only in part."""
    outputs = binding.caller.spec.outputs
    # An output such as "scores[*]" stands for one tensor for each graph of the call.
    places = range(len(binding.probes[0]))
    read = {path.replace("[*]", f"[{place}]") for path in outputs for place in places}
    binding.unread = [path for path in returned if path not in read]
    binding.traits = replace(binding.traits, has_unread_outputs=bool(binding.unread))

    # The batch vector that comes with pooled rows is not compared, but it is used to split them.
    owners = {field.layout.owner for field in outputs.values() if isinstance(field.layout, Pooled)}
    unused = [path for path in binding.unread if path not in owners]
    if unused:
        binding.not_tried.append(f"the outputs {listing(unused)}, which are not compared")
    for path, field in outputs.items():
        if field.rows == Level.UNKNOWN:
            note = f"the rows of {path} match no count, so only its sorted values are compared"
            binding.notes.append(note)


def run_compiled(binding: Binding) -> None:
    """From now on, let any compiled code in the model run."""
    if not has_compiled_code(binding.template.model, binding.template.root):
        return
    for form in (binding, *binding.forms.values()):
        allowed = _COMPILATIONS if form is binding else _COMPILATIONS_OF_A_FORM
        form.caller = replace(form.caller, compilations=Compilations(allowed, form.template.root))
        # Compile for ordinary graphs first. torch compiles separately for graphs with one node or
        # no edge, and those would otherwise use up the allowed compilations.
        model = TorchModel(form, _AS_GIVEN)
        for graphs in form.probes[:3]:
            attempt(partial(model, graphs))


def _set_default_device_if_needed(binding: Binding) -> None:
    """Make the GPU torch's default device for the calls, if the model raises otherwise.

    A model that calls ``torch.zeros(n)``, with no device, needs that.
    """
    device = binding.caller.device
    if device == CPU:
        return
    output = attempt(lambda: TorchModel(binding, _AS_GIVEN)(binding.probes[0]))[0]
    if isinstance(output, Exception):
        binding.caller = replace(binding.caller, as_default=True)
        binding.notes.append(f"it makes tensors with no device, so {device} was made the default")


def _has_gradients(model: TorchModel) -> bool:
    try:
        outputs, _ = model.differentiable_call(model.own, model.binding.probes[0])
    except (ModelError, OutsideDomain):
        return False
    return bool(outputs)


def _spare_other_threads(binding: Binding) -> None:
    """If the user has other threads, leave torch's default dtype alone where the model allows.

    A run in float64 would otherwise change the dtype for those threads too. This is decided once,
    so that every later call rounds in the same way as the calls that are measured here.
    """
    if threading.active_count() == 1 or torch.get_default_dtype() == torch.float64:
        return
    sparing = replace(binding.caller, spares_threads=True)
    precise = TorchModel(replace(binding, caller=sparing, precise_epsilon=FLOAT64_EPSILON))
    if not needs_the_real_default(partial(precise.caller, precise.own, binding.probes[0])):
        binding.caller = sparing


def _precise_epsilon(binding: Binding) -> float | None:
    """The epsilon of the coarsest floats in a run in float64, or None if that run raises."""
    # A transform may compute in float32 outside torch, where that cannot be seen.
    least = FLOAT64_EPSILON if binding.caller.transform is None else FLOAT32_EPSILON
    precise = TorchModel(replace(binding, precise_epsilon=least))
    try:
        copy = precise.own
        with CoarsestFloats() as seen:
            precise.caller(copy, binding.probes[0], before=seen.restart)
    except (ModelError, OutsideDomain):
        return None
    return max(seen.epsilon, _epsilon_outside_torch(copy), least)


def widest_epsilon(binding: Binding) -> float | None:
    """The epsilon of a widened run in float64, or None if that run raises."""
    widened = replace(binding.caller, widened=True, compilations=None, lines=None)
    return _precise_epsilon(replace(binding, caller=widened))


def _epsilon_outside_torch(copy: ModelCopy) -> float:
    """The machine epsilon that a bridged framework, such as JAX, saw in this copy's last call."""
    return copy.root.epsilon if isinstance(copy.root, Bridge) else 0.0


def _widen_if_needed(binding: Binding) -> None:
    """For a model of atoms, read any float32 that its code names as float64, if that helps.

    Potentials often name float32, in whose rounding small faults in the forces would hide.
    """
    space = binding.caller.spec.schema.space
    if space is None or space.atoms is None or binding.precise_epsilon == FLOAT64_EPSILON:
        return
    widened = replace(binding.caller, widened=True)
    if _precise_epsilon(replace(binding, caller=widened)) == FLOAT64_EPSILON:
        binding.caller = widened
        binding.precise_epsilon = FLOAT64_EPSILON


def _call_passes_batches(binding: Binding) -> bool:
    """Whether the user's ``call`` hands several graphs at once to the model, or to any layer."""
    for_one = _count_module_calls(binding, num_graphs=1)
    for_three = _count_module_calls(binding, num_graphs=3)
    if not for_one:  # Nothing could be counted.
        return True
    # If `call` loops over the graphs, it calls every module three times as often for three graphs.
    return any(for_three[name] < 3 * count for name, count in for_one.items())


def _count_module_calls(binding: Binding, num_graphs: int) -> Counter[str]:
    """How often the model and each submodule are called for this many graphs, by module name."""
    model = TorchModel(binding, _AS_GIVEN)
    counts: Counter[str] = Counter()

    def count(name: str, *hook_arguments: Any) -> None:
        counts[name] += 1

    for name, module in model.own.root.named_modules():
        if not isinstance(module, torch.jit.ScriptModule):  # These take no hooks.
            module.register_forward_pre_hook(partial(count, name))

    function = model.own.model
    if inspect.isfunction(function):  # It takes no hooks either, but can be wrapped.

        def counted(*arguments: Any, **keywords: Any) -> Any:
            count("")
            return function(*arguments, **keywords)

        model.own.model = counted

    with suppress(ModelError, OutsideDomain):
        model([binding.traits.probe] * num_graphs)
    return counts
