"""gnncheck audit. Each experiment is right as it stands, and takes the name of one slip to make."""

import copy
import json
import os
import pickle
import signal
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GAT, GCN, GraphSAGE, global_mean_pool
from torch_geometric.utils import subgraph, to_dense_adj, to_undirected

import gnncheck
from audits import audited
from gnncheck.scripts.auditing.evidence.id_sets import TrainedIds
from gnncheck.scripts.auditing.tracking.tracker import Tracker

NODES = 90
TRAIN, VAL, TEST = torch.arange(NODES).split([20, 30, 40])


def graph():
    """Features, each undirected edge once, and labels."""
    pairs = torch.combinations(torch.arange(NODES))
    pairs = pairs[torch.randperm(len(pairs))[:200]].T
    return torch.randn(NODES, 4), pairs, torch.randint(3, (NODES,))


def fit(model, loss, score, slip="", epochs=5):
    weights = list(model.parameters())
    optimiser = torch.optim.Adam(weights[1:] if slip == "weight left out" else weights)
    for epoch in range(epochs):
        if slip != "no train()" or not epoch:
            model.train()
        if slip == "new optimisers":
            optimiser = torch.optim.Adam(weights)
        if slip != "no zero_grad()":
            optimiser.zero_grad()
        for _ in range(3 if slip == "accumulating" else 1):
            loss().backward()
        if slip == "late zero_grad()":
            optimiser.zero_grad()
        optimiser.step()
        model.train(slip == "no eval()")
        with torch.no_grad():
            score()


def nodes(slip="", dropout=0.5, model=None, sets=(TRAIN, VAL, TEST)):
    x, pairs, y = graph()
    model = model or GCN(4, 8, 2, 3, dropout=dropout)
    if slip == "labels in features":
        x = torch.from_numpy(np.hstack([x[:, :1], np.eye(3, dtype="f")[y]]))
    if slip == "frozen":
        model.convs[0].requires_grad_(False)
    trained = {
        "all labels": torch.arange(NODES),
        "overlap": torch.arange(25),
        "test too": torch.cat([TRAIN, TEST]),
    }.get(slip, sets[0])
    if slip == "test in the mask":
        trained = torch.cat([TRAIN, TEST])
        sets = (trained, VAL, TEST)

    def loss():
        out = model(x, pairs)
        if slip == "logits for nll":
            return F.nll_loss(out[trained], y[trained])
        return F.cross_entropy((out.softmax(1) if slip == "softmax" else out)[trained], y[trained])

    def score():
        predicted = model(x, pairs).argmax(1)
        for each in (TRAIN, VAL, VAL) if slip == "val for test" else sets:
            int((predicted[each] == y[each]).sum())

    fit(model, loss, score, slip)


def without_dropout(slip):
    nodes("no eval()", dropout=0)


def by_hand(slip):
    """One-hot labels, and masks that multiply."""
    x, pairs, y = graph()
    model, one_hot = GAT(4, 8, 2, 3), F.one_hot(y).float()
    is_trained = (torch.arange(NODES) < (60 if slip else 50)).float()
    is_scored = (torch.arange(NODES) >= 50).float()
    fit(
        model,
        lambda: (-(one_hot * model(x, pairs).log_softmax(1)).sum(1) * is_trained).mean(),
        lambda: float(((model(x, pairs).argmax(1) == one_hot.argmax(1)) * is_scored).sum()),
    )


def labels_in_numpy(slip):
    x, pairs, y = graph()
    model, y = GCN(4, 8, 2, 3), y.numpy()
    train, test = np.arange(60 if slip else 50), np.arange(50, NODES)
    fit(
        model,
        lambda: F.cross_entropy(model(x, pairs)[train], torch.tensor(y[train])),
        lambda: (model(x, pairs)[test].argmax(1).numpy() == y[test]).mean(),
    )


def indexed_in_numpy(slip):
    metrics = pytest.importorskip("sklearn.metrics")
    x, pairs, y = graph()
    model, train, test = GCN(4, 8, 2, 3), torch.arange(60 if slip else 50), TEST.numpy()

    def score():
        predicted = model(x, pairs).argmax(1).numpy()
        metrics.accuracy_score(y.numpy()[test], predicted[test])

    fit(model, lambda: F.cross_entropy(model(x, pairs)[train], y[train]), score)


