"""Says what a ``DataLoader`` offers, which identifies graphs whose labels cannot be followed."""

from contextlib import suppress
from typing import Any

import numpy as np
from torch.utils.data import RandomSampler, SequentialSampler, Subset, SubsetRandomSampler

from gnncheck.reference.graphs.graph import Array
from gnncheck.scripts.auditing.following.flows import LoaderPass, as_array

#: Leaves room, in an item's number, for its place in a data set.
_PLACE_BITS = 27
_ADDRESS_MASK = (1 << (63 - _PLACE_BITS)) - 1


def pass_over(loader: Any) -> LoaderPass:
    """Describe a pass over this loader: how many items it offers, and which."""
    size = None
    with suppress(Exception):  # A sampler need not know its length.
        size = len(loader.sampler)
    return LoaderPass(size, loader.batch_size, _items(loader) if size else None)


def _items(loader: Any) -> Array | None:
    """A number for each graph, which is the same in any loader, or None if that is not known.

    No graph is fetched for it. A graph in a list is known by its id. Any other is known by the
    address of the data set that it was split from, and by its place in that.
    """
    sampler, dataset = loader.sampler, loader.dataset
    if loader.batch_size is None:
        return None
    if type(sampler) is SubsetRandomSampler:
        places, is_split = as_array(sampler.indices), True
    elif type(sampler) in (RandomSampler, SequentialSampler):
        places, is_split = np.arange(len(dataset)), False
    else:
        return None
    while type(dataset) is Subset:
        places, is_split = as_array(dataset.indices)[places], True
        dataset = dataset.dataset

    if type(dataset) is list:
        are_graphs = not np.isscalar(dataset[0]) and not isinstance(dataset[0], tuple | list)
        return np.fromiter((-id(dataset[place]) for place in places), int) if are_graphs else None
    # A slice of one of PyG's data sets is a shallow copy, with the places of its own graphs.
    own = vars(dataset) if hasattr(dataset, "__dict__") else {}
    if own.get("_data") is not None and "_indices" in own:
        if own["_indices"] is not None:
            places = as_array(own["_indices"])[places]
        dataset, is_split = own["_data"], True
    if not is_split:  # Two such objects may well hold the same graphs.
        return None
    numbers: Array = places.astype(np.int64) + (((id(dataset) >> 4) & _ADDRESS_MASK) << _PLACE_BITS)
    return numbers
