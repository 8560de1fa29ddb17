"""Private copies of a model, so that the user's own is never touched."""

import copy
import random
from collections import OrderedDict
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from gnncheck.backends.calculators import is_calculator, networks_of
from gnncheck.backends.compiled import compiler_of, keep_compiled, shared_compilers, uncompiled
from gnncheck.backends.loans import Loans
from gnncheck.containers import attributes
from gnncheck.properties.engine.weights import perturb, randomise

Memo = dict[int, Any]


class ModelCopy:
    """A deep copy of a module, method or function, with every tensor that it holds.

    Attributes:
        model: the copy, to be called.
        root: the module itself, or one that holds the modules which a function uses.
        tensors: also those outside ``parameters()`` and ``buffers()``.
        lent: the copies of this one that are in use.
        cpu_copy: a copy on the CPU that takes each call first. An index out of range raises there,
            where on a GPU it would trip an assertion that leaves the device unusable.
    """

    cpu_copy: "ModelCopy | None" = None

    def __init__(self, original: Any, shared: Iterable[Any] = ()) -> None:
        memo: Memo = {id(value): value for value in shared}
        captured: dict[str, Any] = {}
        with _unusual_random_state():
            self.model = _copy(original, memo, captured)
        self._shared = [value for key, value in memo.items() if key == id(value)]
        _keep_own_methods(memo)
        copies = [value for key, value in memo.items() if key not in (id(memo), id(value))]
        _rebind_closures(copies, memo)
        owner = getattr(self.model, "__self__", self.model)
        self.is_module = isinstance(owner, nn.Module)
        self.root: nn.Module = owner if self.is_module else _holder(owner, captured)
        for weight in self.root.parameters():
            if not weight.is_leaf:  # A scripted module's copy is still tied to the original.
                weight.detach_().requires_grad_()
        held = [*self.root.parameters(), *self.root.buffers(), *copies]
        self.tensors = list({id(t): t for t in held if isinstance(t, torch.Tensor)}.values())
        self.lent = Loans()

    @classmethod
    def of(cls, original: Any) -> "ModelCopy":
        """The first copy of a user's model, which may hold activations from an earlier call."""
        with _CopyActivations(original):
            return cls(original)

    def copy(self) -> "ModelCopy":
        self.lent.make_room(self.nbytes)
        new = ModelCopy(self.model, self._shared)
        new.cpu_copy = self.cpu_copy and self.cpu_copy.copy()
        return new

    @property
    def nbytes(self) -> int:
        sized = (t for t in self.tensors if not nn.parameter.is_lazy(t))
        return sum(t.nbytes for t in sized if t.layout == torch.strided)

    @property
    def weights(self) -> list[torch.Tensor]:
        floats = (t for t in self.tensors if not nn.parameter.is_lazy(t) and t.is_floating_point())
        return [t for t in floats if t.requires_grad or isinstance(t, nn.Parameter)]

    def named_weights(self) -> list[tuple[str, torch.Tensor]]:
        names = {id(weight): name for name, weight in self.root.named_parameters()}
        return [(names.get(id(w), f"a {list(w.shape)} weight"), w) for w in self.weights]

    def set_mode(self, training: bool) -> None:
        with torch.no_grad():  # A module may work out buffers from its weights as it switches.
            self.root.train(training)
        held = [*self.tensors, *self.root.buffers()]
        self.tensors = list({id(tensor): tensor for tensor in held}.values())

    @contextmanager
    def as_trained(self) -> Iterator[None]:
        """For a while, each module is told that it trains, but for those that keep statistics."""
        idle = [m for m in self.root.modules() if not (m.training or hasattr(m, "running_mean"))]
        for module in idle:
            module.training = True
        try:
            yield
        finally:
            for module in idle:
                module.training = False

    @property
    def padding_rows(self) -> list[torch.Tensor]:
        """The rows of embedding tables that training never moves."""
        tables = (m for m in self.root.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag))
        return [m.weight.data[m.padding_idx] for m in tables if m.padding_idx is not None]

    def convert(self, device: torch.device, floats: torch.dtype | None) -> None:
        for tensor in self.tensors:
            tensor.data = tensor.data.to(device, floats if tensor.is_floating_point() else None)

    def perturb(self, seed: int) -> None:
        """Add noise to the trainable weights, as training would."""
        perturb(self.weights, seed, self.root.modules())

    def jitter(self, seed: int, size: float) -> None:
        """Change every weight by about this share, which changes how it rounds."""
        randomise(self.weights, seed, spread=lambda weight: size * weight)


