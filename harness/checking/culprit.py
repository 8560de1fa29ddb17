"""Finds the *culprit* of a failure: the innermost submodule at fault, and the user's line.

Each function runs the model once more while it watches the operations, and looks for one kind
of fault, such as the first NaN or the first write to an argument.

``model.own`` is the private copy that is run, and its ``root`` is the outermost module. A
``Recorder`` shows each tensor operation to a function. A label that it *marks* on a tensor is among
the *sources* of all that is computed from that tensor. An empty ``Culprit()`` means none was found.
"""

import re
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gnncheck.containers import tensors
from gnncheck.instruments.history import History, Step, StepKey
from gnncheck.instruments.locations import (
    Location,
    StackFrame,
    current_location,
    module_names,
    own_line,
    short_source,
    since_entering,
)
from gnncheck.instruments.recorder import EXITS, Operation, Recorder
from gnncheck.instruments.submodules import SubmoduleVisits
from gnncheck.properties.engine.failure import Culprit, SubmoduleCall
from gnncheck.properties.engine.model import ModelError
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models.caller import as_arrays, was_changed
from gnncheck.torch_models.copies import ModelCopy, autograd_nodes
from gnncheck.torch_models.gradients import uneven_sums
from gnncheck.torch_models.signature import code_of
from gnncheck.torch_models.torch_model import TorchModel

#: Functions that give a tensor's values without its place in autograd's graph.
_DETACHING = EXITS | {
    *(Tensor.detach, Tensor.detach_, torch.detach, torch.tensor, Tensor.new_tensor),
    *(Tensor.item, Tensor.__float__, Tensor.data.__get__),  # type: ignore[attr-defined]
}
#: The label that a recorder passes on from a weight to all that is computed from it.
_WEIGHT = "weight"


def culprit_at(location: Location | None) -> Culprit:
    return Culprit() if location is None else Culprit(location.module, location.source)


def culprit_of(step: Step | None) -> Culprit:
    return Culprit() if step is None else culprit_at(step.location)


def line_that_raised(error: ModelError | None) -> str | None:
    """The ``file:line`` in the model's code at which the error was raised, if that is known."""
    if error is None or error.__cause__ is None:
        return None
    frames = traceback.extract_tb(error.__cause__.__traceback__)
    return own_line(StackFrame(frame.filename, frame.lineno or 0) for frame in frames)


def definition(template: ModelCopy, name: str | None) -> str | None:
    """Where a submodule's ``forward`` is defined, or with no name the model's."""
    submodules = dict(template.root.named_modules())
    code = code_of(submodules.get(name) if name else template.model)
    return None if code is None else short_source(code.co_filename, code.co_firstlineno)


def submodule_calls(model: TorchModel, graphs: Sequence[Graph]) -> list[SubmoduleCall]:
    """What each submodule takes and gives in one call, in the order in which they return."""
    visits = SubmoduleVisits()
    with suppress(ModelError), visits.following(model.own.root):
        model.caller(model.own, graphs)
    return [
        SubmoduleCall(visit.name, _arrays(visit.inputs), _arrays(visit.outputs))
        for visit in visits.finished
    ]


def _arrays(found: Sequence[Tensor]) -> list[Array]:
    return list(as_arrays({str(number): tensor for number, tensor in enumerate(found)}).values())


def first_not_finite(model: TorchModel, graphs: Sequence[Graph]) -> Culprit:
    """The operation that made the NaN in an output, or the infinity if there is no NaN."""
    copy = model.own
    with History(copy.root) as history:
        returned = model.caller(copy, graphs)
    final_steps = history.makers(returned.tensors.values())

    def has_nan(key: StepKey) -> bool:
        return bool(history.steps[key].tensor.to_dense().isnan().any())

    def has_infinity(key: StepKey) -> bool:
        return bool(history.steps[key].tensor.to_dense().isinf().any())

    is_wrong = has_nan if any(map(has_nan, final_steps)) else has_infinity
    return culprit_of(history.first_wrong(final_steps, is_wrong))


