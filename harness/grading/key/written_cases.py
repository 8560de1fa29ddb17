"""Cases that the teacher wrote: a function, a Hypothesis strategy, a list or a spec."""

import pickle
from collections.abc import Mapping, Sequence
from itertools import cycle, product
from random import Random
from typing import Any

import numpy as np
import torch

from gnncheck.containers import tensors
from gnncheck.encode.arguments import Encoder
from gnncheck.generators.corpus import Corpus
from gnncheck.generators.spec.spec import Spec
from gnncheck.grading.assignment import Task
from gnncheck.grading.key.cases import WIDTHS, Cases, TaskCase
from gnncheck.grading.key.signature import Signature
from gnncheck.grading.key.specs import encoded
from gnncheck.grading.running.arguments import Pickled, live
from gnncheck.grading.running.instruments import seeded
from gnncheck.reference.errors import InputError

#: The arguments of each call, and of the constructor if it is a layer's.
Calls = list[dict[str, Pickled]]

DRAWN_CASES, _MAX_CASES = 40, 500
_DRILLS = 4


def draw_calls(source: Any, rng: np.random.Generator, own_module: str) -> Calls:
    """The calls that ``source`` gives. ``own_module`` is the solution's, which students lack."""
    with seeded(seed := int(rng.integers(2**32))):
        if isinstance(source, list | tuple):
            drawn = list(source)
        elif isinstance(source, Spec):
            drawn = _described(source, seed)
        elif callable(source):
            drawn = [source(rng) for _ in range(DRAWN_CASES)]
        else:
            drawn = _examples(source, seed)
    if not 0 < len(drawn) <= _MAX_CASES:
        raise InputError(f"`cases` must give from 1 to {_MAX_CASES} cases, and gives {len(drawn)}")
    calls: Calls = []
    for place, call in enumerate(drawn):
        if not isinstance(call, Mapping):
            raise InputError(
                f"a case must be a dict of arguments, got a {type(call).__name__}. "
                "A function for `cases` gives one case each time that it is called"
            )
        calls.append({name: _packed(name, call[name], place, own_module) for name in call})
    return calls


def _described(spec: Spec, seed: int) -> list[dict[str, Any]]:
    corpus = Corpus(spec, seed)
    graphs = [*corpus.small[:3], *corpus.ordinary, *corpus.varied[::2]][:DRAWN_CASES]
    calls = [[graph] for graph in graphs]
    if spec.marks_graphs:
        calls = [graphs[place : place + 1 + place % 3] for place in range(len(graphs))]
    return [Encoder(spec, torch.float32).arguments(each) for each in calls]


def _examples(strategy: Any, seed: int) -> list[Any]:
    # Hypothesis takes a while to import, and few tasks need it.
    from hypothesis.strategies import SearchStrategy

    from gnncheck.generators.sampling import sample

    if not isinstance(strategy, SearchStrategy):
        raise InputError("`cases` must name a function, a strategy, a list of dicts or a Spec")
    return list(sample(strategy, DRAWN_CASES, Random(seed)))


def _packed(name: str, value: Any, place: int, own_module: str) -> Pickled:
    problem = f"the argument {name} cannot be sent to students' code"
    try:
        packed = Pickled.of(value, f"{name} of case {place}")
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise InputError(f"{problem}: {error}") from None
    if own_module.encode() in packed.content:
        raise InputError(f"{problem}, since it holds a class or a function of the solution")
    return packed


class WrittenCases(Cases):
    """The teacher's calls, with the task's choices. Each case earns its own share of the marks."""

    def __init__(self, task: Task, signature: Signature, seed: int, calls: Calls) -> None:
        super().__init__(task, signature, seed)
        constructor = signature.constructor or {}
        choices = self._choices({**constructor, **signature.call})
        # Many cases take the combinations in turn, and a few are tried with all of them.
        are_many = len(calls) >= DRAWN_CASES
        pairs = zip(calls, cycle(choices), strict=False) if are_many else product(calls, choices)
        setups: dict[str, int] = {}
        for call, chosen in pairs:
            given = {name: value for name, value in (call | chosen).items() if name in constructor}
            width = _width(call) if given.keys() != constructor.keys() else 0
            identity = repr([width, *((name, _identity(v)) for name, v in given.items())])
            if identity not in setups:
                setups[identity] = len(setups)
                self.setups.append(self._setup(given, width, WIDTHS[0][1]))
            self.all.append(TaskCase(f"case {len(self.all)}", (), setups[identity], chosen, call))
        by_size = sorted(self.all, key=lambda case: case.size)
        largest = {case.setup: case for case in by_size}
        self.probes = [largest[setup] for setup in range(len(setups))]
        self.drills = self.probes[: max(_DRILLS, len(choices))]

    def arguments(self, case: TaskCase) -> dict[str, Any]:
        given = {**case.values, **case.chosen}
        if case.spec is not None:
            given |= encoded(case.spec, case.graphs)
        return {name: given[name] for name in self._signature.call if name in given}


def _identity(value: Any) -> Any:
    return value.content if isinstance(value, Pickled) else value


def _width(call: Mapping[str, Pickled]) -> int:
    """The width of the first matrix of features, for a constructor that the case leaves out."""
    found: Sequence[Any] = [tensor for _, tensor in tensors([*map(live, call.values())], "")]
    widths = (each.shape[-1] for each in found if each.is_floating_point() and each.dim() > 1)
    return next(widths, WIDTHS[0][0])
