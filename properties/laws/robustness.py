"""Laws that say: the model, as given and in its own dtype, runs and trains on every graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from gnncheck.properties.engine.law import HOLDS, Draws, Finding, Law, Observation, Verdict
from gnncheck.properties.engine.outputs import Level, is_finite, rows
from gnncheck.properties.engine.subject import Model, ModelError
from gnncheck.reference.graphs.graph import Array, Graph

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_OVERFLOW = Observation(Verdict.UNSURE, "very large features gave a result too large to store")


def _any_graph(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    try:
        fault = model.shape_fault(graphs[0])
    except ModelError as error:
        return [Observation(Verdict.BROKEN, str(error), error=error)]
    return [Observation(Verdict.BROKEN, fault) if fault else HOLDS]


def _true_overflow(
    model: Model,
    graphs: Sequence[Graph],
    found: Mapping[str, Array],
    measure: Callable[[Model], Mapping[str, Array]],
) -> bool:
    """Whether unusually large features make the true result too large, which is no fault."""
    if not any(map(model.subject.schema.unusual_scale, graphs)):
        return False
    exact = measure(model.subject.instance(replace(model.setup, precise=True)))
    if not all(np.isfinite(values).all() for values in exact.values()):
        return True
    # Products on the way to a result overflow well before the result does.
    return any(np.abs(exact[name]).max(initial=0) > _FLOAT32_MAX**0.5 for name in found)


def _finite(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    [output] = model(graphs)
    if is_finite(output):
        return [HOLDS]

    def measure(copy: Model) -> dict[str, Array]:
        return {path: part.values for path, part in copy(graphs)[0].items()}

    if _true_overflow(model, graphs, measure(model), measure):
        return [_OVERFLOW]
    path, part = next((path, p) for path, p in output.items() if not is_finite({path: p}))
    bad = np.flatnonzero(~np.isfinite(rows(part)).all(axis=1)).tolist()
    where = f" at {part.level} {bad[0]}" if part.level in (Level.NODE, Level.EDGE) else ""
    message = f"{path}{where} is {rows(part)[bad[0]][:6].round(4).tolist()}"
    return [Observation(Verdict.BROKEN, message, bad if part.level is Level.NODE else ())]


def _gradients(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    try:
        found = model.gradients(graphs)
    except ModelError as error:
        model(graphs)  # If this raises too, the fault is any_graph's.
        return [Observation(Verdict.BROKEN, str(error), error=error)] * len(graphs)
    bad = {name: values for name, values in found.items() if not np.isfinite(values).all()}
    finding = HOLDS
    if bad and not all(map(is_finite, model(graphs))):
        finding = Observation(Verdict.UNSURE, "the output itself was not finite")
    elif bad and _true_overflow(model, graphs, bad, lambda copy: copy.gradients(graphs)):
        finding = _OVERFLOW
    elif bad:
        finding = Observation(Verdict.BROKEN, f"NaN or infinity in the gradient of {listing(bad)}")
    return [finding] * len(graphs)


def _trainable(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    stray = model.stray_weights(graphs[0])
    message = f"used but missing from parameters(): {listing(stray)}"
    return [Observation(Verdict.BROKEN, message) if stray else HOLDS]


def listing(names: Sequence[str] | Mapping[str, object], most: int = 4) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(list(names)[:most]) + rest


ANY_GRAPH = Law(
    name="any_graph",
    statement="It runs, with the right output shape, on every graph in its domain.",
    check=_any_graph,
    cause="a size read from edge_index, a reduction over nothing, or a bare squeeze()",
    precise=False,
    repeatable=False,
)
FINITE = Law(
    name="finite",
    statement="Outputs are finite, in the model's own dtype.",
    check=_finite,
    cause="a division by a degree or count of zero, or exp() with no shift",
    precise=False,
    repeatable=False,
)
GRADIENTS = Law(
    name="gradients",
    statement="Gradients are finite, in the model's own dtype.",
    check=_gradients,
    cause="sqrt or a division at zero, even under where(), or a write into a saved tensor",
    draws=Draws.POOL,
    precise=False,
    needs=("gradients",),
    repeatable=False,
)
TRAINABLE = Law(
    name="trainable",
    statement="Every weight that reaches the output is among parameters().",
    check=_trainable,
    cause="layers kept in a plain list or dict: use ModuleList, ModuleDict or Parameter",
    precise=False,
    needs=("weights",),
    repeatable=False,
    cases=10,
)
