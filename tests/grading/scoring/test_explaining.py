"""Feedback that names the mistake, in tasks that list no known mistakes."""

from functools import partial

import numpy as np
import pytest

from coursework import changed
from gnncheck.grading.matching.search import Fit, Match, Search
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.running.own_code import own_functions
from gnncheck.grading.scoring import doubts, explaining, repair_feedback
from gnncheck.grading.scoring.relations import relation
from gnncheck.loading.notebooks import ParsedCode
from gnncheck.sandbox.errors import Exhausted
from setting import IMPORTS, OneTask

FEW_CASES = "skip = ['large features', 'large graphs']\n"
GCN = """
class f(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.lin = nn.Linear(in_channels, out_channels, bias=False)

    def forward(self, x, edge_index):
        s, t = edge_index
        scale = (1 + t.bincount(minlength=len(x)))[:, None].rsqrt()
        return scatter(scale[s] * scale[t] * self.lin(x)[s], t, 0, len(x)).tanh()
"""
RENAMED = changed(
    GCN,
    *(
        "lin = nn.Linear(in_channels, out_channels, bias=False)",
        "W = nn.Parameter(torch.ones(in_channels, out_channels))",
    ),
    *("self.lin(x)", "(x @ self.W)"),
)
OUT_DEGREE = changed(RENAMED, "t.bincount", "s.bincount")
TWO_SLIPS = changed(RENAMED, "scale[s] * scale[t]", "scale[s] ** 2", ".tanh()", "")


@pytest.fixture(scope="module")
def gcn(tmp_path_factory):
    return OneTask(tmp_path_factory.mktemp("gcn"), GCN, FEW_CASES + "directed = true", explain=True)


@pytest.fixture
def set_task(set_task):
    return partial(set_task, explain=True)


def test_one_slip_is_named_with_its_line(gcn):
    for result in gcn(OUT_DEGREE), gcn.practice(OUT_DEGREE):
        assert result.mistakes[0].startswith("line 16 has `scale = (1 + s.bincount(")
        assert "where `s` is the wrong variable" in result.mistakes[0]
        assert "t.bincount" not in result.feedback
        assert result.mistakes[0].endswith("it is right on every case")
        assert result.review == []


def test_the_equations_name_several_slips_and_the_solutions_stays_hidden(gcn):
    result = gcn(TWO_SLIPS)
    assert "yours divides by the sender's in-degree plus 1" in result.feedback
    assert "yours lacks an activation" in result.mistakes
    assert "tanh" not in result.feedback
    assert "Yours computes" in result.feedback
    assert result.solution_equation is None
    assert gcn.practice(TWO_SLIPS).score == result.score
    assert "tanh" not in (gcn.folder / "practice.json").read_text()


def test_weights_that_are_too_many_are_named(gcn):
    further_layer = "bias=False)\n        self.last = nn.Linear(out_channels, out_channels)"
    slips = "self.lin(x)", "self.last(self.last(self.lin(x)))", ".tanh()", ".sin()"
    result = gcn(changed(GCN, "bias=False)", further_layer, *slips))
    assert "it uses more weights than the solution: look at `last.weight`" in result.mistakes


def test_the_teacher_may_show_the_solutions_equation(set_task):
    task = set_task("def f(x, adj): return (adj @ x).tanh()", FEW_CASES + "show_equation = true")
    for mark in task, task.practice:
        result = mark("def f(x, adj): return adj @ x")
        assert "tanh" in result.solution_equation.text
        assert "With `def f(x, adj): return tanh(adj @ x)` in its place" in result.mistakes[0]


JOINED = changed(
    GCN,
    "Linear(in_channels,",
    "Linear(2 * in_channels,",
    "lin(x)",
    "lin(torch.cat((x, x.sin()), 1))",
)


def test_a_repair_that_only_reorders_leaves_the_doubt_of_layout(set_task, monkeypatch):
    monkeypatch.setattr(Search, "run", lambda self, **_: Match(Fit.UNMATCHED, self.guess))
    result = set_task(JOINED, FEW_CASES)(changed(JOINED, "(x, x.sin())", "(x.sin(), x)"))
    assert "in the wrong order" in result.mistakes[0]
    assert result.review == [doubts.UNMATCHED]


def test_a_step_that_is_missing_is_told_by_its_kind_alone(set_task):
    task = set_task("def f(x, adj): return (adj @ x).tanh()", FEW_CASES)
    result = task("def f(x, adj): return adj @ x")
    assert "where `adj @ x` lacks an activation" in result.mistakes[0]
    assert result.mistakes[1] == "its result lacks only a last step: an activation"
    assert "tanh" not in result.feedback


def test_it_is_explained_inside_the_sandbox(gcn, grade):
    works = {
        "a.py": OUT_DEGREE,
        "b.py": changed(GCN, "t.bincount", "s.bincount"),
        "c.py": TWO_SLIPS,
    }
    files = {name: IMPORTS + work for name, work in works.items()}
    first, alike, other = (each["f"] for each in grade(files, assignment=gcn.folder).values())
    assert "`s` is the wrong variable" in first["mistakes"][0]
    assert "the sender's in-degree" in other["feedback"]
    assert first["behaviour"] == alike["behaviour"] != other["behaviour"]
    assert first["code"].strip() == OUT_DEGREE.strip()


