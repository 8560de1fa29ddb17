"""Says which graphs a loader's batch is made of.

A tensor's *lineage* says which entries of the data set it holds. A batch of PyG's gets its lineages
in one go. Collation makes many small calls for each graph, and following them would cost more than
they do.
"""

from hashlib import blake2b
from numbers import Number
from typing import Any

import numpy as np
from torch import Tensor

from gnncheck.containers import leaves
from gnncheck.scripts.auditing.following.flows import as_array, digest
from gnncheck.scripts.auditing.following.lineage import Member, joined
from gnncheck.scripts.auditing.following.notes import Notes, has_entries
from gnncheck.unimported import BaseData


def is_plain_collation(collate: Any, items: Any) -> bool:
    """Whether PyG's own code is about to join graphs that have one kind of node."""
    is_pygs = type(collate).__module__ == "torch_geometric.loader.dataloader"
    if not is_pygs or not isinstance(items, list) or not items:
        return False
    return isinstance(items[0], BaseData) and len(items[0].stores) == 1


def follow_batch(notes: Notes, graphs: list[Any], batch: Any) -> None:
    """Give a lineage to each array of the batch that joins the graphs' arrays row after row."""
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


def number_by_contents(notes: Notes, graphs: Any, batch: Any) -> None:
    """Note which graphs the batch's tensors are of, knowing each graph by a hash of its contents.

    This is for a data set that builds a graph each time it is asked, so that no array lasts.
    """
    if not isinstance(graphs, list):
        return
    members = []
    for graph in graphs:
        number = _number_of(graph)
        if number is None:
            return
        members.append(Member(number, None))
    for _, part in leaves(batch, ""):
        if isinstance(part, Tensor) and (lineage := notes.lineage_of(part)):
            lineage.known_members = members


def _number_of(graph: Any) -> int | None:
    """A hash of the graph, or None unless it is plain values alone, with a matrix among them."""
    contents, has_matrix = blake2b(digest_size=7), False
    for _, part in leaves(graph, ""):
        is_dense = isinstance(part, Tensor) and has_entries(part)
        if not is_dense and not isinstance(part, np.ndarray | np.generic | Number | str):
            return None
        array = as_array(part)
        if array.dtype.hasobject:
            return None
        contents.update(repr(digest(array)).encode())
        has_matrix |= array.ndim > 1
    return int.from_bytes(contents.digest()) if has_matrix else None
