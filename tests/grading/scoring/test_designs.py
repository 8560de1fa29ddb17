"""Tasks that are marked by laws, which the engine runs on the work."""

import pytest

from coursework import changed
from gnncheck.grading.jobs import verify
from gnncheck.reference.errors import InputError
from setting import IMPORTS, OneTask

INVARIANT = """
def mlp(inputs, width):
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width))

class f(nn.Module):
    def __init__(self, in_channels):
        super().__init__()
        c = in_channels
        self.message, self.update = mlp(2 * c + 1, c), mlp(2 * c, c)

    def forward(self, x, pos, edge_index):
        s, t = edge_index
        d = (pos[s] - pos[t]).norm(dim=1, keepdim=True)
        m = scatter(self.message(torch.cat([x[t], x[s], d], 1)), t, 0, len(x))
        return self.update(torch.cat([x, m], 1))
"""
DISTANCE = "(pos[s] - pos[t]).norm(dim=1, keepdim=True)"
RESULT = "self.update(torch.cat([x, m], 1))"
LAWS = "laws = ['permutation', 'rotation', 'translation']\nagreement = false\n"


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    return OneTask(tmp_path_factory.mktemp("design"), INVARIANT, LAWS)


@pytest.mark.parametrize(
    "changes",
    [
        (".norm(dim=1, keepdim=True)", ".square().sum(1, keepdim=True)", "[x, m]", "[m, x]"),
        ("mlp(2 * c, c)", "mlp(2 * c, 9)", "len(x))", "len(x), 'max')"),
    ],
)
def test_any_lawful_design_gets_full_marks(design, changes):
    result = design(changed(INVARIANT, *changes))
    assert (result.score, result.review) == (10, [])


@pytest.mark.parametrize(
    ("old", "new", "law"),
    [
        (".norm(dim=1, keepdim=True)", ".abs().sum(1, keepdim=True)", "rotation"),
        (DISTANCE, "pos[s].norm(dim=1, keepdim=True)", "translation"),
        (RESULT, f"{RESULT}.cumsum(0)", "permutation"),
    ],
)
def test_each_law_carries_its_share(design, old, new, law):
    result = design(changed(INVARIANT, old, new))
    assert (result.score, result.broken_laws, result.review) == (6.66, [law], [])
    assert result.example.graphs[0]["num_nodes"] <= 3


def test_a_design_need_only_run_inside_the_domain(set_task):
    task = set_task(INVARIANT, LAWS + "domain = {min_degree = 1, min_nodes = 2}")
    result = task(
        changed(INVARIANT, "t, 0, len(x))", "t, 0)\n        assert len(t.unique()) == len(x)")
    )
    assert (result.score, result.review) == (10, [])


def test_a_result_that_turns_is_not_invariant(design):
    turning = changed(INVARIANT, RESULT, "scatter(pos[s] - pos[t], t, 0, len(x)) * m[:, :1]")
    assert design(turning).broken_laws == ["rotation"]


def test_outputs_must_move_as_the_solutions_do(set_task):
    step = "scatter(pos[s] - pos[t], t, 0, len(x)) * m[:, :1]"
    equivariant = changed(INVARIANT, RESULT, f"{RESULT}, pos + {step}")
    task = set_task(equivariant, LAWS)
    # A practice file stores how the outputs move, so it shows that and the marking too.
    right = task.practice(changed(equivariant, "m[:, :1]", "1e-3 * m[:, 1:2].tanh()"))
    assert (right.score, right.review) == (10, [])
    assert task.practice(changed(equivariant, "pos + ", "")).broken_laws == ["translation"]
    assert task(changed(equivariant, "pos + ", "pos + 1 + ")).broken_laws == ["rotation"]
    for idle in "pos", "pos - pos.mean(0) + pos.mean(0)", "0 * pos":
        result = task.practice(changed(equivariant, f"pos + {step}", idle))
        assert (result.score, len(result.review)) == (0, 1)
        assert "output[1] is constant, or is an input handed back" in result.summary


def test_an_input_may_be_handed_back_where_the_solution_does_so(set_task):
    both = changed(INVARIANT, RESULT, f"{RESULT}, pos")
    assert set_task(both, LAWS)(changed(both, "[x, m]", "[m, x]")).score == 10


