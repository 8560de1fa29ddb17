"""Says which function translates each torch operation into the model's equation.

Such a function is a *rule*. It takes the ``TensorStore``, which knows the formula that each earlier
tensor holds, and a ``Step``, which is one recorded operation. It returns a ``CodedArray`` for each
result of the step: the proposed formula, laid out as a tensor. The names here are those of torch's
``aten`` operations, without leading or trailing underscores.

Elementwise operations, such as ``relu``, are listed in ``pointwise`` instead.
"""

from collections.abc import Callable

from gnncheck.equations.translating import (
    joining,
    layers,
    matrix_products,
    moves,
    reductions,
    scatters,
)
from gnncheck.equations.translating.codes import CodedArray
from gnncheck.equations.translating.tape import Step
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.instruments.recorder import ASSEMBLE

Rule = Callable[[TensorStore, Step], list[CodedArray]]

_PRODUCTS = ("mm", "bmm", "mv", "dot", "addmm", "addmv", "baddbmm", "sparse_addmm", "sparse_mm")
_SCATTERS = ("scatter_add", "scatter_reduce", "scatter", "index_add", "index_reduce", "index_put")
_SPARSE_CONSTRUCTORS = ("sparse_coo_tensor_with_dims_and_tensors", "sparse_compressed_tensor")

RULES: dict[str, Rule] = {
    **dict.fromkeys(moves.MOVES, moves.move),
    **dict.fromkeys(("cat", "stack"), joining.join),
    **dict.fromkeys(_SPARSE_CONSTRUCTORS, moves.sparse_matrix),
    **dict.fromkeys(_PRODUCTS, matrix_products.matrix_product),
    **dict.fromkeys(_SCATTERS, scatters.scatter),
    **dict.fromkeys(reductions.REDUCTION_NAMES, reductions.reduce_axes),
    **dict.fromkeys(("var", "std", "var_mean", "std_mean"), reductions.variance),
    **dict.fromkeys(("softmax", "safe_softmax", "log_softmax"), reductions.softmax),
    **dict.fromkeys(("linalg_vector_norm", "norm"), reductions.norm),
    **dict.fromkeys(("gru_cell", "lstm_cell", "gru", "lstm"), layers.recurrent_step),
    ASSEMBLE: moves.assemble,  # The recorder's own step, for a tensor written through its views.
    "copy": moves.copy,
    "gather": scatters.gather,  # This replaces the plain move above.
    "constant_pad_nd": moves.pad,
    "diag_embed": moves.diagonal_matrix,
    "embedding": moves.embedding_by_position,
    "index_copy": moves.overwrite,
    "values": moves.sparse_values,
    "convolution": matrix_products.convolution,
    "batch_norm": layers.batch_norm,
    "native_layer_norm": layers.layer_norm,
    "normalize": layers.normalize,
    "cumsum": layers.cumsum,
    "linalg_cross": layers.cross,
}

#: The operations that compute nothing: each entry of the result is an entry of an argument.
ONLY_MOVE_ENTRIES = {*moves.MOVES, "cat", "stack", "copy", "values", ASSEMBLE}
