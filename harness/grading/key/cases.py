"""What a task is tried on. It depends on the assignment's seed alone."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from gnncheck.generators.spec.spec import Spec
from gnncheck.grading.assignment import Task
from gnncheck.grading.key import structures
from gnncheck.grading.key.signature import CHOICE, WRITTEN, Signature
from gnncheck.grading.key.specs import EDGE_WIDTH
from gnncheck.grading.running.arguments import Perceptron, Pickled
from gnncheck.grading.running.host import Callee
from gnncheck.reference.graphs.graph import Array, Graph

#: Widths in and out. Unequal ones tell a weight's role, and equal ones let in other mistakes.
WIDTHS = ((3, 5), (4, 4))
HIDDEN_WIDTH = 7
#: Uncompressed colours are right, but on longer paths they outgrow any limit.
_STRENUOUS_PATH = 17


@dataclass(frozen=True, eq=False)
class TaskCase:
    """One call.

    Attributes:
        graphs: none, if the teacher wrote the case.
        setup: which of the task's constructor calls made the layer.
        chosen: the values of the task's `choices`.
        values: the other arguments that are not read from the graphs.
        spec: how to hand the graphs over, in a case that a law made.
    """

    group: str
    graphs: tuple[Graph, ...]
    setup: int = 0
    chosen: Mapping[str, Any] = field(default_factory=dict)
    values: Mapping[str, Any] = field(default_factory=dict)
    spec: Spec | None = None

    @property
    def share(self) -> tuple[str, str]:
        """Its choices and its group. The cases of one share earn their marks together."""
        return " and ".join(f"{name}={value!r}" for name, value in self.chosen.items()), self.group

    @property
    def size(self) -> int:
        written = (len(v.content) for v in self.values.values() if isinstance(v, Pickled))
        return sum(graph.num_nodes + graph.num_edges for graph in self.graphs) + sum(written)

    @property
    def strenuous(self) -> bool:
        """Whether right code may run out of time or memory here."""
        if self.group != structures.LONG:
            return False
        return self.graphs[0].num_nodes / len(self.graphs) >= _STRENUOUS_PATH


def task_rng(task: Task, seed: int) -> np.random.Generator:
    """A generator that differs from task to task."""
    return np.random.default_rng([abs(seed), zlib.crc32(task.solved_by.encode())])


class Cases(ABC):
    """All that a task is tried on.

    Attributes:
        setups: the arguments of each constructor call. A function has empty ones.
        specs: for each setup, the arguments that are read from graphs, if that is known.
        probes: for each setup, an ordinary case.
        drills: ordinary cases for training mode, one for each combination of choices.
        contrasts: probes, each with a case that differs in one input alone.
    """

    def __init__(self, task: Task, signature: Signature, seed: int) -> None:
        self._task, self._signature = task, signature
        self.rng = task_rng(task, seed)
        self.all: list[TaskCase] = []
        self.setups: list[dict[str, Any]] = []
        self.specs: list[Spec] = []
        self.probes: list[TaskCase] = []
        self.drills: list[TaskCase] = []
        self.contrasts: list[tuple[TaskCase, TaskCase]] = []

    @abstractmethod
    def arguments(self, case: TaskCase) -> dict[str, Any]:
        """The arguments of the call, by the solution's names and in its order."""

    def allows(self, graphs: tuple[Graph, ...]) -> bool:
        """Whether a smaller input is still one that the task covers."""
        return False

    def build(self, callee: Callee, setup: int) -> None:
        callee.build(setup, self.setups[setup], self.arguments(self.probes[setup]))

    def normal(self, *shape: int, scale: float = 1.0) -> Array:
        return short_decimals(self.rng, *shape, scale=scale)

    def _choices(self, kinds: Mapping[str, str]) -> list[dict[str, Any]]:
        names = [name for name, kind in kinds.items() if kind == CHOICE]
        combinations = product(*(self._task.choices[name] for name in names))
        return [dict(zip(names, values, strict=True)) for values in combinations]

    def _setup(self, given: Mapping[str, Any], inputs: int, outputs: int) -> dict[str, Any]:
        kinds = self._signature.constructor or {}
        return {
            name: given[name] if name in given else self._sized(kind, inputs, outputs)
            for name, kind in kinds.items()
            if name in given or kind != WRITTEN  # Left out of a case, it keeps its default.
        }

    def _sized(self, kind: str, inputs: int, outputs: int) -> Any:
        if kind == "mlp":
            shapes = (HIDDEN_WIDTH, inputs), (outputs, HIDDEN_WIDTH)
            return Perceptron([(self.normal(*s, scale=0.6), self.normal(s[0])) for s in shapes])
        widths = {"in_channels": inputs, "out_channels": outputs}
        return {**widths, "hidden_channels": HIDDEN_WIDTH, "edge_channels": EDGE_WIDTH}[kind]


def short_decimals(rng: np.random.Generator, *shape: int, scale: float = 1.0) -> Array:
    """Normal values with two decimals, so that feedback can print exactly what was passed."""
    return (rng.standard_normal(shape) * scale).round(2).astype(np.float32)
