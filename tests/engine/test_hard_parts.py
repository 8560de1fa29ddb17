"""The judge, the shrinker, the tally and the plan, each on its own."""

from dataclasses import replace

import numpy as np
import pytest

from gnncheck.generators.corpus import Corpus
from gnncheck.inference.binding import bind
from gnncheck.options import Options
from gnncheck.properties.engine.findings import HOLDS, VACUOUS, Comparison, Observation
from gnncheck.properties.engine.judge import Case, Judge, JudgedFinding, first_look
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import ModelError, OutsideDomain, Setup, Untried
from gnncheck.properties.engine.outputs import Part
from gnncheck.properties.engine.plan import Plan
from gnncheck.properties.engine.shrinker import Shrinker
from gnncheck.properties.engine.shrinking import runs
from gnncheck.properties.engine.sizes import MOST_CORPUS_NODES, Sizes
from gnncheck.properties.engine.tally import Tally
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.properties.engine.variety import Variety


@pytest.fixture(scope="module")
def model():
    return bind(lambda x, adj: adj @ x, Options())


def output(*values):
    return {"output": Part("node", np.array(values, dtype=float)[:, None])}


def law_with_gap(gap_of, **fields):
    """A law whose two sides differ by ``gap_of(model, graph)``."""

    def check(model, graphs):
        return [Comparison(output(0, 1), output(gap_of(model, graph), 1)) for graph in graphs]

    return Law(name="gap", statement="The two sides agree.", check=check, **fields)


@pytest.mark.parametrize(
    ("expected", "actual", "verdict"),
    [
        (output(1, 2), output(1, 2 + 1e-14), Verdict.HOLDS),
        (output(1, 2), output(1, 2.001), Verdict.BROKEN),
        (output(1, 2), output(1), Verdict.BROKEN),
        (output(1, 2), output(1, np.nan), Verdict.BROKEN),
        (output(1, 2), ModelError("raised"), Verdict.BROKEN),
        (output(1, np.nan), output(1, 2), Verdict.UNSURE),
        (ModelError("raised"), output(1, 2), Verdict.UNSURE),
        (output(1, 2), OutsideDomain("refused"), Verdict.VACUOUS),
        (output(1, 2), Untried("too costly"), Verdict.UNSURE),
        (output(), output(), Verdict.VACUOUS),
    ],
)
def test_the_first_look(model, expected, actual, verdict):
    assert first_look(Comparison(expected, actual), model.copy(Setup())).verdict is verdict


@pytest.mark.parametrize(
    ("gap", "changes", "exact", "verdict"),
    [
        (1e-7, False, False, Verdict.BROKEN),
        (1e-7, True, False, Verdict.HOLDS),
        (1e-3, True, False, Verdict.UNSURE),
        (1e-3, True, True, Verdict.BROKEN),
    ],
)
def test_reruns_tell_a_fault_from_rounding(model, gap, changes, exact, verdict):
    def gap_of(copy, graph):
        return -gap if changes and copy.setup.jitter_seed else gap

    case = Case((model.traits.probe,), Setup())
    [judged] = Judge(model).judge_case(law_with_gap(gap_of, exact=exact), case)
    assert judged.verdict is verdict


def test_runs_go_from_halves_to_single_positions():
    assert [run.tolist() for run in runs(4)] == [[2, 3], [0, 1], [3], [2], [1], [0]]


@pytest.mark.parametrize(("least_admitted", "nodes"), [(1, 3), (4, 4)])
def test_shrinking_keeps_the_gap_visible_and_the_case_admitted(model, least_admitted, nodes):
    def admits(graphs):
        return graphs[0].num_nodes >= least_admitted

    law = law_with_gap(lambda copy, graph: 1.0 if graph.num_nodes >= 3 else 1e-5)
    shrinker = Shrinker(Judge(model), law, model.spec.schema, admits)
    smallest = shrinker.smallest(Case((model.traits.probe,), Setup(perturbation_seed=1)))
    assert [graph.num_nodes for graph in smallest.graphs] == [nodes]
    assert smallest.setup.perturbation_seed == 0


def tally_of(*findings):
    tally = Tally(needed=2, outputs=["output"])
    for finding in findings:
        if isinstance(finding, Observation):
            tally.add(JudgedFinding(finding.verdict, finding, finding.message))
        else:
            tally.add(JudgedFinding(Verdict.HOLDS, finding))
    return tally


def test_a_pass_needs_enough_decisive_cases_and_half_of_those_tried():
    unsure = Observation(Verdict.UNSURE, "noisy")
    assert not tally_of(HOLDS, VACUOUS).enough
    assert tally_of(HOLDS, HOLDS, unsure, unsure, VACUOUS).enough
    outnumbered = tally_of(HOLDS, HOLDS, unsure, unsure, unsure)
    assert not outnumbered.enough
    assert outnumbered.shortfall() == "only 2 of 5 cases were decisive: noisy"


def test_a_constant_output_decides_nothing():
    constant = Comparison(output(1, 1), output(1, 1))
    varied = Comparison(output(1, 2), output(1, 2))
    assert tally_of(constant, varied, varied).decisive == 3
    tally = tally_of(constant, constant, varied)
    assert tally.shortfall() == "only 1 of 3 cases were decisive: the output was constant"


def planned(model, law, needed=0, mates_are_harmless=True):
    judge, corpus = Judge(model), Corpus(model.spec, seed=0)
    variety, sizes = Variety(judge, corpus), Sizes(model, corpus)
    plan = Plan(judge, variety, corpus, sizes, [], lambda: mates_are_harmless)
    return list(plan.cases(law, Setup(), Setup(), Tally(needed)))


def test_the_plan_ends_with_a_large_graph_and_adds_cases_only_while_they_are_needed(model):
    law = law_with_gap(lambda copy, graph: 0)
    assert planned(model, law)[-1].graphs[0].num_nodes >= MOST_CORPUS_NODES
    brief = replace(law, thorough=False)
    assert len(planned(model, brief, needed=1)) > len(planned(model, brief))


@pytest.mark.parametrize("harmless", [True, False])
def test_the_plan_pools_graphs_only_if_mates_are_harmless(model, harmless):
    law = law_with_gap(lambda copy, graph: 0, draws=Draws.POOL, thorough=False)
    cases = planned(model, law, mates_are_harmless=harmless)
    assert any(len(case.graphs) > 1 for case in cases) == harmless
