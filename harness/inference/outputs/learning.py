"""Learns from trial calls what a model's outputs are, and how graphs can share a call.

A *probe* is a call that ran. A model *owes* batches if it is told where each graph ends: it must
then take several graphs, and answer for each. An output of the level ``batch`` has one shape,
whatever the graphs.
"""

from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from gnncheck.generators.spec.atom_kinds import Cell
from gnncheck.generators.spec.batch import GRAPHS, NODES, Level, Rows
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Single
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.inference.outputs.axes import WIDEST, Axis, field_with, flat_graph_field, learn_fields
from gnncheck.inference.outputs.further import with_further_outputs
from gnncheck.inference.trials import TrialCall, Trials, WorkingSpec, cyclically_renumbered
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.errors import InputError
from gnncheck.torch_models.bridge import Bridge
from gnncheck.torch_models.unserved import graph_backends

#: Of the batch in which graphs of different sizes are tried.
_GRAPHS_IN_A_BATCH = 3


def with_outputs(
    trials: Trials, spec: Spec, singles: list[TrialCall]
) -> tuple[Spec, list[TrialCall]]:
    """The spec with its outputs and its batching, and all the calls that ran.

    ``singles`` are calls on one graph each that have already run.
    """
    owes_batches = _owes_batches(trials, spec, singles)
    batching, batches = _tried_batches(trials, spec, singles, owes_batches)
    probes = singles + batches
    if spec.outputs:  # The user's own spec has them.
        fields = _with_declared_level(dict(spec.outputs), trials, spec, probes[0])
        return _with_batching(replace(spec, outputs=fields), spec.batching, owes_batches), probes

    edges_moved = bool(trials.transform and trials.transform.moves_edges)
    fields = learn_fields(spec, probes, edges_moved)
    is_declared = trials.options.get("output") is not None
    if not is_declared and not WorkingSpec(spec, singles).takes_other_sizes:
        fields = {
            path: _at_one_size(trials, spec, singles[0], path, f) for path, f in fields.items()
        }

    # An output of one fixed shape is taken to be of a graph, unless it is a loss.
    if not is_declared and _is_a_readout(fields, ran_on_batches=bool(batches)):
        if not owes_batches:
            batching = Batching.NONE
        owes_each = batching is not Batching.NONE
        fields = {path: _of_one_graph(f.row_shape, owes_each) for path, f in fields.items()}
    elif _is_one_structure(spec, batching):
        for path, field in fields.items():
            if field.rows == Level.BATCH:  # An energy, [] or [1], beside forces.
                fields[path] = _of_only_graph(field.row_shape)

    fields = _with_declared_level(fields, trials, spec, probes[0])
    learnt = _with_batching(replace(spec, outputs=fields), batching, owes_batches)
    return with_further_outputs(trials, learnt, probes, edges_moved), probes


def _is_a_readout(fields: dict[str, Field], ran_on_batches: bool) -> bool:
    """Whether each output has one fixed shape, such as ``[classes]``, and they are no loss."""
    have_fixed_shapes = all(field.rows == Level.BATCH for field in fields.values())
    is_loss = ran_on_batches and not any(field.row_shape for field in fields.values())
    return have_fixed_shapes and not is_loss


def _with_declared_level(
    fields: dict[str, Field], trials: Trials, spec: Spec, probe: TrialCall
) -> dict[str, Field]:
    """The fields, with the first at the level that the option ``output`` declares, if any."""
    level = trials.options.get("output")
    if level is None or not fields:
        return fields
    path = next(iter(fields))
    return fields | {path: _declared(level, fields[path], spec, probe, path)}


def _tried_batches(
    trials: Trials, spec: Spec, singles: list[TrialCall], owes_batches: bool
) -> tuple[Batching, list[TrialCall]]:
    """How graphs can share a call, and the calls on several graphs that ran."""
    if spec.batching not in (Batching.ANY_SIZES, Batching.EQUAL_SIZES):
        return spec.batching, []
    graphs = [probe.graphs[0] for probe in singles]
    equal = trials.successful_calls(spec, [[graphs[0], graphs[0]]])
    mixed = []
    if spec.batching is Batching.ANY_SIZES:
        mixed = trials.successful_calls(spec, [list(islice(cycle(graphs), _GRAPHS_IN_A_BATCH))])
    if not equal and not mixed and _shows_one_bare_cell(spec):
        return Batching.NONE, []
    # With a batch vector or a mask, to refuse a batch is a fault. Otherwise it is a limit.
    if mixed or owes_batches:
        return spec.batching, equal + mixed
    return (Batching.EQUAL_SIZES if equal else Batching.NONE), equal


