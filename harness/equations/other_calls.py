"""Makes the calls that a reading is checked on, each with graphs and weights of its own.

A ``Translation`` is one reading. Where it has unread parts, their values are known only from
reading the
other call too. A call that cannot be read then shows only which steps ran, and with what numbers.
"""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from gnncheck.equations.calls import Call
from gnncheck.equations.large_graph_size import MOST_NUMBERS, forecast, nodes_to_try
from gnncheck.equations.samples import GraphClass, Purpose, Sample, Sampler
from gnncheck.equations.translating.tape import Tape
from gnncheck.equations.translation import Translation
from gnncheck.generators.spec.layouts import Padded
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.engine.sizes import MOST_CORPUS_NODES
from gnncheck.torch_models.torch_model import TorchModel

#: Terms are not evaluated on a graph where their values would be more numbers than this.
_MOST_VALUES = 40_000_000
#: Up to this many nodes, a table of all pairs is as quick as a list of edges.
_FEW_NODES = 24
_EXTREMES = (Purpose.ONE_NODE, Purpose.OTHER_VALUES)


class _Recording(Enum):
    ALL = auto()
    NUMBERS = auto()  # Only the steps that got a number from Python.
    NOTHING = auto()


class Other(NamedTuple):
    """One other call. ``can_evaluate`` says whether the trial's terms can be worked out on it."""

    call: Call
    sample: Sample
    can_evaluate: bool


class OtherCalls:
    """The other calls for the ``first`` one, which is read. None is made twice.

    Attributes:
        watches_all: record the numbers of every call. Recording is slow, so at first it is kept
            for the extremes, which are enough to show that a number varies.
    """

    def __init__(
        self, model: TorchModel, first: Call, sampler: Sampler, graph_class: GraphClass, seed: int
    ) -> None:
        self._model, self._first, self._seed = model, first, seed
        self._sampler, self._kind = sampler, graph_class
        self._samples = [*sampler.ordinary(graph_class), *sampler.other_sizes(graph_class)]
        self.watches_all = False
        self._other_values: list[Sample] = []
        self._large: dict[int, Sample | None] = {}
        self._seeds: dict[int, int] = {}
        self._made: dict[tuple[int, _Recording, bool], Call | None] = {}

    def of(self, translation: Translation) -> list[Other]:
        """The calls on which the model ran and gave no NaN, the ordinary ones first."""
        if translation.translator.may_branch_on_values and not self._other_values:
            self._other_values = list(self._sampler.other_values(self._kind))
        samples = [*self._samples, *self._other_values]
        others: list[Other] = []
        for sample in samples:
            is_extreme = sample.purpose in _EXTREMES or len(sample.graphs) > 2
            is_watched = is_extreme or sample is samples[0] or self.watches_all
            others += self._call_for(
                sample, translation, is_recorded=is_watched or bool(translation.unread)
            )

        # Recording a loop over the nodes of a large graph would take far longer than running it.
        steps = self._first.tape.visits.total()
        has_loops = any(each.call.tape.visits.total() > 2 * steps for each in others)
        if large := self._large_sample(translation, has_loops):
            others += self._call_for(large, translation, is_recorded=not has_loops)
        return others

    def recorded(self, sample: Sample, translation: Translation) -> Call | None:
        """The call on this sample, such that it can be read."""
        return self._call(sample, translation, _Recording.ALL, on_edges=False)

    def _large_sample(self, translation: Translation, has_loops: bool) -> Sample | None:
        """The large graph to check on, or None if there is none or a call would cost too much."""
        schema = self._model.spec.schema
        has_unseen_work = has_loops or schema.sets or self._model.caller.transform
        if has_unseen_work or translation.translator.works_in_python:
            nodes = MOST_CORPUS_NODES  # An ordinary check goes as far.
        else:
            per_pair = 0 if translation.stays_on_edges else translation.values_per_pair
            nodes = nodes_to_try(self._model, self._first, per_pair)
        if nodes not in self._large:
            self._large[nodes] = self._sampler.large(nodes)
        sample = self._large[nodes]
        if sample is None:
            return None
        [graph] = sample.graphs
        is_affordable = forecast(self._first, graph.num_nodes, graph.num_edges) <= MOST_NUMBERS
        return sample if is_affordable else None

    def _call_for(
        self, sample: Sample, translation: Translation, is_recorded: bool
    ) -> Iterator[Other]:
        """The call on this sample. There is none if the model raises or gives NaN."""
        nodes = sum(graph.num_nodes for graph in sample.graphs)
        is_small = nodes <= _FEW_NODES or nodes**2 * translation.values_per_pair <= _MOST_VALUES
        all_pairs_fit = is_small or sample is self._samples[0]  # The first is always evaluated.

        if translation.unread:  # The call must be read too, which takes a table of all pairs.
            can_evaluate = all_pairs_fit and self._can_be_read(sample)
            on_edges = not can_evaluate
            recording = _Recording.ALL if can_evaluate else _Recording.NUMBERS
        elif translation.stays_on_edges:
            can_evaluate, on_edges = True, nodes > _FEW_NODES
            recording = _Recording.NUMBERS
        else:
            can_evaluate, on_edges = all_pairs_fit, not all_pairs_fit
            recording = _Recording.NUMBERS
        call = self._call(
            sample, translation, recording if is_recorded else _Recording.NOTHING, on_edges
        )
        if call is None:
            return
        if (
            not sample.purpose.has_unambiguous_axes
        ):  # Code may squeeze an axis that has length 1 only here.
            can_evaluate &= call.has_outputs() and call.inputs.keys() == self._first.inputs.keys()
        yield Other(call, sample, can_evaluate)

    def _can_be_read(self, sample: Sample) -> bool:
        """An unread part is laid out by its shape, which the padding of an uneven batch blurs."""
        is_padded = any(isinstance(each.layout, Padded) for each in self._model.spec.fields)
        is_blurred = is_padded and sample.purpose is Purpose.UNEVEN
        return sample.purpose.has_unambiguous_axes and not is_blurred

    def _call(
        self, sample: Sample, translation: Translation, recording: _Recording, on_edges: bool
    ) -> Call | None:
        """The call on this sample, which is cached. None if the model raises or gives NaN."""
        key = id(sample), recording, on_edges
        if key in self._made:
            return self._made[key]
        tape = None
        if recording is _Recording.ALL:
            tape = Tape()
        elif recording is _Recording.NUMBERS:
            watched = [
                *translation.translator.numbers,
                *translation.translator.settings,
                *translation.translator.tables,
            ]
            tape = Tape(only_sites={each.step.site for each in watched})
        # Each sample has its own weights. The call that is read took the seed after the user's.
        seed = self._seeds.setdefault(id(sample), self._seed + 2 + len(self._seeds))
        first = self._first
        try:
            call = Call(
                self._model,
                sample.graphs,
                seed,
                first.reverses_edges,
                tape,
                weight_count=len(first.evaluator.weights),
                on_edges=on_edges,
            )
            self._made[key] = call if call.is_finite else None
        except (ModelError, OutsideDomain):
            self._made[key] = None
        return self._made[key]
