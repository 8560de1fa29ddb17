from functools import cache

import pytest
import torch

import coursework
import setting
from coursework import MORE_LAYOUTS, READY_MADE, RIGHT, WRONG, cells, changed, notebook, script
from gnncheck.generators.families import atlas
from gnncheck.grading.assignment.loading import load_assignment
from gnncheck.grading.key.loading import load_key
from gnncheck.grading.running import shims
from gnncheck.grading.scoring import repair_feedback
from gnncheck.grading.scoring.doubts import UNMATCHED

TASKS = {task.name: task for task in load_assignment("lectures").tasks}
IMPORTS_OF_LAYERS = "from torch_geometric.nn import GATConv, GINConv\n"


@cache
def key_of(task, seed):
    shims.install()  # As a sandbox does, for work that imports torch_scatter.
    return load_key(TASKS[task], seed)


@cache
def marked(task, source, seed=0, explain=False):
    """The mark for code that is run in this process, which is quicker."""
    return setting.marked(key_of(task, seed), coursework.IMPORTS + source, explain)


def mark_of(mistake, explain=False):
    task, _, source = WRONG[mistake]
    return marked(task, source, explain=explain)


def lost(result):
    tasks = result["tasks"]
    return {each["task"]: each["feedback"] for each in tasks if each["score"] < each["max_score"]}


def test_right_work_gets_full_marks_in_any_style_and_a_mistake_costs_its_own_task(grade):
    styles = range(max(map(len, RIGHT.values())))
    files = {f"{style}.py": script(style) for style in styles[::2]}
    files |= {f"{style}.ipynb": notebook(cells(style)) for style in styles[1::2]}
    mistakes = {"gat": WRONG["gat_mean"][2], "readout": WRONG["readout_zero_max"][2]}
    results = grade(files | {"wrong.py": script(**mistakes)})
    assert not any(task["review"] for result in results.values() for task in result["tasks"])
    assert lost(results.pop("wrong.py")).keys() == mistakes.keys()
    assert [lost(result) for result in results.values()] == [{}] * len(styles)
    assert results["0.py"]["score"] == 100


@pytest.mark.parametrize("task", READY_MADE)
def test_the_lectures_forbid_ready_made_layers(task):
    result = marked(task, IMPORTS_OF_LAYERS + READY_MADE[task])
    assert (result.score, len(result.review)) == (0, 1)
    assert f"torch_geometric.nn.{task.upper()}Conv" in result.summary


def test_a_layer_need_not_be_a_module():
    total = "scatter(x[e[0]], e[1], 0, len(x))"
    source = f"def GINLayer(mlp, eps): return lambda x, e: mlp((1 + eps) * x + {total})"
    assert marked("gin", source).score == 20


@pytest.mark.parametrize("layout", MORE_LAYOUTS)
def test_unusual_layouts_are_matched(layout):
    assert marked("gat", MORE_LAYOUTS[layout]).score == 25


@pytest.mark.parametrize("name", WRONG)
def test_each_mistake_is_named(name):
    result = mark_of(name)
    named = result.mistakes
    is_twofold = name in ("gin_mean_nan", "gat_two_at_once", "refinement_not_own")
    assert result.score < result.max_score
    assert any(WRONG[name][1] in why for why in named), named
    assert len(named) == 1 + is_twofold, named
    assert not result.review


def test_no_vaguer_message_follows_a_symptom(monkeypatch):
    monkeypatch.setattr(repair_feedback, "find_repair", lambda *_, **__: None)
    [symptom] = mark_of("gat_trailing", explain=True).mistakes
    assert "trailing isolated" in symptom


def test_leaving_out_a_nodes_own_colour_cannot_change_the_partition():
    """So with multisets it is right work, and only with sets does it cost marks."""
    exec(RIGHT["color_refinement"][0], with_own := {})
    exec(RIGHT["color_refinement"][3], without := {})
    for graph in (graph.to_networkx() for n in range(1, 8) for graph in atlas(n)):
        assert with_own["color_refinement"](graph) == without["color_refinement"](graph)


@pytest.mark.parametrize(
    ("task", "source"),
    [
        ("wl_test", "def wl_test(g, h): return True"),
        ("wl_test", "def wl_test(g, h): return False"),
        ("wl_test", "def wl_test(g, h): pass"),
        ("color_refinement", "def color_refinement(g): return dict.fromkeys(g, 0)"),
        ("color_refinement", "def color_refinement(g): return {v: v for v in g}"),
        ("readout", "def readout(x, b, k): return torch.zeros(b.max() + 1, x.shape[1])"),
        ("graph_filter", "def graph_filter(S, x, H): return x @ H[0]"),
        ("gin", "def GINLayer(mlp, eps): return lambda x, edges: mlp(x)"),
        ("gat", "def GATLayer(d, e): return lambda x, edges: torch.zeros(len(x), e)"),
    ],
)
def test_work_that_ignores_its_input_earns_nothing_from_the_laws(task, source):
    assert marked(task, source).score == 0


def test_agreement_carries_most_marks():
    lawful, nearly = map(mark_of, ("gat_all_edges", "gat_overflow"))
    assert all(lawful.laws.values())
    assert 0 < lawful.score < 0.5 * 25 < 0.75 * 25 < nearly.score < 25


@pytest.mark.parametrize(
    ("law", "mistake"),
    [
        ("finite", "gat_nan"),
        ("edge_order", "gin_repeats"),
        ("inputs_unchanged", "gin_in_place"),
        ("stateless", "gin_cached"),
        ("permutation", "refinement_in_place"),
    ],
)
def test_a_broken_law_is_reported(law, mistake):
    assert law in mark_of(mistake).broken_laws


@pytest.mark.parametrize(
    "change",
    [
        ("x @ self.W", "x @ self.W.tanh()"),
        ("nn.Parameter(torch.randn(2 * out_channels, 1))", "torch.ones(2 * out_channels, 1)"),
    ],
)
def test_a_layer_that_cannot_be_matched_is_flagged(change):
    result = marked("gat", changed(RIGHT["gat"][0], *change), explain=True)
    assert result.review == [UNMATCHED]
    assert 0 < result.score < 25


def test_an_extra_weighted_term_is_not_matched_away():
    own = "self.W = ", "self.own = nn.Linear(in_channels, out_channels)\n        self.W = "
    assert (
        marked(
            "gat", changed(RIGHT["gat"][0], *own, "return out", "return out + self.own(x)")
        ).score
        < 10
    )


@pytest.mark.parametrize("seed", range(1, 3))
def test_other_seeds_mark_alike(seed):
    assert marked("gat", RIGHT["gat"][2], seed).score == 25
    assert marked("gat", WRONG["gat_overflow"][2], seed).score < 25


def test_stopping_after_five_rounds_first_shows_on_13_nodes():
    (graph,) = mark_of("refinement_five", explain=True).example.graphs
    assert graph["num_nodes"] == 13


@pytest.mark.parametrize("name", ["gat_against", "gin_eps", "readout_zero_max", "filter_from_one"])
def test_the_smallest_failing_input_can_be_pasted(name):
    _, _, source = WRONG[name]
    example = mark_of(name, explain=True).example
    *setup, call = example.code.splitlines()
    exec("\n".join([coursework.IMPORTS + source, *setup]), namespace := {})
    shown = torch.tensor(eval(example.actual.partition(", of shape")[0]))
    torch.testing.assert_close(eval(call, namespace).detach(), shown, atol=1e-3, rtol=0)
    assert example.actual != example.expected
    assert len(namespace["x"]) <= 2
