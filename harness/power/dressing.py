"""Gives a graph the arrays that a model takes: its own where it has them, or else constants."""

from dataclasses import replace
from math import prod

import numpy as np

from gnncheck.binding.roles import role_of
from gnncheck.generators.features import Rows, Source, Style
from gnncheck.generators.schema import Feature
from gnncheck.properties.engine.subject import Subject
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, Graph

#: Where a graph keeps the values for an argument of each role, if not under the argument's name.
_USUAL_NAMES = {
    "node": ("x", "label"),
    "node_category": ("z", "x", "label"),
    "edge": ("edge_attr",),
    "edge_weight": ("edge_weight",),
    "positions": ("pos",),
}


class Wardrobe:
    """``labels`` is as in ``expressivity``: False leaves out all the graphs' own arrays."""

    def __init__(self, subject: Subject, labels: str | bool) -> None:
        self._subject, self._labels = subject, labels
        self._rng = np.random.default_rng(0)
        self._features = [
            replace(f, source=_constant(f.source), diagonal=f.diagonal and _constant(f.diagonal))
            for f in subject.schema.features
        ]

    def dress(self, graph: Graph) -> Graph:
        if self._subject.domain.self_loops == "all":
            graph = _with_loops(graph)
        dressed = Graph(graph.num_nodes, graph.edge_index, directed=graph.directed)
        for feature in self._features:
            own = self._own(feature, graph)
            if own is None:
                dressed = feature.draw(dressed, self._rng, Style())
            else:
                dressed = feature.put(dressed, own)
        return dressed

    def _own(self, feature: Feature, graph: Graph) -> Array | None:
        arrays = getattr(graph, feature.group) if self._labels else {}
        is_first = feature is next(f for f in self._features if f.group == feature.group)
        usual = _USUAL_NAMES.get(role_of(feature.name) or (feature.group if is_first else ""), ())
        names = [feature.name, *usual]
        if "label" in usual and isinstance(self._labels, str):
            names.insert(0, self._labels)
        name = next((name for name in names if name in arrays), None)
        if name is None:
            return None
        assert isinstance(feature.source, Rows)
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
        leading = values.shape[: {"whole": 0, "pair": 2}.get(feature.group, 1)]
        if values.size != prod(leading) * like.size:
            raise InputError(
                f"the graphs' {name} has {values.size // prod(leading)} values a {feature.group}, "
                f"but the model's {feature.name} takes {like.size}. "
                "To use constant features, pass labels=False"
            )
        if like.dtype.kind != "f" and (values % 1).any():
            raise InputError(
                f"the model's {feature.name} takes integers, unlike the graphs' {name}"
            )
        fitted: Array = values.reshape(*leading, *like.shape[1:]).astype(like.dtype)
        return fitted


def _constant(source: Source) -> Rows:
    """Ones where the source allows them, or else one of its own values."""
    row = source.draw(1, np.random.default_rng(0), Style("positive"))
    return Rows(next((plain for plain in source.simplify(row) if (plain == 1).all()), row))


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
