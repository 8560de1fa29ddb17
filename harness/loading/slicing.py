"""Finds the top-level statements that a name depends on, without running any."""

import ast
import builtins
import copy
import dis
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_BLOCKS = (ast.If, ast.Try, ast.With, ast.For, ast.While)
_CONTAINERS = (ast.Dict, ast.List, ast.Set, ast.DictComp, ast.ListComp, ast.SetComp)
_LAST_RESORT = "is_last_resort"
_CONTAINER_CALLS = {"dict", "list", "set", "defaultdict", "OrderedDict"}


@dataclass(frozen=True, eq=False)
class _Step:
    """A statement that holds no others, with the blocks around it."""

    place: int
    node: ast.stmt
    within: tuple[ast.stmt, ...]


class Statements:
    """A module's body, from which the statements that a name needs are taken, each only once."""

    def __init__(self, body: Iterable[ast.stmt]) -> None:
        self._body = _with_single_imports(body)
        self._steps = [_Step(i, *found) for i, found in enumerate(_flatten(self._body, ()))]
        self._binders: dict[str, list[_Step]] = defaultdict(list)
        self._changers: dict[str, list[_Step]] = defaultdict(list)
        self._taken: set[_Step] = set()
        spares: dict[str, list[_Step]] = defaultdict(list)
        for step in self._steps:
            spare = any(hasattr(node, _LAST_RESORT) for node in [step.node, *step.within])
            # What a loop binds is the state of a training run, and no definition.
            if not any(isinstance(block, ast.For | ast.While) for block in step.within):
                binders = spares if spare else self._binders
                for name in _bound(step.node):
                    binders[name].append(step)
            if not spare:
                for name in _changed(step.node):
                    self._changers[name].append(step)
        for name, steps in spares.items():
            self._binders.setdefault(name, steps)
        self.lazy_annotations = any(
            getattr(step.node, "module", None) == "__future__"
            for step in self._binders["annotations"]
        )

    def binding(self, name: str) -> ast.stmt | None:
        """The statement that gives ``name`` its final value."""
        return next((step.node for step in self._bindings(name, len(self._steps))), None)

    def definitions(self, name: str) -> list[ast.stmt]:
        """Every function and class of this name."""
        return [step.node for step in self._binders[name] if isinstance(step.node, _DEFINITIONS)]

    def code_names(self) -> list[str]:
        """The names of what is defined or imported, and of constants, which run nothing."""
        return [
            name
            for step in self._steps
            if not step.within and not any(_callee(part) for part in _values(step.node))
            for name in _bound(step.node)
            if name != "*"
        ]

    @staticmethod
    def names_in(statement: ast.stmt) -> set[str]:
        """The names that a statement binds, at any depth of blocks."""
        return {name for node, _ in _flatten([statement], ()) for name in _bound(node)}

    def take(self, name: str) -> list[ast.stmt]:
        """What must still be run to define ``name``, in order. Blocks keep only those parts."""
        end = len(self._steps)
        waiting = [
            *self._binders["*"],
            *self._sources(name, end),
            *filter(self._sets_up, self._steps),
        ]
        fresh: set[int] = set()
        while waiting:
            step = waiting.pop()
            if step in self._taken:
                continue
            self._taken.add(step)
            fresh.add(id(step.node))
            for used, deferred in _uses(step):
                waiting += (earlier := self._sources(used, step.place))
                # Cells are run out of order, so what nothing above binds may come from below.
                if deferred or not earlier:
                    later = self._sources(used, end)
                    if hasattr(builtins, used) or any(
                        isinstance(s.node, _IMPORTS) for s in earlier
                    ):
                        # A later cell's `sum = 0` or `F = data.num_features` is not what it means.
                        later = [s for s in later if used not in _bound(s.node) or _is_code(s)]
                    waiting += later
        return _pruned(self._body, fresh)

    def _bindings(self, name: str, before: int) -> Iterator[_Step]:
        """The statements that may be the last to bind a name, latest first."""
        steps = [step for step in self._binders[name] if step.place < before]
        if any(map(_is_code, steps)):
            # A later cell's `readout = readout(x, batch)` does not take the function away.
            steps = [step for step in steps if _names_code(step.node, name)]
        settled = False
        for step in reversed(steps):
            # Both `import a.b` and `import a.c` are needed, and a late import may fail.
            if not settled or isinstance(step.node, ast.Import):
                yield step
            settled = settled or not (step.within or isinstance(step.node, _IMPORTS))

    def _sources(self, name: str, before: int) -> list[_Step]:
        steps = list(self._bindings(name, before))
        if not steps:
            return []
        container = any(_makes_container(step.node) for step in steps)
        return steps + [
            step
            for step in self._changers[name]
            if steps[-1].place < step.place < before
            and (container or not (step.within or isinstance(step.node, ast.Expr)))
        ]

    def _sets_up(self, step: _Step) -> bool:
        """Whether it extends the import path, or registers itself with one of the file's own."""
        if isinstance(step.node, ast.Expr) and isinstance(step.node.value, ast.Call):
            owner = getattr(step.node.value.func, "value", None)
            return getattr(owner, "attr", None) == "path" and _root(owner) == "sys"
        return any(
            not isinstance(binder.node, _IMPORTS)
            for decorator in getattr(step.node, "decorator_list", ())
            for binder in self._binders[_root(decorator)]
        )


