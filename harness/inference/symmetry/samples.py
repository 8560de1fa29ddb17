"""Finds an axis of samples that share one graph, as in ``x`` of ``[samples, N, F]``."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn
from gnncheck.inference.trials import Probe, Trials
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.properties.laws.samples import with_chosen_samples
from gnncheck.reference.graphs.graph import Array, Graph


def with_samples(trials: Trials, spec: Spec, probe: Probe) -> Spec:
    """The spec with such an axis marked, if the model has one."""
    inputs = [field for field in spec.fields_of(Drawn) if _starts_with_another_axis(field)]
    first_axes = {field.row_shape[:1] for field in [*inputs, *spec.outputs.values()]}
    all_start_alike = bool(inputs) and len(first_axes) == 1
    if not all_start_alike or not spec.has_free_edges or len(probe.graphs) > 1:
        return spec
    count = inputs[0].row_shape[0]
    [graph] = probe.graphs

    def run(changed: Graph) -> Array:  # [samples, ...]
        return trials.run(spec, [changed]).arrays[next(iter(spec.outputs))]

    def on_samples(chosen: list[int]) -> Array:
        return run(with_chosen_samples(graph, inputs, chosen))

    try:
        without_edges = spec.schema.repair(graph.without_edges(range(graph.num_edges)))
        are_samples = count > 1 and _are_samples(on_samples, count, lambda: run(without_edges))
    except (ModelError, OutsideDomain, KeyError):
        return spec
    return marked_as_samples(spec, inputs) if are_samples else spec


def marked_as_samples(spec: Spec, inputs: Sequence[Field]) -> Spec:
    """The spec with samples on the first axis of these inputs' rows, and of every output's."""
    outputs = {path: replace(field, samples=True) for path, field in spec.outputs.items()}
    names = {field.name for field in inputs}
    spec = spec.with_inputs(
        lambda _, part: replace(part, samples=True) if getattr(part, "name", "") in names else part
    )
    return replace(spec, outputs=outputs)


def _starts_with_another_axis(field: Field) -> bool:
    is_guessed = field.rows in (Level.NODE, Level.EDGE) and field.guess is not None
    has_rows_later = field.axes is not None and 0 not in field.axes
    return is_guessed and has_rows_later and bool(field.row_shape)


def _are_samples(
    on_samples: Callable[[list[int]], Array], count: int, without_edges: Callable[[], Array]
) -> bool:
    """Whether the first axis counts samples, and not steps in time or channels.

    Steps inform each other, and channels come in a fixed number. Samples do neither.

    ``on_samples`` gives the output for the listed ones of the ``count`` samples, and
    ``without_edges`` that for all of them on a graph with no edges.
    """
    every = list(range(count))
    usual = on_samples(every)
    takes_one_more = usual.shape[:1] == (count,) and len(on_samples([*every, 0])) == count + 1
    if not takes_one_more:
        return False
    first_replaced, last_replaced = on_samples([1, *every[1:]]), on_samples([*every[:-1], 0])
    first_informs_others = not ROUGHLY.agree(usual[1:], first_replaced[1:])
    last_informs_others = not ROUGHLY.agree(usual[:-1], last_replaced[:-1])
    if first_informs_others or last_informs_others:
        return False
    are_treated_alike = ROUGHLY.agree(usual[0], last_replaced[-1])
    if are_treated_alike:
        return True
    # Steps with an encoding of their time differ too. But then the graph reaches all of them.
    ignores_edges = [ROUGHLY.agree(a, b) for a, b in zip(usual, without_edges(), strict=False)]
    return any(ignores_edges) and not all(ignores_edges)
