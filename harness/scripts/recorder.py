"""Follows the calls of torch modules in a running script, to find the model that is to be checked.

Each method of a module that is called with a graph is a *candidate*. For each, a copy of the
module and the arguments of a few calls are kept, so that it can be checked without the script.
"""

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
#: The code that runs for each ``module(...)``, and that calls the hooks and ``forward``.
_MODULE_CALL = nn.Module._call_impl.__code__
#: Wrappers that only pass a call on to the real model.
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
        """Note a call that returned."""
        self.returns += 1
        self.weights = max(self.weights, weights)
        if len(self.calls) < CALLS and not any(_are_equal(call, old) for old in self.calls):
            self.calls.append(call)

    def model(self) -> Any:
        """What to check: the copy of the module, or its method."""
        if isinstance(self.before, Exception):
            raise self.before
        return self.before if self.method == "forward" else getattr(self.before, self.method)


@dataclass
class _Running:
    """A call that has not returned.

    Attributes:
        ran: its own module and those that were called within it, by their ids.
        given_a_graph: its name, if it was given one.
        recording: if it is a candidate's call, that candidate and a copy of the arguments.
        error: the last exception that passed through it.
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
        self._wanted = wanted
        self._on_return = on_return
        self._candidates: dict[tuple[int, str], CandidateMethod] = {}
        self._running: list[_Running] = []
        self.seen: dict[str, None] = {}  # A set that keeps its order.

    def candidates(self) -> list[CandidateMethod]:
        return list(self._candidates.values())

    def ranked(self) -> list[CandidateMethod]:
        """Most weights first, then a plain ``forward``, and then the earliest and outermost."""
        returned = [each for each in self.candidates() if each.calls]
        return sorted(returned, key=lambda each: (-each.weights, each.method != "forward"))

    def trace(self, frame: FrameType, event: str, value: Any) -> Any:
        """Python calls this as it enters any function, and then what it gives as that leaves."""
        code = frame.f_code
        is_private = code.co_name.startswith(("_", "<")) and code is not _MODULE_CALL
        is_method = code.co_varnames[:1] == ("self",)
        if is_private or not is_method:
            return None
        module = frame.f_locals.get("self")
        # isinstance would ask the object for its __class__, and so could run the script's code.
        if not issubclass(type(module), nn.Module):
            return None
        assert module is not None

        if code is _MODULE_CALL:
            method = "forward"
            call = RealCall(frame.f_locals["args"], frame.f_locals["kwargs"])
        elif self._is_entry(module, frame):
            method = code.co_name
            call = _call_in(frame)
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
        if name != "forward" and _is_library_method(name):
            return False
        if not inspect.isfunction(inspect.getattr_static(module, name, None)):
            return False
        running = {call.method for call in self._running if call.module is module}
        if "forward" in running:  # This is a step of that call, unless the user asked for it.
            return self._wanted == f"{type(module).__name__}.{name}" and name != "forward"
        return name not in running  # A recursion is followed only once.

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
        if self._is_candidate(name, entered):
            entered.recording = (self._candidate(name, module, method), _copy_of(call))
        self._running.append(entered)

    def _is_candidate(self, name: str, entered: _Running) -> bool:
        if self._wanted is not None:
            return self._wanted in (name, f"{name}.forward")
        # The layers inside a candidate's forward() are only parts of it.
        is_part = any(outer.recording and outer.method == "forward" for outer in self._running)
        return entered.given_a_graph is not None and not is_part

    def _candidate(self, name: str, module: nn.Module, method: str) -> CandidateMethod:
        key = (id(module), method)
        if key not in self._candidates:
            outer_models = [
                type(outer.module).__name__
                for outer in self._running
                if outer.method == "forward" and not outer.recording
            ]
            inside = outer_models[0] if outer_models else None
            self._candidates[key] = CandidateMethod(name, module, method, _snapshot(module), inside)
        return self._candidates[key]

    def _trace_return(self, frame: FrameType, event: str, value: Any) -> Any:
        """Follows one call to its end. Python reports an exception as a return of None."""
        if event == "exception":
            _, error, _ = value
            self._running[-1].error = error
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
        elif self._is_model_output(done, value):
            candidate.add(call, _count_weights(done.ran))
        if not any(outer.recording for outer in self._running):
            self._on_return()
        return None

    def _is_model_output(self, done: _Running, value: Any) -> bool:
        """Not so for the None of a call that raised, or the loss of a ``training_step``."""
        if value is None:
            return False
        if done.method == "forward" or self._wanted is not None:
            return True
        called_a_submodule = len(done.ran) > 1
        return called_a_submodule and any(tensor.dim() > 0 for tensor in _tensors_in(value))


def _is_out_of_memory(error: Exception) -> bool:
    on_cpu = "can't allocate memory" in str(error)
    return on_cpu or isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)


def _is_library_method(method: str) -> bool:
    """Whether every module, or every layer of PyG, has a method of this name."""
    return hasattr(nn.Module, method) or hasattr(MessagePassing.real(), method)


def _call_in(frame: FrameType) -> RealCall:
    """The arguments of a method that has just been entered."""
    found = inspect.getargvalues(frame)
    # The names are self, the other positional parameters, and then the keyword-only ones.
    num_positional = frame.f_code.co_argcount
    args = [found.locals[name] for name in found.args[1:num_positional]]
    kwargs = {name: found.locals[name] for name in found.args[num_positional:]}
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
    """The arguments as they are now, since models write into them and loaders reuse them."""
    try:
        with torch.inference_mode(False):
            found = (leaf for _, leaf in leaves(call, "") if isinstance(leaf, torch.Tensor))
            # deepcopy refuses tensors that have a history, so it is handed their copies.
            copies = {id(tensor): tensor.detach().clone() for tensor in found}
            return copy.deepcopy(call, memo=copies)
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
    """How many numbers the modules that ran hold as their own parameters.

    A container such as ``ParameterList`` is never called, so it counts with its owner.
    """
    owners = list(ran.values())
    for module in ran.values():
        tables = (nn.ParameterList, nn.ParameterDict)
        owners += [child for child in module.children() if isinstance(child, tables)]
    sizes = {}  # By id, so that a shared weight counts once.
    for owner in owners:
        for weight in owner.parameters(recurse=False):
            if not nn.parameter.is_lazy(weight):
                sizes[id(weight)] = weight.numel()
    return sum(sizes.values())