def labels_as_inputs(slip):
    x, pairs, y = graph()
    model, is_given = GCN(7, 8, 2, 3), torch.arange(NODES) < (NODES if slip else 10)
    features = torch.cat([x, F.one_hot(y) * is_given[:, None]], 1)
    fit(
        model,
        lambda: F.cross_entropy(model(features, pairs)[TRAIN], y[TRAIN]),
        lambda: int((model(features, pairs)[TEST].argmax(1) == y[TEST]).sum()),
    )


def graphs(slip, relabel=lambda y: y):
    data = [Data(torch.randn(5, 4), torch.randint(5, (2, 8)), y=torch.randn(1)) for _ in range(30)]
    model = GCN(4, 8, 2, 1, norm="batch_norm")
    optimiser = torch.optim.SGD(model.parameters(), 0.01)

    def error(model, batch):
        out = global_mean_pool(model(batch.x, batch.edge_index), batch.batch)
        if slip == "detached":
            out = out.detach() + model.convs[1].bias
        return ((out if slip == "column" else out.view(-1)) - relabel(batch.y)).abs().mean()

    for _ in range(2):
        for batch in DataLoader(data[: 24 if slip == "overlap" else 20], 8, shuffle=True):
            loss = error(model, batch)
            loss.item()
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
    best = pickle.loads(pickle.dumps(model)) if slip == "pickled" else copy.deepcopy(model)
    if slip == "untrained":
        best = GCN(4, 8, 2, 1)
    best.train(slip == "no eval()")
    for batch in DataLoader(data[20:], 4, drop_last=slip == "drop_last"):
        error(best, batch).item()


def logged_late(slip):
    """Figures of two batches of training are read at the end, as a logger may read them."""
    x, pairs, y = graph()
    model, figures = GCN(4, 8, 2, 3), []
    optimiser = torch.optim.SGD(model.parameters())
    for rows in torch.arange(50).split([10, 15, 5, 20]) * 2:
        out = model(x, pairs)[rows]
        figures.append((out.argmax(1) == y[rows]).sum())
        optimiser.zero_grad()
        F.cross_entropy(out, y[rows]).backward()
        optimiser.step()
    for figure in (*figures[:2], F.cross_entropy(model(x, pairs)[TEST], y[TEST])):
        figure.item()


def loaded_twice(slip):
    x, y, model = torch.randn(NODES, 4), torch.randint(3, (NODES,)), nn.Linear(4, 3)
    x_again, y_again = torch.tensor(x.tolist()), torch.tensor(y.tolist())
    fit(
        model,
        lambda: F.cross_entropy(model(x[: 60 if slip else 50]), y[: 60 if slip else 50]),
        lambda: F.cross_entropy(model(x_again[TEST]), y_again[TEST]).item(),
    )


def graphs_with_new_labels(slip):
    graphs(slip, relabel=lambda y: torch.tensor(y.tolist()))


def graphs_from_numpy(slip):
    """Each batch is made of new tensors, labels included."""
    rows = [(np.random.default_rng(seed).random((5, 4), "f"), seed % 3) for seed in range(30)]
    model = nn.Linear(4, 3)

    def losses(part):
        for x, y in torch.utils.data.DataLoader(part, 5):
            yield F.cross_entropy(model(x).sum(1), y)

    train = rows[: 25 if slip else 20]
    fit(model, lambda: sum(losses(train)), lambda: float(sum(losses(rows[20:]))))


def graphs_joined_by_hand(slip):
    rows, model = [(torch.randn(5, 4), place % 3) for place in range(30)], nn.Linear(4, 3)

    def loss(part):
        x, y = torch.cat([x for x, _ in part]), torch.tensor([y for _, y in part])
        return F.cross_entropy(model(x.view(len(y), 5, 4).sum(1)), y)

    fit(model, lambda: loss(rows[: 25 if slip else 20]), lambda: loss(rows[20:]).item())


