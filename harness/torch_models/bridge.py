"""Presents a function of a framework with gradients of its own, such as JAX, as a torch module.

The laws treat a model's weights as part of the model, but a JAX function takes its weights as an
argument. So the ``Bridge`` *holds* such arguments: it keeps their arrays as torch parameters and
buffers, and puts them back into each call. An array's *place* is its index in the flat list of a
call's arrays, in which the held ones come first.

A *pytree* is JAX's word for nested containers of arrays. ``backend.flatten`` splits one into its
*leaves*, each with its path, and the *nesting* from which ``backend.unflatten`` builds it again.
"""

import copy
import inspect
import re
import sys
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch import nn

from gnncheck.frameworks.jraph_padding import Padding
from gnncheck.frameworks.protocol import Backend, NoGradients, map_leaves
from gnncheck.installed import INSTALLED
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.libraries import to_array
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.counting import is_counting
from gnncheck.torch_models.flat_calls import FlatCall, OwnFunction, Tree

#: A weight whose path has one of these words is a running statistic, which nothing trains.
_STATISTICS = {"batch_stats", "mean", "var"}


class _Autodiff(torch.autograd.Function):
    """Connects outputs that are already computed to torch's autograd.

    Its backward pass asks the other framework for the gradients, through ``pullback``.
    """

    is_autodiff = True  # So that it is not tested as one of the user's hand-written functions.

    @staticmethod
    def forward(ctx: Any, pullback: Any, outputs: Any, *sources: Any) -> Any:
        ctx.pullback = pullback
        ctx.placements = [(each.dtype, each.device) for each in sources]
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        found = ctx.pullback(list(map(to_array, cotangents)))
        gradients = [
            None if values is None else torch.tensor(values, dtype=dtype, device=device)
            for values, (dtype, device) in zip(found, ctx.placements, strict=True)
        ]
        return None, None, *gradients


@dataclass
class _Shared:
    """What all copies of a bridge share: the held arguments as given, and what calls have shown.

    Attributes:
        plain_keys: the places of the held integer arrays that serve as PRNG keys. None until a
            call has shown which they are.
        no_gradients: why the framework cannot differentiate the model, if it cannot.
    """

    held: Mapping[str, Any]
    plain_keys: frozenset[int] | None = None
    tried_gradients: bool = False
    no_gradients: str | None = None

    def __deepcopy__(self, memo: Any) -> "_Shared":
        return self


