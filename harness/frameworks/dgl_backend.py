"""Takes DGL's graphs apart and builds them again. DGL's models are ordinary torch modules.

A graph's *parts* are the dict that ``Dgl.unpack`` gives, and the arguments of ``dgl_graph``.

A *block* is DGL's bipartite graph for one layer of neighbour sampling. Its edges lead from source
nodes to destination nodes, and the destinations are the first of the sources. gnncheck does not
sample: in the blocks that it builds, every node is both a source and a destination.
"""

import inspect
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from gnncheck.frameworks.protocol import Backend
from gnncheck.reference.errors import InputError
from gnncheck.unimported import stand_in

#: The ``canonical_etypes`` of a graph that has no node or edge types.
_UNTYPED = [("_N", "_E", "_N")]
_DGLGraph = stand_in("dgl", "DGLGraph")
_DGLError = stand_in("dgl", "DGLError")


@dataclass
class Blocks:
    """Wraps the block, or list of blocks, of a user's example, so that it is read as one graph."""

    sampled: Any


def dgl_graph(
    edge_index: Any,
    num_nodes: Any,
    ndata: Any,
    edata: Any,
    batch_num_nodes: Any = None,
    batch_num_edges: Any = None,
    dstdata: Any = None,
    layers: Any = None,
) -> Any:
    """Build a DGL graph. The arguments decide which of four kinds it is.

    - A heterograph, if ``edge_index`` is a dict by edge type.
    - A plain graph or a batch of them, if ``batch_num_nodes`` is given.
    - A list of equal blocks, if ``layers`` gives their number.
    - Otherwise, one block.
    """
    import dgl

    if isinstance(edge_index, dict):
        ends = {relation: tuple(pairs) for relation, pairs in edge_index.items()}
        graph = dgl.heterograph(ends, num_nodes)
        for view, tables in ((graph.nodes, ndata), (graph.edges, edata)):
            for name, by_type in tables.items():
                for kind, values in by_type.items():
                    view[kind].data[name] = values
        return graph

    if batch_num_nodes is not None:
        graph = dgl.graph(tuple(edge_index), num_nodes=num_nodes)
        graph.set_batch_num_nodes(batch_num_nodes)
        graph.set_batch_num_edges(batch_num_edges)
        graph.ndata.update(ndata)
        graph.edata.update(edata)
        return graph

    def new_block() -> Any:
        block = dgl.create_block(tuple(edge_index), num_nodes, num_nodes)
        block.srcdata.update(ndata)
        block.dstdata.update(ndata | (dstdata or {}))
        block.edata.update(edata)
        return block

    if layers is not None:
        return [new_block() for _ in range(layers)]
    return new_block()


class Dgl(Backend):
    """A ``DGLGraph``: plain, batched, with types, or sampled blocks."""

    name = "dgl"
    graph_type = (_DGLGraph, Blocks)
    roles = {  # noqa: RUF012
        "edge_index": "edge_index",
        "num_nodes": "num_nodes",
        "batch_num_nodes": "n_node",
        "batch_num_edges": "n_edge",
        "ndata": "node",
        "dstdata": "node",
        "edata": "edge",
    }

    @property
    def imports(self) -> Mapping[str, str]:  # type: ignore[override]
        """A reproduction whose text has ``dgl_graph(`` gets a copy of that function's source.

        Reproductions run without gnncheck, so ``dgl_graph`` must use no other name of this file.
        """
        return {"dgl_graph(": f"from typing import Any\n{inspect.getsource(dgl_graph)}"}

    def unpack(self, graph: Any) -> dict[str, Any]:
        if isinstance(graph, Blocks):  # The blocks of a user's example.
            return _mirrored_parts(graph.sampled)
        if graph.is_block:  # Any other block is read just as it is.
            return _block_parts([graph])
        if graph.canonical_etypes != _UNTYPED:
            return _typed_parts(graph)
        return {
            "edge_index": torch.stack(graph.edges()),
            "num_nodes": graph.num_nodes(),
            "batch_num_nodes": graph.batch_num_nodes(),
            "batch_num_edges": graph.batch_num_edges(),
            "ndata": dict(graph.ndata),
            "edata": dict(graph.edata),
        }

    def pack(self, **parts: Any) -> Any:
        return dgl_graph(**parts)

    def as_graph(self, argument: Any) -> Any:
        items = argument if isinstance(argument, list | tuple) else [argument]
        are_blocks = items and all(isinstance(each, _DGLGraph) and each.is_block for each in items)
        return Blocks(argument) if are_blocks else argument

    def needs_neighbours(self, error: BaseException) -> bool:
        """Whether a layer raised the error because some node has no incoming edge.

        DGL has a single class of error. So this looks at the frame that raised it: that must be
        a module's method, and must hold a graph with such a node.
        """
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if not isinstance(error, _DGLError) or not frames:
            return False
        variables = frames[-1].f_locals
        is_in_layer = isinstance(variables.get("self"), torch.nn.Module)
        graphs = [each for each in variables.values() if isinstance(each, _DGLGraph)]
        return is_in_layer and any(map(_has_unreached_node, graphs))

    def graph_code(self, parts: Mapping[str, str]) -> str:
        return f"dgl_graph({', '.join(f'{name}={code}' for name, code in parts.items())})"


