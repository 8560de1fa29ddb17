from functools import partial

import networkx as nx
import pytest
import torch
from hypothesis import given, settings

from broken_components import always, numbered, with_input
from gnncheck import reference as real
from gnncheck.properties.claims.beyond.ties import small_and_hard_ties, tied_by
from gnncheck.properties.claims.catalogue import all_claims, find_claim
from gnncheck.properties.claims.search import run_claim
from gnncheck.reference import wl_test
from swapping import run_with
from witnesses import size


def with_counts(network, pattern):
    """The network, with counts added to its features: invariant, but past its bound."""

    class Broken(network):
        def forward(self, x, edge_index, batch):
            graph = real.Graph(len(x), edge_index.numpy())
            counts = torch.tensor(real.orbit_counts(graph, pattern))
            return super().forward(x + counts / 4, edge_index, batch)

    return Broken


class NumberedPNA(real.PNA):
    """Its graph outputs are sound, so only the nodes give it away."""

    def forward(self, x, edge_index, batch):
        return self.head(real.readout(super().embed_nodes(x, edge_index), batch, "sum"))

    def embed_nodes(self, x, edge_index):
        return super().embed_nodes(numbered(x), edge_index)


class UnscaledPNALayer(real.PNALayer):
    def __init__(self, in_channels, out_channels, delta):
        super().__init__(in_channels, out_channels)


class SymmetricIGNLayer(real.IGNLayer):
    """Equivariant, but short of some maps."""

    def forward(self, state):
        return super().forward(state + state.mT)


class LowerIGNLayer(real.IGNLayer):
    def forward(self, state):
        return super().forward(state).tril()


class DenseLRGALayer(real.LRGALayer):
    """Right, but quadratic."""

    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.attention.register_forward_pre_hook(
            lambda _, x: (torch.eye(len(x[0])).to(x[0]) @ x[0],)
        )


class FirstRowSMPLayer(real.SMPLayer):
    def forward(self, u, edge_index):
        return super().forward(u + u[:, :, :1], edge_index)


class UnmarkedLinkPredictor(real.MarkedLinkPredictor):
    def _prepared(self, x, edge_index, queries):
        return torch.nn.functional.pad(x, (0, 1)), edge_index, queries


def stopped_early(name):
    return lambda g, h, test: wl_test(g, h, test=test, rounds=0 if test == name else None)


def always_normalised(in_channels, out_channels, taps, shift):
    return real.GraphFilter(in_channels, out_channels, taps, "normalized_adjacency")


def rank_one_projectors(edge_index, n, k, dtype):
    vectors = real.laplacian_encoding(edge_index, n, k, dtype=dtype).T
    return vectors[:, :, None] * vectors[:, None]


def not_induced(graph, pattern, induced):
    return real.orbit_counts(graph, pattern)


def as_ign(*sizes, **options):
    return real.IGN(*sizes)


#: A claim, the component that it relies on, and a broken stand-in.
BREAKAGES = [
    ("pna.bounded_by_wl", real.PNA, with_counts(real.PNA, "triangle")),
    ("pna.bounded_by_wl", real.PNA, NumberedPNA),
    ("pna.matches_pyg", real.PNALayer, UnscaledPNALayer),
    ("pna.moments_identify_multiset", real.readout, always("max")),
    ("ign.basis_is_complete", real.IGNLayer, SymmetricIGNLayer),
    ("ign.basis_is_complete", real.IGNLayer, LowerIGNLayer),
    ("ign.bounded_by_wl", real.IGN, real.RingGNN),
    ("ppgn.bounded_by_fwl2", real.PPGN, partial(real.PPGN, edge_pattern="clique4")),
    ("ring.bounded_by_fwl2", real.RingGNN, with_counts(real.RingGNN, "clique4")),
    ("sparse_wl.bounded_by_local_wl2", real.SparseWLGNN, with_counts(real.SparseWLGNN, "clique4")),
    ("lrga.equals_dense_form", real.LRGALayer, with_input(real.LRGALayer, numbered)),
    ("lrga.equals_dense_form", real.LRGALayer, DenseLRGALayer),
    ("lrga.bounded_by_wl", real.LRGA, with_input(real.LRGA, lambda x: x + torch.randn_like(x))),
    ("gsn.counts_match_networkx", real.orbit_counts, not_induced),
    ("hierarchy.ordered", wl_test, stopped_early("fwl3")),
    ("hierarchy.fwl2_sees_spectrum", wl_test, stopped_early("fwl2")),
    ("universal.fits_iff_separates", real.PPGN, as_ign),
    ("limits.depth_bounds_sight", real.GraphFilter, always_normalised),
    (
        "limits.depth_bounds_sight",
        real.PNALayer,
        with_input(real.PNALayer, lambda x: x - x.mean(0)),
    ),
    ("index_pe.full_average_invariant", real.RelationalPooling, real.OneHotIdGNN),
    ("smp.equivariant", real.SMPLayer, FirstRowSMPLayer),
    ("laplacian_pe.projectors_equivariant", real.eigenspace_projectors, rank_one_projectors),
    (
        "link.marked_endpoints_count_common_neighbours",
        real.MarkedLinkPredictor,
        UnmarkedLinkPredictor,
    ),
    ("sets.invariant", real.DeepSets, with_input(real.DeepSets, numbered)),
    (
        "sets.two_equivariant_maps",
        real.EquivariantSetLayer,
        with_input(real.EquivariantSetLayer, lambda x: x.roll(1, 0)),
    ),
]

