"""What the names of a solution's arguments say, in coursework.

Unlike a checked model, a solution takes constructor arguments and networkx graphs, and its names
must mean the same in every release: marks depend on them.
"""

from collections.abc import Collection

#: Each kind of generated argument, and the other names that mean it.
KINDS = {
    "x": ("h", "X", "features", "signal"),
    "edge_index": (),
    "edge_label_index": (),
    "batch": (),
    "edge_weight": (),
    "edge_attr": (),
    "pos": (),
    "adj": ("A", "adjacency"),
    "adj_t": (),
    "shift": ("S",),
    "graph": ("g", "G", "g1", "G1", "graph1", "graphs"),
    "other_graph": ("g2", "G2", "graph2"),
    "num_nodes": (),
    "in_channels": ("in_features", "in_dim", "c_in", "d_in", "channels", "input_dim", "emb_dim"),
    "out_channels": ("out_features", "out_dim", "c_out", "d_out", "output_dim"),
    "hidden_channels": ("hidden_features", "hidden_dim"),
    "edge_channels": ("edge_dim",),
    "mlp": ("nn",),
}
_KIND_OF = {name: kind for kind, names in KINDS.items() for name in (kind, *names)}


def kind_by_name(name: str, earlier_kinds: Collection[str]) -> str | None:
    """The kind of argument that a name suggests. After a graph ``g``, ``h`` is another graph."""
    if name in ("h", "H") and "graph" in earlier_kinds:
        return "other_graph"
    return _KIND_OF.get(name)


def is_wanted_despite_default(name: str) -> bool:
    """Whether an optional argument is given all the same, since the task is about it."""
    return _KIND_OF.get(name) == "batch"