def autograd_nodes(outputs: Iterable[torch.Tensor], known: Container[Any] = ()) -> list[Any]:
    """The operations behind ``outputs``, back to any that are ``known``."""
    waiting: list[Any] = [output.grad_fn for output in outputs]
    found: dict[Any, None] = {}
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found and node not in known:
            found[node] = None
            waiting += [earlier for earlier, _ in node.next_functions]
    return list(found)


def autograd_leaves(outputs: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    """The tensors that a backward pass from ``outputs`` would give a gradient."""
    return [node.variable for node in autograd_nodes(outputs) if hasattr(node, "variable")]


class _CopyActivations(TorchFunctionMode):
    """``deepcopy`` refuses a tensor that was computed from others."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        owner = getattr(original, "__self__", original)
        self._known = set(map(id, owner.parameters())) if isinstance(owner, nn.Module) else set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            # Parameter(...).to(...) is such a tensor too, and is a weight that nothing trains.
            leaves = autograd_leaves(args[:1])
            unknown = [leaf for leaf in leaves if id(leaf) not in self._known]
            stray = len(unknown) == len(leaves) or any(isinstance(u, nn.Parameter) for u in unknown)
            return args[0].detach().clone().requires_grad_(stray)
        return func(*args, **(kwargs or {}))


def _deep_copy(value: Any, memo: Memo) -> Any:
    """Copies all but what cannot be copied, such as locks and open files, which are shared."""
    memo.update(_lazy_buffers(value, memo))
    memo.update(shared_compilers(value))
    memo.update(_empty_tables(value, memo))
    before = dict(memo)
    try:
        _copy_generated_code(value, memo)
        return copy.deepcopy(value, memo)
    except Exception:
        memo.clear()
        memo.update(before)
    memo.update({id(each): each for each in _uncopyable(value, set())})
    return copy.deepcopy(value, memo)


def _copy_generated_code(value: Any, memo: Memo) -> None:
    """Modules with traced or scripted parts would compile them again, which costs many calls."""
    if not isinstance(value, nn.Module):
        return
    generated, shells = (torch.fx.GraphModule, torch.jit.ScriptModule), []
    for module in value.modules():
        if id(module) in memo or isinstance(module, torch.jit.ScriptModule):
            continue
        if isinstance(module, torch.fx.GraphModule):
            memo[id(module.graph)] = module.graph
        elif not any(isinstance(child, generated) for child in module.children()):
            continue
        memo[id(module)] = object.__new__(type(module))
        shells.append(module)
    for module in shells:
        memo[id(module)].__dict__.update(copy.deepcopy(vars(module), memo))


def _empty_tables(value: Any, memo: Memo) -> Memo:
    """Each module has a dozen empty tables of hooks, on which ``deepcopy`` spends half its time."""
    owner = getattr(value, "__self__", value)
    if not isinstance(owner, nn.Module):
        return {}
    return {
        id(table): type(table)()
        for module in owner.modules()
        for table in vars(module).values()
        if type(table) in (dict, OrderedDict, set) and not table and id(table) not in memo
    }


def _lazy_buffers(value: Any, memo: Memo) -> Memo:
    """New ones for those of a lazy norm, which torch cannot copy."""
    owner = getattr(value, "__self__", value)
    if not isinstance(owner, nn.Module):
        return {}
    new: Any = nn.parameter.UninitializedBuffer  # Its stub lacks the arguments.
    return {
        id(buffer): new(device=buffer.device, dtype=buffer.dtype)
        for buffer in owner.buffers()
        if nn.parameter.is_lazy(buffer) and id(buffer) not in memo
    }


def _uncopyable(value: Any, seen: set[int]) -> Iterator[Any]:
    if id(value) in seen or isinstance(value, torch.Tensor | type | FunctionType):
        return
    seen.add(id(value))
    items = [value.__self__] if isinstance(value, MethodType) else [i for _, i in attributes(value)]
    inside = [each for item in items for each in _uncopyable(item, seen)]
    yield from inside
    if not inside and not isinstance(value, nn.Module | MethodType | dict | list | tuple):
        try:
            copy.deepcopy(value, dict.fromkeys(seen - {id(value)}))
        except Exception:
            yield value


def _copy(value: Any, memo: Memo, captured: dict[str, Any]) -> Any:
    if isinstance(value, partial):
        inner = partial(_copy, memo=memo, captured=captured)
        keywords = {name: inner(item) for name, item in value.keywords.items()}
        arguments = list(map(inner, value.args))
        captured.update(keywords, **{f"argument{i}": item for i, item in enumerate(arguments)})
        return partial(inner(value.func), *arguments, **keywords)
    if not isinstance(value, FunctionType):
        return _deep_copy(value, memo)
    if id(value) in memo:
        return memo[id(value)]
    if (compiler := compiler_of(value)) is not None:
        # Compiled code lives in its function's globals, so all later copies share this one.
        captured["compiled"] = _copy(uncompiled(value), memo, captured)
        compiled = memo[id(value)] = compiler(captured["compiled"])
        return memo.setdefault(id(compiled), compiled)

    def take(name: str, item: Any) -> Any:
        foreign = isinstance(item, FunctionType) and item.__module__ != value.__module__
        if not (foreign or isinstance(item, ModuleType | type)):
            with suppress(Exception):  # What cannot be copied is shared.
                item = captured[name] = _copy(item, memo, captured)
        return item

    scope = memo.setdefault(id(value.__globals__), dict(value.__globals__))
    cells = tuple(CellType() for _ in value.__closure__ or ())
    new = memo[id(value)] = _like(value, scope, cells)
    new.__code__ = value.__code__.replace()  # torch.compile keeps its cache on the code object.
    for name, cell, old in zip(
        value.__code__.co_freevars, cells, value.__closure__ or (), strict=True
    ):
        with suppress(ValueError):  # An empty cell.
            cell.cell_contents = take(name, old.cell_contents)
    for name in _names(value.__code__):
        if name in value.__globals__:
            scope[name] = take(name, value.__globals__[name])
    new.__defaults__ = (
        tuple(take(f"default{i}", d) for i, d in enumerate(value.__defaults__ or ())) or None
    )
    keywords = value.__kwdefaults__ or {}
    new.__kwdefaults__ = {name: take(name, default) for name, default in keywords.items()}
    return new


def _like(
    function: FunctionType, scope: dict[str, Any], cells: tuple[CellType, ...]
) -> FunctionType:
    new = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    new.__kwdefaults__, new.__module__ = function.__kwdefaults__, function.__module__
    new.__qualname__ = function.__qualname__
    vars(new).update(vars(function))
    return new


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@contextmanager
def _unusual_random_state() -> Iterator[None]:
    """Some layers compile code on being copied, and file it under a name drawn from ``random``.

    Under a common seed that name would be taken, now or later, by the code of another model.
    """
    state = random.getstate()
    random.seed(__name__)
    try:
        yield
    finally:
        random.setstate(state)


def _keep_own_methods(memo: Memo) -> None:
    """A copy runs the very code that its original does, whatever it compiled for itself."""
    for original in memo.get(id(memo), ()):
        if not isinstance(original, nn.Module) or id(original) not in memo:
            continue
        keep_compiled(original, memo[id(original)])
        for name, value in vars(original).items():
            if type(value) is MethodType and value.__self__ is original:
                new = memo[id(original)]
                object.__setattr__(new, name, MethodType(value.__func__, new))


def _rebind_closures(copies: list[Any], memo: Memo) -> None:
    """``deepcopy`` shares functions, so a lambda kept by a layer would still use the original."""
    for holder in copies:
        table: Any = vars(holder) if isinstance(holder, nn.Module) else holder
        if type(table) in (dict, OrderedDict, list) and table:
            for key, item in enumerate(table) if type(table) is list else table.items():
                if type(item) is FunctionType and item.__closure__ and not compiler_of(item):
                    table[key] = _rebound(item, memo)


def _rebound(function: FunctionType, memo: Memo, depth: int = 0) -> FunctionType:
    def follow(cell: CellType) -> CellType:
        try:
            item = cell.cell_contents
        except ValueError:
            return cell
        if isinstance(item, MethodType) and id(item.__self__) in memo:
            return CellType(MethodType(item.__func__, memo[id(item.__self__)]))
        if isinstance(item, FunctionType) and item.__closure__ and depth < 3:
            return CellType(_rebound(item, memo, depth + 1))
        return CellType(memo[id(item)]) if id(item) in memo else cell

    return _like(function, function.__globals__, tuple(map(follow, function.__closure__ or ())))


def _holder(owner: Any, captured: dict[str, Any]) -> nn.Module:
    holder = nn.Module()
    waiting = list({**getattr(owner, "__dict__", {}), **captured}.items())
    for name, value in waiting:
        value = getattr(value, "__self__", value)
        if isinstance(value, nn.Module):
            holder._modules[name] = value
        elif is_calculator(value):
            waiting += networks_of(value).items()
        elif isinstance(value, list | tuple | dict):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += [
                (f"{name}[{key!r}]", item) for key, item in items if isinstance(item, nn.Module)
            ]
    return holder