def _with_batching(spec: Spec, batching: Batching, owes_batches: bool) -> Spec:
    """The spec with this batching, or with none if the outputs cannot be split by graph.

    A model that is not told where each graph ends cannot owe an output for each.
    """
    outputs = spec.outputs.values()
    lacks_an_axis_for_graphs = any(field.layout == Single() for field in outputs)
    pools_the_union = batching is Batching.JOINED and any(f.rows == Level.GRAPH for f in outputs)
    if (lacks_an_axis_for_graphs and not owes_batches) or pools_the_union:
        batching = Batching.NONE
    follows_from_inputs = batching is replace(spec, batches=None).batching
    return replace(spec, batches=None if follows_from_inputs else str(batching))


def _owes_batches(trials: Trials, spec: Spec, singles: list[TrialCall]) -> bool:
    """Whether the model is told where each graph ends, and is meant for any number of them."""
    count = len(spec.examples)
    if count <= 1 and graph_backends(spec):  # A library's graph says so, whether meant or not.
        return False
    is_bridged = isinstance(trials.template.root, Bridge)
    if is_bridged and count > 1 and len(singles) > 1 and _answers_for(count, *singles[:2]):
        return False
    return spec.marks_graphs


def _answers_for(count: int, first: TrialCall, second: TrialCall) -> bool:
    """Whether calls on one graph still give ``count`` rows, of which only the first ever changes.

    With a fixed ``num_segments``, JAX answers for the example's other graphs as if they were empty.
    """
    for one, other in zip(first.arrays.values(), second.arrays.values(), strict=False):
        has_that_many_rows = one.ndim > 1 and len(one) == count
        if not has_that_many_rows or not np.array_equal(one[1:], other[1:], equal_nan=True):
            return False
    return True


def _shows_one_bare_cell(spec: Spec) -> bool:
    """Whether the only example has a ``[3, 3]`` cell, which does not show that cells stack."""
    return len(spec.examples) == 1 and any(cell.is_flat for cell in spec.fields_of(Cell))


def _is_one_structure(spec: Spec, batching: Batching) -> bool:
    """Whether a call is on one molecule or crystal, whose energy or stress it then gives."""
    space = spec.schema.space
    has_atoms = space is not None and space.atoms is not None
    return has_atoms and batching in (Batching.NONE, Batching.JOINED)


def _of_one_graph(shape: tuple[int, ...], told_of_batches: bool) -> Field:
    """The field for a graph's output of this shape. With batches, each graph owes one."""
    if told_of_batches and shape:
        return flat_graph_field(shape)
    return replace(field_with(shape), rows=Level.GRAPH, layout=Single())


def _of_only_graph(shape: tuple[int, ...]) -> Field:
    """The same, going by the shape alone: a first axis of length 1 counts the graphs."""
    return _of_one_graph(shape, told_of_batches=shape[:1] == (1,))


def _declared(level: str, learnt: Field, spec: Spec, probe: TrialCall, path: str) -> Field:
    """The field of an output whose level the user declared, in place of the ``learnt`` one."""
    if level == learnt.rows:
        return replace(learnt, guess=None)
    shape = probe.arrays[path].shape
    if level == Level.BATCH:
        return Field(level, learnt.kind)
    if level == Level.GRAPH:
        return replace(_of_only_graph(shape), guess=None)
    leading = (NODES, NODES) if level == Level.PAIR else (Rows(level),)
    if shape[: len(leading)] != tuple(map(spec.batch(probe.graphs).count, leading)):
        raise InputError(f"{path} has shape {list(shape)}, which is not one row for each {level}")
    return replace(field_with([*leading, *shape[len(leading) :]]), guess=None)


def _at_one_size(trials: Trials, spec: Spec, probe: TrialCall, path: str, field: Field) -> Field:
    """The field of an output of a model that ran at one number of nodes only.

    An axis of that length is taken for the nodes', unless the output ignores their order.
    """
    n = probe.graphs[0].num_nodes
    has_fixed_shape = field.rows in (Level.BATCH, Level.GRAPH) and not field.is_flat
    if not has_fixed_shape or n not in field.row_shape:
        return field
    before = probe.arrays[path]
    moved = trials.successful_calls(spec, [[cyclically_renumbered(spec, probe.graphs[0])]])
    after = moved[0].arrays[path] if moved else None
    if after is not None and ROUGHLY.agree(before, after):
        return field

    axes: list[Axis] = list(field.row_shape)
    nodes = NODES
    if field.rows == Level.GRAPH:  # It is a stack: [graphs, widest, ...].
        axes.insert(field.axes[0] if field.axes else 0, GRAPHS)
        nodes = WIDEST
    place = axes.index(n)
    axes[place] = nodes
    # [N, N] is of pairs, unless moving the rows alone explains the renumbered call.
    is_square = axes[place + 1 : place + 2] == [n]
    if is_square and after is not None and not ROUGHLY.agree(np.roll(before, 1, place), after):
        axes[place + 1] = nodes
    return field_with(axes)
