import networkx as nx
import pytest

from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs import basic


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (basic.path(1), nx.path_graph(1)),
        (basic.path(5), nx.path_graph(5)),
        (basic.cycle(5), nx.cycle_graph(5)),
        (basic.star(5), nx.star_graph(4)),
        (basic.complete(5), nx.complete_graph(5)),
        (basic.paths(2, 3), nx.disjoint_union(nx.path_graph(2), nx.path_graph(3))),
        (basic.cycles(3, 4), nx.disjoint_union(nx.cycle_graph(3), nx.cycle_graph(4))),
    ],
)
def test_basic_graphs_are_those_of_networkx(graph, expected):
    assert graph.adjacency().tolist() == nx.to_numpy_array(expected).tolist()


def test_two_nodes_make_no_cycle():
    with pytest.raises(InputError, match="at least 3 nodes, got 2"):
        basic.cycles(3, 2)
