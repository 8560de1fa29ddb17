import gzip
import tracemalloc
from collections import Counter

import networkx as nx
import numpy as np
import pytest

from gnncheck import expressivity
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs import collection, graph6
from gnncheck.reference.graphs.collection import read_graphs
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism import ties
from gnncheck.reference.isomorphism.refinement import color_refinement

SIZES = [0, 1, 2, 3, 4, 5, 8, 15, 16, 17, 32, 62, 63, 64, 130]
CLEAN = b"EwCW\nEhEG\n:Fa@x^\n"


def zipped(content):
    return gzip.compress(content, mtime=0)  # The bytes are in test ids, which workers must share.


def shape(graph):
    return graph.number_of_nodes(), Counter(tuple(sorted(edge)) for edge in graph.edges())


def read(tmp_path, content):
    (tmp_path / "graphs.g6").write_bytes(content)
    return [shape(graph.to_networkx()) for graph in read_graphs(tmp_path / "graphs.g6")]


def test_both_notations_agree_with_networkx(tmp_path, monkeypatch):
    monkeypatch.setattr(graph6, "_DECODED_AT_ONCE", 100)
    graphs = [nx.gnp_random_graph(n, p, seed=n) for p in (0, 0.1, 0.5, 1) for n in SIZES]
    writers = (nx.to_graph6_bytes, nx.to_sparse6_bytes)
    lines = [write(graph, header=False) for graph in graphs for write in writers]
    assert read(tmp_path, b"".join(lines)) == [shape(g) for g in graphs for _ in writers]
    for graph, line in zip(graphs, lines[::2], strict=True):
        assert Graph.from_networkx(graph).to_graph6() == line.decode().strip()
        assert shape(Graph.from_graph6(line).to_networkx()) == shape(graph)


def test_sparse6_keeps_loops_and_parallel_edges():
    rng = np.random.default_rng(0)
    for n in SIZES[2:] * 4:
        graph = nx.empty_graph(n, nx.MultiGraph)
        graph.add_edges_from(rng.integers(n, size=(rng.integers(12), 2)).tolist())
        assert shape(Graph.from_graph6(nx.to_sparse6_bytes(graph)).to_networkx()) == shape(graph)


def test_the_longest_form_of_the_size():
    # 258,048 nodes, then the units (1, 258047) and (0, 1).
    bits = f"1{258047:018b}0{1:018b}1111"
    body = "".join(chr(63 + int(bits[k : k + 6], 2)) for k in range(0, 42, 6))
    graph = Graph.from_graph6(":~~???~??" + body)
    assert (graph.num_nodes, graph.edges()) == (258048, [(1, 258047)])


@pytest.mark.parametrize(
    "content",
    [
        b">>graph6<<" + CLEAN,
        b">>graph6<<\n" + CLEAN.replace(b":", b">>sparse6<<:"),
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        b"\xef\xbb\xbf" + CLEAN,
        b"\n" + CLEAN.replace(b"\n", b" \t\n\n  "),
        CLEAN.strip(),
        zipped(b"\xef\xbb\xbf" + CLEAN),
    ],
)
def test_ordinary_variants_give_the_clean_result(tmp_path, content):
    assert read(tmp_path, content) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b"EwC", "6 nodes has 4 characters, but this line has 3"),
        (b"EwCWW", "this line has 5"),
        (b"EwCX", "spare bits"),
        (b"EwCW EhEG", "' ' is not"),
        (b"0,1", "'0' is not"),
        ("Ewé".encode(), "'é' is not"),
        (b"&DI?AO?", "digraph6"),
        (b"~?", "ends within"),
        (b":", "ends within"),
        (b"~~~~~~~~", "68719476735 nodes"),
        (b":~~~~~~~~", "GB of memory"),
    ],
)
def test_a_malformed_line_is_named(tmp_path, line, problem):
    with pytest.raises(InputError, match=rf"graphs\.g6, line 3: .*{problem}"):
        read(tmp_path, b"EwCW\r\n\r\n" + line + b"\r\nEhEG\r\n")


def test_unreadable_files(tmp_path, monkeypatch):
    monkeypatch.setattr(graph6, "MAX_BYTES", 10**6)
    for content, problem in (
        (zipped(CLEAN)[:-9], "damaged gzip"),
        (CLEAN.decode().encode("utf-16"), "UTF-16"),
        (zipped(b"Bw\n" * 10**6), "over the limit"),
    ):
        with pytest.raises(InputError, match=problem):
            read(tmp_path, content)


def test_a_file_is_read_within_the_memory_that_was_allowed(tmp_path):
    path = tmp_path / "graphs.g6"
    path.write_bytes(b"Bw\n" + nx.to_graph6_bytes(nx.complete_graph(200), header=False) * 200)
    with pytest.raises(InputError, match=r"line 2: reading 200 nodes .* 0\.0028 GB"):
        read_graphs(path, max_memory=0.002)
    tracemalloc.start()
    try:
        as_text = read_graphs(path, max_memory=0.02)
        assert tracemalloc.get_traced_memory()[1] < 0.02e9
        graphs = read_graphs(path, max_memory=0.1)
        assert tracemalloc.get_traced_memory()[1] < 0.1e9
    finally:
        tracemalloc.stop()
    assert set(graphs.degrees()) == {2, 199}
    assert as_text[-1] == graphs[-1]
    with pytest.raises(InputError, match=r"decoding 201 graphs at once .* 0\.032 GB"):
        color_refinement(as_text)


def test_a_large_file_stays_text_and_gives_the_same_report(tmp_path, monkeypatch):
    path = tmp_path / "graphs.g6"
    graphs = [*nx.graph_atlas_g()[:209], nx.cycle_graph(300), nx.path_graph(300)]
    lines = [nx.to_graph6_bytes(graph, header=False) for graph in graphs]
    path.write_bytes(b"\r\n".join([*lines, *map(nx.to_sparse6_bytes, graphs[1::7])]))
    tests = "wl", "distance-wl"
    expected = [expressivity(test, graphs=path).to_dict() for test in tests]
    decoded = list(read_graphs(path))
    monkeypatch.setattr(collection, "_MOST_DECODED_BYTES", 0)
    monkeypatch.setattr(graph6, "_CHECKED_AT_ONCE", 100)
    monkeypatch.setattr(ties, "_SORTED_AT_ONCE", 20)
    assert list(read_graphs(path)) == decoded
    assert [expressivity(test, graphs=path).to_dict() for test in tests] == expected
    path.write_bytes(b"".join(lines) + b"EwC")
    with pytest.raises(InputError, match="line 212: "):
        read_graphs(path)


def test_many_texts_at_once():
    graphs = graph6.decode_all(["Bw", b">>graph6<<Ch\n", ":Fa@x^"])
    assert graphs.sizes.tolist() == [3, 4, 7]
    for texts, problem in ((["Bw", "Bww"], "'Bww': graph6 for 3"), (["Bw\nBw", ""], "one graph")):
        with pytest.raises(InputError, match=problem):
            graph6.decode_all(texts)


def test_what_graph6_cannot_hold():
    with pytest.raises(InputError, match="simple undirected"):
        Graph.from_edges(2, [(0, 0)]).to_graph6()
    with pytest.raises(InputError, match="one graph"):
        Graph.from_graph6("")
