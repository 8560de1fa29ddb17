"""Finds the top-level statements that a name depends on, without running any.

For example, ``Net`` below needs only the first and third statements::

    HIDDEN = 16
    data = download()
    class Net(nn.Module): ...  # uses HIDDEN
    train(Net(), data)

A statement *binds* a name if it assigns, defines or imports it. It *changes* a name if it alters
the object, as in ``config["depth"] = 2``. A *block* is an if, try, with, for or while. A *last
resort* is a statement that is used only for names which nothing else binds.
"""

import ast
import builtins
import copy
import dis
import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_BLOCKS = (ast.If, ast.Try, ast.With, ast.For, ast.While)
_CONTAINERS = (ast.Dict, ast.List, ast.Set, ast.DictComp, ast.ListComp, ast.SetComp)
#: The attribute that ``as_last_resort`` sets on a node of the syntax tree.
_LAST_RESORT = "is_last_resort"
#: Calls that make an object which later statements fill, as `table.update(...)` does. An
#: ArgumentParser is one too, since `add_argument` gives it its options and their defaults.
_CONTAINER_CALLS = {"dict", "list", "set", "defaultdict", "OrderedDict", "ArgumentParser"}
#: Functions that change how all later code computes. Those that choose a device are left out.
_SETTINGS = {"set_default_dtype", "set_default_tensor_type", "setrecursionlimit"}


@dataclass(frozen=True, eq=False)
class _Statement:
    """A statement that is not a block.

    Attributes:
        place: its index among all such statements of the module.
        within: the blocks around it, outermost first.
    """

    place: int
    node: ast.stmt
    within: tuple[ast.stmt, ...]

    @property
    def is_last_resort(self) -> bool:
        return any(hasattr(node, _LAST_RESORT) for node in [self.node, *self.within])

    @property
    def is_in_loop(self) -> bool:
        return any(isinstance(block, ast.For | ast.While) for block in self.within)


