"""Works out what a script scores after its predictions have left torch, as by ``.numpy()``.

There are four signs of that:

    f1_score(y[test].numpy(), pred[test].numpy())     # Labels of the same length leave torch too.
    f1_score(y[test], pred.numpy()[test])             # A metric is given values of the output.
    (pred.numpy()[test] == y[test]).mean()            # NumPy counts the right predictions.
    LogisticRegression().fit(z[train], y[train]).predict(z[test])      # A classifier is given rows.

In the last three, NumPy picks the rows unseen. So for a metric or a count, the script's variables
are *searched* for an index, such as ``test``, that picks the given values from a recent output.

Each array of predictions becomes a ``LabelComparison``, at first with no labels. What is found to
be scored is handed on as a ``Selection`` of the comparison's rows.

The ``History`` of the predictions says how they were computed. It has a *gather* for each index
that picked their rows, and the ``node_gather`` says which node each row is. A gather is
``after_messages`` if it picked from the output of message passing. A *score matrix*, such as
``z @ z.T``, has an entry for each pair of nodes.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.evidence.id_sets import are_in, as_set
from gnncheck.scripts.auditing.evidence.label_batches import OUTSIDE_TORCH
from gnncheck.scripts.auditing.evidence.library_calls import LibraryCall, Purpose, as_numbers
from gnncheck.scripts.auditing.evidence.numpy_indexing import (
    FEWEST_PREDICTIONS,
    FoundPairs,
    pairs_of_scores,
    rows_of_matches,
    rows_of_predictions,
)
from gnncheck.scripts.auditing.evidence.repeats import Repeats
from gnncheck.scripts.auditing.evidence.training_runs import ClassifierScore, TrainingRun
from gnncheck.scripts.auditing.tracking.arrays import as_array, hash_rows
from gnncheck.scripts.auditing.tracking.comparisons import highest_class, mark_positive_pairs
from gnncheck.scripts.auditing.tracking.history import (
    CallSite,
    Gather,
    History,
    LabelComparison,
    NodePairs,
    Selection,
)
from gnncheck.scripts.auditing.tracking.notes import Notes
from gnncheck.scripts.auditing.tracking.origins import Origin

#: This many arrays of predictions wait for their labels, and this many of labels for predictions.
_MOST_UNMATCHED_PREDICTIONS = 8
_MOST_UNMATCHED_LABELS = 4
#: A script may convert the outputs for all its splits before it scores any, so several are kept.
_MOST_OUTPUTS = 4
#: A loop over users may call a metric for each, so an output is searched only this many times.
_MOST_SEARCHES = 64
#: Fewer rows than this, with no labels in sight, may be meant only to be printed.
_FEWEST_SCORED = 20
#: A classifier that predicts this share of its own training rows is scoring its training set.
_NEARLY_ALL = 0.9


@dataclass(eq=False)
class _Predictions:
    """A learned tensor that has left torch.

    Attributes:
        history: their full history. ``comparison.history`` lacks its selections of pairs of nodes.
        are_decisions: whether they are classes or probabilities, and not logits or embeddings.
        are_scored: whether a metric or a classifier was seen to be given all of them.
    """

    values: Array
    history: History
    comparison: LabelComparison
    are_decisions: bool
    are_scored: bool = False
    searches: int = 0


class _Labels(NamedTuple):
    """A tensor of data that has left torch, and that may be labels."""

    values: Tensor
    origin: Origin | None


class _Fit(NamedTuple):
    """The call of a classifier's ``fit``, with the set of the hashes of its ``row_count`` rows."""

    site: CallSite
    row_hashes: Array
    row_count: int


