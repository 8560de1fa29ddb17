"""Makes the catalogue's layers at a model's widths, as sides for the weight matcher.

The model's equation only narrows the search: it tells the number of heads, for one.

A *side* is one of two models whose weights are matched: it lists its ``weights`` and can ``run``.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gnncheck.compare.side import Run, Weight, cotangent
from gnncheck.equations.known.catalogue import CATALOGUE, HEADS, HOPS, SLOPE, TAPS, Known, Layer
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Term, unshaped, walk
from gnncheck.properties.engine.tolerance import FLOAT64_EPSILON
from gnncheck.reference.graphs.graph import Array

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "ReLU": functional.relu,
    "ELU": functional.elu,
    "GELU": functional.gelu,
    "SiLU": functional.silu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
}


class Outline(NamedTuple):
    """What an equation says of its layer's size.

    Attributes:
        outputs, hops: the width of its output, and the most aggregations of features in a row.
        heads: 0 if it has no attention.
        slope: that of its LeakyReLU.
        last: the activation that ends it, or "".
        hidden, inner: the hidden widths and the activation of its MLP, if it has one.
    """

    outputs: int
    hops: int
    heads: int = 0
    slope: float = 0.2
    last: str = ""
    hidden: Sequence[int] = ()
    inner: str = ""

    @classmethod
    def of(cls, root: Term) -> "Outline":
        terms = walk([root])
        heads = sum(each.size for each in terms if isinstance(each, t.Softmax))
        outline = cls(root.size, _hops_of(root), heads, last=_activation_of(unshaped(root)))
        for term in terms:
            if isinstance(term, t.Apply) and term.function == "LeakyReLU":
                outline = outline._replace(slope=term.settings[0])
            if isinstance(term, t.Perceptron):
                activations = [each for each in walk([term.body]) if _activation_of(each)]
                outline = outline._replace(
                    hidden=[each.size for each in activations],
                    inner=_activation_of(activations[0]) if activations else "",
                )
        return outline


def _hops_of(root: Term) -> int:
    """The most aggregations on any path to the root. One of edges alone, as a degree, is no hop."""
    hops: dict[Term, int] = {}
    for term in walk([root]):  # Operands come first.
        is_hop = isinstance(term, t.Aggregate) and not term.is_structure
        hops[term] = is_hop + max((hops[each] for each in term.operands), default=0)
    return hops[root]


def _activation_of(term: Term) -> str:
    return term.function if isinstance(term, t.Apply) and term.function in _ACTIVATIONS else ""


class Candidate:
    """One layer of the catalogue, with its options chosen.

    Args:
        inputs: for each trial, the features and the adjacency matrix.

    Raises:
        RuntimeError: if it cannot have these widths.
    """

    epsilon = FLOAT64_EPSILON

    def __init__(
        self,
        known: Known,
        options: Mapping[str, Any],
        outline: Outline,
        inputs: Sequence[tuple[Tensor, Tensor]],
    ) -> None:
        self.known, self.options, self._outline, self._inputs = known, options, outline, inputs
        self.weights: list[Weight] = []

        def declare(*shape: int) -> Tensor:
            self.weights.append(Weight(str(len(self.weights)), shape))
            return torch.zeros(shape, dtype=torch.float64)

        # A dry run collects the weights' shapes, and ``view`` raises if the width is wrong.
        self._outputs(declare, trial=0).view(len(inputs[0][0]), outline.outputs)

    def __str__(self) -> str:
        defaults = {name: values[0] for name, values in self.known.options.items()}
        chosen = [
            f"{name}={value!r}" for name, value in self.options.items() if value != defaults[name]
        ]
        call = f"{self.known.name}({', '.join(chosen)})" if chosen else self.known.name
        last = f", and then {self._outline.last}" if self._outline.last else ""
        return f"{self.known.owner} {call}{last}"

    def run(self, values: Array, trial: int, *, gradient: bool) -> Run:
        """The outputs for these flat weights, and if asked the gradient of a random sum of them."""
        flat = torch.tensor(values, requires_grad=gradient)
        parts = iter(flat.split([each.size for each in self.weights]) if self.weights else ())
        with torch.enable_grad():
            outputs = self._outputs(lambda *shape: next(parts).view(shape), trial).flatten()
        if not gradient or not self.weights:
            return Run(outputs.numpy(), np.zeros(0) if gradient else None)
        [found] = torch.autograd.grad(
            outputs, flat, torch.from_numpy(cotangent(len(outputs), trial))
        )
        return Run(outputs.detach().numpy(), found.numpy())

    def _outputs(self, weight: Callable[..., Tensor], trial: int) -> Tensor:
        """The layer's output. ``weight(*shape)`` supplies each weight as the formula needs it."""
        outline = self._outline

        def mlp(z: Tensor) -> Tensor:
            for width in outline.hidden:
                z = _ACTIVATIONS[outline.inner](layer.linear(z, bias=True, width=width))
            return layer.linear(z, bias=True)

        features, adjacency = self._inputs[trial % len(self._inputs)]
        layer = Layer(features, adjacency, outline.outputs, weight, mlp)
        y = self.known.formula(layer, **self.options)
        return _ACTIVATIONS[outline.last](y) if outline.last else y


def candidates(outline: Outline, inputs: Sequence[tuple[Tensor, Tensor]]) -> Iterator[Candidate]:
    """Each layer that fits the outline, with each choice of options.

    An option whose last value is a placeholder, such as ``HEADS``, is taken from the outline.
    """
    read_off = {
        HEADS: outline.heads,
        HOPS: outline.hops,
        TAPS: outline.hops + 1,
        SLOPE: outline.slope,
    }
    for known in CATALOGUE:
        if known.attends != bool(outline.heads) or known.hops not in (None, outline.hops):
            continue
        choices = [
            [read_off[values[-1]]] if values[-1] in read_off else values
            for values in known.options.values()
        ]
        for values in product(*choices):
            try:
                yield Candidate(
                    known, dict(zip(known.options, values, strict=True)), outline, inputs
                )
            except RuntimeError:  # It cannot have these widths.
                continue
