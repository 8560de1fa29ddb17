"""Tries several laws with one pair of calls, to save time.

Renumbering a graph, reordering its edges, batching it with other graphs (its *mates*), another
seed and another history of calls should each leave its output alone. So the first call is plain,
and the second makes all these changes at once. If the outputs agree, the case counts for each law.
If they do not, the laws at fault are set aside, and get searches of their own.

A law's ``Change`` says which of those changes it makes. A ``Round`` is the graphs to try, with the
groups that may share a first call (``pools``) and a second call (``batches``). The graphs that are
in no pool are ``alone``.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from gnncheck.generators.choices import SEED, has_moved
from gnncheck.properties.engine.cases import Round
from gnncheck.properties.engine.clock import announce
from gnncheck.properties.engine.findings import (
    Comparison,
    OutputOrError,
    attempt,
    attempt_alone,
    is_sound,
    then,
)
from gnncheck.properties.engine.judge import Case, Judge, JudgedFinding, first_look, terms_in
from gnncheck.properties.engine.law import Change, Law
from gnncheck.properties.engine.model import Model, Setup
from gnncheck.properties.engine.outputs import in_order_of
from gnncheck.properties.engine.sharing import every_output_has_its_graph
from gnncheck.properties.engine.shrinking import Graphs
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.reference.graphs.graph import Graph

#: For each law that held throughout a round, the findings that count towards its pass.
Kept = Mapping[Law, Sequence[JudgedFinding]]


class _Disagreement(Exception):
    """A graph got another output in its second call than in its first.

    Args:
        graphs: those that shared the second call.
        moved: the same graphs rearranged, as that call was given them.
        place: the index, among those graphs, of the one whose output changed.
    """

    def __init__(self, graphs: Graphs, moved: Graphs, place: int) -> None:
        self.graphs = graphs
        self.moved = moved
        self.place = place


class _Changed(NamedTuple):
    """A graph after every law's rearrangement.

    Attributes:
        untested: the laws whose rearrangement left this graph as it was, and so tested nothing.
    """

    graph: Graph
    untested: Sequence[Law]


def can_join(law: Law, model: Model) -> bool:
    """Whether the law's change can be made together with others on this model."""
    is_brief = not law.thorough
    if law.change is None or is_brief:
        return False
    if law.lacking(model):  # The law does not apply to this model.
        return False
    if law.change.needs_many_calls(model):
        return False
    if law.change.rearrange is not None and law.excuse(model):
        # The user's calls keep one order of the rows, such as sorted edges. The joint calls keep
        # it too, which would undo this law's rearrangement.
        return False
    if law.change.mates:
        return every_output_has_its_graph(model.spec)
    return True


def try_jointly(
    judge: Judge, setup: Setup, laws: Sequence[Law], round_: Round
) -> tuple[Kept, list[tuple[Law, Case]]]:
    """Run a round. After a disagreement, run it again without the laws that may be at fault.

    Returns the findings of the laws that held throughout, and the suspect cases of the other laws.
    No failure is reported from here: each of those other laws needs a search of its own.
    """
    suspects: list[tuple[Law, Case]] = []
    while laws:
        announce(", ".join(law.name for law in laws))
        try:
            changes = {law: _change(law) for law in laws}
            return _run_round(judge.model(setup), changes, round_), suspects
        except _Disagreement as raised:
            disagreement = raised
        holding = [law for law in laws if _holds(judge, law, setup, disagreement.graphs, round_)]
        if holding == laws:
            # No change causes the disagreement alone, so none of the laws can be cleared.
            holding = []
        for law in laws:
            if law not in holding:
                suspects += [
                    (law, Case(each, setup)) for each in _suspects(law, disagreement, round_)
                ]
        laws = holding
    return {}, suspects


def _suspects(law: Law, disagreement: _Disagreement, round_: Round) -> list[Graphs]:
    """The graphs of a disagreement, as cases that only this law's own change can break."""
    change = _change(law)
    if change.history:
        return [_short_history(disagreement.graphs, round_)]
    if change.mates:
        return [disagreement.graphs, disagreement.moved] if len(disagreement.graphs) > 1 else []
    return [(disagreement.graphs[disagreement.place],), (disagreement.moved[disagreement.place],)]


def _short_history(graphs: Graphs, round_: Round) -> Graphs:
    """The round's first graph, which a cache would have kept, and the last three of ``graphs``."""
    return (*round_.alone[:1], *graphs[-3:])


def _change(law: Law) -> Change:
    assert law.change is not None
    return law.change


