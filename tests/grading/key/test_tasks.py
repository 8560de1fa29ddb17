"""Tasks beyond layers on edge lists: their arguments, their results and the keys that set them."""

import json

import pytest

from coursework import changed
from gnncheck.grading import jobs
from gnncheck.grading.running.student_files import NEEDS_REAL_PACKAGE
from gnncheck.grading.scoring import doubts
from gnncheck.reference.errors import InputError
from setting import IMPORTS, keys_of, marked

AFFINE = "def f(x, scale=2.0, shift_by=0.0): return scale * x + shift_by"


def test_a_choice_may_follow_a_parameter_that_keeps_its_default(set_task):
    task = set_task(AFFINE, "choices.shift_by = [3.0]")
    assert task(AFFINE).score == 10
    assert task("def f(h, b): return 2 * h + b").score == 10
    assert task("def f(h, a=2, b=0): return a * h + b").score == 10
    assert (
        "f(x, shift_by=shift_by)" in task("def f(x, shift_by): return x", explain=True).example.code
    )


def test_a_case_may_give_keywords_that_the_solution_does_not_list(set_task):
    solution = "def f(n, twice=False, **more): return n + more['k']\n"
    task = set_task(solution + "CASES = [{'n': n, 'k': n * n} for n in (2, 3)]", "cases = 'CASES'")
    for mark in task, task.practice:
        assert mark(solution).score == mark("def f(m, t=0, k=0): return m + k").score == 10
    assert task("def f(n, **more): return n", explain=True).example.code.endswith("f(n, k=k)")


def test_other_arguments_are_flagged(set_task):
    result = set_task(AFFINE)("def f(x, scale): return scale * x")
    assert result.score == 0
    assert "arguments" in result.review[0]


def test_two_arguments_of_one_kind_differ(set_task):
    source = "def f(a, b, edges): return b.index_add(0, edges[1], a[edges[0]])"
    task = set_task(source, "inputs = {a = 'x', b = 'x', edges = 'edge_index'}")
    assert (task(source).score, task(source.replace("a[", "b[")).score) == (10, 0)


def test_two_edge_lists_differ(set_task):
    source = "def f(x, a, b): return x[a[0]].sum(0) - 2 * x[b[0]].sum(0)"
    task = set_task(source, "inputs = {a = 'edge_index', b = 'edge_index'}")
    assert task(source).score == 10 > 3 > task(source.replace("b[0]", "a[0]")).score


ACCURACY = "def f(pred, label): return ((pred > 0.5) == label).float().mean().item()\n"


def test_a_nearly_constant_solution_is_pointed_out(set_task, capsys):
    task = set_task("def f(x): return float(len(x) > 50)", "hints.overflw = 'Mind exp'")
    # As `assignment starter` runs them.
    for job in jobs.verify, jobs.starter, jobs.practice_where_possible:
        job(task.assignment)
    warnings = capsys.readouterr().err
    assert warnings.count("hints.overflw names no symptom") == 1
    assert warnings.count(doubts.NEARLY_CONSTANT) == 1
    result = task("def f(x): return 0.0")
    assert (result.score, result.review) == (0, [])


@pytest.mark.parametrize(
    "cases",
    [
        "def cases(rng): return call(rng.random(9).tolist())",
        "cases = [call(torch.rand(9).tolist()) for _ in range(5)]",
        "from hypothesis import strategies as st\n"
        "cases = st.lists(st.floats(0, 1), min_size=1, max_size=9).map(call)",
    ],
    ids=["function", "list", "strategy"],
)
def test_the_teacher_writes_the_cases(set_task, cases):
    call = "def call(p): return dict(pred=torch.tensor(p), label=torch.arange(len(p)) % 2)\n"
    task = set_task(ACCURACY + call + cases, "cases = 'cases'")
    wrong = ACCURACY.replace(">", "<")
    assert task(ACCURACY).score == task.practice(ACCURACY).score == 10
    assert task("def f(pred, label): return 0.0").score == 0
    result = task.practice(wrong, explain=True)
    assert result.score < 6
    assert "label = torch.tensor([0" in result.example.code
    [drawn_again] = keys_of(task.folder)
    assert marked(drawn_again, wrong) == task(wrong)


CLOSENESS = """
def f(graph, node):
    total = sum(nx.shortest_path_length(graph, node).values())
    return round(1 / total, 2) if total else 0.0
"""
NODE_CASES = """
def cases(rng):
    graph = nx.random_labeled_tree(int(rng.integers(2, 9)), seed=rng)
    return {"graph": graph, "node": int(rng.integers(len(graph)))}
"""
IF_CONNECTED = changed(CLOSENESS, " if total else 0.0", "")
NORMALISED = "def f(graph, node): return round(nx.closeness_centrality(graph, node), 2)"
NODE_ZERO = "choices.node = [0]\nskip = ['nodes not numbered from 0']\n"


