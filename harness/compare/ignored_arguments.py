"""Spares a comparison the optional arguments that neither model heeds.

A *form* is a call with one optional argument added or left out. Binding keeps every form of a
compared model, since the other may use what this one ignores.
"""

from collections.abc import Sequence

import numpy as np

from gnncheck.compare.inputs import in_the_domain
from gnncheck.compare.side import CannotRun
from gnncheck.compare.torch_side import Input, TorchSide
from gnncheck.compare.unknowns import Leaning, random_entries
from gnncheck.generators.spec.spec import Batching
from gnncheck.torch_models.binding import Binding

_GRAPHS_TRIED = 2


def drop_forms_that_both_ignore(model: Binding, sides: Sequence[TorchSide], seed: int) -> None:
    """Removes them from the model's binding. One that takes more kinds of batch always stays."""
    spec, rng = model.caller.spec, np.random.default_rng(seed)
    calls: list[Input] = []  # A graph in a form, then the same in the usual call, and so on.
    for name, form in model.forms.items():
        if form.caller.spec.batching in (spec.batching, Batching.NONE):
            for graph, _ in in_the_domain(form, seed)[:_GRAPHS_TRIED]:
                calls += [Input(graph, name), Input(spec.schema.adapt(graph, rng))]

    ignored = {call.form for call in calls if call.form}
    for side in sides:
        ignored -= _heeded_forms(side.on(calls), calls, rng)
    for name in ignored:
        del model.forms[name]


def _heeded_forms(side: TorchSide, calls: list[Input], rng: np.random.Generator) -> set[str]:
    """The forms that change this side's outputs, or that it cannot be tried on.

    The weights are random, since a gate that starts at zero would hide an argument.
    """
    heeded = set()
    for trial in range(0, len(calls), 2):
        weights = random_entries(side, rng, Leaning.SLIGHT)
        try:
            in_form = side.run(weights, trial, gradient=False).outputs
            as_usual = side.run(weights, trial + 1, gradient=False).outputs
            is_ignored = np.array_equal(in_form, as_usual)
        except CannotRun:
            is_ignored = False
        if not is_ignored:
            heeded.add(calls[trial].form)
    return heeded