def as_last_resort(statement: ast.stmt) -> None:
    """Let it count only for names that nothing else binds, as `device` in a `__main__` block."""
    setattr(statement, _LAST_RESORT, True)


def _parts(block: ast.stmt) -> Iterator[tuple[ast.AST, str]]:
    """Where a block keeps its lists of statements."""
    for owner in [block, *getattr(block, "handlers", ())]:
        yield from ((owner, f) for f in ("body", "orelse", "finalbody") if getattr(owner, f, None))


def _with_single_imports(body: Iterable[ast.stmt]) -> list[ast.stmt]:
    """Splits `import a, b`, so that a missing b does not cost a. Opens the `__main__` block."""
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
                    setattr(owner, field, _with_single_imports(getattr(owner, field)))
            result.append(node)
    return result


def _flatten(
    body: Iterable[ast.stmt], within: tuple[ast.stmt, ...]
) -> Iterator[tuple[ast.stmt, tuple[ast.stmt, ...]]]:
    for node in body:
        if isinstance(node, _BLOCKS):
            for owner, field in _parts(node):
                yield from _flatten(getattr(owner, field), (*within, node))
        else:
            yield node, within


def _pruned(body: Iterable[ast.stmt], wanted: set[int]) -> list[ast.stmt]:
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


def _values(node: ast.stmt) -> Iterable[ast.AST]:
    return ast.walk(node) if _targets(node) else ()


def _bound(node: ast.stmt) -> list[str]:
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
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _callee(value: ast.AST | None) -> str:
    return ast.unparse(value.func).rpartition(".")[2] if isinstance(value, ast.Call) else ""


def _makes_container(node: ast.stmt) -> bool:
    value = getattr(node, "value", None)
    return isinstance(value, _CONTAINERS) or _callee(value) in _CONTAINER_CALLS


def _is_code(step: _Step) -> bool:
    return isinstance(step.node, _DEFINITIONS + _IMPORTS)


def _names_code(node: ast.stmt, name: str) -> bool:
    """Whether it defines, imports, aliases or wraps code, and does not just keep a result."""
    value = getattr(node, "value", None)
    if isinstance(value, ast.Call):
        wraps = any(isinstance(given, ast.Name) and given.id == name for given in value.args)
        return wraps or _callee(value) == "partial"
    if isinstance(value, ast.Constant):  # As in `except ImportError: scatter = None`.
        return value.value is None
    return value is None or isinstance(value, ast.Name | ast.Attribute | ast.Lambda | ast.IfExp)


def _uses(step: _Step) -> Iterator[tuple[str, bool]]:
    """Each global name that it reads, and whether that happens later, inside a function."""
    (alone,) = _pruned(step.within[:1] or [step.node], {id(step.node)})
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
