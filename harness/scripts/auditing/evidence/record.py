"""The record of a run: what each model was trained on, and what it scored.

A *trial* is the life of one model. An *event* compares predictions with labels (a ``Meeting``) or
combines the rows of two nodes (a ``Pairing``), and a *track* holds some of its items. They count as
trained on if they reach a backward pass, and as scored if they are only read out of torch.
"""

from collections import deque
from collections.abc import Callable
from types import FrameType

import torch
from torch import Tensor

from gnncheck.instruments.locations import users_stack
from gnncheck.scripts.auditing.evidence.pairs import EdgeSets, Pairs
from gnncheck.scripts.auditing.evidence.readings import READ_OUT, Reading, read_labels
from gnncheck.scripts.auditing.evidence.trials import Trial
from gnncheck.scripts.auditing.evidence.weights import WeightWatch
from gnncheck.scripts.auditing.following.flows import (
    UNTRAINED,
    Flow,
    Meeting,
    Pairing,
    Site,
    Track,
    as_array,
)
from gnncheck.scripts.auditing.following.meetings import give_signs
from gnncheck.scripts.auditing.following.metrics import MetricWatch, Output, tracks_of_metric
from gnncheck.scripts.auditing.following.notes import Notes, has_entries
from gnncheck.scripts.auditing.following.steps import basis_of

#: What was read out waits among so many, since it may yet reach a backward pass, or get labels.
_MOST_WAITING = 8
#: A round of scoring that no backward pass ends is ended after so many readings.
_LONGEST_ROUND = 50_000
#: Fewer rows than this, read out with no labels, may be meant only to be shown.
_FEWEST_SCORED = 20
#: After so many steps, untrained weights are a new model's, and no further part of this one.
_STEPS_UNDER_WAY = 3


