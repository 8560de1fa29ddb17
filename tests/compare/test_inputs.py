"""The families of graphs on which a report may say that two models agree."""

import pytest
from torch_geometric.nn import SimpleConv

from gnncheck.checking.jobs import checker_for
from gnncheck.compare.inputs import narrower_families


@pytest.mark.parametrize(
    ("self_loops", "without"), [(True, "self-loops or repeated edges"), ("all", "repeated edges")]
)
def test_the_words_for_a_family_name_just_what_it_leaves_out(self_loops, without):
    domain = {"directed": True, "self_loops": self_loops, "parallel_edges": True}
    binding = checker_for(SimpleConv(), {"domain": domain, "features": 2}).model.binding
    families = dict(narrower_families(binding, seed=0))
    for words in (f"on graphs without {without}", f"on undirected graphs without {without}"):
        for graph, _ in families[words]:
            source, target = graph.edge_index
            assert (source == target).any() == (self_loops == "all")