class Bridge(nn.Module):
    """A torch module that runs a foreign model. Its parameters are copies of the model's weights.

    Args:
        held: the arguments that the bridge supplies itself, by name and in order. A call passes
            ``Held.ARGUMENT`` in place of each.
        fixed: the names of the held arguments that are not trained.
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
        self.backend = backend
        self.fixed = tuple(fixed)
        self.padding = padding
        #: The signature of the user's function, by which its arguments are read. That of
        #: ``forward`` says nothing. Whoever makes the bridge may set this and the next.
        self.signature: inspect.Signature | None = None
        #: The user's function, whose source is read in place of that of ``forward``.
        self.as_written: Any = None
        #: The machine epsilon of the least precise floats in the last call, or 0 if unknown.
        self.epsilon = 0.0
        self._shared = _Shared(held)

        # A model is one of three things: a plain function, a pytree that holds weights and can be
        # called, as an Equinox module is, or a method of such a pytree. For a method,
        # taken_apart() gives its plain function, with the pytree as the first bound argument.
        function, bound_args, bound_keywords = taken_apart(model, backend)
        is_pytree = _is_container(function, backend)
        module = function if is_pytree else None
        #: This bridge's own copy of the function. ``deepcopy`` would share a bare function, while
        #: ``OwnFunction`` has it copied with its state whenever the bridge is copied. A pytree is
        #: rebuilt from the held arrays for each call, so it needs no copy, and the wrapper holds
        #: None.
        self._own = OwnFunction(None if is_pytree else ModelCopy.of(function).model)
        #: Whether each call runs on a module that is newly put together from its weights.
        self.rebuilds_model = is_pytree or _is_method_of_pytree(model, backend)

        #: An entry for each held array. For floats it is the name of their parameter or buffer, and
        #: for any other dtype it is the array itself.
        self._arrays: list[str | Array] = []
        #: The places in that list of the PRNG keys that have JAX's own key dtype.
        self._typed_keys: set[int] = set()
        #: The containers that the held arrays came from, to put them back into for each call.
        self._held_tree = self._hold(module, bound_args, bound_keywords, held)

    def _hold(
        self, module: Any, bound_args: Any, bound_keywords: Any, held: Mapping[str, Any]
    ) -> Tree:
        """Store every array of these values, and return the containers without their arrays.

        This fills ``_arrays`` and ``_typed_keys``, and registers the parameters and buffers.
        """
        everything = module, bound_args, bound_keywords, list(held.values())
        leaves, nesting = self.backend.flatten(everything)
        # A leaf's *index* counts all the leaves, while a *place* counts only those that are arrays.
        # `names`, `identities` and `key_indices` go by index. `_leaf_names` gets the same values as
        # are in `everything`, one argument at a time, so its leaves come in the same order.
        names = self._leaf_names([module, *bound_args, bound_keywords], held)
        identities = self.backend.identities(everything)  # Equal for one weight that is shared.
        key_indices = self.backend.key_places(everything)  # The leaves that are typed PRNG keys.

        stored: dict[Hashable, str | Array] = {}
        for index, (_, leaf) in enumerate(leaves):
            if not self._is_array(leaf):
                continue
            identity = identities[index]
            if identity not in stored:
                argument, path = names[index]
                stored[identity] = self._store(argument, path, self.backend.to_numpy(leaf))
            if index in key_indices:
                place = len(self._arrays)
                self._typed_keys.add(place)
            self._arrays.append(stored[identity])
        return Tree.of(nesting, [leaf for _, leaf in leaves], self._is_array)

    def _leaf_names(self, unnamed: Sequence[Any], held: Mapping[str, Any]) -> list[tuple[str, str]]:
        """For each leaf of these values in turn: its argument's name or "", and its path in it."""
        arguments = [("", value) for value in unnamed] + list(held.items())
        names = []
        for argument, value in arguments:
            leaves, _ = self.backend.flatten(value)
            names += [(argument, path) for path, _ in leaves]
        return names

    def _is_array(self, value: Any) -> bool:
        return isinstance(value, (np.ndarray, self.backend.array_type))

    def _store(self, argument: str, path: str, values: Array) -> str | Array:
        """Register floats as a parameter or a buffer, and return its name. Return others as is."""
        if values.dtype.kind != "f":
            return values
        words = re.findall(r"\w+", f"{argument} {path}")
        name = "/".join(words) or "weight"
        while hasattr(self, name):
            name += "_"
        tensor = in_torch(values, self.backend)
        is_statistic = not _STATISTICS.isdisjoint(words)
        if argument in self.fixed or is_statistic:
            self.register_buffer(name, tensor)
        else:
            self.register_parameter(name, nn.Parameter(tensor))
        return name

    @property
    def takes_keys(self) -> bool:
        """Whether it holds a PRNG key, which then changes with torch's seed."""
        return bool(self._typed_keys or self._shared.plain_keys)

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
        arguments = (*args, *keywords.values())
        [graph] = [each for each in arguments if isinstance(each, self.backend.graph_type)]
        real_sizes = Padding.of(graph)
        padded_sizes = self.padding.around(real_sizes)
        padded = padded_sizes.pad(graph)
        result = self._call(
            tuple(padded if each is graph else each for each in args),
            {name: padded if each is graph else each for name, each in keywords.items()},
        )
        return padded_sizes.cut(result, real_sizes)

    def _call(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        """Run the foreign model on the held arrays and these tensors, and give tensors back."""
        found, nesting = self.backend.flatten((args, keywords))
        leaves = [leaf for _, leaf in found]
        given = Tree.of(nesting, leaves, torch.is_tensor)
        # The whole call, as a function of one flat list of arrays.
        call = FlatCall(given, self._held_tree, tuple(self.held), self._own, self.backend)
        inputs = [getattr(self, each) if isinstance(each, str) else each for each in self._arrays]
        inputs += filter(torch.is_tensor, leaves)
        arrays = [to_array(each) if isinstance(each, torch.Tensor) else each for each in inputs]
        with _libraries_untraced():
            call = replace(call, plain_keys=self._plain_keys(call, arrays))
            for place in self._typed_keys | call.plain_keys:
                arrays[place] = _seeded(arrays[place])
            returned, result_nesting = self.backend.flatten(self.backend.run(call, arrays))
        self.epsilon = self.backend.epsilon
        outputs = [
            torch.tensor(self.backend.to_numpy(leaf)) if self._is_array(leaf) else leaf
            for _, leaf in returned
        ]
        pullback = partial(self.backend.gradients, call, arrays)
        outputs = self._with_gradients(outputs, inputs, pullback)
        return self.backend.unflatten(result_nesting, outputs)

    def _plain_keys(self, call: FlatCall, arrays: Sequence[Array]) -> frozenset[int]:
        """The places of the held integer arrays that serve as PRNG keys.

        An array is a key if the model still runs when that array is given the dtype of a key. Each
        trial runs a deep copy of the call, so that it cannot change any state that the function
        keeps.
        """
        if self._shared.plain_keys is None:
            untyped = set(range(len(self._arrays))) - self._typed_keys
            candidates = [place for place in untyped if self.backend.may_be_key(arrays[place])]
            if candidates:
                # If this call raises even with plain integers, the trials below would prove
                # nothing. So let the error escape, and decide on a later call.
                self.backend.run(copy.deepcopy(call), arrays)
            self._shared.plain_keys = frozenset(
                place for place in candidates if self._runs_with_key(call, arrays, place)
            )
        return self._shared.plain_keys

    def _runs_with_key(self, call: FlatCall, arrays: Sequence[Array], place: int) -> bool:
        trial = replace(copy.deepcopy(call), plain_keys=frozenset([place]))
        try:
            self.backend.run(trial, arrays)
        except Exception:
            return False
        return True

    def _with_gradients(
        self, outputs: list[Any], inputs: Sequence[Any], pullback: Callable[..., Any]
    ) -> list[Any]:
        """The same outputs, tied to the inputs for autograd if gradients are wanted."""
        sources = list(filter(_is_float, inputs))
        results = list(filter(_is_float, outputs))
        wants_gradients = torch.is_grad_enabled() and any(each.requires_grad for each in sources)
        if not (wants_gradients and results and self._has_gradients(pullback, results)):
            return outputs
        tied = iter(_Autodiff.apply(pullback, results, *sources))  # type: ignore[no-untyped-call]
        return [next(tied) if _is_float(each) else each for each in outputs]

    def _has_gradients(self, pullback: Callable[..., Any], results: Sequence[Any]) -> bool:
        """Whether the framework can differentiate the model. Only the first call tries it."""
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
    """Hide the lines of installed libraries from the tracer that counts a call's work.

    How many lines a framework runs depends on the state of its caches, and not on the model.
    """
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
    """The function or module inside a model, and the arguments that are already bound to it.

    ``backend.for_inference`` gives a copy of a module in eval mode, and leaves a function as it is.
    """
    function, bound, keywords = model, (), {}
    if isinstance(model, partial):
        function, bound, keywords = model.func, model.args, model.keywords
    if _is_method_of_pytree(model, backend):
        return function.__func__, (backend.for_inference(function.__self__), *bound), keywords
    return backend.for_inference(function), bound, keywords


def _is_method_of_pytree(model: Any, backend: Backend) -> bool:
    function = model.func if isinstance(model, partial) else model
    return inspect.ismethod(function) and _is_container(function.__self__, backend)


def in_torch(value: Any, backend: Backend) -> Any:
    """The value with a tensor for each array, in the dtype that the framework would compute in."""

    def converted(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            leaf = backend.from_numpy(leaf)  # JAX narrows what is 64 bits wide.
        is_array = isinstance(leaf, backend.array_type)
        return torch.tensor(backend.to_numpy(leaf)) if is_array else leaf

    return map_leaves(backend, converted, value)


def _is_container(value: Any, backend: Backend) -> bool:
    """Whether the framework treats the value as a pytree node, and not as a single leaf."""
    leaves, _ = backend.flatten(value)
    return not any(leaf is value for _, leaf in leaves)


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _seeded(key: Array) -> Array:
    """The PRNG key mixed with torch's seed. Under seed 0, it is the key that the user gave."""
    return key ^ np.uint32(torch.initial_seed() % 2**32)
