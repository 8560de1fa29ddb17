"""Collects an audit's evidence: what each model of a script was trained on, and what it scored.

    loss.backward()        # The labels and pairs of nodes in this loss count as trained on.
    accuracy.item()        # Those in a value that only leaves torch count as scored.

Each tensor has a ``History``, which says how it was computed. Its *selections* are the items that
went into it: some rows of a ``LabelComparison`` of predictions with labels, or of ``NodePairs``.
A selection counts once: ``take_items`` uses it up. A *step* is one backward pass.

A scored selection is kept as a ``Batch`` of plain ids. At the end of each step, the new batches are
merged into *scored sets*, such as the validation set.

The evidence about one model is a ``TrainingRun``, and each weight's history has the number of the
run that last trained it. That is how a new model, as for the next fold, is told from the old one.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from gnncheck.scripts.auditing.evidence.call_edges import SortedEdgeCache
from gnncheck.scripts.auditing.evidence.label_batches import Batch
from gnncheck.scripts.auditing.evidence.library_calls import (
    LibraryCallWatch,
    running_library_call,
)
from gnncheck.scripts.auditing.evidence.new_models import is_new_model
from gnncheck.scripts.auditing.evidence.outside_torch import OutsideTorch
from gnncheck.scripts.auditing.evidence.selected_pairs import SelectedPairs
from gnncheck.scripts.auditing.evidence.training_runs import TrainingRun
from gnncheck.scripts.auditing.evidence.weights import WeightWatch
from gnncheck.scripts.auditing.tracking.arrays import is_dense
from gnncheck.scripts.auditing.tracking.history import (
    NO_HISTORY,
    UNTRAINED,
    CallSite,
    History,
    LabelComparison,
    NodePairs,
    Selection,
)
from gnncheck.scripts.auditing.tracking.notes import Notes

#: A loss may be printed before its backward pass. So the latest this many selections that have left
#: torch wait in a queue, and count as scored only if no backward pass claims them.
_MOST_WAITING = 8
#: A script that scores and never trains has its batches merged into scored sets after this many.
_MOST_NEW_BATCHES = 50_000


class _Waiting(NamedTuple):
    """A selection that has left torch, and the ``WeightWatch.version`` at that time.

    The version is a counter that rises whenever the weights are trained, reset or loaded.
    """

    selection: Selection
    weights_version: int


class Collector:
    """Sorts what a script trains on and scores into training runs.

    Args:
        on_run_end: is given each run when it is over. The collector then forgets it.

    Attributes:
        misuses: for each line with a faulty loss or score, such as a broadcast, what is wrong.
        losses: how many losses on labels or on pairs were trained on.
        untrained_score: a line that has scored an untrained model since the last backward pass.
    """

    def __init__(
        self,
        notes: Notes,
        library_calls: LibraryCallWatch,
        on_run_end: Callable[[TrainingRun], None],
    ) -> None:
        self._notes, self._library_calls, self._on_run_end = notes, library_calls, on_run_end
        self.run = TrainingRun(notes.run_number)
        self.weights = WeightWatch(notes)
        self.outside_torch = OutsideTorch(notes, lambda each: self._wait((each,)), lambda: self.run)
        self.misuses: dict[CallSite, str] = {}
        self.losses = 0
        self.untrained_score: CallSite | None = None
        self._sorted_edges = SortedEdgeCache()
        self._waiting: deque[_Waiting] = deque()

    def after_backward(self, losses: list[Tensor]) -> None:
        """Record what these losses trained on, and end the step. A new model starts a new run."""
        site = CallSite.now()
        reached = self.weights.after_backward(site)
        if not reached:  # The script asked for the gradient of an input.
            return
        histories = [history for loss in losses if (history := self._notes.history_of(loss))]
        trained = _claimed_for_training(histories)
        if self._is_new_model(reached):
            self._start_run(reached)

        # Pairs come first. If they show that the script predicts links, then its labels are only
        # ones and zeros for those pairs, and `TrainingRun.train_on_labels` leaves them out.
        for selection, items in trained:
            if isinstance(items, NodePairs):
                self._train_on_pairs(selection, items)
        for selection, items in trained:
            if isinstance(items, LabelComparison):
                self._train_on_labels(selection, items)
        if not trained:
            self.run.note_loss_without_items(site)
        for history in histories:
            self.run.count_train_or_eval_mode(history, site)
        self._end_step(reached)

    def _end_step(self, reached: list[Tensor]) -> None:
        notes = self._notes
        self._score_all_waiting()
        self.run.end_step(notes.step)
        for weight in reached:  # From now on, what these compute belongs to this run.
            note = notes.note_of(weight)
            if note.history is not None and note.history.run_number != notes.run_number:
                note.history = note.history._replace(run_number=notes.run_number)
        notes.step += 1
        # Training has gone on, so any evaluation is over, and none so far was the final one.
        notes.loader = None
        self._library_calls.stop()
        self.untrained_score = None

    def _runs_of(self, weights: list[Tensor]) -> set[int]:
        return {(self._notes.history_of(each) or NO_HISTORY).run_number for each in weights}

    def _is_new_model(self, reached: list[Tensor]) -> bool:
        """Whether the weights that a backward pass has reached are another model's than before."""
        has_recorded_score = bool(self.run.scored_sets or self.run.new_batches)
        has_waiting_score = bool(self._waiting) or self.outside_torch.has_unmatched_predictions
        return is_new_model(
            self.run,
            trained_by=self._runs_of(reached),
            were_replaced=self.weights.were_replaced,
            has_scored=has_recorded_score or has_waiting_score,
        )

    def _start_run(self, reached: list[Tensor]) -> None:
        """Finish the current run, and begin the next."""
        self._score_all_waiting()
        if self.weights.were_replaced and self.run.number in self._runs_of(reached):
            # The weights were reset or loaded at the version `replaced_at`. What was scored since
            # then is not the old model's score, so it is discarded.
            batches, replaced_at = self.run.new_batches, self.weights.replaced_at
            self.run.new_batches = [each for each in batches if each.weights_version < replaced_at]
        self.finish()
        self._notes.run_number += 1
        self.run = TrainingRun(self._notes.run_number)

    def finish(self, is_cut_short: bool = False) -> None:
        """Record all that is waiting as scored, and hand the run to ``on_run_end``."""
        self._score_all_waiting()
        self.run.finish(self._notes.step, is_cut_short)
        self._on_run_end(self.run)

    def _train_on_pairs(self, selection: Selection, pairs: NodePairs) -> None:
        # Pairs that were summed into nodes, as attention scores are, are no predictions.
        if pairs.are_messages or not selection.length:
            return
        self.losses += 1
        trained = self.run.trained_pairs
        # Most scripts label an edge 1, but some label it 0. The first loss shows which.
        if not trained.sites:
            trained.is_zero_positive = self._selected(selection, pairs).is_zero_positive()
        self.run.train_on_pairs(self._selected(selection, pairs), pairs.site, self._notes.step)

    def _train_on_labels(self, selection: Selection, comparison: LabelComparison) -> None:
        self._note_misuse(comparison)
        self.losses += 1
        if comparison.labels is None:  # In a loss, it stands for all the non-edges of `z @ z.T`.
            self.run.trained_pairs.predicts_links = True
        else:
            self.run.train_on_labels(selection, comparison, self._notes.step)

    def _selected(self, selection: Selection, pairs: NodePairs) -> SelectedPairs:
        is_zero_positive = self.run.trained_pairs.is_zero_positive
        return SelectedPairs(selection, pairs, self._sorted_edges, is_zero_positive)

    def _note_misuse(self, comparison: LabelComparison) -> None:
        if comparison.misuse:
            self.misuses.setdefault(comparison.site.innermost, comparison.misuse)

    def after_leaving_torch(self, tensor: Tensor) -> None:
        """The script has taken a tensor's values out of torch, as by ``item`` or ``numpy``."""
        history = self._notes.history_of(tensor) or NO_HISTORY
        is_array = tensor.dim() > 0 and is_dense(tensor) and tensor.numel() > 0
        if not history.is_learned:
            if is_array:
                self.outside_torch.add_labels(tensor)
            return
        self._wait(history.selections)
        is_score = any(isinstance(each.taken_from, LabelComparison) for each in history.selections)
        if is_array and not is_score and not history.is_weight:
            self._after_predictions_left(tensor, history)

    def _after_predictions_left(self, tensor: Tensor, history: History) -> None:
        # With gradients off, this looks like an evaluation, even if its labels are never seen.
        is_evaluation = not history.is_differentiable and history.run_number == self.run.number
        if is_evaluation and history.train_mode_op is not None:
            self.run.outputs_in_train_mode.setdefault(CallSite.now(), history.train_mode_op)
        if self.outside_torch.add_predictions(tensor, history):
            # Only the script's calls of NumPy and scikit-learn can now show which rows are scored.
            self._library_calls.start()
            if (call := running_library_call()) is not None:  # It was given the tensor itself.
                self.outside_torch.at_call(call)

    def _wait(self, selections: tuple[Selection, ...]) -> None:
        """Queue selections that have left torch. The oldest count as scored once it is full."""
        for selection in selections:
            is_repeat = bool(self._waiting) and self._waiting[-1].selection is selection
            if not selection.is_recorded and not is_repeat:
                self._waiting.append(_Waiting(selection, self.weights.version))
        while len(self._waiting) > max(_MOST_WAITING, len(selections)):
            self._score(*self._waiting.popleft())
        if len(self.run.new_batches) > _MOST_NEW_BATCHES:
            self.run.group_new_batches(self._notes.step)

    def _score_all_waiting(self) -> None:
        self.outside_torch.flush()
        while self._waiting:
            self._score(*self._waiting.popleft())

    def _score(self, selection: Selection, weights_version: int) -> None:
        """Record the selected items as scored, if they are a score of the current model."""
        items = selection.take_items()
        if items is None or not selection.length:
            return
        if items.is_trained_in_full and selection.is_everything:  # The script logs its loss.
            return
        if not self._is_of_this_run(items.history):
            # Predictions that left torch with no labels in sight may only have been printed.
            is_surely_a_score = isinstance(items, NodePairs) or items.labels is not None
            if items.history.run_number == UNTRAINED and is_surely_a_score:
                self.untrained_score = self.untrained_score or items.site
            return
        batch: Batch
        if isinstance(items, NodePairs):
            if items.are_messages:  # Attention scores, say, and no predictions.
                return
            batch = self._selected(selection, items).as_scored_batch()
        else:
            self._note_misuse(items)
            if not self.run.trained_labels.could_be_labels(items):
                return  # The predictions only met a mask or an index.
            batch = self.run.scored_label_batch(selection, items)
        batch.weights_version = weights_version
        self.run.new_batches.append(batch)

    def _is_of_this_run(self, history: History) -> bool:
        """Whether the current model computed it, in training or just before its first step."""
        first_step = self._notes.step - self.run.steps
        is_before_training = history.run_number == UNTRAINED and history.step == first_step
        return history.run_number == self.run.number or is_before_training


def _claimed_for_training(
    losses: list[History],
) -> list[tuple[Selection, LabelComparison | NodePairs]]:
    """The selections of these losses. Each is used up, so that printing a loss is no score."""
    claimed = [(each, each.taken_from) for loss in losses for each in loss.selections]
    trained = [(selection, items) for selection, items in claimed if items is not None]
    for selection, items in trained:
        selection.take_items()
        items.is_trained_in_full |= selection.is_everything
        if items.history.forward_pass is not None:
            items.history.forward_pass.was_trained_on = True
    return trained
