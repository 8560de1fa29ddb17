"""Reads a matrix of nodes by hyperedges, which looks just like a matrix of features."""

import torch

from gnncheck.containers import tensors
from gnncheck.generators.spec.batch import EDGES
from gnncheck.generators.spec.layouts import Joined
from gnncheck.generators.spec.matrix_kinds import Incidence
from gnncheck.generators.spec.value_kinds import Scalar
from gnncheck.inference import names
from gnncheck.inference.example.frame import Frame
from gnncheck.inference.example.leaves import Leaf
from gnncheck.inference.example.matrices import sparse_layout
from gnncheck.inference.example.watching import Watcher
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.torch_models.caller import as_arrays

_MOST_ENTRIES = 10**7


def read_incidence(leaf: Leaf, frame: Frame, watch: Watcher) -> None:
    """If it is declared or named one, or if the model takes a column more."""
    if len(leaf.shape) != 2 or frame.node_types or frame.mask is not None:
        return
    if frame.num_nodes not in leaf.shape or leaf.role not in ("", "incidence"):
        return
    axis, doubt = 1 - leaf.shape.index(frame.num_nodes), ""
    if not leaf.role and not names.says(leaf.name, ("incidence",)):
        if not _is_a_pattern(leaf, axis) or not _takes_a_column_more(leaf, axis, watch):
            return
        doubt = (
            f"{leaf.path} was read as a matrix of nodes by hyperedges. "
            f"Say inputs={{{leaf.path!r}: 'incidence'}} if so, and 'node' if it holds features."
        )
    size = leaf.shape[axis]
    columns = EDGES if frame.sizes.get(EDGES) == size else frame.new_set("hyperedge", size)
    leaf.read_as(
        "pair",
        Incidence(columns.name, Scalar()),
        "Its columns are rows of another set",
        doubt,
        layout=Joined() if leaf.is_dense else sparse_layout(leaf),
        axes=None if axis else (1, 0),
    )


def _is_a_pattern(leaf: Leaf, axis: int) -> bool:
    """Whether it has many zeros, and something in each column."""
    if leaf.form != "torch" or leaf.shape[axis] < 2 or leaf.given.numel() > _MOST_ENTRIES:
        return False
    present = leaf.array != 0
    return bool(present.mean() < 0.8 and present.any(axis=1 - axis).all())


def _takes_a_column_more(leaf: Leaf, axis: int, watch: Watcher) -> bool:
    """A model of features has a weight for each column, or an output."""
    matrix = leaf.given.detach().to_dense()
    wider = torch.cat([matrix, matrix.narrow(axis, 0, 1)], axis)
    after = watch({leaf: wider if leaf.is_dense else wider.to_sparse(layout=leaf.given.layout)})
    if after.result is None or (before := watch()).result is None:
        return False
    old, new = (as_arrays(dict(tensors(each.result, ""))) for each in (before, after))
    if not all(path in new and new[path].shape[1:] == old[path].shape[1:] for path in old):
        return False
    return not all(ROUGHLY.agree(old[path], new[path]) for path in old)
