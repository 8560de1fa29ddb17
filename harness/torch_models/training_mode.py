"""Finds out whether a model can be tried in training mode with the inputs that it is given.

Some models are for inference alone, and others want labels when they train. Neither is a fault,
so the laws about training are then left out, with the reason.

A ``Binding`` is a user's model, with the way to call it and the *traits* measured about it so far.
"""

import traceback
from dataclasses import replace

import torch

from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.nesting import Constant
from gnncheck.properties.engine.model import ModelError, OutsideDomain, Setup
from gnncheck.properties.engine.seeding import drew_at_random
from gnncheck.properties.engine.sharing import can_batch
from gnncheck.properties.engine.tolerance import has_changed
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.signature import parameters
from gnncheck.torch_models.torch_model import TorchModel


def left_out_arguments(binding: Binding) -> list[str]:
    """The names of the model's parameters that default to None, and are given no other value."""
    if binding.caller.call is not None:  # The user's own `call=` decides what is passed.
        return []
    spec = binding.caller.spec
    left_out = []
    for place, parameter in enumerate(parameters(binding.template.model)):
        given = spec.inputs.get(parameter.name)
        if given is None and place < spec.positional:  # It is passed, under another name.
            continue
        is_none = given is None or (isinstance(given, Constant) and given.value is None)
        if is_none and parameter.default is None:
            left_out.append(parameter.name)
    return left_out


def measure_training(binding: Binding) -> None:
    """Set the binding's traits ``cannot_train`` and ``trains_repeatably``.

    The reason why it cannot train, if any, is also added to ``binding.not_tried``, for the report.

    A model trains repeatably if, with dropout off, its outputs do not depend on the seed.
    """
    model = TorchModel(binding, Setup(precise=False, dropout=False, training=True))
    graphs = binding.probes[0]
    if can_batch(model, [*graphs, *graphs]):
        graphs = [*graphs, *graphs]  # A batch norm over per-graph outputs needs two graphs.

    obstacle = None
    repeats = False
    try:
        first = model.caller(model.own, graphs).arrays()
        is_random = drew_at_random(binding.caller.device)
        # A second call shows state that training updates, and a generator of the model's own.
        again = model.caller(model.own, graphs, seed=1).arrays()
        differs = any(has_changed(first[path], again[path], model.epsilon) for path in first)
        repeats = not is_random and not differs
    except OutsideDomain as error:
        obstacle = str(error)
    except ModelError as error:
        obstacle = _obstacle_behind(error, binding)

    if obstacle is not None:
        binding.not_tried.append(f"training mode, since {obstacle}")
    binding.traits = replace(binding.traits, cannot_train=obstacle, trains_repeatably=repeats)


def _obstacle_behind(error: ModelError, binding: Binding) -> str | None:
    """Why the model cannot be trained here. None if the error is a fault, for the laws to find."""
    if _is_refusal(error.__cause__):
        return f"it refuses to train: {error}"
    # A record, such as a Data or a dict, may lack a field that only training reads.
    inputs = binding.caller.spec.inputs.values()
    takes_record = any(not isinstance(each, Field | Constant) for each in inputs)
    may_lack_an_input = takes_record or bool(left_out_arguments(binding))
    if may_lack_an_input and _asks_for_more(error.__cause__):
        return f"it seems to need labels or other inputs to train: {error}"
    return None


def _is_refusal(error: BaseException | None) -> bool:
    """Whether the error says that the model is for inference, as ``assert not self.training``."""
    if isinstance(error, AssertionError):
        assertion = traceback.extract_tb(error.__traceback__)[-1].line or ""
        return "training" in assertion
    return isinstance(error, NotImplementedError)


def _asks_for_more(error: BaseException | None) -> bool:
    """Whether the error is of a kind that reading a missing input or field would raise."""
    if isinstance(error, AttributeError):
        return not isinstance(error.obj, torch.Tensor | torch.nn.Module)
    return isinstance(error, KeyError | AssertionError | ValueError) or "None" in str(error)
