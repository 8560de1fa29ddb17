"""Splits a product in an equation into one array and the single numbers that scale that array.

A *term* is an expression in the equation. A term's ``shape`` is that of its value at one node or
edge. Take the message 2 x_j / d_j, where the features x_j have the shape ``(4,)`` and the degree
d_j has the shape ``()``. The coefficient is 2, the only scale is d_j⁻¹, and the array is x_j.
"""

from typing import NamedTuple

from gnncheck.equations.tree import algebra
from gnncheck.equations.tree.algebra import Factor
from gnncheck.equations.tree.terms import Term


class ScaledArray(NamedTuple):
    """The product coefficient × scales × array. Each of the ``scales`` is (base, exponent)."""

    coefficient: float
    scales: list[Factor]
    array: Term

    def with_array(self, other: Term) -> Term:
        """The same product, with another term in place of the array."""
        return algebra.product([*self.scales, (other, 1.0)], self.coefficient)


def as_scaled_array(term: Term) -> ScaledArray | None:
    """None unless exactly one of the term's factors is an array, and that has the exponent 1."""
    coefficient, factors = algebra.factors_of(term)
    scales = [(base, exponent) for base, exponent in factors if base.shape == ()]
    arrays = [(base, exponent) for base, exponent in factors if base.shape != ()]
    if len(arrays) != 1:
        return None
    [(array, exponent)] = arrays
    return ScaledArray(coefficient, scales, array) if exponent == 1 else None
