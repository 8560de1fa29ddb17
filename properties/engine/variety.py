"""Finds out whether a model's outputs vary from graph to graph.

A constant output keeps every law, so a pass on it shows nothing. That can happen under the model's
own weights. It can also happen once we *perturb* them, that is, add noise to bring out faults.

An output is *sound* if the call raised no error and gave only finite numbers. Only those count.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice

import numpy as np

from gnncheck.generators.corpus import Corpus
from gnncheck.properties.engine.findings import attempt_alone, is_sound
from gnncheck.properties.engine.judge import Judge
from gnncheck.properties.engine.model import Model, Setup
from gnncheck.properties.engine.outputs import Output, only_row, rows
from gnncheck.properties.engine.tolerance import Tolerance, magnitude
from gnncheck.reference.graphs.graph import Array

#: An output is constant if it is finite and alike on this many graphs.
_GRAPHS_TO_COMPARE = 13
#: How many seeds are tried for the noise.
_SEEDS = 3


class Variety:
    """Which outputs of one model are constant, and which noise leaves them varied."""

    def __init__(self, judge: Judge, corpus: Corpus) -> None:
        self._judge = judge
        self._model = judge.original
        self._corpus = corpus

    @cached_property
    def perturbation_seed(self) -> int:
        """A seed for noise under which the outputs stay varied and finite, or 0 for no noise."""
        if not self._model.traits.can_perturb:
            return 0
        # Each seed of the corpus has its own range, and none of them includes 0.
        first = _SEEDS * self._corpus.seed + 1
        seeds = range(first, first + _SEEDS)
        for seed in seeds:
            if self._tells_graphs_apart(Setup(perturbation_seed=seed)):
                return seed
        # Failing that, it is enough that some output varies.
        for seed in seeds:
            constants = self._constants(Setup(perturbation_seed=seed))
            if len(constants) < len(self._model.spec.outputs):
                return seed
        return 0

    @cached_property
    def constant_outputs(self) -> list[str]:
        """The paths of the outputs that the given weights make the same for every graph."""
        # The default setup is in float64. Beside a large constant, float32 would round a small
        # variation away.
        return self._constants(Setup())

    @property
    def is_constant(self) -> bool:
        """Whether every output is constant."""
        return len(self.constant_outputs) == len(self._model.spec.outputs)

    def _tells_graphs_apart(self, setup: Setup) -> bool:
        """Whether unlike small graphs get unlike outputs. Noise may switch off a narrow ReLU."""
        model = self._judge.model(setup)
        graphs = self._corpus.unlike_small
        outputs = [attempt_alone(model, graph) for graph in graphs]
        sound = [output for output in outputs if is_sound(output)]
        if not graphs or len(sound) < len(graphs):
            return False
        # only_row() gives None for an output whose rows differ, which varies already. For any other
        # it gives the one row that is repeated, and those must differ from graph to graph.
        repeated_rows = [row for row in map(only_row, sound) if row]
        return len(set(repeated_rows)) == len(repeated_rows)

    def _constants(self, setup: Setup) -> list[str]:
        """The paths of the outputs that vary neither by row nor by graph under this setup."""
        if self._model.spec.schema.has_one_input:  # Only one graph is possible, so one output too.
            return []
        model = self._model.copy(setup)
        # For each output that has not varied yet, its [rows, columns] on each graph so far.
        candidates: dict[str, list[Array]] = {path: [] for path in self._model.spec.outputs}
        for output in islice(self._sound_outputs(model), _GRAPHS_TO_COMPARE):
            for path, tables in list(candidates.items()):
                tables.append(rows(output[path]))
                if _vary(tables, model.epsilon):
                    del candidates[path]
            if not candidates:
                break
        return list(candidates)

    def _sound_outputs(self, model: Model) -> Iterator[Output]:
        for graph in chain([model.traits.probe], self._corpus.ordinary, self._corpus.small):
            output = attempt_alone(model, graph)
            if is_sound(output):
                yield output


def _vary(tables: list[Array], epsilon: float) -> bool:
    """Whether the last table has a new width, or a column varies by more than rounding."""
    if tables[-1].shape[1] != tables[0].shape[1]:
        return True
    values = np.concatenate(tables)  # [rows of all the graphs, columns]
    if not values.size:
        return False
    widest_range = np.ptp(values, axis=0).max()
    return bool(widest_range > Tolerance.of_floats(epsilon).rounding * magnitude(values))
