"""Works out the lineage of the result of a torch call on data, which no weight went into.

A *lineage* says which entries of which arrays a tensor holds. Those arrays are *roots*. A function
here that gives None cannot say, and the result then counts as a root itself.
"""

from typing import Any

import torch
from torch import Tensor

from gnncheck.scripts.auditing.following import lineage as recipes
from gnncheck.scripts.auditing.following.lineage import Lineage, Portion
from gnncheck.scripts.auditing.following.notes import Call, Notes, has_entries

#: These keep their first argument's values in order, and read at most the dtype of any other.
COPIES = {
    *("to", "type", "type_as", "cpu", "cuda", "clone", "detach", "data", "contiguous"),
    *("pin_memory", "__deepcopy__", "tensor", "as_tensor", "long", "int", "short", "float"),
    *("double", "half", "bfloat16", "bool", "byte", "view", "view_as", "reshape", "reshape_as"),
    *("squeeze", "unsqueeze", "flatten", "ravel", "unflatten", "requires_grad", "share_memory"),
}
#: These pick or reorder the entries of their first argument.
MOVES = {
    *("getitem", "index_select", "gather", "take", "masked_select", "narrow", "select", "t", "T"),
    *("mT", "transpose", "permute", "expand", "expand_as", "broadcast_to", "repeat"),
    *("repeat_interleave", "tile", "flip", "roll", "split", "split_with_sizes", "chunk"),
    *("tensor_split", "unbind"),
}
JOINS = frozenset({"cat", "concat", "concatenate", "stack"})
#: Each entry of their result stands for the same label as that of their largest argument.
_RESCALINGS = {
    *("add", "sub", "rsub", "mul", "div", "truediv", "true_divide", "neg", "log", "log1p"),
    *("log10", "exp", "sqrt", "clamp", "clip", "round", "nan_to_num", "eq", "ne", "gt", "ge"),
    *("lt", "le", "dropout", "normalize"),
}


def follow_data(notes: Notes, call: Call) -> None:
    """Give the call's results their lineages. A result that gets none will count as a root."""
    first = call.tensors[0]
    if call.name == "setitem":
        notes.set_lineage(first, _after_writing(notes, call))
    elif isinstance(call.result, Tensor):
        is_unchanged = call.result is first and (call.name in COPIES or call.name == "dropout")
        if is_unchanged and _has_shape_of_lineage(notes, first):
            return
        lineage = _lineage_of_result(notes, call) if has_entries(call.result) else None
        if lineage is not None or call.result is first:
            notes.set_lineage(call.result, lineage)
        elif call.name not in MOVES:
            _keep_members(notes, call)
    elif call.name in MOVES and (parent := notes.lineage_of(first)):
        for place, part in enumerate(call.result):
            moved = recipes.moved(parent, call.function, call.args[1:], call.kwargs, part, place)
            notes.set_lineage(part, moved)


def _keep_members(notes: Notes, call: Call) -> None:
    """Note that what is computed from a batch's features is of the same graphs as they are."""
    for tensor in call.tensors:
        parent = notes.note_of(tensor).lineage
        if parent is not None and len(parent.members()) > 1:
            if lineage := notes.lineage_of(call.result):
                lineage.known_members = parent.members()
            return


def _has_shape_of_lineage(notes: Notes, tensor: Tensor) -> bool:
    """Whether its lineage still fits it, which is not so after a call such as ``squeeze_``."""
    lineage = notes.note_of(tensor).lineage
    return lineage is None or lineage.shape == tensor.shape


def _lineage_of_result(notes: Notes, call: Call) -> Lineage | None:
    name, result = call.name, call.result
    is_made_from_list = name in ("tensor", "as_tensor") and not isinstance(call.args[0], Tensor)
    if name in JOINS or is_made_from_list:
        return _after_joining(notes, call)
    if name in _RESCALINGS:
        return _after_rescaling(notes, call)
    if name == "copy":
        source = notes.lineage_of(call.tensors[1])
        return recipes.reshaped(source, result) if source and source.shape == result.shape else None
    if name == "where" and len(call.args) == 3:
        return _after_choosing(notes, call)
    if name == "scatter":
        return _after_scattering(notes, call)
    is_followed = name in COPIES or name in MOVES or name in ("one_hot", "masked_fill", "argmax")
    if not is_followed:
        return None

    parent = notes.lineage_of(call.tensors[0])
    if parent is None:
        return None
    if name in COPIES:
        keeps_entries = parent.shape.numel() == result.numel()
        return recipes.reshaped(parent, result) if keeps_entries else None
    if name == "one_hot":
        return recipes.one_hot(parent, result)
    if name == "masked_fill":
        return recipes.masked(parent, ~call.tensors[1], result)
    if name == "argmax":  # It undoes a one-hot code.
        is_by_row = len(parent.shape) == 2 and call.argument(1, "dim") in (1, -1)
        if not is_by_row:
            return None
        return recipes.reshaped(recipes.moved(parent, torch.select, (1, 0), {}, result), result)
    return _after_moving(notes, call, parent)