class Record:
    """Sorts the tracks of a run into trials.

    Args:
        on_trial: is given each trial when it is over. The record then forgets it.

    Attributes:
        misuses: what is wrong with each loss or score that is, by its line.
        losses: how many losses against labels, or of pairs, were seen.
        untrained_score: a line that has scored a new model since the last backward pass.
    """

    def __init__(
        self, notes: Notes, metrics: MetricWatch, on_trial: Callable[[Trial], None]
    ) -> None:
        self._notes, self._metrics, self._on_trial = notes, metrics, on_trial
        self.trial = Trial(notes.trial)
        self.weights = WeightWatch(notes)
        self.misuses: dict[Site, str] = {}
        self.losses = 0
        self.untrained_score: Site | None = None
        self._edge_sets = EdgeSets()
        self._waiting: deque[tuple[Track, int]] = deque()
        #: Predictions and labels that have left torch, and have yet to find each other.
        self._lone_predictions: deque[tuple[Meeting, Flow]] = deque()
        self._lone_labels: deque[tuple[Meeting, Tensor]] = deque(maxlen=4)

    def after_backward(self, losses: list[Tensor]) -> None:
        """Record what these losses trained on, and end the step. A new model starts a new trial."""
        notes, site = self._notes, users_stack()
        reached = self.weights.after_backward(site)
        if not reached:  # It asked for the gradient of an input.
            return
        flows = [flow for loss in losses if (flow := notes.flow_of(loss))]
        tracks = [(track, track.event) for flow in flows for track in flow.tracks if track.event]
        for track, event in tracks:
            track.event = None  # So it cannot also count as scored.
            if event.flow.tape is not None:
                event.flow.tape.was_trained_on = True
            event.is_trained_in_full |= track.rows is None and track.entries is None
        if self._is_new_model(reached):
            self._start_trial(reached)
        self.weights.were_replaced = False

        # Pairs come first, since they tell whether the labels are only the pairs' ones and zeros.
        for track, event in sorted(tracks, key=lambda each: isinstance(each[1], Meeting)):
            self._train(track, event)
        if not tracks:
            self.trial.other_losses[site] = None
        for flow in flows:
            self.trial.note_switches(flow, site)
        self._read_all()
        self.trial.end_step(notes.step)
        for weight in reached:
            note = notes.note_of(weight)
            if note.flow is not None and note.flow.trial != notes.trial:
                note.flow = note.flow._replace(trial=notes.trial)
        notes.step += 1
        self.untrained_score = None
        notes.loader = None
        self._metrics.rest()

    def _is_new_model(self, reached: list[Tensor]) -> bool:
        """Whether these weights are not the ones that the trial has trained."""
        trial = self.trial
        has_scored = trial.sets or trial.round or self._waiting or self._lone_predictions
        trials = [(self._notes.flow_of(weight) or Flow()).trial for weight in reached]
        has_untrained, is_another = UNTRAINED in trials, trial.number not in trials
        # Models that take turns from the start, such as a generator and a critic, are one trial.
        is_under_way = trial.steps >= _STEPS_UNDER_WAY
        if not has_scored:
            is_all_untrained = set(trials) == {UNTRAINED}
            was_reset = has_untrained and self.weights.were_replaced
            return is_under_way and (is_all_untrained or was_reset)
        has_new_part = has_untrained and (is_under_way or bool(trial.sets))
        return trial.steps > 0 and (self.weights.were_replaced or is_another or has_new_part)

    def _start_trial(self, reached: list[Tensor]) -> None:
        """Finish the current trial, and begin the next."""
        self._read_all()
        trials = {(self._notes.flow_of(weight) or Flow()).trial for weight in reached}
        if self.weights.were_replaced and self.trial.number in trials:
            # What was scored since the weights were reset or loaded was the new model's doing.
            replaced_at = self.weights.replaced_at
            self.trial.round = [e for e in self.trial.round if e.weights_version < replaced_at]
        self.finish()
        self._notes.trial += 1
        self.trial = Trial(self._notes.trial)

    def finish(self, is_cut_short: bool = False) -> None:
        """Record all that is waiting as scored, and hand the trial to ``on_trial``."""
        self._read_all()
        self.trial.finish(self._notes.step, is_cut_short)
        self._on_trial(self.trial)

    def _train(self, track: Track, event: Meeting | Pairing) -> None:
        """Record the track's items as trained on."""
        step = self._notes.step
        if isinstance(event, Pairing):
            if not event.is_message and track.length:
                self.losses += 1
                if not self.trial.pair_sites:
                    self.trial.labels_edges_zero = self._pairs(track, event).labels_edges_zero()
                self.trial.train_on_pairs(self._pairs(track, event), event.site, step)
            return
        self._note_misuse(event)
        self.losses += 1
        if event.labels is not None:
            reading = read_labels(track, event, is_scored=False)
            self.trial.train_on_labels(reading, event, step)
        else:  # It was a loss on a whole table of pairs.
            self.trial.predicts_links = True

    def _pairs(self, track: Track, pairing: Pairing) -> Pairs:
        return Pairs(track, pairing, self._edge_sets, self.trial.labels_edges_zero)

    def _note_misuse(self, meeting: Meeting) -> None:
        if meeting.misuse:
            self.misuses.setdefault(meeting.site[:1], meeting.misuse)

    def read_out(self, tensor: Tensor) -> None:
        """The script takes a tensor's values out of torch, as by ``item`` or ``numpy``."""
        flow = self._notes.flow_of(tensor)
        is_array = tensor.dim() > 0 and has_entries(tensor) and tensor.numel() > 0
        if flow is None or not flow.is_learned:
            if is_array:
                self._read_out_labels(tensor)
            return
        self._wait(flow.tracks)
        is_score = any(isinstance(track.event, Meeting) for track in flow.tracks)
        if not is_array or is_score or flow.is_weight:
            return
        meeting = Meeting(basis_of(flow), len(tensor), None, READ_OUT, users_stack())
        meeting.loader = self._notes.loader
        if flow.noise and not flow.is_differentiable and flow.trial == self.trial.number:
            self.trial.noisy_outputs.setdefault(meeting.site, flow.noise)
        meeting.are_decisions = bool(flow.last) or not tensor.is_floating_point()
        if not flow.tracks and _has_row_for_each_node(tensor, flow):
            self._metrics.expect(Output(as_array(tensor), meeting))
        if flow.table is None:
            self._lone_predictions.append((meeting, flow))
            self._match()
            if len(self._lone_predictions) > _MOST_WAITING:
                self._give_up_on(*self._lone_predictions.popleft())

    def at_metric(self, frame: FrameType) -> None:
        """Queue the items that a metric of scikit-learn's has been given in this frame."""
        self._wait(tuple(tracks_of_metric(frame, self._metrics.outputs)))

    def _read_out_labels(self, tensor: Tensor) -> None:
        """Keep data that has left torch, since it may be the labels of some predictions."""
        meeting = Meeting(Flow(), len(tensor), self._notes.lineage_of(tensor), READ_OUT, ())
        self._lone_labels.append((meeting, tensor.detach()))
        self._match()

    def _match(self) -> None:
        """Queue as scored the latest lone predictions and labels that have the same length.

        Having left torch together, they are taken to be compared outside it.
        """
        for lone_prediction in reversed(self._lone_predictions):
            meeting, flow = lone_prediction
            for place, (candidate, labels) in reversed(list(enumerate(self._lone_labels))):
                if candidate.length != meeting.length:
                    continue
                candidate.is_of_pairs = give_signs(flow, meeting.length, labels)
                if labels.dtype == torch.int64:
                    candidate.highest = int(labels.max())
                if self.trial.could_be_labels(candidate):
                    meeting.labels, meeting.is_of_pairs = candidate.labels, candidate.is_of_pairs
                    meeting.values = labels
                    del self._lone_labels[place]
                    self._lone_predictions.remove(lone_prediction)
                    self._wait((Track(meeting, meeting.length),))
                    return

    def _give_up_on(self, meeting: Meeting, flow: Flow) -> None:
        """Queue predictions whose labels never came, if they are chosen rows of the output.

        Those rows still tell which nodes are scored.
        """
        nodes = flow.nodes
        if flow.tracks or nodes is None or not nodes.after_messages:
            return
        # A few rows, or rows of embeddings, may be read out only to be shown.
        is_shown = isinstance(nodes.index, slice) or meeting.length < _FEWEST_SCORED
        is_doubtful = is_shown or not meeting.are_decisions
        self._wait((Track(meeting, meeting.length, is_doubtful=is_doubtful),))

    def _wait(self, tracks: tuple[Track, ...]) -> None:
        """Queue tracks that were read out. The oldest count as scored once the queue is full."""
        for track in tracks:
            if track.event is not None and not (self._waiting and self._waiting[-1][0] is track):
                self._waiting.append((track, self.weights.version))
        while len(self._waiting) > max(_MOST_WAITING, len(tracks)):
            self._score(*self._waiting.popleft())
        if len(self.trial.round) > _LONGEST_ROUND:
            self.trial.end_round(self._notes.step)

    def _read_all(self) -> None:
        """Record everything that is waiting as scored."""
        while self._lone_predictions:
            self._give_up_on(*self._lone_predictions.popleft())
        self._lone_labels.clear()
        while self._waiting:
            self._score(*self._waiting.popleft())

    def _score(self, track: Track, weights_version: int) -> None:
        """Add the track's items to this round of scoring, if they are a score of this model."""
        event, track.event = track.event, None
        if event is None or not track.length:
            return
        is_all = track.rows is None and track.entries is None
        if event.is_trained_in_full and is_all:
            return
        if not self._is_of_this_trial(event.flow):
            has_labels = isinstance(event, Pairing) or event.labels is not None
            if event.flow.trial == UNTRAINED and has_labels:
                self.untrained_score = self.untrained_score or event.site
            return
        reading: Reading
        if isinstance(event, Pairing):
            if event.is_message:
                return
            reading = self._pairs(track, event).as_scored()
        else:
            self._note_misuse(event)
            if not self.trial.could_be_labels(event):
                return
            reading = read_labels(track, event, is_scored=True)
            if event.labels is not None:
                self.trial.labels_met_weights |= any(r.met_weights for r in event.labels.roots)
            self.trial.look_at_values(reading, track, event)
        reading.weights_version = weights_version
        self.trial.round.append(reading)

    def _is_of_this_trial(self, flow: Flow) -> bool:
        """Whether the trial's model computed it, in training or just before its first step."""
        first_step = self._notes.step - self.trial.steps
        is_before_training = flow.trial == UNTRAINED and flow.step == first_step
        return flow.trial == self.trial.number or is_before_training


def _has_row_for_each_node(output: Tensor, flow: Flow) -> bool:
    if flow.graphs:
        return any(len(output) == edges.sizes[1] for edges in flow.graphs)
    return any(len(output) == root.length for each in flow.inputs for root in each.roots)
