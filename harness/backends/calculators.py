"""An ASE calculator as a model: a function of one structure."""

import inspect
from functools import partial
from typing import Any

from torch import nn

from gnncheck.backends.signature import code_of


def is_calculator(model: Any) -> bool:
    return hasattr(model, "get_potential_energy") and hasattr(model, "implemented_properties")


def as_function(calculator: Any) -> Any:
    return partial(calculate, calculator)


def calculate(calculator: Any, z: Any, pos: Any, cell: Any, pbc: Any) -> dict[str, Any]:
    import ase
    import numpy as np

    atoms = ase.Atoms(z.tolist(), pos.tolist(), cell=cell[0].tolist(), pbc=pbc[0].tolist())
    atoms.calc, known = calculator, calculator.implemented_properties
    # Where the two differ, forces are the slope of the free energy.
    energy = atoms.get_potential_energy(force_consistent="free_energy" in known)
    found = {"energy": np.array([energy])}
    if "forces" in known:
        found["forces"] = atoms.get_forces(apply_constraint=False)
    if "stress" in known:
        found["stress"] = atoms.get_stress()[None] if atoms.pbc.all() else np.zeros((1, 6))
    return found


def wrapping_code(model: Any, precise: bool) -> list[str]:
    """For a reproduction: lines that turn the user's calculator into that function."""
    if not isinstance(model, partial) or code_of(model.func) is not calculate.__code__:
        return []
    lines = ["from functools import partial", "from typing import Any"]
    for name, part in vars(model.args[0]).items():
        if precise and isinstance(part, nn.Module):
            lines.append(f"model.{name}.double()")
    return [*lines, inspect.getsource(calculate), "model = partial(calculate, model)"]
