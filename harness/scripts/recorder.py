"""Follows the calls of modules in a running script, and keeps those that are given a graph."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import nn

from gnncheck.containers import leaves, tensors
from gnncheck.options import RealCall
from gnncheck.scripts.graph_arguments import holds_graph
from gnncheck.scripts.running import describe_error
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.unimported import MessagePassing

#: How many calls of the model are waited for.
CALLS = 3
_MODULE_CALL = nn.Module._call_impl.__code__
_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)


class Crash(NamedTuple):
    """A call that raised."""

    call: RealCall
    description: str
    is_out_of_memory: bool


@dataclass(eq=False)
class CandidateMethod:
    """One method of one module, which may be the model to check.

    Attributes:
        before: a copy of the module from before its first call, or why none could be made.
        inside: the model that called it and was given no graph itself, if any.
        calls: the distinct calls that returned.
        returns: how many calls returned.
        weights: how many numbers the modules that it ran hold as parameters.
        crash: the latest call that raised, if any.
    """

    name: str
    module: nn.Module
    method: str
    before: nn.Module | Exception
    inside: str | None
    calls: list[RealCall] = field(default_factory=list)
    returns: int = 0
    weights: int = 0
    crash: Crash | None = None

    @property
    def is_layer(self) -> bool:
        return isinstance(self.module, MessagePassing)

    def add(self, call: RealCall, weights: int) -> None:
        self.returns += 1
        self.weights = max(self.weights, weights)
        if len(self.calls) < CALLS and not any(_are_equal(call, old) for old in self.calls):
            self.calls.append(call)

    def model(self) -> Any:
        if isinstance(self.before, Exception):
            raise self.before
        return self.before if self.method == "forward" else getattr(self.before, self.method)


@dataclass
class _Running:
    """A call that has not returned. ``ran`` has the modules that were called within it.

    ``given_a_graph`` is its name, if it was given one. ``error`` is the last that it met.
    """

    module: nn.Module
    method: str
    ran: dict[int, nn.Module]
    given_a_graph: str | None = None
    recording: tuple[CandidateMethod, RealCall] | None = None
    error: BaseException | None = None


class CallRecorder:
    """Give :meth:`trace` to ``sys.settrace``. Hooks would miss calls such as ``net.encode(x)``.

    Args:
        wanted: the name of the only candidate to keep, as ``Class`` or ``Class.method``.
        on_return: called when a candidate has returned, and no other is running.

    Attributes:
        seen: the names of all that were called with a graph.
    """

    def __init__(self, wanted: str | None, on_return: Callable[[], object]) -> None:
        self._wanted, self._on_return = wanted, on_return
        self._candidates: dict[tuple[int, str], CandidateMethod] = {}
        self._running: list[_Running] = []
        self.seen: dict[str, None] = {}

    def candidates(self) -> list[CandidateMethod]:
        return list(self._candidates.values())

    def ranked(self) -> list[CandidateMethod]:
        """Most weights first, then a plain ``forward``, and then the earliest and outermost."""
        returned = [each for each in self.candidates() if each.calls]
        return sorted(returned, key=lambda each: (-each.weights, each.method != "forward"))

    def trace(self, frame: FrameType, event: str, value: Any) -> Any:
        code = frame.f_code
        is_private = code.co_name.startswith(("_", "<")) and code is not _MODULE_CALL
        if is_private or code.co_varnames[:1] != ("self",):
            return None
        module = frame.f_locals.get("self")
        if not issubclass(type(module), nn.Module):
            return None
        assert module is not None
        if code is _MODULE_CALL:
            method, call = "forward", RealCall(frame.f_locals["args"], frame.f_locals["kwargs"])
        elif self._is_entry(module, frame):
            method, call = code.co_name, _call_in(frame)
        else:
            return None
        if isinstance(module, _PARALLEL):
            return None
        self._enter(_Running(module, method, {id(module): module}), call)
        frame.f_trace_lines = False
        return self._trace_return

    def _is_entry(self, module: nn.Module, frame: FrameType) -> bool:
        """Whether this is a method of the user's, and no mere step of the module's own call."""
        name = frame.f_code.co_name
        if frame.f_code.co_flags & inspect.CO_GENERATOR:
            return False
        if name != "forward" and _is_librarys(name):
            return False
        if not inspect.isfunction(inspect.getattr_static(module, name, None)):
            return False
        running = {call.method for call in self._running if call.module is module}
        if "forward" in running:
            return self._wanted == f"{type(module).__name__}.{name}" and name != "forward"
        return name not in running

    def _enter(self, entered: _Running, call: RealCall) -> None:
        module, method = entered.module, entered.method
        name = type(module).__name__
        if method != "forward":
            name += f".{method}"
        for outer in self._running:
            outer.ran[id(module)] = module
        if _takes_graph(module, method, call):
            entered.given_a_graph = name
            if method == "forward":
                self.seen[name] = None
        if self._wanted is None:
            is_part = any(outer.recording and outer.method == "forward" for outer in self._running)
            is_kept = entered.given_a_graph is not None and not is_part
        else:
            is_kept = self._wanted in (name, f"{name}.forward")
        if is_kept:
            entered.recording = self._candidate(name, module, method), _copy_of(call)
        self._running.append(entered)

    def _candidate(self, name: str, module: nn.Module, method: str) -> CandidateMethod:
        key = id(module), method
        if key not in self._candidates:
            callers = (c.module for c in self._running if c.method == "forward" and not c.recording)
            inside = next((type(caller).__name__ for caller in callers), None)
            self._candidates[key] = CandidateMethod(name, module, method, _snapshot(module), inside)
        return self._candidates[key]

    def _trace_return(self, frame: FrameType, event: str, value: Any) -> Any:
        if event == "exception":
            _, self._running[-1].error, _ = value
        if event != "return":
            return self._trace_return
        done = self._running.pop()
        if done.given_a_graph and isinstance(value, torch.Tensor) and value.dim() > 0:
            self.seen[done.given_a_graph] = None
        if done.recording is None:
            return None
        candidate, call = done.recording
        if value is None and isinstance(done.error, Exception):
            candidate.crash = Crash(call, describe_error(done.error), _is_out_of_memory(done.error))
        elif self._is_answer(done, value):
            candidate.add(call, _count_weights(done.ran))
        if not any(outer.recording for outer in self._running):
            self._on_return()
        return None

    def _is_answer(self, done: _Running, value: Any) -> bool:
        """A call that raised gives None, and a method such as ``training_step`` gives a loss."""
        if value is None:
            return False
        if done.method == "forward" or self._wanted is not None:
            return True
        return len(done.ran) > 1 and any(tensor.dim() > 0 for tensor in _tensors_in(value))


def _is_out_of_memory(error: Exception) -> bool:
    on_cpu = "can't allocate memory" in str(error)
    return on_cpu or isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)


def _is_librarys(method: str) -> bool:
    """Whether every module, or every layer of PyG, has a method of this name."""
    return hasattr(nn.Module, method) or hasattr(MessagePassing.real(), method)


def _call_in(frame: FrameType) -> RealCall:
    """The arguments of a method that has just been entered."""
    found = inspect.getargvalues(frame)
    count = frame.f_code.co_argcount
    args = [found.locals[name] for name in found.args[1:count]]
    kwargs = {name: found.locals[name] for name in found.args[count:]}
    if found.varargs is not None:
        args += found.locals[found.varargs]
    if found.keywords is not None:
        kwargs.update(found.locals[found.keywords])
    return RealCall(tuple(args), kwargs)


def _takes_graph(module: nn.Module, method: str, call: RealCall) -> bool:
    if method == "forward" and isinstance(module, MessagePassing):
        return True
    is_torchs_own = type(module).__module__.startswith("torch.nn.")
    try:
        return not is_torchs_own and holds_graph(*call)
    except Exception:  # Any object may be an argument, and the script must not notice us.
        return False


def _tensors_in(value: Any) -> list[torch.Tensor]:
    try:
        return [tensor for _, tensor in tensors(value, "")]
    except Exception:
        return []


def _snapshot(module: nn.Module) -> nn.Module | Exception:
    try:
        with torch.inference_mode(False):
            return ModelCopy.of(module).root
    except Exception as error:
        return error


def _copy_of(call: RealCall) -> RealCall:
    """Models write into their arguments, and loaders reuse them."""
    try:
        with torch.inference_mode(False):
            found = (leaf for _, leaf in leaves(call, "") if isinstance(leaf, torch.Tensor))
            return copy.deepcopy(call, {id(each): each.detach().clone() for each in found})
    except Exception:
        return call


def _are_equal(first: RealCall, second: RealCall) -> bool:
    mine, theirs = _tensors_in(first), _tensors_in(second)
    if [each.shape for each in mine] != [each.shape for each in theirs]:
        return False
    return all(
        a.layout != torch.strided or torch.equal(a.cpu(), b.cpu())
        for a, b in zip(mine, theirs, strict=True)
    )


def _count_weights(ran: dict[int, nn.Module]) -> int:
    """A container such as ``ParameterList`` is never called, so it counts with its owner."""
    owners = list(ran.values())
    for module in ran.values():
        tables = (nn.ParameterList, nn.ParameterDict)
        owners += [child for child in module.children() if isinstance(child, tables)]
    weights = {id(w): w for owner in owners for w in owner.parameters(recurse=False)}
    return sum(w.numel() for w in weights.values() if not nn.parameter.is_lazy(w))
