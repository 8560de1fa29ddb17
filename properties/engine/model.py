"""Describes a model as laws see it: a function from graphs to outputs, which can be copied.

``Model`` hides the user's framework and signature. A *backend* subclasses it to run real code. Laws
never touch the user's own object. They work on copies, and a ``Setup`` says how a copy differs from
the original, such as by float64 or by noise on its weights.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.measurements import Cost, CustomBackward, EdgeUse, Slope
from gnncheck.properties.engine.outputs import Output
from gnncheck.properties.engine.scales import Scale
from gnncheck.reference.graphs.graph import Array, Graph


class ModelError(Exception):
    """The model raised, or its output cannot be read. The cause is chained."""


class ShapeError(ModelError):
    """An output has another shape than the spec gives it."""

    def __init__(self, path: str, found: Sequence[int], expected: Sequence[int]) -> None:
        super().__init__(f"{path} has shape {list(found)}, where {list(expected)} was expected")
        self.path, self.expected = path, list(expected)


class OutsideDomain(Exception):
    """The input is not one that the model is meant for, so the case shows nothing."""


class Untried(OutsideDomain):
    """gnncheck left out a call that the model is meant for, so a pass cannot speak for it."""


@dataclass(frozen=True)
class Setup:
    """Which copy of the model to run.

    Attributes:
        perturbation_seed: 0 for the given weights, or the seed of noise to add to them.
        precise: in float64 where the model allows it, and not in its own dtype.
        jitter_seed: 0, or the seed of a change to the weights just large enough to alter rounding.
        isolated: each call runs on a new copy, for a model that keeps state.
        dropout: False switches dropout off, for a model that leaves it on.
        form: one of the model's ``forms``, or empty for its usual call.
        training: in training mode, whichever mode the rest of the check is in.
        paired: with the weights under which it is compared with a second model.
    """

    perturbation_seed: int = 0
    precise: bool = True
    jitter_seed: int = 0
    isolated: bool = False
    dropout: bool = True
    form: str = ""
    training: bool = False
    paired: bool = False


class Matching(Enum):
    """Which weights a model and its second have in a ``paired`` setup."""

    OWN = auto()  # Their own, since no map between them is known.
    MAPPED = auto()  # The model's weights are computed from the second's.
    REFUTED = auto()  # Weights which show that no rearrangement makes the two agree.


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What is known about a model beyond its spec. All its copies share them.

    Attributes:
        probe: an ordinary graph that the model is known to run on.
        typical: the size of its largest output on the probe.
        scales: for the path of each output, what that output is like on ordinary graphs.
        thresholds: integers in its code or attributes, which may limit nodes, edges or degrees.
        draws_at_random: a call takes numbers from the global generators.
        changes_itself: a call sets or writes into an attribute of one of its modules.
        rounds_at_random: two equal calls may round differently, as on CUDA.
        is_module: it has ``parameters()``.
        is_forward: the check runs a module's ``forward``, and not another method, a plain function
            or the user's ``call``.
        has_reset: it defines ``reset_parameters()``.
        has_unread_outputs: it returns tensors that no law looks at, such as a pooled edge list.
        backward_raises: a backward pass raises on the probe.
        cannot_train: why training mode cannot be tried, if so.
        trains_repeatably: without dropout, two calls in training mode agree.
        can_perturb: noise can be added to its weights.
        sees_batches: False if the user's ``call`` hands it the graphs one at a time.
        has_other: there is a second model that it should agree with.
        matching: how the weights of the two correspond.
        is_compiled: it is compiled, scripted or exported. Set only when two models are compared.
        training: it runs in training mode.
        hops: how far a node may see, if the user said.
        unserved: the laws that its framework cannot serve, by name, each with the reason.
        memo: a cache in which laws keep what they have worked out about the model.
    """

    probe: Graph
    typical: float = 0.0
    scales: Mapping[str, Scale] = field(default_factory=dict)
    thresholds: Sequence[int] = ()
    draws_at_random: bool = False
    changes_itself: bool = False
    rounds_at_random: bool = False
    is_module: bool = False
    has_weights: bool = False
    has_gradients: bool = False
    is_forward: bool = False
    has_reset: bool = False
    has_unread_outputs: bool = False
    backward_raises: bool = False
    cannot_train: str | None = "it has no training mode"
    trains_repeatably: bool = False
    can_perturb: bool = False
    sees_batches: bool = True
    has_other: bool = False
    matching: Matching = Matching.OWN
    is_compiled: bool = False
    training: bool = False
    hops: int | None = None
    unserved: Mapping[str, str] = field(default_factory=dict)
    memo: dict[Any, Any] = field(default_factory=dict, compare=False)


class Call(NamedTuple):
    """One call that ran.

    Attributes:
        outputs: one for each graph.
        shape_error: set if an output gained or lost an axis of size one. It can still be read.
        changed: the arguments that the call wrote into. They are looked for only on a copy that
            runs in the model's own dtype.
    """

    outputs: list[Output]
    shape_error: ShapeError | None = None
    changed: Sequence[str] = ()