class Statements:
    """A module's body, from which the statements that a name needs are taken, each only once.

    Statements that start after ``last_line`` are last resorts, so names mean what they did there.
    """

    def __init__(self, body: Iterable[ast.stmt], last_line: float = math.inf) -> None:
        self.body = _normalise(body)
        self._statements = [
            _Statement(i, *found) for i, found in enumerate(_flatten(self.body, ()))
        ]
        # For each name, the statements that bind it, and those that change it.
        self._binders: dict[str, list[_Statement]] = defaultdict(list)
        self._changers: dict[str, list[_Statement]] = defaultdict(list)
        #: The statements that have already been taken.
        self._taken: set[_Statement] = set()
        last_resorts: dict[str, list[_Statement]] = defaultdict(list)
        for statement in self._statements:
            is_last_resort = statement.is_last_resort or statement.node.lineno > last_line
            binders = last_resorts if is_last_resort else self._binders
            # A name that is bound in a loop is the state of a training run, and not a definition.
            if not statement.is_in_loop:
                for name in _bound(statement.node):
                    binders[name].append(statement)
            if not is_last_resort:
                for name in _changed(statement.node):
                    self._changers[name].append(statement)
        for name, statements in last_resorts.items():
            self._binders.setdefault(name, statements)
        #: Whether the module has ``from __future__ import annotations``.
        self.lazy_annotations = any(
            getattr(statement.node, "module", None) == "__future__"
            for statement in self._binders["annotations"]
        )

    def up_to(self, last_line: float) -> "Statements":
        """The same body with another ``last_line``, and with nothing taken yet."""
        return Statements(self.body, last_line)

    @property
    def rebinds_a_name(self) -> bool:
        """Whether the place at which a name is read can matter."""
        return any(len(statements) > 1 for statements in self._binders.values())

    def imports(self) -> list[ast.stmt]:
        """Every import outside functions and classes, each of one name."""
        return [each.node for each in self._statements if isinstance(each.node, _IMPORTS)]

    def statement_defining(self, name: str) -> ast.stmt | None:
        """The statement that gives ``name`` its final value."""
        return next(
            (statement.node for statement in self._bindings(name, len(self._statements))), None
        )

    def definitions(self, name: str) -> list[ast.stmt]:
        """Every function and class of this name."""
        return [
            statement.node
            for statement in self._binders[name]
            if isinstance(statement.node, _DEFINITIONS)
        ]

    @staticmethod
    def names_bound_by(statement: ast.stmt) -> set[str]:
        """The names that a statement binds, at any depth of blocks."""
        return {name for node, _ in _flatten([statement], ()) for name in _bound(node)}

    def take_needed_by(self, name: str) -> list[ast.stmt]:
        """The statements that ``name`` needs, in order, except those that were taken before.

        A block is returned with only the needed statements inside it.
        """
        return self._take_with_needs(self._sources(name, len(self._statements)))

    def take_settings(self) -> list[ast.stmt]:
        """Take the calls such as ``torch.set_default_dtype(...)`` that are outside loops."""
        settings = [
            statement
            for statement in self._statements
            if isinstance(statement.node, ast.Expr)
            and _callee(statement.node.value) in _SETTINGS
            and not statement.is_in_loop
        ]
        return self._take_with_needs(settings) if settings else []

    def _take_with_needs(self, wanted: Iterable[_Statement]) -> list[ast.stmt]:
        """The ``wanted`` statements and all that they need, except those that were taken before."""
        waiting = [
            *self._binders["*"],  # `from x import *` may bind any name.
            *wanted,
            *filter(self._has_needed_side_effect, self._statements),
        ]
        newly_taken: set[int] = set()
        while waiting:
            statement = waiting.pop()
            if statement in self._taken:
                continue
            self._taken.add(statement)
            newly_taken.add(id(statement.node))
            for name_read, is_deferred in _uses(statement):
                waiting += self._needed_for(name_read, statement, is_deferred)
        return _pruned(self.body, newly_taken)

    def _needed_for(self, name: str, reader: _Statement, is_deferred: bool) -> list[_Statement]:
        """The statements that give ``name`` the value that ``reader`` sees.

        ``is_deferred`` means that the name is read inside a function, and so only when that runs.
        """
        earlier = self._sources(name, reader.place)
        if earlier and not is_deferred:
            return earlier
        # Notebook cells are run out of order, so the value may come from further down.
        later = self._sources(name, len(self._statements))
        is_imported = any(isinstance(statement.node, _IMPORTS) for statement in earlier)
        if is_imported or hasattr(builtins, name):
            # The reader means the import or the builtin, and not a later cell's `sum = 0` or
            # `F = data.num_features`.
            later = [
                statement
                for statement in later
                if _is_definition_or_import(statement) or name not in _bound(statement.node)
            ]
        return earlier + later

    def _bindings(self, name: str, before: int) -> Iterator[_Statement]:
        """The statements that may be the last to bind a name, latest first."""
        statements = [statement for statement in self._binders[name] if statement.place < before]
        if any(map(_is_definition_or_import, statements)):
            # A later cell's `readout = readout(x, batch)` must not replace the function `readout`.
            # A wrapper, which takes the function as an argument, may replace it.
            statements = [
                statement
                for statement in statements
                if _binds_function_or_class(statement.node, name)
            ]
        is_surely_bound = False
        for statement in reversed(statements):
            # Both `import a.b` and `import a.c` are needed.
            if not is_surely_bound or isinstance(statement.node, ast.Import):
                yield statement
            # A block may not run and an import may fail, so an earlier binding is still needed.
            if not statement.within and not isinstance(statement.node, _IMPORTS):
                is_surely_bound = True

    def _sources(self, name: str, before: int) -> list[_Statement]:
        """The statements that bind a name, and those that then alter its object."""
        bindings = list(self._bindings(name, before))
        if not bindings:
            return []
        is_container = any(_makes_container(statement.node) for statement in bindings)
        changes = []
        for statement in self._changers[name]:
            is_in_between = bindings[-1].place < statement.place < before
            # Any change to a container counts, such as `table.update(...)`. For another object,
            # only a top-level assignment does, since a call such as `model.fit()` may train.
            is_plain_assignment = not statement.within and not isinstance(statement.node, ast.Expr)
            if is_in_between and (is_container or is_plain_assignment):
                changes.append(statement)
        return bindings + changes

    def _has_needed_side_effect(self, statement: _Statement) -> bool:
        """Whether the statement is needed for its side effect, though no name leads to it.

        That is so for ``sys.path.append(...)``, and for a definition whose decorator is defined in
        this file, since such a decorator often adds it to a registry.
        """
        node = statement.node
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            owner = getattr(node.value.func, "value", None)
            return getattr(owner, "attr", None) == "path" and _root(owner) == "sys"
        return any(
            not isinstance(binder.node, _IMPORTS)
            for decorator in getattr(node, "decorator_list", ())
            for binder in self._binders[_root(decorator)]
        )


def as_last_resort(statement: ast.stmt) -> None:
    """Mark a statement as a last resort, as is `device = ...` in a `__main__` block."""
    setattr(statement, _LAST_RESORT, True)


def _parts(block: ast.stmt) -> Iterator[tuple[ast.AST, str]]:
    """Each node and attribute name under which the block keeps a list of statements."""
    for owner in [block, *getattr(block, "handlers", ())]:
        for field in ("body", "orelse", "finalbody"):
            if getattr(owner, field, None):
                yield owner, field


