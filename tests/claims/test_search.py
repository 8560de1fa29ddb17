"""The claim machinery, on made-up claims whose truth is known."""

import random
import sys
from dataclasses import replace

import networkx as nx
import pytest
import torch
from hypothesis import strategies as st

from gnncheck.generators.families import small_directed_graphs, small_graphs
from gnncheck.generators.strategies import graphs, multisets
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.catalogue import find_claim
from gnncheck.properties.claims.claim import Erratum, Inputs, holds, refuted
from gnncheck.properties.claims.inputs import any_graph, atlas_pairs
from gnncheck.properties.claims.search import run_claim
from gnncheck.properties.claims.trial import Trial, Undecided
from gnncheck.reference import Graph, InputError, degree_sequence

SMALL = any_graph(sweep_nodes=3)


def run(test, inputs=SMALL, kind=holds, **options):
    return run_claim(kind("made.up", "A statement.", inputs)(test), **options)


def test_a_failure_that_only_the_search_meets_is_reduced():
    def no_triangle(case, trial):
        return not any(nx.triangles(case.graph.to_networkx()).values())

    result = run(no_triangle, Inputs(lambda: [Graph(1)], graphs(min_nodes=10)))
    assert result.observed == "refuted"
    assert result.counterexample.case.graph.to_graph6() == "Bw"


def test_multisets_are_reduced_in_length_and_value():
    inputs = Inputs(list, st.tuples(multisets(st.integers(50, 99), min_size=5).map(tuple)))
    result = run(lambda case, trial: max(case.multisets[0]) < 7, inputs)
    assert result.counterexample.case.multisets == ((7,),)


def test_reduction_keeps_the_premise():
    def fails_on_connected_graphs(case, trial):
        trial.assume(case.graph.num_nodes > 3 and nx.is_connected(case.graph.to_networkx()))
        return False

    result = run(fails_on_connected_graphs, Inputs(list, graphs(min_nodes=9, connected=True)))
    assert nx.is_tree(result.counterexample.case.graph.to_networkx())
    assert result.counterexample.case.graph.num_nodes == 4


@pytest.mark.parametrize("kind", [holds, refuted])
def test_a_rarely_met_premise_is_inconclusive(kind):
    def only_tiny(case, trial):
        trial.assume(case.graph.num_nodes == 3)
        return True

    result = run(only_tiny, kind=kind)
    assert result.observed == "inconclusive"
    assert "met the premise" in result.reason
    assert result.undecided > result.examples > 0


def test_an_empty_sweep_is_inconclusive():
    assert run(lambda case, trial: True, Inputs(list, graphs())).observed == "inconclusive"


def test_comparing_nothing_but_zeros_is_inconclusive():
    result = run(lambda case, trial: trial.same(torch.zeros(2), torch.zeros(2)))
    assert (result.observed, result.examples) == ("inconclusive", 0)


def test_a_crash_refutes_nothing():
    result = run(lambda case, trial: 1 / 0, kind=refuted)
    assert (result.observed, result.ok) == ("error", False)
    assert "ZeroDivisionError" in result.reason


def test_a_crash_while_making_cases_is_that_claims_error():
    result = run(lambda case, trial: True, Inputs(list, st.builds(lambda: 1 / 0)))
    assert result.observed == "error"
    assert "while making its cases" in result.reason


def test_a_strategy_that_draws_nothing_is_inconclusive():
    inputs = Inputs(lambda: [Graph(1)], st.builds(ClaimCase).filter(lambda case: False))
    assert run(lambda case, trial: True, inputs).observed == "inconclusive"


@pytest.mark.parametrize(
    ("taught", "observed"),
    [(lambda *_: False, "holds"), (lambda *_: True, "inconclusive"), (lambda *_: 1 / 0, "error")],
)
def test_a_correction_needs_a_counterexample_to_what_was_taught(taught, observed):
    claim = holds("made.up", "True.", SMALL, Erratum("Wrong.", "Right.", taught))(lambda *_: True)
    assert run_claim(claim, profile="quick").observed == observed


def test_a_crash_while_explaining_keeps_the_counterexample():
    result = run(lambda case, trial: trial.explaining and 1 / 0)
    assert result.observed == "refuted"
    assert "ZeroDivisionError" in result.counterexample.notes[0]


def test_a_difference_is_rounding_real_or_undecided():
    trial = Trial(0, torch.device("cpu"))
    one = trial.tensor([1.0])
    assert trial.same(one, one + 1e-13)
    assert not trial.same(one, one + 1e-5)
    assert not trial.same(one * torch.nan, one * torch.nan)
    assert not trial.same(one, one.expand(2))
    with pytest.raises(Undecided):
        trial.same(one, one + 1e-8)


def test_profiles_set_the_number_of_drawn_cases():
    inputs = Inputs(lambda: [ClaimCase()], st.builds(ClaimCase, seed=st.integers()))
    drawn = [
        run(lambda case, trial: True, inputs, profile=profile).searched
        for profile in ("quick", "default", "thorough")
    ]
    assert drawn == [20, 100, 1000]
    with pytest.raises(InputError, match="unknown profile 'slow'"):
        run(lambda case, trial: True, profile="slow")


def drawn_cases(seed, strategy):
    seen = []
    run(lambda case, trial: not seen.append(case), Inputs(list, strategy), seed=seed)
    return seen


def test_the_cases_depend_on_the_seed_and_not_on_imported_files(tmp_path, monkeypatch):
    numbers = st.tuples(st.lists(st.integers(0, 10**9), min_size=5, max_size=5).map(tuple))
    before = drawn_cases(3, numbers)
    (tmp_path / "many_constants.py").write_text(f"NUMBERS = {list(range(7001, 7200))}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "many_constants", __import__("many_constants"))
    assert drawn_cases(3, numbers) == before != drawn_cases(4, numbers)


def test_few_drawn_graphs_are_trivial():
    assert sum(case.graph.num_nodes == 1 for case in drawn_cases(0, graphs())) < 30


def test_global_state_is_left_alone():
    before = torch.get_rng_state(), random.getstate()
    run_claim(find_claim("gin.any_weights_reach_wl"))
    assert torch.equal(torch.get_rng_state(), before[0])
    assert random.getstate() == before[1]
    assert torch.is_grad_enabled()


@pytest.mark.parametrize(
    "claim_id", ["wl.complete", "spectrum.complete", "multiset.raw_sum_injective"]
)
def test_the_generators_alone_find_rare_witnesses(claim_id):
    claim = find_claim(claim_id)
    result = run_claim(replace(claim, inputs=replace(claim.inputs, sweep=list)), profile="quick")
    assert (result.observed, result.swept) == ("refuted", 0)


def test_the_sweeps_are_exhaustive():
    assert len(set(small_graphs(5))) == 1 + 2 + 8 + 64 + 34
    assert len(set(small_directed_graphs())) == 2 + 16 + 64
    assert len(list(atlas_pairs(4))) == 1 + 6 + 55
    assert len(list(atlas_pairs(5, sharing=degree_sequence))) == 3
