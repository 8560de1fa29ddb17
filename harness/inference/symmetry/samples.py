"""Finds out whether a model takes several samples on one graph, as in ``x`` of ``[B, N, F]``.

*Samples* are independent sets of features that share the graph, such as the days of a traffic
data set. An axis before the nodes could also hold steps in time or channels. Only trial calls tell
these apart, and only samples may be reordered by the law ``sample_order``.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.generators.spec.value_kinds import Drawn
from gnncheck.inference.trials import TrialCall, Trials
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.properties.laws.samples import with_chosen_samples
from gnncheck.reference.graphs.graph import Array, Graph


def with_samples(trials: Trials, spec: Spec, call: TrialCall) -> Spec:
    """The spec with its axis of samples marked, if it has one. ``call`` is a call that ran."""
    inputs = [field for field in spec.fields_of(Drawn) if _may_start_with_samples(field)]
    # A row_shape leaves out the axis for the nodes: it is (B, F) for an array of [B, N, F].
    first_lengths = {field.row_shape[:1] for field in [*inputs, *spec.outputs.values()]}
    all_start_alike = bool(inputs) and len(first_lengths) == 1
    # One of the trials below runs the model without its edges.
    can_drop_edges = spec.has_free_edges
    if not all_start_alike or not can_drop_edges or len(call.graphs) > 1:
        return spec
    count = inputs[0].row_shape[0]
    [graph] = call.graphs

    def first_output(changed: Graph) -> Array:  # [B, ...]
        first_path = next(iter(spec.outputs))
        return trials.run(spec, [changed]).arrays[first_path]

    def on_samples(chosen: list[int]) -> Array:
        return first_output(with_chosen_samples(graph, inputs, chosen))

    try:
        edgeless = spec.schema.repair(graph.without_edges(range(graph.num_edges)))
        are_samples = count > 1 and _are_samples(count, on_samples, lambda: first_output(edgeless))
    except (ModelError, OutsideDomain, KeyError):  # A KeyError: some call lacked that output.
        return spec
    return marked_as_samples(spec, inputs) if are_samples else spec


def marked_as_samples(spec: Spec, inputs: Sequence[Field]) -> Spec:
    """The spec in which these inputs, and all outputs, have samples on their first axis."""
    names = {field.name for field in inputs}

    def marked(path: str, part: Any) -> Any:
        return replace(part, samples=True) if getattr(part, "name", "") in names else part

    outputs = {path: replace(field, samples=True) for path, field in spec.outputs.items()}
    return replace(spec.with_inputs(marked), outputs=outputs)


def _may_start_with_samples(field: Field) -> bool:
    """Whether the field has another axis before its axis for the nodes or the edges.

    A field that the user declared is left as it is, since the user can say ``samples=True``.
    """
    is_inferred = field.guess is not None
    is_of_nodes_or_edges = field.rows in (Level.NODE, Level.EDGE)
    # `axes` says where the axis for the nodes or edges is. None means that it comes first.
    has_an_earlier_axis = field.axes is not None and 0 not in field.axes and bool(field.row_shape)
    return is_inferred and is_of_nodes_or_edges and has_an_earlier_axis


def _are_samples(
    count: int, on_samples: Callable[[list[int]], Array], without_edges: Callable[[], Array]
) -> bool:
    """Whether the ``count`` slices along the first axis are samples, and not steps or channels.

    Args:
        on_samples: gives the model's output when its input has only the listed slices.
        without_edges: gives the output for all the slices, on the graph with its edges removed.
    """
    every = list(range(count))
    usual = on_samples(every)

    # Channels come in a fixed number.
    takes_one_more = usual.shape[:1] == (count,) and len(on_samples([*every, 0])) == count + 1
    if not takes_one_more:
        return False

    # Steps in time usually inform each other.
    first_replaced = on_samples([1, *every[1:]])
    last_replaced = on_samples([*every[:-1], 0])
    first_informs_others = not ROUGHLY.agree(usual[1:], first_replaced[1:])
    last_informs_others = not ROUGHLY.agree(usual[:-1], last_replaced[:-1])
    if first_informs_others or last_informs_others:
        return False

    # Slice 0 was put last too. A sample gets the same output wherever it stands.
    if ROUGHLY.agree(usual[0], last_replaced[-1]):
        return True

    # A slice's output depends on its position. That is right for steps with an encoding of their
    # time, and then the edges affect every step. It also follows from a common fault: flattening
    # [B, N, F] to [B * N, F] without repeating the edges, so that they reach only the first sample.
    # In that case the slices count as samples, so that the law can report the fault.
    pairs = zip(usual, without_edges(), strict=False)
    ignores_edges = [ROUGHLY.agree(with_edges, edgeless) for with_edges, edgeless in pairs]
    return any(ignores_edges) and not all(ignores_edges)
