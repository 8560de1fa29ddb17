"""Settles, mostly by trial calls, what a potential's examples leave open about its inputs.

A crystal repeats by its *cell*, so each atom has periodic *images*, whole cells away. An edge's
*shift* says which image of its target the edge reaches. A correct model gives the same outputs when
an atom is replaced by one of its images. Most trials here try conventions until that holds.

``spec.schema.space`` gathers the fields of the positions and the cell. It is None if there are no
positions. ``space.points`` is the field of the positions, and ``space.atoms`` is that field's kind
if the points are atoms. A field that the user declared is never changed.
"""

from dataclasses import replace
from functools import partial
from itertools import islice, product

import numpy as np

from gnncheck.generators.spec.atom_kinds import Cell, Shifts
from gnncheck.generators.spec.field import Kind
from gnncheck.generators.spec.space import Space
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.inference.geometry.kinds import with_input_kinds
from gnncheck.inference.geometry.measures import is_inferred
from gnncheck.properties.engine.findings import attempt, is_sound
from gnncheck.properties.engine.outputs import without
from gnncheck.properties.engine.sharing import cannot_batch
from gnncheck.properties.laws.geometry.periodic import with_atom_moved
from gnncheck.properties.laws.geometry.probes import (
    IMMOVABLE,
    agree,
    comparable,
    outputs_or_errors,
    probes,
    space_of,
)
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.torch_model import TorchModel

#: On how many crystals a convention is tried.
_NUM_PROBES = 3
#: By how many cells, along each of the cell's vectors, an atom is moved to one of its images.
_CELLS_TO_IMAGE = np.array([1, -1, 1])


def with_tried_shifts(model: TorchModel) -> Spec:
    """The spec with the sign and the unit of the shifts under which the model ignores images.

    The unit is either whole cells, or Cartesian, which is whole cells multiplied by the cell.
    """
    spec, space = model.spec, model.spec.schema.space
    fields = [field for field in spec.fields_of(Shifts) if is_inferred(field)]
    if not fields or space is None or space.cell is None:
        return spec
    # Shifts that are not all zero show their unit. Their sign was guessed as the one that gives the
    # shorter edges, which is sure only if the edges are known to be the pairs within some radius.
    unit_is_known = any(graph.edge[each.name].any() for each in fields for graph in spec.examples)
    if unit_is_known and space.radius is not None:
        return spec

    # The present guess is tried first. Each field's unit may be switched on its own.
    may_switch_unit = (False,) if unit_is_known else (False, True)
    for sign in (1, -1):
        for switches in product(may_switch_unit, repeat=len(fields)):
            kinds: dict[str, Kind] = {}
            for field, switches_unit in zip(fields, switches, strict=True):
                assert isinstance(field.kind, Shifts)
                cartesian = not field.kind.cartesian if switches_unit else field.kind.cartesian
                kinds[field.name] = Shifts(sign * field.kind.sign, cartesian)
            candidate = with_input_kinds(spec, kinds)
            if _ignores_images(model.with_spec(candidate)):
                return candidate
    return spec


def with_tried_cell(model: TorchModel) -> Spec:
    """The spec with lower triangular cells, if the examples have those and the model needs them.

    Codes for molecular dynamics take only such cells, and say so in their manuals.
    """
    spec, space = model.spec, model.spec.schema.space
    if space is None or space.cell is None or not is_inferred(space.cell) or not spec.examples:
        return spec
    are_triangular = not any(np.triu(space.cell_of(graph), 1).any() for graph in spec.examples)
    if not are_triangular or _ignores_images(model):
        return spec
    assert isinstance(space.cell.kind, Cell)
    triangular_cell = replace(space.cell.kind, triangular=True)
    candidate = with_input_kinds(spec, {space.cell.name: triangular_cell})
    return candidate if _ignores_images(model.with_spec(candidate)) else spec


def with_tried_batches(model: TorchModel) -> Spec:
    """The spec without batches, if the model is right only when a call's graphs share one cell.

    A single example with a cell of ``[3, 3]`` does not show how cells are batched. The guess is
    that B graphs have ``[3 * B, 3]``, but the model may use just one cell for the whole call.
    """
    spec, space = model.spec, model.spec.schema.space
    if space is None or space.cell is None:
        return spec
    has_no_axis_for_graphs = space.cell.is_flat
    if not has_no_axis_for_graphs or len(spec.examples) != 1:
        return spec
    graphs = [graph for graph, _ in islice(probes(model), 2)]
    if cannot_batch(model) or len(graphs) < 2:
        return spec
    first, second = graphs

    def is_right_after_first(graph: Graph) -> bool:
        """Whether the graph gets the same outputs when it follows ``first`` as when it is alone."""
        graph = _with_an_atom_at_its_image(space, graph)  # Now the outputs rely on the right cell.
        [alone] = attempt(partial(model, [graph]))
        in_batch = attempt(partial(model, [first, graph]))[-1]
        if not is_sound(alone):  # The call raised, or gave numbers that are not finite.
            return False
        # IMMOVABLE lists the levels of outputs whose rows are not understood, which are left out.
        return agree(model, without(alone, IMMOVABLE), in_batch)

    in_cell_of_first = space.placed(second, space.positions_of(second), space.cell_of(first))
    if is_right_after_first(second) or not is_right_after_first(in_cell_of_first):
        return spec
    return replace(spec, batches=str(Batching.NONE))


def with_atoms_past_any_limit(model: TorchModel) -> Spec:
    """The spec that draws enough atoms to get well past any limit that is written into the model.

    A model with ``max_atoms = 50`` may go wrong only beyond that. Any integer in its code or its
    attributes may be such a limit, and ``traits.thresholds`` lists those integers.
    """
    spec, space = model.spec, model.spec.schema.space
    if space is None or space.atoms is None or not is_inferred(space.points):
        return spec
    most_atoms = 2 * max(model.traits.thresholds, default=0)
    if most_atoms <= space.atoms.most:
        return spec
    return with_input_kinds(spec, {space.points.name: replace(space.atoms, most=most_atoms)})


def _ignores_images(model: TorchModel) -> bool:
    """Whether the outputs stay the same when an atom moves by whole cells, as they should."""
    graphs_and_outputs = list(islice(probes(model), _NUM_PROBES))
    if not graphs_and_outputs:
        return False
    moved = [_with_an_atom_at_its_image(space_of(model), graph) for graph, _ in graphs_and_outputs]
    outputs_after = outputs_or_errors(model, moved)
    for (graph, before), after in zip(graphs_and_outputs, outputs_after, strict=True):
        # `comparable` leaves out positions and copies of inputs, which rightly change.
        if not agree(model, comparable(model, graph, before), after):
            return False
    return True


def _with_an_atom_at_its_image(space: Space, graph: Graph) -> Graph:
    """The same crystal, described with atom 0 some whole cells away."""
    return with_atom_moved(space, graph, 0, _CELLS_TO_IMAGE)
