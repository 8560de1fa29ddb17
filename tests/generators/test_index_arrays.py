"""Arrays of indices keep their rules when they are drawn, and after a deletion."""

import numpy as np
import pytest

from gnncheck import Graph
from gnncheck.generators.references import Reference, has_cycle, has_repeats, repair


@pytest.mark.parametrize("num_nodes", [6, 400])  # Large tables are drawn in another way.
def test_a_row_names_different_nodes(num_nodes):
    nearest = Reference("node", "nearest", "node", shape=(4,), repeats=False)
    table = nearest.table(nearest.draw(Graph(num_nodes), np.random.default_rng(0)))
    assert all(len(set(row)) == 4 for row in table.tolist())


def test_following_parents_ends_at_a_root():
    parent = Reference("node", "parent", "node", optional=True, itself=False, cycles=False)
    parents = parent.draw(Graph(30), np.random.default_rng(0)).node["parent"]
    nodes = np.arange(30)
    for _ in range(30):
        nodes = parents[nodes[nodes >= 0]]
    assert (nodes < 0).all()


def test_cycles_and_repeats_are_found_and_gaps_are_neither():
    assert has_cycle(np.array([[1], [0]]))
    assert not has_cycle(np.array([[-1], [0]]))
    assert has_repeats(np.array([[1], [1]]))
    assert not has_repeats(np.array([[-1, -1, 0], [0, 1, 2]]))


def test_a_face_that_lost_a_corner_gets_a_new_one():
    corners = Reference("face", "corners", "node", shape=(3,), repeats=False)
    mesh = corners.put(Graph(4).with_set("face", 1), np.array([[0, 1, 3]]))
    with_gap = corners.put(mesh, np.array([[0, 1, -1]]))
    assert not corners.admits(with_gap)
    assert corners.table(repair(with_gap, [corners])).tolist() == [[0, 1, 2]]


def test_a_cluster_that_lost_its_nodes_is_deleted():
    cluster = Reference("node", "cluster", "group", covers=True)
    graph = cluster.put(Graph(3).with_set("group", 3), np.array([[0], [1], [2]]))
    repaired = repair(graph.subgraph([0, 2]), [cluster])
    assert repaired.size("group") == 2
    assert repaired.node["cluster"].tolist() == [0, 1]
