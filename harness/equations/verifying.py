"""Finds an equation that agrees with the model on other graphs and other weights.

One call is read. The terms are then evaluated on other calls. Where they are wrong, the first step
that is read otherwise there is distrusted, and all is read again with that step left unread.

To *read* a call is to turn its recorded operations, or *steps*, into terms. A step that is left
*unread* becomes an unknown function of its inputs, whose values are taken from the model.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gnncheck.equations.calls import Call, is_wholly_unread
from gnncheck.equations.reading.reader import Reader
from gnncheck.equations.samples import KINDS, Kind, Sampler
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Reach, Scope, Term, walk
from gnncheck.equations.tree.tidying import tidied
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.layouts import Padded
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.torch_model import TorchModel

_MOST_READINGS = 5
#: A graph is left out of the check if the terms' values on it would be more numbers than this.
_MOST_NUMBERS = 40_000_000


@dataclass
class Verified:
    """Terms that agreed with the model.

    Attributes:
        call: the one that was read.
        checked: how many other calls they agreed on.
        caveats: what the user should know of where they hold.
    """

    outputs: dict[str, Term]
    sources: dict[Term, str]
    call: Call
    kind: Kind
    sampler: Sampler
    checked: int = 0
    caveats: list[str] = field(default_factory=list)

    @property
    def is_all_read(self) -> bool:
        return not any(isinstance(each, t.Unread) for each in walk(self.outputs.values()))


def verified_terms(model: TorchModel, seed: int = 0) -> Verified:
    """The checked term of each output. Raises InputError if the model runs on no graph tried."""
    sampler = Sampler(model.spec, _widths(model), seed)
    found = _verified_on(model, sampler, KINDS, seed)
    if found.is_all_read or not found.kind.directed or model.spec.domain.directed:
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
    others = _Others(model, call, seed)
    plain = list(sampler.to_check(kind))
    uneven = sampler.uneven_batch(kind)

    distrusted: set[Hashable] = set()
    for _ in range(_MOST_READINGS):
        outputs, reader = call.read(distrusted)
        sources = dict(reader.sources)
        tidy = tidied(outputs, sources)
        if not all(call.gives(path, term) for path, term in tidy.items()):
            tidy = outputs
        trial = _Trial(outputs, tidy, reader, distrusted)
        if whole_or_nothing and trial.unread:
            break
        calls, wrong = trial.check_until_wrong(others.calls(plain, trial))
        if wrong is None and calls:
            for batch in others.calls([uneven] if uneven else [], trial):
                if trial.holds_on(batch):
                    calls.append(batch)
                else:
                    caveats.append("It does not hold in a batch of graphs of different sizes.")
            if reader.exits:
                line = next(iter(reader.exits))
                caveats.append(f"If the code branches on a value at {line}, one branch is shown.")
            return Verified(tidy, sources, call, kind, sampler, len(calls), caveats)
        if wrong is None or whole_or_nothing:
            break
        if not trial.distrust_a_step(others.recorded(wrong)):
            break

    cause = "no reading held on other graphs"
    outputs = {path: call.wholly_unread(path, cause) for path in call.read_paths}
    return Verified(outputs, {}, call, kind, sampler, caveats=caveats)


def _widths(model: TorchModel) -> set[int]:
    shapes = [tuple(each.shape) for each in model.own.weights]
    shapes += [each.row_shape for each in model.spec.fields]
    return {size for shape in shapes for size in shape if size}


def _has_only_a_matrix(spec: Spec) -> bool:
    showing = [each for each in spec.fields if each.kind.shows_edges]
    return bool(showing) and all(each.rows == Level.PAIR for each in showing)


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
    call = Call(model, graphs, seed, by_rows=_has_only_a_matrix(model.spec), records=True)
    if call.by_rows and call.is_finite:
        terms = walk(call.read(())[0].values())
        sums = [each for each in terms if isinstance(each, t.Aggregate) and not each.is_structure]
        if {each.neighbourhood.reach for each in sums} == {Reach.OUT}:
            return Call(model, graphs, seed, by_rows=False, records=True)
    return call


class _Trial:
    """One reading, to be held against other calls."""

    def __init__(
        self,
        outputs: Mapping[str, Term],
        tidy: Mapping[str, Term],
        reader: Reader,
        distrusted: set[Hashable],
    ) -> None:
        self._tidy, self._reader, self._distrusted = tidy, reader, distrusted
        terms = walk(outputs.values())
        self.unread = [
            each for each in terms if isinstance(each, t.Unread) and not is_wholly_unread(each)
        ]
        self.numbers_per_pair = sum(each.size for each in terms if each.ends == {"i", "j"})
        self._terms = set(terms)

    def check_until_wrong(self, calls: Iterator[Call]) -> tuple[list[Call], Call | None]:
        """The calls that it holds on before the first that it is wrong on, and that one if any."""
        held: list[Call] = []
        for call in calls:
            if not self.holds_on(call):
                return held, call
            held.append(call)
        return held, None

    def holds_on(self, call: Call) -> bool:
        """Whether the terms give this call's outputs.

        An unread part takes its value from the call, and what goes into it is checked too.
        """
        try:
            if self.unread:
                _, reader = call.read(self._distrusted)
                if not all(_has_same_inputs(call, each, reader) for each in self.unread):
                    return False
            return all(call.gives(path, term) for path, term in self._tidy.items())
        finally:
            call.scene.forget()

    def distrust_a_step(self, call: Call) -> bool:
        """Add the first step that is wrong in this call to the caller's set. False if none is."""
        _, other = call.read(self._distrusted)
        steps = {step.key for step in call.tape.steps}
        for key, (term, _, _) in self._reader.readings.items():
            if term not in self._terms or key not in steps:
                continue
            if isinstance(term, t.Unread):
                continue
            if key not in other.readings or not _is_equal_at(call, term, *other.readings[key]):
                self._distrusted.add(key)
                return True
        return False


