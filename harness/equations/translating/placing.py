"""Converts a term of the equation to the tensor that a torch operation would give for it.

A *term* is an expression in the model's equation, such as W x_j. A term has one small array for
each node i, or for each pair of a receiver i and a sender j. A tensor stacks those arrays as its
*rows*. For example, the term x_j of shape ``(4,)`` becomes the tensor ``x[source]`` of shape
``[edges, 4]``.

A ``CodedArray`` is a tensor's values with one integer *code* for each entry, which says which entry
of which term that is, and at which nodes.
"""

from dataclasses import dataclass

import numpy as np

from gnncheck.equations.translating.codes import CodedArray
from gnncheck.equations.translating.context import Context
from gnncheck.equations.tree.terms import Term
from gnncheck.reference.graphs.graph import Array


@dataclass
class PlacedTerm:
    """A term, with the positions of its entries in a tensor. The examples are for ``x[source]``.

    Attributes:
        one_row_shape: the term's shape, with a 1 inserted for each axis of rows: ``(1, 4)``.
        i, j: the nodes of the rows, with size 1 on the axes of features: each ``[edges, 1]``.
        shape: the tensor's shape, to which the three above broadcast: ``(edges, 4)``.
    """

    term: Term
    one_row_shape: tuple[int, ...]
    i: Array
    j: Array
    shape: tuple[int, ...]

    def coded(self, context: Context) -> CodedArray:
        """The tensor's codes, with the values that the term has on the recorded call's graphs."""
        term, n = self.term, context.evaluator.num_nodes
        codes = context.numbering.codes(term, self.one_row_shape, self.i, self.j)

        by_pair = np.broadcast_to(context.evaluator.value(term), (n, n, *term.shape))
        # One index array for each axis of the term. All of them broadcast against i and j.
        flat_positions = np.arange(term.size).reshape(self.one_row_shape)
        within_term = np.unravel_index(flat_positions, term.shape) if term.shape else ()
        values = by_pair[self.i, self.j, *within_term]
        return CodedArray(np.broadcast_to(codes, self.shape), np.broadcast_to(values, self.shape))
