"""Finds out whether a model can be tried in training mode with the inputs that it is given."""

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
    """Those that default to None and are given no value."""
    if binding.caller.call is not None:
        return []
    spec = binding.caller.spec
    left_out = []
    for place, parameter in enumerate(parameters(binding.template.model)):
        given = spec.inputs.get(parameter.name)
        if given is None and place < spec.positional:
            continue
        is_none = given is None or (isinstance(given, Constant) and given.value is None)
        if is_none and parameter.default is None:
            left_out.append(parameter.name)
    return left_out


def measure_training(binding: Binding) -> None:
    """Fill in the traits ``cannot_train`` and ``trains_repeatably``."""
    model = TorchModel(binding, Setup(precise=False, dropout=False, training=True))
    graphs, obstacle, repeats = binding.probes[0], None, False
    if can_batch(model, [*graphs, *graphs]):
        graphs = [*graphs, *graphs]  # Batch normalisation of graph outputs needs two.
    try:
        first = model.caller(model.own, graphs).arrays()
        repeats = not drew_at_random(binding.caller.device)
        for seed in (1, 2):
            again = model.caller(model.own, graphs, seed=seed).arrays()
            repeats &= not any(has_changed(first[p], again[p], model.epsilon) for p in first)
    except OutsideDomain as error:
        obstacle = str(error)
    except ModelError as error:
        takes_record = not all(
            isinstance(part, Field | Constant) for part in model.spec.inputs.values()
        )
        if _is_refusal(error.__cause__):
            obstacle = f"it refuses to train: {error}"
        elif (left_out_arguments(binding) or takes_record) and _asks_for_more(error.__cause__):
            obstacle = f"it seems to need labels or other inputs to train: {error}"
    if obstacle is not None:
        binding.not_tried.append(f"training mode, since {obstacle}")
    binding.traits = replace(binding.traits, cannot_train=obstacle, trains_repeatably=repeats)


def _is_refusal(error: BaseException | None) -> bool:
    """As from ``assert not self.training``, in a model that is meant for inference alone."""
    if isinstance(error, AssertionError):
        return "training" in (traceback.extract_tb(error.__traceback__)[-1].line or "")
    return isinstance(error, NotImplementedError)


def _asks_for_more(error: BaseException | None) -> bool:
    """Whether this is how code fails that reads an input which is absent."""
    if isinstance(error, AttributeError):
        return not isinstance(error.obj, torch.Tensor | torch.nn.Module)
    return isinstance(error, KeyError | AssertionError | ValueError) or "None" in str(error)
