"""What is known of the parts of a graph that a backend takes apart, such as DGL's or jraph's.

A *role* says what an input is, in the words of the option ``inputs``, such as "node" or "cell".
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gnncheck.encode.tensors import name_of_dtype
from gnncheck.frameworks.registry import backend_of_graphs
from gnncheck.generators.spec import nesting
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

#: For features of a set, the roles that a name may give, which say more than the set alone.
_NARROWER = {"node": ("positions", "node_category"), "edge": ("edge_category",), "graph": ("cell",)}
#: The roles of the arrays that give each graph's size, and what each of them counts.
_COUNTED = {"n_node": "node", "n_edge": "edge"}


def _parts_of_graphs(inputs: Mapping[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """The role, the path and the value of everything inside the graphs among these inputs."""
    for name, argument in inputs.items():
        for path, part in nesting.walk(argument, name):
            kind = part.find_class() if isinstance(part, Record) else None
            if kind is not None and (backend := backend_of_graphs(kind)) is not None:
                for key, item in part.items.items():
                    for found in nesting.walk(item, f"{path}.{key}"):
                        yield backend.roles.get(key, "constant"), *found


def with_known_roles(arguments: Mapping[str, Any], options: Options) -> Options:
    """The options, with the arrays of any such graph declared, unless the user has done so."""
    declared = dict(options.get("inputs") or {})
    example = Example(arguments, {}, find_graph_lists(arguments))
    parts = _parts_of_graphs(example.inputs)
    leaves = [(role, part) for role, _, part in parts if isinstance(part, Leaf)]
    totals = {int(leaf.array.sum()) for role, leaf in leaves if role in _COUNTED}
    is_ambiguous = len(totals) < 2  # As many nodes as edges, or no counts at all.
    for role, leaf in leaves:
        known = _declaration(role, leaf, is_ambiguous)
        if known is not None and leaf.name not in declared:
            declared.setdefault(leaf.path, known)
    return {**options, "inputs": declared}


def _declaration(role: str, leaf: Leaf, is_ambiguous: bool) -> str | Field | None:
    """What to declare for one array of such a graph, or None to leave it to inference.

    ``is_ambiguous`` says that the graph's own counts do not tell its nodes from its edges.
    """
    if role in _COUNTED:
        dtype = name_of_dtype(leaf.dtype)
        return Field("graph", Size(_COUNTED[role]), dtype=dtype, array=leaf.form)
    if role == "num_nodes" and leaf.dict_key is not None:
        return Field("batch", Count("node", leaf.dict_key), array=leaf.form)
    if names.role_of(leaf.name) in _NARROWER.get(role, ()):
        return None
    # One of several named arrays of integers may point at nodes, which is left for inference.
    may_point = role in ("node", "edge") and leaf.holds_integers and isinstance(leaf.dict_key, str)
    return None if may_point and not is_ambiguous else role


def with_spares_marked(spec: Spec) -> Spec:
    """Mark as labels the arrays of such a graph that the model has no need to read.

    These are its targets, its ids, and features that the model is also handed on their own.
    """
    inside = {path: part for _, path, part in _parts_of_graphs(spec.inputs)}
    if not inside or not spec.examples:
        return spec
    batch = spec.batch(spec.examples)
    drawn = {path: part for path, part in spec.walk() if _is_drawn(part)}
    values = {path: batch.array(field.sides[0], field.name) for path, field in drawn.items()}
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
