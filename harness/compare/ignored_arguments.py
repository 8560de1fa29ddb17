"""Saves a comparison of two models from testing optional arguments that both models ignore.

Each optional argument gives a *form* of the call, such as "with edge_weight", and the laws are run
on every form. When one model is checked, a form that changes nothing is dropped early. When two
models are compared, every form is kept at first, since one model may use an argument that the other
ignores. This file drops the forms that change the outputs of neither model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gnncheck.compare.inputs import in_the_domain
from gnncheck.compare.random_weights import Distribution, random_weights
from gnncheck.compare.side import CannotRun
from gnncheck.compare.torch_side import Input, TorchSide
from gnncheck.generators.spec.spec import Batching
from gnncheck.torch_models.binding import Binding

_GRAPHS_PER_FORM = 2


class _TwoCalls(NamedTuple):
    """The same graph, once in the form that is in question and once in the usual call."""

    in_form: Input
    as_usual: Input


def drop_forms_that_both_ignore(model: Binding, sides: Sequence[TorchSide], seed: int) -> None:
    """Remove from ``model.forms`` each form that changes the outputs of neither side."""
    spec, rng = model.caller.spec, np.random.default_rng(seed)
    tests = []
    for name, form in model.forms.items():
        # An argument such as `batch` lets the model take several graphs at once. Its effect cannot
        # show on the single graphs that are tried here, so its form always stays.
        changes_batching = form.caller.spec.batching not in (spec.batching, Batching.NONE)
        if changes_batching:
            continue
        for graph, _ in in_the_domain(form, seed)[:_GRAPHS_PER_FORM]:
            for_usual_call = spec.schema.adapt(graph, rng)  # With the arrays that that call takes.
            tests.append(_TwoCalls(Input(graph, name), Input(for_usual_call)))

    ignored = {calls.in_form.form for calls in tests}
    for side in sides:
        for calls in tests:
            if not _gives_equal_outputs(side, calls, rng):
                ignored.discard(calls.in_form.form)
    for name in ignored:
        del model.forms[name]


def _gives_equal_outputs(side: TorchSide, calls: _TwoCalls, rng: np.random.Generator) -> bool:
    """Whether both calls run, and give exactly the same outputs."""
    # The model's own weights could hide an argument, as a gate that starts at zero does.
    weights = random_weights(side.weights, rng, Distribution.SLIGHTLY_POSITIVE)
    try:
        in_form = side.with_inputs([calls.in_form]).run(weights, call_number=0, gradient=False)
        as_usual = side.with_inputs([calls.as_usual]).run(weights, call_number=0, gradient=False)
    except CannotRun:
        return False
    return np.array_equal(in_form.outputs, as_usual.outputs)
