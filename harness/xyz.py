"""Files of molecules and crystals, in plain or extended XYZ, as ASE's ``Atoms``."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from gnncheck.reference.errors import InputError
from gnncheck.reference.placeholders import refuse_placeholder

_SUFFIXES = (".xyz", ".extxyz")
#: Only the first so many structures of a file are read.
MOST_STRUCTURES = 256
_MOST_ATOMS = 100_000

#: A title that declares the columns, as in ``Properties=species:S:1:pos:R:3``.
_COLUMNS = re.compile(r"""(?<!\S)properties(?=\s*=\s*["']?\w+:[SRIL]:\d)""", re.IGNORECASE)
#: The keys that make a crystal. ASE knows them only as "Lattice" and "pbc", so they are respelled.
_LATTICE = re.compile(r"""(?<!\S)lattice(?=\s*=\s*["'\[{])""", re.IGNORECASE)
_PBC = re.compile(r"(?<!\S)pbc(?=\s*=)", re.IGNORECASE)
#: A ``key=value`` among the words of a title.
_SETTING = re.compile(
    r"""(?<![\w-])([A-Za-z_][\w-]*)\s*=\s*("[^"]*"|'[^']*'|\[[^\]=]*\]|\{[^}=]*\}|[^\s,;="']+)"""
)
#: A symbol, perhaps numbered as in ``C12``.
_LABEL = re.compile(r"([A-Za-z]+)\d*")
#: An exponent as Fortran or Mathematica writes it: ``1.5D-3`` and ``1.5*^-3``.
_EXPONENT = re.compile(r"[dD]|\*\^")


class _Line(NamedTuple):
    number: int
    text: str

    def error(self, problem: str) -> ValueError:
        return ValueError(f"in line {self.number}, {problem}")


class _Frame(NamedTuple):
    """The lines of one structure. ``vectors`` give its cell, as in ``VEC1 4.0 0.0 0.0``."""

    title: _Line
    atoms: list[_Line]
    vectors: list[_Line]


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
    try:
        with path.open("rb") as file:
            refuse_placeholder(path, file.peek())  # Such as a Git LFS pointer in place of the file.
            # Only a title has letters beyond ASCII, so a stray byte costs nothing.
            text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")
            frames = islice(_frames(text), MOST_STRUCTURES)
            structures = [_as_atoms(frame) for frame in frames]
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except ValueError as error:
        raise InputError(f"cannot read {path} as XYZ: {error}") from None
    if not structures:
        raise InputError(f"{path} holds no structure")
    return structures


def _frames(text: Iterable[str]) -> Iterator[_Frame]:
    """Split the text into structures, skipping empty lines, at which ASE would stop reading."""
    lines = (_Line(number, line.strip()) for number, line in enumerate(text, start=1))
    filled = (line for line in lines if line.text)
    line = next(filled, None)
    while line is not None:
        count = _count_of_atoms(line)
        title = next(lines, _Line(line.number + 1, ""))  # The one line that may be empty.
        atoms = list(islice(filled, count))
        if len(atoms) < count:
            raise ValueError(
                f"the last structure has {len(atoms)} of its {count} atoms: "
                "the file is cut short, or lacks the title line after the number of atoms"
            )
        vectors = []
        line = next(filled, None)
        while line is not None and line.text.upper().startswith("VEC"):
            vectors.append(line)
            line = next(filled, None)
        yield _Frame(title, atoms, vectors)


def _count_of_atoms(line: _Line) -> int:
    if "\0" in line.text:
        raise ValueError("it is not UTF-8 text")
    if not line.text.isdecimal():
        raise line.error(f"{line.text[:40]!r} stands where a number of atoms should")
    count = int(line.text)
    if count > _MOST_ATOMS:
        raise line.error(f"a structure has over {_MOST_ATOMS} atoms")
    return count


def _as_atoms(frame: _Frame) -> Any:
    title = _PBC.sub("pbc", _LATTICE.sub("Lattice", frame.title.text))
    frame = frame._replace(title=_Line(frame.title.number, title))
    atoms = _extended_atoms(frame) if _COLUMNS.search(title) else _plain_atoms(frame)
    for axis, line in enumerate(frame.vectors):
        if axis > 2 or line.text.split()[0].upper() != f"VEC{axis + 1}":
            raise line.error("the cell's vectors are not VEC1, VEC2 and VEC3 in order")
        atoms.cell[axis] = _coordinates(line)
        atoms.pbc[axis] = True
    return atoms


def _extended_atoms(frame: _Frame) -> Any:
    """Have ASE read a structure whose title declares its columns."""
    read = from_ase("ase.io").read
    title = _COLUMNS.sub("Properties", frame.title.text)
    rows = [line.text for line in frame.atoms]
    for line in frame.atoms:
        if len(line.text.split()) < len(rows[0].split()):
            raise line.error("columns are missing: the file may be cut short")
    text = "\n".join([str(len(rows)), title, *rows, ""])
    try:
        return read(io.StringIO(text), format="extxyz")
    except KeyError as error:
        raise ValueError(f"below line {frame.title.number}, {error} is no element") from None
    except Exception as error:  # ASE raises errors of many kinds.
        raise ValueError(f"in or below line {frame.title.number}: {error}") from None


def _plain_atoms(frame: _Frame) -> Any:
    """Read a structure whose lines each start with an element and three coordinates.

    Further columns have no agreed meaning, and are ignored.
    """
    numbers = [_atomic_number(line) for line in frame.atoms]
    positions = [_coordinates(line) for line in frame.atoms]
    info = _settings_in(frame.title)
    lattice = info.pop("Lattice", None)  # ASE parses it with the vectors as columns.
    cell = None if lattice is None else lattice.T
    pbc = info.pop("pbc", None)
    if pbc is None or (isinstance(pbc, str) and cell is None):  # As in "pbc=none".
        pbc = cell is not None
    elif isinstance(pbc, str):
        raise frame.title.error(f'pbc is {pbc!r}, and not flags such as "T T F"')
    return from_ase("ase").Atoms(numbers, positions or None, cell=cell, pbc=pbc, info=info)


def _settings_in(title: _Line) -> dict[str, Any]:
    """The ``key=value`` settings, such as ``charge=1``, in the free text of a plain title."""
    parse = from_ase("ase.io.extxyz").key_val_str_to_dict
    # As in an extended file, an energy is an earlier result, and no part of the structure.
    results = from_ase("ase.calculators.calculator").all_properties
    settings: dict[str, Any] = {}
    for key, value in _SETTING.findall(title.text):
        if key not in results:
            with suppress(ValueError):
                settings.update(parse(f"{key}={value}"))
    if re.search(r"(?<!\S)Lattice\s*=", title.text) and "Lattice" not in settings:
        raise title.error("Lattice= does not have nine numbers in quotes")
    return settings


@cache
def _atomic_numbers() -> dict[str, int]:
    return dict(from_ase("ase.data").atomic_numbers)


def _atomic_number(line: _Line) -> int:
    numbers = _atomic_numbers()
    element = line.text.split()[0]
    if element.isdecimal() and int(element) < len(numbers):
        return int(element)
    label = _LABEL.fullmatch(element)
    symbol = label[1].capitalize() if label else ""
    if symbol not in numbers:
        raise line.error(f"{element[:40]!r} is no element")
    return numbers[symbol]


def _coordinates(line: _Line) -> list[float]:
    """The three numbers after the line's first word."""
    words = line.text.split()[1:4]
    if len(words) < 3:
        raise line.error(f"{line.text[:60]!r} lacks a coordinate: the file may be cut short")
    try:
        return [float(_EXPONENT.sub("e", word)) for word in words]
    except ValueError:
        raise line.error(f"{' '.join(words)[:60]!r} are not three numbers such as 1.25") from None
