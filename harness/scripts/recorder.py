"""Follows the calls of torch modules in a running script, to find the model that is to be checked.

Each method of a module that is called with a graph, or that holds one, is a *candidate*. For each,
a copy of the module and the arguments of a few calls are kept, to be checked without the script.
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
from gnncheck.scripts.graph_arguments import has_graph_argument
from gnncheck.scripts.held_graphs import keeps_graph
from gnncheck.scripts.running import describe_error
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.probing import TRAINED_BY_SCRIPT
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
        name: "Class" for ``forward``, and otherwise "Class.method".
        snapshot: a copy of the module from before its first call, or the error from copying it.
        outer_model: the class name of a model that called this one and was given no graph itself.
        calls: the first few distinct calls that returned.
        returns: how many calls returned.
        weights: the number of parameters in all the modules that ran during one call.
        crash: the latest call that raised, if any.
        trained: the names of the weights that had a gradient at some step of the script.
    """

    name: str
    module: nn.Module
    method: str
    snapshot: nn.Module | Exception
    outer_model: str | None
    calls: list[RealCall] = field(default_factory=list)
    returns: int = 0
    weights: int = 0
    crash: Crash | None = None
    trained: set[str] = field(default_factory=set)

    @property
    def ran_every_layer(self) -> bool:
        """Whether one call ran modules with at least as many weights as the whole module has."""
        return self.weights >= _count_weights({id(each): each for each in self.module.modules()})

    def note_gradients(self) -> None:
        """Add the weights that have a gradient to ``trained``. Call it at each optimiser step."""
        for name, weight in self.module.named_parameters():
            if name in self.trained or weight.grad is None:
                continue
            if weight.grad.is_sparse or weight.grad.any():
                self.trained.add(name)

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
        if isinstance(self.snapshot, Exception):
            raise self.snapshot
        setattr(self.snapshot, TRAINED_BY_SCRIPT, frozenset(self.trained))
        return self.snapshot if self.method == "forward" else getattr(self.snapshot, self.method)


@dataclass
class _Running:
    """A call that has not returned.

    Attributes:
        ran: the called module and the modules that ran within the call, by their ids.
        graph_method: the name of the called method if it has a graph, and otherwise None.
        keeps_graph: the graph is not among the arguments, but the module holds it.
        recording: for a candidate's call, that candidate and a copy of the arguments.
        error: the last exception that was raised within the call.
    """

    module: nn.Module
    method: str
    ran: dict[int, nn.Module]
    graph_method: str | None = None
    keeps_graph: bool = False
    recording: tuple[CandidateMethod, RealCall] | None = None
    error: BaseException | None = None


