"""Gives a graph the arrays that a model takes: its own where it has them, or else constants."""

from dataclasses import replace
from math import prod

import numpy as np

from gnncheck.generators.features import Feature, Shown, Source, Style
from gnncheck.generators.spec.spatial_kinds import Point
from gnncheck.generators.spec.spec import Spec
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, Graph

#: Where PyG and networkx keep one number for each edge.
_WEIGHT_NAMES = ("edge_weight", "weight", "edge_attr")


def declared_role(argument: str, role: str, graph: Graph) -> str | None:
    """The entry of ``inputs=`` that passes the graph's array for an argument, if it has one."""
    if role == "edge_weight":
        found = [graph.edge[name] for name in (argument, *_WEIGHT_NAMES) if name in graph.edge]
        return role if any(values.size == len(values) for values in found) else None
    arrays = graph.edge if role.startswith("edge") else graph.node
    usual = {"edge": "edge_attr", "positions": "pos"}.get(role, argument)
    values = arrays.get(argument, arrays.get(usual))
    if values is None or role == "batch":
        return None
    return role if role.endswith("category") else f"{role}:{prod(values.shape[1:])}"


class FeatureAttacher:
    """``labels`` is as in ``expressivity``: False leaves out all the graphs' own arrays."""

    def __init__(self, spec: Spec, labels: str | bool) -> None:
        self._spec, self._labels = spec, labels
        self._rng = np.random.default_rng(0)
        self._features = [
            replace(f, source=_constant(f.source), diagonal=f.diagonal and _constant(f.diagonal))
            for f in spec.schema.features
        ]
        self._usual = list(map(self._usual_names, self._features))

    def attach(self, graph: Graph) -> Graph:
        if self._spec.domain.self_loops == "all":
            graph = _with_loops(graph)
        result = Graph(graph.num_nodes, graph.edge_index, directed=graph.directed)
        for feature, usual in zip(self._features, self._usual, strict=True):
            own = self._own(feature, usual, graph)
            result = feature.draw(result, self._rng) if own is None else feature.put(result, own)
        return result

    def _usual_names(self, feature: Feature) -> tuple[str, ...]:
        """Where a graph keeps the values for a feature, if not under the feature's name."""
        points = [field.name for field in self._spec.fields_of(Point)]
        if feature.name in points:
            return ("pos",)
        alike = [f for f in self._features if f.rows == feature.rows and f.name not in points]
        holds_floats = isinstance(feature.source, Shown) and feature.source.rows.dtype.kind == "f"
        if feature.rows == "edge" and holds_floats and not feature.shape:
            return _WEIGHT_NAMES
        if feature.rows == "node" and not holds_floats:
            return ("z", "x", "label") if feature is alike[0] else ("z",)
        if feature is not alike[0]:
            return ()
        return {"node": ("x", "label"), "edge": ("edge_attr",)}.get(feature.rows, ())

    def _own(self, feature: Feature, usual: tuple[str, ...], graph: Graph) -> Array | None:
        arrays = graph.arrays(feature.rows) if self._labels else {}
        names = [feature.name, *usual]
        if "label" in usual and isinstance(self._labels, str):
            names.insert(0, self._labels)
        name = next((name for name in names if name in arrays), None)
        if name is None:
            return None
        assert isinstance(feature.source, Shown)
        values, like = arrays[name], feature.source.rows
        is_category = values.ndim == 1 and values.dtype.kind != "f" and like.size > 1
        is_numeric = values.dtype.kind in "biuf"
        if (
            "label" in usual
            and "label" in arrays
            and (name == "label" or is_category or not is_numeric)
        ):
            return _encoded(arrays["label"], like)
        if not is_numeric:
            raise InputError(f"the graphs' {name} does not hold numbers")
        leading = values.shape[: {"graph": 0, "pair": 2}.get(feature.rows, 1)]
        if values.size != prod(leading) * like.size:
            raise InputError(
                f"the graphs' {name} has {values.size // prod(leading)} values a {feature.rows}, "
                f"but the model's {feature.name} takes {like.size}. "
                "To use constant features, pass labels=False"
            )
        if like.dtype.kind != "f" and (values % 1).any():
            raise InputError(
                f"the model's {feature.name} takes integers, unlike the graphs' {name}"
            )
        fitted: Array = values.reshape(*leading, *like.shape[1:]).astype(like.dtype)
        return fitted


def _constant(source: Source) -> Shown:
    """Ones where the source allows them, or else one of its own values."""
    row = source.draw(1, np.random.default_rng(0), Style("positive"))
    return Shown(next((plain for plain in source.simplify(row) if (plain == 1).all()), row))


def _encoded(labels: Array, like: Array) -> Array:
    """The numbers of labels, as categories for an embedding or else as one-hot rows."""
    shape = len(labels), *like.shape[1:]
    if like.dtype.kind != "f":
        return np.repeat(labels, like.size).reshape(shape)
    if labels.max(initial=0) >= like.size:
        raise InputError(
            f"the graphs have more than {like.size} labels, too many for the model's input width: "
            "give them features as x, or pass labels=False"
        )
    return np.asarray(labels[:, None] == np.arange(like.size), float).reshape(shape)


def _with_loops(graph: Graph) -> Graph:
    source, target = graph.edge_index
    missing = np.setdiff1d(np.arange(graph.num_nodes), source[source == target])
    if graph.edge or not len(missing):  # New loops would have no features.
        return graph
    edges = np.hstack([graph.edge_index, [missing, missing]])
    looped = Graph(graph.num_nodes, edges, directed=graph.directed, node=graph.node)
    return looped.with_pair(**graph.pair).with_whole(**graph.whole)
