"""What a check of a plain torch function leaves unimported."""

import os

import networkx as nx
import pytest

from gnncheck import Graph
from gnncheck.generators.families import atlas

MODEL = """
import sys

SLOW = {"torch_geometric", "torch._dynamo", "scipy", "networkx", "sympy", "jax", "dgl", "jraph"}
SLOW |= {"gnncheck.equations", "gnncheck.compare.matching", "gnncheck.compare.records"}

class Refuse:
    def find_spec(self, name, path, target=None):
        if name in SLOW:
            open("imported.txt", "w").close()
            raise ImportError(name)

assert not SLOW & set(sys.modules)
sys.meta_path.insert(0, Refuse())

import torch

def neighbour_sum(x, edge_index):
    return x.index_add(0, edge_index[1], x[edge_index[0]])

def by_position(x, edge_index):
    return neighbour_sum(x, edge_index).cumsum(0)
"""
FROM_PYTHON = """
import gnncheck, model, torch
example = torch.randn(5, 3), torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])
assert gnncheck.check(model.neighbour_sum, example=example).ok
assert "FAILED" in str(gnncheck.check(model.by_position))
"""
FROM_PYTEST = """
import gnncheck, model
@gnncheck.parametrize(model.neighbour_sum)
def test_laws(case):
    case.run()
"""


@pytest.mark.parametrize(
    "arguments",
    [
        ["from_python.py"],
        ["-m", "pytest", "test_model.py"],
        ["-m", "gnncheck", "check", "model.py:neighbour_sum"],
    ],
    ids=["python", "pytest", "command"],
)
def test_a_plain_function_is_checked_without_slow_imports(python, tmp_path, monkeypatch, arguments):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "from_python.py").write_text(FROM_PYTHON)
    (tmp_path / "test_model.py").write_text(FROM_PYTEST)
    done = python(*arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not (tmp_path / "imported.txt").exists()


def test_the_built_in_graphs_of_five_nodes_are_the_atlas():
    theirs = [Graph.from_edges(5, graph.edges) for graph in nx.graph_atlas_g() if len(graph) == 5]
    assert list(atlas(5)) == theirs
