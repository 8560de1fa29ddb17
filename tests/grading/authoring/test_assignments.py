import json
from dataclasses import replace

import pytest

from gnncheck.grading.assignment.loading import load_assignment
from gnncheck.grading.jobs import verify
from gnncheck.grading.key.loading import load_key
from gnncheck.grading.running.local_executor import LocalExecutor
from gnncheck.grading.scoring.marking import decide
from gnncheck.reference.errors import InputError

STUDENT = """
import torch
from torch_geometric.nn import GCNConv, GINConv as GINLayer
class GCNLayer(GCNConv):
    pass
"""
EARLY_DEGREES = """
import torch
class GCNLayer(torch.nn.Linear):
    def forward(self, x, edge_index):
        A = torch.zeros(len(x), len(x))
        A[edge_index[1], edge_index[0]] = 1
        scale = A.sum(1).pow(-0.5).nan_to_num(posinf=0)
        return super().forward(scale[:, None] * (A + torch.eye(len(x))) * scale @ x)
"""


@pytest.fixture
def assignment(tmp_path):
    def write(toml, solution=""):
        (tmp_path / "a.toml").write_text(toml)
        (tmp_path / "s.py").write_text(solution)
        return load_assignment(str(tmp_path / "a.toml"))

    return write


def test_a_new_assignment_can_be_set_practised_and_graded(command, grade, tmp_path):
    assert command("assignment", "new", "hw").returncode == 0
    assert "exists already" in command("assignment", "new", "hw").stderr
    assert command("assignment", "starter", "hw", "starter.ipynb").returncode == 0
    for handout in "starter.ipynb", "starter.practice.json":
        assert "index_add" not in (tmp_path / handout).read_text()
    files = {"right.py": STUDENT, "wrong.py": EARLY_DEGREES}
    marked = grade(files, "starter.ipynb", assignment="hw/assignment.toml")
    (tmp_path / "hw/solution.py").unlink()
    practised = grade(files, assignment="starter.practice.json")
    assert marked["starter.ipynb"]["score"] == 0
    assert "not implemented" in marked["starter.ipynb"]["gcn"]["feedback"]
    for results in marked, practised:
        assert results["right.py"]["score"] == results["right.py"]["max_score"] == 30
        assert results["wrong.py"]["gcn"]["mistakes"] == [
            "the degrees are taken before self-loops are added"
        ]
        assert "index_add" not in json.dumps(results)


COMPONENTS = {
    "GraphFilter": "choices.taps = [1, 3]",
    "GNNLayer": "",
    "AggregationReadout": "choices.aggr = ['sum', 'median']",
    "DenseReadout": "nodes = 5\nchoices.num_nodes = [5]",
    "GIN": "choices.num_layers = [2]",
    "GATLayer": "choices.heads = [2]\nfixed.tied = true",
    "color_refinement": "",
    "degree_sequence": "",
    "degree_test": "",
    "spectral_test": "",
    "shift_operator": "",
    "leaky_relu": "",
    "LinkPredictor": "choices.num_layers = [1]",
    "spectral_moments": "",
    "IGNLayer": "shapes.state = [2, 'features', 5, 5]",
}


@pytest.mark.parametrize("name", COMPONENTS)
def test_a_task_can_be_set_on_a_reference_component(assignment, name):
    _, stub = verify(assignment(f"[tasks.t]\nreference = '{name}'\n{COMPONENTS[name]}"))
    assert f" {name}(" in stub


def test_several_heads_are_matched_to_pygs_layout(assignment):
    from torch_geometric.nn import GATConv

    (task,) = assignment(f"[tasks.t]\nreference = 'GATLayer'\n{COMPONENTS['GATLayer']}").tasks
    key = load_key(replace(task, directed=True), 0)
    for loops in False, True:
        layer = LocalExecutor(
            lambda *sizes, loops=loops: GATConv(*sizes, add_self_loops=loops), "values"
        )
        assert (decide(key, layer).mark.score == 10) != loops


