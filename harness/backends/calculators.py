"""An ASE calculator as a model: a function of one structure."""

import inspect
from functools import partial
from typing import Any

from torch import nn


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


def networks_of(calculator: Any) -> dict[str, nn.Module]:
    """The modules that a calculator holds, by the name of their attribute."""
    return {name: part for name, part in vars(calculator).items() if isinstance(part, nn.Module)}


def wrapping_code(model: Any) -> list[str]:
    """For a reproduction: lines that turn the user's calculator into that function.

    They leave the modules that it holds in ``networks``. For any other model there are none.
    """
    if not isinstance(model, partial) or getattr(model.func, "__module__", "") != __name__:
        return []
    held = ", ".join(f"model.{name}" for name in networks_of(model.args[0]))
    return [
        "from functools import partial",
        "from typing import Any",
        inspect.getsource(calculate),
        f"networks = torch.nn.ModuleList([{held}])",
        "model = partial(calculate, model)",
    ]
