"""Gives a graph the arrays that a model takes, so that the model's expressivity can be measured.

A graph keeps its own features where it has them. Any array that it lacks is filled with one
constant, since random values would tell any two graphs apart. So a bare graph of 5 nodes, for a
model that takes ``x`` of width 3, gets an ``x`` of ones with the shape [5, 3].

A ``Feature`` is one named array that the model takes. ``feature.rows`` is its level, such as
"node", and ``feature.source`` draws its values. ``Shown(array)`` is a source that draws rows of
that array.

A graph's nodes may have categories, such as a networkx attribute "colour" with the values "red" and
"blue". An earlier step has then numbered the categories from 0, and stored those numbers in the
further node array ``label``. The model gets those numbers, as integers or as one-hot rows.
"""

from dataclasses import replace
from math import prod

import numpy as np

from gnncheck.generators.features import Feature, Shown, Source, Style
from gnncheck.generators.spec.spatial_kinds import Point
from gnncheck.generators.spec.spec import Spec
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, Graph

#: Where PyG and networkx keep one number for each edge.
WEIGHT_NAMES = ("edge_weight", "weight", "edge_attr")
#: Where PyG keeps the atomic number of each node.
_ATOMIC_NUMBERS = "z"
#: The node array with the number of each node's category.
_CATEGORY_NUMBERS = "label"


class FeatureAttacher:
    """Turns graphs into inputs for one model.

    Args:
        labels: which node array the model gets as its main features. This is a name, such as
            "colour". True means ``x``, or else ``label``. False ignores all the graphs' arrays.
    """

    def __init__(self, spec: Spec, labels: str | bool) -> None:
        self._spec = spec
        self._uses_graphs_arrays = bool(labels)
        self._chosen_name = labels if isinstance(labels, str) else None
        self._rng = np.random.default_rng(0)
        # Each feature's source now draws only one constant row.
        self._features = [_with_constant_values(feature) for feature in spec.schema.features]
        self._usual = [self._usual_names(feature) for feature in self._features]

    def attach(self, graph: Graph) -> Graph:
        """A graph with these edges and exactly the arrays that the model takes."""
        if self._spec.domain.self_loops == "all":
            graph = _with_loops(graph)
        result = Graph(graph.num_nodes, graph.edge_index, directed=graph.directed)
        for feature, usual in zip(self._features, self._usual, strict=True):
            given = self._given_values(feature, usual, graph)
            if given is None:
                result = feature.draw(result, self._rng)  # It can draw nothing but its constant.
            else:
                result = feature.put(result, given)
        return result

    def _usual_names(self, feature: Feature) -> tuple[str, ...]:
        """The names, beside the feature's own, under which a graph may keep its values."""
        points = [field.name for field in self._spec.fields_of(Point)]
        if feature.name in points:
            return ("pos",)
        # Names such as x and edge_attr go to the first feature of the nodes, or of the edges.
        level = feature.rows
        on_same_level = (each for each in self._features if each.rows == level)
        is_first = feature is next(each for each in on_same_level if each.name not in points)
        holds_floats = _constant_row(feature).dtype.kind == "f"

        if level == "edge":
            has_one_number_an_edge = not feature.shape
            if holds_floats and has_one_number_an_edge:
                return WEIGHT_NAMES
            return ("edge_attr",) if is_first else ()
        if level == "node":
            names = ("x", _CATEGORY_NUMBERS) if is_first else ()
            return names if holds_floats else (_ATOMIC_NUMBERS, *names)
        return ()

    def _given_values(self, feature: Feature, usual: tuple[str, ...], graph: Graph) -> Array | None:
        """The graph's own values for a feature, as the model takes them, or None if it has none."""
        arrays = graph.arrays(feature.rows) if self._uses_graphs_arrays else {}
        is_main_node_feature = (
            _CATEGORY_NUMBERS in usual
        )  # Only the first node feature has that name.
        names = [feature.name, *usual]
        if is_main_node_feature and self._chosen_name is not None:
            names.insert(0, self._chosen_name)
        name = next((name for name in names if name in arrays), None)
        if name is None:
            return None

        model_row = _constant_row(feature)
        values = arrays[name]
        is_numeric = values.dtype.kind in "biuf"  # Booleans, integers or floats.
        # One whole number for each node is passed as it is to a model that takes one number. For a
        # wider model it can only be meant as a category.
        has_one_whole_number_a_row = values.ndim == 1 and values.dtype.kind != "f"
        is_category = has_one_whole_number_a_row and model_row.size > 1
        needs_encoding = name == _CATEGORY_NUMBERS or is_category or not is_numeric
        if is_main_node_feature and needs_encoding and _CATEGORY_NUMBERS in arrays:
            # `values` may be ["red", "blue", "red"]. Use the numbers that the earlier step gave to
            # these categories, such as [0, 1, 0], since those are the same in all the graphs.
            return _encoded(arrays[_CATEGORY_NUMBERS], model_row)
        if not is_numeric:
            raise InputError(f"the graphs' {name} does not hold numbers")
        return _shaped_for_model(name, values, feature, model_row)


