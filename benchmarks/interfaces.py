"""Each feature through Python, pytest and the command line, on a small and a large input.

No other benchmark or test uses these models and graphs. Python is timed after its imports, and the
other two from a cold start. Each peer goes through the same interface. Times are processor times.

python benchmarks/interfaces.py [FEATURE...]
"""

import json
import random
import runpy
import sys
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import networkx as nx
import torch
from torch_geometric import nn as gnn
from torch_geometric.data import Data

import gnncheck
import measuring
from gnncheck.properties.claims import all_claims, run_claim
from measuring import processor_timed as timed
from peers import permutation_test

python = partial(measuring.python, clock=timed)
HERE = Path(__file__).resolve().parent
MODELS = {
    "small": ("TAGConv(6, 12)", 6),
    "large": ("GraphSAGE(64, 256, 5, jk='cat')", 64),
}
PEER = f"""
import sys
sys.path.insert(0, {str(HERE)!r})
from torch_geometric.nn import GraphSAGE, TAGConv
from peers import permutation_test
def test(): permutation_test({{}}.eval(), {{}})
if __name__ == "__main__": test()
"""
OURS = """
from torch_geometric.nn import GraphSAGE, TAGConv
import gnncheck
@gnncheck.parametrize({})
def test(case): case.run()
"""
TRAINING = """
import torch
from torch_geometric.nn import GAT
torch.manual_seed(0)
nodes, epochs = {}
x, y = torch.randn(nodes, 32), torch.randint(5, (nodes,))
edge_index, train = torch.randint(nodes, (2, 8 * nodes)), torch.rand(nodes) < 0.6
model = GAT(32, 32, 2, 5, heads=2, dropout=0.2)
optimizer = torch.optim.Adam(model.parameters())
for epoch in range(epochs):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model.train()(x, edge_index)[train], y[train]).backward()
    optimizer.step()
    with torch.no_grad():
        accuracy = (model.eval()(x, edge_index).argmax(1) == y)[~train].float().mean().item()
"""
#: Nodes and epochs.
TRAININGS = {"small": (200, 30), "large": (20_000, 10)}
HASHES = """
import collections, sys, networkx as nx
collections.Counter(map(nx.weisfeiler_lehman_graph_hash, nx.read_graph6(sys.argv[1])))
"""


def row(feature, size, interface, ours, peer, verdict=""):
    print(
        f"{feature:<14}{size:<7}{interface:<14}{ours:7.2f} s  peer {peer:7.2f} s  "
        f"{peer / ours:6.2f}x  {verdict}",
        flush=True,
    )


def check(folder):
    print("Peer: one hand-written permutation test, against gnncheck's default laws")
    for size, (code, width) in MODELS.items():
        model = eval(code, vars(gnn)).eval()
        gnncheck.check(model, laws=["finite"])  # Loads what the first check would.
        ours, report = timed(gnncheck.check, model)
        peer = min(timed(permutation_test, model, width)[0] for _ in range(2))
        row("check", size, "Python", ours, peer, f"false alarms {len(report.having('failed'))}")
        (folder / "test_peer.py").write_text(PEER.format(code, width))
        (folder / "test_ours.py").write_text(OURS.format(code))
        times = [python("-m", "pytest", f"test_{n}.py", cwd=folder)[0] for n in ("ours", "peer")]
        row("check", size, "pytest", *times)
        ours, _ = python("-m", "gnncheck", "check", f"torch_geometric.nn:{code}", cwd=folder)
        row("check", size, "command line", ours, python("test_peer.py", cwd=folder)[0])


def equivalent(folder):
    print("Peer: a default check of one of the two models")
    for size, (code, _) in MODELS.items():
        model, reference = (eval(code, vars(gnn)) for _ in range(2))
        gnncheck.equivalent(gnn.GINConv(torch.nn.Linear(2, 2)), gnn.GINConv(torch.nn.Linear(2, 2)))
        ours, report = timed(gnncheck.equivalent, model, reference)
        peer, _ = timed(gnncheck.check, model)
        row("equivalent", size, "Python", ours, peer, f"ok {report.ok}")
        times = []
        for arguments in (f"{code}, equivalent={code}", code):
            (folder / "test_ours.py").write_text(OURS.format(arguments))
            times.append(python("-m", "pytest", "test_ours.py", cwd=folder)[0])
        row("equivalent", size, "pytest", *times)
        target = f"torch_geometric.nn:{code}"
        ours, _ = python("-m", "gnncheck", "check", target, "--equivalent", target, cwd=folder)
        peer, _ = python("-m", "gnncheck", "check", target, cwd=folder)
        row("equivalent", size, "command line", ours, peer)


