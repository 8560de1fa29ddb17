"""Follows labels through the torch calls that a script makes on its data, before any weight.

    y_train = F.one_hot(y)[train_idx].float()     # Still the labels of the nodes `train_idx`.

Each result gets an ``Origin``, which says which entries of the script's arrays it holds. Labels
cannot be told from other data at this point, so all data is followed. Where a function here returns
None, the call cannot be followed, and its result counts as a new array with entries of its own.
"""

from typing import Any

import torch
from torch import Tensor

from gnncheck.scripts.auditing.tracking import origins
from gnncheck.scripts.auditing.tracking.arrays import is_dense
from gnncheck.scripts.auditing.tracking.notes import Call, Notes
from gnncheck.scripts.auditing.tracking.origins import BatchSlice, Origin

#: These keep their first argument's values in order, and read at most the dtype of any other.
COPIES = {
    *("to", "type", "type_as", "cpu", "cuda", "clone", "detach", "data", "contiguous"),
    *("pin_memory", "deepcopy", "tensor", "as_tensor", "long", "int", "short", "float"),
    *("double", "half", "bfloat16", "bool", "byte", "view", "view_as", "reshape", "reshape_as"),
    *("squeeze", "unsqueeze", "flatten", "ravel", "unflatten", "requires_grad", "share_memory"),
}
#: These pick or reorder the entries of their first argument.
INDEXING = {
    *("getitem", "index_select", "gather", "take", "masked_select", "narrow", "select", "t", "T"),
    *("mT", "transpose", "permute", "expand", "expand_as", "broadcast_to", "repeat"),
    *("repeat_interleave", "tile", "flip", "roll", "split", "split_with_sizes", "chunk"),
    *("tensor_split", "unbind"),
}
JOINS = frozenset({"cat", "concat", "concatenate", "stack"})
#: These work entry by entry, so a label is still that label afterwards, as in ``y / std``.
_ELEMENTWISE = {
    *("add", "sub", "rsub", "mul", "div", "truediv", "true_divide", "neg", "log", "log1p"),
    *("log10", "exp", "sqrt", "clamp", "clip", "round", "nan_to_num", "eq", "ne", "gt", "ge"),
    *("lt", "le", "dropout", "normalize"),
}


def track_data(notes: Notes, call: Call) -> None:
    """Give an origin to each tensor that a call on data returns or writes into."""
    first = call.tensors[0]
    if call.name == "setitem":
        notes.set_origin(first, _after_writing(notes, call))
    elif isinstance(call.result, Tensor):
        _track_one_result(notes, call)
    elif call.name in INDEXING and (parent := notes.origin_of(first)):  # As `split` does.
        for part, result in enumerate(call.result):
            args, kwargs = call.args[1:], call.kwargs
            origin = origins.indexed(parent, call.function, args, kwargs, result, part)
            notes.set_origin(result, origin)


def _track_one_result(notes: Notes, call: Call) -> None:
    result = call.result
    is_in_place = result is call.tensors[0]
    # Dropout in evaluation mode returns its very input, as a needless copy does.
    if is_in_place and (call.name in COPIES or call.name == "dropout"):
        known = notes.note_of(result).origin
        if known is None or known.shape == result.shape:  # Nothing changed, as in `x.cpu()`.
            return
    origin = _origin_of_result(notes, call) if is_dense(result) else None
    if origin is not None or is_in_place:  # A tensor that was overwritten loses its old origin.
        notes.set_origin(result, origin)
    elif call.name not in INDEXING:  # Indexing may have dropped some of a batch's graphs.
        _pass_on_graph_sizes(notes, call)


def _pass_on_graph_sizes(notes: Notes, call: Call) -> None:
    """Note that what is computed from a batch of graphs is about the same graphs."""
    for tensor in call.tensors:
        known = notes.note_of(tensor).origin  # Unlike `origin_of`, this makes no new origin.
        if known is not None and len(known.graph_sizes) > 1:
            if origin := notes.origin_of(call.result):
                origin.graph_sizes = known.graph_sizes
            return


