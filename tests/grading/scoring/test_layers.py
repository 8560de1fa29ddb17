"""What a layer's numbers in eval mode do not show, and deep layers' parameters."""

import pytest
import torch

from coursework import changed
from gnncheck.grading.scoring import printing, repair_feedback
from gnncheck.grading.scoring.doubts import DROPPED_OUTPUT, UNMATCHED
from setting import IMPORTS, OneTask

SAGE = """
class f(nn.Module):
    def __init__(self, in_channels, out_channels, p):
        super().__init__()
        self.p = p
        self.w = nn.Linear(in_channels, out_channels, bias=False)
        self.v = nn.Linear(in_channels, out_channels, bias=False)

    def forward(self, x, edge_index):
        mean = scatter(x[edge_index[0]], edge_index[1], 0, len(x), "mean")
        out = self.w(x) + self.v(mean)
        return F.dropout(out, self.p, self.training)
"""
DROPOUT = "F.dropout(out, self.p, self.training)"
WRAPPER = """
import torch_geometric.nn
class f(getattr(torch_geometric.nn, "SAGE" + "Conv")):
    def __init__(self, in_channels, out_channels, p):
        super().__init__(in_channels, out_channels, bias=False)
        self.drop = nn.Dropout(p)

    def forward(self, x, edge_index):
        return self.drop(super().forward(x, edge_index))
"""
KEYS = "choices.p = [0.5]\ndirected = true\n"


@pytest.fixture(scope="module")
def sage(tmp_path_factory):
    return OneTask(tmp_path_factory.mktemp("sage"), SAGE, KEYS)


@pytest.mark.parametrize(
    ("old", "new", "law", "words"),
    [
        (DROPOUT, f"{DROPOUT}.detach()", "gradients", "no gradient reaches 'w.weight'"),
        ("self.v(mean)", "mean @ self.v.weight.data.T", "gradients", "reaches 'v.weight'"),
        ("self.v(mean)", "self.v(mean.detach())", "gradients", "gradient is wrong"),
        ("return F", "assert not self.training; return F", "training", "fails in training"),
        (DROPOUT, "out", "training", "dropout is missing"),
        (DROPOUT, "F.dropout(out, 0.1, self.training)", "training", "another rate"),
        (
            DROPOUT,
            "self.w(F.dropout(x, self.p, self.training)) + self.v(mean)",
            "training",
            "place",
        ),
        (DROPOUT, f"{DROPOUT} * (1 + self.training)", "training", "something else"),
        (DROPOUT, "F.dropout(out, self.p)", "deterministic", "dropout is left on"),
    ],
)
def test_a_fault_of_training_costs_a_quarter(sage, old, new, law, words):
    for result in sage(changed(SAGE, old, new)), sage.practice(changed(SAGE, old, new)):
        assert (result.broken_laws, result.review) == ([law], [])
        assert result.score == 7.5
        assert words in result.feedback.splitlines()[0]
        assert f"It breaks the law {law}, which requires that " in result.feedback


@pytest.mark.parametrize(
    "dropout",
    [
        f"F.dropout({DROPOUT}, 0.2, self.training)",
        "F.dropout(out.T.contiguous(), self.p, self.training).T",
        "out * (torch.rand_like(out) > self.p) / (1 - self.p) if self.training else out",
    ],
)
def test_dropout_may_draw_other_masks_and_more_may_be_added(sage, dropout):
    result = sage(changed(SAGE, DROPOUT, dropout))
    assert (result.score, result.review) == (10, [])


def test_further_dropout_is_flagged_only_after_the_last_weight(set_task):
    plain = changed(SAGE, DROPOUT, "out")
    task = set_task(plain, "choices.p = [0.5]\nskip = ['large features', 'large graphs']")
    on_output = task(SAGE)
    before_a_weight = task(changed(plain, "w(x)", "w(F.dropout(x, self.p, self.training))"))
    assert (on_output.score, on_output.review) == (10, [DROPPED_OUTPUT])
    assert (before_a_weight.score, before_a_weight.review) == (10, [])


def test_a_near_miss_beats_nonsense_and_blank_work_gets_nothing(sage):
    forgot = sage(changed(SAGE, DROPOUT, "F.dropout(out, self.p)"))
    summed = sage(changed(SAGE, '"mean"', '"sum"'))
    nonsense = sage(changed(SAGE, "self.w(x) + self.v(mean)", "self.w(x.sin()) + self.v(mean**2)"))
    assert forgot.score > summed.score > nonsense.score
    for blank in "None", "x", "self.w(x)", "torch.zeros(len(x), self.w.out_features)":
        assert sage(changed(SAGE, DROPOUT, blank)).score == 0


def test_a_ready_made_layer_is_flagged_or_forbidden(sage, set_task):
    flagged = sage(WRAPPER)
    assert flagged.score == 10
    assert "SAGEConv" in flagged.review[0]
    forbidding = set_task(SAGE, KEYS + "forbid = ['torch_geometric.nn.SAGEConv']")
    assert (forbidding(WRAPPER).score, forbidding(SAGE).score) == (0, 10)


