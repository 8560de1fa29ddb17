"""Examines whether a layer applies dropout to its output itself, after its last weight.

Autograd's graph is cut at each dropout. If the output then leads back to no weight, every weight
acts before a dropout.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gnncheck.grading.running.arguments import unpack_all
from gnncheck.grading.running.executor import Subject
from gnncheck.grading.running.measurements import flat_outputs, in_training
from gnncheck.instruments.dropout import DROPOUTS, DropoutRates, operation_name
from gnncheck.properties.engine.seeding import seeded
from gnncheck.torch_models.copies import autograd_leaves


def drops_its_output(subject: Subject) -> bool:
    """Whether the layer's output leads back to no weight, and to a dropout of its own size."""
    rates = DropoutRates()
    with seeded(0), in_training(subject.instance), torch.enable_grad(), rates, _CutAtDropout(rates):
        result = subject.invoke(subject.instance, unpack_all(subject.request.arguments))
        output = flat_outputs(result)
    leaves = autograd_leaves([output])
    if any(isinstance(leaf, nn.Parameter) for leaf in leaves):
        return False
    return any(leaf.numel() == output.numel() for leaf in leaves)


class _CutAtDropout(TorchFunctionMode):
    """Makes each dropout's result a new leaf of autograd's graph.

    Enter it inside ``rates``, which tells which calls drop anything.
    """

    def __init__(self, rates: DropoutRates) -> None:
        super().__init__()
        self._rates = rates

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._rates.rates.clear()  # Whatever it holds after the call then comes from this call.
        result = func(*args, **(kwargs or {}))
        drops_values = operation_name(func) in DROPOUTS and bool(self._rates.rates)
        if drops_values and result.requires_grad:
            leaf: Tensor = result.detach().requires_grad_()
            return leaf.clone()  # The layer may write into it, which a leaf forbids.
        return result
