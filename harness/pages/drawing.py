"""Draws a graph as inline SVG, for the HTML pages."""

from collections.abc import Collection, Sequence
from functools import lru_cache

import networkx as nx
import numpy as np
from markupsafe import Markup
from scipy.spatial.distance import cdist, pdist, squareform

from gnncheck.pages.svg import svg, text, text_width
from gnncheck.reference.graphs.graph import Array, Graph

_MAX_DRAWN_NODES = 300
#: A node's radius. All sizes are in pixels, and are the same in every drawing.
_RADIUS = 11
#: The length of a usual edge.
_EDGE_LENGTH = 44
#: The nearest that two nodes' centres should come.
_NEAREST = 28
#: Past this width, which suits a phone, connected components start a new row.
_ROW_WIDTH = 250
#: The greatest width of a single component.
_WIDEST = 900
#: A spring layout that would have to be enlarged by more than this factor counts as crowded.
_MOST_ENLARGEMENT = 2
#: A drawing is rotated to make one edge horizontal. At most this many edges are tried.
_MAX_ROTATIONS = 50
#: A graph with few edges is laid out from several starts, until no edge crosses a node.
_ATTEMPTS, _FEW_EDGES = 5, 14
#: From this mean degree on, springs give only a tangle, and the nodes go on a circle.
_TANGLED_DEGREE = 6
#: An edge seems to touch a node if the path between its ends by way of that node is less than
#: this many times the edge's length.
_LEAST_DETOUR = 1.3
#: In pixels.
_ARROW_LENGTH, _ARROW_HALF_WIDTH = 8, 4
#: Where values stand beside the nodes, the nodes lie this many times further apart.
_ROOM_FOR_VALUES = 1.3
#: A value is tried in so many directions from its node, against so many points along each edge.
_DIRECTIONS, _POINTS_ON_AN_EDGE = 16, 9
#: In pixels: half a value's height, and its distance from the node's rim.
_HALF_A_LINE, _VALUE_GAP = 5, 3
#: A label of more characters than this gets the smaller font.
_LONGEST_IN_FULL_SIZE, _SMALL_FONT = 3, 8
_GOLDEN_ANGLE = 137.508  # Successive hues stay far apart however many are needed.


def draw_graph(
    graph: Graph,
    *,
    colours: Sequence[int | None] | None = None,
    labels: Sequence[object] | None = None,
    marked: Collection[int] = (),
    values: Sequence[str] = (),
    bold: Collection[tuple[int, int]] = (),
) -> Markup:
    """Draw a graph, with a colour number and a label for each node. ``marked`` nodes get a ring.

    By default the nodes are white, and labelled with their numbers. ``values`` go beside them.
    The edges in ``bold`` stand out.

    A drawing is as large as its graph needs, and its lowest nodes lie just above its lower edge.
    So drawings side by side share one node size and one baseline.
    """
    n = graph.num_nodes
    summary = f"graph with {n} nodes and {len(graph.edges())} edges"
    if n > _MAX_DRAWN_NODES:
        return Markup("<p>A {}, too large to draw.</p>").format(summary)

    margin = np.full(2, 2.0 * _RADIUS)  # Across, and up.
    points = _layout(n, tuple(graph.edges()))  # [nodes, 2]
    if values:
        # The values need room too. Part of their width fits into the usual margin.
        margin += [max(map(text_width, values)) - 4, 6]
        points = points * _ROOM_FOR_VALUES
    points = points + margin
    width, height = points.max(axis=0, initial=0) + margin
    points[:, 1] = height - points[:, 1]  # SVG counts downwards.

    shapes = [_edge(points[u], points[v], graph.directed) for u, v in graph.edges()]
    shapes += [_bold_edge(points[u], points[v]) for u, v in bold]
    for node, point in enumerate(points):
        colour = None if colours is None else colours[node]
        label = labels[node] if labels else node
        shapes.append(draw_node(point, label, colour, node in marked))
    if values:
        written = [_value(value, node, points, graph) for node, value in enumerate(values)]
        shapes.append(Markup('<g class="values">{}</g>').format(Markup().join(written)))
    return svg("graph", summary, width, height, shapes)