SAGE = """
from torch_geometric.nn import SAGEConv
class f(SAGEConv):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)
"""


EARLY_BIAS = """
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=(self.lin_l(x),) * 2) + self.lin_r(x)
"""


def test_a_bias_may_be_left_out_but_not_misplaced(set_task):
    task = set_task(SAGE)
    no_bias = SAGE.replace("(in_channels, out_channels)", "(in_channels, out_channels, bias=False)")
    for mark in task, task.practice:
        assert mark(no_bias).score == 10 > mark(SAGE + EARLY_BIAS).score


OWN = "solution = 's.py'\n[tasks.f]\n"


@pytest.mark.parametrize(
    ("toml", "solution", "message"),
    [
        ("format = 2\nnew = 1", "", "format 2"),
        ("seed = true\n[tasks.f]", "", "seed must be of type integer"),
        (OWN + "domain.round = true", "def f(x): return x", "`domain` cannot be read"),
        (OWN + "forbid = ['torch.nothing']", "def f(x): return x", "cannot forbid torch.nothing"),
        (OWN + "also = ['g']", "def f(x): return x", "does not define g"),
        (OWN + "compare = 'c'", "f = c = lambda x: x", r"function of \(expected, actual\)"),
        (OWN + "compare = 'c'", "f = lambda x: x\nc = lambda e, a, k: True", "takes k"),
        (OWN + "compare = 'c'", "f = lambda x: x\nc = lambda e, a: e.size[0]", "TypeError"),
        (OWN + "cases = 'c'\ndirected = true", "", "directed would do nothing"),
        (OWN + "cases = 'c'", "f = lambda k: k\nc = [{'j': 1, 'k': 1}]", "no argument j"),
        (OWN + "cases = 'c'", "f = lambda k: k\nc = [1]", "must be a dict"),
        (OWN + "cases = 'c'", "f = lambda k: k\nc = 1", "must name a function"),
        (OWN + "cases = 'c'", "f = lambda k: k\nc = lambda rng: 1 / 0", "c fails: ZeroDivision"),
        (OWN + "cases = 'c'", "def f(k): return 1\nc = [{'k': f}]", "function of the solution"),
        (OWN, "f = lambda x: x\nMISTAKES = {'f': [('a', abs, 11)]}", "from 0 to 10"),
        ("[tasks", "", "no TOML"),
        ("title = 'a'", "", "no tasks"),
        ("[tasks.f]", "", "give it a `reference`"),
        ("[tasks.f]\nreference = 'Nothing'", "", "has no Nothing"),
        ("solution = 'gone.py'\n[tasks.f]", "", "does not exist"),
        (OWN + "point = 1", "", "unknown key 'point'"),
        (OWN + "points = '1'", "", "must be of type number"),
        (OWN + "points = nan", "", "positive"),
        (OWN + "choices.k = 1", "", "list of values"),
        (OWN, "g = 1", "does not define f"),
        (OWN, "def f(x, k): return x", "what to pass for k"),
        (OWN + "choices.k = [1]", "def f(x): return x", "no argument k"),
        (OWN + "skip = ['odd']", "def f(x): return x", "cannot skip"),
        (OWN, "def f(x): return x.exp()", "fails on 'large features'"),
        (OWN, "def f(x): return 0 * x", "nothing is tested"),
        (OWN, "import torch\ndef f(x): return torch.rand_like(x)", "does not get full marks"),
        (OWN, "def f(x): return x\nMISTAKES = {'f': [('none', f)]}", "no wrong result"),
    ],
)
def test_a_faulty_assignment_is_refused(assignment, toml, solution, message):
    with pytest.raises(InputError, match=message):
        verify(assignment(toml, solution))


def test_a_starter_that_earns_marks_is_refused(assignment, monkeypatch):
    monkeypatch.setattr("gnncheck.grading.authoring.starter._STUB", "return 2 * x")
    with pytest.raises(InputError, match="starter file earns marks"):
        verify(assignment(OWN, "def f(x): return x + x"))
