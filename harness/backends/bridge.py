"""Presents a function of a framework with gradients of its own, such as JAX, as a torch module."""

import inspect
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import nn

from gnncheck.backends.copies import ModelCopy
from gnncheck.backends.counting import is_counting
from gnncheck.backends.flat_calls import FlatCall, OwnFunction, Tree, is_key
from gnncheck.frameworks.jraph_padding import Padding
from gnncheck.frameworks.protocol import Backend, NoGradients, map_leaves
from gnncheck.installed import INSTALLED
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.libraries import to_array

#: A weight whose path has one of these words is a running statistic, which nothing trains.
_STATISTICS = {"batch_stats", "mean", "var"}


class _Autodiff(torch.autograd.Function):
    """Ties outputs that were already computed to their sources, by the framework's gradients."""

    is_autodiff = True

    @staticmethod
    def forward(ctx: Any, pullback: Any, outputs: Any, *sources: Any) -> Any:
        ctx.pullback, ctx.like = pullback, [(each.dtype, each.device) for each in sources]
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        found = zip(ctx.pullback(list(map(to_array, cotangents))), ctx.like, strict=True)
        gradients = [
            None if values is None else torch.tensor(values, dtype=dtype, device=device)
            for values, (dtype, device) in found
        ]
        return None, None, *gradients


@dataclass
class _Shared:
    """What all copies of a bridge share: the held arguments as they were given, and findings."""

    held: Mapping[str, Any]
    tried_gradients: bool = False
    no_gradients: str | None = None

    def __deepcopy__(self, memo: Any) -> "_Shared":
        return self


