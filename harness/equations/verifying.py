"""Finds an equation that agrees with the model on other graphs and other weights.

One call is *read*: its recorded operations, or *steps*, become terms. That reading is then held
against other calls, and corrected until it agrees with them:

1. A number that is not the same in every call gets a term that follows it, such as |E|.
2. Where the outputs differ, the first step that is read otherwise there is left *unread*. It
   becomes an unknown function of its inputs.
3. If no step is to blame, as after a branch in Python, each output is one unread term.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gnncheck.equations.calls import Call, edge_matrix_of
from gnncheck.equations.other_calls import Other, OtherCalls
from gnncheck.equations.samples import GRAPH_CLASSES, GraphClass, Purpose, Sample, Sampler
from gnncheck.equations.translating.tape import Tape
from gnncheck.equations.translating.translator import Corrections
from gnncheck.equations.translation import Translation
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Reach, Term, walk
from gnncheck.equations.varying_scalars import misread_numbers, stand_in, varying_steps
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reports.wording import counted
from gnncheck.torch_models.torch_model import TorchModel

_MOST_READINGS = 5
#: A failure on these calls is said in a line, since code often treats them apart on purpose.
_EXCEPTIONS = {
    Purpose.UNEVEN: "It does not hold in a batch of graphs of different sizes.",
    Purpose.ONE_NODE: "It does not hold on a graph with one node and no edges.",
}


@dataclass
class Verified:
    """Terms that agreed with the model.

    Attributes:
        call: the one that was read.
        checked: the graphs of each other call that they agreed on.
        caveats: what the user should know of where they hold.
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


@dataclass
class _Outcome:
    """The calls that a reading held on, those it is said not to, and the first that refutes it."""

    held: list[Other] = field(default_factory=list)
    exceptions: list[str] = field(default_factory=list)
    wrong: Other | None = None


def verified_terms(model: TorchModel, seed: int = 0) -> Verified:
    """The checked term of each output. Raises InputError if the model runs on no graph tried."""
    sampler = Sampler(model.spec, _widths(model), seed)
    found = _verified_on(model, sampler, GRAPH_CLASSES, seed)
    was_beyond_the_domain = found.graph_class.directed and not model.spec.domain.directed
    if found.has_no_unread_part or not was_beyond_the_domain:
        return found
    # Code that pairs each edge with its reverse, for one, means nothing on a directed graph.
    graph_classes = [each for each in GRAPH_CLASSES if not each.directed]
    undirected = _verified_on(model, sampler, graph_classes, seed, whole_or_nothing=True)
    if not undirected.has_no_unread_part:
        return found
    undirected.caveats.append("It is only for undirected graphs: on others it could not be read.")
    return undirected


def _verified_on(
    model: TorchModel,
    sampler: Sampler,
    graph_classes: Sequence[GraphClass],
    seed: int,
    whole_or_nothing: bool = False,
) -> Verified:
    """Read and check on the first of ``graph_classes`` that the model runs on, until a reading
    holds.

    If none does, each output is one unread term. ``whole_or_nothing`` gives up at the first unread
    part or mismatch.
    """
    call, graph_class, caveats = _first_call(model, sampler, graph_classes, seed)
    other_calls = OtherCalls(model, call, sampler, graph_class, seed)
    corrections = Corrections()
    cause = "no reading held on other graphs"
    for _ in range(_MOST_READINGS):
        translation = Translation(call, corrections)
        if translation.claims_nothing:
            return Verified(translation.outputs, {}, call, graph_class, sampler, caveats=caveats)
        if whole_or_nothing and not translation.has_no_unread_part:
            break
        if _correct_numbers(translation, call, other_calls, corrections):
            continue

        others = other_calls.of(translation)
        outcome = _outcome(translation, others)
        if outcome.wrong is None:
            if not outcome.held:  # Nothing bears it out.
                break
            checked = [each.sample.graphs for each in outcome.held]
            caveats += [*outcome.exceptions, *_doubts(model, translation, others, outcome.held)]
            return Verified(
                translation.outputs,
                translation.source_lines,
                call,
                graph_class,
                sampler,
                checked,
                caveats,
            )

        sample = outcome.wrong.sample
        cause = f"what was read does not hold on {_in_words(sample)}"
        if whole_or_nothing or not sample.purpose.has_unambiguous_axes:
            break
        recorded = other_calls.recorded(sample, translation)
        culprit = recorded and translation.first_wrong_step(recorded)
        if culprit is None:
            break
        corrections.distrusted_steps.add(culprit)

    outputs = {path: call.wholly_unread(path, cause) for path in call.output_paths}
    return Verified(outputs, {}, call, graph_class, sampler, caveats=caveats)


