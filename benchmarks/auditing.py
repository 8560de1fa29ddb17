"""A script's processor time and peak memory under an audit, against its own.

Each run has a process of its own. Time is that of training and scoring alone, without the imports,
which would flatter the audit. Memory is the peak of the whole process. ``--small`` leaves out the
graphs of a million edges.
"""

import gc
import json
import pickle
import resource
import sys
import time
from contextlib import nullcontext

from measuring import python

#: Nodes, edges, features and epochs.
SIZES = {"Cora": (2708, 10_556, 1433, 60), "1M edges": (100_000, 1_000_000, 32, 4)}


def graph(nodes, edges, features):
    import torch

    half = torch.randint(nodes, (2, edges // 2))
    return torch.rand(nodes, features), half, torch.randint(7, (nodes,))


def node_task(nodes, edges, features):
    import torch
    from torch_geometric.nn import GCN

    x, half, y = graph(nodes, edges, features)
    edge_index, part = torch.cat([half, half.flip(0)], 1), torch.randint(3, (nodes,))
    masks, model = [part == each for each in range(3)], GCN(features, 16, 2, 7, dropout=0.5)

    def losses():
        yield torch.nn.functional.cross_entropy(model(x, edge_index)[masks[0]], y[masks[0]])

    def score():
        predicted = model(x, edge_index).argmax(1)
        return [int((predicted[mask] == y[mask]).sum()) for mask in masks]

    return model, losses, score


def link_task(nodes, edges, features):
    import torch
    from torch_geometric.nn import GCN

    x, train, _ = graph(nodes, edges, features)
    edge_index, model = torch.cat([train, train.flip(0)], 1), GCN(features, 32, 2)
    test = torch.randint(nodes, (2, edges // 10))

    def scores(pairs):
        z = model(x, edge_index)
        return (z[pairs[0]] * z[pairs[1]]).sum(1)

    def losses():
        pairs = torch.cat([train, torch.randint(nodes, train.shape)], 1)
        is_edge = torch.cat([torch.ones(train.size(1)), torch.zeros(train.size(1))])
        yield torch.nn.functional.binary_cross_entropy_with_logits(scores(pairs), is_edge)

    return model, losses, lambda: scores(test).numpy()


def graph_task(nodes, edges, features):
    """As many nodes, in graphs of 20 and batches of 32."""
    import torch
    from torch_geometric.data import Data, InMemoryDataset
    from torch_geometric.loader import DataLoader
    from torch_geometric.nn import GIN, global_add_pool

    count = nodes // 20
    members = [
        Data(torch.rand(20, 16), torch.randint(20, (2, edges // count)), y=torch.randint(2, (1,)))
        for _ in range(count)
    ]
    graphs = InMemoryDataset()
    graphs.data, graphs.slices = pickle.loads(
        pickle.dumps(graphs.collate(members))
    )  # As from a file.
    train, test = graphs[count // 5 :], graphs[: count // 5]
    model = GIN(16, 64, 3, 2)

    def logits(batch):
        return global_add_pool(model(batch.x, batch.edge_index), batch.batch)

    def losses():
        for batch in DataLoader(train, 32, shuffle=True):
            yield torch.nn.functional.cross_entropy(logits(batch), batch.y)

    def score():
        batches = DataLoader(test, 32)
        return sum(int((logits(batch).argmax(1) == batch.y).sum()) for batch in batches)

    return model, losses, score


TASKS = {"nodes": node_task, "links": link_task, "graphs": graph_task}


def train(task, size, epochs, after_epoch=lambda epoch: None):
    import torch

    torch.manual_seed(0)
    model, losses, score = TASKS[task](*SIZES[size][:3])
    optimiser = torch.optim.Adam(model.parameters())
    for epoch in range(epochs):
        model.train()
        for loss in losses():
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            loss.item()
        model.eval()
        with torch.no_grad():
            score()
        after_epoch(epoch)


def measure(size, is_audited):
    """In a child: the seconds of each task, and the peak of memory so far."""
    import torch

    import gnncheck

    torch.set_num_threads(1)
    found = {}
    for task in ("graphs", "nodes", "links"):  # From the least memory to the most.
        with gnncheck.audit() if is_audited else nullcontext():
            train(task, "Cora", 1)  # This does the imports.
        observing = gnncheck.audit() if is_audited else nullcontext()
        start = time.process_time()
        with observing as run:
            train(task, size, SIZES[size][3])
        seconds = time.process_time() - start
        assert not is_audited or run.report.ok, run.report
        found[task] = seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return found


def growth():
    """In a child: the process's megabytes after epochs 100 and 400 of each task."""
    import psutil

    import gnncheck

    found = {task: [] for task in TASKS}
    for task, sizes in found.items():

        def note(epoch, sizes=sizes):
            if epoch + 1 in (100, 400):
                gc.collect()
                sizes.append(psutil.Process().memory_info().rss / 2**20)

        with gnncheck.audit():
            train(task, "Cora", 400, note)
    return found


def main():
    for size in list(SIZES)[: 1 if "--small" in sys.argv else None]:
        own, audited = (json.loads(python(__file__, "child", size, way)[1]) for way in ("", "on"))
        for task, (seconds, memory) in own.items():
            slower, larger = audited[task][0] / seconds, audited[task][1] / memory
            print(
                f"{task}, {size}: {seconds:.1f} s alone; time × {slower:.2f}, memory × {larger:.2f}"
            )
    if "--small" not in sys.argv:
        for task, (early, late) in json.loads(python(__file__, "growth")[1]).items():
            print(f"{task}: {early:.0f} MB after 100 epochs, {late:.0f} MB after 400")


if __name__ == "__main__":
    if sys.argv[1:2] == ["child"]:
        print(json.dumps(measure(sys.argv[2], bool(sys.argv[3]))))
    elif sys.argv[1:2] == ["growth"]:
        print(json.dumps(growth()))
    else:
        main()
