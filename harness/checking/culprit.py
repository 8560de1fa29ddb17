"""Names the innermost submodule at fault, and the line of the user's code that led there."""

import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from gnncheck.backends.caller import as_arrays, was_changed
from gnncheck.backends.copies import ModelCopy, autograd_leaves, autograd_nodes
from gnncheck.backends.cuts import GradientCuts
from gnncheck.backends.frames import own_line
from gnncheck.backends.gradients import cotangent
from gnncheck.backends.operations import Operation, Operations, Step
from gnncheck.backends.signature import code_of
from gnncheck.backends.sources import short_source
from gnncheck.backends.torch_model import TorchModel
from gnncheck.backends.tracing import Trace
from gnncheck.containers import tensors
from gnncheck.properties.engine.failure import Culprit, SubmoduleCall
from gnncheck.properties.engine.model import ModelError
from gnncheck.reference.graphs.graph import Graph


def line_that_raised(error: ModelError | None) -> str | None:
    if error is None or error.__cause__ is None:
        return None
    frames = traceback.extract_tb(error.__cause__.__traceback__)
    return own_line((frame.filename, frame.lineno or 0) for frame in frames)


def submodule_calls(model: TorchModel, graphs: Sequence[Graph]) -> list[SubmoduleCall]:
    trace = Trace()
    with suppress(ModelError), trace.following(model.own.root):
        model.caller(model.own, graphs)
    return [
        SubmoduleCall(
            visit.name, [*as_arrays(visit.inputs).values()], [*as_arrays(visit.outputs).values()]
        )
        for visit in trace.finished
    ]


def definition(template: ModelCopy, name: str | None) -> str | None:
    """Where a submodule's ``forward`` is defined, or with no name the model's."""
    code = code_of(dict(template.root.named_modules()).get(name) if name else template.model)
    return None if code is None else short_source(code.co_filename, code.co_firstlineno)


def origin(
    operations: Mapping[Step, Operation],
    last: Sequence[Step],
    is_wrong: Callable[[Step], bool | None],
) -> Culprit:
    """Follows a wrong output back to the operation whose own inputs are all right.

    Going backwards passes over whatever is wrong for a while and then mended. Where ``is_wrong``
    cannot tell, it looks further back.
    """
    order, verdict = {step: place for place, step in enumerate(operations)}, cache(is_wrong)

    def earliest_wrong(steps: Sequence[Step]) -> Step | None:
        waiting, seen = list(steps), set(steps)
        for step in waiting:
            if verdict(step) is None:
                unseen = [each for each in operations[step].inputs if each not in seen]
                seen.update(unseen)
                waiting += unseen
        return min(filter(verdict, waiting), key=order.__getitem__, default=None)

    found = None
    while (step := earliest_wrong(last)) is not None:
        found, last = operations[step], operations[step].inputs
    return culprit_of(found)


def culprit_of(operation: Operation | None) -> Culprit:
    return Culprit() if operation is None else Culprit(operation.module, own_line(operation.frames))


def first_not_finite(model: TorchModel, graphs: Sequence[Graph]) -> Culprit:
    """Where the NaN in an output was made, or else its infinity."""
    copy = model.own
    with Operations(copy.root) as operations:
        returned = model.caller(copy, graphs)
    last = operations.makers(list(returned.tensors.values()))

    def holds(test: Callable[[torch.Tensor], torch.Tensor], step: Step) -> bool:
        return bool(test(operations.recorded[step].result.to_dense()).any())

    has_nan = any(holds(torch.isnan, step) for step in last)
    return origin(
        operations.recorded, last, partial(holds, torch.isnan if has_nan else torch.isinf)
    )


def last_to_detach(model: TorchModel, graphs: Sequence[Graph], weight: str) -> Culprit:
    with GradientCuts(model.own.root.get_parameter(weight)) as cuts:
        model.differentiable_call(model.own, graphs)
    return Culprit(source=own_line((f.filename, f.lineno or 0) for f in cuts.stack))


def first_to_write(model: TorchModel, graphs: Sequence[Graph]) -> Culprit:
    watched: list[tuple[torch.Tensor, torch.Tensor]] = []
    writers: list[Operation] = []

    def look(operation: Operation) -> None:
        if any(was_changed(*pair) for pair in watched):
            writers.append(operation)
            raise SystemExit  # The argument may have been freed, so nothing more may read it.

    def remember(arguments: dict[str, Any]) -> None:
        watched.extend((t, t.detach().clone()) for _, t in tensors(arguments, ""))

    copy = model.own
    with suppress(ModelError), Operations(copy.root, look):
        model.caller(copy, graphs, before=remember)
    return culprit_of(next(iter(writers), None))


def first_to_use_unregistered(model: TorchModel, graphs: Sequence[Graph]) -> Culprit:
    copy, users = model.own, list[Operation]()
    stray = set(map(id, copy.weights)) - set(map(id, copy.root.parameters()))

    def look(operation: Operation) -> None:
        if not users and stray & set(map(id, autograd_leaves([operation.result]))):
            users.append(operation)

    with Operations(copy.root, look):
        replace(model.caller, grad=True)(copy, graphs)
    return culprit_of(next(iter(users), None))


def first_bad_gradient(model: TorchModel, graphs: Sequence[Graph]) -> Culprit:
    """The operation that turns finite gradients into others, and the submodule that ran it."""
    owners: dict[Any, str] = {}
    bad: list[Any] = []

    def claim(passing: list[torch.Tensor], running: str) -> None:
        owners.update(dict.fromkeys(autograd_nodes(passing, known=owners), running))

    def look(node: Any, given: Sequence[Any], taken: Sequence[Any]) -> None:
        finite = [
            all(g is None or g.to_dense().isfinite().all() for g in side) for side in (given, taken)
        ]
        if finite == [False, True]:
            bad.append(node)

    # Anomaly mode makes each operation remember the line that ran it.
    with torch.autograd.set_detect_anomaly(True, check_nan=False):
        with Trace(claim).following(model.own.root):
            outputs, _ = model.differentiable_call(model.own, graphs)
        claim(outputs, "")
    for node in owners:
        node.register_hook(partial(look, node))
    with suppress(RuntimeError):
        torch.autograd.backward(outputs, list(map(cotangent, outputs)))
    if not bad:
        return Culprit()
    frames = re.findall(r'File "(.*)", line (\d+)', "".join(bad[0].metadata.get("traceback_", [])))
    return Culprit(owners[bad[0]], own_line((file, int(line)) for file, line in frames))