def _correct_numbers(
    translation: Translation, first: Call, other_calls: OtherCalls, corrections: Corrections
) -> bool:
    """Add a correction for each number that the trial misread. False if there is none."""

    def calls() -> list[Call]:
        # In an uneven batch, no one number is the size of each graph.
        others = other_calls.of(translation)
        return [first, *(each.call for each in others if each.sample.purpose is not Purpose.UNEVEN)]

    if varying := varying_steps(translation, calls()):
        corrections.distrusted_steps |= varying
        return True
    if not misread_numbers(translation.translator, calls()):
        return False
    other_calls.watches_all = True
    for key in misread_numbers(translation.translator, calls()):
        corrections.corrected_scalars[key] = stand_in(key, translation.translator, calls())
    return True


def _outcome(translation: Translation, others: Sequence[Other]) -> _Outcome:
    """Try the reading on each call in turn, up to the first that refutes it."""
    outcome = _Outcome()
    for other in others:
        if not other.can_evaluate:
            continue
        purpose = other.sample.purpose
        if translation.holds_on(other.call):
            outcome.held.append(other)
        elif purpose in _EXCEPTIONS:
            outcome.exceptions.append(_EXCEPTIONS[purpose])
        elif purpose is Purpose.ORDINARY or not translation.may_be_rounding(other.call):
            outcome.wrong = other
            break
        other.call.evaluator.clear()
    return outcome


def _doubts(
    model: TorchModel, translation: Translation, others: Sequence[Other], held: Sequence[Other]
) -> Iterator[str]:
    """A line for each sign that the code may do otherwise where the equation was not checked."""
    if translation.translator.exits:
        line = next(iter(translation.translator.exits))
        yield f"If the code branches on a value at {line}, one branch is shown."

    if (sample := _taking_other_steps(others, held)) is not None:
        yield f"On {_in_words(sample)} the code takes other steps, which are not shown."

    most_nodes = max(graph.num_nodes for each in held for graph in each.sample.graphs)
    beyond = [each for each in model.traits.thresholds if each >= most_nodes]
    is_made_for_one_graph = model.spec.schema.variations is not None
    if beyond and not is_made_for_one_graph:
        yield f"If the {beyond[0]:,} in its code is a limit on a size, nothing past it is shown."


def _taking_other_steps(others: Sequence[Other], held: Sequence[Other]) -> Sample | None:
    """A graph on which the equation was not checked, and the code ran other lines than usual."""
    checked = [set(each.call.tape.visits) for each in held if each.call.tape.visits]
    if not checked:
        return None
    always_ran, ever_ran = set.intersection(*checked), set.union(*checked)
    for other in others:
        ran = set(other.call.tape.visits)  # It is empty if the call was not recorded.
        is_unchecked_size = other.sample.purpose is Purpose.OTHER_SIZES and not other.can_evaluate
        if is_unchecked_size and ran and not always_ran <= ran <= ever_ran:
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
) -> tuple[Call, GraphClass, list[str]]:
    """The call to read, its kind of graph, and caveats. The first kind without NaN is taken."""
    caveats: list[str] = []
    first_with_nan = None
    for graph_class in graph_classes:
        graphs = sampler.graphs_to_translate(graph_class)
        if not graph_class.is_shown_by(graphs):
            continue
        try:
            call = _oriented_call(model, graphs, seed + 1)
        except (ModelError, OutsideDomain) as error:
            problem = str(error)
        else:
            if call.is_finite:
                return call, graph_class, caveats[:1]
            problem = "it gives NaN"
            first_with_nan = first_with_nan or (call, graph_class)
        caveats.append(f"It was not checked on {graph_class.describe()}, where {problem}.")
    if first_with_nan is None:
        raise InputError(f"{model.binding.name} could not be described: {problem}")
    call, graph_class = first_with_nan
    call.tape.is_complete = False  # NaN agrees with too much.
    return call, graph_class, ["The model gives NaN on every graph that was tried."]


def _oriented_call(model: TorchModel, graphs: Sequence[Graph], seed: int) -> Call:
    """A recorded call, oriented so that messages come from incoming neighbours.

    A matrix does not say which way its edges run, so it is turned round if all sums run outwards.
    """
    call = Call(
        model, graphs, seed, reverses_edges=edge_matrix_of(model.spec) is not None, tape=Tape()
    )
    if call.reverses_edges and call.is_finite:
        terms = walk(call.read(Corrections())[0].values())
        sums = [
            each
            for each in terms
            if isinstance(each, t.Aggregate) and not each.depends_only_on_edges
        ]
        if {each.neighbourhood.reach for each in sums} == {Reach.OUT}:
            return Call(model, graphs, seed, reverses_edges=False, tape=Tape())
    return call
