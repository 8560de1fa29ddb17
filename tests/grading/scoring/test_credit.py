"""Partial credit, and what else a task can ask."""

from importlib import import_module

import pytest

from coursework import changed
from gnncheck.grading.jobs import verify
from gnncheck.grading.running.own_code import own_functions
from gnncheck.grading.scoring import doubts
from gnncheck.reference.errors import InputError
from setting import IMPORTS

FEW_CASES = "skip = ['large features', 'large graphs']\n"
TWO_OUTPUTS = "def f(x, adj): return adj @ x, (adj @ x.square()).sum(1)"


def test_each_output_earns_its_share(set_task):
    task = set_task(TWO_OUTPUTS, FEW_CASES + "shares.outputs = [3, 1]")
    second_wrong = changed(TWO_OUTPUTS, "(adj @ x.square()).sum(1)", "(9 * x).cos().sum(1)")
    for mark in task, task.practice:
        result = mark(second_wrong)
        assert (result.score, result.review) == (8, [])
        assert "Its output 1 is right. Its output 2 is wrong." in result.summary
    only_first = task("def f(x, adj): return adj @ x")
    assert 7 < only_first.score < 8
    assert only_first.review == [doubts.OTHER_OUTPUTS]
    assert task(TWO_OUTPUTS + ", x").score < 10


def test_a_small_output_is_not_hidden_by_a_large_one(set_task):
    source = "def f(n): return 5000.0 * n, 1 / n\nCASES = [{'n': n} for n in range(2, 9)]"
    task = set_task(source, "cases = 'CASES'")
    assert "Its output 2 is wrong" in task(changed(source, "1 / n", "1 / n**2")).summary
    assert task("def f(n): return torch.tensor([5000 * n, 1 / n])").score == 10


def test_an_argument_that_is_handed_back_earns_no_share(set_task):
    task = set_task("def f(x, adj): return adj @ x, adj", FEW_CASES)
    assert task("def f(x, adj): return (9 * x).cos(), adj").score <= 1


def test_each_choice_earns_its_share(set_task):
    source = "def f(x, kind): return x.cumsum(0) if kind == 'a' else x.exp()"
    task = set_task(source, FEW_CASES + "choices.kind = ['a', 'b']\nshares.kind = [1, 3]")
    assert task(changed(source, "x.exp()", "(9 * x).cos()")).score == 4


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("shares.outputs = [1, 2, 3]", "a number for each item"),
        ("shares.outputs = [1, 0]", "positive numbers"),
        ("shares.kind = [1]", "names none of"),
        ("require = ['torch.linalg.eigh']", "does not run 'torch.linalg.eigh'"),
        ("require = ['torch.nothing']", "cannot watch"),
        ("handout = 'nowhere.py'", "does not exist"),
        ("laws = ['subgraph']", "cannot list the law subgraph"),
        ("laws = ['gradients']", "is for a layer"),
    ],
)
def test_a_task_that_cannot_be_met_is_refused(set_task, keys, words):
    with pytest.raises(InputError, match=words):
        verify(set_task(TWO_OUTPUTS, FEW_CASES + keys).assignment)


DENSITY = """
def f(graph): return nx.transitivity(graph) + graph.number_of_edges() / len(graph) ** 2
def cases(rng): return {"graph": nx.gnp_random_graph(rng.integers(8, 14), rng.random(), seed=rng)}
"""


def test_a_single_number_can_be_a_near_miss(set_task):
    task = set_task(DENSITY, "cases = 'cases'")
    near = task(changed(DENSITY, "nx.transitivity", "nx.average_clustering"))
    assert near.score > 4 > 1 > task("def f(graph): return len(graph) / 7").score


def test_required_code_must_run(set_task):
    spectral = "def f(adj): return torch.linalg.eigvalsh(adj).square().sum()"
    task = set_task(spectral, FEW_CASES + "require = ['torch.linalg.eig*']")
    for mark in task, task.practice:
        assert mark(changed(spectral, "eigvalsh(adj)", "eigh(adj)[0]")).score == 10
        result = mark("def f(adj): return adj.square().sum()")
        assert (result.score, result.review) == (0, [doubts.OTHER_METHOD])


def test_work_that_is_still_the_handout_gets_nothing(set_task, tmp_path):
    handout = "def hop(adj, x):\n    return adj @ x\ndef f(x, adj):\n    return hop(adj, x)\n"
    (tmp_path / "given.py").write_text(IMPORTS + handout)
    task = set_task("def f(x, adj): return adj.mm(x)", FEW_CASES + "handout = 'given.py'")
    for mark in task, task.practice:
        result = mark(
            changed(handout, "return hop(adj, x)", "'Mine.'\n    return hop(adj,x)  # Done")
        )
        assert (result.score, result.review) == (0, [])
        assert mark(changed(handout, "adj @ x", "adj.matmul(x)")).score == 10


def test_a_function_in_another_of_the_students_modules_is_their_own(tmp_path, monkeypatch):
    (tmp_path / "their_hops.py").write_text("def hop(x):\n    return x\n")
    (tmp_path / "their_work.py").write_text(
        "import their_hops\ndef f(x):\n    return their_hops.hop(x)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    found = own_functions(import_module("their_work").f)
    assert [each.code.co_name for each in found] == ["f", "hop"]


WALK = """
def f(graph):
    path = [0]
    for _ in range(4):
        path.append(random.choice(list(graph[path[-1]])))
    return path
def is_walk(expected, actual, graph):
    assert all(map(graph.has_edge, actual, actual[1:])), "a step follows no edge"
    return len(actual) == 5
CASES = [{"graph": nx.wheel_graph(5)}]
"""
NO_WAY_BACK = changed(
    WALK, "list(graph[path[-1]])", "[v for v in graph[path[-1]] if [v] != path[-2:-1]]"
)


@pytest.mark.parametrize("compare", ["", "compare = 'is_walk'"])
def test_a_random_task_compares_distributions(set_task, compare):
    task = set_task(WALK, f"cases = 'CASES'\nrandom = true\n{compare}")
    other_generator = changed(
        WALK,
        "random.choice(list(graph[path[-1]]))",
        "max(graph[path[-1]], key=lambda v: random.random())",
    )
    mark = task.practice if compare else task
    assert mark(other_generator).score == 10
    result = mark(NO_WAY_BACK, explain=True)
    assert result.score == 4.66
    assert "another distribution" in result.mistakes[0]
    assert "not random" in mark(changed(WALK, "random.choice", "min")).mistakes[0]


def test_an_assertion_in_compare_is_the_feedback(set_task):
    task = set_task(WALK, "cases = 'CASES'\ncompare = 'is_walk'")
    for mark in task, task.practice:
        result = mark("def f(graph): return [0] * 5")
        assert (result.score, result.mistakes[0], result.review) == (
            0,
            "a step follows no edge",
            [],
        )
