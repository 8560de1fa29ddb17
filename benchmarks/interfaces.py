"""Each feature through Python, pytest and the command line, on a small and a large input.

No other benchmark or test uses these models and graphs. Python is timed after its imports, and the
other two from a cold start. Each peer goes through the same interface.
"""

import json
import random
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import networkx as nx
import torch
from torch_geometric import nn as gnn
from torch_geometric.data import Data

import gnncheck
from gnncheck.properties.claims import all_claims, run_claim
from measuring import python, timed
from peers import permutation_test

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


def check_on_data():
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


def claims(folder, importing):
    print("Peer: importing torch and PyG")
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


def grade(folder, importing):
    from grading import write_class

    print("Peer: importing torch and PyG once for each student")
    for size, students in (("small", 2), ("large", 30)):
        wrong = write_class(folder / "class.zip", students)
        command = "grade", "lectures", "class.zip", "--folders", "class", "--json", f"{size}.json"
        ours, _ = python("-m", "gnncheck", *command, cwd=folder)
        marks = json.loads((folder / f"{size}.json").read_text())["submissions"]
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


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    importing = min(python("-c", "import torch, torch_geometric")[0] for _ in range(2))
    with tempfile.TemporaryDirectory() as name:
        check(Path(name))
        check_on_data()
        claims(Path(name), importing)
        expressivity(Path(name))
        grade(Path(name), importing)


if __name__ == "__main__":
    main()
