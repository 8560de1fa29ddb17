"""The calls that a coursework task is tried on.

Suppose that a task asks for a layer, and lists ``choices.aggr = ["sum", "mean"]``.

- A *variant* is one way to call the constructor, such as ``Layer(3, 5, aggr="sum")``.
- A *case* is one call of such a layer, such as ``layer(x, edge_index)`` on one graph.
- A case's *group* is the sort of input that it tries, such as "directed graphs".
- A *combination* takes one value for each argument in the task's `choices`, such as aggr="sum".

Each argument has a *role*, such as "edge_index", which says where its values come from.
"""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gnncheck.generators.spec.spec import Spec
from gnncheck.grading.assignment.tasks import Task
from gnncheck.grading.key import structures
from gnncheck.grading.key.signature import CHOICE, WRITTEN, Signature
from gnncheck.grading.running.arguments import Perceptron, Pickled
from gnncheck.reference.graphs.graph import Array, Graph

#: The width of a hidden layer.
HIDDEN_WIDTH = 7
#: The number of features on each edge.
EDGE_WIDTH = 2

#: Colour refinement is tried on long paths, which take many rounds. Right code may build each
#: colour as a tuple of the last round's colours, so that their size grows exponentially. On a path
#: of this many nodes or more, such code may pass any limit on time or memory.
_COSTLY_PATH = 17


#: For each argument in a task's `choices`, its name and the place of one value in its list.
Combination = tuple[tuple[str, int], ...]


class Widths(NamedTuple):
    """The numbers of features that go into a layer and come out of it."""

    inputs: int
    outputs: int


#: With unequal widths, a weight's shape shows its purpose. With equal widths, mistakes can run that
#: would otherwise fail on a shape.
WIDTHS = (Widths(3, 5), Widths(4, 4))


@dataclass(frozen=True, eq=False)
class TaskCase:
    """One call.

    Attributes:
        group: the sort of input, such as "directed graphs".
        graphs: the input graphs. Empty if the teacher wrote the case.
        variant: which of the task's constructor calls made the layer.
        choice_values: the values of the task's `choices`.
        values: the other arguments that are not read from the graphs.
        spec: how to hand the graphs over, in a case that a law made.
    """

    group: str
    graphs: tuple[Graph, ...]
    variant: int = 0
    choice_values: Mapping[str, Any] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    spec: Spec | None = None

    @property
    def choices_text(self) -> str:
        return " and ".join(f"{name}={value!r}" for name, value in self.choice_values.items())

    @property
    def mark_group(self) -> tuple[str, str]:
        """The case's choices and group. Cases that are equal in both earn their marks together."""
        return self.choices_text, self.group

    @property
    def size(self) -> int:
        size = sum(graph.num_nodes + graph.num_edges for graph in self.graphs)
        for value in self.values.values():
            if isinstance(value, Pickled):
                size += len(value.content)
        return size

    @property
    def is_costly(self) -> bool:
        """Whether right code may run out of time or memory here."""
        if self.group != structures.LONG:
            return False
        is_pair = len(self.graphs) == 2
        paths_in_a_graph = 2 if is_pair else 1  # Each graph of a pair is two paths side by side.
        return self.graphs[0].num_nodes / paths_in_a_graph >= _COSTLY_PATH


class Cases(ABC):
    """All that a task is tried on.

    Attributes:
        all: the cases that earn marks.
        variants: the arguments of each constructor call. A function has empty ones.
        specs: for each variant, the arguments that are read from graphs, if that is known.
        probes: for each variant, an ordinary case.
        probe_per_combination: an ordinary case for each combination of the task's choices.
        pairs_differing_in_one_input: pairs of an ordinary case and a copy with one input changed.
    """

    def __init__(self, task: Task, signature: Signature, seed: int) -> None:
        self._task = task
        self._signature = signature
        self.rng = task_rng(task, seed)
        self.all: list[TaskCase] = []
        self.variants: list[dict[str, Any]] = []
        self.specs: list[Spec] = []
        self.probes: list[TaskCase] = []
        self.probe_per_combination: list[TaskCase] = []
        self.pairs_differing_in_one_input: list[tuple[TaskCase, TaskCase]] = []

    @abstractmethod
    def arguments(self, case: TaskCase) -> dict[str, Any]:
        """The arguments of the call, by the solution's names and in its order."""

    def allows(self, graphs: tuple[Graph, ...]) -> bool:
        """Whether the task still covers these graphs, which were shrunk from a case's own.

        Only a subclass that generates its graphs can tell, and overrides this.
        """
        return False

    @property
    def cheap(self) -> list[TaskCase]:
        """The cases that any correct code finishes within the limits."""
        return [case for case in self.all if not case.is_costly]

    def combination_of(self, case: TaskCase) -> Combination:
        """The values that the case takes from `choices`, in its call and in its constructor."""
        given = {**self.variants[case.variant], **case.choice_values}
        choices = self._task.choices
        return tuple((name, values.index(given[name])) for name, values in choices.items())

    def construction(self, variant: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments of a layer's constructor, and those of its first call."""
        return self.variants[variant], self.arguments(self.probes[variant])

    def _choices(self, roles: Mapping[str, str]) -> list[dict[str, Any]]:
        """Every combination of values for some arguments. ``roles`` maps their names to roles."""
        names = [name for name, role in roles.items() if role == CHOICE]
        combinations = product(*(self._task.choices[name] for name in names))
        return [dict(zip(names, values, strict=True)) for values in combinations]

    def _constructor_arguments(self, given: Mapping[str, Any], widths: Widths) -> dict[str, Any]:
        arguments = {}
        for name, role in (self._signature.constructor or {}).items():
            if name in given:
                arguments[name] = given[name]
            elif role != WRITTEN:  # One that the teacher's case leaves out keeps its default.
                arguments[name] = self._from_widths(role, widths)
        return arguments

    def _from_widths(self, role: str, widths: Widths) -> Any:
        """A number of channels, or a network between two of them."""
        if role == "mlp":
            first = self._linear(widths.inputs, HIDDEN_WIDTH)
            second = self._linear(HIDDEN_WIDTH, widths.outputs)
            return Perceptron([first, second])
        channels = {
            "in_channels": widths.inputs,
            "out_channels": widths.outputs,
            "hidden_channels": HIDDEN_WIDTH,
            "edge_channels": EDGE_WIDTH,
        }
        return channels[role]

    def _linear(self, inputs: int, outputs: int) -> tuple[Array, Array]:
        weight = draw_weight(self.rng, (outputs, inputs))
        bias = short_decimals(self.rng, outputs)
        return weight, bias


def task_rng(task: Task, seed: int) -> np.random.Generator:
    """A generator seeded by the solution's name, so that renaming a task keeps its cases."""
    return np.random.default_rng([abs(seed), zlib.crc32(task.solved_by.encode())])


def short_decimals(rng: np.random.Generator, *shape: int, scale: float = 1.0) -> Array:
    """Normal values with two decimals, so that feedback can print exactly what was passed."""
    return (rng.standard_normal(shape) * scale).round(2).astype(np.float32)


def draw_weight(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return short_decimals(rng, *shape, scale=0.6)
