"""A student's confined process, or the solution, as one more model for the engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from gnncheck.encode.results import split
from gnncheck.generators.spec.spec import Spec
from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.specs import arrays_by_path
from gnncheck.grading.running.answers import Answer
from gnncheck.properties.engine.model import Call, Model, ModelError, Setup, Traits
from gnncheck.properties.engine.tolerance import FLOAT32_EPSILON
from gnncheck.reference.graphs.graph import Graph

Ask = Callable[[TaskCase], Answer]


@dataclass(eq=False)
class CalleeModel(Model):
    """It computes in the work's own floats, and all its randomness is its own.

    Attributes:
        template: gives the constructor call, and the arguments that are not read from graphs.
        instance: gives the way to ask a copy with some setup.
    """

    spec: Spec
    traits: Traits
    template: TaskCase
    instance: Callable[[Setup], Ask]
    is_partition: bool = False
    setup: Setup = Setup(precise=False)  # noqa: RUF009
    epsilon: float = FLOAT32_EPSILON

    @cached_property
    def _ask(self) -> Ask:
        return self.instance(self.setup)

    def case(self, graphs: Sequence[Graph], spec: Spec | None = None) -> TaskCase:
        """The call on these graphs."""
        return replace(self.template, graphs=tuple(graphs), spec=spec or self.spec)

    def call(self, graphs: Sequence[Graph], *, seed: int = 0, spec: Spec | None = None) -> Call:
        spec = spec or self.spec
        answer = self._ask(self.case(graphs, spec))
        if answer.error:
            raise ModelError(answer.error)
        arrays = arrays_by_path(answer, self.is_partition)
        call = split(spec.outputs, arrays, spec.batch(graphs))
        return call._replace(changed=["an argument"] if answer.changed_inputs else [])

    def copy(self, setup: Setup | None = None) -> "CalleeModel":
        return replace(self, setup=setup or self.setup)