def _after_moving(notes: Notes, call: Call, parent: Lineage) -> Lineage | None:
    """For a call that picks or reorders the entries of a tensor whose lineage is ``parent``."""
    source, result = call.tensors[0], call.result
    if not call.args or call.args[0] is not source or result is source:
        return None
    if call.name == "getitem" and _looks_up_one_hot(source, call.args[1]):
        classes = notes.lineage_of(call.args[1])
        return classes and recipes.one_hot(classes, result)
    if not parent.depth and _spreads_classes(source, result):
        return None
    if call.name == "expand_as":
        return recipes.moved(parent, Tensor.expand, (result.shape,), {}, result)
    lineage = recipes.moved(parent, call.function, call.args[1:], call.kwargs, result)
    if call.name == "getitem":
        lineage.portion = _portion(call.args[1], source.shape) or lineage.portion
    return lineage


def _spreads_classes(source: Tensor, result: Tensor) -> bool:
    """Whether it makes new labels out of a list of classes, as ``arange(3).repeat(40)`` does."""
    is_spread = source.dim() == 1 and 1 < len(source) < result.numel()
    return is_spread and torch.equal(source, torch.arange(len(source)).to(source))


def _looks_up_one_hot(table: Tensor, index: Any) -> bool:
    """Whether it is ``torch.eye(classes)[labels]``."""
    if not isinstance(index, Tensor) or index.dtype != torch.int64 or table.dim() != 2:
        return False
    size = table.shape[0]
    if table.shape[1] != size or size >= index.numel():
        return False
    return torch.equal(table, torch.eye(size, dtype=table.dtype, device=table.device))


def _portion(index: Any, shape: torch.Size) -> Portion | None:
    """Where the index's first slice starts, and the length of the axis that it cuts."""
    parts = index if isinstance(index, tuple) else (index,)
    for part, size in zip(parts, shape, strict=False):
        if isinstance(part, slice) and part != slice(None):
            return Portion(part.indices(size)[0], size)
    return None


def _after_joining(notes: Notes, call: Call) -> Lineage | None:
    pieces = call.argument(0, "tensors")
    if not all(isinstance(piece, Tensor) for piece in pieces):
        return None
    parents = [lineage for piece in pieces if (lineage := notes.lineage_of(piece))]
    if len(parents) < len(pieces):
        return None
    if call.name not in JOINS:  # As in `torch.tensor([label, label])`.
        stacked = recipes.joined(parents, 0, call.result, is_stacked=True)
        return recipes.reshaped(stacked, call.result)
    axis = call.argument(1, "dim", call.kwargs.get("axis", 0))
    return recipes.joined(parents, axis, call.result, is_stacked=call.name == "stack")


def _after_rescaling(notes: Notes, call: Call) -> Lineage | None:
    """Such as ``(y - mean) / std``, or ``y * mask``. Adding noise of full size makes a root."""
    result = call.result
    operands = [
        (tensor, lineage) for tensor in call.tensors if (lineage := notes.lineage_of(tensor))
    ]
    masks = [tensor for tensor, lineage in operands if lineage.is_mask]
    is_masking = call.name == "mul" and len(operands) == 2 and len(masks) == 1
    if is_masking:
        operands = [each for each in operands if each[0] is not masks[0]]
    full = [lineage for tensor, lineage in operands if tensor.numel() == result.numel()]
    if len(full) != 1:
        return None
    lineage = recipes.reshaped(full[0], result)
    return recipes.masked(lineage, masks[0], result) if is_masking else lineage


def _after_choosing(notes: Notes, call: Call) -> Lineage | None:
    """``where(mask, y, constant)``, in either order."""
    condition, if_true, if_false = call.args
    for values, other, keep in ((if_true, if_false, condition), (if_false, if_true, ~condition)):
        if isinstance(values, Tensor) and not _is_constant(values) and _is_constant(other):
            parent = notes.lineage_of(values)
            return parent and recipes.masked(parent, keep, call.result)
    return None


def _is_constant(values: Any) -> bool:
    if not isinstance(values, Tensor) or values.numel() < 2:
        return True
    return bool((values == values.reshape(-1)[0]).all())


def _after_scattering(notes: Notes, call: Call) -> Lineage | None:
    """``zeros.scatter_(1, labels[:, None], 1)`` makes a one-hot code."""
    index, result = call.argument(2, "index"), call.result
    is_one_for_each_row = result.dim() == 2 and index.shape == (len(result), 1)
    if not is_one_for_each_row or int(result.count_nonzero()) != len(result):
        return None
    classes = notes.lineage_of(index)
    return classes and recipes.one_hot(classes, result)


def _after_writing(notes: Notes, call: Call) -> Lineage | None:
    """The lineage of ``tensor`` after ``tensor[index] = value``."""
    tensor, index, value = call.args
    target = notes.lineage_of(tensor)
    if target is None:
        return None
    if isinstance(value, Tensor) and value.dim():
        return recipes.written(target, index, notes.lineage_of(value), tensor)
    # `zeros[rows, labels[rows]] = 1` makes a one-hot code.
    classes = index[1] if isinstance(index, tuple) and len(index) == 2 else None
    is_vector = isinstance(classes, Tensor) and classes.dim() == 1 and classes.dtype == torch.int64
    is_tall = tensor.dim() == 2 and tensor.shape[0] > tensor.shape[1]
    if (
        classes is not None
        and is_vector
        and is_tall
        and int(tensor.count_nonzero()) == len(classes)
    ):
        return recipes.written(target, index, notes.lineage_of(classes), tensor)
    return recipes.written(target, index, None, tensor)
