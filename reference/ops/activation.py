"""The leaky ReLU."""

from fractions import Fraction
from typing import overload

from torch import Tensor


@overload
def leaky_relu(x: Tensor, negative_slope: float = ...) -> Tensor: ...
@overload
def leaky_relu(x: Fraction, negative_slope: Fraction) -> Fraction: ...
def leaky_relu(
    x: Tensor | Fraction, negative_slope: float | Fraction = 0.2
) -> Tensor | Fraction | float:
    """ρ(x) = x where x ≥ 0, and αx elsewhere: on every entry of a tensor, or on one exact number.

    Unlike the ReLU it is injective for α > 0, so negative attention scores stay apart.
    """
    if isinstance(x, Tensor):
        return x.where(x >= 0, x * float(negative_slope))
    return x if x >= 0 else x * negative_slope