def test_a_failure_in_explaining_changes_no_mark(gcn, monkeypatch):
    def stop(*_):
        raise Exhausted("it ran out of time")

    score = gcn(OUT_DEGREE).score
    monkeypatch.setattr(repair_feedback, "find_repair", stop)
    for name in "failing_example", "work_description", "suspect_lines":
        monkeypatch.setattr(explaining, name, stop)
    result = gcn(OUT_DEGREE)
    assert (result.score, result.mistakes) == (score, [])


NORMALISE = """
import numpy as np
def f(a):
    looped = a + np.eye(len(a))
    degrees = looped.sum(1)
    scale = np.diag(degrees**-0.5)
    return scale @ looped @ scale
CASES = [{"a": nx.to_numpy_array(nx.wheel_graph(n))} for n in range(5, 11)]
"""


def test_a_plain_function_is_narrowed_down_to_its_wrong_lines(set_task):
    work = changed(NORMALISE, "degrees**-0.5", "1 / degrees", "looped @ scale", "looped")
    [why] = set_task(NORMALISE, "cases = 'CASES'")(work).mistakes
    assert "part from the solution's in line 13: `scale = np.diag(1 / degrees)`; line 14" in why


def test_two_slips_are_named_if_they_are_all(set_task):
    work = changed(NORMALISE, "degrees**-0.5", "degrees**0.5", "a + np.eye", "a - np.eye")
    [why] = set_task(NORMALISE, "cases = 'CASES'")(work).mistakes
    assert "`a - np.eye(len(a))` has the wrong operator" in why
    assert "`0.5` is the wrong value" in why
    assert why.endswith("With both mended, it is right on every case")


def test_a_repair_may_reach_a_further_solution(set_task):
    solution = "def f(n): return [n, 1]\ndef g(n): return [2, n, n]\nCASES = [{'n': 5}, {'n': 7}]"
    result = set_task(solution, "cases = 'CASES'\nalso = ['g']")("def f(n): return [3, n, n]")
    assert "`3` is the wrong value" in result.mistakes[0]


def test_an_ignored_argument_and_the_choice_that_goes_wrong_are_named(set_task):
    solution = "def f(n, kind, base): return n if kind == 'plain' else divmod(n, base)[1]\n"
    solution += "CASES = [{'n': 7 * n, 'base': n + 3} for n in range(1, 11)]"
    task = set_task(solution, "cases = 'CASES'\nchoices.kind = ['plain', 'rest']")
    result = task("def f(n, kind, base): return n if kind == 'plain' else len(str(n)) - 9")
    assert "it never uses `base`, and the solution does" in result.mistakes
    assert result.summary.endswith("all with kind='rest'.")


STEPS = """
def f(graphs):
    count, left = 0, len(graphs[0])
    while left > 0:
        count, left = count + 1, left - 2
    return count
CASES = [{"graphs": [nx.path_graph(n)]} for n in range(2, 12)]
"""


def test_an_edit_that_never_ends_is_given_up_and_an_input_is_code(set_task):
    result = set_task(STEPS, "cases = 'CASES'")(changed(STEPS, "left - 2", "left - 1"))
    assert "left - 1`, where `1` is the wrong value" in result.mistakes[0]
    assert "graphs = [nx.Graph({0: {1: {}}, 1: {0: {}}})]" in result.example.code


def test_a_crash_is_not_called_constant(set_task):
    task = set_task(STEPS, "cases = 'CASES'")
    result = task("def f(graphs): return [0, 0, 0][len(graphs[0])]")
    assert result.summary.startswith("No marks: it fails on 9 of 10 cases. One error: IndexError")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda y: 2 * y, "is 2 times"),
        (lambda y: y - 1, "too small by 1"),
        (lambda y: y.T, "transposed"),
        (lambda y: y[..., None], "in the shape [5, 5, 1]"),
        (lambda y: y.clip(0), "what a ReLU makes"),
        (lambda y: y + np.eye(len(y)), "only on its diagonal"),
        (lambda y: y * np.arange(len(y))[:, None], "a factor in each row"),
        (lambda y: np.sin(y), None),
    ],
)
def test_a_relation_must_hold_on_every_case(change, words):
    arrays = [np.random.default_rng(n).normal(size=(n, n)) for n in (4, 5)]
    pairs = [(Answer.of(each), Answer.of(change(each))) for each in arrays]
    assert relation(pairs) is None if words is None else words in relation(pairs)
    assert relation([*pairs, (pairs[0][0], Answer.of(arrays[0] ** 3))]) is None


MESSAGES = """
from torch_geometric.nn import MessagePassing
class f(MessagePassing):
    def __init__(self, in_channels, out_channels):
        super().__init__(aggr="mean")
        self.lin = nn.Linear(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.lin(self.propagate(edge_index, x=x))

    def message(self, x_j):
        return x_j
"""


def test_slips_inside_message_are_named(set_task):
    task = set_task(MESSAGES, FEW_CASES)
    wrong_end = task(MESSAGES.replace("x_j", "x_i"))
    assert "`def message(self, x_i):`, where `x_i` is taken from the wrong" in wrong_end.mistakes[0]
    assert wrong_end.review == []
    outside, inside = "self.lin(self.propagate(edge_index, x=x))", "self.propagate(edge_index, x=x)"
    bias_inside = task(changed(MESSAGES, outside, inside, "return x_j", "return self.lin(x_j)"))
    assert "only while all biases are zero" in bias_inside.mistakes[0]


def test_a_line_of_a_notebook_is_named_by_its_cell():
    definition = ParsedCode("work.ipynb", ["a = 1\nb = 2", "# f\ndef f():\n  pass"]).define("f")
    [own] = own_functions(definition)
    assert own.place(own.code.co_firstlineno) == "code cell 2, line 2"
