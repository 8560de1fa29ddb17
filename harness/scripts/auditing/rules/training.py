"""The rules ``modes``, ``optimiser`` and ``loss``, which look for slips in a training loop.

Those are a missing ``model.eval()``, a missing ``zero_grad()``, a softmax before a cross-entropy,
and the like. Each rule yields all that it has to say, a pass included, and the worst of those
outcomes becomes its result. An ``Evaluation`` is a set of items that one model scored.
"""

from collections.abc import Iterator, Sequence

from gnncheck.properties.engine.search import Status
from gnncheck.reference.errors import listing
from gnncheck.reports.wording import counted
from gnncheck.scripts.auditing.evidence.collector import Collector
from gnncheck.scripts.auditing.evidence.training_runs import TrainingRun
from gnncheck.scripts.auditing.evidence.weights import Weight, WeightWatch
from gnncheck.scripts.auditing.rules.evaluations import Evaluation, SetKind
from gnncheck.scripts.auditing.rules.outcomes import Outcome, advice, place

#: What happens in fewer backward passes or steps than this may be a warm-up or a one-off.
_FEWEST_TIMES = 3
_NO_BACKWARD_PASS = "no backward pass was seen"


def modes(run: TrainingRun, evaluations: Sequence[Evaluation]) -> Iterator[Outcome]:
    """Judge whether dropout and batch statistics were on in training, and off in scoring."""
    yield from _modes_in_training(run)
    tests = [each for each in evaluations if not _may_be_training_metric(each)]
    for test in tests:
        if (op := test.scored.train_mode_op) is not None:
            text = (
                f"{test.size_in_words} scored in {place(test.scored.site)} had the {op.name} of "
                f"{place(op.site)} on: call eval() first, and pass on self.training"
            )
            yield Outcome("modes", Status.FAILED, text)
    if tests:
        yield Outcome("modes", Status.PASSED, "no dropout or batch statistics were on in scoring")
        return
    for site, op in run.outputs_in_train_mode.items():
        text = (
            f"the output that is read in {place(site)} had gradients off and the {op.name} of "
            f"{place(op.site)} on: call eval() first if it is scored"
        )
        yield advice("modes", text)
    yield Outcome("modes", Status.INCONCLUSIVE, "no held-out items were seen to be scored")


def _modes_in_training(run: TrainingRun) -> Iterator[Outcome]:
    for site, counts in run.mode_counts.items():
        passes = counts.on + counts.off
        if counts.off_after_on >= 2:
            text = (
                f"{counts.off_after_on} of {passes} backward passes in {place(site)} ran with "
                "dropout or batch statistics off, which earlier ones had on: train() is not "
                "called after eval()"
            )
            yield Outcome("modes", Status.FAILED, text)
        elif counts.off >= _FEWEST_TIMES and not counts.on:
            text = (
                f"all {passes} backward passes in {place(site)} ran with dropout or batch "
                "statistics off, as after eval()"
            )
            yield advice("modes", text)


def _may_be_training_metric(evaluation: Evaluation) -> bool:
    """Whether the score may be of the very output that was trained on, where dropout is right."""
    has_untrained_items = evaluation.kind in (SetKind.HELD_OUT, SetKind.MIXED)
    if has_untrained_items and not evaluation.scored.is_uncertain:
        return False
    return evaluation.scored.had_gradients_on or evaluation.kind is SetKind.TRAINING


def optimiser(watch: WeightWatch, is_cut_short: bool) -> Iterator[Outcome]:
    """Judge whether weights that get gradients move, and whether gradients are cleared."""
    if not watch.all:
        yield Outcome("optimiser", Status.INCONCLUSIVE, _NO_BACKWARD_PASS)
        return
    stuck = _stuck_weights(watch.all)
    may_be_accumulating = is_cut_short and not watch.steps
    if stuck and not may_be_accumulating:
        cause = "no optimiser takes a step with them"
        if any(each.optimisers for each in stuck):
            cause = "their optimiser's steps change nothing, as when zero_grad() comes just before"
        text = f"{_got_gradients(stuck)}, and never move: {cause}"
        yield Outcome("optimiser", Status.FAILED, text)

    if uncleared := [each for each in watch.all if each.most_uncleared_steps >= _FEWEST_TIMES]:
        steps = max(each.most_uncleared_steps for each in uncleared) + 1
        text = f"{_got_gradients(uncleared)}, which pile up over {steps} steps with no zero_grad()"
        yield Outcome("optimiser", Status.FAILED, text)

    for site, idle in watch.idle.items():  # Idle weights are those that never get a gradient.
        if watch.steps >= _FEWEST_TIMES:
            text = (
                f"most weights of the optimiser that steps in {place(site)} never get a gradient, "
                f"as after a detach(): {listing(idle, 3)}"
            )
            yield advice("optimiser", text)
    if watch.takeover is not None:  # A new optimiser has taken over the last one's weights.
        text = (
            f"a new optimiser goes on in {place(watch.takeover)} with the weights that the last "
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


def _stuck_weights(weights: Sequence[Weight]) -> list[Weight]:
    """The weights that keep getting gradients and never move, with no good reason."""
    working_optimisers = {
        number for each in weights if each.has_moved for number in each.optimisers
    }
    stuck = []
    for weight in weights:
        # If its optimiser moves other weights, then rounding has swallowed this one's small steps.
        has_working_optimiser = not weight.optimisers.isdisjoint(working_optimisers)
        # A loaded weight that no optimiser has belongs to a pretrained part that is meant to stay.
        is_pretrained = weight.was_loaded and not weight.optimisers
        never_moves = weight.gradients >= _FEWEST_TIMES and not weight.has_moved
        if never_moves and not has_working_optimiser and not is_pretrained:
            stuck.append(weight)
    return stuck


def _got_gradients(weights: Sequence[Weight]) -> str:
    """Such as "2 weights (head.weight, head.bias) got gradients in line 30"."""
    names = listing([each.name for each in weights], 3)
    count = counted(len(weights), "weight")
    return f"{count} ({names}) got gradients in {place(weights[0].site)}"


def loss(collector: Collector) -> Iterator[Outcome]:
    """Judge whether the losses were given the shapes and the kind of values that they expect."""
    for site, misuse in collector.misuses.items():
        yield Outcome("loss", Status.FAILED, f"in {place(site)}, {misuse}")
    if collector.losses:
        yield Outcome("loss", Status.PASSED, "no broadcast, and no probabilities for logits")
    elif collector.weights.all:
        yield Outcome("loss", Status.INCONCLUSIVE, "no loss was seen to take labels or pairs")
    else:
        yield Outcome("loss", Status.INCONCLUSIVE, _NO_BACKWARD_PASS)
