"""Translates matrix products, such as ``x @ W.T`` and ``adj @ x``, into terms of the equation.

A *term* is an expression in the model's equation, such as W x_j. A matrix product is translated as
an elementwise product followed by a sum. A sum over features gives a linear map, W x_i, and a sum
over nodes gives an aggregation, Σ_j A_ij x_j.

A ``Step`` is a recorded torch operation, and a ``Snapshot`` is a recorded tensor. A ``CodedArray``
is a tensor's values with one integer *code* for each entry, which says which entry of which term
that is, and at which nodes. ``store.coded`` gives the ``CodedArray`` of a step's argument.

A term can mention at most two nodes, i and j. The product A @ A of two adjacency matrices is
Σ_k A_ik A_kj, which mentions three. So that product has no term, and needs special care below.
"""

from math import prod

import numpy as np

from gnncheck.equations.translating.aligning import align
from gnncheck.equations.translating.codes import CodedArray, no_nodes
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.placing import PlacedTerm
from gnncheck.equations.translating.pointwise import translate_elementwise
from gnncheck.equations.translating.reductions import summed_product
from gnncheck.equations.translating.scatters import scatter_rows
from gnncheck.equations.translating.tape import Snapshot, Step, Untranslatable
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.terms import FlattenedNodes, Scope, Term
from gnncheck.reference.graphs.graph import Array


def matrix_product(store: TensorStore, step: Step) -> list[CodedArray]:
    """``mm``, ``bmm``, ``mv`` and ``dot``, and the variants that add a tensor, like ``addmm``."""
    [output] = step.outputs
    adds_a_tensor = "add" in step.name
    left, right = step.args[1:3] if adds_a_tensor else step.args[:2]
    if not adds_a_tensor and len(left.shape) > 1 and left.shape == right.shape:
        # This may be A @ A, which has no term. With its factors remembered, a later (A @ A) @ x can
        # still be translated, as A @ (A @ x).
        store.matrix_factors[output] = left, right

    columns = store.coded(right)
    if columns.codes.ndim == 1:
        columns = columns.reshape((-1, 1))
    product = _times(store, left, columns).reshape(output.shape)
    if not adds_a_tensor:
        return [product]

    alpha, beta = step.kwargs.get("alpha", 1), step.kwargs.get("beta", 1)
    added = step.args[0] if beta else 0  # With beta = 0, torch ignores the added tensor.
    others = [store.coded(each) for each in (alpha, added, beta)]
    return [translate_elementwise(store.context, _scaled_sum, product, *others)]


def _scaled_sum(product: Term, alpha: Term, added: Term, beta: Term) -> Term:
    return algebra.add(algebra.multiply(alpha, product), algebra.multiply(beta, added))


def convolution(store: TensorStore, step: Step) -> list[CodedArray]:
    """A convolution with a kernel of size 1 is a linear map. No other convolution has a term."""
    context = store.context
    x, kernel, bias = step.args[:3]
    batch_size, channels, *space = x.shape
    has_channel_groups = kernel.shape[1] != channels
    if prod(kernel.shape[2:]) != 1 or has_channel_groups:
        raise Untranslatable
    ones = (1,) * len(space)
    # Both get the axes [batch, output channels, input channels, *space].
    inputs = store.coded(x).reshape((batch_size, 1, channels, *space))
    weights = store.coded(kernel).reshape((1, -1, channels, *ones))
    result = summed_product(context, inputs, weights, axes=[2]).reshape((batch_size, -1, *space))
    if bias is None:
        return [result]
    return [
        translate_elementwise(context, algebra.add, result, store.coded(bias).reshape((-1, *ones)))
    ]


def _times(store: TensorStore, matrix: Snapshot, right: CodedArray) -> CodedArray:
    """``matrix @ right``, where the matrix may be a product like A A, or may pool each graph."""
    # Regroup (A A) x as A (A x), in which each product has a term. That helps only if features
    # or weights go into the step. In (A A) A none do, and A (A A) would have no term either.
    is_product_without_term = matrix in store.matrix_factors and matrix not in store.codes
    if is_product_without_term and store.step_has_features_or_weights:
        outer, inner = store.matrix_factors[matrix]
        return _times(store, outer, _times(store, inner, right))

    # Code may sum over each graph with a [graphs, nodes] matrix of ones and zeros.
    if not store.has_features_or_weights(matrix):
        scale = _pooling_scale(store.context, matrix)
        if scale is not None:
            return _pooled(store, right, scale, num_graphs=matrix.shape[0])

    left = store.coded(matrix)
    if left.codes.ndim == 1:
        left = left.reshape((1, -1))
    return _product(store.context, left, right)


