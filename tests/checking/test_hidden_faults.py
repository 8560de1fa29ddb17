"""What a check has seen, it shows: no crash, wrong label or unsaved failure ends as a pass."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_geometric.nn import TopKPooling

import gnncheck
from checks import Plain, built, failures, neighbour_sum, ring
from gnncheck import plugin
from gnncheck.checking.pytest_items import LawCase
from gnncheck.properties.engine.plan import Plan
from gnncheck.properties.engine.search import Status
from gnncheck.reports.report import Result

EXAMPLE = {"example": (torch.linspace(-1, 1, 28).view(7, 4), ring())}
TABLE = torch.linspace(0, 1, 200 * 6).view(200, 6)
NUMPY_TABLE = TABLE.numpy()


def degrees(h, edge_index):
    return torch.bincount(edge_index[1], minlength=len(h))


def any_graph(after, **options):
    return gnncheck.check(built(lambda: Plain(after)), laws=["any_graph"], **options)["any_graph"]


# Errors on large graphs


def stacks_chunks(h, edge_index):
    if len(h) > 256:
        return torch.stack(h.split(256)).flatten(0, 1)
    return h


def gathers_from_a_chunk(h, edge_index):
    """An index out of range, as from a table, and in lines that small graphs run too."""
    sent = sum(chunk[edge_index[0]] for chunk in h.split(256))
    return h.index_add(0, edge_index[1], sent)


def drops_the_last_chunk(h, edge_index):
    out = h[: len(h) // 256 * 256] if len(h) > 256 else h
    assert out.shape == h.shape
    return out


def has_a_typo(h, edge_index):
    return h.tan_h() if len(h) > 256 else h


@pytest.mark.parametrize("options", [{}, EXAMPLE], ids=["by name", "by example"])
@pytest.mark.parametrize(
    "after", [stacks_chunks, gathers_from_a_chunk, drops_the_last_chunk, has_a_typo]
)
def test_a_crash_on_large_graphs_is_no_pass(after, options):
    result = any_graph(after, **options)
    assert result.status == "inconclusive"
    assert "test_hidden_faults.py:" in result.reason


def test_the_domain_settles_whether_a_crash_is_meant():
    assert "max_nodes=270 " in any_graph(has_a_typo).reason
    assert any_graph(has_a_typo, domain={"max_nodes": 270}).status == "failed"
    assert any_graph(has_a_typo, domain={"max_nodes": 256}).status == "passed"


def test_a_crash_between_the_example_and_the_large_graphs_is_no_pass():
    result = any_graph(lambda h, _: h.tan_h() if 30 < len(h) < 100 else h, **EXAMPLE)
    assert result.status == "inconclusive"


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_a_backward_pass_that_raises_beyond_the_example_fails():
    def in_place(h, _):
        return h.mul_(2) if len(h) > 30 else h

    assert failures(built(lambda: Plain(in_place)), laws=["gradients"], **EXAMPLE) == {"gradients"}


def test_a_crash_in_training_mode_beyond_the_example_is_no_pass():
    class Samples(Plain):
        def forward(self, x, edge_index):
            h = super().forward(x, edge_index)
            return h.tan_h() if self.training and len(h) > 256 else h

    report = gnncheck.check(built(Samples), laws=["training"], **EXAMPLE)
    assert report["training"].status == "inconclusive"


def test_an_error_on_a_given_graph_fails_although_it_is_beyond_the_example():
    star = gnncheck.Graph.from_edges(31, [(0, leaf) for leaf in range(1, 31)])
    result = any_graph(lambda h, e: h + TABLE[:20][degrees(h, e)], graphs=[star], **EXAMPLE)
    assert result.status == "failed"


def asserts_a_bound(h, edge_index):
    assert len(h) <= 200
    return h


def raises_past_a_bound(h, edge_index):
    if degrees(h, edge_index).max() >= 200:
        raise ValueError("the degree is too high")
    return h


def pads_to_a_fixed_size(h, edge_index):
    padded = h.new_zeros(200, 6)
    padded[: len(h)] = h
    return padded[: len(h)]


LIMITS = {
    "embedding": lambda h, e: h + functional.embedding(degrees(h, e), TABLE),
    "indexing": lambda h, e: h + TABLE[degrees(h, e)],
    "columns": lambda h, e: h + TABLE.T.index_select(1, degrees(h, e)).T,
    "one_hot": lambda h, e: h + functional.one_hot(degrees(h, e), num_classes=200).float() @ TABLE,
    "positions": lambda h, e: h + TABLE[None][..., : len(h), :][0],
    "numpy": lambda h, e: h + torch.as_tensor(NUMPY_TABLE[np.asarray(degrees(h, e))]),
    "padding": pads_to_a_fixed_size,
    "assert": asserts_a_bound,
    "raise": raises_past_a_bound,
}


@pytest.mark.parametrize("limit", LIMITS)
def test_a_deliberate_limit_passes_and_is_named(limit):
    report = gnncheck.check(built(lambda: Plain(LIMITS[limit])), laws=["any_graph"])
    assert report.ok, report
    assert any("it raised" in line for line in report.not_tried)


def test_a_law_that_passes_names_the_error_that_it_left_out():
    def needs_an_edge(h, edge_index):
        return h + 0 * edge_index.max()

    report = gnncheck.check(built(lambda: Plain(needs_an_edge)), laws=["permutation"])
    assert any("permutation left out cases on which it raised" in note for note in report.notes)


def test_an_error_with_an_optional_argument_is_named():
    def model(x, edge_index, edge_weight=None):
        return neighbour_sum(x, edge_index) if edge_weight is None else edge_weight.un_squeeze()

    report = gnncheck.check(model, features=4, laws=["any_graph"])
    assert "calls with edge_weight: on a first trial it raised AttributeError" in str(report)


def test_a_difference_in_a_shared_call_fails_although_the_laws_own_cases_miss_it(monkeypatch):
    all_cases = Plan.cases

    def none_of_its_own(self, *arguments):
        list(all_cases(self, *arguments))
        return []

    monkeypatch.setattr(Plan, "cases", none_of_its_own)
    assert failures(lambda x, adj: adj @ x.cumsum(-2), laws=["permutation"]) == {"permutation"}


# Integer outputs beside float ones


@pytest.mark.parametrize(
    "labels",
    [
        lambda h, e: h.view(6, -1).argmax(0),
        lambda h, e: h.argmax(1).sort().values,
        lambda h, e: h.argmax(1).roll(1),
        lambda h, e: h.view(6, -1)[0] > 0,
        lambda h, e: degrees(h, e).flip(0),
    ],
    ids=["view for transpose", "sorted", "off by one", "mask", "counts"],
)
@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_wrong_labels_fail(labels):
    model = built(lambda: Plain(lambda h, e: (h, labels(h, e))))
    assert failures(model, laws=["permutation"]) == {"permutation"}


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_labels_in_the_wrong_rows_fail_beside_a_readout():
    model = built(lambda: Plain(lambda h, _: (h.sum(0), h.argmax(1).sort().values)))
    assert failures(model, laws=["permutation"]) == {"permutation"}


def test_ranks_of_tied_nodes_pass_beside_a_readout():
    model = built(lambda: Plain(lambda h, _: (h.sum(0), h[:, 0].argsort().argsort())))
    assert gnncheck.check(model, laws=["permutation"]).ok


@pytest.mark.usefixtures("verdicts_only", "named_laws_only")
def test_graph_labels_that_are_wrong_only_in_a_batch_fail():
    def classify(x, batch):
        logits = x.new_zeros(int(batch.max()) + 1, 4).index_add(0, batch, x)
        return logits, logits.view(4, -1).argmax(0)

    assert failures(classify, features=4, laws=["batching"]) == {"batching"}


def greedy_matching(h, edge_index):
    """Even its groups depend on the numbering, as those of graclus do."""
    cluster = list(range(len(h)))
    matched = set()
    for u, v in sorted(edge_index.T.tolist()):
        if not {u, v} & matched:
            cluster[v] = u
            matched |= {u, v}
    return torch.tensor(cluster).unique(return_inverse=True)[1]


@pytest.mark.parametrize(
    "indices",
    [greedy_matching, lambda h, e: (h @ h.T).argmin(1), lambda h, e: torch.arange(len(h))],
    ids=["greedy clusters", "furthest node", "own number"],
)
def test_indices_raise_no_false_alarm(indices):
    model = built(lambda: Plain(lambda h, e: (h, indices(h, e))))
    report = gnncheck.check(model, laws=["permutation"])
    assert report.ok, report
    assert "output[1] is not compared" in report.binding


def test_the_indices_of_a_pooling_layer_are_not_compared():
    class Pools(nn.Module):
        def __init__(self):
            super().__init__()
            self.pool = TopKPooling(4, ratio=0.9999)  # It keeps every node, in another order.

        def forward(self, x, edge_index, batch):
            _, edges, _, owner, kept, _ = self.pool(x, edge_index, batch=batch)
            best = torch.stack([(x[:, 0] - 1e3 * (batch != g)).argmax() for g in batch.unique()])
            return neighbour_sum(x, edge_index), edges, owner, kept, best

    assert list(gnncheck.infer(built(Pools), features=4).outputs) == ["output[0]"]


# Failures that cannot be saved

FAULTY = "def model(x, adj):\n    return adj @ x.cumsum(-2)\n"


def test_python_shows_a_failure_that_the_store_refuses(tmp_path):
    (tmp_path / "store").touch()
    report = gnncheck.check(lambda x: x.cumsum(0), laws=["permutation"], store=tmp_path / "store")
    assert report["permutation"].status == "failed"
    assert "not saved: cannot write" in str(report)


def test_the_command_line_shows_a_failure_that_the_store_refuses(cli):
    Path("net.py").write_text(FAULTY)
    Path(".gnncheck").touch()
    done = cli("check", "net.py:model", "--laws", "permutation")
    assert done.returncode == 1
    assert "permutation failed" in done.stdout
    assert "gnncheck check net.py:model" in done.stdout  # There is no file to replay.


@pytest.mark.parametrize(("law", "status"), [("permutation", 1), ("finite", 2)])
def test_a_report_that_cannot_be_written_costs_neither_the_verdict_nor_the_other_file(
    cli, law, status
):
    # The path is taken only once the check has begun, as when a disk fills up.
    Path("net.py").write_text(f"import os\nos.makedirs('report.json', exist_ok=True)\n{FAULTY}")
    done = cli("check", "net.py:model", "--laws", law, "--json", "report.json", "--html", "r.html")
    assert done.returncode == status
    assert law in done.stdout
    assert "cannot write report.json" in done.stderr
    assert law in Path("r.html").read_text()


def test_pytest_shows_a_failure_that_the_store_refuses(tmp_path):
    (tmp_path / "store").touch()
    options = {"laws": ["permutation"], "store": tmp_path / "store"}
    [case] = gnncheck.parametrize(lambda x: x.cumsum(0), **options).args[1]
    with pytest.raises(pytest.fail.Exception, match="permutation failed"):
        case.run()


def test_advice_does_not_turn_a_failed_item_into_a_pass(monkeypatch):
    """An expected failure that no longer fails is such a failure."""
    failed = Result(law="finite", status=Status.FAILED, statement="", reason="remove it")
    monkeypatch.setattr(LawCase, "result", lambda self: replace(failed, advice=[failed]))
    with pytest.raises(pytest.fail.Exception, match="remove it"):
        LawCase(None, None).run()
    plugin.pending_advice.clear()
