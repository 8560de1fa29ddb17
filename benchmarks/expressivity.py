"""The exact tests beside their peers, on one thread, in CPU seconds.

python benchmarks/expressivity.py [DATA] [--only NAME...] [--full]

DATA is a folder with graph8c.g6 and BREC's brec_*.g6. Without it, nauty-geng makes the connected
graphs on 8 nodes, and the built-in hard pairs stand in for BREC. The plain Python definition of
fwl2 runs on every twentieth BREC pair unless --full is given, which takes about ten minutes.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from collections import Counter
from contextlib import suppress
from itertools import chain
from pathlib import Path

import flint
import networkx as nx
import numpy as np
import psutil
from scipy import sparse
from sknetwork.topology import color_weisfeiler_lehman

import measuring  # noqa: F401
import wl_definitions
from gnncheck.generators.hard_pairs import small_cfi_pairs
from gnncheck.generators.ladder import ladder
from gnncheck.reference.graphs.collection import Collection, read_graphs
from gnncheck.reference.isomorphism.refinement import color_refinement
from gnncheck.reference.isomorphism.spectra import MATRICES, stack_matrices
from gnncheck.reference.isomorphism.ties import tie_classes

warnings.filterwarnings("ignore", "The hashes produced")

GENG = shutil.which("nauty-geng") or shutil.which("geng")
NETWORKX_SCRIPT = """
import sys, collections, warnings, networkx as nx
warnings.simplefilter("ignore")
graphs = nx.read_graph6(sys.argv[1])
hashes = [nx.weisfeiler_lehman_graph_hash(g, iterations=int(sys.argv[2])) for g in graphs]
print(sum(k * (k - 1) // 2 for k in collections.Counter(hashes).values()))
"""


def timed(work, repeats=5):
    """The result, and the least CPU time of some runs."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        times.append(time.process_time() - start)
    return result, min(times)


def run(*arguments, repeats=3):
    """A fresh interpreter's output and least CPU time, with bytecode cached as after an install."""
    times = []
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        for _ in range(repeats):
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            command = [sys.executable, *map(str, arguments)]
            output = subprocess.run(command, env=env, check=True, capture_output=True, text=True)
            times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return output.stdout, min(times)


def show(what, ours, peer, theirs):
    print(f"{what:<58}{ours:8.3f} s   {peer:<15}{theirs:8.3f} s {theirs / ours:7.1f} x", flush=True)


def tied_pairs(keys):
    return sum(count * (count - 1) // 2 for count in Counter(keys).values())


def generated(options, name, *arguments):
    path = options.scratch / name
    path.write_bytes(subprocess.check_output([GENG, "-q", *arguments]))
    return path


def graph8c(options):
    if options.data:
        return options.data / "graph8c.g6"
    return generated(options, "graph8c.g6", "-c", "8")


def random_matrix(nodes, edges):
    ends = np.random.default_rng(0).integers(nodes, size=(2, edges))
    one_way = sparse.csr_matrix((np.ones(edges, bool), ends), shape=(nodes, nodes))
    return one_way + one_way.T


def against_scikit_network(what, matrix):
    colours, ours = timed(lambda: color_refinement(matrix).colours[0])
    other, theirs = timed(lambda: color_weisfeiler_lehman(matrix))
    show(f"wl, {what}, SciPy matrix to colours", ours, "scikit-network", theirs)
    print(f"    colours: {colours.max() + 1:,}, and by scikit-network {len(set(other)):,}")


def against_networkx(what, graphs, rounds):
    """networkx cannot stop when stable, so both get the fewest rounds that give the answer."""
    packed = Collection.of(graphs)
    hashes, theirs = timed(
        lambda: [nx.weisfeiler_lehman_graph_hash(g, iterations=rounds) for g in graphs], 1
    )
    for form, given in (("each from its own graphs", packed), ("from networkx graphs", graphs)):
        if len(graphs) == 1:
            _, ours = timed(lambda given=given: color_refinement(given, rounds=rounds).colours, 3)
        else:
            classes, ours = timed(lambda given=given: tie_classes(given, rounds=rounds))
            assert tied_pairs(classes.tolist()) == tied_pairs(hashes)
        show(f"wl, {what}, {form}", ours, "networkx", theirs)
    _, floor = timed(lambda: [list(chain.from_iterable(g._adj.values())) for g in graphs], 3)
    print(f"    only listing the neighbours in networkx's dictionaries takes {floor:.3f} s")


def wl(options):
    path = graph8c(options)
    union = read_graphs(path)
    ones = np.ones(len(union.sources), bool)
    against_scikit_network("graph8c", sparse.csr_matrix((ones, union.sources, union.row_starts)))
    against_networkx("graph8c", nx.read_graph6(path), rounds=5)
    large = random_matrix(200_000, 1_000_000)
    against_scikit_network("a million edges", large)
    graph = nx.empty_graph(large.shape[0])
    graph.add_edges_from(np.transpose(sparse.triu(large).nonzero()).tolist())
    against_networkx("a million edges", [graph], color_refinement(large).rounds - 1)


def command(options):
    files = [(graph8c(options), 5, 4)]
    if GENG:
        files.append((generated(options, "a-fifth-of-9-nodes.g6", "9", "0/5"), 7, 2))
    for path, rounds, repeats in files:
        table, ours = run("-m", "gnncheck", "expressivity", "wl", "--graphs", path)
        tied, theirs = run("-c", NETWORKX_SCRIPT, path, rounds, repeats=repeats)
        assert f" {int(tied):,} " in table
        show(f"wl, {path.name}, the whole command", ours, "networkx", theirs)
    print(f"    only starting Python with NumPy takes {run('-c', 'import numpy')[1]:.3f} s")


def fwl2(options):
    pairs, kind = [], "BREC" if options.data else "built-in"
    if options.data:
        for path in sorted(options.data.glob("brec_*.g6")):
            graphs = nx.read_graph6(path)
            pairs += list(zip(graphs[::2], graphs[1::2], strict=True))[:: 1 if options.full else 20]
    else:
        hard = [pair for rung in list(ladder().values())[2:] for pair in rung.values()]
        hard += small_cfi_pairs(100)[::100]  # As in BREC, such pairs take most of the time.
        pairs = [(g.to_networkx(), h.to_networkx()) for g, h in hard]
    graphs, within = [g for pair in pairs for g in pair], np.arange(2 * len(pairs)) // 2
    classes, ours = timed(lambda: tie_classes(graphs, "fwl2", within=within), 3)
    tied, theirs = timed(lambda: [wl_definitions.tied("fwl2", *pair) for pair in pairs], 1)
    assert tied == (classes[::2] == classes[1::2]).tolist()
    show(f"fwl2, {len(pairs)} {kind} pairs, from networkx graphs", ours, "plain Python", theirs)


def spectra(options):
    graphs = read_graphs(graph8c(options))
    for matrix in MATRICES:

        def by_flint(matrix=matrix):
            stack = stack_matrices(graphs, matrix).tolist()
            return [flint.fmpz_mat(one).charpoly() for one in stack]

        classes, ours = timed(lambda matrix=matrix: tie_classes(graphs, f"{matrix}-spectrum"))
        polynomials, theirs = timed(by_flint, 3)
        assert tied_pairs(classes.tolist()) == tied_pairs(map(str, polynomials))
        show(f"{matrix}-spectrum, graph8c", ours, "python-flint", theirs)


def tied_by_definition(path):
    """The classes, tied pairs and tied graphs among graphs of 10 nodes, with no hash and no code
    of gnncheck's. A signature is a number whose digits count the neighbours of each colour."""
    lines = np.fromfile(path, np.uint8).reshape(-1, 10)[:, 1:9] - 63
    edges, class_sizes = np.bitwise_count(lines).sum(axis=1), []
    for count in np.unique(edges):  # Graphs that wl ties have as many edges.
        some = lines[edges == count]
        pieces = np.array_split(some, 1 + len(some) // 1000)
        tables = np.concatenate(list(map(stable_signatures, pieces)))
        class_sizes.append(np.unique(tables.view("V80"), return_counts=True)[1])
    sizes = np.concatenate(class_sizes)
    return len(sizes), int(sizes @ (sizes - 1)) // 2, int(sizes[sizes > 1].sum())


def stable_signatures(lines):
    adjacency = np.zeros((len(lines), 10, 10))
    bits = np.unpackbits(lines[..., None], axis=-1)[..., 2:].reshape(-1, 48)[:, :45]
    adjacency[:, *np.tril_indices(10, -1)] = bits
    adjacency += adjacency.mT.copy()
    colours = np.zeros((len(lines), 10), int)
    while True:
        digits = 10.0 ** np.arange(10)
        signatures = colours * 1e10 + (adjacency @ digits[colours][..., None])[..., 0]
        ranks = (signatures[:, None, :] < signatures[:, :, None]).sum(axis=2)
        if (ranks == colours).all():
            return np.sort(signatures, axis=1)
        colours = ranks


def peak_memory(*arguments):
    """The most megabytes that an interpreter and its children hold together, and the seconds."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.005)
    assert process.returncode == 0
    return peak / 1e6, time.perf_counter() - start


def census(options):
    if not GENG:
        return
    path, result = generated(options, "10-nodes.g6", "10"), options.scratch / "census.json"
    line = ["-m", "gnncheck", "expressivity", "wl", "--graphs", path, "--json", result]
    script = (
        "import gnncheck, json, pathlib, sys; "
        "report = gnncheck.expressivity('wl', graphs=sys.argv[1]); "
        "pathlib.Path(sys.argv[2]).write_text(json.dumps(report.to_dict()))"
    )
    runs = {
        "the command": line,
        "the command with two workers": [*line, "--workers", 2],
        "from Python": ["-c", script, path, result],
    }
    found = set()
    for name, arguments in runs.items():
        megabytes, seconds = peak_memory(*arguments)
        print(f"wl, 10 nodes, {name:<30}{seconds:8.1f} s on the clock{megabytes:6.0f} MB")
        [counts] = json.loads(result.read_text())["sets"]
        found.add((counts["classes"], counts["tied"], counts["graphs_with_a_tie"]))
    assert found == {tied_by_definition(path)}
    print(f"    classes, tied pairs and tied graphs, as by the definition: {found.pop()}")


def growth(options):
    def measured(work):
        _, seconds = timed(work, 2)
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return seconds, peak / 1e6

    def report(what, small, large):
        (t, m), (big_t, big_m) = measured(small), measured(large)
        print(f"{what:<58}{t:.3f} to {big_t:.3f} s ({big_t / t:.0f} x), {m:.0f} to {big_m:.0f} MB")

    def one_graph(test, nodes, edges):
        matrix = random_matrix(nodes, edges)
        if test == "wl":
            return lambda: color_refinement(matrix).colours
        twice = Collection.of([matrix]).take(np.array([0, 0]))
        return lambda: tie_classes(twice, test)

    report("wl, 1 to 10 million edges", *(one_graph("wl", n, 5 * n) for n in (200_000, 2_000_000)))
    report("fwl2, 100 to 1,000 nodes", *(one_graph("fwl2", n, 3 * n) for n in (100, 1000)))
    if GENG:
        small, census = graph8c(options), generated(options, "9-nodes.g6", "9")
        for test in ("wl", "fwl2", "laplacian-spectrum"):
            report(
                f"{test}, files of 11,117 and 274,668 graphs",
                lambda test=test: tie_classes(read_graphs(small), test),
                lambda test=test: tie_classes(read_graphs(census), test),
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (wl, command, fwl2, spectra, census, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--full", action="store_true")
    options = parser.parse_args()
    if not (options.data or GENG):
        parser.error("give DATA, or install nauty for its nauty-geng")
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch = Path(scratch)
        for name in options.only:
            parts[name](options)
