"""An audit of scripts whose labels, splits and scores go through NumPy and scikit-learn.

Each experiment takes the rows that it trains on, and scores the rows ``TEST``.
"""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCN, GIN, GraphSAGE, global_add_pool

from audits import audited, fit

metrics = pytest.importorskip("sklearn.metrics")
linear_model = pytest.importorskip("sklearn.linear_model")

NODES = 90
TRAIN, LEAKY, TEST = np.arange(50), np.arange(70), np.arange(50, NODES)


def graph():
    """Features and edges in torch, and labels in NumPy."""
    labels = np.random.default_rng(0).integers(3, size=NODES)
    return torch.randn(NODES, 4), torch.randint(NODES, (2, 200)), labels


def outputs_for_all_nodes(train, make_model=GCN):
    x, edges, y = graph()
    model = make_model(4, 8, 1, 3)
    fit(model, lambda: [F.cross_entropy(model(x, edges)[train], torch.LongTensor(y[train]))])
    return model(x, edges).detach(), y


def rows_picked_in_torch(train):
    out, y = outputs_for_all_nodes(train, GraphSAGE)
    metrics.f1_score(y[TEST], out[TEST].cpu().numpy().argmax(1), average="micro")


def mean_of_matches(train):
    out, y = outputs_for_all_nodes(train)
    predicted = out.cpu().numpy().argmax(1)
    (predicted[TEST] == y[TEST]).mean()


def sum_of_masked_matches(train):
    out, y = outputs_for_all_nodes(train, GraphSAGE)
    masks = {"test": np.arange(NODES) >= 50}
    is_right = out.argmax(1).numpy() == y
    np.sum(is_right[masks["test"]])


def split_in_an_attribute(train):
    out, y = outputs_for_all_nodes(train)
    split = SimpleNamespace(test=np.arange(89, 49, -1))
    metrics.accuracy_score(y[split.test], out.numpy()[split.test].argmax(1))


def softmax_in_numpy(train):
    out, y = outputs_for_all_nodes(train)
    exponentials = np.exp(out.numpy())
    probabilities = exponentials / exponentials.sum(1, keepdims=True)
    metrics.roc_auc_score(y[TEST], probabilities[TEST], multi_class="ovr")


def features_sampled_in_numpy(train):
    x, _, y = graph()
    x, model = x.numpy(), nn.Linear(4, 3)

    def losses():
        for rows in np.random.default_rng(0).permutation(train).reshape(-1, 10):
            yield F.cross_entropy(model(torch.tensor(x[rows])), torch.tensor(y[rows]))

    fit(model, losses, epochs=2)
    with torch.no_grad():
        predicted = model(torch.tensor(x[TEST])).argmax(1).numpy()
    metrics.accuracy_score(y[TEST], predicted)


def batches_of_nodes(train):
    x, edges, y = graph()
    model = GCN(4, 8, 1, 3)
    fit(model, lambda: [F.cross_entropy(model(x, edges)[train], torch.tensor(y[train]))])
    with torch.no_grad():
        batches = [model(x, edges)[rows] for rows in TEST.reshape(-1, 10)]
    metrics.accuracy_score(y[TEST], torch.cat(batches).numpy().argmax(1))


def classify_graphs(train):
    """A function that gives the predictions of a trained model, and the test set."""
    graphs = [
        Data(torch.randn(5, 4), torch.randint(5, (2, 8)), y=torch.tensor([number % 3]))
        for number in range(NODES)
    ]
    model, loader = GIN(4, 8, 1, 3), DataLoader([graphs[each] for each in train], 25)

    def predict(batch):
        return global_add_pool(model(batch.x, batch.edge_index), batch.batch)

    fit(model, lambda: (F.cross_entropy(predict(batch), batch.y) for batch in loader), epochs=2)
    return torch.no_grad()(predict), DataLoader([graphs[each] for each in TEST], 16)


def batches_joined_in_numpy(train):
    predict, loader = classify_graphs(train)
    batches = [(batch.y.numpy(), predict(batch).numpy()) for batch in loader]
    y, out = (np.concatenate(each) for each in zip(*batches, strict=True))
    (out.argmax(1) == y).mean()


