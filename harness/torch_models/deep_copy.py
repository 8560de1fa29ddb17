"""A deep copy that works on models.

``copy.deepcopy`` is not enough. It shares functions, and with them the modules that they use. It
fails on locks and on lazy buffers, and it compiles generated code again, which is slow.
"""

import copy
import random
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn

from gnncheck.containers import attributes, held_tensors
from gnncheck.torch_models.compiled import compiler_of, keep_compiled, uncompiled

#: As in ``copy.deepcopy``: the copy of each object, by the id of its original.
Memo = dict[int, Any]
#: How many closures within a closure are followed.
_CLOSURE_DEPTH = 3


class DeepCopy:
    """A copy of a module, method or function. The objects in ``shared`` are not copied.

    Attributes:
        value: the copy.
        parts: every new object within the copy.
        shared: the objects for the next copy to skip: those that this one has in common with the
            original, and tuples that cannot change.
        captured: for a function, the copies of its closure, globals and defaults, by name.
    """

    def __init__(self, original: Any, shared: list[Any]) -> None:
        self._memo: Memo = {id(value): value for value in shared}
        self.captured: dict[str, Any] = {}
        with _unusual_random_state():
            self.value = self._copy(original)

        self.shared: list[Any] = []
        self.parts: list[Any] = []
        for original_id, part in self._memo.items():
            if original_id == id(part) or (isinstance(part, tuple) and _is_constant(part)):
                self.shared.append(part)
            elif original_id != id(self._memo):  # Under that key, deepcopy keeps the originals.
                self.parts.append(part)

        _restore_instance_methods(self._memo)
        _rebind_closures(self.parts, self._memo)

    def _copy(self, value: Any) -> Any:
        if isinstance(value, partial):
            return self._copy_partial(value)
        if not isinstance(value, FunctionType):
            return _copy_object(value, self._memo)
        if id(value) in self._memo:
            return self._memo[id(value)]
        if compiler_of(value) is not None:
            return self._copy_compiled_function(value)
        return self._copy_function(value)

    def _copy_partial(self, original: "partial[Any]") -> "partial[Any]":
        keywords = {name: self._copy(value) for name, value in original.keywords.items()}
        arguments = [self._copy(value) for value in original.args]
        self.captured.update(keywords)
        for place, value in enumerate(arguments):
            self.captured[f"argument{place}"] = value
        return partial(self._copy(original.func), *arguments, **keywords)

    def _copy_compiled_function(self, original: FunctionType) -> Any:
        as_written = self._copy(uncompiled(original))
        self.captured["compiled"] = as_written
        compiled = compiler_of(original)(as_written)
        self._memo[id(original)] = compiled
        # Mapped to itself, it counts as shared: later copies use it, and need not compile again.
        self._memo[id(compiled)] = compiled
        return compiled

    def _copy_function(self, original: FunctionType) -> FunctionType:
        """The same code, with copies of the closure, globals and defaults that it uses."""
        code = original.__code__
        old_cells = original.__closure__ or ()
        new_cells = tuple(CellType() for _ in old_cells)
        new_globals = self._memo.setdefault(id(original.__globals__), dict(original.__globals__))

        # It is made empty and filled afterwards, since a function may refer to itself.
        new = function_like(original, new_globals, new_cells)
        new.__code__ = code.replace()  # torch.compile keeps its cache on the code object.
        self._memo[id(original)] = new

        capture = partial(self._capture, original)
        for name, new_cell, old_cell in zip(code.co_freevars, new_cells, old_cells, strict=True):
            with suppress(ValueError):  # An empty cell.
                new_cell.cell_contents = capture(name, old_cell.cell_contents)
        for name in _names_used(code):
            if name in original.__globals__:
                new_globals[name] = capture(name, original.__globals__[name])
        if original.__defaults__:
            defaults = enumerate(original.__defaults__)
            new.__defaults__ = tuple(capture(f"default{i}", value) for i, value in defaults)
        keywords = original.__kwdefaults__ or {}
        new.__kwdefaults__ = {name: capture(name, value) for name, value in keywords.items()}
        return new

    def _capture(self, function: FunctionType, name: str, value: Any) -> Any:
        """A copy of something that ``function`` uses, or the thing itself if it is to be shared."""
        is_imported = isinstance(value, FunctionType) and value.__module__ != function.__module__
        if is_imported or isinstance(value, ModuleType | type):
            return value
        try:
            copied = self._copy(value)
        except Exception:  # What cannot be copied is shared.
            return value
        self.captured[name] = copied
        return copied


