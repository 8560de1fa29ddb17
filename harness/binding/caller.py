"""Calls one copy of a model on graphs, under known seeds, dtype, device and grad mode."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from gnncheck.binding.modes import JitteredSolvers, WithoutDropout
from gnncheck.binding.pack import Pack
from gnncheck.binding.plan import Plan
from gnncheck.binding.replica import Replica
from gnncheck.containers import tensors
from gnncheck.properties.engine.devices import CPU, seed_all
from gnncheck.properties.engine.subject import Batching, Form, ModelError, OutsideDomain
from gnncheck.reference.graphs.convert import to_array
from gnncheck.reference.graphs.graph import Array, Graph


class Call(NamedTuple):
    """``changed`` lists the arguments that were written into, if the call was watched."""

    pack: Pack
    outputs: dict[str, torch.Tensor]
    changed: list[str]

    def arrays(self) -> dict[str, Array]:
        return {path: to_array(_dense(tensor)) for path, tensor in self.outputs.items()}


@dataclass(frozen=True)
class Caller:
    """
    Attributes:
        floats: the model's own dtype.
        precise: use float64 in its place.
        grad: whether the model needs autograd even for a plain answer.
        solver_factor: scales each matrix that is decomposed or inverted, to change its rounding.
        as_default: make the device torch's default, for code that makes tensors with none.
    """

    plan: Plan
    device: torch.device
    floats: torch.dtype
    precise: bool = False
    grad: bool = True
    dropout: bool = True
    solver_factor: float = 1.0
    as_default: bool = False

    def pack(self, graphs: Sequence[Graph], form: Form = "usual") -> Pack:
        floats = torch.float64 if self.precise else self.floats
        return Pack(graphs, floats, self.precise, self.device, form)

    def __call__(
        self,
        replica: Replica,
        pack: Pack,
        *,
        seed: int = 0,
        grad: bool = False,
        watch: bool = False,
        before: Callable[[dict[str, Any]], object] | None = None,
    ) -> Call:
        if replica.scout is not None:
            on_cpu = replace(pack, device=CPU, tracked=None, built={})
            replace(self, device=CPU, as_default=False)(replica.scout, on_cpu, seed=seed)
        with ExitStack() as stack:
            if self.precise:
                stack.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(torch.float64)
            arguments = self.plan.arguments(pack)
            given = [leaf for name, value in arguments.items() for leaf in tensors(value, name)]
            originals = [tensor.detach().clone() for _, tensor in given] if watch else []
            if before is not None:
                before(arguments)
            stack.enter_context(torch.set_grad_enabled(grad or self.grad))
            if self.as_default:
                stack.enter_context(self.device)
            if self.device.type == "cuda":
                # cuDNN both rounds coarsely and refuses a backward pass in eval mode.
                stack.enter_context(torch.backends.cudnn.flags(enabled=False))
            if not self.dropout:
                stack.enter_context(WithoutDropout())
            if self.solver_factor != 1:
                stack.enter_context(JitteredSolvers(self.solver_factor))
            seed_all(seed, self.device)
            try:
                result = self.plan.invoke(replica.model, arguments)
            except (Exception, SystemExit) as error:
                raise self.blame(error, pack.graphs) from error
        outputs = dict(tensors(result, "output"))
        changed = [
            path
            for (path, tensor), original in zip(given, originals, strict=False)
            if was_changed(tensor, original)
        ]
        return Call(pack, {path: t for path, t in outputs.items() if not _freed(t)}, changed)

    def blame(self, error: BaseException, graphs: Sequence[Graph], during: str = "it") -> Exception:
        """An error on graphs beyond any that the user showed is a limit, and not a fault."""
        lines = str(error).strip().splitlines()
        message = f"{during} raised {type(error).__name__}" + (
            f": {lines[0][:300]}" if lines else ""
        )
        extent = self.plan.evidence.extent
        joined = self.plan.batching is Batching.JOINED
        if extent and not all(map(extent.admits, [Graph.join(graphs)] if joined else graphs)):
            return OutsideDomain(f"on graphs unlike yours in size or degree, {message}")
        return ModelError(message)


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _freed(tensor: torch.Tensor) -> bool:
    """Reversible layers free their input's memory, and reading it would end the process."""
    return (
        tensor.layout == torch.strided
        and tensor.numel() > 0
        and not tensor.untyped_storage().nbytes()
    )


def was_changed(tensor: torch.Tensor, original: torch.Tensor) -> bool:
    if _freed(tensor) or (tensor.dtype, tensor.shape) != (original.dtype, original.shape):
        return True
    now, before = _dense(tensor), _dense(original)
    # Missing labels are often NaN, which equals nothing.
    return not torch.equal(now, before) and not torch.allclose(now, before, 0, 0, equal_nan=True)
