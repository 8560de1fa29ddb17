"""What a *record* holds: a model's weights, some graphs, and the outputs that it gave for them.

A later version of the model is compared with the record. These classes are also the file format,
which docs/formats.md describes. A record carries every random number that went into its outputs,
since a seed gives other numbers under another torch or NumPy. In particular it has one vector of
``noise``, from which all its weights are perturbed.
"""

from typing import Any, Literal

import numpy as np
from msgspec import Struct

from gnncheck.reference.graphs.graph import Array

#: "mean" and "variance" are a norm's running statistics, and a "constant" is any other buffer.
ArrayType = Literal["learnt", "mean", "variance", "constant"]


class Weight(Struct):
    """One array of the model's state.

    Attributes:
        offset: the index in the record's ``noise`` at which this weight's noise begins.
        spread: what that noise is multiplied by. A frozen weight has 0.
        still_rows: rows that training never moves, such as an embedding's padding.
    """

    name: str
    values: Array
    kind: ArrayType
    offset: int
    spread: float = 0.0
    still_rows: list[int] = []

    def direction(self, noise: Array) -> Array:
        """The noise, repeated to fill this weight's shape."""
        direction = np.resize(np.roll(noise, -self.offset), self.values.shape).astype(float)
        if self.still_rows:
            direction[self.still_rows] = 0
        return np.abs(direction) if self.kind == "variance" else direction

    def perturbed(self, noise: Array) -> Array:
        if not self.spread:
            return self.values
        return np.asarray(self.values + self.spread * self.direction(noise))


class Way(Struct, frozen=True):
    """How a model is run on a case.

    Attributes:
        perturbed: with noise on the weights, and in float64 where the model allows it.
        form: an optional argument that is added or left out, as in "with edge_weight".
        gradients: the outputs are those of a backward pass.
    """

    perturbed: bool = False
    training: bool = False
    gradients: bool = False
    form: str = ""


class Expected(Struct):
    """One array of an output, and by how much rounding may change an entry of it."""

    level: str
    values: Array
    allowed: float


class Case(Struct):
    """One call.

    Attributes:
        graphs: by their places in the record's list.
        outputs: one for each graph, or one in all for gradients.
        layers: the submodules that ran, in the order of returning.
        fingerprints: [layers, 2, 2]. For each layer's inputs, and then for its outputs, the sum of
            the absolute values and the sum of the positive values.
        epsilon: of the floats that the call computed in.
    """

    graphs: list[int]
    way: Way
    outputs: list[dict[str, Expected]]
    layers: list[str]
    fingerprints: Array
    epsilon: float


class Record(Struct):
    """A model's weights, some graphs, and what it gave for them.

    Attributes:
        versions: of the libraries that it was made with.
        specs: for each form of the call, as plain data. The usual form has no name.
        noise: a vector of standard normal numbers, which is repeated to perturb each weight.
        functions: the options, such as ``call``, whose code a record cannot hold.
        training: the model was in training mode throughout.
        isolated: each call ran on a new copy, since the model keeps state.
        graphs: as plain data.
        left_out: lines about what could not be recorded.
    """

    subject: str
    versions: dict[str, str]
    specs: dict[str, dict[str, Any]]
    noise: Array
    weights: list[Weight]
    functions: list[str] = []
    training: bool = False
    isolated: bool = False
    graphs: list[dict[str, Any]] = []
    cases: list[Case] = []
    left_out: list[str] = []
