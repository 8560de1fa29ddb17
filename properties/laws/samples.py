"""Laws about *samples*: several signals on one graph, as in features of ``[samples, N, F]``.

For a model of one fixed graph, the law ``batching`` here says that samples do not inform each
other. For any other model, an axis counts as samples only once that was seen to hold, and
``sample_order`` says that the model treats them all alike.
"""

from collections.abc import Iterable, Sequence

from gnncheck.generators.choices import rng_for
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.structure_kinds import OwnNodes
from gnncheck.properties.engine.findings import VACUOUS, Comparison, Finding, attempt, then
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.outputs import Output, Part
from gnncheck.reference.graphs.graph import Graph

#: In an input ``[B, T, N, C]``, a node's row is ``[B, T, C]``. With fewer axes than that, the
#: first may be time and not samples.
_AXES_WITH_TIME = 3


def _first_sample(output: Output) -> Output:
    return {path: Part(level, values[:, 0]) for path, (level, values) in output.items()}


def _among_other_samples(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Check that the first sample's output stays when all other samples get new values."""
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
    """Why a failure is only advice, if the axis of samples could be time. Otherwise None."""
    if all(len(feature.shape) < _AXES_WITH_TIME for feature in model.spec.schema.features):
        return "If the first axis holds steps in time, and no samples, that is as it should be"
    return None


def with_chosen_samples(graph: Graph, fields: Iterable[Field], chosen: Sequence[int]) -> Graph:
    """The graph with these of its samples, in this order."""
    for field in fields:
        values = graph.arrays(field.rows)[field.name]  # [rows, samples, ...]
        graph = graph.with_arrays(field.rows, {field.name: values[:, list(chosen)]})
    return graph


def _sample_order(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Check that reversing the samples of the input reverses those of the output."""
    fields = [field for field in model.spec.fields if field.samples]
    if not any(field.samples for field in model.spec.outputs.values()):
        # This is another form of the call, in whose outputs no axis of samples was found.
        return [VACUOUS] * len(graphs)
    backwards = range(fields[0].row_shape[0])[::-1]

    def turned_back(output: Output) -> Output:
        turned = dict(output)
        for path, part in output.items():
            if model.spec.outputs[path].samples:
                turned[path] = part._replace(values=part.values[:, ::-1])
        return turned

    moved = [with_chosen_samples(graph, fields, backwards) for graph in graphs]
    before, after = model(graphs), attempt(lambda: model(moved), len(graphs))
    return [Comparison(old, then(new, turned_back)) for old, new in zip(before, after, strict=True)]


def _needs_samples(model: Model) -> str | None:
    has_samples = any(field.samples for field in model.spec.fields)
    return None if has_samples else "it takes no samples that share a graph"


def _needs_fixed_graph(model: Model) -> str | None:
    return None if model.spec.fields_of(OwnNodes) else "it is not made for one graph"


def _needs_samples_on_any_graph(model: Model) -> str | None:
    if model.spec.fields_of(OwnNodes):  # Its samples may be steps in time, which have an order.
        return "it is made for one graph"
    return _needs_samples(model)


SAMPLES = Law(
    name="batching",
    statement="A sample gets the same output beside any others.",
    check=_among_other_samples,
    cause="a norm, softmax or learnt graph over the whole batch, or a reshape that mixes samples",
    labels=("as given", "beside others"),
    needs=(_needs_fixed_graph, _needs_samples),
    excuse=_may_be_steps,
    thorough=False,
    cases=20,
)
SAMPLE_ORDER = Law(
    name="sample_order",
    statement="The order of the samples that share one graph does not matter.",
    check=_sample_order,
    cause="samples flattened into rows under one edge list, so that only the first has neighbours",
    labels=("as given", "samples reversed"),
    draws=Draws.POOL,
    needs=(_needs_samples_on_any_graph,),
    default=lambda model: _needs_samples_on_any_graph(model) is None,
)
