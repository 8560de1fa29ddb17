"""Writes a Python function that turns a reference model's state dict into another model's.

Matching two models' weights gives an ``EntryMap``, which says for each single number of the model
which numbers of the reference it is made from. This file writes that as code that a user can read::

    def weight_map(state):
        return {
            'weight': torch.cat([state['lin_r.weight'].T, state['lin_l.weight'].T]),
            'bias': state['lin_l.bias'],
        }
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnncheck.compare.entry_map import NO_SOURCE, EntryMap
from gnncheck.compare.expressions import ExpressionWriter, literal
from gnncheck.compare.side import WeightType, by_name, num_entries, starts_of, weight_holding
from gnncheck.compare.state import State, state_of
from gnncheck.compare.weight_norm import normed_weights
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.libraries import to_array
from gnncheck.torch_models.binding import Binding


class WeightMap:
    """Turns a state dict of the reference into one that the model can load.

    ``print(weight_map)`` shows the plain torch function that it runs, to paste and edit.
    """

    def __init__(
        self, entries: Mapping[str, str], remarks: Mapping[str, str], steps: Sequence[str] = ()
    ) -> None:
        # `entries` has the code for each of the model's tensors, `remarks` a comment on some of
        # those, and `steps` any statements that must run first.
        lines = ["def weight_map(state):", *(f"    {step}" for step in steps), "    return {"]
        for name, code in entries.items():
            remark = f"  # {remarks[name]}" if name in remarks else ""
            lines.append(f"        {name!r}: {code},{remark}")
        self._code = "\n".join([*lines, "    }"])
        # The code is safe to run: the names of the user's weights enter it only as quoted strings.
        variables: dict[str, Any] = {"torch": torch}
        exec(compile(self._code, "<weight_map>", "exec"), variables)
        self._function = variables["weight_map"]

    def __call__(self, state: Mapping[str, Any]) -> dict[str, Tensor]:
        try:
            mapped: dict[str, Tensor] = self._function(state)
        except KeyError as error:
            raise InputError(f"this is no state dict of the reference: it lacks {error}") from None
        return mapped

    def __repr__(self) -> str:
        return self._code


def renaming_map(names: Mapping[str, str]) -> WeightMap:
    """A map that only renames. ``names`` has the reference's name for each of the model's names."""
    return WeightMap({mine: f"state[{theirs!r}]" for mine, theirs in names.items()}, remarks={})


def written_as_code(entry_map: EntryMap, model: Binding, reference: Binding) -> WeightMap:
    """A map that does what ``entry_map`` does, and also fills the model's constant buffers.

    Raises:
        InputError: if the code turns out not to give the numbers that ``entry_map`` gives.
    """
    my_state, their_state = state_of(model.template), state_of(reference.template)
    written = _write_weights(entry_map)
    # A tensor that layers share has several names in the state, and code under only one of them.
    code_of_tensor = {id(my_state[name]): code for name, code in written.codes.items()}
    codes = {}
    for name, tensor in my_state.items():
        if id(tensor) in code_of_tensor:
            codes[name] = code_of_tensor[id(tensor)]
        else:
            codes[name] = _write_constant(name, tensor, their_state, written.norm_partners)
    _require_agreement(WeightMap(codes, written.remarks), entry_map, their_state)

    # `weight_norm` stores a weight as a direction and a magnitude. The entry map treats the
    # direction as the whole weight. So the model's magnitude is the norm of its direction, and
    # the reference's direction is first replaced by its whole weight.
    for direction, magnitude, dim in normed_weights(model):
        codes[magnitude] = f"torch.norm_except_dim({codes[direction]}, 2, {dim})"
    steps = []
    for direction, magnitude, dim in normed_weights(reference):
        whole = f"torch._weight_norm(state[{direction!r}], state[{magnitude!r}], {dim})"
        steps.append(f"state = {{**state, {direction!r}: {whole}}}")
    return WeightMap(codes, written.remarks, steps)


class _WrittenWeights(NamedTuple):
    """The code for each of the model's weights by name, and a comment on some of them.

    Attributes:
        norm_partners: for each batch norm of the model, the reference's batch norm whose running
            variance it gets. Both are given as prefixes, such as ``"norms.0."``.
    """

    codes: dict[str, str]
    remarks: dict[str, str]
    norm_partners: dict[str, str]


def _write_weights(entry_map: EntryMap) -> _WrittenWeights:
    writer = ExpressionWriter(entry_map.reference)
    # The entry map is a list of links. Each link adds a source, times a factor, to a target.
    # Sorted by target and then by source, the links of each weight lie side by side.
    order = np.lexsort((entry_map.sources, entry_map.targets))
    starts = starts_of(entry_map.model)
    first_links = np.searchsorted(entry_map.targets[order], starts)  # [weights + 1]

    written = _WrittenWeights(codes={}, remarks={}, norm_partners={})
    for index, weight in enumerate(entry_map.model):
        links = order[first_links[index] : first_links[index + 1]]
        is_variance = weight.type is WeightType.RUNNING_VARIANCE
        if not len(links):
            written.codes[weight.name] = literal(np.full(weight.shape, 1.0 if is_variance else 0.0))
            written.remarks[weight.name] = "no call used it, or another weight does its work"
            continue
        targets = entry_map.targets[links] - starts[index]  # Counted from this weight's start.
        sources = entry_map.sources[links]
        terms = _terms(weight.shape, targets, sources, entry_map.factors[links])
        code = " + ".join(writer.write(*term) for term in terms)
        written.codes[weight.name] = code.replace(" + -", " - ")
        if is_variance:
            partner = entry_map.reference[int(weight_holding(entry_map.reference, sources[0]))]
            written.norm_partners[_module_prefix(weight.name)] = _module_prefix(partner.name)
    return written


def _module_prefix(name: str) -> str:
    """``"norms.0."`` for ``"norms.0.running_var"``."""
    return name[: name.rfind(".") + 1]


def _terms(
    shape: tuple[int, ...], targets: Array, sources: Array, factors: Array
) -> list[tuple[Array, Array]]:
    """Split a weight into terms to add up, so that in each term a target has at most one source.

    A term is two arrays of ``shape``: its sources and its factors. With the sorted targets
    ``[0, 0, 1]`` and the sources ``[5, 7, 6]``, the terms have ``[5, 6]`` and ``[7, NO_SOURCE]``.
    """
    first_link_of_target = np.searchsorted(targets, targets)
    term_of_link = np.arange(len(targets)) - first_link_of_target
    terms = []
    for term in range(term_of_link.max() + 1):
        is_in_term = term_of_link == term
        term_sources, term_factors = np.full(shape, NO_SOURCE), np.zeros(shape)
        term_sources.flat[targets[is_in_term]] = sources[is_in_term]
        term_factors.flat[targets[is_in_term]] = factors[is_in_term]
        terms.append((term_sources, term_factors))
    return terms


def _write_constant(
    name: str, tensor: Tensor, reference: State, norm_partners: Mapping[str, str]
) -> str:
    """Code for a buffer of the model that is no weight."""
    # A batch norm's `num_batches_tracked` comes from the norm that gave it its statistics.
    prefix = _module_prefix(name)
    if prefix in norm_partners:
        partner = norm_partners[prefix] + name.removeprefix(prefix)
        if partner in reference and reference[partner].shape == tensor.shape:
            return f"state[{partner!r}]"
    # Naming an equal buffer of the reference is shorter than spelling out a whole table.
    if tensor.numel() > 1:
        for partner, values in reference.items():
            is_alike = (values.shape, values.dtype) == (tensor.shape, tensor.dtype)
            if is_alike and not values.requires_grad and torch.equal(values.cpu(), tensor.cpu()):
                return f"state[{partner!r}]"
    if tensor.dtype in (torch.float32, torch.int64, torch.bool):  # torch infers these dtypes.
        return literal(to_array(tensor))
    return literal(to_array(tensor), dtype=str(tensor.dtype).removeprefix("torch."))


def _require_agreement(weight_map: WeightMap, entry_map: EntryMap, reference: State) -> None:
    """Raise InputError unless the code and the entry map agree on random weights."""
    flat = np.random.default_rng(0).uniform(1, 2, num_entries(entry_map.reference))
    state = dict(reference)
    for name, values in by_name(entry_map.reference, flat).items():
        state[name] = torch.from_numpy(values)
    mapped = weight_map(state)
    for name, wanted in by_name(entry_map.model, entry_map(flat)).items():
        found = to_array(mapped[name])
        if found.shape != wanted.shape or not np.allclose(found, wanted, rtol=1e-12, atol=1e-12):
            raise InputError(f"the weights match, but {name} could not be written as code")
