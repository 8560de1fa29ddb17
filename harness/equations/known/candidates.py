"""Builds the catalogue's layers at a model's widths, so that their weights can be matched with it.

The model's equation, a tree of ``Term`` expressions, only narrows the search: it tells the number
of heads, for example. A ``Candidate`` is a side for the weight matcher, so it lists its ``weights``
and can ``run``.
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
from gnncheck.equations.tree.terms import Term, walk, without_reshape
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
#: The slope of GAT's LeakyReLU, which is tried if the equation has no LeakyReLU.
_USUAL_SLOPE = 0.2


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
    heads: int
    slope: float
    last: str
    hidden: Sequence[int]
    inner: str

    @classmethod
    def of(cls, root: Term) -> "Outline":
        terms = walk([root])
        functions = [each for each in terms if isinstance(each, t.Apply)]
        slopes = [each.settings[0] for each in functions if each.function == "LeakyReLU"]
        mlps = [each for each in terms if isinstance(each, t.MLP)]
        inside_mlp = walk([mlps[-1].body]) if mlps else []
        activations = [each for each in inside_mlp if _activation_of(each)]
        return cls(
            outputs=root.size,
            hops=_hops_of(root),
            heads=sum(each.size for each in terms if isinstance(each, t.Softmax)),
            slope=slopes[-1] if slopes else _USUAL_SLOPE,
            last=_activation_of(without_reshape(root)),
            hidden=[each.size for each in activations],
            inner=_activation_of(activations[0]) if activations else "",
        )


def _hops_of(root: Term) -> int:
    """The most aggregations on any path from an input to the output ``root``.

    An aggregation that uses no features, such as a degree, does not count.
    """
    hops: dict[Term, int] = {}
    for term in walk([root]):  # Operands come first.
        hops[term] = max((hops[each] for each in term.operands), default=0)
        if isinstance(term, t.Aggregate) and not term.depends_only_on_edges:
            hops[term] += 1
    return hops[root]


def _activation_of(term: Term) -> str:
    return term.function if isinstance(term, t.Apply) and term.function in _ACTIVATIONS else ""


class Candidate:
    """One layer of the catalogue, with its options chosen.

    A formula has no list of its weights. It asks for each by its shape, when it needs it.

    Args:
        inputs: for each trial, the features and the adjacency matrix.

    Attributes:
        fits: the layer can be made at the outline's widths.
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
        try:  # A dry run on zeros shows which weights the formula asks for.
            self.fits = self._outputs(self._new_weight, trial=0).shape[1] == outline.outputs
        except RuntimeError:  # As where the heads do not divide the width.
            self.fits = False

    def _new_weight(self, *shape: int) -> Tensor:
        self.weights.append(Weight(str(len(self.weights)), shape))
        return torch.zeros(shape, dtype=torch.float64)

    @property
    def weight_counts(self) -> range:
        """How many weights a model that computes this layer may have, if biases merge or cancel."""
        total = sum(each.size for each in self.weights)
        in_biases = sum(each.size for each in self.weights if len(each.shape) == 1)
        return range(total - in_biases, total + 1)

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
        waiting = list(flat.split([each.size for each in self.weights])) if self.weights else []

        def next_weight(*shape: int) -> Tensor:
            weight: Tensor = waiting.pop(0)
            return weight.view(shape)

        with torch.enable_grad():
            outputs = self._outputs(next_weight, trial).flatten()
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
    """Each layer that fits the outline, with each choice of options."""
    for known in CATALOGUE:
        has_the_attention = known.attends == (outline.heads > 0)
        has_the_hops = known.hops in (None, outline.hops)
        if not (has_the_attention and has_the_hops):
            continue
        for options in _choices_of_options(known, outline):
            candidate = Candidate(known, options, outline, inputs)
            if candidate.fits:
                yield candidate


def _choices_of_options(known: Known, outline: Outline) -> Iterator[dict[str, Any]]:
    """An option whose last value is a placeholder, such as ``HEADS``, is taken from the outline."""
    from_outline = {
        HEADS: outline.heads,
        HOPS: outline.hops,
        TAPS: outline.hops + 1,
        SLOPE: outline.slope,
    }
    to_try = dict(known.options)
    for name, values in known.options.items():
        if values[-1] in from_outline:
            to_try[name] = [from_outline[values[-1]]]
    for chosen in product(*to_try.values()):
        yield dict(zip(to_try, chosen, strict=True))
