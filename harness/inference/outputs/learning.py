"""Learns from trial calls what a model's outputs are, and how graphs can share a call.

The level of an output is learnt from how its shape varies with the graphs. An output whose shape
never varies first gets the level ``BATCH``, which means one value for the whole call, as a loss is.
This file then decides whether such an output is really a graph's.

A ``TrialCall`` is a call that ran, with its graphs and the arrays that it returned.
"""

from dataclasses import replace

from gnncheck.generators.spec.batch import NODES, Level, Rows
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.inference.outputs.axes import learn_fields
from gnncheck.inference.outputs.batches import is_meant_for_batches, tried_batches, with_batching
from gnncheck.inference.outputs.fields import batched_graph_field, field_with, unbatched_graph_field
from gnncheck.inference.outputs.further import with_further_outputs
from gnncheck.inference.outputs.one_size import with_node_axis
from gnncheck.inference.trials import TrialCall, Trials, WorkingSpec
from gnncheck.reference.errors import InputError


def with_outputs(
    trials: Trials, spec: Spec, singles: list[TrialCall]
) -> tuple[Spec, list[TrialCall]]:
    """The spec with its outputs and its batching, and all the calls that ran.

    ``singles`` are calls on one graph each that have already run.
    """
    # A model is meant for batches if it is told where each graph ends, as by a batch vector.
    meant_for_batches = is_meant_for_batches(trials, spec, singles)
    batching, batch_calls = tried_batches(trials, spec, singles, meant_for_batches)
    calls = singles + batch_calls
    declared_level = trials.options.get("output")
    if spec.outputs:  # The user gave a spec that lists its outputs.
        fields = _with_first_at_level(declared_level, dict(spec.outputs), spec, calls[0])
        return with_batching(replace(spec, outputs=fields), spec.batching, meant_for_batches), calls

    edges_change = bool(trials.transform and trials.transform.moves_edges)
    fields = learn_fields(spec, calls, edges_change)
    # If the model ran on only one number of nodes, a fixed length may be that of the nodes.
    if declared_level is None and not WorkingSpec(spec, singles).takes_other_sizes:
        for path, field in fields.items():
            fields[path] = with_node_axis(field, path, trials, spec, singles[0])

    if declared_level is None and _is_a_readout(fields, ran_on_batches=bool(batch_calls)):
        # The outputs describe a whole graph, and have not grown with the number of graphs. If the
        # model is meant for batches that is a fault, for a law to report. Otherwise the model is
        # simply given one graph at a time.
        if not meant_for_batches:
            batching = Batching.NONE
        fields = {path: _readout_field(field.row_shape, batching) for path, field in fields.items()}
    elif _takes_one_molecule_or_crystal(spec, batching):
        for path, field in fields.items():
            if field.rows == Level.BATCH:  # Such as an energy of [] or [1], beside the forces.
                fields[path] = _field_for_one_graph(field.row_shape)

    fields = _with_first_at_level(declared_level, fields, spec, calls[0])
    learnt = with_batching(replace(spec, outputs=fields), batching, meant_for_batches)
    # Add the outputs that were set aside until now, such as integers, if they can be compared.
    return with_further_outputs(trials, learnt, calls, edges_change), calls


def _is_a_readout(fields: dict[str, Field], ran_on_batches: bool) -> bool:
    """Whether every output has one fixed shape, such as ``[classes]``, and they are not losses."""
    have_fixed_shapes = all(field.rows == Level.BATCH for field in fields.values())
    are_single_numbers = not any(field.row_shape for field in fields.values())
    are_losses = ran_on_batches and are_single_numbers
    return have_fixed_shapes and not are_losses


def _readout_field(shape: tuple[int, ...], batching: Batching) -> Field:
    """The field of a readout of this shape. In a batch, its first axis is expected to grow."""
    if batching is not Batching.NONE and shape:
        return batched_graph_field(shape)
    return unbatched_graph_field(shape)


def _takes_one_molecule_or_crystal(spec: Spec, batching: Batching) -> bool:
    """Whether the model takes atoms, and treats all the atoms of a call as one structure."""
    space = spec.schema.space
    has_atoms = space is not None and space.atoms is not None
    # Under NONE a call has one graph. Under JOINED, several graphs are passed as if they were one.
    return has_atoms and batching in (Batching.NONE, Batching.JOINED)


def _field_for_one_graph(shape: tuple[int, ...]) -> Field:
    """The field of a graph's output, given its shape in a call on that graph alone."""
    has_axis_for_graphs = shape[:1] == (1,)
    return batched_graph_field(shape) if has_axis_for_graphs else unbatched_graph_field(shape)


def _with_first_at_level(
    level: str | None, fields: dict[str, Field], spec: Spec, call: TrialCall
) -> dict[str, Field]:
    """The fields, with the first at the level that the user declared by ``output=``, if any."""
    if level is None or not fields:
        return fields
    path = next(iter(fields))
    return fields | {path: _field_at_level(level, fields[path], path, spec, call)}


def _field_at_level(level: str, learnt: Field, path: str, spec: Spec, call: TrialCall) -> Field:
    """The field that replaces the ``learnt`` one.

    A field's ``guess`` says how it was inferred. This field was declared, and so has none.
    """
    if level == learnt.rows:
        return replace(learnt, guess=None)
    shape = call.arrays[path].shape
    if level == Level.BATCH:
        return Field(level, learnt.kind)
    if level == Level.GRAPH:
        return replace(_field_for_one_graph(shape), guess=None)

    # The first axis must run over the declared set. For pairs, the first two run over the nodes.
    sets = (NODES, NODES) if level == Level.PAIR else (Rows(level),)
    batch = spec.batch(call.graphs)
    if shape[: len(sets)] != tuple(batch.count(rows) for rows in sets):
        raise InputError(f"{path} has shape {list(shape)}, which is not one row for each {level}")
    return replace(field_with([*sets, *shape[len(sets) :]]), guess=None)
