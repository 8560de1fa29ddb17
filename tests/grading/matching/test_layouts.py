"""Right layers in other layouts than the solution's, and what is said of wrong ones."""

import pytest

from coursework import changed
from gnncheck.grading.scoring import doubts
from setting import IMPORTS, OneTask

FEW_CASES = "directed = true\nskip = ['large features', 'large graphs']\n"


def layer(parameters, *lines):
    """From `name = value` for each parameter, and the body of forward, with s sending to t."""
    built = "".join(f"\n        self.{each}" for each in parameters.split("; "))
    body = "".join(f"\n        {line}" for line in lines)
    return f"""
def P(*shape):
    return nn.Parameter(torch.zeros(shape))

def attend(q, k, v, s, t):
    alpha = softmax((q[t] * k[s]).sum(-1, keepdim=True), t, num_nodes=len(q))
    return scatter(alpha * v[s], t, 0, len(q))

class f(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        i, o = in_channels, out_channels{built}

    def forward(self, x, edge_index):
        (s, t), n = edge_index, len(x)
        total = scatter(x[s], t, 0, n){body}
"""


TRANSFORMER = layer(
    "q = nn.Linear(i, 2 * o); k = nn.Linear(i, 2 * o); v = nn.Linear(i, 2 * o)",
    "q, k, v = (each(x).view(n, 2, -1) for each in (self.q, self.k, self.v))",
    "return attend(q, k, v, s, t).flatten(1)",
)
FUSED = layer(
    "qkv = nn.Linear(i, 6 * o)",
    "v, q, k = self.qkv(x).view(n, 2, -1, 3).unbind(3)",
    "return attend(q, k, v, s, t).flatten(1)",
)
SEPARATE_HEADS = layer(
    "heads = nn.ModuleList(nn.Linear(i, 3 * o, bias=False) for _ in range(2))",
    "return torch.cat([attend(*head(x).chunk(3, 1), s, t) for head in self.heads], 1)",
)
GATED = layer("cell = nn.GRUCell(i, i)", "return self.cell(total, x)")
SEPARATE_GATES = layer(
    "r = nn.Linear(2 * i, i); z = nn.Linear(2 * i, i); w = nn.Linear(i, i); u = nn.Linear(i, i)",
    "r, z = (gate(torch.cat([x, total], 1)).sigmoid() for gate in (self.r, self.z))",
    "return z * x + (1 - z) * (self.w(total) + r * self.u(x)).tanh()",
)
STACKED = layer(
    "w = P(2, i, o); stack = P(1, 2, 1, o)",
    "return (total @ self.w + self.stack[0]).relu().mean(0)",
)
TIED = layer(
    "lin = nn.Linear(i, o); a = P(2 * o, 1)",
    "h = self.lin(x)",
    "e = F.leaky_relu(torch.cat([h[t], h[s]], 1) @ self.a, 0.2)",
    "return scatter(softmax(e, t, num_nodes=n) * h[s], t, 0, n)",
)
UNTIED = layer(
    "left = nn.Linear(i, o); right = nn.Linear(i, o); a = P(o, 2)",
    "h, g = self.left(x), self.right(x)",
    "e = F.leaky_relu(h[s] @ self.a[:, :1] + g[t] @ self.a[:, 1:], 0.2)",
    "return scatter(softmax(e, t, num_nodes=n) * h[s], t, 0, n)",
)
BOTH_WAYS = layer(
    "a = P(i, o); b = P(i, o)", "return total @ self.a + scatter(x[t], s, 0, n) @ self.b"
)
SAGE = layer("own = nn.Linear(i, o); sent = P(i, o)", "return self.own(x) + total @ self.sent")
JOINED = layer("w = P(o, 2 * i); b = P(o)", "return torch.cat([total, x], 1) @ self.w.T + self.b")
NORMED = layer(
    "w = P(i, 7); norm = nn.LayerNorm(7); v = P(7, o)",
    "return self.norm(total @ self.w).relu() @ self.v",
)
BACKWARDS = """
class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, w: w.clone())
    backward = staticmethod(lambda context, gradient: gradient.flip(0))
"""