def test_an_argument_may_be_a_node(set_task):
    task = set_task(CLOSENESS + NODE_CASES, "cases = 'cases'")
    assert task(IF_CONNECTED).score == 10
    assert task(changed(CLOSENESS, "graph, node).v", "graph, 0).v")).score < 7


def test_a_law_that_the_solution_breaks_is_no_diagnosis(set_task):
    result = set_task(CLOSENESS, NODE_ZERO)(NORMALISED, explain=True)
    assert (result.mistakes, result.broken_laws) == ([], [])


def test_a_domain_limits_the_cases_and_the_example(set_task):
    task = set_task(CLOSENESS, NODE_ZERO + "domain = {connected = true, min_nodes = 3}")
    assert task(IF_CONNECTED).score == 10
    assert task(NORMALISED, explain=True).example.graphs[0]["num_nodes"] == 3


def test_a_domain_shapes_graphs_with_features(set_task):
    checks = (
        "assert x.min() >= 0 and len(x) >= 15 and (edge_index[0] == edge_index[1]).sum() == len(x)"
    )
    source = f"def f(x, edge_index):\n    {checks}\n    return x[edge_index[0]].sum(0)"
    keys = "domain = {min_nodes = 15, self_loops = 'all', feature_range = [0, 1]}"
    assert set_task(source, keys)(source).score == 10


def test_rounding_the_other_way_at_a_tie_keeps_the_marks(set_task):
    task = set_task(CLOSENESS + NODE_CASES.replace("2, 9", "3, 12"), "cases = 'cases'")
    result = task(changed(CLOSENESS, "1 / total", "1 / total + 1e-12"))
    assert (result.score, result.review) == (10, [])


def test_a_result_that_is_only_not_rounded_is_a_near_miss(set_task):
    task = set_task(CLOSENESS + NODE_CASES, "cases = 'cases'")
    result = task(changed(CLOSENESS, "round(1 / total, 2)", "1 / total"))
    assert (result.score, result.mistakes) == (7.5, ["the result is not rounded to 2 decimals"])


def test_floats_for_indices_cost_marks(set_task):
    task = set_task("def f(edge_index): return edge_index.flip(0)")
    result = task("def f(edge_index): return edge_index.flip(0).float()")
    assert (result.score, result.broken_laws, result.review) == (7.5, ["result_type"], [])


@pytest.mark.parametrize(
    ("result", "same", "other"),
    [
        ("'tree' if nx.is_tree(g) else 'other'", "['other', 'tree'][nx.is_tree(g)]", "str(len(g))"),
        (
            "{v for v in g if g.degree(v) > 1}",
            "{v for v in reversed([*g]) if len(g[v]) > 1}",
            "{*g}",
        ),
        ("nx.complement(g)", "nx.complement(nx.Graph(g))", "g"),
    ],
)
def test_words_sets_and_graphs_are_results(set_task, result, same, other):
    task = set_task(f"def f(g): return {result}")
    assert task(f"def f(g): return {same}").score == 10
    assert task(f"def f(g): return {other}").score < 5


def test_feedback_shows_a_dicts_keys(set_task):
    task = set_task("def f(x): return {'low': x.amin(0), 'high': x.amax(0)}")
    result = task("def f(x): return {'high': x.amax(0), 'low': x.mean(0)}", explain=True)
    assert "under 'low' is wrong" in result.summary
    assert result.example.expected.startswith("{'low': [")
    assert task("def f(x): return {'min': x.amin(0), 'max': x.amax(0)}").score < 10


EDGES = "def f(graph): return list(graph.edges)\n"
OTHER_ORDER = "def f(graph): return sorted(graph.edges, reverse=True)"


def test_another_order_is_flagged(set_task):
    assert set_task(EDGES)(OTHER_ORDER).review == [doubts.OTHER_ORDER]


def test_compare_says_what_is_right(set_task):
    same = "def same(expected, actual): return sorted(expected) == sorted(actual)"
    task = set_task(EDGES + same, "compare = 'same'")
    for mark in task, task.practice:
        assert (mark(OTHER_ORDER).score, mark("def f(graph): return []").score) == (10, 0)
        assert 0 < mark(EDGES.replace("edges)", "edges)[:9]")).score < 10
    assert "list(graph.edges)" not in (task.folder / "practice.json").read_text()
    assert "`compare` failed" in task("def f(graph): return len(graph)").review[0]


SPARSE = """
import numpy as np, scipy.sparse as sp
def f(a): return a @ a
CASES = [{"a": sp.random(n, n, 0.6, "csr", random_state=n)} for n in range(4, 8)]
def for_arrays(expected, actual): return np.allclose(expected, actual)
def stays_sparse(expected, actual):
    assert sp.issparse(actual), "it must be sparse"
    return np.allclose(expected.toarray(), actual.toarray())
"""


