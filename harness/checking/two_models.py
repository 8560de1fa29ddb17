"""What a check of two models adds: matching their weights, and locating a difference in each.

Two models *part* at the first value that one computes and the other never does. A ``Parting`` is
that place in the code of one of them.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gnncheck.checking.culprit import definition
from gnncheck.compare.inputs import in_the_domain, narrower_families
from gnncheck.compare.parting import Parting, find_parting
from gnncheck.compare.shared_weights import MapFunction, Mapped
from gnncheck.instruments.locations import Location, is_users, own_line
from gnncheck.properties.engine.findings import attempt, is_sound
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model, ModelError, OutsideDomain
from gnncheck.properties.engine.tolerance import Tolerance
from gnncheck.properties.laws.agreement import EQUIVALENT, SAME
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reports.counterexample import Counterexample
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.signature import code_of
from gnncheck.torch_models.torch_model import TorchModel

_AGREEMENT = Tolerance(1e-4, least_scale=1e-6)
#: How many ordinary graphs are tried, to see whether a difference shows on those too.
_ORDINARY_GRAPHS = 4


@dataclass(frozen=True)
class Other:
    """A second model, and the law by which the first must agree with it."""

    model: Any
    law: Law = SAME
    weight_map: MapFunction | None = None

    def __post_init__(self) -> None:
        if self.weight_map is not None and not callable(self.weight_map):
            raise InputError(f"weight_map must be a function, got {type(self.weight_map).__name__}")

    def prepare(self, binding: Binding, seed: int) -> Sequence[Graph]:
        """Record in ``binding`` which weights the two models get.

        Returns any graphs that the search must include.
        """
        from gnncheck.compare.pairing import Pair  # A check of one model never needs it.

        pair = Pair(binding, seed)
        if self.law is EQUIVALENT:
            return pair.for_equivalent(self.weight_map)
        pair.for_same()
        return []


def with_parting(found: Counterexample, model: TorchModel) -> Counterexample:
    """The counterexample, with the line where each model parts and notes on where they agree."""
    shared = model.binding.shared_weights
    notes = [] if shared is None else list(shared.notes)
    if _agree(model, found.graphs) is not False:
        return replace(found, notes=[*found.notes, *notes])  # An error, or only gradients differ.
    if _differ_only_in_weights(model, found.graphs):
        note = "they differ only in their weights: match_weights carries those over"
        return replace(found, notes=[*found.notes, note])

    is_in_domain = all(map(model.spec.schema.describes, found.graphs))
    # Saying on which graphs they do agree is a hint, for when no note has given the cause.
    if not notes and is_in_domain and len(found.graphs) == 1:
        notes += _where_they_agree(model)
    other = model.other()
    assert isinstance(other, TorchModel)
    with suppress(ModelError, OutsideDomain):
        mine, theirs = find_parting(model, other, _graphs_to_trace(model, found.graphs))
        if mine.location is not None:
            source = _line_in(model, mine.location)
            found = replace(found, culprit=mine.location.module or None, source=source)
        if mine.last_shared:
            notes.insert(0, f"they agree up to {mine.last_shared}")
        found = replace(found, other_source=_describe_parting(other, theirs))
    return replace(found, notes=[*found.notes, *notes])


def _describe_parting(model: TorchModel, parting: Parting) -> str | None:
    """The submodule and the line, as in "conv1 at net.py:12". None if the place is unknown."""
    if parting.location is None:
        return None
    return " at ".join(filter(None, [parting.location.module, _line_in(model, parting.location)]))


def _line_in(model: TorchModel, location: Location) -> str | None:
    """The "file:line" to report for an operation.

    A line of the user's own code is best. Failing that, it is a line in the file of the innermost
    enclosing module that has submodules, or of the root, rather than in a library's utilities.
    """
    template = model.binding.template
    if any(is_users(frame) for frame in location.frames):
        return location.source
    modules = dict(template.root.named_modules())
    steps = location.module.split(".")
    for depth in reversed(range(len(steps) + 1)):
        module = modules.get(".".join(steps[:depth]))
        is_layer = module is not None and (not depth or any(module.children()))
        if is_layer and (code := code_of(module)) is not None:
            inside = [frame for frame in location.frames if frame.file == code.co_filename]
            if line := own_line(inside):
                return line
    return location.source or definition(template, location.module)


def _agree(model: Model, graphs: Sequence[Graph], other: Model | None = None) -> bool | None:
    """Whether the two models agree on these graphs. None if one raises, or gives NaN or inf."""
    other = other or model.other()
    mine = attempt(partial(model, graphs), len(graphs))
    theirs = attempt(partial(other, graphs), len(graphs))
    for first, second in zip(mine, theirs, strict=True):
        if not (is_sound(first) and is_sound(second)):
            return None
        for path, part in first.items():
            if not _AGREEMENT.agree(part.values, second[path].values):
                return False
    return True


def _differ_only_in_weights(model: TorchModel, graphs: Sequence[Graph]) -> bool:
    """Whether the model ran with its own weights, and agrees once it is given the other's."""
    shared = model.binding.shared_weights
    # `Mapped` can give the model the other's weights. With `keeps_given`, it does so only when it
    # adds noise, and otherwise leaves each model its own.
    if not isinstance(shared, Mapped) or not shared.keeps_given or model.setup.perturbation_seed:
        return False
    carried = model.copy()
    shared.carry_over(carried.own_to_change(), seed=0)
    return bool(_agree(carried, graphs))


def _where_they_agree(model: TorchModel) -> list[str]:
    """A note that names the widest family of graphs on which the two models agree, if any."""
    usual = in_the_domain(model.binding, seed=0)[:_ORDINARY_GRAPHS]
    if model.setup.form:  # Those graphs are inputs for the usual call, and not for this form.
        return []
    if all(_agree(model, [each.graph]) for each in usual):
        return ["they agree on ordinary graphs"]
    for words, inputs in narrower_families(model.binding, seed=0):
        if inputs and all(_agree(model, [each.graph]) for each in inputs):
            return [f"they agree {words}"]
    return []


def _graphs_to_trace(model: TorchModel, smallest: Sequence[Graph]) -> Sequence[Graph]:
    """The graphs on which to look for the parting: an ordinary one, if the models differ on it.

    The shrunk graphs are the second choice. Their features are round numbers, so many of the two
    models' intermediate values are equal by chance.
    """
    if len(smallest) == 1:
        for each in in_the_domain(model.binding, seed=0)[:_ORDINARY_GRAPHS]:
            if _agree(model, [each.graph]) is False:
                return [each.graph]
    return smallest
