"""Laws that say: an output depends on the arguments and the saved weights, and on nothing else.

So a call draws no random numbers, remembers no earlier call, and leaves its arguments alone. A
newly built model that loads the state dict gives the same outputs.

The docstring of ``Law`` explains the options at the end of this file. ``attempt(call, count)``
gives the outputs of a call on ``count`` graphs, or else its error once for each graph.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from gnncheck.generators.choices import SEED
from gnncheck.properties.engine.assertions import InputIsUnchanged
from gnncheck.properties.engine.failure import Failure
from gnncheck.properties.engine.findings import (
    HOLDS,
    VACUOUS,
    Comparison,
    Finding,
    Observation,
    attempt,
)
from gnncheck.properties.engine.law import Change, Draws, Law, Remedy
from gnncheck.properties.engine.model import Model, ModelError, OutsideDomain
from gnncheck.properties.engine.tolerance import Verdict
from gnncheck.reference.graphs.graph import Graph


def _deterministic(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    # The first call has seed 0. Each case uses another seed for the second call, since a random
    # choice between a few options often comes out the same under one pair of seeds.
    seed = 1 + int(graphs[0].whole[SEED])  # Each graph of the corpus carries a random seed.
    first = model(graphs)
    second = attempt(lambda: model(graphs, seed=seed), len(graphs))
    return list(map(Comparison, first, second))


def _stateless(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Two copies meet the graphs in opposite orders, so each graph follows two histories."""
    if len(graphs) < 2:
        return [VACUOUS]
    other = model.copy()
    forwards = [attempt(partial(model, [graph]))[0] for graph in graphs]
    backwards = [attempt(partial(other, [graph]))[0] for graph in reversed(graphs)]
    backwards.reverse()

    findings: list[Finding] = []
    for place in range(len(graphs)):
        # What is expected is the output that had fewer calls before it.
        is_in_first_half = 2 * place < len(graphs)
        if is_in_first_half:
            expected, actual = forwards[place], backwards[place]
        else:
            expected, actual = backwards[place], forwards[place]
        # The engine leaves a case undecided if the expected side is an error. An error under only
        # one of the two histories is a fault, so it goes on the actual side.
        if isinstance(expected, Exception):
            expected, actual = actual, expected
        findings.append(Comparison(expected, actual))
    return findings


def _inputs_unchanged(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    changed = model.call(graphs).changed
    message = f"the call wrote into {', '.join(changed)}"
    return [Observation(Verdict.BROKEN, message) if changed else HOLDS]


def _reload(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    saved, loaded = model(graphs), attempt(lambda: model.reloaded()(graphs), len(graphs))
    return list(map(Comparison, saved, loaded))


def _assertion_on_input(failure: Failure) -> InputIsUnchanged:
    """What the script that reproduces a failure of ``inputs_unchanged`` asserts."""
    written = failure.model.call(failure.graphs).changed
    return InputIsUnchanged(written[0])


def needs_eval_mode(model: Model) -> str | None:
    """Why a law about eval mode must be skipped, or None if it can be tried."""
    return "it is in training mode" if model.traits.training else None


def _needs_constructor(model: Model) -> str | None:
    """Why no fresh instance of the model can be built, or None if one can."""
    try:
        with suppress(ModelError):  # A state dict that does not load is for the check to show.
            model.reloaded()
    except OutsideDomain as error:
        return str(error)
    return None


DETERMINISTIC = Law(
    name="deterministic",
    statement="Two calls in eval mode agree.",
    check=_deterministic,
    cause="F.dropout without training=self.training, or sampling that ignores eval mode",
    labels=("one call", "another"),
    change=Change(seed=True),
    draws=Draws.ANY_POOL,
    needs=(needs_eval_mode,),
    exact=True,
    rests_on_spec=False,
    # If it fails, the other laws run without dropout. If that does not help, they say why.
    remedy=Remedy(
        change=partial(replace, dropout=False), otherwise="the model is random even without dropout"
    ),
)
STATELESS = Law(
    name="stateless",
    statement="An earlier call does not change a later answer.",
    check=_stateless,
    cause="a cache such as cached=True, or a buffer or attribute that forward() updates",
    labels=("called first", "called later"),
    change=Change(history=True),
    draws=Draws.HISTORY,
    needs=(needs_eval_mode,),
    repeatable=False,
    rests_on_spec=False,
    # If it fails, the other laws make each call on a new copy.
    remedy=Remedy(
        change=partial(replace, isolated=True), otherwise="the model keeps state outside itself"
    ),
)
INPUTS_UNCHANGED = Law(
    name="inputs_unchanged",
    statement="A call leaves its arguments as they were.",
    check=_inputs_unchanged,
    cause="+=, *= or an in-place function on an argument, or on a view or no-op cast of it",
    precise=False,
    repeatable=False,
    rests_on_spec=False,
    culprit=lambda failure: failure.first_to_write(),
    reproduction=_assertion_on_input,
)
RELOAD = Law(
    name="reload",
    statement="The state dict, loaded into a fresh instance, gives the same answers.",
    check=_reload,
    cause="a tensor or statistic kept in a plain attribute: use register_buffer",
    labels=("saved", "reloaded"),
    draws=Draws.ANY_POOL,
    needs=(_needs_constructor,),
    rests_on_spec=False,
    default=False,
)
