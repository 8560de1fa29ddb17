"""Presents an ASE calculator as a model: a function from one structure's arrays to its energy.

The function takes ``z``, ``pos``, ``cell`` and ``pbc``. Its *further* arguments carry anything
else that the user's structures have, such as charges or magnetic moments.
"""

import ast
import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from gnncheck.reference.graphs.graph import Graph


@dataclass(frozen=True)
class Extras:
    """What structures carry beside their elements, positions and cell, and how it is passed.

    Attributes:
        arrays: for each further argument with a row for each atom, its key in ``atoms.arrays``.
        info: for each further argument with one row, its key in ``atoms.info``.
        words: for each array of text, its distinct strings. The argument holds indices into them.
        constants: the rest of ``atoms.info``, which is the same in every call.
        neutral: whether to shift the charges to add up to zero, as some calculators demand.
    """

    arrays: dict[str, str] = field(default_factory=dict)
    info: dict[str, str] = field(default_factory=dict)
    words: dict[str, list[str]] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)
    neutral: bool = False


class _Calculate:
    """``calculate``, with a signature that names the further arguments."""

    def __init__(self, extras: Extras) -> None:
        self.extras = extras

    @property
    def __signature__(self) -> inspect.Signature:
        in_order = ["calculator", "z", "pos", "cell", "pbc"]
        by_name = [*self.extras.arrays, *self.extras.info]
        return inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in in_order]
            + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in by_name]
        )

    def __call__(self, *arguments: Any, **further: Any) -> dict[str, Any]:
        return calculate(vars(self.extras), *arguments, **further)


def is_calculator(model: Any) -> bool:
    return hasattr(model, "get_potential_energy") and hasattr(model, "implemented_properties")


def as_function(calculator: Any, extras: Extras) -> Any:
    return partial(_Calculate(extras), calculator)


def is_calculator_function(model: Any) -> bool:
    """Whether :func:`as_function` made it."""
    return isinstance(model, partial) and isinstance(model.func, _Calculate)


def extras_of(model: Any) -> Extras:
    """The extras of a model that :func:`as_function` made. Any other model has empty ones."""
    return model.func.extras if is_calculator_function(model) else Extras()


# Reproductions hold the source of the next two functions, so these import what they need.


def calculate(
    extras: Any, calculator: Any, z: Any, pos: Any, cell: Any, pbc: Any, **further: Any
) -> dict[str, Any]:
    """Build an ``Atoms`` from the arguments, and return the calculator's results for it."""
    import ase
    import numpy as np
    from ase.calculators.calculator import PropertyNotImplementedError

    atoms = ase.Atoms(z.tolist(), pos.tolist(), cell=cell[0].tolist(), pbc=pbc[0].tolist())
    arrays, atoms.info = arrays_and_info(extras, further)
    atoms.arrays.update(arrays)
    if further and hasattr(calculator, "check_state") and not calculator.check_state(atoms):
        # The calculator sees no change since its last call, but ASE's cache ignores info and most
        # arrays. A call at other positions clears the cache.
        elsewhere = atoms.copy()
        elsewhere.positions += 1e-3
        calculator.get_potential_energy(elsewhere)
    atoms.calc = calculator

    known = calculator.implemented_properties
    try:
        # Where the two differ, forces are the slope of the free energy.
        energy = atoms.get_potential_energy(force_consistent="free_energy" in known)
    except PropertyNotImplementedError:  # Some calculators list a free energy, and never set it.
        energy = atoms.get_potential_energy()
    outputs = {"energy": np.array([energy])}
    if "forces" in known:
        outputs["forces"] = atoms.get_forces(apply_constraint=False)
    if "stress" in known:
        outputs["stress"] = atoms.get_stress()[None] if atoms.pbc.all() else np.zeros((1, 6))
    return outputs


def arrays_and_info(extras: Any, further: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The ``atoms.arrays`` and ``atoms.info`` that the further arguments stand for."""
    from copy import deepcopy

    import numpy as np

    arrays = {}
    for argument, key in extras["arrays"].items():
        arrays[key] = np.array(further[argument].tolist())  # [atoms, ...]
        if argument in extras["words"]:
            arrays[key] = np.array(extras["words"][argument])[arrays[key]]
    if extras["neutral"] and "initial_charges" in arrays:
        charges = arrays["initial_charges"]
        arrays["initial_charges"] = charges - charges.mean()
    info = deepcopy(extras["constants"])
    for argument, key in extras["info"].items():
        [value] = further[argument].tolist()  # [1, ...]
        info[key] = np.array(value) if isinstance(value, list) else value
    return arrays, info


def extras_in(graph: Graph, model: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays and the ``info`` that a calculator gets with this graph, as plain data."""
    extras = extras_of(model)
    further = {name: graph.node[name] for name in extras.arrays}
    further |= {name: np.asarray(graph.whole[name])[None] for name in extras.info}
    arrays, info = arrays_and_info(vars(extras), further)
    return _plain_entries(arrays), _plain_entries(info)


def networks_of(calculator: Any) -> dict[str, nn.Module]:
    """The modules that a calculator holds, by the name of their attribute."""
    return {name: part for name, part in vars(calculator).items() if isinstance(part, nn.Module)}


def wrapping_code(model: Any, name: str) -> list[str]:
    """For a reproduction: lines that wrap the user's calculator as :func:`as_function` does.

    ``name`` is the script's variable for the calculator. For any other model there are no lines.
    """
    if not is_calculator_function(model):
        return []
    return [
        "from functools import partial",
        "from typing import Any",
        inspect.getsource(calculate),
        inspect.getsource(arrays_and_info),
        *_extras_code(model.func.extras),
        f"{name} = partial(calculate, extras, {name})",
    ]


def _extras_code(extras: Extras) -> list[str]:
    lines = [f"extras = {vars(extras) | {'constants': {}}!r}"]
    plain = _plain_entries(extras.constants)
    for key, value in extras.constants.items():
        entry = f"extras['constants'][{key!r}]"
        if key not in plain:
            lines.append(f"# {entry} is your structure's {type(value).__name__}")
        elif isinstance(value, np.ndarray):
            lines += ["import numpy as np", f"{entry} = np.array({plain[key]!r})"]
        else:
            lines.append(f"{entry} = {plain[key]!r}")
    return lines


def _plain_entries(entries: Mapping[str, Any]) -> dict[str, Any]:
    """The entries that can be written as Python literals, with lists in place of arrays."""
    plain = {}
    for key, value in entries.items():
        with suppress(ValueError, SyntaxError, TypeError):
            plain[key] = ast.literal_eval(repr(_without_numpy(value)))
    return plain


def _without_numpy(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {_without_numpy(key): _without_numpy(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_without_numpy, value))
    return value
