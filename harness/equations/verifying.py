"""Finds an equation that agrees with a model on other graphs and other weights.

An equation is made of *terms*, which are expressions such as W x_j. The torch operations, or
*steps*, of one call are recorded and translated into terms. That candidate equation, a
``Translation``, is tested on other calls, and is corrected until it agrees with them:

1. A *scalar* is a Python number that is an operand, such as the 14 of ``x / 14``. A scalar that
   differs between calls is replaced by a formula, such as the number of edges.
2. An *option*, such as the slope of a LeakyReLU, is no term, and so cannot be a formula. A step
   whose option differs between calls is *distrusted*. Such a step is left *unread*: it is printed
   as an unknown function of its inputs.
3. If the outputs differ in some call, that call is translated too. The first step on which the two
   translations disagree is distrusted.
4. If no step is to blame, as after a branch in Python, each whole output is left unread.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gnncheck.equations.calls import Call
from gnncheck.equations.other_calls import OtherCall, OtherCalls
from gnncheck.equations.output_terms import translate_call, wholly_unread
from gnncheck.equations.row_positions import edge_matrix_of
from gnncheck.equations.samples import GRAPH_CLASSES, GraphClass, Purpose, Sample, Sampler
from gnncheck.equations.translating.tape import Tape
from gnncheck.equations.translating.translator import Corrections
from gnncheck.equations.translation import Translation
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Reach, Term, walk
from gnncheck.equations.varying_scalars import (
    formula_for_scalar,
    steps_with_varying_options,
    wrong_scalars,
)
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reports.wording import counted
from gnncheck.torch_models.torch_model import TorchModel

#: How many candidate equations are tried, each with the corrections that the earlier ones needed.
_MOST_ATTEMPTS = 5
#: The cause that is printed for an unread output, unless one call is known to refute its equation.
_NO_CANDIDATE_HELD = "no reading held on other graphs"
#: Code often treats these calls apart on purpose. A failure on one only adds this caveat.
_CAVEAT_ON_FAILURE = {
    Purpose.UNEVEN: "It does not hold in a batch of graphs of different sizes.",
    Purpose.ONE_NODE: "It does not hold on a graph with one node and no edges.",
}


@dataclass
class Verified:
    """An equation that agreed with the model.

    Attributes:
        outputs: the term of each output, by its path.
        source_lines: the line of the model's code that computed each term.
        call: the call that the equation was derived from.
        graph_class: whether that call's graphs were directed, and had isolated nodes.
        sampler: draws further graphs for the model.
        checked: the graphs of each other call on which the equation agreed.
        caveats: sentences for the user, on where the equation may not hold.
    """

    outputs: Mapping[str, Term]
    source_lines: dict[Term, str]
    call: Call
    graph_class: GraphClass
    sampler: Sampler
    checked: list[Sequence[Graph]] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    @property
    def has_no_unread_part(self) -> bool:
        return not any(isinstance(each, t.Unread) for each in walk(self.outputs.values()))


class _FirstCall(NamedTuple):
    call: Call
    graph_class: GraphClass
    caveats: list[str]


@dataclass
class _Outcome:
    """The calls that a candidate agreed on, and the first call that refutes it, if any."""

    agreed: list[OtherCall] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    refuted_by: OtherCall | None = None


def verified_terms(model: TorchModel, seed: int = 0) -> Verified:
    """The tested term of each output. Raises InputError if the model runs on no graph tried."""
    # The sampler avoids graph sizes that equal a width, so that an axis is known by its length.
    sampler = Sampler(model.spec, _widths(model), seed)
    found = _verified_on(model, sampler, GRAPH_CLASSES, seed)
    was_beyond_the_domain = found.graph_class.directed and not model.spec.domain.directed
    if found.has_no_unread_part or not was_beyond_the_domain:
        return found
    # Some code means nothing on a directed graph, as when it pairs each edge with its reverse.
    undirected_classes = [each for each in GRAPH_CLASSES if not each.directed]
    undirected = _verified_on(model, sampler, undirected_classes, seed, allow_unread=False)
    if not undirected.has_no_unread_part:
        return found
    undirected.caveats.append("It is only for undirected graphs: on others it could not be read.")
    return undirected


def _verified_on(
    model: TorchModel,
    sampler: Sampler,
    graph_classes: Sequence[GraphClass],
    seed: int,
    allow_unread: bool = True,
) -> Verified:
    """Derive, test and correct an equation on the first class of graphs that the model runs on.

    If no candidate holds, each whole output is left unread. Without ``allow_unread``, that happens
    at the first unread step or mismatch.
    """
    call, graph_class, caveats = _first_call(model, sampler, graph_classes, seed)
    other_calls = OtherCalls(model, call, sampler, graph_class, seed)
    corrections = Corrections()
    cause = _NO_CANDIDATE_HELD
    for _ in range(_MOST_ATTEMPTS):
        translation = Translation(call, corrections)
        if translation.claims_nothing:  # Every output is unread, so there is nothing to test.
            return Verified(translation.outputs, {}, call, graph_class, sampler, caveats=caveats)
        if not allow_unread and not translation.has_no_unread_part:
            break
        if _distrust_varying_options(translation, call, other_calls, corrections):
            continue
        if _correct_scalars(translation, call, other_calls, corrections):
            continue

        others = other_calls.to_test(translation)
        outcome = _test(translation, others)
        if outcome.refuted_by is None:
            if not outcome.agreed:  # An equation that no other call confirms is not shown.
                break
            return Verified(
                translation.outputs,
                translation.source_lines,
                call,
                graph_class,
                sampler,
                checked=[each.sample.graphs for each in outcome.agreed],
                caveats=[
                    *caveats,
                    *outcome.caveats,
                    *_doubts(model, translation, others, outcome.agreed),
                ],
            )

        sample = outcome.refuted_by.sample
        cause = f"what was read does not hold on {_in_words(sample)}"
        # Finding the wrong step means translating the refuting call. That needs graph sizes that
        # differ from every width, so that each axis is known by its length.
        if not allow_unread or not sample.purpose.has_unambiguous_axes:
            break
        recorded = other_calls.fully_recorded(sample, translation)
        wrong_step = translation.first_wrong_step(recorded) if recorded else None
        if wrong_step is None:
            break
        corrections.distrusted_steps.add(wrong_step)

    outputs = {path: wholly_unread(call, path, cause) for path in call.output_paths}
    return Verified(outputs, {}, call, graph_class, sampler, caveats=caveats)


def _calls_to_compare(translation: Translation, first: Call, other_calls: OtherCalls) -> list[Call]:
    """The calls whose scalars and options are compared, starting with the translated call."""
    # In a batch of graphs of different sizes, no one number is the size of each graph.
    others = other_calls.to_test(translation)
    return [first, *(each.call for each in others if each.sample.purpose is not Purpose.UNEVEN)]


def _distrust_varying_options(
    translation: Translation, first: Call, other_calls: OtherCalls, corrections: Corrections
) -> bool:
    """Distrust each step whose option or constant array varies. False if there is no such step."""
    calls = _calls_to_compare(translation, first, other_calls)
    steps = steps_with_varying_options(translation, calls)
    corrections.distrusted_steps |= steps
    return bool(steps)


def _correct_scalars(
    translation: Translation, first: Call, other_calls: OtherCalls, corrections: Corrections
) -> bool:
    """Find a formula for each scalar that the candidate got wrong. False if it got none wrong."""
    if not wrong_scalars(translation, _calls_to_compare(translation, first, other_calls)):
        return False
    # So far only a few calls were recorded. A formula should fit as many as possible, so record
    # them all. They may also show further scalars to be wrong.
    other_calls.records_every_call = True
    calls = _calls_to_compare(translation, first, other_calls)
    for key in wrong_scalars(translation, calls):
        corrections.corrected_scalars[key] = formula_for_scalar(key, translation, calls)
    return True


def _test(translation: Translation, others: Sequence[OtherCall]) -> _Outcome:
    """Try the candidate on each call in turn, up to the first call that refutes it."""
    outcome = _Outcome()
    for other in others:
        if not other.can_evaluate:  # The graph is too large for this equation, for example.
            continue
        purpose = other.sample.purpose
        if translation.holds_on(other.call):
            outcome.agreed.append(other)
        elif purpose in _CAVEAT_ON_FAILURE:
            outcome.caveats.append(_CAVEAT_ON_FAILURE[purpose])
        elif purpose is not Purpose.ORDINARY and translation.may_be_rounding(other.call):
            # Huge features or a huge graph can magnify rounding errors, which an ordinary call does
            # not. So this call counts neither for the candidate nor against it.
            pass
        else:
            outcome.refuted_by = other
            break
        other.call.evaluator.clear()  # Free the cached values of the terms.
    return outcome


def _doubts(
    model: TorchModel,
    translation: Translation,
    others: Sequence[OtherCall],
    agreed: Sequence[OtherCall],
) -> Iterator[str]:
    """A caveat for each sign that the code may do otherwise where the equation was not tested."""
    if branching_lines := list(translation.translator.branches.source_lines):
        yield f"If the code branches on a value at {branching_lines[0]}, one branch is shown."

    if (sample := _taking_other_steps(others, agreed)) is not None:
        yield f"On {_in_words(sample)} the code takes other steps, which are not shown."

    # The thresholds are the integers in the model that may be limits on a graph's size.
    most_nodes = max(graph.num_nodes for each in agreed for graph in each.sample.graphs)
    beyond = [each for each in model.traits.thresholds if each >= most_nodes]
    is_made_for_one_graph = model.spec.schema.variations is not None  # Its size never changes.
    if beyond and not is_made_for_one_graph:
        yield f"If the {beyond[0]:,} in its code is a limit on a size, nothing past it is shown."


def _taking_other_steps(others: Sequence[OtherCall], agreed: Sequence[OtherCall]) -> Sample | None:
    """A graph on which the equation was not tested, and the code ran other lines than usual."""
    # A tape's ``visits`` count each operation by its line. They are empty if nothing was recorded.
    tested = [set(each.call.tape.visits) for each in agreed if each.call.tape.visits]
    if not tested:
        return None
    always_ran, ever_ran = set.intersection(*tested), set.union(*tested)
    for other in others:
        ran = set(other.call.tape.visits)
        is_untested_size = other.sample.purpose is Purpose.OTHER_SIZES and not other.can_evaluate
        ran_the_usual_lines = always_ran <= ran <= ever_ran
        if is_untested_size and ran and not ran_the_usual_lines:
            return other.sample
    return None


def _in_words(sample: Sample) -> str:
    if sample.purpose is Purpose.OTHER_VALUES:
        return "features of another size or sign"
    if len(sample.graphs) > 1:
        return f"a batch of {len(sample.graphs)} graphs"
    [graph] = sample.graphs
    return f"a graph with {counted(graph.num_nodes, 'node')} and {counted(graph.num_edges, 'edge')}"


def _widths(model: TorchModel) -> set[int]:
    """The lengths of the axes of the model's weights, and of its inputs' rows."""
    shapes = [tuple(each.shape) for each in model.own.weights]
    shapes += [each.row_shape for each in model.spec.fields]
    return {size for shape in shapes for size in shape if size}


def _first_call(
    model: TorchModel, sampler: Sampler, graph_classes: Sequence[GraphClass], seed: int
) -> _FirstCall:
    """The call to translate, on the first class of graphs for which the model gives no NaN."""
    caveats: list[str] = []
    first_with_nan = None
    for graph_class in graph_classes:
        graphs = sampler.graphs_to_translate(graph_class)
        if not graph_class.is_shown_by(graphs):  # The model's domain rules this class out.
            continue
        try:
            call = _oriented_call(model, graphs, seed + 1)
        except (ModelError, OutsideDomain) as error:
            problem = str(error)
        else:
            if not call.gave_nan:
                # Of the classes that failed before this one, the user is told only of the first.
                return _FirstCall(call, graph_class, caveats[:1])
            problem = "it gives NaN"
            first_with_nan = first_with_nan or (call, graph_class)
        caveats.append(f"It was not checked on {graph_class.describe()}, where {problem}.")
    if first_with_nan is None:
        raise InputError(f"{model.binding.name} could not be described: {problem}")
    call, graph_class = first_with_nan
    # Any wrong formula that also gives NaN would seem right. Marking the recording as incomplete
    # keeps it from being translated, so the outputs are left unread.
    call.tape.is_complete = False
    return _FirstCall(call, graph_class, ["The model gives NaN on every graph that was tried."])


def _oriented_call(model: TorchModel, graphs: Sequence[Graph], seed: int) -> Call:
    """A recorded call, oriented so that messages come from incoming neighbours.

    A model that takes an adjacency matrix may compute ``adj @ x`` or ``adj.T @ x``. The first is
    assumed. If every aggregation then runs over outgoing edges, the second is taken instead.
    """
    takes_a_matrix = edge_matrix_of(model.spec) is not None
    call = Call(model, graphs, seed, reverses_edges=takes_a_matrix, tape=Tape())
    if takes_a_matrix and not call.gave_nan:
        terms = walk(translate_call(call, Corrections()).outputs.values())
        aggregations = [each for each in terms if isinstance(each, t.Aggregate)]
        of_features = [each for each in aggregations if not each.depends_only_on_edges]
        if {each.neighbourhood.reach for each in of_features} == {Reach.OUT}:
            return Call(model, graphs, seed, reverses_edges=False, tape=Tape())
    return call
