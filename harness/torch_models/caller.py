"""Calls one copy of a model on graphs, under known seeds, dtype, device and grad mode."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch.nn import functional

from gnncheck.containers import tensors
from gnncheck.encode.arguments import Encoder, Transform
from gnncheck.frameworks.registry import BACKENDS
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.instruments.dropout import WithoutDropout
from gnncheck.instruments.locations import enter
from gnncheck.instruments.memory import is_freed
from gnncheck.properties.engine.clock import before_a_call
from gnncheck.properties.engine.devices import CPU
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.engine.seeding import seed_all
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reference.graphs.libraries import to_array
from gnncheck.torch_models.compiled import Compilations
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.cpu_trial import KeptOnCpu, is_about_a_device
from gnncheck.torch_models.default_dtype import float64_in_the_process, float64_in_this_thread
from gnncheck.torch_models.lines import LineCoverage
from gnncheck.torch_models.modes import JitteredSolvers, KeepingGraph, WidenedFloats

#: The model's own error message is cut to this many characters.
_LONGEST_MESSAGE = 300


class Returned(NamedTuple):
    """The result of one call.

    Attributes:
        value: what the model returned.
        tensors: the tensors in that value, by their paths, such as "output[0]".
        changed: the paths of the arguments that the model wrote into, if ``watch`` was set.
        inputs: the input tensors that were made to require a gradient, with their names.
    """

    value: Any
    tensors: dict[str, torch.Tensor]
    changed: list[str]
    inputs: list[tuple[str, torch.Tensor]]

    def arrays(self) -> dict[str, Array]:
        return as_arrays(self.tensors)


class FixedGraphCall(Protocol):
    """Calls a model of one fixed graph, with the arrays that it holds renumbered."""

    def __call__(self, model: Any, /, *args: Any, node_order: Any, **keywords: Any) -> Any: ...

    def definition(self, variable: str) -> list[str]:
        """Lines of a script that build it."""


@dataclass(frozen=True)
class Caller:
    """Builds a graph's arguments and calls the model with them.

    Attributes:
        floats: the model's own dtype.
        call: the user's own function for calling the model, as ``call(model, argument)``.
        transform: the user's transform, which is applied to each graph as it is encoded.
        fixed_graph: what each call goes through, if the model is made for one graph.
        precise: use float64 in place of ``floats``.
        widened: in a precise call, use float64 even where the model's code names float32.
        spares_threads: in a precise call, change the default dtype for this thread only.
        grad: run with autograd on.
        input_gradients: make the differentiable inputs require a gradient.
        dropout: False switches dropout off, even in training mode.
        solver_factor: scales each matrix that is decomposed or inverted, to change its rounding.
        as_default: make ``device`` torch's default, for code that makes tensors with no device.
        kept_on_cpu: give the CPU to code that asks for a GPU. See ``cpu_trial.py``.
        as_trained: set the modules' ``training`` flags, but keep norms and dropout in eval mode.
            A model that computes forces by autograd often gives the forces a gradient only then.
        training_switch: the name of an argument that is set to True under ``as_trained``.
        training: the copy is in real training mode, where a norm may refuse a single row.
        lines: records which of the user's lines run.
        compilations: if given, compiled code runs. Otherwise the code runs as it was written.
    """

    spec: Spec
    device: torch.device
    floats: torch.dtype
    call: Callable[[Any, Any], Any] | None = None
    transform: Transform | None = None
    fixed_graph: FixedGraphCall | None = None
    precise: bool = False
    widened: bool = False
    spares_threads: bool = False
    grad: bool = True
    input_gradients: bool = False
    dropout: bool = True
    solver_factor: float = 1.0
    as_default: bool = False
    kept_on_cpu: bool = False
    as_trained: bool = False
    training_switch: str | None = None
    training: bool = False
    lines: LineCoverage | None = None
    compilations: Compilations | None = None

    def __call__(
        self,
        copy: ModelCopy,
        graphs: Sequence[Graph],
        *,
        seed: int = 0,
        watch: bool = False,
        before: Callable[[dict[str, Any]], object] | None = None,
    ) -> Returned:
        """Call the copy on the graphs. An error in the model is raised as :meth:`blame` decides.

        Args:
            watch: find out which arguments the model writes into.
            before: is called with the arguments just before the model is.
        """
        before_a_call()  # Tells the clock of the check, which keeps the time budget.
        if copy.cpu_copy is not None:
            self._try_on_cpu(copy.cpu_copy, graphs, seed)

        floats = torch.float64 if self.precise else self.floats
        # The encoder adds to this list each input that it makes require a gradient.
        tracked: list[tuple[str, torch.Tensor]] | None = [] if self.input_gradients else None
        encoder = Encoder(self.spec, floats, self.precise, self.device, self.transform, tracked)
        with ExitStack() as stack:
            if self.precise and self.spares_threads:
                stack.enter_context(float64_in_this_thread())
            elif self.precise:
                stack.enter_context(float64_in_the_process())
            arguments = encoder.arguments(graphs)
            if self.as_trained:
                stack.enter_context(copy.as_trained())
                if self.training_switch is not None:
                    arguments[self.training_switch] = True

            given = argument_tensors(arguments) if watch else {}
            originals = {path: tensor.detach().clone() for path, tensor in given.items()}
            if before is not None:
                before(arguments)

            self._enter_modes(stack)
            seed_all(seed, self.device)
            try:
                value = self.invoke(copy.model, arguments)
            except OutsideDomain:
                raise
            except (Exception, SystemExit) as error:
                raise self.blame(error, graphs) from error

        outputs = {path: each for path, each in tensors(value, "output") if not is_freed(each)}
        changed = [path for path in given if was_changed(given[path], originals[path])]
        return Returned(value, outputs, changed, tracked or [])

    def _try_on_cpu(self, copy: ModelCopy, graphs: Sequence[Graph], seed: int) -> None:
        """Make the call on the CPU first, and raise its error unless that is about the device.

        On a GPU, the same fault might be a failed assertion that leaves the GPU unusable.
        """
        on_cpu = replace(self, device=CPU, kept_on_cpu=True, as_default=False, compilations=None)
        try:
            on_cpu(copy, graphs, seed=seed)
        except (ModelError, OutsideDomain) as error:
            if not is_about_a_device(error.__cause__):
                raise

    def _enter_modes(self, stack: ExitStack) -> None:
        stack.enter_context(torch.set_grad_enabled(self.grad))
        if self.as_default:
            stack.enter_context(self.device)
        if self.kept_on_cpu:
            stack.enter_context(KeptOnCpu())
        if self.device.type == "cuda":
            # cuDNN both rounds coarsely and refuses a backward pass in eval mode.
            # The context manager cudnn.flags() would raise if the user has set fp32_precision.
            stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
            torch.backends.cudnn.enabled = False
        if self.precise and self.widened:
            stack.enter_context(WidenedFloats())
        if self.as_trained:
            stack.enter_context(KeepingGraph())  # Autograd's graph, for our own backward pass.
        if not self.dropout or self.as_trained:
            stack.enter_context(WithoutDropout())
        if self.lines is not None:
            stack.enter_context(self.lines.tracing())
        if self.solver_factor != 1:
            stack.enter_context(JitteredSolvers(self.solver_factor))

    def invoke(self, model: Any, arguments: Mapping[str, Any]) -> Any:
        """Call the model on ready arguments, without setting seeds or modes, or catching errors."""
        own_call = self.call
        if self.fixed_graph is not None:  # It makes the user's own call in its turn.
            model, own_call = partial(self.fixed_graph, model, own_call=own_call), None
        call = partial(invoke, model, arguments, self.spec.positional, own_call)
        if self.compilations is None:
            return call()
        return self.compilations.call(call)

    def blame(
        self, error: BaseException, graphs: Sequence[Graph], *, in_backward: bool = False
    ) -> Exception:
        """The exception to raise for the model's ``error``.

        That is ``ModelError`` for a fault, or ``OutsideDomain`` if the model was never meant for
        these graphs, as when they are larger than any that the user showed.
        """
        subject = "the backward pass" if in_backward else "it"
        message = f"{subject} raised {type(error).__name__}"
        if lines := str(error).strip().splitlines():
            message += f": {lines[0][:_LONGEST_MESSAGE]}"
        if self.training and _is_refusal_of_one_row(error):
            return OutsideDomain(f"in training mode a norm refuses a single row: {message}")
        # Without node types, a model that refuses nodes with no incoming edge is never given any.
        # With node types, such nodes cannot be avoided.
        if self.spec.node_types and _is_refusal_of_no_neighbours(error):
            return OutsideDomain(f"a layer refuses a node that no edge arrives at: {message}")
        # The extent is the range of sizes and degrees in the user's graphs. It is no excuse in the
        # backward pass, since the forward pass has already accepted the graph.
        extent = None if in_backward else self.spec.extent
        if extent is not None and self.spec.batching is Batching.JOINED:
            graphs = [Graph.join(graphs)]
        if extent is not None and not all(map(extent.admits, graphs)):
            unlike = "unlike yours" if self.spec.examples else "past its limit"
            return OutsideDomain(f"on graphs {unlike} in size or degree, {message}")
        return ModelError(message)


def _is_refusal_of_no_neighbours(error: BaseException) -> bool:
    return any(backend.needs_neighbours(error) for backend in BACKENDS.values())


def _is_refusal_of_one_row(error: BaseException) -> bool:
    checks = (functional._verify_batch_size, functional._verify_spatial_size)  # type: ignore[attr-defined]
    codes = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    return any(check.__code__ in codes for check in checks)


def invoke(
    model: Any, arguments: Mapping[str, Any], positional: int, call: Callable[..., Any] | None
) -> Any:
    """Call the model with the first ``positional`` arguments by position, and the rest by name.

    If the user gave a ``call``, that gets the model and the arguments instead. ``enter(f, ...)``
    just calls ``f``: its frame marks where the user's code begins.
    """
    if call is not None:
        return enter(call, model, *arguments.values())
    items = list(arguments.items())
    return enter(model, *(value for _, value in items[:positional]), **dict(items[positional:]))


def argument_tensors(arguments: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    found: dict[str, torch.Tensor] = {}
    for name, value in arguments.items():
        found.update(tensors(value, name))
    return found


def as_arrays(found: Mapping[str, torch.Tensor]) -> dict[str, Array]:
    return {path: to_array(_dense(tensor)) for path, tensor in found.items()}


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor as dense and real. Complex values get a last axis of size 2."""
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def was_changed(tensor: torch.Tensor, original: torch.Tensor) -> bool:
    if is_freed(tensor) or (tensor.dtype, tensor.shape) != (original.dtype, original.shape):
        return True
    now, before = _dense(tensor), _dense(original)
    if torch.equal(now, before):
        return False
    # Missing labels are often NaN, which equals nothing.
    return not torch.allclose(now, before, rtol=0, atol=0, equal_nan=True)
