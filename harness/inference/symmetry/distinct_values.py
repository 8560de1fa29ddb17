"""Makes the repeated floats of an example distinct, so that renumbering them has an effect.

If all edge weights are 1, then reordering the weights alone leaves the model's output as it was.
That would wrongly suggest that the weights need not be reordered together with the edges.
"""

import numpy as np
import torch
from torch import Tensor

from gnncheck.inference.example.sparse import stored_entries, with_entries

#: An array is mostly repeats if at most this share of its nonzero values are distinct.
_MOST_DISTINCT_SHARE = 0.25
#: Each value is multiplied by a random factor from this range.
_FACTOR_RANGE = (0.6, 1.0)


def is_mostly_repeats(array: Tensor) -> bool:
    """Whether the array holds floats with few distinct values, as one-hot rows do."""
    if not array.is_floating_point():
        return False
    values = array if array.layout == torch.strided else stored_entries(array).values
    nonzero = values[values != 0]
    return len(nonzero) > 0 and len(nonzero.unique()) <= _MOST_DISTINCT_SHARE * len(nonzero)


def with_distinct_values(array: Tensor) -> Tensor:
    """The array with each value a little smaller. Zeros stay, as does a dense matrix's symmetry."""
    if array.layout != torch.strided:
        indices, values = stored_entries(array)
        return with_entries(array, indices, with_distinct_values(values))
    rng = np.random.default_rng(0)
    factors = torch.from_numpy(rng.uniform(*_FACTOR_RANGE, tuple(array.shape)))
    is_symmetric = array.dim() > 1 and torch.equal(array, array.mT)
    if is_symmetric:
        factors = (factors + factors.mT) / 2
    return array * factors.to(array.dtype)
