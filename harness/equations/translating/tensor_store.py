"""Keeps track of which term of the equation each tensor of a recorded call holds.

A *term* is an expression in the model's equation, such as W x_j. A ``Step`` is a recorded torch
operation, and a ``Snapshot`` is a recorded tensor. A snapshot is in one of two states:

- It has *codes*: one integer for each entry, which says which entry of which term that is, and at
  which nodes. A ``CodedArray`` is the codes together with the values.
- It is *untranslated*: no term is known for it. If a later step needs the tensor, its term is
  guessed from its values, as for a degree. Failing that, it becomes an ``Unread`` term, which is
  printed as an unknown function: UNREAD(x, G), where G is the graph.

A *scalar* is a Python number, or a tensor that is filled with one number. The 14 in ``x / 14`` is
at first taken for a constant. If calls on other graphs show that it is the number of edges, the
call is translated again, and this time the store is told to use the term |E| for the 14. Only a
power of the number of nodes is recognised from its value at once.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gnncheck.equations.translating.by_value import codes_from_values, number_or_size
from gnncheck.equations.translating.codes import (
    NO_NODE,
    CodedArray,
    RowNodes,
    any_entry_has_a_node,
    entry_ids_of,
    no_nodes,
)
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.placing import PlacedTerm
from gnncheck.equations.translating.scalars import scalar_in
from gnncheck.equations.translating.tape import Snapshot, Step, Untranslatable
from gnncheck.equations.tree.terms import AtEnd, Input, Scope, Term, Unread, without_reshape
from gnncheck.reference.graphs.graph import Array


class Untranslated(NamedTuple):
    """What is known of a tensor that has no term.

    Attributes:
        terms: the last known terms that went into the tensor.
        key: identifies the same tensor in another call of the model.
        cause: tells the user where translation stopped, such as "sort at net.py:12".
        may_guess_from_values: no feature or weight is known to have gone into the tensor. It may
            then be something like a degree, which can be recognised from its values.
        has_hidden_inputs: the tensor may depend on more than ``terms`` and the graph.
    """

    terms: tuple[Term, ...]
    key: Hashable
    cause: str
    may_guess_from_values: bool
    has_hidden_inputs: bool = False

    @property
    def is_failure(self) -> bool:
        """Whether translation went wrong. ``edge_index``, say, is not expected to have a term."""
        return not self.may_guess_from_values or self.has_hidden_inputs


class TensorStore:
    """The tensors of one call.

    Attributes:
        context: holds the call's graphs, an ``evaluator`` of terms on those graphs, and the
            ``numbering`` of entries from which codes are made.
        escaped: an ordered set of the terms whose values have left torch, as by ``numpy()``. Those
            values may come back in any tensor that is made outside torch.
        unread: each ``Unread`` term, by its key.
        matrix_factors: the two matrices of each product such as ``A @ A``, which has no term.
        step_has_features_or_weights: whether either went into an input of the current step.
        corrected_scalars: the term to use for each scalar of the current step that is known to vary
            between calls. That term is ``Unread`` if no formula fits the scalar.
        scalar_terms: the term that each scalar of the current step has been given.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.codes: dict[Snapshot, Array] = {}
        self.untranslated: dict[Snapshot, Untranslated] = {}
        self.escaped: dict[Term, None] = {}
        self.unread: dict[Hashable, Unread] = {}
        self.matrix_factors: dict[Snapshot, tuple[Snapshot, Snapshot]] = {}
        self.step_has_features_or_weights = True
        self.corrected_scalars: dict[Snapshot | float, Term] = {}
        self.scalar_terms: dict[Snapshot | float, Term] = {}
        self._terms_cache: dict[Snapshot, list[Term]] = {}

    def terms_in(self, tensor: Snapshot) -> Sequence[Term]:
        """The terms that a tensor holds. For an untranslated tensor, those that went into it."""
        if tensor not in self.codes:
            return self.untranslated[tensor].terms if tensor in self.untranslated else ()
        if tensor not in self._terms_cache:
            entry_ids = entry_ids_of(self.codes[tensor])
            self._terms_cache[tensor] = self.context.numbering.terms_in(entry_ids)
        return self._terms_cache[tensor]

    def has_features_or_weights(self, snapshot: Snapshot) -> bool:
        """Whether features or weights went into the tensor, and not only the graph's edges."""
        if not snapshot.tensor.numel():
            return False
        if snapshot in self.codes:
            return not all(term.depends_only_on_edges for term in self.terms_in(snapshot))
        if snapshot in self.untranslated:
            return not self.untranslated[snapshot].may_guess_from_values
        return False

    def should_guess_result_from_values(self, tensors: Sequence[Snapshot]) -> bool:
        """Whether the current step's result, from these inputs, is better left untranslated.

        That is so if the step has no features or weights, and no entry has a known node. Code
        builds an adjacency matrix in this way, by writing ones into zeros. The codes of the result
        would say only "1" and "0", whereas its values show that it is the adjacency matrix.
        """
        known_codes = [self.codes[each] for each in tensors if each in self.codes]
        has_known_nodes = any(map(any_entry_has_a_node, known_codes))
        return not self.step_has_features_or_weights and not has_known_nodes

    def note_made_outside_torch(self, tensor: Snapshot, key: Hashable, source: str) -> None:
        """Record as untranslated a tensor that no step made, and that is no argument or weight."""
        self.untranslated[tensor] = Untranslated(
            terms=tuple(self.escaped),
            key=key,
            cause=f"code outside torch, before {source}",
            may_guess_from_values=True,
            has_hidden_inputs=bool(self.escaped),
        )

    def leave_untranslated(
        self, step: Step, *, may_guess_from_values: bool, was_mistranslated: bool = False
    ) -> None:
        """Record the step's results as untranslated.

        ``was_mistranslated`` says that a term was proposed, and gave other values than the step.
        The step then does something unknown, so the result may depend on more than its inputs.
        """
        inputs = [each for each in step.inputs if each.tensor.numel()]
        terms = [_whole_term(term) for each in inputs for term in self.terms_in(each)]
        # An unknown function is always given the graph, so a term such as a degree need not be
        # listed. An argument of the model is always listed, even a normalised adjacency matrix.
        terms = [
            term for term in terms if isinstance(term, Input) or not term.depends_only_on_edges
        ]

        # If translation had already failed at an input, the user is told of that earlier place.
        earlier = [self.untranslated[each] for each in inputs if each not in self.codes]
        causes = [each.cause for each in earlier if each.is_failure]
        this_step = f"{step.name} at {step.source}" if step.source else step.name
        has_hidden_inputs = was_mistranslated or any(each.has_hidden_inputs for each in earlier)

        for index, output in enumerate(step.outputs):
            self.untranslated[output] = Untranslated(
                terms=tuple(dict.fromkeys(terms)),
                key=(step.key, index),
                cause=causes[0] if causes else this_step,
                may_guess_from_values=may_guess_from_values,
                has_hidden_inputs=has_hidden_inputs,
            )

    def coded(self, argument: Any, *, may_lack_node_axis: bool = False) -> CodedArray:
        """The codes and values of a step's argument, which is a snapshot or a Python number.

        An untranslated tensor gets its codes now, and keeps them. With ``may_lack_node_axis``, that
        tensor may be the result for one node in a Python loop, which has no axis of nodes.
        """
        if isinstance(argument, int | float):
            return CodedArray(self._scalar_codes(argument, float(argument), ()), np.array(argument))
        if not isinstance(argument, Snapshot):
            raise Untranslatable
        if argument not in self.codes:
            codes = self._guessed_codes(argument)
            if codes is None and not self.step_has_features_or_weights:
                # Do not settle for an unknown function yet. This step's own result depends only on
                # the edges, and so may still be recognised from its values.
                raise Untranslatable
            if codes is None:
                codes = self._unread_codes(argument, may_lack_node_axis)
            self.codes[argument] = codes
        return CodedArray(self.codes[argument], argument.array)

    def codes_of_output(self, output: Snapshot) -> Array:
        """The codes of an output of the model: known, guessed, or else of a new ``Unread`` term."""
        if output not in self.codes:
            codes = self._guessed_codes(output)
            if codes is None:
                codes = self._unread_codes(output, may_lack_node_axis=False)
            self.codes[output] = codes
        return self.codes[output]

    def _guessed_codes(self, tensor: Snapshot) -> Array | None:
        """The codes of an untranslated tensor, if its values show its term. Otherwise None."""
        is_empty = not tensor.array.size
        if not (self.untranslated[tensor].may_guess_from_values or is_empty):
            return None
        if (value := scalar_in(tensor)) is not None:
            return self._scalar_codes(tensor, value, tensor.shape)
        return codes_from_values(self.context, tensor.array)

    def _unread_codes(self, tensor: Snapshot, may_lack_node_axis: bool) -> Array:
        """The codes of a new ``Unread`` term, which stands for an untranslated tensor."""
        untranslated = self.untranslated[tensor]
        rows = self._row_nodes(tensor, untranslated, may_lack_node_axis)
        return self.unread_term(untranslated, tensor.array, rows).coded(self.context).codes

    def _scalar_codes(
        self, scalar: Snapshot | float, value: float, shape: tuple[int, ...]
    ) -> Array:
        """The codes of a scalar, whose one number is ``value``."""
        if scalar in self.corrected_scalars:
            term = self.corrected_scalars[scalar]
            if isinstance(term, Unread):  # With no formula, the evaluator must be told the value.
                self.context.evaluator.unread_values[term.key] = np.full((1, 1), value)
        else:  # A constant, unless the value is a power of the number of nodes.
            term = number_or_size(self.context, value)
        self.scalar_terms[scalar] = term
        return np.broadcast_to(self.context.numbering.codes(term, (), NO_NODE, NO_NODE), shape)

    def _row_nodes(
        self, tensor: Snapshot, untranslated: Untranslated, may_lack_node_axis: bool
    ) -> RowNodes:
        """The nodes that an untranslated tensor's rows most likely belong to, by its shape."""
        likeliest = next(self.context.guess_row_nodes(tensor.shape), None)
        if likeliest is not None:
            return likeliest
        comes_from_weights = {term.scope for term in untranslated.terms} == {Scope.CONSTANT}
        if not (may_lack_node_axis or comes_from_weights or tensor.array.size == 1):
            raise Untranslatable
        no_node = no_nodes(len(tensor.shape))
        return RowNodes(no_node, no_node, Scope.CONSTANT)

    def unread_term(self, untranslated: Untranslated, values: Array, rows: RowNodes) -> PlacedTerm:
        """Make an ``Unread`` term for a tensor, and give the tensor's values to the evaluator.

        Returns the term together with its position in the tensor.
        """
        # For node features, values is [nodes, 4], i is [nodes, 1], and one row's shape is (1, 4).
        i, j = np.broadcast_arrays(rows.i, rows.j)
        one_row_shape = tuple(
            1 if row_count > 1 else size
            for row_count, size in zip(i.shape, values.shape, strict=True)
        )
        term = Unread(
            operands=untranslated.terms,
            shape=tuple(size for size in one_row_shape if size > 1),
            scope=rows.scope,
            key=untranslated.key,
            cause=untranslated.cause,
            has_hidden_inputs=untranslated.has_hidden_inputs,
        )

        # The evaluator indexes values by [i, j], with size 1 for a node that does not matter.
        evaluator = self.context.evaluator
        i_size = 1 if rows.scope is Scope.CONSTANT else evaluator.num_nodes
        j_size = evaluator.num_nodes if rows.scope is Scope.PER_PAIR else 1
        table = np.zeros((i_size, j_size, term.size))
        table[i, j, np.arange(term.size).reshape(one_row_shape)] = values
        if rows.scope is Scope.PER_GRAPH:
            table = evaluator.copied_within_graphs(table)
        evaluator.unread_values[term.key] = table.reshape(i_size, j_size, *term.shape)
        self.unread[term.key] = term
        return PlacedTerm(term, one_row_shape, rows.i, rows.j, values.shape)


def _whole_term(term: Term) -> Term:
    """x, for x_i, x_j or a reshape of x. An unknown function is given x at all nodes."""
    term = without_reshape(term)
    return term.operand if isinstance(term, AtEnd) else term
