"""A ``Binding``: what all copies of one model share, such as how to call it and what it is like."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import torch

from gnncheck.frameworks.protocol import Backend
from gnncheck.properties.engine.devices import CPU
from gnncheck.properties.engine.model import OutsideDomain, Traits
from gnncheck.properties.engine.outputs import Output
from gnncheck.properties.engine.seeding import seed_all
from gnncheck.properties.engine.tolerance import FLOAT32_EPSILON
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.bridge import Bridge
from gnncheck.torch_models.caller import Caller
from gnncheck.torch_models.copies import ModelCopy

#: Unlike any seed that the user is likely to have built the model with.
_REBUILDING_SEED = 2**31 - 1


class SharedWeights(Protocol):
    """Sets the weights under which two models are compared."""

    notes: list[str]

    def give_weights(self, copy: ModelCopy, seed: int, *, is_other: bool) -> None:
        """Set the weights of ``copy``, which is of the second model if ``is_other``.

        ``seed`` is that of the noise to add, or 0 for none.
        """


@dataclass
class Binding:
    """A user's model, with the way to call it and what was measured about it.

    Attributes:
        template: a copy that is never called, from which all others are made.
        caller: turns graphs into arguments, and calls a copy with them.
        traits: the facts about the model that laws may ask for.
        probes: a few calls that are known to run, each as its list of graphs.
        fresh: builds a new instance, if the user said how.
        tries_cpu_first: whether each call is tried on the CPU before it goes to the device.
        unread: the paths of outputs that are not compared.
        not_tried: lines for the report about what the check leaves out.
        notes: lines for the report about how the model is run.
        solves: whether it decomposes or inverts a matrix.
        differentiates: whether it calls autograd inside ``forward``, as for forces.
        own_epsilon: the machine epsilon of the least precise floats in an ordinary run.
        precise_epsilon: the same for a run in float64, or None if the model cannot run in float64.
        input_gradients: whether it runs on inputs that require a gradient.
        forms: bindings of the same model with an optional argument added or left out. Each key is
            a description such as "with edge_weight".
        other: the binding of a second model, which this one should agree with. The two are a
            *pair*, and the remaining attributes are used only for pairs.
        shared_weights: sets the weights of either model, in a copy whose setup is ``paired``.
        compare_gradients: takes the two models and some graphs, and returns the gradients of each.
        runs_in_float64: whether the model can run in float64. A pair is compared in its own dtype
            at first, since one's weights may be rounded from the other's. So pairing clears
            ``precise_epsilon``, and this remembers that it may be set again.
        output_names: on the second model, maps each output's path to that of the first model's.
        output_shapes: on the second model, the shape of a row of the first model's matching
            output, where that is known.
        keeps_state: on the second model, whether each call needs a new copy.
        asks_for_edges: whether the model's signature asks for a list of edges. If only one of a
            pair does, a difference may be due to the way in which each is given the graph.
    """

    name: str
    template: ModelCopy
    caller: Caller
    traits: Traits
    probes: Sequence[Sequence[Graph]]
    fresh: Callable[[], Any] | None = None
    tries_cpu_first: bool = False
    unread: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    not_tried: list[str] = field(default_factory=list)
    solves: bool = False
    differentiates: bool = False
    own_epsilon: float = FLOAT32_EPSILON
    precise_epsilon: float | None = None
    input_gradients: bool = True
    forms: "dict[str, Binding]" = field(default_factory=dict)
    other: "Binding | None" = None
    shared_weights: SharedWeights | None = None
    compare_gradients: Callable[[Any, Any, Sequence[Graph]], tuple[Output, Output]] | None = None
    runs_in_float64: bool = False
    output_names: dict[str, str] = field(default_factory=dict)
    output_shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    keeps_state: bool = False
    asks_for_edges: bool = False

    @property
    def bridged_backends(self) -> list[Backend]:
        """The backends, such as JAX's, that run this model or ``other`` in place of torch."""
        roots = [each.template.root for each in (self, self.other) if each is not None]
        return [root.backend for root in roots if isinstance(root, Bridge)]

    def describe(self) -> str:
        """How the model is called and read, in a line."""
        unread = [f"{path} is not compared" for path in self.unread]
        return "; ".join([self.caller.spec.describe(), *unread])

    @cached_property
    def rebuilt(self) -> ModelCopy:
        """A newly constructed instance of the model, into which its saved weights can be loaded.

        Raises ``OutsideDomain`` if gnncheck cannot construct one.
        """
        model, root = self.template.model, self.template.root
        advice = "say how to build a new instance with fresh="
        seed_all(_REBUILDING_SEED, self.caller.device, building=repr(root))
        try:
            if self.fresh is not None:
                new = self.fresh()
            else:
                new = type(root)(**_constructor_arguments(root))
        except Exception as error:
            problem = f"building it again raised {type(error).__name__}"
            raise OutsideDomain(f"{problem}: {advice}") from error

        new = getattr(new, "__self__", new)  # `fresh` may give a method of the new instance.
        if self.fresh is None and not _are_built_alike(new, root):
            raise OutsideDomain(f"its class, built again, is another model: {advice}")
        is_method = model is not root
        if is_method:
            new = getattr(new, model.__name__)

        copy = ModelCopy.of(new)
        copy.set_mode(self.traits.training)
        copy.convert(CPU, self.caller.floats)
        return copy


def _constructor_arguments(module: torch.nn.Module) -> dict[str, Any]:
    """A guess at the constructor's arguments: the module's attributes that have their names."""
    names = inspect.signature(type(module)).parameters
    return {name: value for name, value in vars(module).items() if name in names}


def _are_built_alike(first: torch.nn.Module, second: torch.nn.Module) -> bool:
    return repr(first) == repr(second) and _shapes(first) == _shapes(second)


def _shapes(module: torch.nn.Module) -> dict[str, Any]:
    return {name: getattr(value, "shape", None) for name, value in module.state_dict().items()}