@pytest.mark.parametrize(("compare", "dense"), [("for_arrays", 10), ("stays_sparse", 4.66)])
def test_compare_gets_a_sparse_result_in_the_form_that_it_can_take(set_task, compare, dense):
    task = set_task(SPARSE, f"cases = 'CASES'\ncompare = '{compare}'")
    assert task.practice("def f(a): return (a @ a).tocoo()").score == 10
    result = task("def f(a): return (a @ a).toarray()", explain=True)
    assert (result.score, result.review) == (dense, [])
    assert result.mistakes[:1] == ([] if dense == 10 else ["it must be sparse"])


SAMPLING = """
def f(graph, count): return random.sample(list(nx.non_edges(graph)), count)
def cases(rng):
    return {"graph": nx.path_graph(rng.integers(5, 9)), "count": int(rng.integers(1, 5))}
def valid(expected, actual, graph, count):
    return len(actual) == count and not any(u == v or graph.has_edge(u, v) for u, v in actual)
"""


def test_any_valid_random_answer_may_do(set_task):
    task = set_task(SAMPLING, "cases = 'cases'\ncompare = 'valid'")
    assert task(SAMPLING).score == 10
    wrong = task("def f(graph, count): return [(0, v) for v in range(count)]", explain=True)
    assert wrong.score == 0
    assert wrong.example.graphs[0]["num_nodes"] == 5
    assert wrong.example.expected.startswith("any right answer, such as [(")


def test_a_practice_file_does_not_leak_the_solution_through_compare(set_task):
    task = set_task(EDGES + "def c(e, a, graph): return a == f(graph)", "compare = 'c'")
    with pytest.raises(InputError, match="must not use the solution"):
        task.practice(EDGES)


def test_further_solutions_and_set_marks(set_task):
    solution = """
def f(x): return x.std(0, correction=0)
def variance(x): return x.var(0, correction=0)
MISTAKES = {"f": [("it is the mean", lambda x: x.mean(0), 4.5)]}
"""
    task = set_task(solution, "also = ['variance']\nskip = ['large features']")
    for mark in task, task.practice:
        assert mark("def f(x): return (x - x.mean(0)).square().mean(0)").score == 10
        result = mark("def f(x): return x.sum(0) / len(x)")
        assert (result.score, result.mistakes) == (4.5, ["it is the mean"])


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("networkx.density", "nx.classes.function.density(graph)"),
        ("networkx.average_clustering", "nx.average_clustering(graph)"),
        ("networkx.algorithms.cluster", "nx.triangles(graph)"),
        ("torch.softmax", "torch.ones(1).softmax(0)"),
    ],
)
def test_forbidden_code_is_seen_however_it_is_reached(set_task, name, call):
    source = f"def f(graph):\n    {call}\n    return len(graph)"
    task = set_task(source, f"forbid = ['{name}']")
    assert (task(source).score, task("f = len").score) == (0, 10)


MEAN = """
from torch_sparse import SparseTensor, matmul
class f(nn.Module):
    def forward(self, x, edge_index):
        return matmul(edge_index, x, "mean")
"""
FUSED = """
from torch_geometric.nn import MessagePassing
from torch_sparse import matmul
class f(MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, features=x)
    def message_and_aggregate(self, edge_index, features):
        return matmul(edge_index, features, reduce="mean")
"""
BIPARTITE = """
def cases(rng):
    m, n = rng.integers(2, 6, 2)
    linked = torch.tensor(rng.random((m, n)) < 0.5).float()
    return {"x": torch.randn(n, 3), "edge_index": SparseTensor.from_dense(linked)}
"""


def test_sparse_and_bipartite_input_is_marked_in_the_sandbox(grade, tmp_path):
    on_edge_lists = (
        "def g(x, edge_index): return scatter(x[edge_index[0]], edge_index[1], 0, len(x))"
    )
    (tmp_path / "s.py").write_text(f"{IMPORTS}{MEAN}{BIPARTITE}h = f\n{on_edge_lists}")
    (tmp_path / "a.toml").write_text(
        "solution = 's.py'\n[tasks.f]\ninputs.edge_index = 'adj_t'\ndirected = true\n"
        "[tasks.h]\ncases = 'cases'\n[tasks.g]"
    )
    rest = "h = f\ndef g(x, edge_index): return f()(x, edge_index)"
    files = {"right.py": FUSED + rest, "wrong.py": FUSED.replace('"mean"', '"sum"') + rest}
    right, wrong = grade(files, assignment="a.toml").values()
    for task in "fh":
        assert (right[task]["score"], right[task]["review"]) == (10, [])
        assert wrong[task]["score"] < 6
        assert "SparseTensor.from_dense" in wrong[task]["feedback"]
    assert (right["g"]["score"], right["g"]["review"]) == (0, [NEEDS_REAL_PACKAGE])