def _holds(judge: Judge, law: Law, setup: Setup, graphs: Graphs, round_: Round) -> bool:
    """Whether the graphs of a disagreement pass under this law's change alone."""
    if _change(law).history:
        graphs = _short_history(graphs, round_)
    judged_findings = judge.screen(law, Case(graphs, setup))
    return all(judged.verdict in (Verdict.HOLDS, Verdict.VACUOUS) for judged in judged_findings)


def _run_round(model: Model, changes: Mapping[Law, Change], round_: Round) -> Kept:
    """Make both calls on every graph. Raises ``_Disagreement`` at the first that differs."""
    changes_mates = any(change.mates for change in changes.values())
    changes_seed = any(change.seed for change in changes.values())
    changes_history = any(change.history for change in changes.values())

    # Graphs may share calls only if a law in this round tests that mates do not matter.
    pools = round_.pools if changes_mates else []
    batches = round_.batches if changes_mates else []
    first_outputs = _first_outputs(model, round_.graphs, pools)
    sound = {key for key, output in first_outputs.items() if is_sound(output)}
    second_calls = _second_calls(round_, batches, sound)
    second_model = model
    if changes_history:  # A fresh copy meets the graphs in the opposite order.
        second_calls.reverse()
        second_model = model.copy()

    findings_by_law: dict[Law, list[JudgedFinding]] = {law: [] for law in changes}
    changed: dict[int, _Changed] = {}  # By the id of the graph.
    for graphs in second_calls:
        first_met = {id(graph): graph for graph in graphs if id(graph) not in changed}
        for key, graph in first_met.items():
            changed[key] = _rearranged(model, graph, changes)
        moved = tuple(changed[id(graph)].graph for graph in graphs)
        seed = 1 + int(graphs[0].whole[SEED]) if changes_seed else 0  # The first call's was 0.
        second_outputs = attempt(partial(second_model, moved, seed=seed), len(graphs))

        terms = terms_in(graphs)  # Longer sums are allowed more rounding.
        for place, graph in enumerate(graphs):
            first, second = first_outputs[id(graph)], second_outputs[place]
            restored = then(second, partial(in_order_of, graph, moved[place]))
            judged = first_look(Comparison(first, restored), model, terms)
            was_sound = id(graph) in sound
            if not _calls_agree(judged, was_sound, second):
                raise _Disagreement(graphs, moved, place)
            if was_sound:  # The two outputs agree, so one is enough to keep, which saves memory.
                judged = judged._replace(finding=Comparison(first, first))

            for law, change in changes.items():
                if change.mates:
                    # A graph that failed alone counts too, as a case that decides nothing.
                    counts = len(graphs) > 1 or not was_sound
                else:
                    # A graph may be in several batches, and counts only in the first of them.
                    counts = id(graph) in first_met and law not in changed[id(graph)].untested
                if counts:
                    findings_by_law[law].append(judged)
    return findings_by_law


def _calls_agree(judged: JudgedFinding, first_was_sound: bool, second: OutputOrError) -> bool:
    """Whether the outputs agree. If the first call gave no finite output, the second must not."""
    if first_was_sound:
        return judged.verdict in (Verdict.HOLDS, Verdict.VACUOUS)
    return not is_sound(second)


def _first_outputs(
    model: Model, graphs: Sequence[Graph], pools: Sequence[Graphs]
) -> dict[int, OutputOrError]:
    """The output of each unchanged graph, by the graph's id. The graphs of a pool share a call."""
    outputs: dict[int, OutputOrError] = {}
    for pool in pools:
        together = attempt(partial(model, pool), len(pool))
        for graph, output in zip(pool, together, strict=True):
            if is_sound(output):  # Otherwise a mate may have spoilt it, so it is called alone.
                outputs[id(graph)] = output
    for graph in graphs:
        if id(graph) not in outputs:
            outputs[id(graph)] = attempt_alone(model, graph)
    return outputs


def _second_calls(round_: Round, planned: Sequence[Graphs], sound: set[int]) -> list[Graphs]:
    """The graphs of each second call: the planned batches, and then each remaining graph alone.

    ``sound`` has the ids of the graphs whose first call gave finite outputs. Any other graph is
    taken out of its batches, which it would spoil.
    """
    batches = [tuple(graph for graph in batch if id(graph) in sound) for batch in planned]
    in_a_batch = {id(graph) for batch in batches for graph in batch}
    rest = [(graph,) for graph in round_.graphs if id(graph) not in in_a_batch]
    return [*filter(None, batches), *rest]


def _rearranged(model: Model, graph: Graph, changes: Mapping[Law, Change]) -> _Changed:
    """The graph after each law's rearrangement in turn."""
    untested = []
    for law, change in changes.items():
        if change.rearrange is not None:
            before = graph
            graph = model.spec.schema.repair(change.rearrange(graph))
            if not has_moved(before, graph):
                untested.append(law)
    return _Changed(graph, untested)
