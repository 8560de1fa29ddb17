"""A model whose calling convention is known: the Subject that laws are checked on."""

import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gnncheck.binding.caller import Caller
from gnncheck.binding.instance import Instance
from gnncheck.binding.layout import Layout
from gnncheck.binding.matrices import Matrix, Pairwise
from gnncheck.binding.modes import CoarsestFloats
from gnncheck.binding.replica import Replica
from gnncheck.binding.roles import role_of
from gnncheck.binding.slots import NodePairs
from gnncheck.generators.domain import Domain
from gnncheck.options import Options
from gnncheck.properties.engine.devices import CPU, next_numbers, seed_all
from gnncheck.properties.engine.law import attempt
from gnncheck.properties.engine.outputs import Level, magnitude
from gnncheck.properties.engine.subject import Batching, ModelError, OutsideDomain, Setup
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph

_FLOAT32 = torch.finfo(torch.float32).eps
_DIRECTIONS = ("vel", "force", "normal", "vec", "direction")


@dataclass
class BoundModel:
    """See ``Subject`` for the attributes that laws use.

    Attributes:
        master: a copy that is never called, from which all others are made.
        probes: the graphs of calls that are known to run.
        ignored: outputs that are not compared, such as integers beside floats.
        scouted: whether each call is tried on the CPU before it goes to the device.
        solves: whether it decomposes or inverts a matrix.
        precise_epsilon: of a run in float64, or None if the model does not allow one.
        input_gradients: whether it runs on inputs that require a gradient.
    """

    name: str
    master: Replica
    caller: Caller
    options: Options
    layouts: dict[str, Layout]
    domain: Domain
    batching: Batching
    probes: Sequence[Sequence[Graph]]
    ignored: Sequence[str] = ()
    scouted: bool = False
    notes: list[str] = field(default_factory=list)
    typical: float = 0.0
    draws: bool = False
    solves: bool = False
    own_epsilon: float = _FLOAT32
    precise_epsilon: float | None = None
    input_gradients: bool = True
    rival: "BoundModel | None" = None
    lacks: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.schema, self.samples = self.caller.plan.schema, self.caller.plan.evidence.samples
        self.probe = self.probes[0][0]
        self.extent = self.caller.plan.evidence.extent
        domain = self.domain
        no_room = domain.connected or 2 * domain.min_nodes > (domain.max_nodes or np.inf)
        if self.batching is Batching.JOINED and no_room:
            self.batching = Batching.NONE
        self.hops = self.options.hops
        self.rounds_at_random = self.caller.device.type != "cpu"
        self.geometry = self._find_geometry()
        self.outputs: Sequence[str] = list(self.layouts)
        self._settle_default_device()
        self._measure()
        self._note_what_is_lacking()
        if self.caller.plan.call is not None and self._entries(3) >= 3 * self._entries(1) > 0:
            self.lacks["batches"] = "call= runs the graphs one at a time"

    def instance(self, setup: Setup) -> Instance:
        return Instance(self, setup)

    def describe(self) -> str:
        """What was inferred, in a line."""
        levels = "; ".join(f"{path} is per {layout.level}" for path, layout in self.layouts.items())
        levels = levels.replace("per pooled", "pooled")
        levels += "".join(f"; {path} is not compared" for path in self.ignored)
        return f"{self.caller.plan.describe()}; {levels}".replace("per unknown", "of unknown level")

    def _settle_default_device(self) -> None:
        if self.caller.device == CPU:
            return
        plain = self.instance(Setup(precise=False))
        if isinstance(attempt(lambda: plain(self.probes[0]))[0], Exception):
            self.caller = replace(self.caller, as_default=True)
            self.notes.append(
                f"it makes tensors with no device, so {self.caller.device} was made the default"
            )

    def _measure(self) -> None:
        """Find which precisions and grad modes the model runs in."""
        own = self.instance(Setup(precise=False, isolated=self.caller.plan.call is not None))
        try:
            with CoarsestFloats() as seen:
                output = own(self.probes[0])[0]
        except (ModelError, OutsideDomain) as error:
            raise InputError(
                f"{self.name} does not run on {self.caller.device}: {error}"
            ) from error
        self.solves = seen.saw_solver
        self.own_epsilon = max(seen.epsilon, torch.finfo(self.caller.floats).eps)
        after_the_call = next_numbers(self.caller.device)
        seed_all(0, self.caller.device)
        self.draws = after_the_call != next_numbers(self.caller.device)
        self.typical = max((magnitude(part.values) for part in output.values()), default=0.0)
        if not self._differentiates(own):
            self.input_gradients = False
            if not self._differentiates(own):
                self.lacks["gradients"] = self.lacks["weights"] = "no output has a gradient"
        # A transform may compute in float32 outside torch, where that cannot be seen.
        self.precise_epsilon = (
            _FLOAT32 if self.options.transform else torch.finfo(torch.float64).eps
        )
        precise = self.instance(Setup())
        try:
            replica = precise.replica
            with CoarsestFloats() as seen:
                precise.caller(replica, precise.caller.pack(self.probes[0]), before=seen.restart)
            self.precise_epsilon = max(seen.epsilon, self.precise_epsilon)
        except (ModelError, OutsideDomain):
            self.precise_epsilon = None
        try:
            replace(own.caller, grad=False)(own.replica, own.caller.pack(self.probes[0]))
            self.caller = replace(self.caller, grad=False)
        except ModelError:
            pass  # It differentiates inside forward().

    def _entries(self, graphs: int) -> int:
        """How often the user's ``call`` enters the model, or the first layer to run."""
        own, entered = self.instance(Setup(precise=False)), []
        replica = own.replica
        for module in replica.root.modules():
            if not isinstance(module, torch.jit.ScriptModule):
                module.register_forward_pre_hook(lambda module, _: entered.append(module))
        if inspect.isfunction(function := replica.model):

            def counted(*arguments: Any, **keywords: Any) -> Any:
                entered.append(replica.root)
                return function(*arguments, **keywords)

            replica.model = counted
        with suppress(ModelError, OutsideDomain):
            own([self.probe] * graphs)
        return entered.count(entered[0]) if entered else 0

    def _differentiates(self, own: Instance) -> bool:
        try:
            return bool(own.differentiable_call(own.replica, self.probes[0])[0])
        except (ModelError, OutsideDomain):
            return False

    def _note_what_is_lacking(self) -> None:
        slots = list(self.caller.plan.walk())
        edges = [s for s in slots if isinstance(s, NodePairs) and s.name == "edge_index"]
        levels = {layout.level for layout in self.layouts.values()}
        arguments = [(slot.parts() or [slot])[0] for slot in self.caller.plan.slots.values()]
        plain = any(s in arguments and s.layout == "rows" and s.kind is None for s in edges)
        edge_arrays = {f.name for f in self.schema.features if f.group == "edge"} - {"edge_weight"}
        channels = [channel for s in slots if isinstance(s, Matrix) for channel in s.channels]
        self.has_edges = bool(edges) or not all(isinstance(c, Pairwise) for c in channels)
        reasons = {
            "edge list": not edges and "it takes no edge list",
            "edge_index": (not plain and "it has no edge_index argument")
            or (bool(edge_arrays) and "a matrix has no place for its edge features"),
            "batches": (self.batching is Batching.NONE and "it takes one graph at a time")
            or (levels <= {Level.BATCH, Level.UNKNOWN} and "no output belongs to one graph"),
            "separate outputs": Level.BATCH in levels and "an output is for the whole batch",
            "types": len(self.schema.node_types) < 2 > len(self.schema.relations)
            and "its graphs are not typed",
            "weights": (not self.master.is_module and "it is not a module")
            or (not self.master.weights and "it has no weights"),
            "free weights": not any(w.requires_grad for w in self.master.weights) and "it has none",
            "eval mode": self.options.training and "it is in training mode",
            "rival": "it compares two models: use gnncheck.same, or --same",
            "positions": not self.geometry[0]
            and "no input is known to hold coordinates: name it with positions=",
            "hops": (self.hops is None and "give the number of hops with hops=")
            or (Level.NODE not in levels and "it has no node output"),
        }
        self.notes += [
            f"the rows of {path} match no count, so only its sorted values are compared"
            for path, layout in self.layouts.items()
            if layout.level is Level.UNKNOWN
        ]
        self.lacks.update({need: reason for need, reason in reasons.items() if reason})

    def _find_geometry(self) -> tuple[Sequence[str], Sequence[str]]:
        spatial = [
            feature.name
            for feature in self.schema.features
            if feature.group == "node"
            and feature.source.continuous
            and feature.source.shape in ((2,), (3,), (1, 2), (1, 3))
        ]
        directions = [name for name in spatial if any(word in name.lower() for word in _DIRECTIONS)]
        if self.options.positions is not None:
            if self.options.positions not in spatial:
                raise InputError(
                    f"positions={self.options.positions!r} is not an input with 2 or 3 floats "
                    f"for each node. Those are: {', '.join(spatial) or 'none'}"
                )
            return [self.options.positions], [d for d in directions if d != self.options.positions]
        others = [name for name in spatial if name not in directions]
        named = [name for name in others if role_of(name.rpartition(".")[2]) == "positions"]
        return named or (others if len(others) == 1 else []), directions

    def prepare_reload(self) -> None:
        """Build the fresh instance now, so that a missing constructor is known before the law."""
        try:
            _ = self.rebuilt
        except InputError as error:
            self.lacks["constructor"] = str(error)

    @cached_property
    def rebuilt(self) -> Replica:
        """A newly constructed model, called the way this one is."""
        root, fresh = self.master.root, self.options.fresh
        advice = "say how to build a new instance with fresh="
        if not self.master.is_module:
            raise InputError("it is not a module, so it has no state dict")
        seed_all(2**31 - 1, self.caller.device, repr(root))
        try:
            new = fresh() if fresh is not None else type(root)(**_constructor_arguments(root))
        except Exception as error:
            raise InputError(
                f"building it again raised {type(error).__name__}: {advice}"
            ) from error
        new = getattr(new, "__self__", new)
        if fresh is None and (repr(new) != repr(root) or _shapes(new) != _shapes(root)):
            raise InputError(f"its class, built again, is another model: {advice}")
        is_method = self.master.model is not root
        replica = Replica.of(getattr(new, self.master.model.__name__) if is_method else new)
        replica.root.train(self.options.training)
        replica.convert(CPU, self.caller.floats)
        return replica


def _constructor_arguments(module: torch.nn.Module) -> dict[str, Any]:
    """Settings that the module keeps under the names that its constructor gives them."""
    names = inspect.signature(type(module)).parameters
    return {name: value for name, value in vars(module).items() if name in names}


def _shapes(module: torch.nn.Module) -> dict[str, Any]:
    return {name: getattr(value, "shape", None) for name, value in module.state_dict().items()}
