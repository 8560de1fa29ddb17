"""Finds where two models that give different outputs *part*: where their computations first differ.

The two models may be written in quite different ways, so their operations cannot be lined up. Their
numbers are compared instead. A *step* is one tensor that an operation gave, and its *values* are
the distinct absolute values in that tensor. A model parts from the other at its first step whose
values the other model never computes. If one model sums its neighbours and the other averages them,
the second model parts at its division.

``CallValues`` holds the steps of one call. Its ``computed`` has only the values that arithmetic
made. Its ``everything`` also has the arguments, the weights, and the values that were only moved.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gnncheck.compare.call_values import CallValues, are_among, union
from gnncheck.instruments.history import Step, StepKey
from gnncheck.instruments.locations import Location
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models.measuring import widest_epsilon
from gnncheck.torch_models.torch_model import TorchModel

#: A step with fewer values than this may be found in the other model by chance.
_ENOUGH_VALUES = 2
#: Two values are equal if they agree to within this many machine epsilons.
_TOLERANCE_IN_EPSILONS = 30
#: Two values are also equal if they agree to within this share, however precise the floats are.
_LEAST_TOLERANCE = 1e-9


class Parting(NamedTuple):
    """Where one model leaves the other.

    Attributes:
        location: the submodule and line of the first step that the other model lacks.
        last_shared: the last submodule before that location whose values the other model has too.
    """

    location: Location | None = None
    last_shared: str | None = None


def find_parting(model: TorchModel, other: TorchModel, graphs: Sequence[Graph]) -> list[Parting]:
    """The parting in ``model`` and the one in ``other``, on graphs where their outputs differ."""
    # Each of these is None if that model cannot run in float64.
    epsilons = [widest_epsilon(each.binding) for each in (model, other)]
    both_run_in_float64 = None not in epsilons
    epsilon = max(each or model.binding.own_epsilon for each in epsilons)
    tolerance = max(_LEAST_TOLERANCE, _TOLERANCE_IN_EPSILONS * epsilon)
    mine = CallValues(model, graphs, precise=both_run_in_float64)
    theirs = CallValues(other, graphs, precise=both_run_in_float64)
    return [_Search(mine, theirs, tolerance).parting(), _Search(theirs, mine, tolerance).parting()]


class _Search:
    """Looks among the steps of ``mine`` for the first that ``theirs`` lacks."""

    def __init__(self, mine: CallValues, theirs: CallValues, tolerance: float) -> None:
        self._mine = mine
        self._theirs = theirs
        self._tolerance = tolerance

    def parting(self) -> Parting:
        history, output_steps = self._mine.history, self._mine.output_steps
        # `first_wrong` walks back from the outputs, to the first step that the other model lacks.
        step = history.first_wrong(output_steps, self._do_they_lack)
        if step is None and output_steps:
            # The other model has all these steps, and goes on to compute more. Blame the last.
            step = history.steps[output_steps[-1]]
        if step is None:
            return Parting()
        return Parting(step.location, self._last_shared_module(step))

    def _do_they_lack(self, key: StepKey) -> bool | None:
        """True if the other model lacks this step, and False if the other model has it.

        None means that this step's values cannot tell, and so its input steps are asked instead.
        """
        values = self._mine.of_step[key]
        has_enough_values = len(values) >= _ENOUGH_VALUES
        if key in self._mine.computing_steps:  # It makes new values, as a product does.
            if self._are_among(values, self._theirs.computed):
                return False if has_enough_values else None
            return not self._is_dense_version_of_theirs(key)

        # The step only moves or drops values. Finding each of them in the other model would show
        # nothing, so the other model must have a step with exactly these values.
        if has_enough_values and self._do_they_have_exactly(values):
            return False
        # A ReLU or a mask is a difference if the other model has no step like it.
        if self._mine.only_zeroes(key) and not self._do_they_zero_alike(values):
            return True
        return None

    def _is_dense_version_of_theirs(self, key: StepKey) -> bool:
        """Whether this step covers all pairs of nodes, and contains a step of the other model.

        A dense layer also computes values for the pairs that are no edge, and masks them later.
        A sparse layer never has those values, and yet the two layers are equal.
        """
        num_nodes = self._mine.num_nodes
        shape = self._mine.history.steps[key].tensor.shape
        covers_all_pairs = shape.count(num_nodes) >= 2 or num_nodes**2 in shape
        if not covers_all_pairs:
            return False
        their_steps = (self._theirs.of_step[each] for each in self._theirs.computing_steps)
        return any(
            len(values) >= num_nodes and self._are_among(values, self._mine.of_step[key])
            for values in their_steps
        )

    def _do_they_have_exactly(self, values: Array) -> bool:
        return any(
            len(theirs) == len(values) and self._are_among(values, theirs)
            for theirs in self._theirs.of_step.values()
        )

    def _do_they_zero_alike(self, values_left: Array) -> bool:
        """Whether the other model's ReLUs and masks leave these values too."""
        left_by_theirs = self._theirs.left_by_zeroing
        if not len(values_left):  # This step zeroed everything, so one of their steps must too.
            return any(len(values) == 0 for values in left_by_theirs)
        return self._are_among(values_left, union(left_by_theirs))

    def _last_shared_module(self, parting: Step) -> str | None:
        """The last submodule that ran before the parting, and whose values the other model has."""
        parting_module = parting.location.module
        last_shared = None
        for key, step in self._mine.history.steps.items():
            if step is parting:
                break
            module, values = step.location.module, self._mine.of_step[key]
            # "They agree up to conv1" would be misleading if the parting lay in conv1.
            is_root = not module
            if is_root or _contains(module, parting_module) or _contains(parting_module, module):
                continue
            if len(values) >= _ENOUGH_VALUES and self._are_among(values, self._theirs.everything):
                last_shared = _outermost_without(module, parting_module)
        return last_shared

    def _are_among(self, values: Array, candidates: Array) -> bool:
        return are_among(values, candidates, self._tolerance)


def _contains(outer: str, inner: str) -> bool:
    """Whether the submodule named ``inner`` is ``outer``, or lies inside it."""
    return f"{inner}.".startswith(f"{outer}.")


def _outermost_without(module: str, excluded: str) -> str:
    """The outermost layer that contains ``module`` and does not contain ``excluded``.

    For ``convs.1.lin`` and ``convs.2``, that is ``convs.1``. A list such as ``convs`` is no layer.
    """
    names, excluded_names = module.split("."), excluded.split(".")
    for depth in range(1, len(names)):
        contains_excluded = names[:depth] == excluded_names[:depth]
        is_a_list = names[depth].isdigit()
        if not contains_excluded and not is_a_list:
            return ".".join(names[:depth])
    return module
