"""Turns ASE's ``Atoms``, calculators and files into the data and the function that are checked."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gnncheck.generators.neighbours import neighbours_within
from gnncheck.inference.geometry.extras import extra_inputs
from gnncheck.options import Options
from gnncheck.reference.errors import InputError
from gnncheck.torch_models.calculators import as_function, is_calculator
from gnncheck.torch_models.signature import code_of
from gnncheck.xyz import MOST_STRUCTURES, is_structure_file, read_structures


def with_structures_read(model: Any, options: Options) -> tuple[Any, Options]:
    """The model and options with ASE's structures as PyG data, and a calculator as a function.

    Anything that has nothing to do with ASE is left as it is.
    """
    source = "example" if "example" in options else "data"
    structures = _structures(options.get(source))
    if not structures:
        if is_calculator(model):
            raise InputError("a calculator needs some structures: give Atoms or a file as data=")
        return model, options
    rest = options.copy()
    rest.pop("example", None)
    if is_calculator(model):
        return _for_calculator(model, structures, rest)
    weights = model.parameters() if isinstance(model, torch.nn.Module) else ()
    floats = next((w.dtype for w in weights if w.is_floating_point()), torch.get_default_dtype())
    code = code_of(model)
    # The atomic numbers get the name that the model's code reads them by.
    species = "atomic_numbers" if code and "atomic_numbers" in code.co_names else "z"
    data = [_as_data(atoms, floats, options.get("cutoff"), species) for atoms in structures]
    return model, {**rest, "data": data}


def _for_calculator(
    calculator: Any, structures: Sequence[Any], options: Options
) -> tuple[Any, Options]:
    """The calculator as a function, and options that give it the structures as data."""
    # The structures' further arrays and `info`, such as charges, become further arguments. For each
    # argument, `values` has its rows in each structure, and `fields` has its part of the spec.
    further = extra_inputs(structures)
    data = [_as_data(atoms, torch.float64, cutoff=None, species="z") for atoms in structures]
    for argument, values in further.values.items():
        for graph, rows in zip(data, values, strict=True):
            graph[argument] = torch.tensor(rows)
    options = {**options, "data": data}
    if further.fields:
        options["inputs"] = {**further.fields, **(options.get("inputs") or {})}
    return as_function(calculator, further.extras), options


def _is_atoms(value: Any) -> bool:
    return hasattr(value, "get_atomic_numbers") and hasattr(value, "get_pbc")


def _structures(data: Any) -> Sequence[Any]:
    if is_structure_file(data):
        return read_structures(Path(data))
    if _is_atoms(data):
        return [data]
    if not isinstance(data, list | tuple) or not any(map(_is_atoms, data[:MOST_STRUCTURES])):
        return []
    stride = math.ceil(len(data) / MOST_STRUCTURES)
    chosen = data[::stride]
    if not all(map(_is_atoms, chosen)):
        raise InputError("data= mixes Atoms with other things")
    return chosen


def _as_data(atoms: Any, floats: torch.dtype, cutoff: float | None, species: str) -> Any:
    """One structure as PyG data, with its atomic numbers under the name ``species``.

    With a ``cutoff``, the data has edges. The vector along an edge is then
    ``pos[target] - pos[source] + shifts``.
    """
    from torch_geometric.data import Data

    cell, repeats = np.array(atoms.cell), np.array(atoms.pbc)
    if not (np.isfinite(atoms.positions).all() and np.isfinite(cell).all()):
        raise InputError(f"{atoms.symbols} has a position or a cell that is not finite")
    if repeats.any() and np.linalg.matrix_rank(cell[repeats]) < repeats.sum():
        raise InputError(f"{atoms.symbols} is periodic, but its cell has no volume")
    data = Data(
        pos=torch.tensor(atoms.positions, dtype=floats),
        cell=torch.tensor(cell[None], dtype=floats),
        pbc=torch.tensor(repeats[None]),
    )
    data[species] = torch.tensor(atoms.numbers, dtype=torch.long)
    if cutoff is not None:
        edges, shifts = neighbours_within(cutoff, atoms.positions, cell * repeats[:, None])
        data.edge_index = torch.tensor(edges)
        data.unit_shifts = torch.tensor(shifts, dtype=floats)
        data.shifts = torch.tensor(shifts @ cell, dtype=floats)
    return data
