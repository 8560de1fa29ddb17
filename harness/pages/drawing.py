"""A graph as inline SVG."""

from collections.abc import Collection, Sequence

import networkx as nx
import numpy as np
from markupsafe import Markup
from scipy.spatial.distance import pdist, squareform

from gnncheck.reference.graphs.graph import Array, Graph

_MAX_DRAWN_NODES = 300
#: In pixels, and the same in every drawing: a node's radius, a usual edge, and the nearest that
#: two nodes' centres should come.
_RADIUS, _EDGE, _NEAREST = 11, 44, 28
#: Components start a new row past this width, which suits a phone. One may be wider by itself.
_ROW_WIDTH, _WIDEST = 250, 900
#: How many edges are tried as the level one.
_TURNS = 50
#: A graph with few edges is laid out from several starts, until no edge crosses a node.
_ATTEMPTS, _FEW_EDGES = 5, 14
_GOLDEN_ANGLE = 137.508  # Successive hues stay far apart however many are needed.


def draw_graph(
    graph: Graph,
    *,
    colours: Sequence[int | None] | None = None,
    labels: Sequence[object] | None = None,
    marked: Collection[int] = (),
) -> Markup:
    """Draw nodes filled by colour number, labelled (by default with their number) and ringed.

    A drawing is as large as its graph needs, and its lowest nodes lie just above its lower edge.
    So drawings side by side share one node size and one baseline.
    """
    n = graph.num_nodes
    summary = f"graph with {n} nodes and {len(graph.edges())} edges"
    if n > _MAX_DRAWN_NODES:
        return Markup("<p>A {}, too large to draw.</p>").format(summary)
    points = _layout(graph) + 2 * _RADIUS
    width, height = points.max(axis=0, initial=0) + 2 * _RADIUS
    points[:, 1] = height - points[:, 1]
    shapes = [_edge(points[u], points[v], graph.directed) for u, v in graph.edges()]
    for node, point in enumerate(points):
        colour = None if colours is None else colours[node]
        shapes.append(draw_node(point, labels[node] if labels else node, colour, node in marked))
    return Markup(
        '<svg class="graph" role="img" aria-label="{}" width="{:.0f}" height="{:.0f}">{}</svg>'
    ).format(summary, width, height, Markup().join(shapes))


def draw_node(point: Array, label: object, colour: int | None, is_marked: bool) -> Markup:
    fill = "#fff" if colour is None else f"hsl({colour * _GOLDEN_ANGLE:.0f} 70% 75%)"
    ring = ("node marked", "#c62828", 4) if is_marked else ("node", "#333", 1)
    font = _RADIUS if len(str(label)) < 4 else 8
    return Markup(
        '<circle class="{}" stroke="{}" stroke-width="{}" cx="{x:.1f}" cy="{y:.1f}" r="{r}"'
        ' fill="{fill}"/><text x="{x:.1f}" y="{y:.1f}" dy=".35em" font-size="{font}"'
        ' text-anchor="middle" fill="#111">{label}</text>'
    ).format(*ring, x=point[0], y=point[1], r=_RADIUS, fill=fill, label=str(label), font=font)


def _layout(graph: Graph) -> Array:
    """Points in pixels, counted upwards from 0. Components stand side by side, in rows."""
    structure: nx.Graph[int] = nx.empty_graph(graph.num_nodes)
    structure.add_edges_from((u, v) for u, v in graph.edges() if u != v)
    points = np.zeros((graph.num_nodes, 2))
    left = floor = 0.0
    for component in nx.connected_components(structure):
        nodes = sorted(component)
        placed = _component_layout(structure, nodes)
        if left > 0 and left + placed[:, 0].max() > _ROW_WIDTH:
            left, floor = 0.0, points[:, 1].max() + _EDGE
        points[nodes] = placed + np.array([left, floor])
        left = points[nodes, 0].max() + _NEAREST + _RADIUS
    return points


def _component_layout(structure: "nx.Graph[int]", nodes: list[int]) -> Array:
    """By springs, lying flat with an edge level, or on a circle if they would hide a node."""
    if len(nodes) == 1:
        return np.zeros((1, 2))
    component = nx.relabel_nodes(structure.subgraph(nodes), {v: i for i, v in enumerate(nodes)})
    ends = np.array(component.edges).T
    for attempt in range(_ATTEMPTS):
        start = nx.random_layout(component, seed=attempt) if attempt else None
        sprung = nx.kamada_kawai_layout(component, pos=start)
        points = np.array([sprung[node] for node in range(len(nodes))])
        if len(ends[0]) > _FEW_EDGES or not _crosses_a_node(points, ends):
            break
    along = points[ends[0]] - points[ends[1]]
    turns = (np.array([[x, -y], [y, x]]) / np.hypot(x, y) for x, y in along[:_TURNS] if x or y)
    points = min((points @ turn for turn in turns), key=lambda turned: np.ptp(turned[:, 1]))
    points *= _EDGE / np.linalg.norm(along, axis=1).mean()
    across_circle = _NEAREST / np.sin(np.pi / len(nodes))
    enlarged = max(1, _NEAREST / max(pdist(points).min(), 1e-6))
    if enlarged > 2 and enlarged * np.ptp(points) > across_circle and across_circle < _WIDEST:
        angles = np.linspace(0, 2 * np.pi, len(nodes), endpoint=False)
        points = (
            np.stack([np.sin(angles), np.cos(angles)], axis=1) * max(across_circle, 2 * _EDGE) / 2
        )
    else:
        points *= min(enlarged, _WIDEST / np.ptp(points))
    placed: Array = points - points.min(axis=0)
    return placed


def _crosses_a_node(points: Array, ends: Array) -> bool:
    """Whether an edge passes so near another node that it would seem to end there."""
    distances = squareform(pdist(points))
    lengths = distances[ends[0], ends[1]]
    detours = (distances[ends[0]] + distances[ends[1]]) / lengths[:, None]
    return bool(((detours < 1.3).sum(axis=1) > 2).any())


def _edge(start: Array, end: Array, directed: bool) -> Markup:
    length = float(np.linalg.norm(end - start))
    if length == 0:
        loop = '<circle class="edge" cx="{:.1f}" cy="{:.1f}" r="{}" fill="none" stroke="#888"/>'
        return Markup(loop).format(start[0], start[1] - _RADIUS, _RADIUS * 0.8)
    along = (end - start) / length
    tip, across = end - along * _RADIUS, np.array([-along[1], along[0]])
    head = [tip - 8 * along + 4 * across, tip, tip - 8 * along - 4 * across] if directed else []
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in [start, tip, *head])
    line = '<polyline class="edge" points="{}" fill="none" stroke="#888" stroke-width="1.5"/>'
    return Markup(line).format(path)
