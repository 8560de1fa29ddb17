"""Translates indexing in which the index is itself part of the equation, as in an embedding.

A *term* is an expression in the model's equation, such as W x_j. ``x[source]`` only moves rows, and
its index does not appear in the equation. But ``table[node_type]`` is the term E[t_i], and a
``gather`` of one feature by an input is a product with onehot(t_i).

A ``Step`` is a recorded torch operation, and a ``Snapshot`` is a recorded tensor. The
``TensorStore`` has the *codes* of each tensor that has a term: one integer for each entry, which
says which entry of which term that is, and at which nodes. A ``CodedArray`` is the codes together
with the values.

A ``PlacedTerm`` is a term with its position in a tensor. For E[t_i] in a ``[nodes, 16]`` tensor,
``one_row_shape`` is ``(1, 16)``, and the node i of each row is in an array of shape ``[nodes, 1]``.
"""

from dataclasses import replace

from gnncheck.equations.translating.aligning import align, placed_term_of
from gnncheck.equations.translating.codes import CodedArray, any_entry_has_a_node
from gnncheck.equations.translating.placing import PlacedTerm
from gnncheck.equations.translating.tape import Snapshot, Step
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.terms import Scope


def table_lookup(store: TensorStore, step: Step) -> CodedArray | None:
    """The result, if the step picks rows of a weight by an input or a degree. Otherwise None."""
    match step.name, step.args:
        case ("embedding", [table, index, *_]) | ("index_select", [table, 0, index]):
            pass
        case "index", [table, [Snapshot() as index]]:
            pass
        case _:
            return None
    if _is_table_of_weights(store, table) and _is_per_row_index(store, index, table):
        return _looked_up(store, table, index)
    return None


def _is_table_of_weights(store: TensorStore, table: Snapshot) -> bool:
    if table not in store.codes or not table.shape:
        return False
    return all(term.scope is Scope.CONSTANT for term in store.terms_in(table))


def _is_per_row_index(store: TensorStore, index: Snapshot, table: Snapshot) -> bool:
    """Whether the index holds a term with a value for each graph, node or edge."""
    if index.array.dtype == bool:  # A mask.
        return False
    # An index with no term yet is about to get one guessed from its values, such as a degree.
    if index not in store.codes and not store.has_features_or_weights(index):
        all_rows_are_equal = (table.array == table.array[:1]).all()  # Then the index is irrelevant.
        scopes = {rows.scope for rows in store.context.guess_row_nodes(index.shape)}
        has_axis_of_nodes_or_edges = Scope.PER_NODE in scopes or Scope.PER_PAIR in scopes
        if all_rows_are_equal or not has_axis_of_nodes_or_edges:
            return False
    return any_entry_has_a_node(store.coded(index).codes)


def _looked_up(store: TensorStore, table: Snapshot, index: Snapshot) -> CodedArray:
    """``table[index]``. With ``[types, 16]`` and ``[nodes]``, the result is ``[nodes, 16]``."""
    context = store.context
    placed_index = placed_term_of(context, store.coded(index))
    table_length, embedding_shape = table.shape[0], table.shape[1:]

    # Terms leave out axes of size 1, but the table must keep its first axis.
    table_term = align(context, [store.coded(table)]).term
    long_axes = [size for size in embedding_shape if size > 1]
    table_term = algebra.reshape(table_term, (table_length, *long_axes))

    # The result has the index's axes, followed by the axes of one embedding.
    new_axes = (1,) * len(embedding_shape)
    return PlacedTerm(
        term=algebra.lookup(table_term, placed_index.term),
        one_row_shape=placed_index.one_row_shape + embedding_shape,
        i=placed_index.i.reshape(placed_index.i.shape + new_axes),
        j=placed_index.j.reshape(placed_index.j.shape + new_axes),
        shape=placed_index.shape + embedding_shape,
    ).coded(context)


def chooses_a_feature(store: TensorStore, tensor: Snapshot, axis: int, index: Snapshot) -> bool:
    """Whether a ``gather`` or ``scatter`` addresses one feature of each row, chosen by an input."""
    is_last_axis = axis % len(tensor.shape) == len(tensor.shape) - 1
    is_one_per_row = index.shape == (*tensor.shape[:-1], 1) and len(index.shape) > 1
    return (
        is_last_axis
        and is_one_per_row
        and index in store.codes
        and store.has_features_or_weights(index)
    )


def one_hot(store: TensorStore, index: Snapshot, count: int) -> CodedArray:
    """The one-hot encoding of an index: ``[rows, 1]`` becomes ``[rows, count]``."""
    placed_index = placed_term_of(store.context, store.coded(index))
    encoded = replace(
        placed_index,
        term=algebra.one_hot(placed_index.term, count),
        one_row_shape=(*placed_index.one_row_shape[:-1], count),
        shape=(*placed_index.shape[:-1], count),
    )
    return encoded.coded(store.context).reshape((*index.shape[:-1], count))