def _origin_of_result(notes: Notes, call: Call) -> Origin | None:
    name, result = call.name, call.result
    is_made_from_list = name in ("tensor", "as_tensor") and not isinstance(call.args[0], Tensor)
    if name in JOINS or is_made_from_list:
        return _after_joining(notes, call)
    if name in _ELEMENTWISE:
        return _after_elementwise(notes, call)
    if name == "copy":
        copied = notes.origin_of(call.tensors[1])
        return origins.reshaped(copied, result) if copied and copied.shape == result.shape else None
    if name == "where" and len(call.args) == 3:
        return _after_where(notes, call)
    if name == "scatter":
        return _after_scatter(notes, call)
    is_followed = name in COPIES or name in INDEXING or name in ("one_hot", "masked_fill", "argmax")
    if not is_followed:
        return None

    parent = notes.origin_of(call.tensors[0])
    if parent is None:
        return None
    if name in COPIES:
        keeps_entries = parent.shape.numel() == result.numel()
        return origins.reshaped(parent, result) if keeps_entries else None
    if name == "one_hot":
        return origins.one_hot(parent, result)
    if name == "masked_fill":
        return origins.masked(parent, ~call.tensors[1], result)
    if name == "argmax":
        return _after_argmax(call, parent)
    return _after_indexing(notes, call, parent)


def _after_argmax(call: Call, parent: Origin) -> Origin | None:
    """``one_hot.argmax(1)`` undoes a one-hot code. Any column can stand for a row's label."""
    is_by_row = len(parent.shape) == 2 and call.argument(1, "dim") in (1, -1)
    if not is_by_row:
        return None
    first_column = origins.indexed(parent, torch.select, (1, 0), {}, call.result)
    return origins.reshaped(first_column, call.result)


def _after_indexing(notes: Notes, call: Call, parent: Origin) -> Origin | None:
    """A call that picks or reorders the entries of a tensor whose origin is ``parent``."""
    tensor, result = call.tensors[0], call.result
    if not call.args or call.args[0] is not tensor or result is tensor:
        return None
    if call.name == "getitem" and _looks_up_one_hot(tensor, call.args[1]):
        classes = notes.origin_of(call.args[1])
        return classes and origins.one_hot(classes, result)
    is_source_array = parent.depth == 0  # No indexing or reshaping lies behind it.
    if is_source_array and _repeats_classes(tensor, result):
        return None
    if call.name == "expand_as":
        return origins.indexed(parent, Tensor.expand, (result.shape,), {}, result)
    origin = origins.indexed(parent, call.function, call.args[1:], call.kwargs, result)
    if call.name == "getitem":
        origin.batch_slice = _batch_slice(call.args[1], tensor.shape) or origin.batch_slice
    return origin


def _repeats_classes(tensor: Tensor, result: Tensor) -> bool:
    """Whether it is like ``arange(3).repeat(40)``, which makes 120 labels and not copies of 3."""
    is_repeated = tensor.dim() == 1 and 1 < len(tensor) < result.numel()
    return is_repeated and torch.equal(tensor, torch.arange(len(tensor)).to(tensor))


def _looks_up_one_hot(table: Tensor, index: Any) -> bool:
    """Whether it is ``torch.eye(classes)[labels]``."""
    if not isinstance(index, Tensor) or index.dtype != torch.int64 or table.dim() != 2:
        return False
    size = table.shape[0]
    if table.shape[1] != size or size >= index.numel():
        return False
    return torch.equal(table, torch.eye(size, dtype=table.dtype, device=table.device))


def _batch_slice(index: Any, shape: torch.Size) -> BatchSlice | None:
    """The index's first slice. It shows later whether a loop over batches reached the end."""
    parts = index if isinstance(index, tuple) else (index,)
    for part, size in zip(parts, shape, strict=False):
        if isinstance(part, slice) and part != slice(None):
            return BatchSlice(start=part.indices(size)[0], total=size)
    return None


