"""A map from one model's state dict to another's, which is its own source code."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnncheck.compare.expressions import NOWHERE, ExpressionWriter, literal
from gnncheck.compare.side import Role, starts_of
from gnncheck.compare.state import State, state_of
from gnncheck.compare.transfer import Transfer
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
        lines = ["def weight_map(state):", *(f"    {step}" for step in steps), "    return {"]
        for name, code in entries.items():
            remark = f"  # {remarks[name]}" if name in remarks else ""
            lines.append(f"        {name!r}: {code},{remark}")
        self._code = "\n".join([*lines, "    }"])
        # Names enter the code only as quoted strings.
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


def by_names(names: Mapping[str, str]) -> WeightMap:
    """``names`` has the reference's name for each of the model's."""
    return WeightMap({mine: f"state[{theirs!r}]" for mine, theirs in names.items()}, {})


def written_out(transfer: Transfer, of_model: Binding, of_reference: Binding) -> WeightMap:
    """The transfer as code, with an entry for all of the model's state.

    Raises:
        InputError: if the code does not do what the transfer does.
    """
    model, reference = state_of(of_model.template), state_of(of_reference.template)
    codes, remarks, donors = _weights_as_code(transfer)
    # By the tensor, since a shared one has several names in the state.
    code_of_tensor = {id(model[name]): code for name, code in codes.items()}
    entries = {}
    for name, tensor in model.items():
        entries[name] = code_of_tensor.get(id(tensor)) or _constant(name, tensor, reference, donors)
    _confirm(WeightMap(entries, remarks), transfer, reference)

    # The transfer treats the direction of a `weight_norm` as the whole weight.
    for direction, length, dim in normed_weights(of_model):
        entries[length] = f"torch.norm_except_dim({entries[direction]}, 2, {dim})"
    steps = []
    for direction, length, dim in normed_weights(of_reference):
        whole = f"torch._weight_norm(state[{direction!r}], state[{length!r}], {dim})"
        steps.append(f"state = {{**state, {direction!r}: {whole}}}")
    return WeightMap(entries, remarks, steps)


def _weights_as_code(transfer: Transfer) -> tuple[dict[str, str], dict[str, str], dict[str, str]]:
    """The code for each of the model's weights, the remarks on some of them, and the *donors*.

    A submodule's donor is the submodule of the reference whose running variance it gets.
    """
    writer = ExpressionWriter(transfer.reference)
    # One link says that flat entry `target` of the model gets `factor` times entry `source`.
    order = np.lexsort((transfer.sources, transfer.targets))  # By target, and then by source.
    starts = starts_of(transfer.model)
    first_links = np.searchsorted(transfer.targets[order], starts)  # For each weight.
    codes, remarks, donors = {}, {}, {}
    for number, weight in enumerate(transfer.model):
        links = order[first_links[number] : first_links[number + 1]]
        if not len(links):
            idle_value = 1.0 if weight.role is Role.VARIANCE else 0.0
            codes[weight.name] = literal(np.full(weight.shape, idle_value))
            remarks[weight.name] = "no call used it, or another weight does its work"
            continue
        targets, sources = transfer.targets[links] - starts[number], transfer.sources[links]
        terms = _terms(weight.shape, targets, sources, transfer.factors[links])
        code = " + ".join(writer.write(*term) for term in terms)
        codes[weight.name] = code.replace(" + -", " - ")
        if weight.role is Role.VARIANCE:
            owner = np.searchsorted(starts_of(transfer.reference), sources[0], side="right") - 1
            donors[_module_of(weight.name)] = _module_of(transfer.reference[owner].name)
    return codes, remarks, donors


def _module_of(name: str) -> str:
    return name[: name.rfind(".") + 1]


def _terms(
    shape: tuple[int, ...], targets: Array, sources: Array, factors: Array
) -> list[tuple[Array, Array]]:
    """Split a weight into terms to add up, in each of which an entry has at most one source.

    A term is two arrays of ``shape``: its sources and its factors. With the sorted targets
    ``[0, 0, 1]`` and the sources ``[5, 7, 6]``, the terms have ``[5, 6]`` and ``[7, NOWHERE]``.
    """
    ranks = np.arange(len(targets)) - np.searchsorted(targets, targets)
    terms = []
    for rank in range(ranks.max() + 1):
        chosen = ranks == rank
        term_sources, term_factors = np.full(shape, NOWHERE), np.zeros(shape)
        term_sources.flat[targets[chosen]] = sources[chosen]
        term_factors.flat[targets[chosen]] = factors[chosen]
        terms.append((term_sources, term_factors))
    return terms


def _constant(name: str, tensor: Tensor, reference: State, donors: Mapping[str, str]) -> str:
    """Code for a buffer that is no weight. A norm's count of batches follows its statistics."""
    module = _module_of(name)
    if module in donors:
        partner = donors[module] + name.removeprefix(module)
        if partner in reference and reference[partner].shape == tensor.shape:
            return f"state[{partner!r}]"
    if tensor.numel() > 1:
        for partner, values in reference.items():
            is_alike = (values.shape, values.dtype) == (tensor.shape, tensor.dtype)
            if is_alike and not values.requires_grad and torch.equal(values.cpu(), tensor.cpu()):
                return f"state[{partner!r}]"
    is_usual = tensor.dtype in (torch.float32, torch.int64, torch.bool)
    return literal(to_array(tensor), "" if is_usual else str(tensor.dtype).removeprefix("torch."))


def _confirm(weight_map: WeightMap, transfer: Transfer, reference: State) -> None:
    """Raise InputError unless the code and the transfer agree on random weights."""
    values = np.random.default_rng(0).uniform(1, 2, starts_of(transfer.reference)[-1])
    state = dict(reference)
    for weight, start in zip(transfer.reference, starts_of(transfer.reference), strict=False):
        own_values = values[start : start + weight.size]
        state[weight.name] = torch.from_numpy(own_values).view(weight.shape)
    mapped, expected = weight_map(state), transfer(values)
    for weight, start in zip(transfer.model, starts_of(transfer.model), strict=False):
        found = to_array(mapped[weight.name])
        wanted = expected[start : start + weight.size].reshape(weight.shape)
        if found.shape != wanted.shape or not np.allclose(found, wanted, rtol=1e-12, atol=1e-12):
            raise InputError(f"the weights match, but {weight.name} could not be written as code")
