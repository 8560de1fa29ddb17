"""Private copies of a model, so that the user's own is never touched."""

import gc
from collections import deque
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from gnncheck.properties.engine.weights import jitter, perturb
from gnncheck.torch_models.calculators import is_calculator, networks_of
from gnncheck.torch_models.deep_copy import DeepCopy, is_compressed

#: Older copies are dropped once all of them would take more than this.
_MOST_BYTES = 2**29


class ModelCopy:
    """A deep copy of a module, method or function, with every tensor that it holds.

    The objects in ``shared`` are not copied, but used as they are.

    Attributes:
        model: the copy, to be called.
        root: the module itself, or one that holds the modules which a function uses.
        tensors: every tensor that it holds, even outside ``parameters()`` and ``buffers()``.
        lent: keeps account of the copies that were made from this one and are still in use.
        cpu_copy: a copy on the CPU that takes each call first, if this one is on a GPU. There a
            bad index only raises, while on a GPU it could end all later calls too.
    """

    cpu_copy: "ModelCopy | None" = None

    def __init__(self, original: Any, shared: Iterable[Any] = ()) -> None:
        copied = DeepCopy(original, list(shared))
        self.model = copied.value
        self._shared = copied.shared

        owner = getattr(self.model, "__self__", self.model)
        self.is_module = isinstance(owner, nn.Module)
        self.root: nn.Module = owner if self.is_module else _modules_used(owner, copied.captured)
        for weight in self.root.parameters():
            if not weight.is_leaf:  # A scripted module's copy is still tied to the original.
                weight.detach_().requires_grad_()

        self.tensors = _distinct_tensors(
            [*self.root.parameters(), *self.root.buffers(), *copied.parts]
        )
        self.lent = Loans()

    @classmethod
    def of(cls, original: Any) -> "ModelCopy":
        """The first copy of a user's model, which may hold activations from an earlier call."""
        with _CopyActivations(original):
            return cls(original)

    def copy(self) -> "ModelCopy":
        """A further copy. To make room for it, the holders of older ones may have to drop them."""
        self.lent.make_room(self.nbytes)
        new = ModelCopy(self.model, self._shared)
        if self.cpu_copy is not None:
            new.cpu_copy = self.cpu_copy.copy()
        return new

    @property
    def nbytes(self) -> int:
        sized = (t for t in self.tensors if not nn.parameter.is_lazy(t))
        return sum(t.nbytes for t in sized if t.layout == torch.strided)

    @property
    def weights(self) -> list[torch.Tensor]:
        """The tensors of floats that are parameters, even frozen ones, or that want a gradient."""
        floats = (t for t in self.tensors if not nn.parameter.is_lazy(t) and t.is_floating_point())
        return [t for t in floats if t.requires_grad or isinstance(t, nn.Parameter)]

    def named_weights(self) -> list[tuple[str, torch.Tensor]]:
        names = {id(weight): name for name, weight in self.root.named_parameters()}
        named = []
        for weight in self.weights:
            name = names.get(id(weight), f"a {list(weight.shape)} weight")
            named.append((name, weight))
        return named

    def set_mode(self, training: bool) -> None:
        with torch.no_grad():  # A module may work out buffers from its weights as it switches.
            self.root.train(training)
        self.tensors = _distinct_tensors([*self.tensors, *self.root.buffers()])

    @contextmanager
    def as_trained(self) -> Iterator[None]:
        """Set the flag ``training`` on each module for a while, except on norms with statistics.

        No weight changes, and no module's own ``train()`` runs.
        """
        switched = []
        for module in self.root.modules():
            keeps_statistics = hasattr(module, "running_mean")
            if not module.training and not keeps_statistics:
                module.training = True
                switched.append(module)
        try:
            yield
        finally:
            for module in switched:
                module.training = False

    @property
    def padding_rows(self) -> list[torch.Tensor]:
        """The rows of embedding tables that training never moves."""
        tables = (m for m in self.root.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag))
        return [m.weight.data[m.padding_idx] for m in tables if m.padding_idx is not None]

    def convert(self, device: torch.device, floats: torch.dtype | None) -> None:
        """Move every tensor to the device in place, and cast the floats unless that is None."""
        for tensor in self.tensors:
            dtype = floats if tensor.is_floating_point() else None
            if is_compressed(tensor):  # A layout such as CSR, whose ``data`` cannot be replaced.
                torch.utils.swap_tensors(tensor, tensor.to(device, dtype, copy=True))
            else:
                tensor.data = tensor.data.to(device, dtype)

    def perturb(self, seed: int) -> None:
        """Add noise to the trainable weights, as training would."""
        perturb(self.weights, seed, self.root.modules())

    def jitter(self, seed: int, size: float) -> None:
        """Change every weight by a relative amount of about ``size``, to change the rounding."""
        jitter(self.weights, seed, size)


