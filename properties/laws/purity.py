"""Laws that say: an answer depends on the arguments and the saved weights, and on nothing else."""

from collections.abc import Sequence
from functools import partial

from gnncheck.properties.engine.law import (
    HOLDS,
    SEED,
    VACUOUS,
    Comparison,
    Draws,
    Finding,
    Law,
    Observation,
    Verdict,
    attempt,
    is_sound,
)
from gnncheck.properties.engine.subject import Model
from gnncheck.reference.graphs.graph import Graph


def _deterministic(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    # Several seeds, since two draws of a coin often agree.
    seed = 1 + int(graphs[0].whole[SEED])
    first, second = model(graphs), attempt(lambda: model(graphs, seed=seed), len(graphs))
    return list(map(Comparison, first, second))


def _stateless(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Two copies meet the graphs in opposite orders, so each graph follows two histories."""
    if len(graphs) < 2:
        return [VACUOUS]
    other = model.fresh()
    forwards = [attempt(partial(model, [graph]))[0] for graph in graphs]
    backwards = [attempt(partial(other, [graph]))[0] for graph in reversed(graphs)][::-1]
    findings: list[Finding] = []
    for place, answers in enumerate(zip(forwards, backwards, strict=True)):
        earlier, later = answers if 2 * place < len(graphs) else answers[::-1]
        if isinstance(earlier, Exception):
            earlier, later = later, earlier
        findings.append(Comparison(earlier, later))
    return findings


def _inputs_unchanged(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    changed = model.changed_arguments(graphs[0])
    message = f"the call wrote into {', '.join(changed)}"
    return [Observation(Verdict.BROKEN, message) if changed else HOLDS]


def _reload(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    saved, loaded = model(graphs), attempt(lambda: model.reloaded()(graphs), len(graphs))
    return list(map(Comparison, saved, loaded))


def _same(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    [first], [second] = attempt(lambda: model(graphs)), attempt(lambda: model.rival()(graphs))
    # A comparison is undecided if its first side is unsound, and here neither model comes first.
    if not is_sound(first) and is_sound(second):
        return [Comparison(second, first, lambda: "the two are shown in the other order")]
    return [Comparison(first, second)]


DETERMINISTIC = Law(
    name="deterministic",
    statement="Two calls in eval mode agree.",
    check=_deterministic,
    cause="F.dropout without training=self.training, or sampling that ignores eval mode",
    labels=("one call", "another"),
    draws=Draws.ANY_POOL,
    needs=("eval mode",),
    repeatable=False,
)
STATELESS = Law(
    name="stateless",
    statement="An earlier call does not change a later answer.",
    check=_stateless,
    cause="a cache such as cached=True, or a buffer or attribute that forward() updates",
    labels=("called first", "called later"),
    draws=Draws.HISTORY,
    needs=("eval mode",),
    repeatable=False,
)
INPUTS_UNCHANGED = Law(
    name="inputs_unchanged",
    statement="A call leaves its arguments as they were.",
    check=_inputs_unchanged,
    cause="+=, *= or an in-place function on an argument, or on a view or no-op cast of it",
    precise=False,
    repeatable=False,
)
RELOAD = Law(
    name="reload",
    statement="The state dict, loaded into a fresh instance, gives the same answers.",
    check=_reload,
    cause="a tensor or statistic kept in a plain attribute: use register_buffer",
    labels=("saved", "reloaded"),
    draws=Draws.ANY_POOL,
    needs=("constructor",),
    default=False,
)
SAME = Law(
    name="same",
    statement="Two models agree.",
    check=_same,
    cause="other weights, or another convention for self-loops, direction or normalisation",
    labels=("first", "second"),
    needs=("rival",),
    traceable=False,
    default=False,
)
