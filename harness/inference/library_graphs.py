"""Uses what a backend knows of a *library graph*, such as a DGL graph or jraph's ``GraphsTuple``.

A backend takes such a graph apart, and gives each part a role: DGL's ``ndata`` holds "node"
features. Those roles are declared as if the user had given them in ``inputs=``, so that they need
not be guessed. An array with no declared role is left to *the rules* of ``example/``, which guess
from its shape, its values and what the model indexes with it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gnncheck.encode.tensors import name_of_dtype
from gnncheck.frameworks.registry import backend_of_graphs
from gnncheck.generators.spec import nesting
from gnncheck.generators.spec.batch import WHOLE_CALL
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.nesting import Record
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.structure_kinds import Count, Size
from gnncheck.generators.spec.value_kinds import Drawn
from gnncheck.inference import names
from gnncheck.inference.example.graph_lists import find_graph_lists
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.leaves import Example
from gnncheck.options import Options

#: A name may say more than the backend does: ``ndata["pos"]`` is not just "node", but "positions".
_MORE_EXACT_ROLES = {
    "node": ("positions", "node_category"),
    "edge": ("edge_category",),
    "graph": ("cell",),
}
#: The roles of the arrays that give each graph's size, and what each of them counts.
_COUNTED = {"n_node": "node", "n_edge": "edge"}


def _parts_of_graphs(inputs: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """The role, the path and the value of everything inside the library graphs of these inputs."""
    for name, argument in inputs.items():
        for path, part in nesting.walk(argument, name):
            # A `Record` describes an object with named fields, such as a GraphsTuple.
            kind = part.find_class() if isinstance(part, Record) else None
            if kind is not None and (backend := backend_of_graphs(kind)) is not None:
                for key, item in part.items.items():
                    for found in nesting.walk(item, f"{path}.{key}"):
                        yield backend.roles.get(key, "constant"), *found


def with_known_roles(arguments: Mapping[str, Any], options: Options) -> Options:
    """The options, with each array of a library graph declared, unless the user has done so."""
    declared = dict(options.get("inputs") or {})
    example = Example(arguments, {}, find_graph_lists(arguments))
    parts = _parts_of_graphs(example.inputs)
    leaves = [(role, part) for role, _, part in parts if isinstance(part, Leaf)]
    totals = {int(leaf.array.sum()) for role, leaf in leaves if role in _COUNTED}
    sizes_tell_rows = len(totals) > 1  # Not with as many nodes as edges, or with no counts at all.
    for role, leaf in leaves:
        known = _declaration(role, leaf, sizes_tell_rows)
        if known is not None and leaf.name not in declared:
            declared.setdefault(leaf.path, known)
    return {**options, "inputs": declared}


def _declaration(role: str, leaf: Leaf, sizes_tell_rows: bool) -> str | Field | None:
    """What to declare for one array of a library graph, or None to leave it to the usual rules.

    ``sizes_tell_rows`` says that the rules could tell rows of nodes from rows of edges by number.
    """
    if role in _COUNTED:
        dtype = name_of_dtype(leaf.dtype)
        return Field("graph", Size(_COUNTED[role]), dtype=dtype, array=leaf.form)
    if role == "num_nodes" and leaf.dict_key is not None:  # {"user": 7, "item": 5}
        return Field(WHOLE_CALL, Count("node", type=leaf.dict_key), array=leaf.form)
    if names.role_of(leaf.name) in _MORE_EXACT_ROLES.get(role, ()):
        return None
    # Integers such as ndata["parent"] may be an index and not features, which only the rules can
    # see. So such an array is left undeclared, provided that its length tells the rules whether
    # it has a row for each node or for each edge.
    is_in_a_dict = isinstance(leaf.dict_key, str)
    may_be_an_index = role in ("node", "edge") and leaf.holds_integers and is_in_a_dict
    return None if may_be_an_index and sizes_tell_rows else role


def with_labels_marked(spec: Spec) -> Spec:
    """Mark as labels the arrays of a library graph that the model has no need to read.

    These are its targets, its ids, and features that the model is also handed on their own, as in
    ``model(g, g.ndata["x"])``. No law then complains that they are unused.
    """
    inside = {path: part for _, path, part in _parts_of_graphs(spec.inputs)}
    if not inside or not spec.examples:
        return spec
    batch = spec.batch(spec.examples)
    drawn = {path: part for path, part in spec.walk() if _is_drawn(part)}
    values = {path: batch.array(field.row_set, field.name) for path, field in drawn.items()}
    values_outside = [array for path, array in values.items() if path not in inside]

    def is_spare(path: str) -> bool:
        words = names.words_of(path)
        is_dgl_id = words[-1] == "_ID"
        if is_dgl_id or any(map(names.is_label, words[1:])):
            return True
        return any(np.array_equal(values[path], other) for other in values_outside)

    spares = {path for path in drawn if path in inside and is_spare(path)}
    return spec.with_inputs(
        lambda path, part: replace(part, label=True) if path in spares else part
    )


def _is_drawn(part: Any) -> bool:
    is_field = isinstance(part, Field) and isinstance(part.kind, Drawn)
    return is_field and part.rows in ("node", "edge")