def _pooling_scale(context: Context, matrix: Snapshot) -> float | None:
    """c, if the matrix is c at (graph, each of its nodes) and 0 elsewhere. Otherwise None."""
    graph_of_node = context.evaluator.graph_of_node
    is_in_graph = np.unique(graph_of_node)[:, None] == graph_of_node  # [graphs, nodes]
    if len(is_in_graph) < 2 or matrix.shape != is_in_graph.shape:
        return None
    scale = float(matrix.array[is_in_graph][0])
    return scale if np.array_equal(matrix.array, scale * is_in_graph) else None


def _pooled(store: TensorStore, x: CodedArray, scale: float, num_graphs: int) -> CodedArray:
    """``[graphs, features]``: the scaled sum of x over each graph, as a scatter into zeros."""
    shape = (num_graphs, x.codes.shape[1])
    zeros = CodedArray(np.broadcast_to(store.coded(0).codes, shape), np.zeros(shape))
    graph_of_node = store.context.evaluator.graph_of_node
    total = scatter_rows(
        store.context, "sum", zeros, x, axis=0, index=graph_of_node, include_self=True
    )
    return translate_elementwise(store.context, algebra.multiply, total, store.coded(scale))


def _product(context: Context, first: CodedArray, second: CodedArray) -> CodedArray:
    """``[*batch, rows, inner] @ [*batch, inner, columns]``."""
    *batch, rows, inner = first.codes.shape
    columns = second.codes.shape[-1]
    left = first.reshape((*batch, rows, inner, 1))
    right = second.reshape((*batch, 1, inner, columns))
    try:
        summed = summed_product(context, left, right, axes=[len(batch) + 1])
        return summed.reshape((*batch, rows, columns))
    except Untranslatable:
        # A product of two [nodes, nodes] matrices involves three nodes, and a term has at most two.
        # But a diagonal matrix, such as D in D @ A, only scales the other's rows or columns.
        if _is_diagonal(first.values):
            return translate_elementwise(context, algebra.multiply, _diagonal(first, -1), second)
        if _is_diagonal(second.values):
            return translate_elementwise(context, algebra.multiply, first, _diagonal(second, -2))
        # The product also fails if a linear layer is given all of a graph's nodes as one vector.
        flattened = _as_flattened_nodes(context, first)
        if flattened is None:
            raise
        return _product(context, flattened, second)


def _is_diagonal(matrices: Array) -> bool:
    rows, columns = matrices.shape[-2:]
    return rows == columns and not (matrices * (1 - np.eye(rows))).any()


def _diagonal(matrices: CodedArray, new_axis: int) -> CodedArray:
    """The diagonal as a column, if ``new_axis`` is -1, or as a row, if it is -2."""
    return matrices.map(lambda array: np.expand_dims(np.diagonal(array, 0, -2, -1), new_axis))


def _as_flattened_nodes(context: Context, tensor: CodedArray) -> CodedArray | None:
    """Give a ``[graphs, nodes * features]`` tensor the codes of the per-graph term vec(x).

    Returns None unless each row is one per-node term x at all nodes of a graph, end to end.
    """
    first_nodes, n = context.evaluator.first_nodes, context.evaluator.num_nodes
    has_one_row_per_graph = tensor.codes.shape[:-1] == first_nodes.shape
    if not has_one_row_per_graph or tensor.codes.size % n:
        return None
    # ``align`` finds the one term that all rows hold, and the node i of each row.
    aligned = align(context, [tensor.reshape((n, -1))])  # [nodes, features]
    x = aligned.term
    has_nodes_in_order = np.array_equal(aligned.i.ravel(), np.arange(n))
    if x.scope is not Scope.PER_NODE or not has_nodes_in_order:
        return None

    width = tensor.codes.shape[-1]
    all_features = algebra.broadcast(x, aligned.feature_shape)
    flattened = FlattenedNodes((all_features,), shape=(width,), scope=Scope.PER_GRAPH)
    # To get codes, say where the term lies in the tensor: one copy of it fills each graph's row.
    placed = PlacedTerm(
        flattened,
        one_row_shape=(1, width),
        i=first_nodes[:, None],  # A graph's row is labelled with the graph's first node.
        j=no_nodes(rank=2),
        shape=tensor.codes.shape,
    )
    return placed.coded(context)