class OutsideTorch:
    """Is told of each array that leaves torch, and of each call of a metric or a classifier.

    Args:
        on_scored: is given each selection that is found to be scored.
        current_run: gives the evidence about the model that is being trained.
    """

    def __init__(
        self,
        notes: Notes,
        on_scored: Callable[[Selection], None],
        current_run: Callable[[], TrainingRun],
    ) -> None:
        self._notes, self._on_scored, self._current_run = notes, on_scored, current_run
        self._unmatched_predictions: deque[_Predictions] = deque()
        self._unmatched_labels: deque[_Labels] = deque(maxlen=_MOST_UNMATCHED_LABELS)
        #: The latest predictions that a metric or a classifier may yet be given.
        self._outputs: deque[_Predictions] = deque(maxlen=_MOST_OUTPUTS)
        self._fits: WeakKeyDictionary[Any, _Fit] = WeakKeyDictionary()

    @property
    def has_unmatched_predictions(self) -> bool:
        return bool(self._unmatched_predictions)

    def add_labels(self, tensor: Tensor) -> None:
        self._unmatched_labels.append(_Labels(tensor.detach(), self._notes.origin_of(tensor)))
        self._match_by_length()

    def add_predictions(self, tensor: Tensor, history: History) -> bool:
        """Returns whether the script's calls of metrics and classifiers should now be watched."""
        comparison = LabelComparison(
            history.without_selections(), len(tensor), None, OUTSIDE_TORCH, CallSite.now()
        )
        comparison.loader = self._notes.loader
        are_classes = not tensor.is_floating_point()
        are_decisions = are_classes or history.last_op.gives_probabilities_or_logs
        predictions = _Predictions(as_array(tensor), history, comparison, are_decisions)
        if history.score_matrix is None:  # A score matrix has no one label for each row.
            self._unmatched_predictions.append(predictions)
            self._match_by_length()
            if len(self._unmatched_predictions) > _MOST_UNMATCHED_PREDICTIONS:
                self._score_without_labels(self._unmatched_predictions.popleft())

        # Scores of pairs need no search, since their history lists the pairs.
        are_of_pairs = _are_scores_of_pairs(history)
        was_trained_on = history.forward_pass is not None and history.forward_pass.was_trained_on
        # An output that was trained on holds no test rows, unless it covers the whole graph.
        is_training_batch = was_trained_on and not _has_row_for_each_node(history, len(tensor))
        if are_of_pairs or is_training_batch:
            return False
        self._outputs.append(predictions)
        return True

    def flush(self) -> None:
        """Stop waiting for labels, metrics and classifiers."""
        while self._unmatched_predictions:
            self._score_without_labels(self._unmatched_predictions.popleft())
        self._unmatched_labels.clear()
        self._outputs.clear()

    def _match_by_length(self) -> None:
        """Take the latest predictions and labels of one length to be compared with each other."""
        for predictions in reversed(self._unmatched_predictions):
            for place in reversed(range(len(self._unmatched_labels))):
                if self._try_as_labels(predictions, self._unmatched_labels[place]):
                    del self._unmatched_labels[place]
                    self._unmatched_predictions.remove(predictions)
                    self._on_scored(Selection(predictions.comparison, len(predictions.values)))
                    return

    def _try_as_labels(self, predictions: _Predictions, labels: _Labels) -> bool:
        """Give the predictions these labels if they fit, and return whether they do."""
        length = predictions.comparison.length
        if len(labels.values) != length:
            return False
        with_labels = replace(
            predictions.comparison,
            labels=labels.origin,
            label_values=labels.values,
            highest_class=highest_class(labels.values),
            is_of_pairs=mark_positive_pairs(predictions.history, length, labels.values),
        )
        if not self._current_run().trained_labels.could_be_labels(with_labels):
            return False
        predictions.comparison = with_labels
        return True

    def _score_without_labels(self, predictions: _Predictions) -> None:
        """Hand on predictions whose labels never left torch, if they still seem to be scored."""
        history, comparison = predictions.history, predictions.comparison
        if _are_scores_of_pairs(history):  # Those were handed on as pairs when they left torch.
            return
        gather = history.node_gather
        if predictions.are_scored:
            is_uncertain = False
        elif gather is not None and gather.after_messages:  # The script chose these nodes.
            may_be_printed = isinstance(gather.index, slice) or comparison.length < _FEWEST_SCORED
            is_uncertain = may_be_printed or not predictions.are_decisions
        elif predictions.are_decisions and _is_batch_of_graphs(comparison):
            is_uncertain = True
        else:
            return
        self._on_scored(Selection(comparison, comparison.length, is_uncertain=is_uncertain))

    def at_call(self, call: LibraryCall) -> None:
        if call.purpose is Purpose.FIT:
            self._at_fit(call)
        elif call.purpose is Purpose.PREDICT:
            self._at_predict(call)
        elif call.purpose is Purpose.SUM:
            self._at_sum(call)
        else:
            self._at_metric(call)

    def _at_metric(self, call: LibraryCall) -> None:
        """Find the rows, or the pairs of nodes, that are scored in ``metric(labels, given)``."""
        labels, given = as_numbers(call.argument(0)), as_numbers(call.argument(1))
        if given is None:
            return
        for output in self._outputs_to_search(given):
            # The script's arrays of integers or booleans, one of which may have picked the rows.
            arrays = call.callers_arrays(longest=max(len(output.values), len(given)))
            self._score_rows(output, rows_of_predictions(output.values, given, arrays))
            # The metric may also have been given scores of pairs, made from all nodes' embeddings.
            is_of_all_nodes = _has_row_for_each_node(output.history, len(output.values))
            if labels is None or not is_of_all_nodes or output.values.ndim != 2:
                continue
            if labels.shape == given.shape == (len(labels),):
                is_matrix = output.history.score_matrix is not None
                for pairs in pairs_of_scores(output.values, is_matrix, labels, given, arrays):
                    self._score_pairs(output, pairs, call.name)

    def _at_sum(self, call: LibraryCall) -> None:
        """Find the rows that are scored in a sum or a mean of ``pred[test] == y[test]``."""
        is_right = call.argument(0)
        if type(is_right) is not np.ndarray or is_right.dtype != bool or is_right.ndim != 1:
            return
        for output in self._outputs_to_search(is_right):
            arrays = call.callers_arrays(longest=len(output.values))
            self._score_rows(output, rows_of_matches(output.values, is_right, arrays))

    def _outputs_to_search(self, scored: Array) -> list[_Predictions]:
        """The outputs that these values may have been made from. It counts one search of each."""
        if len(scored) < FEWEST_PREDICTIONS:
            return []
        outputs = [each for each in self._outputs if each.searches < _MOST_SEARCHES]
        for output in outputs:
            output.searches += 1
        return outputs

    def _at_fit(self, call: LibraryCall) -> None:
        """What a classifier is fitted to is its training set, and so has not been scored."""
        classifier, labels = call.argument(0), as_numbers(call.argument(2))
        hashes = _row_hashes(as_numbers(call.argument(1)))
        if hashes is None or call.argument(2) is None:  # With no labels, as in a PCA.
            return
        with suppress(TypeError):  # Not every class allows weak references.
            self._fits[classifier] = _Fit(CallSite.now(), as_set(hashes), len(hashes))
        for output in self._outputs:
            own_labels = output.comparison.label_values
            has_these_labels = (
                labels is not None
                and own_labels is not None
                and np.array_equal(as_array(own_labels).ravel(), labels.ravel())
            )
            has_these_rows = _rows_with_hashes(output.values, hashes) is not None
            if not output.are_scored and (has_these_labels or has_these_rows):
                # The whole output is the classifier's training set, so it must not count as scored.
                # With this flag, `on_scored` ignores a selection of all the comparison's rows.
                output.comparison.is_trained_in_full = True

    def _at_predict(self, call: LibraryCall) -> None:
        """Compare what a classifier is asked with what it was fitted to, and count it as scored."""
        fit, hashes = None, _row_hashes(as_numbers(call.argument(1)))
        with suppress(TypeError):
            fit = self._fits.get(call.argument(0))
        if fit is None or hashes is None:
            return
        is_training_set = are_in(fit.row_hashes, as_set(hashes)).mean() >= _NEARLY_ALL
        repeats = Repeats.of(hashes, fit.row_hashes, fit.row_count)
        score = ClassifierScore(CallSite.now(), fit.site, repeats, bool(is_training_set))
        self._current_run().classifier_scores.append(score)
        if not is_training_set:
            for output in self._outputs:
                self._score_rows(output, _rows_with_hashes(output.values, hashes))

    def _score_rows(self, output: _Predictions, rows: Array | None) -> None:
        if rows is None:
            return
        if len(rows) == len(output.values):
            # The whole output is handed on only once: by `_match_by_length` if its labels leave
            # torch too, and otherwise by `_score_without_labels`.
            output.are_scored = True
            return
        comparison = replace(output.comparison, site=CallSite.now())
        self._on_scored(Selection(comparison, len(rows), offset=None, rows=rows))

    def _score_pairs(self, output: _Predictions, found: FoundPairs, metric: str) -> None:
        history, node_count, count = output.comparison.history, len(output.values), len(found.first)
        first, second = (
            Gather(node_count, end, origin=None, parent=history.node_gather, after_messages=True)
            for end in (found.first, found.second)
        )
        pairs = NodePairs(history, count, first, second, CallSite.now(), metric=metric)
        is_positive = np.full(count, found.are_positives)
        self._on_scored(Selection(pairs, count, offset=None, is_positive=is_positive))


