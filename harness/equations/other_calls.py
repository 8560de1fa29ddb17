"""Runs a model on further graphs, so that its candidate equation can be tested on those calls.

The candidate is a ``Translation``: the equation that was derived from the recorded torch
operations, or *steps*, of the first call. Each other call has its own graphs, a ``Sample``, and its
own weights. Two choices are made for each call, to save time and memory:

- How much to record. The steps that take a Python number show whether that number is really a
  constant, or is something like ``len(x)``. All steps are needed only if the equation has *unread
  steps*, for which no formula was found: their values must be taken from the model.
- How to evaluate the equation: *densely*, on all pairs of nodes, or *sparsely*, only on the edges.
"""

from enum import Enum, auto
from typing import NamedTuple

from gnncheck.equations.calls import Call
from gnncheck.equations.large_graph_size import MOST_ENTRIES, forecast_entries, nodes_to_try
from gnncheck.equations.samples import GraphClass, Purpose, Sample, Sampler
from gnncheck.equations.translating.tape import Tape
from gnncheck.equations.translation import Translation
from gnncheck.generators.spec.layouts import Padded
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.engine.sizes import MOST_CORPUS_NODES
from gnncheck.torch_models.torch_model import TorchModel

#: An equation is not evaluated densely if that would allocate more floats than this.
_MOST_DENSE_VALUES = 40_000_000
#: Up to this many nodes, dense evaluation is as quick as sparse evaluation.
_FEW_NODES = 24


class _Recording(Enum):
    """Which steps of a call are kept."""

    ALL = auto()
    SCALARS = auto()  # Only the steps that take a Python number or a constant array.
    NOTHING = auto()


class _Plan(NamedTuple):
    """How to make one call, and whether the equation can then be evaluated on that call."""

    recording: _Recording
    sparse: bool
    can_evaluate: bool


class OtherCall(NamedTuple):
    """If the equation cannot be evaluated on it, a call still shows which steps ran."""

    call: Call
    sample: Sample
    can_evaluate: bool