def links(slip="", encode=None):
    x, pairs, _ = graph()
    train, val, test = pairs.split([140, 30, 30], 1)
    model = GraphSAGE(4, 8, 1)
    messages = {
        "all edges": to_undirected(pairs),
        "all edges, labelled 0": to_undirected(pairs),
        "reverses": torch.cat([train, test.flip(0)], 1),
        "val at test time": to_undirected(torch.cat([train, val], 1)),
    }.get(slip, to_undirected(train))

    def loss(positives, edges, negatives=None):
        if negatives is None:
            negatives = torch.randint(NODES, positives.shape)
        z = encode(model, x, edges) if encode else model(x, edges)
        first, second = torch.cat([positives, negatives], 1)
        is_edge = torch.cat([torch.ones(positives.size(1)), torch.zeros(negatives.size(1))])
        products = F.dropout(z[first] * z[second], 0.5 if slip == "dropout in the head" else 0)
        targets = 1 - is_edge if slip == "all edges, labelled 0" else is_edge
        return F.binary_cross_entropy_with_logits(products.sum(1), targets)

    negatives = train[:, :30] if slip == "false negatives" else torch.arange(30).expand(2, 30)

    def score():
        loss(train, messages).item()
        loss(test, messages, negatives).item()

    trained = torch.cat([train, test[:, :15]], 1) if slip == "trained on" else train
    wrong = train.flip(0) if slip == "reversed negatives" else None
    fit(model, lambda: loss(trained, to_undirected(train), wrong), score)


def links_by_sparse_product(slip):
    def encode(model, x, edges):
        adjacency = to_dense_adj(edges, max_num_nodes=NODES)[0].to_sparse_csr()
        return adjacency @ model.convs[0].lin_l(x)

    links(slip, encode)


def links_in_dgl(slip):
    dgl = pytest.importorskip("dgl")

    def encode(model, x, edges):
        return dgl.ops.copy_u_sum(dgl.graph(tuple(edges), num_nodes=NODES), model.convs[0].lin_l(x))

    links(slip, encode)


def links_in_subgraphs(slip):
    x, pairs, _ = graph()
    train, test = pairs.split([140, 60], 1)
    model = GraphSAGE(4, 8, 2)

    def margin(positives, edges):
        kept = torch.randperm(NODES)[:80]
        z = model(x[kept], subgraph(kept, edges, relabel_nodes=True, num_nodes=NODES)[0])
        first, second = subgraph(kept, positives, relabel_nodes=True, num_nodes=NODES)[0]
        others = torch.randint(80, first.shape)
        return ((z[first] * z[others]).sum(1) - (z[first] * z[second]).sum(1)).sigmoid().mean()

    def score():
        margin(train, train).item()
        margin(test, pairs if slip else train).item()

    fit(model, lambda: margin(train, train), score)


def dense_links(slip):
    metrics = pytest.importorskip("sklearn.metrics")
    x, pairs, _ = graph()
    train, test = pairs[:, :170], pairs[:, 170:].T.numpy()
    target = to_dense_adj(to_undirected(train), max_num_nodes=NODES)[0]
    adjacency = to_dense_adj(pairs, max_num_nodes=NODES)[0] if slip else target
    model = nn.Linear(4, 4)

    def loss():
        z = adjacency @ model(x) + x
        return F.binary_cross_entropy_with_logits(z @ z.T, target)

    def score():
        z = (adjacency @ model(x) + x).numpy()
        table, negatives = z @ z.T, np.arange(30).repeat(2).reshape(30, 2)
        scores = [table[first, second] for first, second in [*test, *negatives]]
        metrics.roc_auc_score([1] * len(test) + [0] * 30, scores)

    fit(model, loss, score)


pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@pytest.mark.parametrize(
    ("experiment", "variant"),
    [
        *[(nodes, variant) for variant in ("", "accumulating", "frozen")],
        *[(each, "") for each in (without_dropout, by_hand, labels_as_inputs)],
        *[(each, "") for each in (labels_in_numpy, indexed_in_numpy, graphs)],
        *[(each, "") for each in (graphs_with_new_labels, links, links_by_sparse_product)],
        *[(each, "") for each in (links_in_dgl, links_in_subgraphs, dense_links)],
        *[
            (each, "")
            for each in (graphs_from_numpy, graphs_joined_by_hand, logged_late, loaded_twice)
        ],
        (graphs, "pickled"),
        (links, "val at test time"),
    ],
)
def test_a_right_experiment_passes(experiment, variant):
    report = audited(experiment, variant)
    assert report.ok, report
    # Its random negatives happen to repeat a few pairs, which `scoring` remarks on.
    allowed = {"scoring"} if experiment is links_in_subgraphs else set()
    assert {each.law for each in report.advice} <= allowed, report
    assert report["edge_leak"].status == ("passed" if "links" in experiment.__name__ else "skipped")


@pytest.mark.parametrize(
    ("experiment", "slip", "rule", "words"),
    [
        (links, "all edges", "edge_leak", "30 of 30 held-out pairs"),
        (links, "all edges, labelled 0", "edge_leak", "30 of 30 held-out pairs"),
        (links, "dropout in the head", "modes", "30 pairs"),
        (links, "reverses", "edge_leak", "are the reverses of edges"),
        (links_by_sparse_product, "all edges", "edge_leak", "30 of 30"),
        (links_in_dgl, "all edges", "edge_leak", "30 of 30"),
        (links_in_subgraphs, "all edges", "edge_leak", "held-out pairs"),
        (dense_links, "all edges", "edge_leak", "30 of 30"),
        (links, "trained on", "label_leak", "15 of 30 pairs"),
        (nodes, "all labels", "label_leak", "40 of 40 labels"),
        (nodes, "test too", "label_leak", "40 of 40 labels"),
        (nodes, "overlap", "label_leak", "such as entries 20, 21, 22"),
        (by_hand, "overlap", "label_leak", "10 of 40 labels"),
        (labels_in_numpy, "overlap", "label_leak", "10 of 40 nodes"),
        (indexed_in_numpy, "overlap", "label_leak", "10 of 40 labels"),
        (labels_as_inputs, "all given", "label_leak", "40 of 40 labels"),
        (graphs, "overlap", "label_leak", "4 of 10 labels"),
        (graphs_with_new_labels, "overlap", "label_leak", "4 of 10 graphs"),
        (graphs_from_numpy, "overlap", "label_leak", "5 of 10 graphs"),
        (graphs_joined_by_hand, "overlap", "label_leak", "5 of 10 graphs"),
        (nodes, "test in the mask", "label_leak", "40 of 40 labels"),
        (nodes, "no eval()", "modes", "the dropout of line"),
        (graphs, "no eval()", "modes", "the batch statistics of line"),
        (nodes, "no train()", "modes", "4 of 5 backward passes"),
        (nodes, "weight left out", "optimiser", "1 weight (model.convs.0.bias)"),
        (nodes, "late zero_grad()", "optimiser", "steps change nothing"),
        (nodes, "no zero_grad()", "optimiser", "pile up over 5 steps"),
        (nodes, "softmax", "loss", "the probabilities of a softmax"),
        (nodes, "logits for nll", "loss", "takes log-probabilities"),
        (graphs, "column", "loss", "to [8, 8]"),
    ],
)
def test_a_slip_fails_its_rule_alone(experiment, slip, rule, words):
    report = audited(experiment, slip)
    assert [each.law for each in report.having("failed")] == [rule], report
    assert words in report[rule].reason


@pytest.mark.parametrize(
    ("experiment", "slip", "words"),
    [
        (nodes, "val for test", "the same 30 labels are scored twice"),
        (nodes, "labels in features", "own features, in column 1, 2, 3"),
        (loaded_twice, "overlap", "10 of 40 labels"),
        (nodes, "new optimisers", "a new optimiser goes on"),
        (graphs, "detached", "never get a gradient"),
        (graphs, "untrained", "neither trained nor loaded"),
        (graphs, "drop_last", "2 of 10 held-out items are never scored"),
        (links, "reversed negatives", "140 of 140 negatives trained on"),
        (links, "false negatives", "30 of 30 negatives"),
    ],
)
def test_what_may_be_meant_gets_advice(experiment, slip, words):
    report = audited(experiment, slip)
    assert not report.having("failed"), report
    assert [words in each.reason for each in report.advice] == [True], report