def _has_unreached_node(graph: Any) -> bool:
    return any((graph.in_degrees(etype=each) == 0).any() for each in graph.canonical_etypes)


def _block_parts(blocks: Sequence[Any]) -> dict[str, Any]:
    """The parts of the first block. Its sources include the nodes of all the later blocks."""
    first = blocks[0]
    if first.canonical_etypes != _UNTYPED:
        raise InputError("blocks with types cannot be read: give the whole graph as the example")
    parts = {
        "edge_index": torch.stack(first.edges()),
        "num_nodes": first.num_src_nodes(),
        "ndata": dict(first.srcdata),
        "edata": dict(first.edata),
    }
    if dstdata := _data_of_destinations(blocks):
        parts["dstdata"] = dstdata
    return parts


def _data_of_destinations(blocks: Sequence[Any]) -> dict[str, torch.Tensor]:
    """The features that the blocks hold for their destinations only, such as labels.

    In the blocks that gnncheck builds, every node is a destination and needs a row of each such
    feature. The example has rows for only some nodes, so its rows are repeated in a cycle.
    """
    sources = blocks[0].srcdata
    nodes = torch.arange(blocks[0].num_src_nodes())
    features: dict[str, torch.Tensor] = {}
    for block in blocks:
        for name, rows in block.dstdata.items():
            # A block's destinations are its first sources.
            is_from_sources = name in sources and torch.equal(sources[name][: len(rows)], rows)
            if len(rows) and not is_from_sources:
                features.setdefault(name, rows[nodes % len(rows)])
    return features


def _mirrored_parts(sampled: Any) -> dict[str, Any]:
    """The parts of an example's blocks, with the reverse of each edge added where it is missing.

    In a sampled block, the nodes that are only sources have no incoming edge. They are about to
    become destinations, and many of DGL's layers refuse a destination with no incoming edge.
    """
    is_several = isinstance(sampled, list | tuple)
    parts = _block_parts(sampled if is_several else [sampled])
    edges, num_nodes = parts["edge_index"], parts["num_nodes"]
    source, target = edges.long()
    # Each pair of nodes as one number.
    lacks_reverse = ~torch.isin(target * num_nodes + source, source * num_nodes + target)
    parts["edge_index"] = torch.cat([edges, edges[:, lacks_reverse].flip(0)], dim=1)
    parts["edata"] = {
        name: torch.cat([rows, rows[lacks_reverse]]) for name, rows in parts["edata"].items()
    }
    if is_several:
        parts["layers"] = len(sampled)
    return parts


def _typed_parts(graph: Any) -> dict[str, Any]:
    """The parts of a heterograph. A batch of heterographs is read as one graph."""
    relations = graph.canonical_etypes
    return {
        "edge_index": {each: torch.stack(graph.edges(etype=each)) for each in relations},
        "num_nodes": {each: graph.num_nodes(each) for each in graph.ntypes},
        "ndata": _by_name(graph.nodes, graph.ntypes),
        "edata": _by_name(graph.edges, relations),
    }


def _by_name(view: Any, types: list[Any]) -> dict[str, dict[Any, Any]]:
    """The features of a graph's nodes or edges, by name and then by type."""
    tables: dict[str, dict[Any, Any]] = {}
    for kind in types:
        for name, values in view[kind].data.items():
            tables.setdefault(name, {})[kind] = values
    return tables
