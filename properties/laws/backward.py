"""The law that autograd gives the true slope, as finite differences measure it.

Two things are faults: a custom ``backward`` that is wrong, and a *starved* weight, which changes
the output but never gets a gradient. Any other gap is only advice, since gradients are often
stopped, reversed or passed straight through on purpose.

A ``Slope`` is measured along one direction, both by finite differences and by autograd. It *moves*
if the outputs change smoothly along that direction, and *disagrees* if the two measures differ.
Its ``size`` is how much the outputs change, and its ``error`` how far off the finite difference,
``measured``, may be.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from gnncheck.properties.engine.assertions import Assertion, GradientIsSlope, WeightGetsGradient
from gnncheck.properties.engine.failure import Culprit, Failure
from gnncheck.properties.engine.findings import HOLDS, VACUOUS, Finding, Observation
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.measurements import CustomBackward, Slope
from gnncheck.properties.engine.model import Model, ModelError, OutsideDomain
from gnncheck.properties.engine.sharing import cannot_batch
from gnncheck.properties.engine.tolerance import Verdict, half_the_digits
from gnncheck.properties.laws.evidence import first_name, once_for_each_model, ordinary_graphs
from gnncheck.reference.errors import listing
from gnncheck.reference.graphs.graph import Graph

_GRAPHS_TRIED = 3
#: The report names three starved weights. A fourth only shows that there are more.
_MOST_STARVED = 4


def _cases(model: Model, rng: np.random.Generator, given: Sequence[Graph]) -> list[list[Graph]]:
    """A few ordinary graphs. Corner cases have ties and zeros, where no slope is defined."""
    return [[graph] for graph in given or islice(ordinary_graphs(model), _GRAPHS_TRIED)]


@once_for_each_model
def _never_trained(model: Model) -> list[str]:
    """The weights that want a gradient and get none, in either mode, on any ordinary graph."""
    batches = [[graph] for graph in islice(ordinary_graphs(model), 2 * _GRAPHS_TRIED)]
    if cannot_batch(model) is None:
        # Batch normalisation may refuse a single graph in training mode.
        [first] = batches[0]
        batches.append([first, first])

    unreached = set(model.weight_shapes())
    for is_training in (False, True):
        copy = model.copy(replace(model.setup, training=True)) if is_training else model
        for batch in batches:
            with suppress(ModelError, OutsideDomain):
                unreached -= copy.gradients(batch).keys()
                if unreached:  # A weight may be trained by a loss on a tensor that the model keeps.
                    unreached -= copy.weights_behind_side_results(batch)
            if not unreached:
                return []
    return sorted(unreached)


def _moves(slope: Slope | None) -> bool:
    return slope is not None and slope.moves


def _disagrees(slope: Slope | None) -> bool:
    return slope is not None and slope.disagrees


def _starved(model: Model, graphs: Sequence[Graph]) -> list[str]:
    """The first few weights that change the output, and yet never get a gradient."""
    names = _never_trained(model)
    if not names or not _moves(model.slope(graphs, names)):
        return []
    moving = (name for name in names if _moves(model.slope(graphs, [name])))
    return list(islice(moving, _MOST_STARVED))


def _is_surrogate(slope: Slope | None) -> bool:
    """Whether autograd gives a gradient where the function is flat, as for rounding or a spike."""
    return slope is not None and not slope.size and bool(slope.autograd)


def _is_wrong(custom: CustomBackward) -> bool:
    """Whether a custom backward departs from the true slope, and not on purpose."""
    is_gradient_reversal = custom.keeps_values  # Its forward pass returns an input as it is.
    is_straight_through = custom.passes_through  # Its backward pass hands the gradient on as it is.
    on_purpose = is_gradient_reversal or is_straight_through
    if on_purpose or any(map(_is_surrogate, custom.slopes)):
        return False
    return any(slope.moves and slope.disagrees for slope in custom.slopes)


def _wrong_backward(model: Model, graphs: Sequence[Graph]) -> CustomBackward | None:
    wrong = next(filter(_is_wrong, model.custom_backwards(graphs)), None)
    # A backward may be right only for the inputs that it gets here, such as symmetric matrices.
    # So it is blamed only if the gradient of the whole model is wrong too.
    if wrong is not None and _disagrees(model.slope(graphs, inputs=True)):
        return wrong
    return None


def _has_straight_through(model: Model, graphs: Sequence[Graph]) -> bool:
    """Whether some weight gets a gradient although the output is flat along it.

    That marks a quantiser, whose codebook is trained by a loss that ``forward`` need not show.
    """
    gradients = model.gradients(graphs)
    for name in model.weight_shapes():
        if name in _never_trained(model) or name not in gradients:
            continue
        has_gradient = np.abs(gradients[name]).max() > half_the_digits(model.epsilon)
        if has_gradient:
            slope = model.slope(graphs, [name])
            is_flat = slope is not None and slope.size <= slope.error
            if is_flat:
                return True
    return False


@once_for_each_model
def _has_precise_backward(model: Model) -> bool:
    """Whether a backward pass runs on this copy. In float64 it may not, though the forward does."""
    try:
        model.gradients([model.traits.probe])
    except (ModelError, OutsideDomain):
        return False
    return True


def _backward(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    if model.setup.precise and not _has_precise_backward(model):
        model = model.copy(replace(model.setup, precise=False))
    try:
        return [_finding(model, graphs)]
    except ModelError:
        return [VACUOUS]  # The laws any_graph and gradients report errors.


def _finding(model: Model, graphs: Sequence[Graph]) -> Finding:
    """The first of: a wrong custom backward, starved weights, another gap (advice), or a pass."""
    if (wrong := _wrong_backward(model, graphs)) is not None:
        message = f"{wrong.name}.backward does not give the slope of its forward"
        return Observation(Verdict.BROKEN, message)
    if starved := _starved(model, graphs):
        # A function or a method may be meant for inference alone.
        for_inference = not model.traits.has_gradients and not model.traits.is_forward
        return Observation(
            Verdict.BROKEN,
            f"changes the output but gets no gradient: {listing(starved, 3)}",
            names=starved,
            advice=for_inference or _has_straight_through(model, graphs),
        )
    slope = model.slope(graphs)
    if slope is not None and slope.disagrees:
        message = (
            f"autograd gives a slope of {slope.autograd:.3g} where the true one is "
            f"{slope.measured:.3g}, as a stopped, reversed or straight-through gradient does"
        )
        return Observation(Verdict.BROKEN, message, advice=True)
    return HOLDS


def _culprit(failure: Failure) -> Culprit:
    if weight := first_name(failure):
        return failure.last_to_detach(weight)
    wrong = _wrong_backward(failure.model, failure.graphs)
    return Culprit(source=wrong.source) if wrong else Culprit()


def _assertion(failure: Failure) -> Assertion:
    starved = first_name(failure)
    return WeightGetsGradient(starved) if starved else GradientIsSlope()


def _needs_something_to_train(model: Model) -> str | None:
    if not model.traits.has_gradients and not model.traits.can_perturb:
        return "it has nothing to train, and no output has a gradient"
    return "its backward pass raises" if model.traits.backward_raises else None


BACKWARD = Law(
    name="backward",
    statement="Autograd agrees with finite differences.",
    check=_backward,
    cause="detach(), .data, no_grad or NumPy on a weight's way, or a slip in a custom backward",
    own_cases=_cases,
    needs=(_needs_something_to_train,),
    repeatable=False,
    rests_on_spec=False,
    cases=1,
    attempts=0,
    culprit=_culprit,
    reproduction=_assertion,
)
