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
from gnncheck.equations.reading.reader import Corrections
from gnncheck.equations.reading.tape import Tape
from gnncheck.equations.samples import KINDS, Kind, Purpose, Sample, Sampler
from gnncheck.equations.sizes import misread_numbers, stand_in, varying_steps
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Reach, Term, walk
from gnncheck.equations.trial import Trial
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
    sources: dict[Term, str]
    call: Call
    kind: Kind
    sampler: Sampler
    checked: list[Sequence[Graph]] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    @property
    def is_all_read(self) -> bool:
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
    found = _verified_on(model, sampler, KINDS, seed)
    was_beyond_the_domain = found.kind.directed and not model.spec.domain.directed
    if found.is_all_read or not was_beyond_the_domain:
        return found
    # Code that pairs each edge with its reverse, for one, means nothing on a directed graph.
    kinds = [each for each in KINDS if not each.directed]
    undirected = _verified_on(model, sampler, kinds, seed, whole_or_nothing=True)
    if not undirected.is_all_read:
        return found
    undirected.caveats.append("It is only for undirected graphs: on others it could not be read.")
    return undirected


def _verified_on(
    model: TorchModel,
    sampler: Sampler,
    kinds: Sequence[Kind],
    seed: int,
    whole_or_nothing: bool = False,
) -> Verified:
    """Read and check on the first of ``kinds`` that the model runs on, until a reading holds.

    If none does, each output is one unread term. ``whole_or_nothing`` gives up at the first unread
    part or mismatch.
    """
    call, kind, caveats = _first_call(model, sampler, kinds, seed)
    other_calls = OtherCalls(model, call, sampler, kind, seed)
    corrections = Corrections()
    cause = "no reading held on other graphs"
    for _ in range(_MOST_READINGS):
        trial = Trial(call, corrections)
        if trial.claims_nothing:
            return Verified(trial.outputs, {}, call, kind, sampler, caveats=caveats)
        if whole_or_nothing and not trial.is_all_read:
            break
        if _correct_numbers(trial, call, other_calls, corrections):
            continue

        others = other_calls.of(trial)
        outcome = _outcome(trial, others)
        if outcome.wrong is None:
            if not outcome.held:  # Nothing bears it out.
                break
            checked = [each.sample.graphs for each in outcome.held]
            caveats += [*outcome.exceptions, *_doubts(model, trial, others, outcome.held)]
            return Verified(trial.outputs, trial.sources, call, kind, sampler, checked, caveats)

        sample = outcome.wrong.sample
        cause = f"what was read does not hold on {_in_words(sample)}"
        if whole_or_nothing or not sample.purpose.can_be_read:
            break
        recorded = other_calls.recorded(sample, trial)
        culprit = recorded and trial.first_wrong_step(recorded)
        if culprit is None:
            break
        corrections.distrusted.add(culprit)

    outputs = {path: call.wholly_unread(path, cause) for path in call.read_paths}
    return Verified(outputs, {}, call, kind, sampler, caveats=caveats)


def _correct_numbers(
    trial: Trial, first: Call, other_calls: OtherCalls, corrections: Corrections
) -> bool:
    """Add a correction for each number that the trial misread. False if there is none."""

    def calls() -> list[Call]:
        # In an uneven batch, no one number is the size of each graph.
        others = other_calls.of(trial)
        return [first, *(each.call for each in others if each.sample.purpose is not Purpose.UNEVEN)]

    if varying := varying_steps(trial, calls()):
        corrections.distrusted |= varying
        return True
    if not misread_numbers(trial.reader, calls()):
        return False
    other_calls.watches_all = True
    for key in misread_numbers(trial.reader, calls()):
        corrections.stand_ins[key] = stand_in(key, trial.reader, calls())
    return True


def _outcome(trial: Trial, others: Sequence[Other]) -> _Outcome:
    """Try the reading on each call in turn, up to the first that refutes it."""
    outcome = _Outcome()
    for other in others:
        if not other.can_evaluate:
            continue
        purpose = other.sample.purpose
        if trial.holds_on(other.call):
            outcome.held.append(other)
        elif purpose in _EXCEPTIONS:
            outcome.exceptions.append(_EXCEPTIONS[purpose])
        elif purpose is Purpose.ORDINARY or not trial.may_be_rounding(other.call):
            outcome.wrong = other
            break
        other.call.scene.forget()
    return outcome


def _doubts(
    model: TorchModel, trial: Trial, others: Sequence[Other], held: Sequence[Other]
) -> Iterator[str]:
    """A line for each sign that the code may do otherwise where the equation was not checked."""
    if trial.reader.exits:
        line = next(iter(trial.reader.exits))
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
    model: TorchModel, sampler: Sampler, kinds: Sequence[Kind], seed: int
) -> tuple[Call, Kind, list[str]]:
    """The call to read, its kind of graph, and caveats. The first kind without NaN is taken."""
    caveats: list[str] = []
    first_with_nan = None
    for kind in kinds:
        graphs = sampler.to_read(kind)
        if not kind.is_shown_by(graphs):
            continue
        try:
            call = _oriented_call(model, graphs, seed + 1)
        except (ModelError, OutsideDomain) as error:
            problem = str(error)
        else:
            if call.is_finite:
                return call, kind, caveats[:1]
            problem = "it gives NaN"
            first_with_nan = first_with_nan or (call, kind)
        caveats.append(f"It was not checked on {kind.describe()}, where {problem}.")
    if first_with_nan is None:
        raise InputError(f"{model.binding.name} could not be described: {problem}")
    call, kind = first_with_nan
    call.tape.is_whole = False  # NaN agrees with too much.
    return call, kind, ["The model gives NaN on every graph that was tried."]


def _oriented_call(model: TorchModel, graphs: Sequence[Graph], seed: int) -> Call:
    """A recorded call, oriented so that messages come from incoming neighbours.

    A matrix does not say which way its edges run, so it is turned round if all sums run outwards.
    """
    call = Call(model, graphs, seed, by_rows=edge_matrix_of(model.spec) is not None, tape=Tape())
    if call.by_rows and call.is_finite:
        terms = walk(call.read(Corrections())[0].values())
        sums = [each for each in terms if isinstance(each, t.Aggregate) and not each.is_structure]
        if {each.neighbourhood.reach for each in sums} == {Reach.OUT}:
            return Call(model, graphs, seed, by_rows=False, tape=Tape())
    return call