def test_work_that_matches_under_one_choice_is_surely_wrong_under_another(set_task):
    result = set_task(changed(SAGE, DROPOUT, "out * self.p"), "choices.p = [2, 1]")(
        changed(SAGE, DROPOUT, "out")
    )
    assert (result.score, result.review) == (7.33, [])
    assert result.summary.endswith("all with p=2.")


def test_a_function_that_loses_gradients_in_silence_is_flagged(set_task):
    task = set_task("def f(x): return x.tanh()")
    assert task("def f(x): return torch.tensor(x.numpy()).tanh()").review == []
    silent = task("def f(x): return x.detach().tanh()")
    assert silent.score == 10
    assert "no gradient" in silent.review[0]


MPNN = """
def mlp(inputs, width):
    return nn.Sequential(nn.Linear(inputs, width), nn.BatchNorm1d(width), nn.ReLU(),
                         nn.Linear(width, width))

class Block(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.message, self.update = mlp(2 * c + 1, c), mlp(2 * c, c)

    def forward(self, x, pos, s, t):
        d = (pos[s] - pos[t]).norm(dim=1, keepdim=True)
        m = scatter(self.message(torch.cat([x[t], x[s], d], 1)), t, 0, len(x))
        return self.update(torch.cat([x, m], 1))

class f(nn.Module):
    def __init__(self, in_channels):
        super().__init__()
        self.blocks = nn.ModuleList(Block(in_channels) for _ in range(2))

    def forward(self, x, pos, edge_index):
        for block in self.blocks:
            x = x + block(x, pos, *edge_index)
        return x
"""
REORDERED = "[x[t], x[s], d]", "[d, x[s], x[t]]", "[x, m]", "[m, x]"
RENAMED = (
    *(
        "self.message, self.update = mlp(2 * c + 1, c), mlp(2 * c, c)",
        "self.b = mlp(2 * c, c); self.a = mlp(2 * c + 1, c)",
    ),
    *("self.message(", "self.a(", "self.update(", "self.b("),
)
SPLIT = (
    *("mlp(2 * c, c)", "mlp(2 * c, c)[1:]; self.own, self.sent = nn.Linear(c, c), nn.Linear(c, c)"),
    *("torch.cat([x, m], 1)", "self.sent(m) + self.own(x)"),
)


@pytest.fixture(scope="module")
def mpnn(tmp_path_factory):
    return OneTask(tmp_path_factory.mktemp("mpnn"), MPNN, "directed = true")


@pytest.mark.parametrize("changes", [REORDERED, REORDERED + RENAMED, SPLIT])
def test_deep_layers_are_matched_through_their_concatenations(mpnn, changes):
    result = mpnn(changed(MPNN, *changes))
    assert (result.score, result.review) == (10, [])


def test_a_deep_layer_that_differs_is_not_matched(mpnn):
    result = mpnn(changed(MPNN, *REORDERED, "x[s], x[t]", "x[t], x[t]"))
    assert result.score < 5
    assert result.review == [UNMATCHED]


ATTENTION = """
class f(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.lin = nn.Linear(in_channels, out_channels)
        self.p, self.q = (nn.Parameter(torch.randn(1, out_channels)) for _ in "pq")

    def forward(self, x, edge_index):
        (s, t), h = edge_index, self.lin(x)
        e = (h[s] * self.p + h[t] * self.q).sum(1, keepdim=True)
        return scatter(softmax(F.leaky_relu(e, 0.2), t, num_nodes=len(x)) * h[s], t, 0, len(x))
"""
NO_SUM = changed(ATTENTION, ".sum(1, keepdim=True)", "")


def test_a_printed_example_gives_what_it_says(set_task):
    result = set_task(ATTENTION, explain=True)(NO_SUM)
    example = result.example
    for source, text in (ATTENTION, example.expected), (NO_SUM, example.actual):
        exec(IMPORTS + source, namespace := {})
        shown = torch.tensor(eval(text.partition(", of shape")[0]))
        torch.testing.assert_close(printing.run(example.code, namespace), shown, atol=1e-3, rtol=0)
    assert example.weights in result.feedback
    assert "load_state_dict" not in result.as_text(with_weights=False)


def test_an_example_that_cannot_be_confirmed_is_not_shown(set_task, monkeypatch):
    task = set_task(ATTENTION, explain=True)
    monkeypatch.setattr(
        repair_feedback, "find_repair", lambda *_, **__: None
    )  # It confirms weights.
    assert task(NO_SUM.replace("self.lin", "self.other")).example is None
    monkeypatch.setattr(printing, "_loading", lambda module, weights: "pass")
    assert task(NO_SUM).example is None


def test_a_constructor_with_the_starters_gap_is_not_implemented_yet(sage):
    result = sage(changed(SAGE, "self.p = p", "raise NotImplementedError"))
    assert result.summary.startswith("No marks: it is not implemented yet")
