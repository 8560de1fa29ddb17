"""All that laws know about a model: a function from graphs to outputs, and copies of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, Protocol

from gnncheck.generators.domain import Domain
from gnncheck.generators.schema import Schema
from gnncheck.properties.engine.outputs import Output
from gnncheck.reference.graphs.graph import Array, Graph

Form = Literal["usual", "sparse", "keys_reversed", "keys_rotated"]
"""Other ways to hand over the same graphs."""


class Batching(Enum):
    """How several graphs go into one call."""

    NONE = auto()
    JOINED = auto()  # As one disconnected graph: the model is not told where each ends.
    EQUAL_SIZES = auto()
    ANY_SIZES = auto()


class ModelError(Exception):
    """The model raised, or gave an output of the wrong shape. The cause is chained."""


class OutsideDomain(Exception):
    """The input is not one that the model is meant for, so the case shows nothing."""


@dataclass(frozen=True)
class Setup:
    """Which copy of the model to run.

    Attributes:
        weights: 0 for the given weights, or the seed of noise to add to them.
        precise: in float64 where the model allows it, and not in its own dtype.
        jitter: 0, or the seed of a change to the weights just large enough to alter rounding.
        isolated: each call runs on a new copy, for a model that keeps state.
        dropout: False switches dropout off, for a model that leaves it on.
    """

    weights: int = 0
    precise: bool = True
    jitter: int = 0
    isolated: bool = False
    dropout: bool = True


class Model(Protocol):
    """One private copy of the user's model."""

    @property
    def subject(self) -> "Subject": ...

    @property
    def setup(self) -> Setup: ...

    @property
    def epsilon(self) -> float:
        """The machine epsilon of the coarsest floats that a call computes in."""

    def __call__(
        self, graphs: Sequence[Graph], *, seed: int = 0, form: Form = "usual"
    ) -> list[Output]:
        """One output for each graph, from one call with the global generators set to ``seed``."""

    def shape_fault(self, graph: Graph) -> str | None:
        """Why the output has not exactly the shape that it has on other graphs, if so."""

    def changed_arguments(self, graph: Graph) -> list[str]:
        """The arguments that a call wrote into."""

    def gradients(self, graphs: Sequence[Graph]) -> Mapping[str, Array]:
        """The gradient of a random sum of the outputs, for each weight and input it reaches."""

    def stray_weights(self, graph: Graph) -> list[str]:
        """Weights that reach the output but are not among ``parameters()``."""

    def fresh(self) -> "Model":
        """The same copy as it was before its first call."""

    def reloaded(self) -> "Model":
        """A newly built model that has loaded this one's state dict."""

    def rival(self) -> "Model":
        """The model that this one should agree with."""


class Subject(Protocol):
    """A model together with the way to call it."""

    name: str
    domain: Domain
    schema: Schema
    batching: Batching
    #: The paths of the outputs that are compared.
    outputs: Sequence[str]
    #: Graphs that the user showed.
    samples: Sequence[Graph]
    #: The sizes and degrees that they span, if a refusal beyond those is no fault.
    extent: Domain | None
    #: An ordinary graph that the model is known to run on.
    probe: Graph
    #: The largest output on that graph.
    typical: float
    #: Node arrays that hold points, then those that hold directions.
    geometry: tuple[Sequence[str], Sequence[str]]
    #: How far a node may see, if the user said.
    hops: int | None
    #: For each thing that a law may need and this model lacks, the reason.
    lacks: dict[str, str]
    #: Whether a call takes numbers from the global generators.
    draws: bool
    #: Whether two equal calls may round differently, as on CUDA.
    rounds_at_random: bool

    def instance(self, setup: Setup) -> Model: ...