def _are_scores_of_pairs(history: History) -> bool:
    """Predictions have not been compared with labels yet, so any selections are of pairs."""
    return bool(history.selections)


def _has_row_for_each_node(history: History, length: int) -> bool:
    if history.edges:
        return any(length == edges.sizes[1] for edges in history.edges)
    return any(length == source.length for each in history.inputs for source in each.sources)


def _is_batch_of_graphs(comparison: LabelComparison) -> bool:
    """Whether it has a row for each graph of a loader's batch, and had gradients off."""
    history = comparison.history
    is_pooled = history.pooling is not None and history.pooling.graph_count == comparison.length
    fits_loader = comparison.loader and comparison.length <= (comparison.loader.batch_size or 0)
    return is_pooled and bool(fits_loader) and not history.is_differentiable


def _row_hashes(embeddings: Array | None) -> Array | None:
    if embeddings is None or embeddings.ndim != 2 or not embeddings.size:
        return None
    return hash_rows(torch.from_numpy(embeddings.astype(np.float32)))


def _rows_with_hashes(embeddings: Array, hashes: Array) -> Array | None:
    """Which row of the embeddings has each hash, or None unless exactly one has."""
    own = _row_hashes(embeddings)
    if own is None:
        return None
    order = np.argsort(own)
    first, after_last = (np.searchsorted(own[order], hashes, side) for side in ("left", "right"))
    return order[first] if (after_last - first == 1).all() else None