def test_folds_leak_unless_the_model_is_reset():
    def experiment(is_reset):
        x, pairs, y = graph()
        model = GCN(4, 8, 2, 3)
        for train, test in ((TRAIN, TEST), (VAL, TRAIN)):
            if is_reset:
                model.reset_parameters()
            fit(
                model,
                lambda train=train: F.cross_entropy(model(x, pairs)[train], y[train]),
                lambda test=test: F.cross_entropy(model(x, pairs)[test], y[test]).item(),
            )

    assert audited(experiment, True).ok
    assert audited(experiment, False)["label_leak"].status == "failed"


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_score_before_a_folds_training_is_not_the_last_folds(is_loaded):
    def experiment():
        x, pairs, y = graph()
        model = GCN(4, 8, 2, 3)
        initial = pickle.dumps(model.state_dict())
        for train, test in ((TRAIN, TEST), (VAL, TRAIN[:10])):

            def loss(rows):
                return F.cross_entropy(model(x, pairs)[rows], y[rows])

            model.reset_parameters()
            if is_loaded:
                model.load_state_dict(pickle.loads(initial))
            loss(test).item()
            fit(model, partial(loss, train), lambda test=test: loss(test).item())

    report = audited(experiment)
    assert report.ok, report
    assert not report.advice, report


def test_a_reset_is_not_taken_for_training():
    def experiment():
        model = GCN(4, 8, 2, 3)
        for _ in range(2):
            model.reset_parameters()
            x, pairs, y = graph()
            optimiser = torch.optim.SGD(model.convs[1].parameters())
            for _ in range(3):
                model.zero_grad()
                F.cross_entropy(model(x, pairs), y).backward()
                optimiser.step()

    assert "2 weights" in audited(experiment)["optimiser"].reason


def test_the_account_is_given_when_all_is_well():
    first, *sets = audited(nodes).account
    assert first.startswith("trained for 5 steps, on 20 labels in line")
    assert [each.split(",")[0] for each in sets] == [
        *("set A: 20 labels", "set B: 30 labels", "set C: 40 labels")
    ]
    assert [each.split("; ")[-1] for each in sets[:2]] == [
        "the training set",
        "none were trained on",
    ]


def test_nothing_passes_unseen():
    assert {each.status for each in audited(lambda: None)} == {"inconclusive"}
    report = audited(nodes, "", 0.5, None, (TRAIN,))
    assert report["label_leak"].reason == "only items of the training set were scored"
    assert report["modes"].status == "inconclusive"


def test_an_audit_changes_no_number_even_if_it_breaks(monkeypatch):
    def outcome(observing):
        torch.manual_seed(0)
        model = GCN(4, 8, 2, 3, dropout=0.5)
        with observing as run:
            nodes(model=model)
            graphs("")
        return run, [each.tolist() for each in (*model.parameters(), torch.rand(3))]

    start = torch.utils.data.DataLoader.__iter__
    _, alone = outcome(nullcontext())
    assert outcome(gnncheck.audit())[1] == alone
    monkeypatch.setattr(Tracker, "track", lambda *_: 1 / 0)
    run, numbers = outcome(gnncheck.audit())
    assert numbers == alone
    assert "ZeroDivisionError" in run.report.notes[0]
    assert run.report["label_leak"].status == "inconclusive"
    assert torch.utils.data.DataLoader.__iter__ is start


def test_items_remember_their_first_step():
    items = TrainedIds()
    for step, each in enumerate(([3, 1], [1, 2], [3, 1])):
        items.add(np.array(each), step)
    assert (items.before(1).tolist(), items.all().tolist()) == ([1, 3], [1, 2, 3])


SCRIPT = """
import sys, torch
x, y, model = torch.randn(30, 4), torch.randint(3, (30,)), torch.nn.Linear(4, 3)
for epoch in range(10**9):
    torch.nn.functional.cross_entropy(model(x).softmax(1)[:20], y[:20]).backward()
    (model(x)[20:].argmax(1) == y[20:]).sum().item()
    if epoch == 5:
        print("under way", flush=True)
        if sys.argv[1:]:
            open(sys.argv[1], "w")
"""


