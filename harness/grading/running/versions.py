"""Chooses which of a program's definitions of a name are marked. None of them is run here.

A lab may define a name in several files, and a notebook may define it, or what it uses, again for
a later request. A *version* is one such definition with all that it needs. A definition is
*written* if it is no import and no stub, and it *fits* if it can take the task's arguments.
"""

import ast
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gnncheck.grading.running.programs import module_path
from gnncheck.loading.notebooks import ParsedCode

#: More would let a student hand in every formula, and have the right one found.
MAX_VERSIONS = 4
#: Finding what a version needs takes time. Only this many are looked at, to find the distinct ones.
_MAX_CANDIDATES = 4 * MAX_VERSIONS


class Wanted(NamedTuple):
    """What a task asks for.

    Attributes:
        file: where it should be, if the task says so.
        constructor, call: the names of the arguments. A function has no constructor.
    """

    name: str
    file: str | None = None
    constructor: Sequence[str] | None = None
    call: Sequence[str] = ()


class Version(NamedTuple):
    """A definition in a file, whose names mean what they did at ``last_line``."""

    code: ParsedCode
    definition: ast.stmt
    last_line: float = math.inf

    @property
    def is_final(self) -> bool:
        """Whether it is what running the whole file leaves."""
        return self.last_line == math.inf


def files_to_search(files: Mapping[str, ParsedCode], file: str | None) -> list[ParsedCode]:
    """Those whose path ends most like ``file``, or all of them if none has its name."""
    if file is None:
        return list(files.values())
    wanted = module_path(file).parts
    for length in range(len(wanted), 0, -1):
        ending = wanted[-length:]
        found = [
            code for name, code in files.items() if module_path(name).parts[-length:] == ending
        ]
        if found:
            return found
    return list(files.values())


def is_at(version: Version, file: str) -> bool:
    """Whether the path of the version's file ends with ``file``."""
    wanted = module_path(file).parts
    return module_path(version.code.file_name).parts[-len(wanted) :] == wanted


def versions_to_mark(files: Sequence[ParsedCode], wanted: Wanted) -> list[Version]:
    """The distinct versions that are worth marking, with the likeliest first."""
    found = [version for code in reversed(files) for version in _versions_in(code, wanted.name)]
    # Each filter keeps at least one version, so that a stub or a misfit still gets its feedback.
    found = [each for each in found if _is_written(each.definition)] or found[:1]
    found = [each for each in found if _fits(each.definition, wanted)] or found
    found.sort(key=lambda each: (not each.is_final, not has_same_names(each.definition, wanted)))
    if len(found) < 2:
        return found
    # Versions that need the very same statements count as one.
    by_code: dict[frozenset[str], Version] = {}
    for version in found[:_MAX_CANDIDATES]:
        needed = version.code.statements.up_to(version.last_line).take_needed_by(wanted.name)
        by_code.setdefault(frozenset(map(ast.dump, needed)), version)
    return list(by_code.values())[:MAX_VERSIONS]


def has_same_names(definition: ast.stmt, wanted: Wanted) -> bool:
    """Whether its parameters are named as the task's arguments are."""
    return all(
        set(names) <= {each.arg for each in [*parameters.args, *parameters.kwonlyargs]}
        for parameters, names in _signatures(definition, wanted)
    )


def _versions_in(code: ParsedCode, name: str) -> Iterator[Version]:
    """The final definition of the name, and then each one as it stood when it was written."""
    final = code.statements.statement_defining(name)
    if final is None:
        return
    yield Version(code, final)
    if code.statements.rebinds_a_name:
        for definition in reversed(code.statements.definitions(name)):
            yield Version(code, definition, definition.end_lineno or definition.lineno)


def _is_written(node: ast.stmt) -> bool:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return False
    if not isinstance(node, ast.FunctionDef | ast.ClassDef):
        return True
    if any(isinstance(part, ast.Return | ast.Yield) for part in ast.walk(node)):
        return True
    # A class may inherit the method that gives its result, as from nn.Sequential.
    methods = {part.name for part in node.body if isinstance(part, ast.FunctionDef)}
    return isinstance(node, ast.ClassDef) and "forward" not in methods


def _fits(definition: ast.stmt, wanted: Wanted) -> bool:
    for parameters, names in _signatures(definition, wanted):
        positional = len(parameters.posonlyargs) + len(parameters.args)
        is_open = parameters.vararg is not None or parameters.kwarg is not None
        too_many = len(names) > positional + len(parameters.kwonlyargs) and not is_open
        too_few = len(names) < positional - len(parameters.defaults)
        if too_many or too_few:
            return False
    return True


def _signatures(
    definition: ast.stmt, wanted: Wanted
) -> Iterator[tuple[ast.arguments, Sequence[str]]]:
    """Each list of parameters that the definition shows, with the arguments that it gets."""
    if isinstance(definition, ast.FunctionDef):
        yield definition.args, wanted.call if wanted.constructor is None else wanted.constructor
    if not isinstance(definition, ast.ClassDef):
        return
    arguments = {"__init__": wanted.constructor or (), "forward": wanted.call}
    for method in definition.body:
        if isinstance(method, ast.FunctionDef) and method.name in arguments:
            yield method.args, ["self", *arguments[method.name]]
