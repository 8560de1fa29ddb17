"""Follows the graphs of a data set through a ``DataLoader``, to show if two loaders share some.

Where a batch is collated in the script's own process, each of its tensors gets an ``Origin``, which
says which entries of the data set it holds. A loader's worker processes cannot be seen. So each
graph that a loader offers also gets an id, which is the same in any other loader.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import RandomSampler, SequentialSampler, Subset, SubsetRandomSampler

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.tracking.arrays import as_array
from gnncheck.scripts.auditing.tracking.history import LoaderPass
from gnncheck.scripts.auditing.tracking.notes import Notes
from gnncheck.scripts.auditing.tracking.origins import joined
from gnncheck.unimported import BaseData

#: A graph's id has its position in the low bits, and the address of its data set above them.
_POSITION_BITS = 27
_ADDRESS_MASK = (1 << (63 - _POSITION_BITS)) - 1
#: Python aligns its objects to 16 bytes, so this many low bits of an address are always zero.
_ALIGNMENT_BITS = 4


def is_pyg_collation(collate: Any, items: Any) -> bool:
    """Whether PyG's own code is about to join graphs that have one kind of node."""
    is_pygs = type(collate).__module__ == "torch_geometric.loader.dataloader"
    if not is_pygs or not isinstance(items, list) or not items:
        return False
    return isinstance(items[0], BaseData) and len(items[0].stores) == 1


def track_pyg_batch(notes: Notes, graphs: list[Any], batch: Any) -> None:
    """Give an origin to each tensor of a batch that joins the graphs' tensors row after row."""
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
        parents = [origin for piece in pieces if (origin := notes.origin_of(piece))]
        if len(parents) == len(pieces):
            notes.set_origin(whole, joined(parents, 0, whole, is_stacked))


def pass_over(loader: Any) -> LoaderPass:
    """Describe how many graphs this loader offers, and which, without fetching any."""
    size = None
    with suppress(Exception):  # A sampler need not know its length.
        size = len(loader.sampler)
    has_known_sampler = type(loader.sampler) in (
        RandomSampler,
        SequentialSampler,
        SubsetRandomSampler,
    )
    if not size or loader.batch_size is None or not has_known_sampler:
        return LoaderPass(size, loader.batch_size)

    dataset, positions = _underlying_dataset(loader)
    if type(dataset) is list:
        return LoaderPass(size, loader.batch_size, _ids_in_list(dataset, positions))
    if dataset is loader.dataset and type(loader.sampler) is not SubsetRandomSampler:
        # No subset was unwrapped, so this may be a data set class of the script's own. Another
        # instance of that class may hold the same graphs, so positions prove nothing.
        return LoaderPass(size, loader.batch_size)
    dataset_id = (id(dataset) >> _ALIGNMENT_BITS) & _ADDRESS_MASK
    graph_ids = (dataset_id << _POSITION_BITS) + positions.astype(np.int64)
    return LoaderPass(size, loader.batch_size, graph_ids, dataset_id)


def _underlying_dataset(loader: Any) -> tuple[Any, Array]:
    """The object that holds the loader's graphs, behind any subsets, and their positions in it."""
    dataset = loader.dataset
    if type(loader.sampler) is SubsetRandomSampler:
        positions = as_array(loader.sampler.indices)
    else:
        positions = np.arange(len(dataset))
    while type(dataset) is Subset:
        positions = as_array(dataset.indices)[positions]
        dataset = dataset.dataset
    # The slices of one of PyG's data sets share its `_data`, and each has its own `_indices`.
    attributes = vars(dataset) if hasattr(dataset, "__dict__") else {}
    if attributes.get("_data") is not None and "_indices" in attributes:
        if attributes["_indices"] is not None:
            positions = as_array(attributes["_indices"])[positions]
        dataset = attributes["_data"]
    return dataset, positions


def _ids_in_list(graphs: list[Any], positions: Array) -> Array | None:
    """A graph in a list is known by its address, negated to differ from the ids in data sets."""
    are_objects = not np.isscalar(graphs[0]) and not isinstance(graphs[0], tuple | list)
    if not are_objects:  # Numbers and tuples may be made anew for each list.
        return None
    return np.fromiter((-id(graphs[position]) for position in positions), int)
