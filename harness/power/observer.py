"""Runs a model on copies of graphs for ``expressivity``, here or in a worker process.

A *draw* is one set of weights: 0 is the model's own, and the others are random. A *copy* is a graph
with new node numbers, run with the weights and features nudged in their last digits. So the outputs
on two copies differ by noise alone, and a real gap between graphs must be larger.

The method ``model.copy(setup)`` is another matter: it gives a private instance of the model.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gnncheck.inference.binding import bind
from gnncheck.loading.settings import loaded
from gnncheck.loading.targets import load_target
from gnncheck.options import validated
from gnncheck.properties.engine.devices import one_thread, quietly
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.tolerance import FLOAT32_EPSILON
from gnncheck.properties.engine.weights import randomise
from gnncheck.properties.power.copies import (
    keeps_state,
    relabelled,
    shares_calls,
    summaries,
    with_self_queries,
)
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.torch_models.modes import CoarsestFloats
from gnncheck.torch_models.torch_model import TorchModel

#: Each copy moves the weights and features by about this many rounding steps. Rounding that no
#: relabelling disturbs, as in the mean of three equal numbers, then shows as noise as well.
_NUDGE = 8
#: Noise for a tensor whose entries start out equal, such as a bias of zeros.
_SPREAD_OF_CONSTANTS = 0.2


@dataclass(frozen=True)
class Piece:
    """Graphs of one size, to be run once each under this draw and as this copy.

    ``number`` tells apart the pieces that have the same draw and copy.
    """

    draw: int
    copy: int
    number: int
    graphs: Sequence[Graph]

    def __len__(self) -> int:
        return len(self.graphs)


class Observer:
    """Call it with a piece, to get each graph's output as one vector, or the reason for none.

    The result depends only on the piece, so pieces may run in any process and in any order.
    """

    def __init__(self, target: Any, options: Mapping[str, Any], seed: int) -> None:
        self._target = target
        self._options = options
        self._seed = seed
        # Only the model for the latest draw and copy is kept, since pieces come in that order.
        self._latest: dict[tuple[int, int], TorchModel] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker is sent only these, and loads and binds the model for itself.
        return Observer, (self._target, self._options, self._seed)

    def with_input(self, argument: str, role: str) -> "Observer":
        """An observer that also passes this argument. A role that the user gave it prevails."""
        inputs = {argument: role, **(self._options.get("inputs") or {})}
        return Observer(self._target, {**self._options, "inputs": inputs}, self._seed)

    @cached_property
    def model(self) -> TorchModel:
        """The user's model, loaded and bound. Raises ``InputError`` if it cannot be called."""
        model = self._target
        name = None
        options = dict(self._options)
        weights = options.pop("weights", None)
        with quietly(self._seed, torch.device("cpu")):
            if isinstance(model, str):
                name = model
                model = load_target(name, self._seed, weights)
            elif weights is not None:
                raise InputError("weights= goes with a target: load them into the model yourself")
            options = loaded(options)
        bound = bind(model, validated(options), name=name)
        if not _uses_numpy(bound):
            return bound
        # Rounding inside NumPy cannot be watched, and is the same on every copy. Assume float32.
        epsilon = max(bound.binding.own_epsilon, FLOAT32_EPSILON)
        return TorchModel(replace(bound.binding, own_epsilon=epsilon, precise_epsilon=None))

    def __call__(self, piece: Piece) -> list[Array | str]:
        schema = self.model.spec.schema
        rng = np.random.default_rng([self._seed, piece.draw, piece.copy, piece.number])
        with self._reproducibly():
            model = self._model_for(piece.draw, piece.copy)
            # A link predictor is asked to score each node with itself.
            graphs = [with_self_queries(relabelled(graph, rng), schema) for graph in piece.graphs]
            nudge = _NUDGE * model.epsilon
            graphs = [schema.jitter(graph, piece.copy, nudge) for graph in graphs]
            return summaries(model, graphs, rng, self._pooled)

    @contextmanager
    def _reproducibly(self) -> Iterator[None]:
        """One thread, as in a worker, so that the verdicts do not depend on where they are made."""
        with one_thread(), quietly(self._seed, self.model.caller.device):
            yield

    @cached_property
    def setup(self) -> Setup:
        """The setup to run in: float64, unless the model would still round more coarsely inside.

        If a constant such as 1/3 stayed in float32, its error would be the same on every copy and
        far above float64's noise. It would then be mistaken for a real gap between graphs.
        """
        epsilon_in_float64 = self.model.copy(Setup()).epsilon
        return Setup(precise=epsilon_in_float64 < self.model.binding.own_epsilon)

    @cached_property
    def _isolated(self) -> bool:
        """Whether each call needs a fresh instance of the model, because it keeps state."""
        # Here and below the weights get noise, since weights at zero could hide the effect.
        return keeps_state(self.model.copy(replace(self.setup, perturbation_seed=1)))

    @cached_property
    def _pooled(self) -> bool:
        """Whether graphs may share a call."""
        setup = replace(self.setup, perturbation_seed=1, isolated=self._isolated)
        return shares_calls(self.model.copy(setup))

    def _model_for(self, draw: int, copy: int) -> TorchModel:
        """The model with the weights of this draw, nudged for this copy of the graphs."""
        if (draw, copy) not in self._latest:
            model = self.model.copy(replace(self.setup, isolated=self._isolated))
            private = model.own_to_change()  # The user's module, deep-copied for `model` alone.
            if draw:
                _redraw(private.weights, 1000 * self._seed + draw)
            private.jitter(copy, _NUDGE * model.epsilon)
            self._latest = {(draw, copy): model}
        return self._latest[draw, copy]


def _uses_numpy(model: TorchModel) -> bool:
    """Whether the model takes or gives NumPy arrays, or is seen to use NumPy during a call."""
    plain = model.copy(Setup(precise=False))
    with quietly(0, plain.caller.device):
        instance = plain.own
        with CoarsestFloats() as seen:
            plain.caller(instance, plain.binding.probes[0], before=seen.restart)
    return seen.saw_numpy or any(field.array == "numpy" for field in model.spec.fields)


def _redraw(weights: Sequence[torch.Tensor], seed: int) -> None:
    """Overwrite each trainable tensor with random values of the same mean and spread."""
    randomise(
        (weight for weight in weights if weight.requires_grad),
        seed,
        centre=lambda weight: weight.mean(),
        spread=lambda weight: float(weight.std(correction=0)) or _SPREAD_OF_CONSTANTS,
    )