class OtherCalls:
    """Makes the other calls for one ``first`` call, and caches them between candidate equations.

    Attributes:
        records_every_call: recording is slow, so it starts with only a few calls. Those are enough
            to show that a Python number varies. Set this to record all calls, which finding the
            number's formula needs.
    """

    def __init__(
        self, model: TorchModel, first: Call, sampler: Sampler, graph_class: GraphClass, seed: int
    ) -> None:
        self._model, self._first, self._seed = model, first, seed
        self._sampler, self._graph_class = sampler, graph_class
        self._samples = [*sampler.ordinary(graph_class), *sampler.other_sizes(graph_class)]
        self.records_every_call = False
        #: Samples with huge, tiny, positive or zero features. They are drawn only if the code may
        #: branch on its values, to reach the other branches.
        self._other_values: list[Sample] = []
        self._large_by_size: dict[int, Sample | None] = {}
        self._seed_by_sample: dict[int, int] = {}
        self._cache: dict[tuple[int, _Recording, bool], Call | None] = {}

    def to_test(self, translation: Translation) -> list[OtherCall]:
        """The calls on which the model ran and gave no NaN, the ordinary ones first."""
        if translation.translator.branches.may_depend_on_data and not self._other_values:
            self._other_values = list(self._sampler.other_values(self._graph_class))
        others = []
        for sample in [*self._samples, *self._other_values]:
            is_recorded = self._is_worth_recording(sample) or bool(translation.unread_steps)
            if other := self._other_call(sample, translation, is_recorded):
                others.append(other)

        # If the number of steps grows with the graph, the model has a Python loop over the nodes.
        # Recording that loop on a large graph would take far longer than running it.
        first_steps = self._first.tape.visits.total()
        loops_over_nodes = any(each.call.tape.visits.total() > 2 * first_steps for each in others)
        large = self._large_sample(translation, loops_over_nodes)
        if large and (
            other := self._other_call(large, translation, is_recorded=not loops_over_nodes)
        ):
            others.append(other)
        return others

    def fully_recorded(self, sample: Sample, translation: Translation) -> Call | None:
        """The call on this sample with all its steps, so that it can be translated too."""
        return self._call(sample, translation, _Recording.ALL, sparse=False)

    def _is_worth_recording(self, sample: Sample) -> bool:
        """Whether the sample is among the few that differ most from the first call."""
        has_more_graphs = len(sample.graphs) > 2  # The first call has one graph or two.
        is_unusual = sample.purpose in (Purpose.ONE_NODE, Purpose.OTHER_VALUES) or has_more_graphs
        return self.records_every_call or is_unusual or sample is self._samples[0]

    def _large_sample(self, translation: Translation, loops_over_nodes: bool) -> Sample | None:
        """The large graph to test on, or None if there is none or a call would cost too much."""
        # The cost is forecast from tensors of nodes and edges. That misses the cost of Python code,
        # of a transform of the inputs, and of further sets of rows, such as a mesh's faces.
        has_unknown_cost = (
            loops_over_nodes
            or translation.translator.branches.works_outside_torch
            or self._model.caller.transform
            or self._model.spec.schema.sets
        )
        if has_unknown_cost:
            nodes = MOST_CORPUS_NODES  # An ordinary check goes as far.
        else:
            per_pair = 0 if translation.needs_only_edges else translation.values_per_pair
            nodes = nodes_to_try(self._model, self._first, per_pair)
        if nodes not in self._large_by_size:
            self._large_by_size[nodes] = self._sampler.large(nodes)
        sample = self._large_by_size[nodes]
        if sample is None:
            return None
        [graph] = sample.graphs
        entries = forecast_entries(self._first, graph.num_nodes, graph.num_edges)
        return sample if entries <= MOST_ENTRIES else None

    def _other_call(
        self, sample: Sample, translation: Translation, is_recorded: bool
    ) -> OtherCall | None:
        """The call on this sample, or None if the model raises or gives NaN."""
        plan = self._plan(sample, translation)
        recording = plan.recording if is_recorded else _Recording.NOTHING
        call = self._call(sample, translation, recording, plan.sparse)
        if call is None:
            return None
        can_evaluate = plan.can_evaluate
        if not sample.purpose.has_unambiguous_axes:
            # An axis may have length 1 only in this call, and the model's code may squeeze it.
            has_same_inputs = call.input_fields.keys() == self._first.input_fields.keys()
            can_evaluate &= call.has_all_outputs() and has_same_inputs
        return OtherCall(call, sample, can_evaluate)

    def _plan(self, sample: Sample, translation: Translation) -> _Plan:
        nodes = sum(graph.num_nodes for graph in sample.graphs)
        dense_fits = (
            nodes <= _FEW_NODES
            or nodes**2 * translation.values_per_pair <= _MOST_DENSE_VALUES
            or sample is self._samples[0]  # One sample is evaluated, whatever that costs.
        )
        # Where the equation cannot be evaluated, a sparse call is made because it is the cheapest.
        only_watched = _Plan(_Recording.SCALARS, sparse=True, can_evaluate=False)

        if translation.unread_steps:  # The call must be translated too, which is done densely.
            if dense_fits and self._can_be_translated(sample):
                return _Plan(_Recording.ALL, sparse=False, can_evaluate=True)
            return only_watched
        if translation.needs_only_edges:
            return _Plan(_Recording.SCALARS, sparse=nodes > _FEW_NODES, can_evaluate=True)
        if dense_fits:
            return _Plan(_Recording.SCALARS, sparse=False, can_evaluate=True)
        return only_watched

    def _can_be_translated(self, sample: Sample) -> bool:
        """Whether the shape of an unread step's result tells which node each row belongs to.

        It does not if graphs of different sizes are padded to one size.
        """
        is_padded = any(isinstance(field.layout, Padded) for field in self._model.spec.fields)
        has_padding = is_padded and sample.purpose is Purpose.UNEVEN
        return sample.purpose.has_unambiguous_axes and not has_padding

    def _call(
        self, sample: Sample, translation: Translation, recording: _Recording, sparse: bool
    ) -> Call | None:
        """The call on this sample, which is cached. None if the model raises or gives NaN."""
        key = id(sample), recording, sparse
        if key in self._cache:
            return self._cache[key]
        tape = None
        if recording is _Recording.ALL:
            tape = Tape()
        elif recording is _Recording.SCALARS:
            assumed = translation.translator.assumed
            arguments = [*assumed.scalars, *assumed.options, *assumed.tables]
            tape = Tape(only_sites={argument.step.site for argument in arguments})
        # Each sample has its own weights. The first call took seed + 1, so these start at seed + 2.
        next_seed = self._seed + 2 + len(self._seed_by_sample)
        seed = self._seed_by_sample.setdefault(id(sample), next_seed)
        try:
            call = Call(
                self._model,
                sample.graphs,
                seed,
                self._first.reverses_edges,
                tape,
                weight_count=len(self._first.weights),  # Cuts short the search for the weights.
                sparse=sparse,
            )
            self._cache[key] = None if call.gave_nan else call
        except (ModelError, OutsideDomain):
            self._cache[key] = None
        return self._cache[key]
