"""Reports each tensor operation as it runs, and which tensor came from which.

A caller *marks* some tensors, such as the edges, with any label. The *sources* of every later
tensor are the marks of all that it was computed from. A *listener* is shown each operation.

A ``Value`` stands for what one tensor held at one time, and carries its sources. ``Memory`` keeps
each tensor's current value, even after a write through another view of its storage.
"""

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, overrides
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from gnncheck.instruments.memory import Memory, Value

#: The source of a tensor that was neither marked nor made while recording, such as a weight.
OUTSIDE = "outside"
#: The name of an operation that the recorder makes up. After ``out[0] = row``, torch has written
#: only into a view. The next read of ``out`` is shown as this operation, which joins the parts.
ASSEMBLE = "assemble"
#: Functions by which values leave torch, where they cannot be followed.
EXITS = frozenset({Tensor.numpy, Tensor.tolist, Tensor.__array__})

#: Operations that write all of their first argument, and read none of it.
_OVERWRITING = frozenset({"copy_", "fill_", "zero_", "bernoulli_", "normal_", "uniform_"})


class Operand(NamedTuple):
    """A tensor that an operation took or gave, and the value that it had then."""

    tensor: Tensor
    value: Value


class Operation(NamedTuple):
    """One operation that has just run. Its tensors are the running code's own, and may change.

    Attributes:
        name: torch's own name for it, such as ``addmm`` or ``index_add_``.
        function: gives the result from ``args`` and ``kwargs``.
        within: the torch function that the code called, such as ``functional.linear``, if known.
        inputs: each tensor among the arguments, with its value from before the operation.
        outputs: each tensor that was returned or written into.
        sources: the marks of all the tensors that the outputs were computed from.
    """

    name: str
    function: Any
    within: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    result: Any
    inputs: list[Operand]
    outputs: list[Operand]
    sources: frozenset[Hashable]

    def value_of(self, argument: Any) -> Value | None:
        """The value that an argument had, or None if it is no tensor."""
        return next((each.value for each in self.inputs if each.tensor is argument), None)

    def comes_from(self, argument: Any, source: Hashable) -> bool:
        value = self.value_of(argument)
        return value is not None and source in value.sources


