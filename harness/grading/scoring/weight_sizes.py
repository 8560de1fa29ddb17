"""Says how a layer's weights differ in size from the solution's, if they could not be matched.

An ``Attempt`` holds the student's *work*, and the *key* with the solution. Only the matrices that a
call reads are counted, since a student may add or leave out biases and unused parameters.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import prod

from gnncheck.grading.matching.matcher import Fit
from gnncheck.grading.matching.references import Reference
from gnncheck.grading.running.answers import Shape
from gnncheck.grading.running.order_of_use import order_of_use
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.sandbox.channel import message_text

#: The feedback names at most this many parameters.
_MOST_NAMED = 3


def other_weight_sizes(attempt: Attempt) -> str | None:
    """A sentence on whether the layer uses more or fewer weights than the solution, or None.

    It is about the first constructor call whose parameters could not be paired with those of the
    solution.
    """
    if Fit.UNMATCHED not in attempt.fits:
        return None
    key, work = attempt.key, attempt.work
    variant = attempt.fits.index(Fit.UNMATCHED)
    shapes = work.executor.parameters(variant)
    used = work.examine(key.cases.probes[variant], order_of_use).strings
    own = _sizes_of_matrices(shapes, used)
    solution_shapes = {name: weight.shape for name, weight in key.weights[variant].items()}
    wanted = _sizes_of_matrices(solution_shapes, Reference(key, variant).order_of_use())
    if not own or not wanted or sum(own.values()) == sum(wanted.values()):
        return None

    if sum(own.values()) < sum(wanted.values()):
        unused = [name for name in _sizes_of_matrices(shapes, list(shapes)) if name not in own]
        cause = "a layer may be missing or too narrow"
        if unused:
            cause = f"it never uses {_listed(unused)}"
        return f"it uses fewer weights than the solution: {cause}"

    surplus = Counter(own.values()) - Counter(wanted.values())
    suspects = [name for name, size in own.items() if size in surplus]
    return f"it uses more weights than the solution: look at {_listed(suspects)}"


def _sizes_of_matrices(shapes: Mapping[str, Shape], names: Sequence[str]) -> dict[str, int]:
    """How many numbers each of these parameters holds, if it is more than a vector."""
    sizes = {}
    for name, shape in shapes.items():
        if name in names and prod(shape) > max(shape, default=1):
            sizes[name] = prod(shape)
    return sizes


def _listed(names: Sequence[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in names[:_MOST_NAMED])
    return message_text(listed + (" and others" if len(names) > _MOST_NAMED else ""))
