"""Whether a model's outputs vary at all, under its own weights and under perturbed ones."""

from functools import cached_property, partial
from itertools import chain, islice

import numpy as np

from gnncheck.generators.corpus import Corpus
from gnncheck.properties.engine.findings import attempt, is_sound
from gnncheck.properties.engine.judge import Judge
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.outputs import only_row, rows
from gnncheck.properties.engine.tolerance import Tolerance, magnitude

#: So many finite answers that are all alike make an output constant.
_ANSWERS = 13


class Variety:
    def __init__(self, judge: Judge, corpus: Corpus) -> None:
        self._judge, self._model, self._corpus = judge, judge.original, corpus

    @cached_property
    def noise(self) -> int:
        """A seed for perturbed weights under which the model still gives varied, finite answers."""
        if not self._model.traits.can_perturb:
            return 0
        seeds = range(3 * self._corpus.seed + 1, 3 * self._corpus.seed + 4)
        usable = (
            seed
            for test in (self._tells_graphs_apart, self._varies)
            for seed in seeds
            if test(Setup(perturbation_seed=seed))
        )
        return next(usable, 0)

    def _tells_graphs_apart(self, setup: Setup) -> bool:
        """Whether small graphs get answers of their own. Noise can switch off a narrow ReLU."""
        model = self._judge.model(setup)
        answers = set()
        for graph in (graphs := self._corpus.unlike_small):
            [output] = attempt(partial(model, [graph]))
            if is_sound(output):
                answers.add(only_row(output) or id(graph))
        return len(answers) == len(graphs) > 0

    @cached_property
    def constant_outputs(self) -> list[str]:
        """The outputs that the given weights make the same for every graph."""
        # Float64 shows what varies under a large offset.
        return self._constants(Setup())

    @property
    def is_constant(self) -> bool:
        return len(self.constant_outputs) == len(self._model.spec.outputs)

    def _varies(self, setup: Setup) -> bool:
        return len(self._constants(setup)) < len(self._model.spec.outputs)

    def _constants(self, setup: Setup) -> list[str]:
        model = self._model.copy(setup)
        seen: dict[str, list[np.ndarray]] = {path: [] for path in self._model.spec.outputs}
        graphs = chain([model.traits.probe], self._corpus.ordinary, self._corpus.small)
        answers = (attempt(partial(model, [graph]))[0] for graph in graphs)
        for output in islice(filter(is_sound, answers), _ANSWERS):
            for path, earlier in list(seen.items()):
                earlier.append(rows(output[path]))
                if earlier[0].shape[1] != earlier[-1].shape[1] or _spread(earlier, model.epsilon):
                    del seen[path]
            if not seen:
                break
        return list(seen)


def _spread(blocks: list[np.ndarray], epsilon: float) -> bool:
    """Whether any column holds values that differ by more than rounding."""
    values = np.concatenate(blocks)
    return bool(
        values.size
        and np.ptp(values, axis=0).max() > Tolerance.of_floats(epsilon).rounding * magnitude(values)
    )
