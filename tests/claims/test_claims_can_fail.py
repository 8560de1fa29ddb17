import pytest

from broken_components import BREAKAGES
from gnncheck.properties.claims.catalogue import all_claims, find_claim
from gnncheck.properties.claims.search import run_claim
from swapping import run_with
from witnesses import WITNESS_SIZES, size


def expected_to_be(verdict):
    return {claim.id for claim in all_claims(1).values() if claim.expected == verdict}


def test_every_claim_is_covered_below():
    assert len(all_claims(1)) == 56
    assert {claim_id for claim_id, _, _ in BREAKAGES} == expected_to_be("holds")
    assert set(WITNESS_SIZES) == expected_to_be("refuted")


@pytest.mark.parametrize(("claim_id", "real", "broken"), BREAKAGES, ids=[b[0] for b in BREAKAGES])
def test_a_broken_component_refutes_the_claim(monkeypatch, claim_id, real, broken):
    result = run_with(monkeypatch, claim_id, real, broken)
    assert result.observed == "refuted", result.reason


@pytest.mark.parametrize("claim_id", WITNESS_SIZES)
def test_a_refutation_is_no_larger_than_the_witness(claim_id):
    result = run_claim(find_claim(claim_id), seed=1)
    assert 0 < size(result.counterexample.to_dict()) <= WITNESS_SIZES[claim_id]
    assert result.counterexample.figures
    assert result.counterexample.notes