def _after_joining(notes: Notes, call: Call) -> Origin | None:
    """``cat``, ``stack``, or ``torch.tensor([label, label])``."""
    pieces = call.argument(0, "tensors")
    if not all(isinstance(piece, Tensor) for piece in pieces):
        return None
    parents = [origin for piece in pieces if (origin := notes.origin_of(piece))]
    if len(parents) < len(pieces):
        return None
    if call.name not in JOINS:
        stacked = origins.joined(parents, 0, call.result, is_stacked=True)
        return origins.reshaped(stacked, call.result)
    axis = call.argument(1, "dim", call.kwargs.get("axis", 0))
    return origins.joined(parents, axis, call.result, is_stacked=call.name == "stack")


def _after_elementwise(notes: Notes, call: Call) -> Origin | None:
    """``(y - mean) / std`` or ``y * mask``, where just one operand is as large as the result."""
    result = call.result
    operands = [(tensor, origin) for tensor in call.tensors if (origin := notes.origin_of(tensor))]
    masks = [tensor for tensor, origin in operands if origin.is_mask]
    is_masking = call.name == "mul" and len(operands) == 2 and len(masks) == 1
    if is_masking:
        operands = [(tensor, origin) for tensor, origin in operands if tensor is not masks[0]]
    whole = [origin for tensor, origin in operands if tensor.numel() == result.numel()]
    if len(whole) != 1:
        return None
    origin = origins.reshaped(whole[0], result)
    return origins.masked(origin, masks[0], result) if is_masking else origin


def _after_where(notes: Notes, call: Call) -> Origin | None:
    """``where(mask, y, constant)``, in either order."""
    condition, if_true, if_false = call.args
    for values, other, keep in ((if_true, if_false, condition), (if_false, if_true, ~condition)):
        if isinstance(values, Tensor) and not _is_constant(values) and _is_constant(other):
            parent = notes.origin_of(values)
            return parent and origins.masked(parent, keep, call.result)
    return None


def _is_constant(values: Any) -> bool:
    if not isinstance(values, Tensor) or values.numel() < 2:
        return True
    return bool((values == values.reshape(-1)[0]).all())


def _after_scatter(notes: Notes, call: Call) -> Origin | None:
    """``zeros.scatter_(1, labels[:, None], 1)`` makes a one-hot code."""
    index, result = call.argument(2, "index"), call.result
    is_one_for_each_row = result.dim() == 2 and index.shape == (len(result), 1)
    if not is_one_for_each_row or int(result.count_nonzero()) != len(result):
        return None
    classes = notes.origin_of(index)
    return classes and origins.one_hot(classes, result)


def _after_writing(notes: Notes, call: Call) -> Origin | None:
    """The origin of ``tensor`` after ``tensor[index] = value``."""
    tensor, index, value = call.args
    target = notes.origin_of(tensor)
    if target is None:
        return None
    if isinstance(value, Tensor) and value.dim():
        return origins.written(target, index, notes.origin_of(value), tensor)
    if _writes_one_hot(tensor, index):
        return origins.written(target, index, notes.origin_of(index[1]), tensor)
    return origins.written(target, index, None, tensor)


def _writes_one_hot(tensor: Tensor, index: Any) -> bool:
    """Whether it is ``zeros[rows, labels[rows]] = 1``."""
    classes = index[1] if isinstance(index, tuple) and len(index) == 2 else None
    if not isinstance(classes, Tensor) or classes.dim() != 1 or classes.dtype != torch.int64:
        return False
    # An adjacency is filled in the same way, but has as many columns as rows.
    has_fewer_classes_than_rows = tensor.dim() == 2 and tensor.shape[0] > tensor.shape[1]
    return has_fewer_classes_than_rows and int(tensor.count_nonzero()) == len(classes)
