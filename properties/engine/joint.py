"""Tries several laws with one pair of calls.

Renumbering a graph, reordering its edges, batching it, another seed and another history should
each leave its answer alone. So all of them are done at once. If the answers agree, the case counts
for each law. If they do not, the laws at fault are set aside, and get searches of their own.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from gnncheck.generators.choices import SEED, has_moved
from gnncheck.properties.engine.cases import Round
from gnncheck.properties.engine.clock import announce
from gnncheck.properties.engine.findings import Comparison, OutputOrError, attempt, is_sound, then
from gnncheck.properties.engine.judge import Case, Judge, JudgedFinding, first_look, terms_in
from gnncheck.properties.engine.law import Change, Law
from gnncheck.properties.engine.model import Model, Setup
from gnncheck.properties.engine.outputs import in_order_of
from gnncheck.properties.engine.sharing import every_output_has_its_graph
from gnncheck.properties.engine.shrinking import Graphs
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.reference.graphs.graph import Graph

#: The findings that each law may count, for the laws that held throughout.
Kept = Mapping[Law, Sequence[JudgedFinding]]


class _Disagreement(Exception):
    """``graphs`` shared the second call, as ``moved``. The one at ``place`` got another answer."""

    def __init__(self, graphs: Graphs, moved: Graphs, place: int) -> None:
        self.graphs, self.moved, self.place = graphs, moved, place


class _Changed(NamedTuple):
    """A graph with every rearrangement made, and the laws whose own changed nothing in it."""

    graph: Graph
    untested: Sequence[Law]


def can_join(law: Law, model: Model) -> bool:
    """Whether the law's change can be made together with others on this model."""
    if law.change is None or not law.thorough or law.lacking(model):
        return False
    if law.change.seed and model.traits.draws_at_random:
        return False  # One rare coin for each call needs many calls to show.
    if law.change.mates:
        return every_output_has_its_graph(model.spec)
    return True


def try_jointly(
    judge: Judge, setup: Setup, laws: Sequence[Law], round_: Round
) -> tuple[Kept, list[tuple[Law, Case]]]:
    """What each law may count, and the cases that may break one.

    No failure is reported from here: a law that is not kept needs a search.
    """
    suspects: list[tuple[Law, Case]] = []
    while laws:
        announce(", ".join(law.name for law in laws))
        try:
            changes = {law: _change(law) for law in laws}
            return _compare(judge.model(setup), changes, round_), suspects
        except _Disagreement as raised:
            found = raised
        holding = [law for law in laws if _holds(judge, law, setup, found.graphs, round_)]
        if holding == laws:  # It takes several changes at once, so any law may be at fault.
            holding = []
        for law in laws:
            if law not in holding:
                suspects += [(law, Case(each, setup)) for each in _suspects(law, found, round_)]
        laws = holding
    return {}, suspects


def _suspects(law: Law, found: _Disagreement, round_: Round) -> list[Graphs]:
    """The graphs of a disagreement, as cases that only this law's own change can break."""
    change = _change(law)
    if change.history:
        return [_short_history(found.graphs, round_)]
    if change.mates:
        return [found.graphs, found.moved] if len(found.graphs) > 1 else []
    return [(found.graphs[found.place],), (found.moved[found.place],)]


def _short_history(graphs: Graphs, round_: Round) -> Graphs:
    return (*round_.alone[:1], *graphs[-3:])


def _change(law: Law) -> Change:
    assert law.change is not None
    return law.change


def _holds(judge: Judge, law: Law, setup: Setup, graphs: Graphs, round_: Round) -> bool:
    if _change(law).history:
        graphs = _short_history(graphs, round_)
    judged_findings = judge.screen(law, Case(graphs, setup))
    return all(judged.verdict in (Verdict.HOLDS, Verdict.VACUOUS) for judged in judged_findings)


def _compare(model: Model, changes: Mapping[Law, Change], round_: Round) -> Kept:
    batched = any(change.mates for change in changes.values())
    reseeded = any(change.seed for change in changes.values())
    # A call on many graphs tests each of them only where mates are shown not to matter.
    before = _first_answers(model, round_.graphs, round_.pools if batched else [])
    sound = {id(graph) for graph in round_.graphs if is_sound(before[id(graph)])}
    calls, second_model = _second_calls(round_, round_.batches if batched else [], sound), model
    if any(change.history for change in changes.values()):
        calls, second_model = calls[::-1], model.copy()

    kept: dict[Law, list[JudgedFinding]] = {law: [] for law in changes}
    changed: dict[int, _Changed] = {}
    for graphs in calls:
        is_new = [id(graph) not in changed for graph in graphs]
        for graph in graphs:
            if id(graph) not in changed:
                changed[id(graph)] = _rearranged(model, graph, changes)
        moved = [changed[id(graph)].graph for graph in graphs]
        seed = 1 + int(graphs[0].whole[SEED]) if reseeded else 0
        answers = attempt(partial(second_model, moved, seed=seed), len(graphs))
        terms = terms_in(graphs)
        for graph, other, answer, new in zip(graphs, moved, answers, is_new, strict=True):
            restored = then(answer, partial(in_order_of, graph, other))
            first = before[id(graph)]
            judged = first_look(Comparison(first, restored), model, terms)
            if id(graph) in sound:
                agrees = judged.verdict in (Verdict.HOLDS, Verdict.VACUOUS)
            else:
                agrees = not is_sound(answer)
            if not agrees:
                place = [id(each) for each in graphs].index(id(graph))
                raise _Disagreement(graphs, tuple(moved), place)
            if id(graph) in sound:  # The second answer is the same, and need not take memory.
                judged = judged._replace(finding=Comparison(first, first))
            for law, change in changes.items():
                if change.mates:
                    is_tested = len(graphs) > 1 or id(graph) not in sound
                else:
                    is_tested = new and law not in changed[id(graph)].untested
                if is_tested:
                    kept[law].append(judged)
    return kept


def _first_answers(
    model: Model, graphs: Sequence[Graph], pools: Sequence[Graphs]
) -> dict[int, OutputOrError]:
    """The answer for each graph, by its id."""
    answers: dict[int, OutputOrError] = {}
    for pool in pools:
        together = attempt(partial(model, pool), len(pool))
        if all(map(is_sound, together)):  # One graph can spoil the call for all.
            answers.update(zip(map(id, pool), together, strict=True))
    for graph in graphs:
        if id(graph) not in answers:
            [answers[id(graph)]] = attempt(partial(model, [graph]))
    return answers


def _second_calls(round_: Round, planned: Sequence[Graphs], sound: set[int]) -> list[Graphs]:
    """Every graph is in at least one. A graph that failed at first is called alone."""
    batches = [tuple(graph for graph in batch if id(graph) in sound) for batch in planned]
    in_a_batch = {id(graph) for batch in batches for graph in batch}
    rest = [(graph,) for graph in round_.graphs if id(graph) not in in_a_batch]
    return [*filter(None, batches), *rest]


def _rearranged(model: Model, graph: Graph, changes: Mapping[Law, Change]) -> _Changed:
    untested = []
    for law, change in changes.items():
        if change.rearrange is not None:
            before, graph = graph, model.spec.schema.repair(change.rearrange(graph))
            if not has_moved(before, graph):
                untested.append(law)
    return _Changed(graph, untested)
