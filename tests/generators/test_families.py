import networkx as nx

from gnncheck.generators import families


def test_the_named_families_are_networkxs():
    for ours, theirs in [
        (families.paths(1, 4), nx.disjoint_union(nx.path_graph(1), nx.path_graph(4))),
        (families.cycles(3, 5), nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(5))),
        (families.star(5), nx.star_graph(4)),
        (families.complete(4), nx.complete_graph(4)),
    ]:
        assert ours.adjacency().tolist() == nx.to_numpy_array(theirs).tolist()