def describe(folder):
    print("Peer: a default check")
    gnncheck.describe(gnn.GINConv(torch.nn.Linear(2, 2)))
    for size, (code, _) in MODELS.items():
        model = eval(code, vars(gnn))
        ours, equation = timed(gnncheck.describe, model)
        peer, _ = timed(gnncheck.check, model)
        row("describe", size, "Python", ours, peer, f"unread parts {len(equation.unread)}")
        target = f"torch_geometric.nn:{code}"
        commands = "describe", "check"
        times = [python("-m", "gnncheck", each, target, cwd=folder)[0] for each in commands]
        row("describe", size, "command line", *times)


def scripts(folder):
    print("Peer: the training script alone")
    script = folder / "train.py"

    def audited():
        with gnncheck.audit() as run:
            runpy.run_path(script)
        return run.report

    for size, nodes_and_epochs in TRAININGS.items():
        script.write_text(TRAINING.format(nodes_and_epochs))
        if size == "small":
            audited()  # Loads what the first run would.
        (ours, report), (peer, _) = timed(audited), timed(runpy.run_path, script)
        row("audit", size, "Python", ours, peer, f"ok {report.ok}")
        peer, _ = python(script)
        for command in ("audit", "watch"):
            ours, _ = python("-m", "gnncheck", command, "--", script, cwd=folder)
            row(command, size, "command line", ours, peer)


def check_on_data(folder):
    print("Peer: the same check on 100 graphs, or on one of 100 nodes")

    def ring(n):
        forwards = torch.stack([torch.arange(n), torch.arange(n).roll(1)])
        return Data(x=torch.randn(n, 6), edge_index=torch.cat([forwards, forwards.flip(0)], dim=1))

    model, graphs = gnn.TAGConv(6, 12), [ring(5 + n % 20) for n in range(100)]
    for name, large, small in [
        ("10^6 graphs", graphs * 10_000, graphs),
        ("10^6 nodes", [ring(10**6)], [ring(100)]),
    ]:
        (ours, report), (peer, _) = (timed(gnncheck.check, model, data=d) for d in (large, small))
        row(name, "large", "Python", ours, peer, f"ok {report.ok}")


def seconds_to_import():
    return min(python("-c", "import torch, torch_geometric")[0] for _ in range(2))


def claims(folder):
    print("Peer: importing torch and PyG")
    importing = seconds_to_import()
    for size, topics in (("small", ["gin"]), ("large", [])):
        chosen = [c for name, c in all_claims().items() if not topics or name.startswith("gin.")]
        ours, outcomes = timed(list, map(run_claim, chosen))
        verdict = f"{sum(outcome.ok for outcome in outcomes)} of {len(chosen)} as expected"
        row("claims", size, "Python", ours, importing, verdict)
        selection = ["-k", "gin."] if topics else []
        ours, _ = python("-m", "pytest", "--pyargs", "gnncheck", *selection, cwd=folder)
        row("claims", size, "pytest", ours, importing)
        ours, _ = python("-m", "gnncheck", "claims", *topics, cwd=folder)
        row("claims", size, "command line", ours, importing)


def expressivity(folder):
    print("Peer: networkx's WL hash")
    warnings.filterwarnings("ignore", "The hashes produced")
    (folder / "hashes.py").write_text(HASHES)
    for size, count in (("small", 500), ("large", 50_000)):
        rng = random.Random(count)
        graphs = [nx.gnm_random_graph(14, 20, seed=rng) for _ in range(count)]
        path = folder / "graphs.g6"
        path.write_bytes(b"".join(nx.to_graph6_bytes(graph, header=False) for graph in graphs))
        gnncheck.expressivity("wl", graphs=graphs[:2])
        ours, _ = timed(gnncheck.expressivity, "wl", graphs=graphs, rounds=3)
        peer, _ = timed(Counter, map(nx.weisfeiler_lehman_graph_hash, graphs))
        row("expressivity", size, "Python", ours, peer)
        ours, _ = python("-m", "gnncheck", "expressivity", "wl", "--rounds", 3, "--graphs", path)
        row("expressivity", size, "command line", ours, python(folder / "hashes.py", path)[0])


def grade(folder):
    from grading import measure, write_class

    print("Peer: importing torch and PyG once for each student")
    importing = seconds_to_import()
    for size, students in (("small", 2), ("large", 30)):
        work, results = folder / "class.zip", folder / f"{size}.json"
        wrong = write_class(work, students)
        command = "grade", "lectures", work, "--folders", "class", "--json", results
        ours = measure("-m", "gnncheck", *command).processor_seconds
        marks = json.loads(results.read_text())["submissions"]
        right = sum(
            (each["score"] < each["max_score"]) == bool(wrong[each["name"]]) for each in marks
        )
        row(
            "grade",
            size,
            "command line",
            ours,
            students * importing,
            f"{right} of {students} right",
        )


FEATURES = check, check_on_data, equivalent, describe, scripts, claims, expressivity, grade


def main(names):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        for feature in FEATURES:
            if not names or feature.__name__ in names:
                feature(Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