class Recorder:
    """While it is entered, ``listener`` is shown each operation of this thread.

    Operations are those of torch's kernels, so ``x @ w``, ``F.linear`` and ``einsum`` all end in
    a few kinds. The recorder keeps none of them: :class:`History` is a listener that does.

    Args:
        whole: torch functions to show as one operation, without the steps inside them.
            Those of ``EXITS`` always are.
    """

    def __init__(
        self, listener: Callable[[Operation], object], whole: Collection[Any] = ()
    ) -> None:
        self._listener = listener
        self._whole = EXITS | frozenset(whole)
        self._memory = Memory()
        self._modes = ExitStack()
        self._within: Any = None
        self._is_paused = False

    def __enter__(self) -> Self:
        self._modes.enter_context(FunctionCalls(self._run_function))
        self._modes.enter_context(_Kernels(self._run_kernel))
        return self

    def __exit__(self, *_: object) -> None:
        self._modes.close()

    def mark(self, tensor: Tensor, source: Hashable) -> Value:
        """Make ``source`` the one source of a tensor. All that is computed from it inherits it."""
        with self.paused():
            return self._memory.write(tensor, frozenset([source]))

    def value_of(self, tensor: Tensor) -> Value:
        """What a tensor holds now."""
        with self.paused():
            return self._value_of(tensor)

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = was_paused

    def _run_function(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run a torch function, and record it if it is one of those that are shown whole."""
        if self._is_paused:
            return function(*args, **kwargs)
        outer, self._within = self._within, function
        try:
            if function in self._whole:
                return self._record(name_of(function), function, args, kwargs, written=[])
            return function(*args, **kwargs)
        finally:
            self._within = outer

    def _run_kernel(self, kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run one of torch's kernels, and record it."""
        if self._is_paused:
            return kernel(*args, **kwargs)
        if torch.is_inference_mode_enabled():
            # Autograd normally splits a composite operation such as ``linear`` into kernels.
            # Inference mode skips autograd, so the operation is split here.
            with _Kernels(self._run_kernel):
                result = kernel.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        written = _written_arguments(kernel, args, kwargs)
        return self._record(kernel.overloadpacket.__name__, kernel, args, kwargs, written)

    def _record(
        self,
        name: str,
        function: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        written: list[Tensor],
    ) -> Any:
        """Run an operation, update the values of its outputs, and show it to the listener."""
        with self.paused():
            taken = tensors_in([*args, *kwargs.values()])
            inputs = [Operand(tensor, self._value_of(tensor)) for tensor in taken]
            result = function(*args, **kwargs)

            # Count the `out=` tensors. Their names vary from kernel to kernel, but they are the
            # only keyword arguments that a kernel writes into.
            by_keyword = tensors_in(list(kwargs.values()))
            outs = sum(_is_among(tensor, written) for tensor in by_keyword)
            sources = _all_sources([each.value for each in _read_inputs(name, inputs, outs)])
            outputs = [Operand(tensor, self._memory.write(tensor, sources)) for tensor in written]
            for tensor in tensors_in([result]):
                if not _is_among(tensor, written):
                    outputs.append(Operand(tensor, self._memory.view(tensor, sources)))
            self._listener(
                Operation(
                    name, function, self._within, args, kwargs, result, inputs, outputs, sources
                )
            )
        return result

    def _value_of(self, tensor: Tensor) -> Value:
        """A tensor's value. If that is pieced together from others, the listener is told."""
        parts = self._memory.parts(tensor)
        if not parts.values:
            return self._memory.write(tensor, frozenset([OUTSIDE]))
        if parts.is_one_value:
            return parts.values[0]
        # After ``out[0] = row``, for one, ``out`` is made of its old value and that of ``out[0]``.
        sources = _all_sources(parts.values)
        value = self._memory.view(tensor, sources)
        inputs = [Operand(tensor, part) for part in parts.values]
        outputs = [Operand(tensor, value)]
        self._listener(
            Operation(ASSEMBLE, None, self._within, (), {}, tensor, inputs, outputs, sources)
        )
        return value


class OperationMode(TorchDispatchMode):
    """Sees each of torch's own operations, below autograd."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # True would make torch wrap each operation to hide it from the compiler, and so import
        # the compiler, which is slow. Nothing is compiled while this mode is on.
        return False


_Runner = Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]


class _Kernels(OperationMode):
    def __init__(self, run: _Runner) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._run = run

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._run(func, args, kwargs or {})


class FunctionCalls(TorchFunctionMode):
    """The recorder's outer layer: ``run`` makes each call of a torch function in the code's place.

    On its own it is cheap enough for a whole training run, since it sees no kernels.
    """

    def __init__(self, run: _Runner) -> None:
        super().__init__()
        self._run = run

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._run(func, args, kwargs or {})

    def step_aside(self) -> bool:
        """Let calls run at full speed until ``step_in``, and return whether that could be done.

        It cannot while another mode has been entered after this one.
        """
        if overrides._get_current_function_mode() is not self:
            return False
        overrides._pop_mode()
        return True

    def step_in(self) -> None:
        overrides._push_mode(self)


def tensors_in(items: Sequence[Any]) -> list[Tensor]:
    """The tensors among an operation's arguments or results, which nest only in sequences."""
    found = []
    for item in items:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, list | tuple):
            found += tensors_in(item)
    return found


def _is_among(tensor: Tensor, others: Sequence[Tensor]) -> bool:
    return any(tensor is other for other in others)


def name_of(function: Any) -> str:
    """Such as ``linear``, or ``data`` for reading the attribute ``tensor.data``."""
    is_attribute = function.__name__ == "__get__"
    return str(function.__self__.__name__ if is_attribute else function.__name__)


def _all_sources(values: Sequence[Value]) -> frozenset[Hashable]:
    return frozenset().union(*(value.sources for value in values))


def _read_inputs(name: str, inputs: list[Operand], outs: int) -> list[Operand]:
    """The inputs whose entries an operation reads, and not only their shape or dtype.

    ``outs`` is how many of them, always the last, were given as ``out=`` to take the results.
    """
    if name.startswith("new_") or name.endswith("_like"):
        return []
    if name in _OVERWRITING:
        return inputs[1:]
    return inputs[: len(inputs) - outs]


def _written_arguments(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
    written = [
        args[position] if position < len(args) else kwargs.get(name)
        for position, name in _written_parameters(kernel)
    ]
    return tensors_in(written)


@cache
def _written_parameters(kernel: Any) -> list[tuple[int, str]]:
    """The position and name of each parameter that a kernel writes into."""
    if torch.Tag.inplace_view in kernel.tags:  # Such as ``squeeze_``, which changes no entry.
        return []
    return [
        (position, parameter.name)
        for position, parameter in enumerate(kernel._schema.arguments)
        if parameter.alias_info is not None and parameter.alias_info.is_write
    ]
