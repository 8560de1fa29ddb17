"""Names the innermost submodule at fault, and the line to look at."""

import re
import traceback
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

import gnncheck
from gnncheck.backends.caller import as_arrays, invoke, was_changed
from gnncheck.backends.copies import ModelCopy, autograd_nodes
from gnncheck.backends.modes import NanSources
from gnncheck.backends.signature import code_of
from gnncheck.backends.torch_model import TorchModel, cotangent
from gnncheck.backends.tracing import Trace
from gnncheck.containers import tensors
from gnncheck.loading.targets import INSTALLED
from gnncheck.properties.engine.failure import Culprit, SubmoduleCall
from gnncheck.properties.engine.model import ModelError
from gnncheck.reference.graphs.graph import Graph

_PLUMBING = tuple(str(Path(package.__file__ or "").parent) + "/" for package in (torch, gnncheck))


def line_that_raised(error: ModelError | None) -> str | None:
    if error is None or error.__cause__ is None:
        return None
    frames = traceback.extract_tb(error.__cause__.__traceback__)
    return _own_line((frame.filename, frame.lineno or 0) for frame in frames)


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


def _own_line(frames: Iterable[tuple[str, int]]) -> str | None:
    """The innermost line of the user's code, or else of any library but torch."""
    inside = list(frames)
    called = max(
        (i for i, (file, _) in enumerate(inside) if file == invoke.__code__.co_filename),
        default=len(inside),
    )
    outside = [frame for frame in inside[called:] if not _is_plumbing(frame[0])]
    theirs = [frame for frame in outside if not frame[0].startswith(INSTALLED)] or outside
    return _short(*theirs[-1]) if theirs else None


def _is_plumbing(file: str) -> bool:
    # Message passing layers write their propagate() into a temporary file with a random name.
    generated = re.search(r"_(propagate|edge_updater)_\w{8}\.py$", file)
    return file.startswith(_PLUMBING) or generated is not None


def definition(template: ModelCopy, name: str | None) -> str | None:
    """Where a submodule's ``forward`` is defined, or with no name the model's."""
    code = code_of(dict(template.root.named_modules()).get(name) if name else template.model)
    return None if code is None else _short(code.co_filename, code.co_firstlineno)


def _short(file: str, line: int) -> str:
    for folder in (*INSTALLED, str(Path.cwd())):
        file = file.removeprefix(folder + "/")
    return f"{file}:{line}"


def first_not_finite(model: TorchModel, graphs: Sequence[Graph]) -> Culprit:
    def finite(found: dict[str, torch.Tensor]) -> bool:
        return all(tensor.to_dense().isfinite().all() for tensor in found.values())

    trace = Trace()
    with trace.following(model.own.root), NanSources() as sources:
        model.caller(model.own, graphs)
    name = next((v.name for v in trace.finished if finite(v.inputs) and not finite(v.outputs)), "")
    stacks = sources.stacks["isnan"] or sources.stacks["isinf"]
    lines = {_own_line((f.filename, f.lineno or 0) for f in stack) for stack in stacks}
    # Of several such lines, some are mended later on, and there is no telling which.
    return Culprit(name, lines.pop() if len(lines) == 1 else None)


def first_to_write(model: TorchModel, graphs: Sequence[Graph]) -> Culprit:
    watched: list[tuple[torch.Tensor, torch.Tensor]] = []
    writers: list[str] = []

    def look(_: object, running: str) -> None:
        if any(was_changed(*pair) for pair in watched):
            writers.append(running)
            raise SystemExit  # The argument may have been freed, so nothing more may read it.

    def remember(arguments: dict[str, Any]) -> None:
        watched.extend((t, t.detach().clone()) for _, t in tensors(arguments, ""))

    with suppress(ModelError), Trace(look).following(model.own.root):
        model.caller(model.own, graphs, before=remember)
    return Culprit(next(iter(writers), None))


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
    return Culprit(owners[bad[0]], _own_line((file, int(line)) for file, line in frames))