#: Nodes in the larger graph, or items in both multisets, of the textbook witness.
WITNESS_SIZES = {
    "pna.aggregators_injective": 10,
    "ppgn.bounded_by_wl": 6,
    "ring.bounded_by_wl": 6,
    "sparse_wl.bounded_by_wl": 6,
    "gsn.bounded_by_fwl2": 16,
    "gsn.triangles_reach_fwl2": 10,
    "hierarchy.fwl2_complete": 16,
    "limits.wl_counts_triangles": 6,
    "index_pe.one_sample_invariant": 3,
    "index_pe.full_average_bounded_by_wl": 6,
    "smp.bounded_by_wl": 6,
    "laplacian_pe.equivariant_up_to_sign": 6,
    "laplacian_pe.identifies_nodes": 5,
    "link.node_embeddings_count_common_neighbours": 6,
    "sets.two_power_sums_suffice": 6,
}


def test_all_36_claims_are_covered():
    covered = dict.fromkeys((row[0] for row in BREAKAGES), "holds")
    covered |= dict.fromkeys(WITNESS_SIZES, "refuted")
    assert covered == {claim.id: claim.expected for claim in all_claims(2).values()}
    assert len(covered) == 36


@pytest.mark.parametrize("breakage", BREAKAGES, ids=lambda row: row[0])
def test_each_claim_that_holds_can_fail(monkeypatch, breakage):
    result = run_with(monkeypatch, *breakage)
    assert result.observed == "refuted", result.reason


@pytest.mark.parametrize(("claim_id", "most"), WITNESS_SIZES.items())
def test_each_refutation_is_small_and_explained(claim_id, most):
    found = run_claim(find_claim(claim_id), seed=2).counterexample
    assert 0 < size(found.to_dict()) <= most
    assert found.figures
    assert found.notes
    assert "Explaining it failed" not in str(found.notes)


def test_a_network_that_ignores_its_edges_proves_no_bound(monkeypatch):
    class Blind(real.PPGN):
        def forward(self, x, edge_index, batch):
            return super().forward(x, edge_index[:, :0], batch)

    result = run_with(monkeypatch, "ppgn.bounded_by_fwl2", real.PPGN, Blind)
    assert (result.observed, result.examples) == ("inconclusive", 0)


def test_only_real_ties_count_as_examples():
    pairs = list(small_and_hard_ties())
    ties = sum(wl_test(*pair, test="fwl2") for pair in pairs)
    result = run_claim(find_claim("ppgn.bounded_by_fwl2"), profile="quick")
    assert result.swept == ties == 4
    assert result.undecided == len(pairs) - ties


def test_the_sweep_tells_local_wl2_from_fwl2():
    assert any(
        wl_test(*p, test="local-wl2") and not wl_test(*p, test="fwl2")
        for p in small_and_hard_ties()
    )


@pytest.mark.parametrize("test", ["local-wl2", "fwl2"])
def test_drawn_pairs_tie_and_are_not_isomorphic(test):
    @settings(max_examples=25)
    @given(tied_by(test).strategy)
    def check(pair):
        assert wl_test(*pair, test=test)
        assert not wl_test(*pair, test="fwl3")

    check()


def test_colour_refinement_decides_none_of_the_five_properties():
    found = run_claim(find_claim("limits.wl_counts_triangles")).counterexample
    g, h = (graph.to_networkx() for graph in found.case.graphs)
    for fact in nx.is_connected, nx.is_bipartite, nx.girth:
        assert fact(g) != fact(h)
    assert "diameter: 3" in found.notes[0]
    assert "diameter: ∞" in found.notes[0]
