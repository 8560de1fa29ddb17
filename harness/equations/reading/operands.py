"""Keeps track of what is known about each tensor of a recorded call.

A ``Held`` is a recorded tensor. Once it is *read* it has *codes*: one integer for each entry, which
names a term's entry and its nodes (see ``cells``). Until then it is ``Opaque``. *Data* is whatever
depends on features or weights, and not on the edges alone.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gnncheck.equations.reading.aligning import Placed
from gnncheck.equations.reading.by_value import number_or_size, read_by_value
from gnncheck.equations.reading.cells import NO_NODE, Cells, Rows, entries_of
from gnncheck.equations.reading.context import Context
from gnncheck.equations.reading.numbers import number_in
from gnncheck.equations.reading.tape import Held, Step, Unreadable
from gnncheck.equations.tree.terms import At, Input, Scope, Term, Unread, unshaped
from gnncheck.reference.graphs.graph import Array


class Opaque(NamedTuple):
    """A tensor that was not read. It becomes an unread term once something needs it.

    Attributes:
        terms: the last terms that went into it.
        key, cause, has_hidden_inputs: those of the ``Unread`` term that it would become.
        may_guess: it follows from the edges alone, so its numbers may tell what it is.
    """

    terms: tuple[Term, ...]
    key: Hashable
    cause: str
    may_guess: bool
    has_hidden_inputs: bool = False


class Operands:
    """The tensors of one call.

    Attributes:
        escaped: the terms whose values have left torch, and may come back in any new tensor.
        unread: each unread term by its key.
        factors: the two matrices of each product such as ``A @ A``, which has no term of its own.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.codes: dict[Held, Array] = {}
        self.opaque: dict[Held, Opaque] = {}
        self.escaped: dict[Term, None] = {}
        self.unread: dict[Hashable, Unread] = {}
        self.factors: dict[Held, tuple[Held, Held]] = {}
        #: Whether the step that is being read meets features or weights.
        self.meets_data = True
        #: The terms that other calls have shown some of that step's numbers to have.
        self.stand_ins: dict[Held | float, Term] = {}
        #: The term that each of that step's numbers was read as.
        self.numbers: dict[Held | float, Term] = {}
        self._terms: dict[Held, list[Term]] = {}

    def terms_in(self, held: Held) -> Sequence[Term]:
        """The terms that a tensor holds. For an opaque one, those that went into it."""
        if held not in self.codes:
            return self.opaque[held].terms if held in self.opaque else ()
        if held not in self._terms:
            self._terms[held] = self.context.ledger.terms_in(entries_of(self.codes[held]))
        return self._terms[held]

    def is_data(self, held: Held) -> bool:
        """Whether it depends on more than the edges."""
        if not held.tensor.numel():
            return False
        if held not in self.codes:
            return held in self.opaque and not self.opaque[held].may_guess
        return not all(each.is_structure for each in self.terms_in(held))

    def note_outsider(self, held: Held, key: Hashable, source: str) -> None:
        """Record as opaque a tensor that no operation made, and that is no argument or weight."""
        cause = f"code outside torch, before {source}"
        self.opaque[held] = Opaque(
            tuple(self.escaped), key, cause, may_guess=True, has_hidden_inputs=bool(self.escaped)
        )

    def give_up(self, step: Step, *, may_guess: bool, is_wrong: bool = False) -> None:
        """Leave a step's results unread. If it ``is_wrong``, a reading of it gave other numbers."""
        inputs = [each for each in step.inputs if each.tensor.numel()]
        behind = [self.opaque[each] for each in inputs if each not in self.codes]
        terms = [_plain(term) for each in inputs for term in self.terms_in(each)]
        # What follows from the edges is a function of the graph, which every such part is given.
        terms = [term for term in terms if isinstance(term, Input) or not term.is_structure]
        causes = [each.cause for each in behind if not each.may_guess or each.has_hidden_inputs]
        cause = causes[0] if causes else f"{step.name} at {step.source}".removesuffix(" at ")
        is_hidden = is_wrong or any(each.has_hidden_inputs for each in behind)
        for place, held in enumerate(step.outputs):
            key = step.key, place
            self.opaque[held] = Opaque(
                tuple(dict.fromkeys(terms)), key, cause, may_guess, is_hidden
            )

    def cells(self, argument: Any, *, as_a_row: bool = False) -> Cells:
        """The codes and values of a tensor or a number.

        An opaque tensor gets its codes now, and keeps them: those of a term guessed from its
        numbers, or else of a new unread term. ``as_a_row`` accepts one that has no axis of nodes,
        such as the row that one turn of a loop computed.
        """
        if isinstance(argument, int | float):
            return Cells(self._number_codes(argument, float(argument), ()), np.array(argument))
        if not isinstance(argument, Held):
            raise Unreadable
        if argument not in self.codes:
            self.codes[argument] = self._new_codes(argument, as_a_row)
        return Cells(self.codes[argument], argument.array)

    def _new_codes(self, held: Held, as_a_row: bool) -> Array:
        """An opaque tensor's codes. It becomes an unread term only in a step that meets data."""
        opaque = self.opaque[held]
        if opaque.may_guess or not held.array.size:
            if (value := number_in(held)) is not None:
                return self._number_codes(held, value, held.shape)
            if (guess := read_by_value(self.context, held.array)) is not None:
                return guess
        if not self.meets_data:
            raise Unreadable
        rows = self._rows_of(held, opaque, as_a_row)
        return self.unread_term(opaque, held.array, rows).cells(self.context).codes

    def _number_codes(self, argument: Held | float, value: float, shape: tuple[int, ...]) -> Array:
        """The codes of a number, or of a tensor that is filled with it."""
        term = self.stand_ins.get(argument) or number_or_size(self.context, value)
        if isinstance(term, Unread):
            self.context.scene.unread[term.key] = np.full((1, 1), value)
        self.numbers[argument] = term
        return np.broadcast_to(self.context.ledger.codes(term, (), NO_NODE, NO_NODE), shape)

    def _rows_of(self, held: Held, opaque: Opaque, as_a_row: bool) -> Rows:
        """The nodes that an opaque tensor's rows most likely belong to, by its shape."""
        for rows in self.context.layouts(held.shape):
            return rows
        of_weights = bool(opaque.terms) and all(
            each.scope is Scope.NOTHING for each in opaque.terms
        )
        if not (as_a_row or of_weights or held.array.size == 1):
            raise Unreadable
        nobody = np.full((1,) * len(held.shape), NO_NODE)
        return Rows(nobody, nobody, Scope.NOTHING)

    def unread_term(self, opaque: Opaque, values: Array, rows: Rows) -> Placed:
        """Make an ``Unread`` term, and store these values of it in the scene."""
        scene, n = self.context.scene, self.context.scene.num_nodes
        i, j = np.broadcast_arrays(rows.i, rows.j)
        spread = tuple(
            1 if of_rows > 1 else size for of_rows, size in zip(i.shape, values.shape, strict=True)
        )
        shape = tuple(size for size in spread if size > 1)
        term = Unread(
            opaque.terms, shape, rows.scope, opaque.key, opaque.cause, opaque.has_hidden_inputs
        )

        sides = (n if rows.scope > Scope.NOTHING else 1, n if rows.scope is Scope.PAIR else 1)
        table = np.zeros((*sides, term.size))
        table[i, j, np.arange(term.size).reshape(spread)] = values
        if rows.scope is Scope.GRAPH:
            table = table[scene.first_nodes[scene.owner]]
        scene.unread[opaque.key] = table.reshape(*sides, *shape)
        self.unread[opaque.key] = term
        return Placed(term, spread, rows.i, rows.j, values.shape)


def _plain(term: Term) -> Term:
    """Strip a reshape and an index i or j, since an unread function takes the whole term."""
    term = unshaped(term)
    return term.operand if isinstance(term, At) else term