def _value(value: str, node: int, points: Array, graph: Graph) -> Markup:
    """A value beside its node, in the direction that is furthest from edges and other nodes."""
    angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False)
    directions = np.stack([np.sin(angles), -np.cos(angles)], axis=1)  # Upwards first.
    half_size = np.array([text_width(value) / 2, _HALF_A_LINE])
    places = points[node] + directions * (half_size + _RADIUS + _VALUE_GAP)  # [directions, 2]

    along_edges = [np.linspace(points[u], points[v], _POINTS_ON_AN_EDGE) for u, v in graph.edges()]
    obstacles = np.concatenate([np.delete(points, node, axis=0), *along_edges])
    is_own = np.linalg.norm(obstacles - points[node], axis=1) < _RADIUS
    room = cdist(places, obstacles[~is_own]).min(axis=1, initial=_EDGE_LENGTH)
    x, y = places[room.round().argmax()]  # With rounding, the first of nearly equal places wins.
    return text(value, x, y, colour="#0d47a1")


def fill_of(colour: int | None) -> str:
    return "#fff" if colour is None else f"hsl({colour * _GOLDEN_ANGLE:.0f} 70% 75%)"


def draw_node(point: Array, label: object, colour: int | None, is_marked: bool) -> Markup:
    fill = fill_of(colour)
    # The CSS class, and the colour and the width of the outline.
    ring = ("node marked", "#c62828", 4) if is_marked else ("node", "#333", 1)
    font = _RADIUS if len(str(label)) <= _LONGEST_IN_FULL_SIZE else _SMALL_FONT
    return Markup(
        '<circle class="{}" stroke="{}" stroke-width="{}" cx="{x:.1f}" cy="{y:.1f}" r="{r}"'
        ' fill="{fill}"/><text x="{x:.1f}" y="{y:.1f}" dy=".35em" font-size="{font}"'
        ' text-anchor="middle" fill="#111">{label}</text>'
    ).format(*ring, x=point[0], y=point[1], r=_RADIUS, fill=fill, label=str(label), font=font)


@lru_cache(maxsize=256)  # A page draws one graph in many rounds, or for many students.
def _layout(num_nodes: int, edges: tuple[tuple[int, int], ...]) -> Array:
    """Points in pixels, counted upwards from 0. Components stand side by side, in rows."""
    structure: nx.Graph[int] = nx.empty_graph(num_nodes)
    structure.add_edges_from((u, v) for u, v in edges if u != v)
    points = np.zeros((num_nodes, 2))
    left = floor = 0.0  # The lower left corner of the next component.
    for component in nx.connected_components(structure):
        nodes = sorted(component)
        placed = _component_layout(structure, nodes)
        overflows_the_row = left + placed[:, 0].max() > _ROW_WIDTH
        if left > 0 and overflows_the_row:
            left = 0.0
            floor = points[:, 1].max() + _EDGE_LENGTH
        points[nodes] = placed + np.array([left, floor])
        left = points[nodes, 0].max() + _NEAREST + _RADIUS
    return points


