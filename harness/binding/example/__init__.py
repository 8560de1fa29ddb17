"""Decides what each tensor of an example is, from its shape and values. Names only break ties."""

from gnncheck.binding.example.axes import bring_nodes_forward
from gnncheck.binding.example.leaves import WAY_OUT, Mirror
from gnncheck.binding.example.pair_lists import choose_edges, find_pair_lists
from gnncheck.binding.example.placing import place, place_queries
from gnncheck.binding.example.plain import plain_frame
from gnncheck.binding.example.refusals import require_understood
from gnncheck.binding.example.typed import two_sided_frame, typed_frame
from gnncheck.binding.plan import Evidence
from gnncheck.generators.schema import Schema
from gnncheck.reference.errors import InputError


def read(mirror: Mirror, nodes_last: bool = False) -> tuple[Schema, Evidence]:
    """Settle the role of each leaf, and learn from the graphs that they describe."""
    leaves = mirror.leaves
    if not any(leaf.shape for leaf in leaves):
        raise InputError(f"the example holds no tensor that could describe a graph. {WAY_OUT}")
    lists = find_pair_lists(leaves)
    if relations := [each for each in lists if each.relation and each.hint != "queries"]:
        frame = typed_frame(leaves, relations)
    else:
        edges = choose_edges(lists, leaves)
        bring_nodes_forward(leaves, edges, nodes_last)
        frame = two_sided_frame(leaves, edges) or plain_frame(leaves, edges)
    if not len(frame.observed.owner):
        raise InputError("the example has no nodes")
    for each in lists:
        if each.leaves[0].slot is None:
            place_queries(each, frame)
    for leaf in leaves:
        if leaf.slot is None:
            leaf.slot = place(leaf, frame)
    require_understood(leaves, frame)
    for container in mirror.dicts:
        container.typed = all(key in frame.types + frame.relations for key in container.items)
    for data in mirror.datas:
        data.left_out = [name for (_, name), leaf in data.attributes.items() if not leaf.parts()]
        data.attributes = {key: leaf for key, leaf in data.attributes.items() if leaf.parts()}
    return frame.observed.learn()
