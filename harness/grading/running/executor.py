"""The interface by which marking builds and calls a *definition*: a function or a layer class.

The definition is a student's or the teacher's. An ``Executor`` runs it in this process, runs it in
a sandbox, or replays recorded answers. Whatever a call gives, a result or an exception, comes back
as an ``Answer`` of plain data. An executor keeps each layer that it builds under an id:

    executor.build(0, {"in_channels": 3, "out_channels": 5}, first_call=arguments)
    answer = executor.call(0, arguments)
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, Protocol

from gnncheck.grading.running.answers import Answer, Shape
from gnncheck.reference.graphs.graph import Array


class Mode(Enum):
    """How a call is run, and so what its answer holds.

    The values must not change, since the files of recorded answers that students get depend on
    them.
    """

    #: The result in eval mode.
    EVAL = "EVAL"
    #: The result in eval mode. Dropout is off even if the code forgets `training=self.training`.
    EVAL_WITHOUT_DROPOUT = "EVAL_WITHOUT_DROPOUT"
    #: The results of two calls in training mode.
    TRAINING = "TRAINING"
    #: The results of two calls in training mode, which differ only if more than dropout is random.
    TRAINING_WITHOUT_DROPOUT = "TRAINING_WITHOUT_DROPOUT"
    #: The results of enough calls in training mode to show their distribution.
    TRAINING_MANY_DRAWS = "TRAINING_OFTEN"
    #: The gradients of the inputs, and which weights get no gradient.
    GRADIENTS = "GRADIENTS"
    #: The names of the parameters that are biases.
    LIST_BIASES = "BIASES"
    #: Whether the code uses a function of a parameter w, such as tanh(w), in place of w.
    TRANSFORMS_WEIGHTS = "TRANSFORMS_WEIGHTS"
    #: The names of the forbidden code, and of the ready-made library layers, that the call runs.
    WATCH_LIBRARIES = "LIBRARIES"


class CallRequest(NamedTuple):
    """The arguments of :meth:`Executor.call`."""

    layer_id: int
    arguments: Mapping[str, Any]
    mode: Mode


@dataclass(frozen=True)
class Rules:
    """What an executor must know of its task.

    Attributes:
        constructor_parameters, call_parameters: the names of all of the solution's parameters, even
            of those that get no argument and keep their defaults.
        forbid: the dotted names of the functions, classes and modules that the code may not run.
    """

    constructor_parameters: Sequence[str] = ()
    call_parameters: Sequence[str] = ()
    forbid: Sequence[str] = ()


class Subject(NamedTuple):
    """The code that an ``Examination`` looks into, in the process where the definition runs.

    Attributes:
        instance: the request's layer, or the definition if that is a function.
        invoke: makes a call, as ``invoke(instance, arguments)``. The arguments are a dict of real
            values, such as tensors.
    """

    executor: "Executor"
    request: CallRequest
    definition: Any
    instance: Any
    invoke: Callable[[Any, Mapping[str, Any]], Any]


#: A function that is run beside a definition to look into it, as by tracing its variables, and
#: returns plain data. It is pickled to reach a student's sandbox. So it must be defined in this
#: package, and may hold nothing of the solution but the weights.
Examination = Callable[[Subject], Any]


class Executor(Protocol):
    """Runs one function, or the layers that it builds from one class."""

    def set_rules(self, rules: Rules) -> None:
        """Take note of the task's rules, before anything is built or called."""

    def build(
        self, layer_id: int, arguments: Mapping[str, Any], first_call: Mapping[str, Any]
    ) -> None:
        """Construct a layer. A lazy one takes its shapes from the arguments in ``first_call``."""

    def build_again(self, layer_id: int, new_id: int, perturbation_seed: int) -> None:
        """Construct the same layer under a new id. A nonzero seed adds noise to its weights."""

    def parameters(self, layer_id: int) -> dict[str, Shape]:
        """The shape of each ``nn.Parameter`` that the layer made itself, by name.

        A constructor may be handed a module, as GIN's is handed an MLP. That module is left out.
        """

    def assign(self, layer_id: int, values: Mapping[str, Array]) -> None:
        """Set these parameters, and put the others back as they were built."""

    def call(self, layer_id: int, arguments: Mapping[str, Any], mode: Mode = Mode.EVAL) -> Answer:
        """Call the layer or, if none was built, the function. An exception is an answer too."""

    def run(
        self, request: CallRequest, values: Mapping[str, Array], gradient_seed: int | None
    ) -> Answer:
        """Run a layer with these weights, in the search for weights that make it the solution.

        The answer has the flat `outputs`. Given a ``gradient_seed``, which picks a random weighting
        of the outputs, it also has the `gradient` of their weighted sum with respect to the
        weights. The layer may be converted to float64, so afterwards use it only for ``run``.
        """

    def examine(self, request: CallRequest, examination: Examination) -> Answer:
        """What the examination finds, or its error. Recorded answers cannot be examined."""
        return Answer(error="there is no code to examine")

    def call_each(self, requests: Sequence[CallRequest]) -> Iterator[Answer]:
        """Make each call, and yield its answer.

        Exhaust the iterator before calling any other method. A sandbox is sent all the requests at
        once, so an answer that was left unread would be taken for the reply to the next request.
        """
        for request in requests:
            yield self.call(*request)

    def doubts(self) -> list[str]:
        """Notes for the teacher on why a wrong answer may not be the student's fault.

        One such reason is that the code takes other arguments than the solution does.
        """
        return []