class Borrower(Protocol):
    """Something that holds a copy of a model, and can do without it."""

    def give_back(self) -> None:
        """Drop the copy. It can be made again when it is next needed."""


class Loans:
    """Limits the memory that the copies of one model take, by tracking who holds each."""

    def __init__(self) -> None:
        self._bytes_held = WeakKeyDictionary[Borrower, int]()

    def add(self, borrower: Borrower, nbytes: int) -> None:
        self._bytes_held[borrower] = nbytes

    def forget(self, borrower: Borrower) -> None:
        self._bytes_held.pop(borrower, None)

    def make_room(self, nbytes: int) -> None:
        """Have the oldest borrowers drop their copies, until one more of this size fits."""
        needed = 2 * nbytes  # The new copy may be converted to float64.
        for borrower in list(self._bytes_held):
            if sum(self._bytes_held.values()) + needed > _MOST_BYTES:
                del self._bytes_held[borrower]
                borrower.give_back()
        # Modules have reference cycles, so only the garbage collector frees a dropped one. It is
        # slow, and so is run only for copies that take a good share of the allowance.
        is_large = nbytes > _MOST_BYTES / 16
        if is_large:
            gc.collect()


def _distinct_tensors(values: Iterable[Any]) -> list[torch.Tensor]:
    by_id = {id(value): value for value in values if isinstance(value, torch.Tensor)}
    return list(by_id.values())


def _modules_used(function: Any, captured: dict[str, Any]) -> nn.Module:
    """A module whose children are the modules that a function or a callable object uses."""
    holder = nn.Module()
    own_attributes = getattr(function, "__dict__", {})
    waiting = deque({**own_attributes, **captured}.items())
    while waiting:
        name, value = waiting.popleft()
        value = getattr(value, "__self__", value)  # A method stands for its object.
        if isinstance(value, nn.Module):
            holder._modules[name] = value
        elif is_calculator(value):  # An ASE calculator, which wraps its networks.
            waiting.extend(networks_of(value).items())
        elif isinstance(value, list | tuple | dict):
            entries = value.items() if isinstance(value, dict) else enumerate(value)
            for key, entry in entries:
                if isinstance(entry, nn.Module):
                    waiting.append((f"{name}[{key!r}]", entry))
    return holder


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
    """Lets ``deepcopy`` copy a tensor that was computed from others, which it otherwise refuses."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        owner = getattr(original, "__self__", original)
        weights = owner.parameters() if isinstance(owner, nn.Module) else ()
        self._registered = {id(weight) for weight in weights}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.Tensor.__deepcopy__ and not args[0].is_leaf:
            tensor = args[0]
            return tensor.detach().clone().requires_grad_(self._is_stray_weight(tensor))
        return func(*args, **(kwargs or {}))

    def _is_stray_weight(self, tensor: torch.Tensor) -> bool:
        """Whether a computed tensor was meant as a weight, and is not a leftover activation.

        ``Parameter(...).to(...)`` gives such a tensor. Unlike an activation, it comes from no
        registered weight, or else from a ``Parameter`` that the module failed to register.
        """
        leaves = autograd_leaves([tensor])
        unregistered = [leaf for leaf in leaves if id(leaf) not in self._registered]
        if len(unregistered) == len(leaves):
            return True
        return any(isinstance(leaf, nn.Parameter) for leaf in unregistered)