def last_to_detach(model: TorchModel, graphs: Sequence[Graph], weight: str) -> Culprit:
    """The line that detaches the named weight from autograd, so that it gets no gradient.

    If there are several, the last is taken. Harmless ones, such as detaching the maximum inside a
    softmax, come earlier.
    """
    cuts: list[Location] = []

    def see(operation: Operation) -> None:
        is_cut = operation.function in _DETACHING or not torch.is_grad_enabled()
        takes_the_weight = any(
            _WEIGHT in value.sources and tensor.requires_grad for tensor, value in operation.inputs
        )
        if is_cut and takes_the_weight and (location := current_location()) is not None:
            cuts.append(location)

    copy = model.own
    # Each of these functions is shown as one operation, and not as the kernels inside it.
    with Recorder(see, whole=_DETACHING) as recorder:
        recorder.mark(copy.root.get_parameter(weight), _WEIGHT)
        model.differentiable_call(copy, graphs)
    return Culprit(source=cuts[-1].source) if cuts else Culprit()


def first_to_write(model: TorchModel, graphs: Sequence[Graph]) -> Culprit:
    """The first operation after which an argument has other values."""
    copy = model.own
    watched: list[tuple[Tensor, Tensor]] = []
    writers: list[Location | None] = []

    def remember(arguments: dict[str, Any]) -> None:
        for _, tensor in tensors(arguments, root=""):
            watched.append((tensor, tensor.detach().clone()))

    def see(operation: Operation) -> None:
        if any(was_changed(tensor, original) for tensor, original in watched):
            writers.append(current_location(module_names(copy.root)))
            # Stop here. The write may have resized the argument's storage to nothing, and reading
            # it again would crash the process.
            raise SystemExit

    with suppress(ModelError, SystemExit), Recorder(see):
        model.caller(copy, graphs, before=remember)
    return culprit_at(writers[0]) if writers else Culprit()


def first_to_use_unregistered(model: TorchModel, graphs: Sequence[Graph]) -> Culprit:
    """The first operation on a weight that is missing from ``parameters()``."""
    copy = model.own
    registered, names = set(map(id, copy.root.parameters())), module_names(copy.root)
    users: list[Location] = []

    def see(operation: Operation) -> None:
        if _WEIGHT in operation.sources and (location := current_location(names)) is not None:
            users.append(location)

    with Recorder(see) as recorder:
        for weight in copy.weights:
            if id(weight) not in registered:
                recorder.mark(weight, _WEIGHT)
        replace(model.caller, grad=True)(copy, graphs)
    return culprit_at(users[0]) if users else Culprit()


def first_bad_gradient(model: TorchModel, graphs: Sequence[Graph]) -> Culprit:
    """The operation whose backward pass first gives NaN or infinity, and its submodule."""
    submodule_of: dict[Any, str] = {}  # For each node of autograd's graph, the submodule's name.
    bad_nodes: list[Any] = []

    # As tensors pass into or out of a submodule, the nodes not yet assigned go to the submodule
    # that was running until then.
    def assign_new_nodes(passing: list[Tensor], submodule: str) -> None:
        for node in autograd_nodes(passing, known=submodule_of):
            submodule_of[node] = submodule

    def after_backward(node: Any, grad_inputs: Sequence[Any], grad_outputs: Sequence[Any]) -> None:
        if _are_finite(grad_outputs) and not _are_finite(grad_inputs):
            bad_nodes.append(node)

    # Anomaly mode makes each node remember the line that made it.
    with torch.autograd.set_detect_anomaly(True, check_nan=False):
        with SubmoduleVisits(assign_new_nodes).following(model.own.root):
            outputs, _ = model.differentiable_call(model.own, graphs)
        assign_new_nodes(outputs, submodule="")  # The rest belong to the outermost module.
    for node in submodule_of:
        node.register_hook(partial(after_backward, node))
    with suppress(RuntimeError):
        # The sums have uneven factors, since a plain sum has no gradient after a softmax.
        torch.autograd.backward(uneven_sums(outputs))
    if not bad_nodes:
        return Culprit()
    return Culprit(submodule_of[bad_nodes[0]], _line_that_made(bad_nodes[0]))


def _are_finite(gradients: Sequence[Tensor | None]) -> bool:
    return all(each is None or each.to_dense().isfinite().all() for each in gradients)


def _line_that_made(node: Any) -> str | None:
    printed_stack = "".join(node.metadata.get("traceback_", []))
    found = re.findall(r'File "(.*)", line (\d+)', printed_stack)
    return own_line(since_entering([StackFrame(file, int(line)) for file, line in found]))
