"""Measures a model's traits: which precisions and grad modes it runs in, and what it returns."""

import inspect
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch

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

_AS_GIVEN = Setup(precise=False)
#: In how many calls a model may be compiled: as it is first called, and with an optional argument.
_COMPILATIONS, _COMPILATIONS_OF_A_FORM = 5, 2


def measure(binding: Binding) -> None:
    """Fill in what the binding does not know yet."""
    _settle_default_device(binding)
    own = TorchModel(binding, replace(_AS_GIVEN, isolated=binding.caller.call is not None))
    device, probe = binding.caller.device, binding.probes[0]
    try:
        with CoarsestFloats() as seen:
            output = own(probe)[0]
    except (ModelError, OutsideDomain) as error:
        raise InputError(f"{binding.name} does not run on {device}: {error}") from error
    binding.solves, binding.differentiates = seen.saw_solver, seen.saw_autograd
    of_weights = torch.finfo(binding.caller.floats).eps
    binding.own_epsilon = max(seen.epsilon, _epsilon_outside_torch(own.own), of_weights)
    draws_at_random = drew_at_random(device)
    if not _differentiates(own):
        binding.input_gradients = False
    _spare_other_threads(binding)
    binding.precise_epsilon = _precise_epsilon(binding)
    _widen_if_needed(binding)
    binding.traits = replace(
        binding.traits,
        typical=max((magnitude(part.values) for part in output.values()), default=0.0),
        scales=_scales(own, output),
        thresholds=thresholds(binding.template),
        draws_at_random=draws_at_random,
        rounds_at_random=device != CPU,
        is_module=binding.template.is_module,
        has_weights=bool(binding.template.weights),
        has_gradients=binding.input_gradients or _differentiates(own),
        is_forward=binding.template.model is binding.template.root and not binding.caller.call,
        has_reset=has_own_reset(binding.template.root),
        backward_raises=_backward_raises(own),
        can_perturb=any(weight.requires_grad for weight in binding.template.weights),
        sees_batches=binding.caller.call is None or _call_passes_batches(binding),
    )
    with suppress(ModelError, OutsideDomain):  # If it raises, it differentiates inside forward().
        # On a new copy, since one that has answered may only repeat its answer.
        replace(own.caller, grad=False)(own.copy().own, probe)
        binding.caller = replace(binding.caller, grad=False)
    if any(binding.template.root.children()) or binding.template.is_module:
        measure_training(binding)


def watch_for_gaps(binding: Binding) -> None:
    """Note the arguments that no form of the call passes, and start to trace the user's lines."""
    every, lines = [binding, *binding.forms.values()], LineCoverage(binding.template)
    left_out = left_out_arguments(binding)
    for each in every:
        each.caller = replace(each.caller, lines=lines)
        left_out = [name for name in left_out if name in left_out_arguments(each)]
    if left_out:
        binding.not_tried.insert(0, f"the arguments {listing(left_out, 8)}, which were left out")


def _backward_raises(model: TorchModel) -> bool:
    try:
        model.gradients(model.binding.probes[0])
    except (ModelError, OutsideDomain):
        return True
    return False


def _scales(model: TorchModel, first: Output) -> dict[str, Scale]:
    answers = [attempt(partial(model, graphs))[0] for graphs in model.binding.probes[1:3]]
    outputs = [first, *(answer for answer in answers if not isinstance(answer, Exception))]
    return {path: Scale.of([output[path] for output in outputs]) for path in first}


def note_unread_outputs(binding: Binding, returned: Sequence[str]) -> None:
    """Say what is returned and not compared, or compared only in part."""
    outputs = binding.caller.spec.outputs
    read = {
        path.replace("[*]", f"[{i}]") for path in outputs for i in range(len(binding.probes[0]))
    }
    binding.unread = [path for path in returned if path not in read]
    binding.traits = replace(binding.traits, has_unread_outputs=bool(binding.unread))
    owners = {field.layout.owner for field in outputs.values() if isinstance(field.layout, Pooled)}
    if unread := [path for path in binding.unread if path not in owners]:
        binding.not_tried.append(f"the outputs {listing(unread)}, which are not compared")
    binding.notes += [
        f"the rows of {path} match no count, so only its sorted values are compared"
        for path, field in outputs.items()
        if field.rows == Level.UNKNOWN
    ]