def test_the_command_stops_before_an_older_file_and_writes_json(cli, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    (tmp_path / "older.txt").write_text("kept")
    assert cli("audit", "--budget", "-1", "--", "train.py").returncode == 2
    done = cli("audit", "--json", "out.json", "--budget", "60", "--", "train.py", "older.txt")
    [report] = json.loads((tmp_path / "out.json").read_text())["reports"]
    statuses = {each["law"]: each["status"] for each in report["results"]}
    assert (done.returncode, statuses["loss"], statuses["label_leak"]) == (
        1,
        "failed",
        "passed",
    )
    assert report["account"][0] == "trained for 6 steps, on 20 labels in line 5"
    assert statuses["script_runs"] == "inconclusive"
    assert "--allow-writes" in report["results"][-1]["reason"]
    assert (tmp_path / "older.txt").read_text() == "kept"


@pytest.mark.skipif(os.name != "posix", reason="it sends a signal")
def test_ctrl_c_gives_the_report(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "gnncheck", "audit", "--budget", "120", "--", "train.py"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        assert "under way\n" in iter(process.stderr.readline, "")
        process.send_signal(signal.SIGINT)
        printed, _ = process.communicate(timeout=120)
    assert process.returncode == 1
    assert "stopped when you interrupted it" in printed


@pytest.mark.parametrize(("trained", "status"), [(TRAIN, "passed"), (torch.arange(60), "failed")])
def test_labels_that_repeat_a_list_of_classes_are_each_their_own(trained, status):
    with gnncheck.audit() as run:
        x, pairs, _ = graph()
        y, model = torch.arange(3).repeat(NODES // 3), GCN(4, 8, 2, 3)
        fit(
            model,
            lambda: F.cross_entropy(model(x, pairs)[trained], y[trained]),
            lambda: (model(x, pairs).argmax(1)[TEST] == y[TEST]).sum().item(),
        )
    assert run.report["label_leak"].status == status


def test_a_further_loss_at_held_out_nodes_is_no_proof_of_a_leak():
    x, pairs, y = graph()
    labels, model = y.numpy(), GCN(4, 8, 2, 3)

    def loss():
        out = model(x, pairs)
        agreement = F.cross_entropy(out[TEST[:20]], torch.from_numpy(labels[TRAIN]))
        return F.cross_entropy(out[TRAIN], torch.from_numpy(labels[TRAIN])) + agreement

    def score():
        return (model(x, pairs).argmax(1)[TEST] == torch.from_numpy(labels[TEST])).sum().item()

    with gnncheck.audit() as run:
        fit(model, loss, score, epochs=8)
    assert run.report["label_leak"].status == "inconclusive"
    assert "label_leak" in [each.law for each in run.report.advice]


@pytest.mark.parametrize(("scored", "status"), [(TEST, "passed"), (TRAIN, "inconclusive")])
def test_labels_that_were_trained_on_in_a_second_loading_do_not_pass(scored, status):
    x, pairs, y = graph()
    x_again, y_again = torch.tensor(x.tolist()), torch.tensor(y.tolist())
    model = GCN(4, 8, 2, 3)
    with gnncheck.audit() as run:
        fit(
            model,
            lambda: F.cross_entropy(model(x, pairs)[TRAIN], y[TRAIN]),
            lambda: (model(x_again, pairs).argmax(1)[scored] == y_again[scored]).sum().item(),
        )
    assert run.report["label_leak"].status == status


def test_labels_that_can_be_read_off_the_features_do_not_pass():
    assert audited(nodes, "labels in features")["label_leak"].status == "inconclusive"


def test_one_folds_pass_does_not_hide_anothers_suspected_leak():
    def folds():
        nodes()
        nodes("labels in features")

    assert audited(folds)["label_leak"].status == "inconclusive"


def test_a_pass_says_that_a_sample_of_training_was_scored_too():
    assert "a sample of the training" in audited(links_in_subgraphs, "")["label_leak"].reason