def _shaped_for_model(name: str, values: Array, feature: Feature, model_row: Array) -> Array:
    """The graph's array ``name``, with each row in the shape and the dtype of ``model_row``."""
    row_axes = {"graph": 0, "pair": 2}.get(feature.rows, 1)  # How many axes count the rows.
    leading = values.shape[:row_axes]  # (), (N, N), or else (N,) or (E,).
    if values.size != prod(leading) * model_row.size:
        raise InputError(
            f"the graphs' {name} has {values.size // prod(leading)} values a {feature.rows}, "
            f"but the model's {feature.name} takes {model_row.size}. "
            "To use constant features, pass labels=False"
        )
    if model_row.dtype.kind != "f" and (values % 1).any():
        raise InputError(f"the model's {feature.name} takes integers, unlike the graphs' {name}")
    fitted: Array = values.reshape(*leading, *model_row.shape[1:]).astype(model_row.dtype)
    return fitted


def _constant_row(feature: Feature) -> Array:
    """``[1, ...]``: the row that a constant feature draws, in the model's shape and dtype."""
    assert isinstance(feature.source, Shown)
    return feature.source.rows


def _with_constant_values(feature: Feature) -> Feature:
    # A feature of pairs of nodes may have a second source, for the pair of a node with itself.
    diagonal = None if feature.diagonal is None else _constant(feature.diagonal)
    return replace(feature, source=_constant(feature.source), diagonal=diagonal)


def _constant(source: Source) -> Shown:
    """A source that always gives one row: all ones if that is valid, or else a positive row."""
    row = source.draw(1, np.random.default_rng(0), Style("positive"))
    # `simplify` yields only valid rows, and a row of ones is among those that it tries.
    for simpler in source.simplify(row):
        if (simpler == 1).all():
            return Shown(simpler)
    return Shown(row)


def _encoded(labels: Array, model_row: Array) -> Array:
    """The nodes' labels as integers if the model takes integers, and otherwise as one-hot rows."""
    shape = len(labels), *model_row.shape[1:]
    if model_row.dtype.kind != "f":
        return np.repeat(labels, model_row.size).reshape(shape)
    if labels.max(initial=0) >= model_row.size:
        raise InputError(
            f"the graphs have more than {model_row.size} labels, "
            "too many for the model's input width: give them features as x, or pass labels=False"
        )
    return np.asarray(labels[:, None] == np.arange(model_row.size), float).reshape(shape)


def _with_loops(graph: Graph) -> Graph:
    """The graph with a self-loop at every node, for a model that needs them."""
    source, target = graph.edge_index
    missing = np.setdiff1d(np.arange(graph.num_nodes), source[source == target])
    if graph.edge or not len(missing):  # New loops would have no features.
        return graph
    edges = np.hstack([graph.edge_index, [missing, missing]])
    looped = Graph(graph.num_nodes, edges, directed=graph.directed, node=graph.node)
    return looped.with_pair(**graph.pair).with_whole(**graph.whole)