class Model(ABC):
    """One private copy of the user's model. A backend need only be able to call and to copy."""

    spec: Spec
    setup: Setup
    traits: Traits
    #: The machine epsilon of the coarsest floats that a call computes in.
    epsilon: float
    #: Other ways to call it, such as "with edge_weight". Each form has a spec of its own.
    forms: Sequence[str] = ()
    #: Whether something quicker runs it in place of its framework, as our interpreter does for JAX.
    takes_shortcuts: bool = False

    @abstractmethod
    def call(self, graphs: Sequence[Graph], *, seed: int = 0, spec: Spec | None = None) -> Call:
        """One call on all the graphs, with the global generators set to ``seed``.

        With ``spec``, the graphs are turned into arguments by that spec and not the model's own.
        """

    @abstractmethod
    def copy(self, setup: Setup | None = None) -> "Model":
        """A copy that has never been called, with this setup or another."""

    def __call__(
        self, graphs: Sequence[Graph], *, seed: int = 0, spec: Spec | None = None
    ) -> list[Output]:
        """The outputs of :meth:`call`."""
        return self.call(graphs, seed=seed, spec=spec).outputs

    def without_shortcuts(self) -> AbstractContextManager[object]:
        """Inside this, the model's own framework runs each call of a new copy."""
        return nullcontext()

    def with_spec(self, spec: Spec) -> "Model":
        """The same model, with its inputs and outputs read in another way."""
        raise OutsideDomain("it cannot be given another spec")

    def cost(self, graph: Graph, limit: float) -> Cost:
        """The cost of a call on this graph. A backend may stop counting at ``limit`` units of work.

        This default is for a backend that cannot count. It assumes that a call writes one number
        for each edge, and does as many multiplications as a product of two [N, N] matrices.
        """
        guess = Cost(numbers=graph.num_edges, products=graph.num_nodes**3)
        try:
            self.copy(Setup(precise=False))([graph])
        except (ModelError, OutsideDomain) as error:
            return guess._replace(error=str(error))
        return guess

    def crash_on(self, graph: Graph) -> str | None:
        """Words for the error that the model raises on this large graph.

        It is None if the error is a deliberate limit on size, or the code cannot be inspected.
        """
        return None

    def gradients(self, graphs: Sequence[Graph]) -> Mapping[str, Array]:
        """The gradient of a random sum of the outputs, for each weight and input it reaches.

        A weight's gradient is cut down to its largest absolute value, per column for a matrix.
        """
        raise OutsideDomain("it has no gradients")

    def gradients_past_rectifiers(self, graphs: Sequence[Graph]) -> Mapping[str, Array]:
        """As :meth:`gradients`, with every ReLU made leaky, so that none hides a gradient."""
        raise OutsideDomain("its rectifiers cannot be reached")

    def weights_seen_trained(self) -> Collection[str]:
        """The weights that got a gradient in a user's training script, under ``gnncheck watch``.

        The gradient may have come from the call that is being checked, or from any other.
        """
        return ()

    def unregistered_weights(self, graphs: Sequence[Graph]) -> Mapping[str, bool]:
        """The weights that a call uses but ``parameters()`` lacks.

        A name maps to True if it is a path of attributes, such as ``layers[0].weight``, and to
        False if it only describes the weight.
        """
        raise OutsideDomain("it has no weights")

    def weight_shapes(self) -> Mapping[str, tuple[int, ...]]:
        """The shape of each registered weight that wants a gradient, by its name."""
        return {}

    def biases(self, graphs: Sequence[Graph]) -> Collection[str]:
        """The weights that are vectors, and that a call only adds.

        If a call's operations cannot be seen, any vector may be one, and all are given.
        """
        return ()

    def weights_matter(self, graphs: Sequence[Graph], names: Collection[str]) -> bool:
        """Whether quite other values of these weights change an output."""
        raise OutsideDomain("it has no weights")

    def slope(
        self, graphs: Sequence[Graph], names: Collection[str] | None = None, inputs: bool = False
    ) -> Slope | None:
        """How the outputs change along a random step of all weights, and of the inputs if asked.

        With ``names``, only those weights move, and autograd is not run.
        """
        raise OutsideDomain("it has no gradients")

    def custom_backwards(self, graphs: Sequence[Graph]) -> Sequence[CustomBackward]:
        """The hand-written backward functions that a backward pass would run."""
        return []

    def weights_behind_side_results(self, graphs: Sequence[Graph]) -> set[str]:
        """The weights that feed a tensor which the model stores, or returns but no law compares."""
        return set()

    def training_step(self, graphs: Sequence[Graph]) -> Mapping[str, Array]:
        """A forward and a backward pass. Gives all that was returned, in whatever form."""
        raise OutsideDomain("it has no training mode")

    def in_eval_mode(self) -> "Model":
        """The copy that differs from this one in ``Setup.training`` alone."""
        return self.copy(replace(self.setup, training=False))

    def edge_use(self, graph: Graph, redrawn: Graph, cut: Graph) -> EdgeUse:
        """What a call on ``graph`` does with the edges.

        ``redrawn`` is the graph with new node features, and ``cut`` is the graph with no edges.
        Comparing their arguments with those of ``graph`` shows which hold features and which edges.
        """
        return EdgeUse()

    def kept_by_reset(self) -> Sequence[str]:
        """The weights that ``reset_parameters()`` leaves unchanged, wholly or in part."""
        raise OutsideDomain("it has no weights")

    def reloaded(self) -> "Model":
        """A newly built model that has loaded this one's state dict."""
        raise OutsideDomain("it is not a module, so it has no state dict")

    def other(self) -> "Model":
        """The model that this one should agree with."""
        raise OutsideDomain("there is no second model")

    def gradients_of_both(self, graphs: Sequence[Graph]) -> tuple[Output, Output]:
        """The gradients of this model and the other, for each input and weight that they share."""
        raise OutsideDomain("there is no second model")

    def dropout_rates(self, graphs: Sequence[Graph]) -> list[float]:
        """The distinct rates at which a call asks for dropout, in rising order."""
        return []
