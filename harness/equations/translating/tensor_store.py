"""Keeps track of what is known about each tensor of a recorded call.

A ``Snapshot`` is a recorded tensor. Once it is *read* it has *codes*: one integer for each entry,
which
names a term's entry and its nodes (see ``coded``). Until then it is ``Untranslated``. *Data* is
whatever
depends on features or weights, and not on the edges alone.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gnncheck.equations.translating.aligning import PlacedTerm
from gnncheck.equations.translating.by_value import codes_from_values, number_or_size
from gnncheck.equations.translating.codes import NO_NODE, CodedArray, RowNodes, entry_ids_of
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.scalars import scalar_in
from gnncheck.equations.translating.tape import Snapshot, Step, Untranslatable
from gnncheck.equations.tree.terms import AtEnd, Input, Scope, Term, Unread, without_reshape
from gnncheck.reference.graphs.graph import Array


class Untranslated(NamedTuple):
    """A tensor that was not read. It becomes an unread term once something needs it.

    Attributes:
        terms: the last terms that went into it.
        key, cause, has_hidden_inputs: those of the ``Unread`` term that it would become.
        may_guess_from_values: it follows from the edges alone, so its numbers may tell what it is.
    """

    terms: tuple[Term, ...]
    key: Hashable
    cause: str
    may_guess_from_values: bool
    has_hidden_inputs: bool = False


class TensorStore:
    """The tensors of one call.

    Attributes:
        escaped: the terms whose values have left torch, and may come back in any new tensor.
        unread: each unread term by its key.
        factors: the two matrices of each product such as ``A @ A``, which has no term of its own.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.codes: dict[Snapshot, Array] = {}
        self.untranslated: dict[Snapshot, Untranslated] = {}
        self.escaped: dict[Term, None] = {}
        self.unread: dict[Hashable, Unread] = {}
        self.factors: dict[Snapshot, tuple[Snapshot, Snapshot]] = {}
        #: Whether the step that is being read meets features or weights.
        self.step_uses_data = True
        #: The terms that other calls have shown some of that step's numbers to have.
        self.corrected_scalars: dict[Snapshot | float, Term] = {}
        #: The term that each of that step's numbers was read as.
        self.numbers: dict[Snapshot | float, Term] = {}
        self._terms: dict[Snapshot, list[Term]] = {}

    def terms_in(self, snapshot: Snapshot) -> Sequence[Term]:
        """The terms that a tensor holds. For an opaque one, those that went into it."""
        if snapshot not in self.codes:
            return self.untranslated[snapshot].terms if snapshot in self.untranslated else ()
        if snapshot not in self._terms:
            self._terms[snapshot] = self.context.numbering.terms_in(
                entry_ids_of(self.codes[snapshot])
            )
        return self._terms[snapshot]

    def depends_on_data(self, snapshot: Snapshot) -> bool:
        """Whether it depends on more than the edges."""
        if not snapshot.tensor.numel():
            return False
        if snapshot not in self.codes:
            return (
                snapshot in self.untranslated
                and not self.untranslated[snapshot].may_guess_from_values
            )
        return not all(each.depends_only_on_edges for each in self.terms_in(snapshot))

    def note_outsider(self, snapshot: Snapshot, key: Hashable, source: str) -> None:
        """Record as opaque a tensor that no operation made, and that is no argument or weight."""
        cause = f"code outside torch, before {source}"
        self.untranslated[snapshot] = Untranslated(
            tuple(self.escaped),
            key,
            cause,
            may_guess_from_values=True,
            has_hidden_inputs=bool(self.escaped),
        )

    def give_up(self, step: Step, *, may_guess_from_values: bool, is_wrong: bool = False) -> None:
        """Leave a step's results unread. If it ``is_wrong``, a reading of it gave other numbers."""
        inputs = [each for each in step.inputs if each.tensor.numel()]
        behind = [self.untranslated[each] for each in inputs if each not in self.codes]
        terms = [_plain(term) for each in inputs for term in self.terms_in(each)]
        # What follows from the edges is a function of the graph, which every such part is given.
        terms = [
            term for term in terms if isinstance(term, Input) or not term.depends_only_on_edges
        ]
        causes = [
            each.cause
            for each in behind
            if not each.may_guess_from_values or each.has_hidden_inputs
        ]
        cause = causes[0] if causes else f"{step.name} at {step.source}".removesuffix(" at ")
        is_hidden = is_wrong or any(each.has_hidden_inputs for each in behind)
        for place, snapshot in enumerate(step.outputs):
            key = step.key, place
            self.untranslated[snapshot] = Untranslated(
                tuple(dict.fromkeys(terms)), key, cause, may_guess_from_values, is_hidden
            )

    def coded(self, argument: Any, *, allow_single_row: bool = False) -> CodedArray:
        """The codes and values of a tensor or a number.

        An opaque tensor gets its codes now, and keeps them: those of a term guessed from its
        numbers, or else of a new unread term. ``allow_single_row`` accepts one that has no axis of
        nodes,
        such as the row that one turn of a loop computed.
        """
        if isinstance(argument, int | float):
            return CodedArray(self._number_codes(argument, float(argument), ()), np.array(argument))
        if not isinstance(argument, Snapshot):
            raise Untranslatable
        if argument not in self.codes:
            self.codes[argument] = self._new_codes(argument, allow_single_row)
        return CodedArray(self.codes[argument], argument.array)

    def _new_codes(self, snapshot: Snapshot, allow_single_row: bool) -> Array:
        """An opaque tensor's codes. It becomes an unread term only in a step that meets data."""
        untranslated = self.untranslated[snapshot]
        if untranslated.may_guess_from_values or not snapshot.array.size:
            if (value := scalar_in(snapshot)) is not None:
                return self._number_codes(snapshot, value, snapshot.shape)
            if (guess := codes_from_values(self.context, snapshot.array)) is not None:
                return guess
        if not self.step_uses_data:
            raise Untranslatable
        rows = self._rows_of(snapshot, untranslated, allow_single_row)
        return self.unread_term(untranslated, snapshot.array, rows).coded(self.context).codes

    def _number_codes(
        self, argument: Snapshot | float, value: float, shape: tuple[int, ...]
    ) -> Array:
        """The codes of a number, or of a tensor that is filled with it."""
        term = self.corrected_scalars.get(argument) or number_or_size(self.context, value)
        if isinstance(term, Unread):
            self.context.evaluator.unread_values[term.key] = np.full((1, 1), value)
        self.numbers[argument] = term
        return np.broadcast_to(self.context.numbering.codes(term, (), NO_NODE, NO_NODE), shape)

    def _rows_of(
        self, snapshot: Snapshot, untranslated: Untranslated, allow_single_row: bool
    ) -> RowNodes:
        """The nodes that an opaque tensor's rows most likely belong to, by its shape."""
        for rows in self.context.guess_row_nodes(snapshot.shape):
            return rows
        of_weights = bool(untranslated.terms) and all(
            each.scope is Scope.CONSTANT for each in untranslated.terms
        )
        if not (allow_single_row or of_weights or snapshot.array.size == 1):
            raise Untranslatable
        no_node = np.full((1,) * len(snapshot.shape), NO_NODE)
        return RowNodes(no_node, no_node, Scope.CONSTANT)

    def unread_term(self, untranslated: Untranslated, values: Array, rows: RowNodes) -> PlacedTerm:
        """Make an ``Unread`` term, and store these values of it in the scene."""
        evaluator, n = self.context.evaluator, self.context.evaluator.num_nodes
        i, j = np.broadcast_arrays(rows.i, rows.j)
        one_row_shape = tuple(
            1 if of_rows > 1 else size for of_rows, size in zip(i.shape, values.shape, strict=True)
        )
        shape = tuple(size for size in one_row_shape if size > 1)
        term = Unread(
            untranslated.terms,
            shape,
            rows.scope,
            untranslated.key,
            untranslated.cause,
            untranslated.has_hidden_inputs,
        )

        sides = (n if rows.scope > Scope.CONSTANT else 1, n if rows.scope is Scope.PER_PAIR else 1)
        table = np.zeros((*sides, term.size))
        table[i, j, np.arange(term.size).reshape(one_row_shape)] = values
        if rows.scope is Scope.PER_GRAPH:
            table = table[evaluator.first_nodes[evaluator.graph_of_node]]
        evaluator.unread_values[untranslated.key] = table.reshape(*sides, *shape)
        self.unread[untranslated.key] = term
        return PlacedTerm(term, one_row_shape, rows.i, rows.j, values.shape)


def _plain(term: Term) -> Term:
    """Strip a reshape and an index i or j, since an unread function takes the whole term."""
    term = without_reshape(term)
    return term.operand if isinstance(term, AtEnd) else term