RIGHT = {
    "a norm, which equal weights silence": (
        NORMED,
        changed(NORMED, "P(i, 7)", "P(7, i)", "self.w)", "self.w.T.flip(1))"),
    ),
    "fused QKV": (TRANSFORMER, FUSED),
    "separate heads, without biases": (TRANSFORMER, SEPARATE_HEADS),
    "separate gates": (GATED, SEPARATE_GATES),
    "a gate the other way": (GATED, changed(SEPARATE_GATES, "z * x + (1 - z)", "(1 - z) * x + z")),
    "no stacked bias": (
        STACKED,
        layer("w = P(i, 2, o)", "return torch.einsum('ni,iko->kno', total, self.w).relu().mean(0)"),
    ),
    "two projections for one": (TIED, UNTIED),
    "weights that only directed graphs tell apart": (
        BOTH_WAYS,
        changed(BOTH_WAYS, "@ self.a +", "@ self.b +", "n) @ self.b\n", "n) @ self.a\n"),
    ),
    "a split bias": (
        SAGE,
        changed(JOINED, "P(o)", "P(o); self.c = P(1, o)", "+ self.b", "+ self.c + self.b"),
    ),
    "float32 only": (SAGE, changed(JOINED, "[total, x], 1)", "[total, x], 1).float()")),
}


@pytest.fixture(scope="module")
def task_for(tmp_path_factory):
    tasks = {}

    def task(solution):
        if solution not in tasks:
            tasks[solution] = OneTask(tmp_path_factory.mktemp("layouts"), solution, FEW_CASES)
        return tasks[solution]

    return task


@pytest.mark.parametrize("name", RIGHT)
def test_another_layout_gets_full_marks(task_for, name):
    solution, work = RIGHT[name]
    result = task_for(solution).practice(work)  # It follows the same trails, after storing them.
    assert (result.score, result.review) == (10, [])


def test_weights_are_matched_across_the_sandbox(task_for, grade):
    marks = grade({"work.py": IMPORTS + FUSED}, assignment=task_for(TRANSFORMER).folder)
    assert marks["work.py"]["score"] == 10


@pytest.mark.parametrize(
    "weight", ["self.w.detach()", "torch.tensor(self.w.tolist())", "Reversed.apply(self.w)"]
)
def test_false_gradients_do_not_hide_right_values(task_for, weight):
    result = task_for(SAGE)(BACKWARDS + changed(JOINED, "self.w.T", f"{weight}.T"))
    assert result.summary.startswith("It agrees with the solution on every case")
    assert result.review == []


def test_wrong_work_is_told_from_work_that_cannot_be_matched(task_for):
    task = task_for(SAGE)
    wrong = changed(JOINED, "t, 0, n)", "t, 0, n, 'mean')")
    in_other_variables = changed(JOINED, "self.w.T", "self.w.T.sinh()")
    factored = layer(
        "u = P(2 * i, 9); v = P(9, o)", "return torch.cat([total, x], 1) @ self.u @ self.v"
    )
    for result in task(wrong), task.practice(wrong):
        assert result.score <= 2
        assert result.review == []
    # A repair is found for the first, and must not drop the doubt.
    for result in task(in_other_variables, explain=True), task(factored):
        assert result.score > 0
        assert result.review == [doubts.UNMATCHED]


def test_a_bias_in_another_place_costs_a_quarter(task_for):
    first = layer(
        "own = P(i, o); sent = nn.Linear(i, o)",
        "return x @ self.own + scatter(self.sent(x)[s], t, 0, n)",
    )
    result = task_for(SAGE)(first)
    assert (result.score, result.broken_laws, result.review) == (7.5, ["bias"], [doubts.OTHER_BIAS])


def test_work_that_stops_while_it_is_matched_is_flagged(task_for):
    greedy = changed(
        JOINED,
        "return torch",
        "if x.dtype == torch.float64: raise MemoryError\n        return torch",
    )
    result = task_for(SAGE)(greedy)
    assert (result.score, result.review) == (0, [doubts.STOPPED_IN_MATCHING])


def test_a_deep_network_is_matched_by_the_order_in_which_it_uses_its_weights(set_task):
    body = "for lin, norm in zip(self.lins, self.norms): x = norm(lin(x + scatter(x[s], t, 0, n)))"
    parts = "lins = nn.ModuleList(nn.Linear(i, i) for _ in range(3))"
    parts += "; norms = nn.ModuleList(nn.LayerNorm(i) for _ in range(3))"
    solution = layer(parts, body, "return x")
    work = changed(solution, "self.lins, self.norms)", "self.lins[::-1], self.norms[::-1])")
    result = set_task(solution, FEW_CASES)(work)
    assert (result.score, result.review) == (10, [])