class CallRecorder:
    """Records the candidates of a script. Give its :meth:`trace` to ``sys.settrace``.

    Torch's forward hooks would not do, since they miss calls such as ``net.encode(x)``.

    Args:
        wanted: the name of the only candidate to keep, as ``Class`` or ``Class.method``.
        on_return: called when a candidate has returned, and no other is running.

    Attributes:
        seen: the names of the methods that were called with a graph, whether candidates or not.
    """

    def __init__(self, wanted: str | None, on_return: Callable[[], object]) -> None:
        self._wanted = wanted
        self._on_return = on_return
        self._candidates: dict[tuple[int, str], CandidateMethod] = {}
        self._running: list[_Running] = []
        #: By module id and method. It is decided at the first call that is given no graph.
        self._keeps_graph: dict[tuple[int, str], bool] = {}
        self.seen: dict[str, None] = {}  # A set that keeps its order.

    def candidates(self) -> list[CandidateMethod]:
        return list(self._candidates.values())

    def ranked(self) -> list[CandidateMethod]:
        """The candidates that have returned an output, with the likeliest model first.

        The most weights win. Among equals, ``forward`` wins, and then the one called first.
        """
        returned = [each for each in self.candidates() if each.calls]
        return sorted(returned, key=lambda each: (-each.weights, each.method != "forward"))

    def trace(self, frame: FrameType, event: str, value: Any) -> Any:
        """Python calls this on entering any function.

        Returns the function that is to follow the call to its end, or None to ignore the call.
        """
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
        elif self._is_direct_method_call(module, frame):
            method = code.co_name
            call = _call_in(frame)
        else:
            return None
        if isinstance(module, _PARALLEL):
            return None
        self._enter(_Running(module, method, {id(module): module}), call)
        frame.f_trace_lines = False
        return self._trace_return

    def _is_direct_method_call(self, module: nn.Module, frame: FrameType) -> bool:
        """Whether the frame is a call such as ``net.encode(x)`` or ``net.forward(x)``.

        Methods of torch and PyG do not count, nor do helpers that the module's ``forward`` calls.
        """
        name = frame.f_code.co_name
        if frame.f_code.co_flags & inspect.CO_GENERATOR:
            return False
        if name != "forward" and _is_library_method(name):
            return False
        if not inspect.isfunction(inspect.getattr_static(module, name, None)):
            return False
        running = {call.method for call in self._running if call.module is module}
        if "forward" in running:  # A helper of forward() counts only if --model names it.
            return self._wanted == f"{type(module).__name__}.{name}" and name != "forward"
        return name not in running  # A recursion is followed only once.

    def _enter(self, entered: _Running, call: RealCall) -> None:
        """Push a call that has just begun onto the stack, and fill in the rest of ``entered``.

        That is whether it has a graph, and for a candidate a copy of its arguments.
        """
        module, method = entered.module, entered.method
        name = type(module).__name__
        if method != "forward":
            name += f".{method}"
        for outer in self._running:
            outer.ran[id(module)] = module
        is_given_a_graph = _takes_graph(module, method, call)
        if not is_given_a_graph and not self._is_inside_candidate():
            key = (id(module), method)
            if key not in self._keeps_graph:
                self._keeps_graph[key] = _keeps_graph(module, call)
            entered.keeps_graph = self._keeps_graph[key]
        if is_given_a_graph or entered.keeps_graph:
            entered.graph_method = name
            if method == "forward":  # Another method is listed only once it returns a tensor.
                self.seen[name] = None
        if self._is_candidate(name, entered):
            entered.recording = (self._candidate(name, module, method), _copy_of(call))
        self._running.append(entered)

    def _is_candidate(self, name: str, entered: _Running) -> bool:
        if self._wanted is not None:
            return self._wanted in (name, f"{name}.forward")
        return entered.graph_method is not None and not self._is_inside_candidate()

    def _is_inside_candidate(self) -> bool:
        """The layers inside a candidate's forward() are only parts of it."""
        return any(outer.recording and outer.method == "forward" for outer in self._running)

    def _candidate(self, name: str, module: nn.Module, method: str) -> CandidateMethod:
        """The candidate for this method. At its first call it is made, and the module is copied."""
        key = (id(module), method)
        if key not in self._candidates:
            outer_models = [
                type(outer.module).__name__
                for outer in self._running
                if outer.method == "forward" and not outer.recording
            ]
            outermost = outer_models[0] if outer_models else None
            snapshot = _snapshot(module)
            self._candidates[key] = CandidateMethod(name, module, method, snapshot, outermost)
        return self._candidates[key]

    def _trace_return(self, frame: FrameType, event: str, value: Any) -> Any:
        """Follows one call to its end. Python reports an exception as a return of None."""
        if event == "exception":
            _, error, _ = value
            self._running[-1].error = error
        if event != "return":
            return self._trace_return
        done = self._running.pop()
        if done.graph_method and isinstance(value, torch.Tensor) and value.dim() > 0:
            self.seen[done.graph_method] = None
        if done.recording is None:
            return None
        candidate, call = done.recording
        if value is None and isinstance(done.error, Exception):
            candidate.crash = Crash(call, describe_error(done.error), _is_out_of_memory(done.error))
        elif self._is_model_output(done, value):
            # A module that holds its graph often reads `embedding.weight` without calling the
            # embedding. So all its submodules count, and not just those that ran.
            submodules = {id(each): each for each in done.module.modules()}
            candidate.add(call, _count_weights(submodules if done.keeps_graph else done.ran))
        if not any(outer.recording for outer in self._running):
            self._on_return()
        return None

    def _is_model_output(self, done: _Running, value: Any) -> bool:
        """Whether the returned value could be a model's output.

        A method other than ``forward`` must have run a submodule and returned more than scalars.
        That rules out the loss of a ``training_step``, unless --model names that method, or the
        module holds its graph: a recommender's script may call nothing but its loss.
        """
        if value is None:
            return False
        if done.method == "forward" or self._wanted is not None:
            return True
        if done.keeps_graph:
            return any(tensor.grad_fn is not None for tensor in _tensors_in(value))
        called_a_submodule = len(done.ran) > 1
        return called_a_submodule and any(tensor.dim() > 0 for tensor in _tensors_in(value))


def may_be_followed(kind: type[nn.Module], name: str) -> bool:
    """Whether a module's attribute is a method whose calls :class:`CallRecorder` may follow."""
    if name in (_MODULE_CALL.co_name, "forward"):
        return True
    # A layer's constructor calls `reset_parameters`, which is given no graph.
    if name.startswith("_") or name == "reset_parameters" or _is_library_method(name):
        return False
    return inspect.isfunction(inspect.getattr_static(kind, name, None))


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
        return not is_torchs_own and has_graph_argument(*call)
    except Exception:  # Any object may be an argument, and the script must not notice us.
        return False


def _keeps_graph(module: nn.Module, call: RealCall) -> bool:
    try:
        return keeps_graph(module, (*call.args, *call.kwargs.values()))
    except Exception:  # Any object may be an attribute, and the script must not notice us.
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
    """A copy of the arguments, since models write into them and loaders reuse them.

    Arguments that cannot be copied are returned as they are.
    """
    try:
        with torch.inference_mode(False):
            found = (leaf for _, leaf in leaves(call, "") if isinstance(leaf, torch.Tensor))
            # deepcopy refuses tensors that have a history, so it is handed their copies.
            copies = {id(tensor): tensor.detach().clone() for tensor in found}
            return copy.deepcopy(call, memo=copies)
    except Exception:
        return call


def _are_equal(first: RealCall, second: RealCall) -> bool:
    """Whether two calls have equal tensors. Sparse tensors are compared only by shape."""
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