def _normalise(body: Iterable[ast.stmt]) -> list[ast.stmt]:
    """The body with ``import a, b`` split in two, so that a is imported even if b is missing.

    Blocks are changed in place. A ``__main__`` block also gets a condition that is always true,
    and is marked as a last resort.
    """
    result: list[ast.stmt] = []
    for node in body:
        if isinstance(node, _IMPORTS):
            for alias in node.names:
                single = copy.copy(node)
                single.names = [alias]
                result.append(single)
        else:
            if isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
                node.test = ast.copy_location(ast.Constant(True), node.test)
                as_last_resort(node)
            if isinstance(node, _BLOCKS):
                for owner, field in _parts(node):
                    setattr(owner, field, _normalise(getattr(owner, field)))
            result.append(node)
    return result


def _flatten(
    body: Iterable[ast.stmt], within: tuple[ast.stmt, ...]
) -> Iterator[tuple[ast.stmt, tuple[ast.stmt, ...]]]:
    """Yield each statement that is not a block, with the blocks around it."""
    for node in body:
        if isinstance(node, _BLOCKS):
            for owner, field in _parts(node):
                yield from _flatten(getattr(owner, field), (*within, node))
        else:
            yield node, within


def _pruned(body: Iterable[ast.stmt], wanted: set[int]) -> list[ast.stmt]:
    """The body with only the statements whose ids are ``wanted``, and the blocks around them."""
    result = []
    for node in body:
        if any(id(inner) in wanted for inner, _ in _flatten([node], ())):
            result.append(_pruned_block(node, wanted) if isinstance(node, _BLOCKS) else node)
    return result


def _pruned_block(block: ast.stmt, wanted: set[int]) -> ast.stmt:
    block = copy.copy(block)
    if isinstance(block, ast.Try):
        block.handlers = [copy.copy(handler) for handler in block.handlers]
    for owner, field in _parts(block):
        kept = _pruned(getattr(owner, field), wanted)
        setattr(owner, field, kept or [ast.copy_location(ast.Pass(), block)])
    return block


def _targets(node: ast.stmt) -> list[ast.expr]:
    if isinstance(node, ast.AugAssign | ast.AnnAssign):
        return [node.target] if node.value else []
    return node.targets if isinstance(node, ast.Assign) else []


def _bound(node: ast.stmt) -> list[str]:
    """The names that the statement binds."""
    if isinstance(node, _DEFINITIONS):
        return [node.name]
    if isinstance(node, _IMPORTS):
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    return [
        part.id
        for target in _targets(node)
        for part in ast.walk(target)
        if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)
    ]


def _changed(node: ast.stmt) -> list[str]:
    """The names whose objects it alters, as in `a.b = 1`, `a[k] = 1` or `a.update(b)`."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return [_root(node.value)] if isinstance(node.value.func, ast.Attribute) else []
    return [_root(t) for t in _targets(node) if isinstance(t, ast.Attribute | ast.Subscript)]


def _root(node: ast.AST | None) -> str:
    """The name at the start of an expression, as "a" for ``a.b[0].c()``. Empty if it has none."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _callee(value: ast.AST | None) -> str:
    """The last name of the called function, as "dict" for ``builtins.dict()``. Else empty."""
    return ast.unparse(value.func).rpartition(".")[2] if isinstance(value, ast.Call) else ""


def _makes_container(node: ast.stmt) -> bool:
    value = getattr(node, "value", None)
    return isinstance(value, _CONTAINERS) or _callee(value) in _CONTAINER_CALLS


def _is_definition_or_import(statement: _Statement) -> bool:
    return isinstance(statement.node, _DEFINITIONS + _IMPORTS)


def _binds_function_or_class(node: ast.stmt, name: str) -> bool:
    """Whether the statement binds ``name`` to a function or class, and not to a computed result.

    Besides a def, a class or an import, that may be an alias, a lambda, or a wrapper as in
    ``f = torch.compile(f)``.
    """
    value = getattr(node, "value", None)
    if isinstance(value, ast.Call):
        wraps = any(isinstance(given, ast.Name) and given.id == name for given in value.args)
        return wraps or _callee(value) == "partial"
    if isinstance(value, ast.Constant):  # As in `except ImportError: scatter = None`.
        return value.value is None
    return value is None or isinstance(value, ast.Name | ast.Attribute | ast.Lambda | ast.IfExp)


def _uses(statement: _Statement) -> Iterator[tuple[str, bool]]:
    """Yield each global name that the statement reads, and whether a function inside reads it."""
    # The statement is compiled within its blocks, since their conditions read names too.
    outermost = statement.within[0] if statement.within else statement.node
    [alone] = _pruned([outermost], {id(statement.node)})
    try:
        with warnings.catch_warnings(action="ignore"):
            waiting = [compile(ast.Module([alone], []), "", "exec", dont_inherit=True)]
    except (SyntaxError, RecursionError):  # Running it will say so.
        return
    while waiting:
        code = waiting.pop()
        waiting += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS"):
                yield instruction.argval, instruction.opname != "LOAD_NAME"
