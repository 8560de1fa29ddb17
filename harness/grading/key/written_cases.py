"""Cases that the teacher wrote: a function, a Hypothesis strategy, a list or a spec.

A *case* is one call. A task's *choices* are the values that the teacher lists for some arguments,
such as ``aggr``. A *variant* is one way to call a layer's constructor.
"""

import pickle
from collections.abc import Mapping
from itertools import cycle, product
from random import Random
from typing import Any

import numpy as np
import torch

from gnncheck.containers import tensors
from gnncheck.encode.arguments import Encoder
from gnncheck.generators.corpus import Corpus
from gnncheck.generators.spec.spec import Spec
from gnncheck.grading.assignment.tasks import Task
from gnncheck.grading.key.cases import WIDTHS, Cases, TaskCase
from gnncheck.grading.key.signature import Signature
from gnncheck.grading.key.specs import encoded
from gnncheck.grading.running.arguments import Pickled, unpack_all
from gnncheck.loading.notebooks import LOADED_MODULE
from gnncheck.properties.engine.seeding import seeded
from gnncheck.reference.errors import InputError

#: The arguments of one call, and of the constructor if it is a layer's.
WrittenCall = dict[str, Pickled]

#: How many cases are drawn from a function, a strategy or a spec.
_DRAWN_CASES = 40
#: The most cases that a teacher's list may hold.
_MAX_CASES = 500
#: The teacher's cases may have many variants. The slow checks, as of training mode and gradients,
#: try this many of them, or as many as there are combinations of choices if those are more.
_VARIANTS_TRAINED = 4


def draw_calls(source: Any, rng: np.random.Generator) -> list[WrittenCall]:
    """The calls that ``source`` gives, with their arguments pickled.

    An argument may not refer to the teacher's code, since a student's process does not have it.
    """
    seed = int(rng.integers(2**32))
    with seeded(seed):
        if isinstance(source, list | tuple):
            drawn = list(source)
        elif isinstance(source, Spec):
            drawn = _calls_from_spec(source, seed)
        elif callable(source):
            drawn = [source(rng) for _ in range(_DRAWN_CASES)]
        else:
            drawn = _calls_from_strategy(source, seed)
    if not 0 < len(drawn) <= _MAX_CASES:
        raise InputError(f"`cases` must give from 1 to {_MAX_CASES} cases, and gives {len(drawn)}")
    calls = []
    for place, call in enumerate(drawn):
        if not isinstance(call, Mapping):
            raise InputError(
                f"a case must be a dict of arguments, got a {type(call).__name__}. "
                "A function for `cases` gives one case each time that it is called"
            )
        calls.append({name: pickled_argument(name, call[name], place) for name in call})
        for name, argument in calls[-1].items():
            # A pickle names the module of each class and function in it.
            if LOADED_MODULE.encode() in argument.content:
                raise InputError(
                    f"the argument {name} cannot be sent to students' code, "
                    "since it holds a class or a function of the solution"
                )
    return calls


def _calls_from_spec(spec: Spec, seed: int) -> list[dict[str, Any]]:
    """Calls on the spec's graphs: in batches of 1 to 3 if it takes a batch vector or the like."""
    corpus = Corpus(spec, seed)
    graphs = [*corpus.tiniest, *corpus.ordinary, *corpus.some_varied(one_in=2)][:_DRAWN_CASES]
    calls = []
    for place in range(len(graphs)):
        batch_size = 1 + place % 3 if spec.marks_graphs else 1
        batch = graphs[place : place + batch_size]
        calls.append(Encoder(spec, torch.float32).arguments(batch))
    return calls


def _calls_from_strategy(strategy: Any, seed: int) -> list[Any]:
    # Hypothesis takes a while to import, and few tasks need it.
    from hypothesis.strategies import SearchStrategy

    from gnncheck.generators.sampling import sample

    if not isinstance(strategy, SearchStrategy):
        raise InputError("`cases` must name a function, a strategy, a list of dicts or a Spec")
    return list(sample(strategy, _DRAWN_CASES, Random(seed)))


def pickled_argument(name: str, value: Any, place: int) -> Pickled:
    """An argument of the teacher's case number ``place``, ready to be sent."""
    try:
        return Pickled.of(value, f"{name} of case {place}")
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(f"the argument {name} cannot be sent to students' code: {error}") from None


class WrittenCases(Cases):
    """The teacher's calls, with the task's choices. Each case earns its own share of the marks."""

    def __init__(
        self, task: Task, signature: Signature, seed: int, calls: list[WrittenCall]
    ) -> None:
        super().__init__(task, signature, seed)
        self._variant_numbers: dict[str, int] = {}
        choices = self._choices((signature.constructor or {}) | signature.call)
        # If there are many calls, each gets one combination of choices, in turn. If there are few,
        # each is tried with every combination.
        if len(calls) >= _DRAWN_CASES:
            pairs = list(zip(calls, cycle(choices), strict=False))
        else:
            pairs = list(product(calls, choices))
        for number, (call, chosen) in enumerate(pairs):
            variant = self._find_or_add_variant(call, chosen)
            group = f"case {number}"  # Cases of one group would earn their marks together.
            self.all.append(
                TaskCase(group, graphs=(), variant=variant, choice_values=chosen, values=call)
            )

        # Where one ordinary case is needed for a variant, its largest serves.
        by_size = sorted(self.all, key=lambda case: case.size)
        largest = {case.variant: case for case in by_size}
        self.probes = [largest[variant] for variant in range(len(self.variants))]
        num_for_slow_checks = max(_VARIANTS_TRAINED, len(choices))
        self.probe_per_combination = self.probes[:num_for_slow_checks]

    def _find_or_add_variant(self, call: WrittenCall, chosen: dict[str, Any]) -> int:
        """The number of the constructor call that a case needs, which is added if it is new."""
        constructor = self._signature.constructor or {}
        given = {name: value for name, value in (call | chosen).items() if name in constructor}
        is_complete = given.keys() == constructor.keys()
        # The features' width only matters if some constructor argument must be made up from it.
        width = 0 if is_complete else _feature_width(call)

        contents = [(name, _content(value)) for name, value in given.items()]
        identity = repr([width, *contents])
        if identity not in self._variant_numbers:
            self._variant_numbers[identity] = len(self.variants)
            widths = WIDTHS[0]._replace(inputs=width)
            self.variants.append(self._constructor_arguments(given, widths))
        return self._variant_numbers[identity]

    def arguments(self, case: TaskCase) -> dict[str, Any]:
        given = {**case.values, **case.choice_values}
        if case.spec is not None:
            given |= encoded(case.spec, case.graphs)
        return {name: given[name] for name in self._signature.call if name in given}


def _content(value: Any) -> Any:
    return value.content if isinstance(value, Pickled) else value


def _feature_width(call: WrittenCall) -> int:
    """The width of the first matrix of features, for a constructor that the case leaves out."""
    for _, tensor in tensors(list(unpack_all(call).values()), root=""):
        if tensor.is_floating_point() and tensor.dim() > 1:
            return int(tensor.shape[-1])
    return WIDTHS[0].inputs
