"""The interface by which marking builds and calls a *definition*: a function or a layer class.

The definition may be a student's or the teacher's, and may run here or in a sandbox. A *draw* is
the result of one call that may be random. A *practice file* stores the solution's answers, so that
students can mark their own work without its code.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from gnncheck.grading.running.answers import Answer, Shape
from gnncheck.reference.graphs.graph import Array


class Mode(Enum):
    """How a call is run, and so what its answer holds. Practice files store these names."""

    EVAL = auto()
    EVAL_WITHOUT_DROPOUT = auto()
    TRAINING = auto()  # The results of two calls, or two draws.
    TRAINING_WITHOUT_DROPOUT = auto()  # Two draws, which differ if something else is random.
    TRAINING_OFTEN = auto()  # Enough draws to tell their distribution.
    GRADIENTS = auto()  # What a backward pass shows.
    BIASES = auto()  # The names of the parameters that are biases.
    TRANSFORMS_WEIGHTS = auto()  # Whether it uses, say, tanh(w) in place of a parameter w.
    LIBRARIES = auto()  # The forbidden code and the ready-made layers that run.


class Question(NamedTuple):
    """The arguments of :meth:`Callee.call`."""

    layer: int
    arguments: Mapping[str, Any]
    mode: Mode


@dataclass(frozen=True)
class Rules:
    """What a callee must know of its task.

    Attributes:
        constructor, call: all of the solution's parameters, also those that keep their defaults.
        forbid: the code to watch for.
    """

    constructor: Sequence[str] = ()
    call: Sequence[str] = ()
    forbid: Sequence[str] = ()


class Subject(NamedTuple):
    """What an examination is handed, in the process where the definition runs.

    Attributes:
        instance: the question's layer, or the definition if that is a function.
        invoke: calls such a layer or function on unpacked arguments.
    """

    callee: "Callee"
    question: Question
    definition: Any
    instance: Any
    invoke: Callable[[Any, Mapping[str, Any]], Any]


#: Looks into a definition, and gives plain data. It is pickled to reach a sandbox, so it must be
#: defined in this package, and may hold nothing of the solution but the weights.
Examination = Callable[[Subject], Any]


class Callee(Protocol):
    """A function or a class of layers. Each layer that is built from it has a number."""

    def set_rules(self, rules: Rules) -> None:
        """Take note of the task's rules, before anything is built or called."""

    def build(
        self, layer: int, arguments: Mapping[str, Any], first_call: Mapping[str, Any]
    ) -> None:
        """Construct a layer. A lazy one takes its shapes from the arguments in ``first_call``."""

    def build_again(self, layer: int, new_layer: int, perturbation_seed: int) -> None:
        """Construct the same layer under a new number. With a seed, add noise to its weights."""

    def parameters(self, layer: int) -> dict[str, Shape]:
        """The layer's own parameters, without those that its constructor was given."""

    def assign(self, layer: int, values: Mapping[str, Array]) -> None:
        """Set these parameters, and put the others back as they were built."""

    def call(self, layer: int, arguments: Mapping[str, Any], mode: Mode = Mode.EVAL) -> Answer:
        """Call the layer or, if none was built, the function. An exception is an answer too."""

    def run(self, question: Question, values: Mapping[str, Array], trial: int | None) -> Answer:
        """Run a layer with these weights, in the search for those that match the solution's.

        The answer has the flat `outputs`. Given a ``trial`` number, which picks a random weighting
        of the outputs, it also has the `gradient` of their weighted sum with respect to the
        weights. The layer may be converted to float64, so afterwards use it only for ``run``.
        """

    def examine(self, question: Question, examination: Examination) -> Answer:
        """What the examination finds, or its error. Recorded answers cannot be examined."""
        return Answer(error="there is no code to examine")

    def call_each(self, questions: Sequence[Question]) -> Iterator[Answer]:
        """Several answers, all of which must be taken before anything else is asked."""
        for question in questions:
            yield self.call(*question)

    def doubts(self) -> list[str]:
        """Why lost marks may be no fault of the work, from what has happened so far."""
        return []