def _has_same_inputs(call: Call, unread: t.Unread, reader: Reader) -> bool:
    theirs = reader.operands.unread.get(unread.key)
    if theirs is None or (theirs.shape, theirs.scope) != (unread.shape, unread.scope):
        return False
    if len(theirs.operands) != len(unread.operands):
        return False
    nodes = np.arange(call.scene.num_nodes)
    for mine, other in zip(unread.operands, theirs.operands, strict=True):
        i, j = np.nonzero(call.scene.linked) if mine.scope is Scope.PAIR else (nodes, nodes)
        if not _is_equal_at(call, mine, other, i, j):
            return False
    return True


def _is_equal_at(call: Call, mine: Term, theirs: Term, i: np.ndarray, j: np.ndarray) -> bool:
    if mine is theirs:
        return True
    try:
        found, wanted = call.scene.at(mine, i, j), call.scene.at(theirs, i, j)
    except (KeyError, ValueError):
        return False
    return found.shape == wanted.shape and call.context.agree(found, wanted)


class _Others:
    """The calls that a reading is checked on. Each has weights of its own, and is made once."""

    def __init__(self, model: TorchModel, first: Call, seed: int) -> None:
        self._model, self._by_rows, self._seed = model, first.by_rows, seed
        self._made: dict[tuple[int, bool], Call | None] = {}
        self._seeds: dict[int, int] = {}

    def calls(self, inputs: Sequence[Sequence[Graph]], trial: _Trial) -> Iterator[Call]:
        """A call for each list of graphs, unless it is too large, is padded badly or fails."""
        for place, graphs in enumerate(inputs):
            pairs = sum(graph.num_nodes for graph in graphs) ** 2
            is_too_large = place > 1 and pairs * trial.numbers_per_pair > _MOST_NUMBERS
            # An unread part is laid out by its shape, which padding would blur.
            is_padded = any(isinstance(each.layout, Padded) for each in self._model.spec.fields)
            is_blurred = trial.unread and is_padded and len({g.num_nodes for g in graphs}) > 1
            if not (is_too_large or is_blurred):
                call = self._call(graphs, records=bool(trial.unread))
                if call is not None:
                    yield call

    def recorded(self, call: Call) -> Call:
        return self._call(call.graphs, records=True) or call

    def _call(self, graphs: Sequence[Graph], records: bool) -> Call | None:
        seed = self._seeds.setdefault(id(graphs), self._seed + 2 + len(self._seeds))
        key = id(graphs), records
        if key not in self._made:
            try:
                call = Call(self._model, graphs, seed, self._by_rows, records)
                self._made[key] = call if call.is_finite else None
            except (ModelError, OutsideDomain):
                self._made[key] = None
        return self._made[key]
