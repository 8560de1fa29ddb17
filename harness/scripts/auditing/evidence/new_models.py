"""Decides whether a training script has begun to train a new model, as for the next fold or seed.

A ``TrainingRun`` is the evidence about one model, and has a ``number``. A *step* is one backward
pass. Each weight carries the number of the run that last trained it, or else ``UNTRAINED``.
"""

from gnncheck.scripts.auditing.evidence.training_runs import TrainingRun
from gnncheck.scripts.auditing.tracking.history import UNTRAINED

#: In a model's first steps, untrained weights may be a head that joins its training a little late.
#: After this many steps, the model is under way, and untrained weights belong to a new model.
_STEPS_UNDER_WAY = 3


def is_new_model(
    run: TrainingRun, *, trained_by: set[int], were_replaced: bool, has_scored: bool
) -> bool:
    """Whether the weights that a backward pass has just reached are not those of this run's model.

    Args:
        trained_by: the run numbers that those weights carry.
        were_replaced: whether any of them was reset or loaded since it was last trained.
        has_scored: whether the run's model has scored anything so far.
    """
    is_under_way = run.steps >= _STEPS_UNDER_WAY
    if not has_scored:
        # Until something is scored, models that take turns are parts of one, as a generator and its
        # critic are. Only a fresh start, well into training, makes a new model.
        are_all_untrained = trained_by == {UNTRAINED}
        were_some_reset = UNTRAINED in trained_by and were_replaced
        return is_under_way and (are_all_untrained or were_some_reset)

    if run.steps == 0:  # The script scored its first model before it trained that model.
        return False
    # A score may have ended a fold, and mixing two folds up would give a false leak. So after a
    # score, any change of weights other than by training makes a new model.
    if were_replaced or run.number not in trained_by:
        return True
    has_new_head = UNTRAINED in trained_by  # As on a trained encoder.
    return has_new_head and (is_under_way or bool(run.scored_sets))
