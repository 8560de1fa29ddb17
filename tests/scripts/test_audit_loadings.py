"""An audit of scripts whose training and test sets come from separate arrays.

Each experiment takes the places, in one data set, of the items that it trains on and scores. It
then loads the two sets separately, so that only their contents can show an overlap.
"""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCN, GIN, GraphSAGE, global_add_pool

from audits import audited, fit
from gnncheck.scripts.auditing.evidence.rescaling import repeats_after_rescaling
from gnncheck.scripts.auditing.tracking.arrays import hash_rows
from gnncheck.scripts.auditing.tracking.features import summarised

TRAIN, TEST = range(40), range(40, 60)


def load_graph(number, features="random"):
    rng = np.random.default_rng(number)
    nodes = rng.integers(8, 12)
    x = rng.random((nodes, 3), "f") if features == "random" else np.ones((nodes, 3), "f")
    edges = torch.tensor(rng.integers(nodes, size=(2, 24)))
    return Data(torch.tensor(x), edges, y=torch.tensor([number % 2]))


def classify_graphs(train_batches, test_batches, noise=0.0):
    model = GIN(3, 4, 1, 2)

    def predict(batch, noise=0.0):
        x = batch.x + noise * torch.randn_like(batch.x) if noise else batch.x
        return global_add_pool(model(x, batch.edge_index), batch.batch)

    fit(
        model,
        lambda: (F.cross_entropy(predict(each, noise), each.y) for each in train_batches),
        epochs=2,
    )
    with torch.no_grad():
        classes = torch.cat([predict(batch).argmax(1) for batch in test_batches])
    (classes == torch.cat([batch.y for batch in test_batches])).sum().item()


def lists_of_graphs(train, test, features="random", noise=0.0):
    train, test = ([load_graph(each, features) for each in part] for part in (train, test))
    classify_graphs(DataLoader(train, 16, shuffle=True), list(DataLoader(test, 8)), noise)


def graphs_without_features(train, test):
    lists_of_graphs(train, test, features="ones")


def graphs_with_noise_in_training(train, test):
    lists_of_graphs(train, test, noise=0.1)


def two_dataset_objects(train, test):
    def load(places):
        dataset = InMemoryDataset()
        data, dataset.slices = dataset.collate([load_graph(each) for each in places])
        dataset.data = data.apply(lambda array: torch.tensor(array.tolist()))
        return dataset

    classify_graphs(DataLoader(load(train), 16, shuffle=True), list(DataLoader(load(test), 8)))


def batches_made_elsewhere(train, test):
    """As from a loader's workers, whose collation is not seen."""

    def load(places):
        batch = Batch.from_data_list([load_graph(each) for each in places])
        return [batch.apply(lambda array: torch.tensor(array.tolist()))]

    classify_graphs(load(train), load(test))


def nodes_of_a_shuffled_copy(train, test, make_model=GCN):
    rng, model = np.random.default_rng(0), make_model(3, 4, 2, 2, dropout=0.5)
    x, y, edges = rng.random((60, 3), "f"), rng.integers(2, size=60), rng.integers(60, size=(2, 99))

    def load(order, places):
        new_place = np.argsort(order)
        arrays = (x[order], new_place[edges], y[order], new_place[list(places)])
        return [torch.tensor(each) for each in arrays]

    def loss(x, edges, y, rows):
        return F.cross_entropy(model(F.dropout(x, 0.5, model.training), edges)[rows], y[rows])

    first, second = load(np.arange(60), train), load(rng.permutation(60), test)
    fit(model, lambda: [loss(*first)])
    loss(*second).item()


def nodes_that_are_averaged_first(train, test):
    nodes_of_a_shuffled_copy(train, test, GraphSAGE)


def nodes_of_several_graphs(train, test):
    """As in PPI, the same few rows of features occur in every graph."""
    model = GCN(3, 4, 2, 2)

    def load(places):
        graphs = [load_graph(each) for each in places]
        for graph in graphs:
            graph.x, graph.y = graph.x.round(), graph.x[:, :2].round()
        return DataLoader(graphs, 20)

    def loss(batch):
        return F.binary_cross_entropy_with_logits(model(batch.x, batch.edge_index), batch.y)

    batches = load(train)
    fit(model, lambda: map(loss, batches), epochs=2)
    for batch in load(test):
        loss(batch).item()