def labels_that_never_leave_numpy(train):
    predict, loader = classify_graphs(train)
    predicted = [each for batch in loader for each in predict(batch).argmax(1).tolist()]
    metrics.accuracy_score(TEST % 3, predicted)


def batches_made_by_hand(train):
    """Graphs are kept in NumPy, and are pooled by a product with a sparse matrix."""
    rng, model = np.random.default_rng(0), nn.Linear(4, 3)
    features = rng.random((NODES, 5, 4), "f")

    def predict(places):
        x = torch.cat([torch.tensor(features[each]) for each in places])
        pool = torch.eye(len(places)).repeat_interleave(5, 1).to_sparse()
        return torch.spmm(pool, model(x))

    def losses():
        for places in rng.permutation(train).reshape(-1, 10):
            yield F.cross_entropy(predict(places), torch.LongTensor(places % 3))

    fit(model, losses, epochs=2)
    out = torch.cat([predict(places).detach() for places in TEST.reshape(-1, 10)])
    out.argmax(1).eq(torch.LongTensor(TEST % 3)).sum().item()


def embeddings():
    """Those of an encoder that was trained without labels, and the labels as a tensor."""
    x, edges, y = graph()
    model = GCN(4, 8, 1)
    fit(model, lambda: [model(x, edges).square().mean()])
    return model(x, edges).detach(), torch.tensor(y)


def classifier_on_picked_rows(train):
    z, y = embeddings()
    classifier = linear_model.LogisticRegression().fit(z[train].numpy(), y[train].numpy())
    classifier.score(z[TEST].numpy(), y[TEST].numpy())


def classifier_on_tensors(train):
    z, y = embeddings()
    linear_model.LogisticRegression().fit(z[train], y[train]).score(z[TEST], y[TEST])


def classifier_on_rows_picked_in_numpy(train):
    z, y = (each.numpy() for each in embeddings())
    classifier = linear_model.LogisticRegression().fit(z[train], y[train])
    metrics.accuracy_score(y[TEST], classifier.predict(z[TEST]))


EXPERIMENTS = [
    *(rows_picked_in_torch, mean_of_matches, sum_of_masked_matches, split_in_an_attribute),
    *(softmax_in_numpy, features_sampled_in_numpy, batches_of_nodes, batches_joined_in_numpy),
    *(labels_that_never_leave_numpy, batches_made_by_hand, classifier_on_picked_rows),
    *(classifier_on_tensors, classifier_on_rows_picked_in_numpy),
]


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_a_right_experiment_passes(experiment):
    report = audited(experiment, TRAIN)
    assert report["label_leak"].status == "passed", report
    assert not report.having("failed"), report
    assert not report.advice, report
    assert len(report.account) == 2, "only the test set was scored"


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_an_overlap_is_found(experiment):
    report = audited(experiment, LEAKY)
    assert report["label_leak"].status != "passed", report
    findings = [each.reason for each in (*report, *report.advice) if each.law == "label_leak"]
    assert any("20 of 40" in each for each in findings), report


def test_each_classifier_has_its_own_training_set():
    def folds():
        z, y = embeddings()
        for train, test in ((TRAIN, TEST), (TEST, TRAIN)):
            arrays = [each.numpy() for each in (z[train], y[train], z[test], y[test])]
            linear_model.LogisticRegression().fit(*arrays[:2]).score(*arrays[2:])

    report = audited(folds)
    assert report["label_leak"].status == "passed", report
    assert not report.advice, report


def test_a_classifier_that_scores_only_its_training_set_does_not_pass():
    report = audited(classifier_on_picked_rows, TEST)
    assert report["label_leak"].status == "inconclusive", report


def test_scoring_each_training_batch_again_is_no_leak():
    def experiment():
        x, edges, y = graph()
        model = GCN(4, 8, 1, 3)

        def losses():
            for rows in TRAIN.reshape(2, -1):
                yield F.cross_entropy(model(x, edges)[rows], torch.tensor(y[rows]))
                with torch.no_grad():
                    metrics.accuracy_score(y[rows], model(x, edges)[rows].argmax(1).numpy())

        fit(model, losses)

    assert audited(experiment)["label_leak"].reason == "only items of the training set were scored"
