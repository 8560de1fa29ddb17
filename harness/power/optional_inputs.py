"""Works out how to pass a graph's own arrays to a model's optional arguments.

A model with ``forward(x, edge_index, edge_attr=None)`` is normally called without ``edge_attr``.
If the graphs have edge features of width 3, the declaration ``inputs={"edge_attr": "edge:3"}``
makes the model get them.
"""

from math import prod

from gnncheck.power.features import WEIGHT_NAMES
from gnncheck.reference.graphs.graph import Graph


def input_declaration(argument: str, role: str, graph: Graph) -> str | None:
    """The entry of ``inputs=`` for this argument, or None if the graph has no array for it.

    ``role`` says what the argument holds:

        role              the graph's array, if none is named as the argument   result
        "edge_weight"     edge_weight, weight or edge_attr, of [E]              "edge_weight"
        "edge"            edge_attr, of [E, 3]                                  "edge:3"
        "positions"       pos, of [N, 2]                                        "positions:2"
        "edge_category"   (none)                                                "edge_category"
    """
    if role == "batch":  # A batch vector is made for each call, and is no array of a graph.
        return None
    if role == "edge_weight":
        found = [graph.edge[name] for name in (argument, *WEIGHT_NAMES) if name in graph.edge]
        has_one_for_each_edge = any(values.size == len(values) for values in found)
        return role if has_one_for_each_edge else None

    arrays = graph.edge if role.startswith("edge") else graph.node
    usual_name = {"edge": "edge_attr", "positions": "pos"}.get(role, argument)
    values = arrays.get(argument, arrays.get(usual_name))
    if values is None:
        return None
    if role.endswith("category"):  # A category is one integer, and so has no width.
        return role
    width = prod(values.shape[1:])
    return f"{role}:{width}"