def _component_layout(structure: "nx.Graph[int]", nodes: list[int]) -> Array:
    """A component's points in pixels: a spring layout, or a circle if springs crowd the nodes."""
    if len(nodes) == 1:
        return np.zeros((1, 2))
    numbers = {node: number for number, node in enumerate(nodes)}
    component = nx.relabel_nodes(structure.subgraph(nodes), numbers)
    ends = np.array(component.edges).T  # [2, edges]

    points = _by_springs(component, ends)  # [nodes, 2]
    edge_vectors = points[ends[0]] - points[ends[1]]  # [edges, 2]
    points = _laid_flat(points, edge_vectors)
    points *= _EDGE_LENGTH / np.linalg.norm(edge_vectors, axis=1).mean()

    # The drawing is enlarged until no two nodes are too near. The nodes go on a circle instead if
    # the graph is dense, or if the drawing is crowded and a circle would be smaller.
    nearest = max(pdist(points).min(), 1e-6)
    enlargement = max(1, _NEAREST / nearest)
    diameter = _NEAREST / np.sin(np.pi / len(nodes))  # Of a circle with room for all the nodes.
    circle_is_smaller = diameter < min(enlargement * np.ptp(points), _WIDEST)
    is_tangled = 2 * len(edge_vectors) >= _TANGLED_DEGREE * len(nodes) and diameter <= _WIDEST
    if is_tangled or (enlargement > _MOST_ENLARGEMENT and circle_is_smaller):
        points = _on_a_circle(len(nodes), max(diameter, 2 * _EDGE_LENGTH))
    else:
        points *= min(enlargement, _WIDEST / np.ptp(points))
    placed: Array = points - points.min(axis=0)
    return placed


def _by_springs(component: "nx.Graph[int]", ends: Array) -> Array:
    """A Kamada-Kawai layout. A small graph is retried a few times if an edge crosses a node."""
    has_many_edges = ends.shape[1] > _FEW_EDGES
    for attempt in range(_ATTEMPTS):
        start = nx.random_layout(component, seed=attempt) if attempt else None
        position = nx.kamada_kawai_layout(component, pos=start)
        points = np.array([position[node] for node in range(len(component))])
        if has_many_edges or not _crosses_a_node(points, ends):
            break
    return points


def _laid_flat(points: Array, edge_vectors: Array) -> Array:
    """The points, rotated so that some edge is horizontal and the drawing's height is least."""
    turned: list[Array] = []
    for x, y in edge_vectors[:_MAX_ROTATIONS]:
        if x or y:
            rotation = np.array([[x, -y], [y, x]]) / np.hypot(x, y)
            turned.append(points @ rotation)
    return min(turned, key=lambda each: np.ptp(each[:, 1]))


def _on_a_circle(count: int, diameter: float) -> Array:
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    on_the_unit_circle: Array = np.stack([np.sin(angles), np.cos(angles)], axis=1)
    return on_the_unit_circle * diameter / 2


def _crosses_a_node(points: Array, ends: Array) -> bool:
    """Whether an edge passes so near another node that it would seem to end there."""
    sources, targets = ends
    distances = squareform(pdist(points))  # [nodes, nodes]
    lengths = distances[sources, targets]  # [edges]
    detours = (distances[sources] + distances[targets]) / lengths[:, None]  # [edges, nodes]
    nodes_touched = (detours < _LEAST_DETOUR).sum(axis=1)
    return bool((nodes_touched > 2).any())  # Every edge touches its own two ends.


def _bold_edge(start: Array, end: Array) -> Markup:
    line = '<polyline points="{:.1f},{:.1f} {:.1f},{:.1f}" stroke="#c62828" stroke-width="3.5"/>'
    return Markup(line).format(*start, *end)


def _edge(start: Array, end: Array, directed: bool) -> Markup:
    length = float(np.linalg.norm(end - start))
    if length == 0:
        loop = '<circle class="edge" cx="{:.1f}" cy="{:.1f}" r="{}" fill="none" stroke="#888"/>'
        return Markup(loop).format(start[0], start[1] - _RADIUS, _RADIUS * 0.8)

    along = (end - start) / length
    tip = end - along * _RADIUS  # On the rim of the node.
    corners = [start, tip]
    if directed:  # The same line goes on to draw both barbs of an arrowhead.
        across = np.array([-along[1], along[0]])
        base = tip - _ARROW_LENGTH * along
        corners += [base + _ARROW_HALF_WIDTH * across, tip, base - _ARROW_HALF_WIDTH * across]
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)
    line = '<polyline class="edge" points="{}" fill="none" stroke="#888" stroke-width="1.5"/>'
    return Markup(line).format(path)
