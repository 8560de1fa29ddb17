"""A graph as inline SVG."""

from collections.abc import Collection, Sequence
from math import ceil, sqrt

import networkx as nx
import numpy as np
from markupsafe import Markup

from gnncheck.reference.graphs.graph import Array, Graph

_MAX_DRAWN_NODES = 300
_GOLDEN_ANGLE = 137.508  # Successive hues stay far apart however many are needed.


def draw_graph(
    graph: Graph,
    *,
    colours: Sequence[int] | None = None,
    labels: Sequence[object] | None = None,
    marked: Collection[int] = (),
) -> Markup:
    """Draw nodes filled by colour number, labelled (by default with their number) and ringed."""
    n = graph.num_nodes
    summary = f"graph with {n} nodes and {len(graph.edges())} edges"
    if n > _MAX_DRAWN_NODES:
        return Markup("<p>A {}, too large to draw.</p>").format(summary)
    size = min(70 * ceil(sqrt(n)) + 20, 520)
    radius = 12 if n <= 40 else 7
    points = _layout(graph) * (size - 4 * radius) + 2 * radius
    shapes = [_edge(points[u], points[v], radius, graph.directed) for u, v in graph.edges()]
    for node, (x, y) in enumerate(points):
        fill = "#fff" if colours is None else f"hsl({colours[node] * _GOLDEN_ANGLE:.0f} 70% 75%)"
        ring = ("node marked", "#c62828", 4) if node in marked else ("node", "#333", 1)
        shapes.append(
            Markup(
                '<circle class="{}" stroke="{}" stroke-width="{}" cx="{x:.1f}" cy="{y:.1f}" r="{r}"'
                ' fill="{fill}"/><text x="{x:.1f}" y="{y:.1f}" dy=".35em" font-size="{r}"'
                ' text-anchor="middle" fill="#111">{label}</text>'
            ).format(*ring, x=x, y=y, r=radius, fill=fill, label=labels[node] if labels else node)
        )
    return Markup(
        '<svg class="graph" role="img" aria-label="{0}" viewBox="0 0 {1} {1}" width="{1}">{2}</svg>'
    ).format(summary, size, Markup().join(shapes))


def _layout(graph: Graph) -> Array:
    """Points in the unit square. Components are laid out apart, on a grid."""
    structure: nx.Graph[int] = nx.empty_graph(graph.num_nodes)
    structure.add_edges_from(graph.edges())
    components = list(nx.connected_components(structure))
    columns = max(ceil(sqrt(len(components))), 1)
    points = np.zeros((graph.num_nodes, 2))
    for place, nodes in enumerate(components):
        for node, point in nx.kamada_kawai_layout(structure.subgraph(nodes)).items():
            points[node] = point * sqrt(len(nodes)) * 0.8 / sqrt(max(map(len, components)))
            points[node] += 3.0 * np.array([place % columns, place // columns])
    if not len(points):
        return points
    low, high = points.min(axis=0), points.max(axis=0)
    centred: Array = (points - (low + high) / 2) / ((high - low).max() or 1) + 0.5
    return centred


def _edge(start: Array, end: Array, radius: int, directed: bool) -> Markup:
    length = float(np.linalg.norm(end - start))
    if length == 0:
        loop = '<circle class="edge" cx="{:.1f}" cy="{:.1f}" r="{}" fill="none" stroke="#888"/>'
        return Markup(loop).format(start[0], start[1] - radius, radius * 0.8)
    along = (end - start) / length
    tip, across = end - along * radius, np.array([-along[1], along[0]])
    head = [tip - 8 * along + 4 * across, tip, tip - 8 * along - 4 * across] if directed else []
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in [start, tip, *head])
    line = '<polyline class="edge" points="{}" fill="none" stroke="#888" stroke-width="1.5"/>'
    return Markup(line).format(path)