def test_typed_graphs_can_be_set(set_task):
    solution = """
from torch_geometric.data import HeteroData
def f(data):
    source, target = data["author", "wrote", "paper"].edge_index
    return {"paper": data["paper"].x.index_add(0, target, data["author"].x[source])}
def cases(rng):
    data = HeteroData()
    data["author"].x, data["paper"].x = torch.randn(3, 2), torch.randn(4, 2)
    data["author", "wrote", "paper"].edge_index = torch.tensor(rng.integers(3, size=(2, 5)))
    return {"data": data}
"""
    task = set_task(solution, "cases = 'cases'")
    wrong = changed(solution, "source, target =", "target, source =")
    for mark in task, task.practice:
        assert mark(solution).score == 10 > 5 > mark(wrong).score
    assert "HeteroData(" in task.practice(wrong, explain=True).example.code


SCALED = """
class f(nn.Module):
    def __init__(self, width, shift=0.0, scale=2.0):
        super().__init__()
        self.w, self.b = nn.Parameter(torch.ones(width)), nn.Parameter(torch.ones(width))
        self.shift, self.scale = shift, scale
    def forward(self, x, a):
        return (a @ x * self.w + self.b) * self.scale + self.shift
CASES = [
    {"width": 2, "x": torch.randn(3, 2), "a": torch.randn(3, 3), **extra}
    for extra in [{}, {"scale": 3.0}, {"shift": 3.0}]
]
"""


def test_a_case_may_leave_a_constructors_argument_at_its_default(set_task):
    task = set_task(SCALED, "cases = 'CASES'")
    for mark in task, task.practice:
        assert mark(SCALED).score == 10
        assert 0 < mark(changed(SCALED, " + self.shift", "")).score < 10


def test_a_practice_file_survives_formatting_and_refuses_damage(set_task):
    task = set_task(SCALED, "cases = 'CASES'")
    task.practice(SCALED)
    path = task.folder / "practice.json"
    stored = json.loads(path.read_text())
    path.write_text(json.dumps(stored, sort_keys=True, indent=2), encoding="utf-16")
    assert marked(*keys_of(path), SCALED).score == 10
    for old, new, cause in [
        ('"seed": 1', '"seed": "1"', "Expected `int`"),
        ('"tensor"', '"Tensor"', "can be read"),
        ('"answers": {', '"answers": {}, "lost": {', "no answer was recorded"),
    ]:
        path.write_text(json.dumps(stored).replace(old, new))
        with pytest.raises(InputError, match=cause):
            marked(*keys_of(path), SCALED)


@pytest.mark.parametrize(
    ("body", "argument"),
    [
        ("list(nx.dfs_preorder_nodes(a, 0))", "nx.gnm_random_graph(8, 16, seed=k)"),
        ("list(a.pred[0])", "nx.gnm_random_graph(8, 40, seed=k, directed=True)"),
        ("a.graph['k']", "nx.Graph(k=k)"),
        ("a.add(9) or len(a)", "set(range(k))"),
        ("a[1].x", "Batch.from_data_list([Data(x=torch.randn(2, 2)) for _ in range(2)])"),
    ],
)
def test_a_practice_file_keeps_what_an_argument_carries(set_task, body, argument):
    source = f"def f(a): return {body}\nfrom torch_geometric.data import Batch, Data\n"
    task = set_task(source + f"CASES = [{{'a': {argument}}} for k in range(5)]", "cases = 'CASES'")
    assert task.practice(source).score == 10


def test_a_practice_file_that_would_lose_part_of_an_argument_is_refused(set_task):
    source = "def f(a): return a.graph['k']\nCASES = [{'a': nx.Graph(k=[k])} for k in range(5)]"
    with pytest.raises(InputError, match=r"cannot hold all .* KeyError"):
        set_task(source, "cases = 'CASES'").practice(source)


def test_sets_of_sets_are_equal_in_any_order(set_task):
    parts = "{frozenset(part) for part in [*nx.connected_components(graph)]}"
    edges = "{frozenset((u, v)): graph.degree(u) + graph.degree(v) for u, v in graph.edges}"
    source = f"def f(graph): return {parts}, {edges}"
    work = changed(source, "(graph)]", "(graph)][::-1]", "((u, v))", "((v, u))")
    assert set_task(source)(work).score == 10


BY_HAND = "def f(pos): return -pos.cos()"
FORCES = """
def f(pos):
    pos = pos.clone().requires_grad_()
    return -torch.autograd.grad(pos.sin().sum(), pos)[0]
"""


@pytest.mark.parametrize(("solution", "work"), [(BY_HAND, FORCES), (FORCES, BY_HAND)])
def test_a_result_may_come_from_autograd(set_task, solution, work):
    assert set_task(solution)(work).score == 10