def _is_constant(value: Any) -> bool:
    """Whether nothing in it can change. ``deepcopy`` fails to see that of a subclass of tuple."""
    if isinstance(value, tuple):
        has_attributes = bool(getattr(value, "__dict__", None))
        return not has_attributes and all(map(_is_constant, value))
    return value is None or isinstance(value, int | float | str | type)


@contextmanager
def _unusual_random_state() -> Iterator[None]:
    """Seed ``random`` in a way that no user would, for a while.

    Some layers generate code when they are copied, under a module name drawn from ``random``. With
    a seed that users choose too, such as 0, that could replace the code of a model that they built.
    """
    state = random.getstate()
    random.seed(__name__)
    try:
        yield
    finally:
        random.setstate(state)


def _copy_object(value: Any, memo: Memo) -> Any:
    """A deep copy that shares what cannot be copied, such as locks and open files."""
    owner = getattr(value, "__self__", value)  # For a bound method, its object.
    if isinstance(owner, nn.Module):
        _prepare_memo(owner, memo)

    before = dict(memo)
    try:
        if isinstance(value, nn.Module):
            _copy_generated_code(value, memo)
        return copy.deepcopy(value, memo)
    except Exception:
        memo.clear()  # It holds half-made copies.
        memo.update(before)

    # Try again, with a ready answer in the memo for each object that deepcopy refuses.
    for part in _uncopyable(value, seen=set()):
        memo[id(part)] = part
    if isinstance(owner, nn.Module):
        for _, tensor in held_tensors(owner):
            if is_compressed(tensor):
                memo[id(tensor)] = tensor.detach().clone()
    return copy.deepcopy(value, memo)


def is_compressed(tensor: torch.Tensor) -> bool:
    """Whether its layout is like CSR, which torch can neither deep-copy nor give new ``data``."""
    return tensor.layout not in (torch.strided, torch.sparse_coo)


def _prepare_memo(root: nn.Module, memo: Memo) -> None:
    """Put into the memo the copies that ``deepcopy`` would make slowly, or not at all."""
    lazy_buffer: Any = nn.parameter.UninitializedBuffer  # Its stub lacks the arguments.
    for buffer in root.buffers():
        if nn.parameter.is_lazy(buffer) and id(buffer) not in memo:
            memo[id(buffer)] = lazy_buffer(device=buffer.device, dtype=buffer.dtype)

    for module in root.modules():
        # A copy with a compiler of its own would compile again.
        compiler = compiler_of(module)
        if compiler is not None:
            memo[id(compiler)] = compiler
        # Each module has a dozen empty tables of hooks, on which deepcopy spends half its time.
        for value in vars(module).values():
            is_empty_table = type(value) in (dict, OrderedDict, set) and not value
            if is_empty_table and id(value) not in memo:
                memo[id(value)] = type(value)()