def pair_up(first: Binding, second: Binding) -> None:
    """Make ``second`` the model that ``first`` should agree with."""
    mine, theirs = first.caller.spec, second.caller.spec
    probe = first.traits.probe
    has_arrays = all(each.name in probe.arrays(each.rows) for each in theirs.schema.arrays)
    if (
        list(mine.outputs) != list(theirs.outputs)
        or not has_arrays
        or not theirs.schema.describes(probe)
    ):
        raise InputError(
            f"cannot compare {first.name} with {second.name}: one has {first.describe()}, and the "
            f"other {second.describe()}. Wrap one in a function with the other's signature"
        )
    first.other = second
    for name, form in list(first.forms.items()):
        try:
            pair_up(form, second.forms[name])
        except (KeyError, InputError):
            del first.forms[name]
            first.not_tried.append(f"calls {name}, which only {first.name} accepts")
    # A rewrite may fold weights in float32, so agreement can be no closer than that allows.
    first.precise_epsilon = second.precise_epsilon = None
    first.own_epsilon = max(first.own_epsilon, second.own_epsilon)
    first.traits = replace(
        first.traits,
        has_other=True,
        rounds_at_random=first.traits.rounds_at_random or second.traits.rounds_at_random,
        # Otherwise the same noise would mean different things to the two.
        can_perturb=first.traits.can_perturb
        and _same_weights(first.template.copy(), second.template.copy()),
    )


def run_compiled(binding: Binding) -> None:
    """From now on, let any compiled code in the model run."""
    if not has_compiled_code(binding.template.model, binding.template.root):
        return
    for form in (binding, *binding.forms.values()):
        allowed = _COMPILATIONS if form is binding else _COMPILATIONS_OF_A_FORM
        form.caller = replace(form.caller, compilations=Compilations(allowed, form.template.root))
        # Usual graphs come first, or the special code for one node or no edge would use them up.
        model = TorchModel(form, _AS_GIVEN)
        for graphs in form.probes[:3]:
            attempt(partial(model, graphs))


def _same_weights(first: ModelCopy, second: ModelCopy) -> bool:
    """Equal values could be chance, as with zero biases in another order, so names count too."""
    mine, theirs = (list(copy.root.named_parameters()) for copy in (first, second))
    return len(first.weights) == len(mine) == len(theirs) == len(second.weights) and all(
        (a.endswith(b) or b.endswith(a))
        and x.requires_grad == y.requires_grad
        and torch.equal(x.cpu(), y.cpu())
        for (a, x), (b, y) in zip(mine, theirs, strict=True)
    )


def _settle_default_device(binding: Binding) -> None:
    device = binding.caller.device
    if device == CPU:
        return
    answer = attempt(lambda: TorchModel(binding, _AS_GIVEN)(binding.probes[0]))[0]
    if isinstance(answer, Exception):
        binding.caller = replace(binding.caller, as_default=True)
        binding.notes.append(f"it makes tensors with no device, so {device} was made the default")


def _differentiates(model: TorchModel) -> bool:
    try:
        return bool(model.differentiable_call(model.own, model.binding.probes[0])[0])
    except (ModelError, OutsideDomain):
        return False


def _spare_other_threads(binding: Binding) -> None:
    """Decided once, so that all calls round as the one that is measured does."""
    if threading.active_count() == 1:
        return
    sparing = replace(binding.caller, spares_threads=True)
    precise = TorchModel(replace(binding, caller=sparing, precise_epsilon=FLOAT64_EPSILON))
    if not needs_the_real_default(partial(precise.caller, precise.own, binding.probes[0])):
        binding.caller = sparing


def _precise_epsilon(binding: Binding) -> float | None:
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


def _epsilon_outside_torch(copy: ModelCopy) -> float:
    """Of the coarsest floats that another framework computed in during this copy's last call."""
    return copy.root.epsilon if isinstance(copy.root, Bridge) else 0.0


def _widen_if_needed(binding: Binding) -> None:
    """Potentials often name float32 in their code, where small faults in the forces would hide."""
    space = binding.caller.spec.schema.space
    if space is None or space.atoms is None or binding.precise_epsilon == FLOAT64_EPSILON:
        return
    widened = replace(binding.caller, widened=True)
    if _precise_epsilon(replace(binding, caller=widened)) == FLOAT64_EPSILON:
        binding.caller, binding.precise_epsilon = widened, FLOAT64_EPSILON


def _call_passes_batches(binding: Binding) -> bool:
    """Whether the user's ``call`` hands several graphs at once to the model, or to any layer."""
    one, three = (_entries(binding, graphs) for graphs in (1, 3))
    return not one or any(three[name] < 3 * count for name, count in one.items())


def _entries(binding: Binding, graphs: int) -> Counter[str]:
    """How often one call enters the model and each of its submodules."""
    model, entered = TorchModel(binding, _AS_GIVEN), Counter[str]()
    for name, module in model.own.root.named_modules():
        if not isinstance(module, torch.jit.ScriptModule):
            module.register_forward_pre_hook(lambda *_, name=name: entered.update([name]))
    if inspect.isfunction(function := model.own.model):

        def counted(*arguments: Any, **keywords: Any) -> Any:
            entered.update([""])
            return function(*arguments, **keywords)

        model.own.model = counted
    with suppress(ModelError, OutsideDomain):
        model([binding.traits.probe] * graphs)
    return entered