def graphs_in_dgl(train, test):
    """The features are computed for each batch, so only the pooling tells its graphs apart."""
    dgl = pytest.importorskip("dgl")
    model = dgl.nn.GraphConv(1, 2, allow_zero_in_degree=True)

    def load(places):
        graphs = [load_graph(each) for each in places]
        batch = dgl.batch([dgl.graph(tuple(each.edge_index)) for each in graphs])
        return batch, torch.cat([each.y for each in graphs])

    def loss(batch, y):
        batch.ndata["h"] = model(batch, batch.in_degrees().view(-1, 1).float())
        return F.cross_entropy(dgl.mean_nodes(batch, "h"), y)

    first = load(train)
    fit(model, lambda: [loss(*first)], epochs=2)
    loss(*load(test)).item()


def nodes_with_learned_embeddings(train, test):
    """There are no features, and each split has its own array of labels."""
    table, layer = nn.Embedding(60, 3), GCN(3, 4, 1, 2)
    edges = torch.randint(60, (2, 99))
    y_train, y_test = (torch.tensor(part) % 2 for part in (train, test))

    def loss(rows, y):
        return F.cross_entropy(layer(table.weight, edges)[rows], y)

    fit(nn.ModuleList([table, layer]), lambda: [loss(train, y_train)])
    loss(test, y_test).item()


def ratings(train, test):
    rng, model = np.random.default_rng(0), GraphSAGE(3, 4, 1)
    pairs = torch.combinations(torch.arange(30)).numpy()[rng.permutation(435)[:60]]
    x, stars = torch.randn(30, 3), rng.random(60, "f")
    first, second = (
        (torch.tensor(pairs[list(part)].T), torch.tensor(stars[list(part)]))
        for part in (train, test)
    )

    def loss(pairs, stars):
        z = model(x, first[0])
        return F.mse_loss((z[pairs[0]] * z[pairs[1]]).sum(1), stars)

    fit(model, lambda: [loss(*first)])
    loss(*second).item()


EXPERIMENTS = [
    *(lists_of_graphs, graphs_without_features, graphs_with_noise_in_training),
    *(two_dataset_objects, batches_made_elsewhere, nodes_of_a_shuffled_copy),
    *(nodes_that_are_averaged_first, nodes_of_several_graphs, ratings),
    *(graphs_in_dgl, nodes_with_learned_embeddings),
]


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_separate_sets_pass(experiment):
    report = audited(experiment, TRAIN, TEST)
    assert report.ok, report
    assert not report.advice, report


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_an_overlap_fails_or_gets_advice(experiment):
    report = audited(experiment, TRAIN, range(30, 50))
    assert report["label_leak"].status != "passed", report
    findings = [*report.having("failed"), *report.advice]
    assert "label_leak" in [each.law for each in findings], report


def test_two_sets_with_the_same_balanced_labels_pass():
    assert audited(two_dataset_objects, TRAIN, range(40, 80)).ok


def test_a_few_duplicates_pass_and_are_counted():
    report = audited(lists_of_graphs, TRAIN, [0, *TEST])
    assert report.ok, report
    assert not report.advice, report
    assert "1 of 21 graphs" in report["label_leak"].reason


def test_more_duplicates_are_no_pass_and_no_failure():
    report = audited(lists_of_graphs, TRAIN, [0, 1, 2, 3, 4, *TEST])
    assert report["label_leak"].status == "inconclusive"
    assert "5 of 25 graphs" in report.advice[0].reason


def test_a_data_set_that_is_full_of_duplicates_does_not_fail():
    report = audited(lists_of_graphs, [0, 1, 2, 3, 4] * 8, [0, 1, 2, 50, 51] * 4)
    assert report["label_leak"].status == "inconclusive"
    assert not report.having("failed"), report


def test_equal_arrays_of_labels_show_a_copy_whose_features_were_rescaled():
    model, x, y = nn.Linear(3, 2), torch.randn(60, 3), torch.randint(2, (60,))
    x_again, y_again = torch.tensor((2 * x).tolist()), torch.tensor(y.tolist())

    def experiment():
        fit(model, lambda: [F.cross_entropy(model(x[:40]), y[:40])])
        F.cross_entropy(model(x_again[30:]), y_again[30:]).item()

    report = audited(experiment)
    assert report["label_leak"].status == "inconclusive"
    assert "10 of 30 labels" in report.advice[0].reason


def standardised(x):
    return (x - x.mean(0)) / x.std(0)


def normalised(x):
    return x / x.sum(1, keepdims=True)