def _copy_generated_code(root: nn.Module, memo: Memo) -> None:
    """Copy the traced modules, and the parents of traced or scripted ones, into the memo.

    Their own ``__deepcopy__`` would compile their code again, which takes as long as many calls of
    the model. A parent may save and load such children as it is copied, which is as slow. So each
    is made as an empty object, and its attributes are then copied in.
    """
    generated = (torch.fx.GraphModule, torch.jit.ScriptModule)
    to_fill = []
    for module in root.modules():
        if id(module) in memo or isinstance(module, torch.jit.ScriptModule):
            continue
        if isinstance(module, torch.fx.GraphModule):
            memo[id(module.graph)] = module.graph  # The copy shares it.
        elif not any(isinstance(child, generated) for child in module.children()):
            continue
        memo[id(module)] = object.__new__(type(module))
        to_fill.append(module)
    for module in to_fill:
        memo[id(module)].__dict__.update(copy.deepcopy(vars(module), memo))


def _uncopyable(value: Any, seen: set[int]) -> list[Any]:
    """The innermost objects in ``value`` that ``deepcopy`` refuses."""
    if id(value) in seen or isinstance(value, torch.Tensor | type | FunctionType):
        return []
    seen.add(id(value))

    if isinstance(value, MethodType):
        return _uncopyable(value.__self__, seen)
    inside = []
    for _, attribute in attributes(value):
        inside += _uncopyable(attribute, seen)
    if inside or isinstance(value, nn.Module | dict | list | tuple):
        return inside

    # Tell deepcopy that every other object seen is copied already, so that only this one can fail.
    already_tried: Memo = dict.fromkeys(seen - {id(value)})
    try:
        copy.deepcopy(value, already_tried)
    except Exception:
        return [value]
    return []


def function_like(
    function: FunctionType, scope: dict[str, Any], cells: tuple[CellType, ...]
) -> FunctionType:
    """The same function, with other globals and another closure."""
    new = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    new.__kwdefaults__ = function.__kwdefaults__
    new.__module__ = function.__module__
    new.__qualname__ = function.__qualname__
    vars(new).update(vars(function))
    return new


def _names_used(code: CodeType) -> Iterator[str]:
    """The global and attribute names in the code, and in the functions nested inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_used(constant)


def _restore_instance_methods(memo: Memo) -> None:
    """Give each copied module the methods that were set on its original instance.

    A layer may generate new methods as it is copied, but the copy must run the original's code.
    """
    originals = memo.get(id(memo), ())  # deepcopy keeps the originals alive under this key.
    for original in originals:
        if not isinstance(original, nn.Module) or id(original) not in memo:
            continue
        new = memo[id(original)]
        keep_compiled(original, new)
        for name, value in vars(original).items():
            if type(value) is MethodType and value.__self__ is original:
                object.__setattr__(new, name, MethodType(value.__func__, new))


def _rebind_closures(parts: list[Any], memo: Memo) -> None:
    """Point the closures that the copy holds at the copied objects.

    ``deepcopy`` shares functions, so a lambda kept by a layer would still use the original layer.
    """
    for part in parts:
        table: Any = vars(part) if isinstance(part, nn.Module) else part
        if type(table) not in (dict, OrderedDict, list) or not table:
            continue
        entries = enumerate(table) if type(table) is list else table.items()
        for key, value in entries:
            is_closure = type(value) is FunctionType and value.__closure__
            if is_closure and compiler_of(value) is None:
                table[key] = _rebound(value, memo)


def _rebound(function: FunctionType, memo: Memo, depth: int = 0) -> FunctionType:
    """The function, with a closure that refers to the copies."""
    cells = tuple(_rebound_cell(cell, memo, depth) for cell in function.__closure__ or ())
    return function_like(function, function.__globals__, cells)


def _rebound_cell(cell: CellType, memo: Memo, depth: int) -> CellType:
    try:
        value = cell.cell_contents
    except ValueError:  # An empty cell.
        return cell
    if isinstance(value, MethodType) and id(value.__self__) in memo:
        return CellType(MethodType(value.__func__, memo[id(value.__self__)]))
    if isinstance(value, FunctionType) and value.__closure__ and depth < _CLOSURE_DEPTH:
        return CellType(_rebound(value, memo, depth + 1))
    if id(value) in memo:
        return CellType(memo[id(value)])
    return cell
