"""Gives a batch of PyG's graphs its lineages without following each step of its collation.

Collation makes many small calls for each graph, and following them would cost more than they do.
"""

from typing import Any

from torch import Tensor

from gnncheck.scripts.auditing.following.lineage import joined
from gnncheck.scripts.auditing.following.notes import Notes
from gnncheck.unimported import BaseData


def is_plain_collation(collate: Any, items: Any) -> bool:
    """Whether PyG's own code is about to join graphs that have one kind of node."""
    is_pygs = type(collate).__module__ == "torch_geometric.loader.dataloader"
    if not is_pygs or not isinstance(items, list) or not items:
        return False
    return isinstance(items[0], BaseData) and len(items[0].stores) == 1


def follow_batch(notes: Notes, graphs: list[Any], batch: Any) -> None:
    """Each array whose rows are those of the graphs' arrays, end to end, gets their entries."""
    stores = [graph.stores[0] for graph in graphs]
    for key, whole in batch.stores[0].items():
        if not isinstance(whole, Tensor) or key not in stores[0]:
            continue
        pieces = [store[key] for store in stores]
        if not isinstance(pieces[0], Tensor) or notes.is_learned(pieces[0]):
            continue
        is_stacked = pieces[0].dim() < whole.dim()
        rows = len(pieces) if is_stacked else sum(piece.shape[0] for piece in pieces)
        if rows != whole.shape[0]:  # It was joined along another axis, as edges are.
            continue
        parents = [lineage for piece in pieces if (lineage := notes.lineage_of(piece))]
        if len(parents) == len(pieces):
            notes.set_lineage(whole, joined(parents, 0, whole, is_stacked))
