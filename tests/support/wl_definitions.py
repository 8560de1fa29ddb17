"""The colour tests as they are defined, in plain Python: the oracle for tests and benchmarks.

Graphs are networkx graphs of any kind, whose nodes may have a ``label``.
"""

from collections import Counter
from itertools import count, product
from math import inf

import networkx as nx

TUPLE_SIZES = {"wl": 1, "distance-wl": 1, "local-wl2": 2, "fwl2": 2, "fwl3": 3}


def heard_by(graph, v):
    return [u for u in graph for _ in range(graph.number_of_edges(u, v))]


def first_colours(test, graph):
    def colour(nodes):
        labels = tuple(graph.nodes[v].get("label") for v in nodes)
        links = tuple((u == v, graph.number_of_edges(u, v)) for u in nodes for v in nodes)
        return labels if len(nodes) == 1 else (labels, links)

    return {nodes: colour(nodes) for nodes in product(graph, repeat=TUPLE_SIZES[test])}


def additions(test, graph, c):
    """What one round adds to the colour of each tuple."""
    nodes = list(graph)
    if test == "fwl2":
        return {(u, v): tuple(sorted([(c[u, w], c[w, v]) for w in nodes])) for u, v in c}
    if test == "fwl3":
        return {
            (u, v, x): tuple(sorted([(c[w, v, x], c[u, w, x], c[u, v, w]) for w in nodes]))
            for u, v, x in c
        }
    if test == "distance-wl":
        far = dict(nx.all_pairs_shortest_path_length(graph))
        return {(v,): tuple(sorted((far[w].get(v, inf), c[w,]) for w in nodes)) for v in nodes}
    near = {v: heard_by(graph, v) for v in nodes}
    if test == "wl":
        return {(v,): tuple(sorted(c[w,] for w in near[v])) for v in nodes}
    return {
        (u, v): (tuple(sorted(c[w, v] for w in near[u])), tuple(sorted(c[u, w] for w in near[v])))
        for u, v in c
    }


def refine(test, graphs, rounds=None):
    """Yield each graph's colouring, from one palette, at the start and after each round."""
    named = [first_colours(test, graph) for graph in graphs]
    known = 0
    for done in count():
        palette = {}
        colourings = [
            {t: palette.setdefault(name, len(palette)) for t, name in own.items()} for own in named
        ]
        yield colourings
        if len(palette) == known or done == rounds:
            return
        known = len(palette)
        named = [
            {t: (c[t], added) for t, added in additions(test, graph, c).items()}
            for graph, c in zip(graphs, colourings, strict=True)
        ]


def classes(test, graphs, rounds=None):
    """A number for each graph, equal where the test ties them."""
    *_, colourings = refine(test, graphs, rounds)
    numbers = {}
    histograms = [frozenset(Counter(c.values()).items()) for c in colourings]
    return [numbers.setdefault(histogram, len(numbers)) for histogram in histograms]


def tied(test, g, h):
    return all(Counter(a.values()) == Counter(b.values()) for a, b in refine(test, [g, h]))