@pytest.mark.parametrize("scaled", [standardised, normalised])
@pytest.mark.parametrize("are_words", [False, True])
def test_rows_that_are_scaled_in_two_ways_pass_only_if_they_differ(scaled, are_words):
    rng = np.random.default_rng(0)
    x = (rng.random((70, 30)) < 0.3).astype("f") if are_words else rng.random((70, 4), "f")
    y = rng.integers(2, size=70)

    def experiment(test):
        model = nn.Linear(x.shape[1], 2)
        train_x, train_y = torch.tensor(x[TRAIN]), torch.tensor(y[TRAIN])
        fit(model, lambda: [F.cross_entropy(model(train_x), train_y)], epochs=2)
        F.cross_entropy(model(torch.tensor(scaled(x[test]))), torch.tensor(y[test])).item()

    assert audited(experiment, range(40, 70))["label_leak"].status == "passed"
    report = audited(experiment, range(25, 55))
    assert report["label_leak"].status == "inconclusive"
    assert "15 of 30 labels" in report.advice[0].reason


def test_edges_show_the_same_graphs_whatever_is_done_to_their_features():
    def experiment(test):
        graphs = [load_graph(each).apply(torch.log1p, "x") for each in test]
        classify_graphs(DataLoader(list(map(load_graph, TRAIN)), 20), list(DataLoader(graphs, 20)))

    assert audited(experiment, TEST).ok
    report = audited(experiment, range(30, 50))
    assert report["label_leak"].status == "inconclusive"
    assert "10 of 20 graphs" in report.advice[0].reason


def test_the_least_of_some_real_numbers_is_no_zero():
    """Which row has it depends on the batch, so it would make up differences between items."""
    rows = torch.tensor([[0.5, -1.0], [0.7, -1.0], [0.9, 2.0]])
    first, second, third = summarised(rows, origin=None).zero_hashes
    assert first == second != third


def test_crowded_rows_are_not_taken_for_rescaled_copies():
    angles = np.random.default_rng(0).random(4100)
    rows = np.stack([np.sin(angles), np.cos(angles)], axis=1)
    assert repeats_after_rescaling(rows[:4000], rows[4000:], training_size=4000) is None


def test_two_lists_of_graphs_that_one_line_scores_get_no_advice():
    model = GIN(3, 4, 1, 2)
    train, test = ([load_graph(each) for each in part] for part in (range(8), range(8, 16)))

    def loss(graph):
        return F.cross_entropy(model(graph.x, graph.edge_index).mean(0, keepdim=True), graph.y)

    def experiment():
        fit(model, lambda: map(loss, train), epochs=1)
        for graphs in (train, test):
            sum(loss(each).item() for each in graphs)

    assert not audited(experiment).advice


def test_a_new_snapshot_of_the_same_graph_passes():
    model, edges = GCN(3, 4, 1, 1), torch.randint(30, (2, 99))
    signals = np.random.default_rng(0).random((4, 30, 4), "f")

    def loss(time):
        x, y = torch.tensor(signals[time, :, :3]), torch.tensor(signals[time, :, 3:])
        return F.mse_loss(model(x, edges), y)

    def experiment():
        fit(model, lambda: map(loss, range(3)), epochs=2)
        loss(3).item()

    assert audited(experiment)["label_leak"].status == "passed"


def test_inputs_that_never_come_again_are_no_evidence():
    model = nn.Linear(3, 2)
    (x, y), (test_x, test_y) = ((torch.randn(30, 3), torch.randint(2, (30,))) for _ in range(2))

    def experiment():
        fit(model, lambda: [F.cross_entropy(model(x + torch.randn(30, 3)), y)])
        F.cross_entropy(model(test_x), test_y).item()

    assert audited(experiment)["label_leak"].status == "inconclusive"


def test_a_sorted_data_sets_labels_are_not_taken_for_a_contrasts():
    model = nn.Linear(3, 1)

    def losses(places):
        rows = [(load_graph(each).x[0], torch.tensor([float(each < 20)])) for each in places]
        batches = list(torch.utils.data.DataLoader(rows, 20))
        return lambda: (F.binary_cross_entropy_with_logits(model(x), y) for x, y in batches)

    def experiment():
        fit(model, losses(TRAIN), epochs=2)
        next(losses(range(30, 50))()).item()

    assert audited(experiment)["label_leak"].status == "failed"


def test_a_rows_hash_depends_only_on_its_values():
    rows = torch.tensor([[1, 0, 2], [0, 1, 2], [1, 0, 2]])
    first, second, third = hash_rows(rows)
    assert first == third != second
    for same in (rows.double(), rows.to_sparse(), F.pad(rows, (0, 4))):
        assert hash_rows(same).tolist() == [first, second, third]