class Bridge(nn.Module):
    """Takes and gives tensors. The weights that the model or a held argument has are its own.

    Args:
        held: the arguments for which a call gives ``Held.ARGUMENT``, by name, in their order.
        fixed: the names of those that are not trained.
        padding: if given, each call is padded as jraph does, and the padding cut off its result.
    """

    def __init__(
        self,
        model: Any,
        backend: Backend,
        held: Mapping[str, Any],
        fixed: Collection[str] = (),
        padding: Padding | None = None,
    ) -> None:
        super().__init__()
        self.backend, self.fixed, self.padding = backend, tuple(fixed), padding
        #: Those of the user's own function, where they are known.
        self.signature: inspect.Signature | None = None
        self.as_written: Any = None
        self._names, self._shared = tuple(held), _Shared(held)
        function, bound, keywords = taken_apart(model, backend)
        is_plain = not _is_container(function, backend)
        self._own = OwnFunction(ModelCopy.of(function).model if is_plain else None)
        module = None if is_plain else function
        #: Whether each call runs on a module that is newly put together from its weights.
        self.rebuilds_model = not is_plain or len(bound) > len(getattr(model, "args", ()))
        leaves, nesting = backend.flatten((module, bound, keywords, list(held.values())))
        self._held = Tree.of(nesting, [leaf for _, leaf in leaves], self._is_array)
        self._arrays: list[str | Array] = []
        # In the order of those leaves.
        owners = [("", module), *(("", each) for each in bound), ("", keywords), *held.items()]
        for name, value in owners:
            for path, leaf in backend.flatten(value)[0]:
                if self._is_array(leaf):
                    self._arrays.append(self._kept(name, path, backend.to_numpy(leaf)))

    def _is_array(self, value: Any) -> bool:
        return isinstance(value, (np.ndarray, self.backend.array_type))

    def _kept(self, argument: str, path: str, values: Array) -> str | Array:
        """Floats become a parameter or a buffer, whose name is given back."""
        if values.dtype.kind != "f":
            return values
        words = re.findall(r"\w+", f"{argument} {path}")
        name = "/".join(words) or "weight"
        if name.endswith("/b"):  # Haiku's word, spelt out for the laws that know a bias by it.
            name += "ias"
        while hasattr(self, name):
            name += "_"
        tensor = in_torch(values, self.backend)
        if argument in self.fixed or not _STATISTICS.isdisjoint(words):
            self.register_buffer(name, tensor)
        else:
            self.register_parameter(name, nn.Parameter(tensor))
        return name

    @property
    def takes_keys(self) -> bool:
        """Whether it holds a PRNG key, which then changes with torch's seed."""
        return any(map(is_key, self._arrays))

    @property
    def held(self) -> Mapping[str, Any]:
        return self._shared.held

    @property
    def no_gradients(self) -> str | None:
        """Why the framework could not differentiate the model, if it could not."""
        return self._shared.no_gradients

    def forward(self, *args: Any, **keywords: Any) -> Any:
        if self.padding is None:
            return self._call(args, keywords)
        [graph] = [x for x in (*args, *keywords.values()) if isinstance(x, self.backend.graph_type)]
        real = Padding.of(graph)
        sizes = self.padding.around(real)
        padded = sizes.pad(graph)
        result = self._call(
            tuple(padded if each is graph else each for each in args),
            {name: padded if each is graph else each for name, each in keywords.items()},
        )
        return sizes.cut(result, real)

    def _call(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        found, nesting = self.backend.flatten((args, keywords))
        leaves = [leaf for _, leaf in found]
        given = Tree.of(nesting, leaves, torch.is_tensor)
        call = FlatCall(given, self._held, self._names, self._own, self.backend)
        inputs: list[Any] = [getattr(self, x) if isinstance(x, str) else x for x in self._arrays]
        inputs += filter(torch.is_tensor, leaves)
        arrays = [to_array(each) if torch.is_tensor(each) else _seeded(each) for each in inputs]
        with _libraries_untraced():
            found, nesting = self.backend.flatten(self.backend.run(call, arrays))
        outputs = [
            torch.tensor(self.backend.to_numpy(leaf)) if self._is_array(leaf) else leaf
            for _, leaf in found
        ]
        sources, results = list(filter(_is_float, inputs)), list(filter(_is_float, outputs))
        pullback = partial(self.backend.gradients, call, arrays)
        wants_gradients = torch.is_grad_enabled() and any(each.requires_grad for each in sources)
        if wants_gradients and results and self._has_gradients(pullback, results):
            tied = iter(_Autodiff.apply(pullback, results, *sources))  # type: ignore[no-untyped-call]
            outputs = [next(tied) if _is_float(each) else each for each in outputs]
        return self.backend.unflatten(nesting, outputs)

    def _has_gradients(self, pullback: Callable[..., Any], results: Sequence[Any]) -> bool:
        if not self._shared.tried_gradients:
            self._shared.tried_gradients = True
            try:
                pullback(list(map(to_array, results)))
            except NoGradients as error:
                self._shared.no_gradients = str(error)
            except Exception:  # The backward pass will raise it again, for the laws to report.
                return True
        return self._shared.no_gradients is None


@contextmanager
def _libraries_untraced() -> Iterator[None]:
    """The lines that a framework runs depend on its caches, so they must not count as work."""
    before = sys.gettrace()
    if before is None or not is_counting():  # A debugger or a coverage tool is left alone.
        yield
        return

    def on_call(frame: FrameType, event: Any, argument: Any) -> Any:
        is_library = frame.f_code.co_filename.startswith(INSTALLED)
        return None if is_library else before(frame, event, argument)

    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)


def taken_apart(model: Any, backend: Backend) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The function or module inside a model, and the arguments that are already bound to it."""
    function, bound, keywords = model, (), {}
    if isinstance(model, partial):
        function, bound, keywords = model.func, model.args, model.keywords
    if inspect.ismethod(function) and _is_container(function.__self__, backend):
        return function.__func__, (backend.for_inference(function.__self__), *bound), keywords
    return backend.for_inference(function), bound, keywords


def in_torch(value: Any, backend: Backend) -> Any:
    """With tensors for arrays, in the dtypes that the framework would compute in."""

    def converted(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            leaf = backend.from_numpy(leaf)  # JAX narrows what is 64 bits wide.
        is_array = isinstance(leaf, backend.array_type)
        return torch.tensor(backend.to_numpy(leaf)) if is_array else leaf

    return map_leaves(backend, converted, value)


def _is_container(value: Any, backend: Backend) -> bool:
    return not any(leaf is value for _, leaf in backend.flatten(value)[0])


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _seeded(values: Array) -> Array:
    """With torch's seed at 0, a key is the one that the user gave."""
    return values ^ np.uint32(torch.initial_seed() % 2**32) if is_key(values) else values
