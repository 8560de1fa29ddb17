"""The rules ``modes``, ``optimiser`` and ``loss``.

A *trial* is the life of one model, and a ``Standing`` is a set that it scored.
"""

from collections.abc import Iterator, Sequence

from gnncheck.properties.engine.search import Status
from gnncheck.reference.errors import listing
from gnncheck.reports.wording import counted
from gnncheck.scripts.auditing.evidence.record import Record
from gnncheck.scripts.auditing.evidence.trials import Trial
from gnncheck.scripts.auditing.evidence.weights import Weight, WeightWatch
from gnncheck.scripts.auditing.rules.standing import Role, Standing
from gnncheck.scripts.auditing.rules.wording import Outcome, advice, place

#: What happens in fewer backward passes or steps than this may be a warm-up or a one-off.
_HABIT = 3
_NO_BACKWARD_PASS = "no backward pass was seen"


def modes(trial: Trial, standings: Sequence[Standing]) -> Iterator[Outcome]:
    """Judge whether dropout and batch statistics were on in training, and off in scoring."""
    for site, switches in trial.switches.items():
        passes = switches.on + switches.off
        if switches.off_after_on >= 2:
            text = (
                f"{switches.off_after_on} of {passes} backward passes in {place(site)} ran with "
                "dropout or batch statistics off, which earlier ones had on: train() is not "
                "called after eval()"
            )
            yield Outcome("modes", Status.FAILED, text)
        elif switches.off >= _HABIT and not switches.on:
            text = (
                f"all {passes} backward passes in {place(site)} ran with dropout or batch "
                "statistics off, as after eval()"
            )
            yield advice("modes", text)

    evaluations = [each for each in standings if not _may_be_of_training(each)]
    for standing in evaluations:
        noise = standing.scored.noise
        if noise is not None:
            text = (
                f"{standing.size} scored in {place(standing.scored.site)} had the {noise.what} of "
                f"{place(noise.site)} on: call eval() first, and pass on self.training"
            )
            yield Outcome("modes", Status.FAILED, text)
    if evaluations:
        yield Outcome("modes", Status.PASSED, "no dropout or batch statistics were on in scoring")
        return
    for site, noise in trial.noisy_outputs.items():
        text = (
            f"the output that is read in {place(site)} had gradients off and the {noise.what} of "
            f"{place(noise.site)} on: call eval() first if it is scored"
        )
        yield advice("modes", text)
    yield Outcome("modes", Status.INCONCLUSIVE, "no held-out items were seen to be scored")


def _may_be_of_training(standing: Standing) -> bool:
    """Whether the score may be of the very output that was trained on, where dropout is right."""
    if standing.role in (Role.HELD_OUT, Role.MIXED) and not standing.scored.is_doubtful:
        return False
    return standing.scored.is_differentiable or standing.role is Role.TRAINING


def optimiser(watch: WeightWatch, is_cut_short: bool) -> Iterator[Outcome]:
    """Judge whether weights that get gradients move, and whether gradients are cleared."""
    if not watch.all:
        yield Outcome("optimiser", Status.INCONCLUSIVE, _NO_BACKWARD_PASS)
        return
    # An optimiser that moves some weights is at work, though rounding may swallow a small step.
    working = {number for each in watch.all if each.has_moved for number in each.optimisers}
    # Loaded weights that no optimiser has are a part that was trained before.
    still = [
        each
        for each in watch.all
        if each.gradients >= _HABIT and not each.has_moved and not each.optimisers & working
        if each.optimisers or not each.was_loaded
    ]
    may_be_accumulating = is_cut_short and not watch.steps
    if still and not may_be_accumulating:
        cause = "no optimiser takes a step with them"
        if any(each.optimisers for each in still):
            cause = "their optimiser's steps change nothing, as when zero_grad() comes just before"
        yield Outcome("optimiser", Status.FAILED, f"{_getting(still)}, and never move: {cause}")

    if carried := [each for each in watch.all if each.most_carried >= _HABIT]:
        steps = max(each.most_carried for each in carried) + 1
        text = f"{_getting(carried)}, which pile up over {steps} steps with no zero_grad()"
        yield Outcome("optimiser", Status.FAILED, text)

    for site, idle in watch.idle.items():
        if watch.steps >= _HABIT:
            text = (
                f"most weights of the optimiser that steps in {place(site)} never get a gradient, "
                f"as after a detach(): {listing(idle, 3)}"
            )
            yield advice("optimiser", text)
    if watch.taken_over is not None:
        text = (
            f"a new optimiser goes on in {place(watch.taken_over)} with the weights that the last "
            "one trained. For a new run, reset the weights. For the same run, keep the optimiser"
        )
        yield advice("optimiser", text)

    moved = sum(each.has_moved for each in watch.all)
    if moved:
        text = f"{counted(moved, 'weight')} moved, and gradients were cleared"
        yield Outcome("optimiser", Status.PASSED, text)
    else:
        why = "too little training was seen" if watch.steps else "no optimiser has taken a step yet"
        yield Outcome("optimiser", Status.INCONCLUSIVE, why)


def _getting(weights: Sequence[Weight]) -> str:
    names = listing([each.name for each in weights], 3)
    count = counted(len(weights), "weight")
    return f"{count} ({names}) got gradients in {place(weights[0].site)}"


def loss(record: Record) -> Iterator[Outcome]:
    """Judge whether the losses were given the shapes and the kind of values that they expect."""
    for site, misuse in record.misuses.items():
        yield Outcome("loss", Status.FAILED, f"in {place(site)}, {misuse}")
    if record.losses:
        yield Outcome("loss", Status.PASSED, "no broadcast, and no probabilities for logits")
    elif record.weights.all:
        yield Outcome("loss", Status.INCONCLUSIVE, "no loss was seen to take labels or pairs")
    else:
        yield Outcome("loss", Status.INCONCLUSIVE, _NO_BACKWARD_PASS)
