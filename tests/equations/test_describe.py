"""What ``describe`` prints, for the reference layers and for one formula in many styles."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from torch import nn

import gnncheck
from gnncheck import reference
from models import formulas

GCN = "y_i = W Σ_{j∈N(i)∪{i}} x_j / √((d_i + 1)(d_j + 1))"


def lines(model, **options):
    return gnncheck.describe(model, **options).formulas.splitlines()


@pytest.mark.parametrize(
    "style", [formulas.EdgeListGCN, formulas.DenseGCN, formulas.SparseGCN, formulas.LoopGCN]
)
def test_every_style_of_one_formula_reads_alike(style):
    equation = gnncheck.describe(style())
    assert equation.formulas == GCN
    assert equation.known_as == "PyG's GCNConv(bias=False)"


def test_the_degree_of_the_wrong_end_shows():
    equation = gnncheck.describe(formulas.EdgeListGCN(end=0))
    assert equation.formulas == GCN.replace("d_i", "d_i^out").replace("d_j", "d_j^out")
    assert equation.known_as == "PyG's GCNConv(bias=False), on undirected graphs only"


def test_a_softmax_over_the_wrong_end_shows():
    assert lines(formulas.DenseGAT())[0].startswith("α_ij = softmax_{j∈N(i)∪{i}}(")
    assert lines(formulas.DenseGAT(axis=0))[0].startswith("α_ij = softmax_{i∈N_out(j)∪{j}}(")


LECTURES = {
    "filter": (
        lambda: reference.GraphFilter(4, 8, taps=2, shift="adjacency"),
        ["y_i = W1 x_i + W2 Σ_{j∈N(i)} x_j"],
    ),
    "layer": (
        lambda: reference.GNNLayer(4, 8, taps=4, shift="laplacian"),
        [
            "y_i = ReLU(Σ_{k<4} H_k (S^k x)_i)",
            "(S z)_i = d_i z_i − Σ_{j∈N(i)} z_j",
        ],
    ),
    "PNA": (
        lambda: reference.PNALayer(4, 8, delta=2),
        [
            "m_ij = W1 [x_i ‖ x_j] + b1",
            "u_i = [mean_{j∈N(i)} m_ij ‖ std_{j∈N(i)} m_ij"
            " ‖ min_{j∈N(i)} m_ij ‖ max_{j∈N(i)} m_ij]",
            "s_i = log(max(1, d_i) + 1)",
            "y_i = W2 [x_i ‖ [1 ‖ 0.5 s_i ‖ 2 / s_i] ⊗ u_i] + b2",
        ],
    ),
    "attention": (
        lambda: reference.GATLayer(4, 8),
        [
            "α_ij = softmax_{j∈N(i)}(LeakyReLU_0.2(a1ᵀ W1 x_i + a2ᵀ W1 x_j))",
            "y_i = Σ_{j∈N(i)} α_ij W2 x_j",
        ],
    ),
    "aggregation readout": (lambda: reference.AggregationReadout(4, 8), ["y = Σ_{i∈V} W x_i"]),
    "dense readout": (lambda: reference.DenseReadout(5, 4, 8, torch.relu), ["y = ReLU(W vec(x))"]),
    "GIN": (
        lambda: reference.GINLayer(
            nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 8)), train_eps=True
        ),
        ["y_i = MLP((1 + ε) x_i + Σ_{j∈N(i)} x_j)", "MLP(z) = U2 ReLU(U1 z + c1) + c2"],
    ),
}


@pytest.mark.parametrize("name", LECTURES)
def test_the_lectures_layers_print_as_they_are_stated(name, one_other_call):
    build, expected = LECTURES[name]
    assert lines(build()) == expected


def test_a_filter_that_skips_a_power_is_no_sum_over_k():
    def skipping(x, adj):
        once = adj @ x
        return x + once + adj @ (adj @ once)

    assert lines(skipping)[0] == "y_i = x_i + (S x)_i + (S³ x)_i"


def test_repeated_layers_are_printed_once_and_one_that_departs_stands_out(one_other_call):
    layer = "  h_i^(l) = tanh(W^(l) (h_i^(l−1) + Σ_{j∈N(i)} h_j^(l−1)) + b^(l))"
    assert lines(formulas.Deep()) == ["h_i^(0) = x_i", "for l = 1, …, 9:", layer, "y_i = h_i^(9)"]

    departing = lines(formulas.Deep(backwards=4))
    assert departing.count("for l = 1, …, 4:") == 2
    [odd] = [line for line in departing if "N_out" in line]
    assert not odd.startswith(" ")


def test_a_whole_network_takes_less_than_a_page(one_other_call):
    equation = gnncheck.describe(formulas.GatedGCN())
    assert not equation.unread
    assert len(equation.formulas.splitlines()) <= 10
    assert "for l = 1, …, 6:" in equation.formulas
    assert len(str(equation).splitlines()) <= 50
    assert "y = MLP(mean_{i∈V} " in equation.formulas


def test_the_legend_gives_each_symbol_its_parameter_and_each_line_its_source(one_other_call):
    text = str(gnncheck.describe(formulas.Deep()))
    assert "layers.{0…8}.weight  [4, 4], and its bias" in text
    assert "from tests/support/models/formulas.py:" in text


def test_dropout_that_stays_on_is_told_from_dropout_in_training():
    def model(x, adj):
        return nn.functional.dropout(adj @ nn.functional.dropout(x, 0.1, False), 0.5)

    assert lines(model) == ["y_i = dropout_0.5^always(Σ_{j∈N(i)} dropout_0.1(x_j))"]


def test_a_cap_that_no_small_graph_reaches_is_printed_and_the_layer_is_not_named():
    equation = gnncheck.describe(lambda x, adj: adj @ x / adj.sum(1, keepdim=True).clamp(1, 500))
    assert "500" in equation.formulas
    assert equation.known_as is None


def test_what_cannot_be_read_is_a_named_function_and_the_rest_is_read():
    equation = gnncheck.describe(lambda x, adj: adj @ x.tanh().sort(1).values)
    assert equation.formulas.splitlines() == [
        "u_i = tanh(x_i)",
        "h_i = UNREAD(u, G)_i",
        "y_i = Σ_{j∈N(i)} h_j",
    ]
    assert equation.unread[0].startswith("sort at tests/equations/test_describe.py:")
    assert "NOT READ" in str(equation)


@pytest.mark.parametrize(
    "model",
    [
        lambda x, adj: adj @ torch.from_numpy(np.tanh(x.detach().numpy())),
        lambda x, adj: adj @ x + torch.rand(4),
    ],
    ids=["NumPy", "noise"],
)
def test_what_only_looks_like_a_constant_is_never_printed_as_one(model):
    equation = gnncheck.describe(model, features=4)
    assert equation.unread
    assert "UNREAD" in equation.formulas


def test_a_mean_over_the_whole_batch_is_told_from_one_over_the_graph():
    assert lines(lambda x, batch: x - x.mean(0)) == ["g = mean_{i∈B} x_i", "y_i = x_i − g"]


def test_a_power_of_the_matrix_is_one_of_an_operator():
    expected = ["y_i = (S² x)_i", "(S z)_i = Σ_{j∈N(i)} z_j"]
    assert lines(lambda x, adj: (adj @ adj) @ x) == expected


def test_a_readout_by_a_matrix_or_a_mask_reads_as_any_other():
    def by_matrix(x, batch):
        return (batch == torch.arange(int(batch.max()) + 1)[:, None]).to(x.dtype) @ x

    def by_mask(x, adj, mask):
        return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    assert lines(by_matrix) == ["y = Σ_{i∈V} x_i"]
    assert lines(by_mask) == ["y = mean_{i∈V} x_i"]


def test_dgl_layers_are_read():
    dgl = pytest.importorskip("dgl")
    from dgl.nn import GATConv

    graph = dgl.graph(([0, 1, 1, 2, 3, 2], [1, 0, 2, 1, 2, 3]), num_nodes=5)
    layer = GATConv(4, 3, 2, allow_zero_in_degree=True)
    equation = gnncheck.describe(layer, example=(graph, torch.randn(5, 4)))
    assert equation.known_as == "PyG's GATConv(heads=2, add_self_loops=False)"


def test_the_model_is_left_untouched():
    model = formulas.GatedGCN(depth=1)
    before = pickle.dumps({name: each.tolist() for name, each in model.state_dict().items()})
    gnncheck.describe(model)
    assert (
        pickle.dumps({name: each.tolist() for name, each in model.state_dict().items()}) == before
    )
    assert model.training


def test_latex_and_mathml_say_the_same():
    equation = gnncheck.describe(formulas.EdgeListGCN())
    assert (
        r"\sum_{j\in N(i)\cup \{ i\} }\,\frac{x_{j}}{\sqrt{(d_{i} + 1)(d_{j} + 1)}}"
        in equation.latex
    )
    page = ElementTree.fromstring(equation._repr_html_().replace("<details open>", "<details>"))
    assert "".join(next(page.iter("msqrt")).itertext()) == "(di+1)(dj+1)"


def test_names_stay_text_in_a_page():
    model = nn.ModuleDict({"<script>": nn.Linear(4, 4)})
    page = gnncheck.describe(lambda x, adj: adj @ model["<script>"](x), features=4).to_html()
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


def test_a_failure_of_equivalent_shows_both_equations_with_the_difference_marked():
    report = gnncheck.equivalent(
        formulas.EdgeListGCN(end=0), formulas.SparseGCN(), domain=gnncheck.Domain(directed=True)
    )
    mine, theirs = report["equivalent"].equations
    assert theirs.formulas == GCN
    assert mine.formulas == GCN.replace("d_i", "d_i^{«out»}").replace("d_j", "d_j^{«out»}")
    assert mine.formulas in str(report)
    assert report.to_html().count('class="differs"') == 2


def test_a_report_says_why_it_has_no_equations(monkeypatch):
    monkeypatch.setattr("gnncheck.equations.describing.verified_terms", lambda *_: 1 / 0)
    report = gnncheck.equivalent(lambda x, adj: adj @ x, lambda x, adj: adj @ x + x, features=4)
    assert "no equation, since describing it raised ZeroDivisionError" in str(report)
    assert "ZeroDivisionError" in report.to_html()


def test_the_command_prints_text_or_latex_and_writes_a_page(cli, tmp_path):
    target = f"{formulas.__file__}:EdgeListGCN()"
    assert GCN in cli("describe", target).stdout
    page = tmp_path / "equation.html"
    assert cli("describe", target, "--latex", "--html", page).stdout.startswith(r"\begin{align*}")
    assert "<msqrt>" in page.read_text(encoding="utf-8")


def test_the_page_of_a_check_has_the_equation(cli, tmp_path):
    page = tmp_path / "report.html"
    cli("check", f"{formulas.__file__}:EdgeListGCN()", "--laws", "permutation", "--html", page)
    assert "<msqrt>" in page.read_text(encoding="utf-8")
