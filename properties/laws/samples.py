"""The law ``batching`` for a model of one fixed graph, whose batch holds signals on that graph."""

from collections.abc import Sequence

from gnncheck.generators.choices import rng_for
from gnncheck.properties.engine.findings import Comparison, Finding, attempt, then
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.reference.graphs.graph import Graph

#: A node's row of ``[B, T, N, C]`` has this many axes. With fewer, the first may be time.
_AXES_WITH_TIME = 3


def _first_sample(output: Output) -> Output:
    return {path: Part(level, values[:, 0]) for path, (level, values) in output.items()}


def _among_other_samples(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    [graph] = graphs
    changed, rng = graph, rng_for(graph)
    for feature in model.spec.schema.features:
        values = feature.of(feature.draw(graph, rng)).copy()  # [N, B, ...]
        values[:, 0] = feature.of(graph)[:, 0]
        changed = feature.put(changed, values)
    [before] = model([graph])
    [after] = attempt(lambda: model([changed]))
    return [Comparison(_first_sample(before), then(after, _first_sample))]


def _may_be_steps(model: Model) -> str | None:
    if all(len(feature.shape) < _AXES_WITH_TIME for feature in model.spec.schema.features):
        return "If the first axis holds steps in time, and no samples, that is as it should be"
    return None


SAMPLES = Law(
    name="batching",
    statement="A sample gets the same output beside any others.",
    check=_among_other_samples,
    cause="a norm, softmax or learnt graph over the whole batch, or a reshape that mixes samples",
    labels=("as given", "beside others"),
    needs=(lambda model: None if model.traits.has_samples else "it takes no samples",),
    excuse=_may_be_steps,
    thorough=False,
    cases=20,
)
