"""Where a run cannot show whether there is a leak, an audit neither passes nor fails it."""

from itertools import islice

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torch_geometric.nn import GraphSAGE

from audits import audited, fit


def beside_a_validation_set(scored):
    """It trains on 140 rows, and scores 30 others and whichever of the 140 are named."""
    x, y, model = torch.randn(170, 4), torch.randint(3, (170,)), nn.Linear(4, 3)
    loader = DataLoader(TensorDataset(x[:140], y[:140]), 35, shuffle=True)

    def batches():
        if scored == "first training batch":
            return islice(loader, 1)
        if scored == "fixed, with a batch dropped":
            return DataLoader(TensorDataset(x[:30], y[:30]), 12, shuffle=True, drop_last=True)
        rows = torch.randperm(140)[:30] if scored == "drawn afresh" else torch.arange(30)
        return [(x[rows], y[rows])]

    def losses():
        for inputs, labels in loader:
            yield F.cross_entropy(model(inputs), labels)
        with torch.no_grad():
            F.cross_entropy(model(x[140:]), y[140:]).item()
            for inputs, labels in batches():
                F.cross_entropy(model(inputs), labels).item()

    fit(model, losses, epochs=2)


@pytest.mark.parametrize("scored", ["fixed", "fixed, with a batch dropped"])
def test_a_test_set_that_is_all_trained_on_does_not_pass(scored):
    report = audited(beside_a_validation_set, scored)
    assert report["label_leak"].status == "inconclusive", report
    assert "unless it is a sample of training" in report.advice[0].reason


@pytest.mark.parametrize("scored", ["drawn afresh", "first training batch"])
def test_what_is_shown_to_be_a_sample_of_training_passes(scored):
    report = audited(beside_a_validation_set, scored)
    assert report["label_leak"].status == "passed", report
    assert not report.advice, report


@pytest.mark.parametrize("batch_size", [32, 128])
def test_duplicates_are_no_sign_of_a_leak_if_the_training_set_cannot_be_counted(batch_size):
    def experiment():
        kinds, model = torch.randn(100, 3, 4).numpy(), nn.Linear(4, 2)
        graphs = torch.randint(100, (340,)).numpy()

        def loss(places):
            x = torch.cat([torch.tensor(kinds[graphs[each]]) for each in places])
            out = model(x.view(len(places), 3, 4).sum(1))
            return F.cross_entropy(out, torch.tensor(places % 2))

        fit(model, lambda: [loss(torch.randperm(300)[:batch_size].numpy())], epochs=12)
        loss(np.arange(300, 340)).item()

    report = audited(experiment)
    assert report["label_leak"].status == "inconclusive", report
    assert "size of the training set was not seen" in report["label_leak"].reason
    assert not report.advice, report


def links_over_time(repeats, slip):
    x, pairs = torch.randn(60, 4), torch.combinations(torch.arange(60))
    pairs = pairs[torch.randperm(len(pairs))[:130]].T
    train = torch.tensor(torch.cat([pairs[:, :100], pairs[:, :repeats]], 1).tolist())
    test = pairs[:, 85:] if "trained on" in slip else pairs[:, 100:]
    model = GraphSAGE(4, 4, 1)

    def scores(scored, edges):
        z = model(x, edges)
        return (z[scored[0]] * z[scored[1]]).sum(1).sigmoid().mean()

    def losses():
        edges = pairs if slip == "edges in training" else train
        for batch in torch.randperm(train.size(1)).split(20):
            negatives = torch.randint(60, (2, len(batch)))
            yield scores(negatives, edges) - scores(train[:, batch], edges)

    fit(model, losses, epochs=2)
    with torch.no_grad():
        scores(test, pairs if "edges in scoring" in slip else train).item()


@pytest.mark.parametrize(("repeats", "status"), [(0, "failed"), (20, "inconclusive")])
@pytest.mark.parametrize(
    ("slip", "rule"),
    [
        ("trained on", "label_leak"),
        ("edges in scoring", "edge_leak"),
        ("edges in training", "edge_leak"),
    ],
)
def test_links_that_repeat_across_batches_leave_a_leak_in_doubt(repeats, status, slip, rule):
    report = audited(links_over_time, repeats, slip)
    assert report[rule].status == status, report


@pytest.mark.parametrize("are_all_edges", [False, True])
def test_repeated_links_do_not_excuse_the_other_test_pairs_as_edges(are_all_edges):
    slip = "trained on, edges in scoring" if are_all_edges else "trained on"
    report = audited(links_over_time, 20, slip)
    assert report["edge_leak"].status == "inconclusive", report
    assert ("edge_leak" in [each.law for each in report.advice]) == are_all_edges, report


def test_embeddings_and_labels_that_only_leave_torch_are_no_evidence():
    def experiment():
        x, y, model = torch.randn(40, 4), torch.randint(3, (40,)), nn.Linear(4, 4)
        fit(model, lambda: [model(x).square().mean()])
        np.linalg.lstsq(model(x).detach().numpy(), y.numpy(), rcond=None)

    result = audited(experiment)["label_leak"]
    assert result.status == "inconclusive"
    assert "a classifier that was not followed" in result.reason
