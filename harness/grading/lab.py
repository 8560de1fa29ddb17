"""Which of the teacher's files belong to an assignment. No code is run here.

The *lab* is the folder from which a task's `file` and `data` are counted: the solution, if that is
a folder, and otherwise the folder of the assignment's TOML file.
"""

import ast
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath, PureWindowsPath

from gnncheck.loading.notebooks import ParsedCode, code_cells
from gnncheck.reference.errors import InputError

#: Limits on the files that `data` lets students' code read. Each task of each student gets a copy.
MAX_DATA_MEGABYTES = 256
MAX_DATA_FILES = 1000
_MAX_SOLUTION_FILES = 200
_CODE_SUFFIXES = (".py", ".ipynb")


def parsed(path: Path) -> ParsedCode:
    """One of the teacher's files, none of which has been run."""
    return ParsedCode(path.name, code_cells(path.name, path.read_bytes()))


def require_inside_the_lab(key: str, name: str) -> None:
    is_absolute = bool(PureWindowsPath(name).anchor)  # It also knows a leading slash.
    if is_absolute or "\\" in name or ".." in PurePosixPath(name).parts or not name:
        raise InputError(f"`{key}` takes paths within the lab, such as 'part1/a.py'; got {name!r}")


def solution_files(solution: Path) -> dict[str, Path]:
    """The code in a folder, or a file and the modules beside it that it imports, by name."""
    if solution.is_dir():
        root = solution
        paths = [path for path in _files_in(solution) if path.suffix in _CODE_SUFFIXES]
    else:
        root = solution.parent
        paths = [solution]
        for path in paths:  # The list grows on the way.
            paths += [found for found in _imported_files(path, root) if found not in paths]
    if len(paths) > _MAX_SOLUTION_FILES:
        raise InputError(f"the solution {solution} has over {_MAX_SOLUTION_FILES} files of code")
    return {path.relative_to(root).as_posix(): path for path in paths}


def imports_in(statement: ast.AST) -> Iterator[tuple[str, int]]:
    """What may be a module in each import at any depth, with its number of leading dots.

    `from a import b` gives both a and a.b.
    """
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name, 0
        elif isinstance(node, ast.ImportFrom):
            package = [node.module] if node.module else []
            if node.module:
                yield node.module, node.level
            for alias in node.names:
                yield ".".join([*package, alias.name]), node.level


def all_imports(path: Path) -> list[str]:
    return [name for each in parsed(path).statements.body for name, _ in imports_in(each)]


def file_that_defines(name: str, file: str | None, files: Mapping[str, Path]) -> str:
    """Which file of a solution's folder holds a task."""
    if file is not None:
        if file not in files:
            raise InputError(f"the solution has no file {file}")
        return file
    found = [each for each, path in files.items() if parsed(path).statements.definitions(name)]
    if not found:
        raise InputError(f"no file of the solution defines {name}")
    if len(found) > 1:
        raise InputError(f"{' and '.join(found)} define {name}: say which is meant, with `file`")
    return found[0]


def data_files(lab: Path, data: Iterable[str]) -> dict[str, Path]:
    """The files that a task's `data` names, or that lie in the folders it names, by their names."""
    files = {}
    size = 0
    for name in data:
        require_inside_the_lab("data", name)
        for path in _files_in(lab / name):
            files[path.relative_to(lab).as_posix()] = path.resolve()
            size += path.stat().st_size
            if len(files) > MAX_DATA_FILES or size > MAX_DATA_MEGABYTES << 20:
                limits = f"{MAX_DATA_MEGABYTES} MB or {MAX_DATA_FILES:,} files"
                raise InputError(f"`data` holds more than the limit of {limits}")
    return files


def _files_in(path: Path) -> Iterator[Path]:
    """The file itself, or those below a folder. Hidden ones and caches are left out."""
    if path.is_file():
        yield path
    elif path.is_dir():
        for entry in sorted(path.iterdir()):
            is_linked_folder = entry.is_symlink() and entry.is_dir()
            if not entry.name.startswith((".", "__pycache__")) and not is_linked_folder:
                yield from _files_in(entry)


def _imported_files(path: Path, root: Path) -> list[Path]:
    """The files that ``path`` imports, from its own folder or from ``root``."""
    found = []
    for name in all_imports(path):
        for folder in (path.parent, root):
            module = folder.joinpath(*name.split("."))
            found += [module.with_name(f"{module.name}.py"), module / "__init__.py"]
    return [each for each in dict.fromkeys(found) if each.is_file()]
