"""Files of molecules and crystals, which ASE reads and writes."""

import io
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from gnncheck.reference.errors import InputError

_SUFFIXES = (".xyz", ".extxyz")
#: Only the first so many structures of a file are read.
MOST_STRUCTURES = 256
_MOST_ATOMS = 100_000


def is_structure_file(value: Any) -> bool:
    return isinstance(value, str | Path) and str(value).strip().lower().endswith(_SUFFIXES)


def has_ase() -> bool:
    return find_spec("ase") is not None


def from_ase(module: str) -> Any:
    """One of ASE's modules. Raises InputError if the extra is not installed."""
    if not has_ase():
        raise InputError("Atoms and XYZ files need ASE: pip install ase")
    return import_module(module)


def read_structures(path: Path) -> list[Any]:
    """The ``Atoms`` of an XYZ or extended XYZ file."""
    read = from_ase("ase.io").read
    try:
        with path.open(encoding="utf-8-sig") as lines:
            frames = list(islice(_frames(lines), MOST_STRUCTURES))
        found = [read(io.StringIO(frame), format="extxyz") for frame in frames]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except KeyError as error:
        raise InputError(f"cannot read {path} as XYZ: {error} is no element") from None
    except Exception as error:  # ASE raises errors of many kinds.
        raise InputError(f"cannot read {path} as XYZ: {error}") from None
    if not found:
        raise InputError(f"{path} holds no structure")
    return found


def _frames(lines: Iterator[str]) -> Iterator[str]:
    """Each structure's text. ASE alone would stop at an empty line, and drop the rest."""
    filled = filter(str.strip, lines)
    for first in filled:
        if not first.strip().isdecimal():
            raise ValueError(f"{first.strip()[:40]!r} stands where a number of atoms should")
        if (count := int(first)) > _MOST_ATOMS:
            raise ValueError(f"a structure has over {_MOST_ATOMS} atoms")
        comment, atoms = next(lines, "\n"), list(islice(filled, count))
        if len(atoms) < count:
            raise ValueError(f"a structure has {len(atoms)} of its {count} atoms")
        yield "".join([first, comment, *atoms])