@pytest.mark.parametrize(
    ("old", "new", "ignored"),
    [
        (DISTANCE, f"0 * {DISTANCE}", "pos"),
        ("[x, m]", "[x, x + pos.std(0).square().sum()]", "the edges"),
        (RESULT, "x", "pos or the edges or x"),
    ],
)
def test_work_that_ignores_an_input_earns_nothing(design, old, new, ignored):
    result = design(changed(INVARIANT, old, new))
    assert result.score == 0
    assert f"depends on {ignored}." in result.summary


def test_a_fault_that_no_listed_law_covers_is_flagged(design, set_task):
    detached = changed(INVARIANT, RESULT, f"{RESULT}.detach()")
    assert "no gradient" in design(detached).review[0]
    hidden = changed(INVARIANT, "mlp(2 * c, c)", "mlp(2 * c, c).forward")
    assert "missing from parameters()" in design(hidden).review[0]
    strict = set_task(INVARIANT, "laws = ['translation', 'gradients']\nagreement = false")
    assert (strict(detached).score, strict(detached).review) == (5, [])


def test_a_law_about_power_can_mark(set_task):
    source = "def f(x, edge_index):\n s, t = edge_index\n return scatter(x[s].sin(), t, 0, len(x))"
    task = set_task(source, "laws = ['injective']\nagreement = false")
    assert task(source.replace("sin", "tanh")).score == 10
    assert task(source.replace("len(x)", "len(x), 'mean'")).broken_laws == ["injective"]


def test_listed_laws_replace_the_default_ones(set_task):
    task = set_task(INVARIANT, "laws = ['rotation', 'stateless']")
    result = task(changed(INVARIANT, ".norm(dim=1, keepdim=True)", ".abs().sum(1, keepdim=True)"))
    assert result.laws == {"rotation": False, "stateless": True}
    assert result.score in (2.33, 3.66)  # A near miss, with half of the marks for laws.


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("agreement = false", "needs `laws`"),
        ("laws = ['rotaton']", "Did you mean"),
        ("laws = ['same']", "cannot list the law same"),
        ("laws = ['permutation']", "the solution breaks the law permutation"),
    ],
)
def test_laws_that_cannot_mark_are_refused(set_task, keys, message):
    with pytest.raises(InputError, match=message):
        verify(set_task("def f(x): return x.cumsum(0)", keys).assignment)


POOL = """
import numpy as np
from torch_geometric.data import Batch, Data
def f(data):
    return scatter(data.x[data.edge_index[0]], data.batch[data.edge_index[1]], 0, data.num_graphs)
def cases(rng):
    sizes = rng.integers(3, 9, 3).tolist()
    paths = [torch.tensor([*nx.path_graph(n).to_directed().edges]).T for n in sizes]
    graphs = [Data(x=torch.randn(n, 5), edge_index=path) for n, path in zip(sizes, paths)]
    return {"data": Batch.from_data_list(graphs)}
CASES = [cases(np.random.default_rng(seed)) for seed in range(3)]
"""


def test_laws_run_on_the_teachers_own_kind_of_call(set_task):
    task = set_task(POOL, "cases = 'CASES'\nlaws = ['batching']\nagreement = false")
    leaky = changed(POOL, "data.x[data", "(data.x - data.x.mean(0))[data")
    assert task.practice(changed(POOL, "data.x[data", "data.x.tanh()[data")).score == 10
    assert task(leaky).broken_laws == ["batching"]


TABLE = """
from gnncheck import Field, Ref, Scalar, Spec
X, KNN = Field("node", Scalar(), shape=(4,)), Field("node", Ref("node"), shape=(2,))
SPEC = Spec(inputs={"x": X, "knn": KNN})
"""


def test_a_spec_gives_the_cases(set_task):
    source = "def f(x, knn): return x[knn].sum(1)\n"
    task = set_task(source + TABLE, "cases = 'SPEC'\nlaws = ['permutation']")
    assert task(source).score == 10
    assert task.practice(source.replace("knn]", "knn % 3]")).broken_laws == ["permutation"]


def test_a_design_is_marked_in_the_sandbox(grade, design):
    wrong = changed(INVARIANT, DISTANCE, "pos[s].norm(dim=1, keepdim=True)")
    # The rehearsal hands in right work.
    assert grade({"a.py": IMPORTS + wrong}, assignment=design.folder)["a.py"]["score"] == 6.66
