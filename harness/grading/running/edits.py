"""Lists the small edits of a student's function that would undo a common slip.

An *edit* replaces one stretch of the function's text. The list is made from that text alone, and
knows nothing of the solution. Likelier edits come first.
"""

import ast
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from gnncheck.grading.running.added_steps import ON_ARGUMENTS, ON_VALUES, PREFIX

#: Any name or string in one of these rows may have been written for another in that row.
_ALIKE = [
    row.split()
    for row in (
        "sum mean max min amax amin",
        "add mean max",
        "scatter_add scatter_mean scatter_max scatter_sum",
        "global_add_pool global_mean_pool global_max_pool",
        "relu leaky_relu elu sigmoid tanh",
        "ReLU LeakyReLU ELU Sigmoid Tanh",
        "softmax log_softmax",
        "sqrt rsqrt square",
        "std var",
        "log log2 log10 exp",
        "degree in_degree out_degree",
        "neighbors successors predecessors",
        "argmax argmin",
        "any all",
        "zeros ones",
        "zeros_like ones_like",
        "triu tril",
        "floor ceil round",
        "set sorted list",
        "frozenset sorted",
        "union intersection",
        "append extend",
        "source_to_target target_to_source",
        "number_of_nodes number_of_edges",
        "nodes edges",
        "inv pinv",
    )
]
_OTHER_OPERATORS: dict[type, list[str]] = {
    ast.Add: ["-", "*"],
    ast.Sub: ["+"],
    ast.Mult: ["@", "/", "+"],
    ast.MatMult: ["*"],
    ast.Div: ["*", "//"],
    ast.FloorDiv: ["/"],
    ast.Pow: ["*"],
    ast.BitAnd: ["|"],
    ast.BitOr: ["&"],
    ast.Lt: ["<=", ">"],
    ast.LtE: ["<", ">="],
    ast.Gt: [">=", "<"],
    ast.GtE: [">", "<="],
    ast.Eq: ["!="],
    ast.NotEq: ["=="],
    ast.In: ["not in"],
    ast.NotIn: ["in"],
}
_COMMON_FLOATS = (0.2, 0.5, 1.0)
_MOST_OTHER_NAMES = 8


class Edit(NamedTuple):
    """Puts ``new`` in place of the bytes from ``start`` to ``end`` of the text."""

    start: int
    end: int
    new: str

    def applied_to(self, text: bytes) -> bytes:
        return text[: self.start] + self.new.encode() + text[self.end :]


class Editor:
    """Makes the edits of one function, which is a node in the tree of ``text``."""

    def __init__(self, text: bytes, function: ast.FunctionDef) -> None:
        self._text = text
        self._function = function
        self._line_starts = [0]
        for line in text.splitlines(keepends=True):
            self._line_starts.append(self._line_starts[-1] + len(line))
        self._nodes = [node for statement in function.body for node in ast.walk(statement)]
        self._parameters = [each.arg for each in function.args.args if each.arg != "self"]

    def by_likelihood(self) -> list[list[Edit]]:
        """The edits of each kind. A constructor's values are no arrays, so it has fewer kinds."""
        is_constructor = self._function.name == "__init__"
        kinds = [self._alike_names, self._constants, self._operators, self._arguments]
        if not is_constructor:
            kinds += [
                self._exchanges,
                self._products,
                self._steps_left_out,
                self._statements,
                self._steps_added,
            ]
            kinds += [self._other_variables, self._terms_added]
        return [[edit for node in self._nodes for edit in kind(node)] for kind in kinds]

    def _alike_names(self, node: ast.AST) -> Iterator[Edit]:
        match node:
            case ast.Attribute(attr=name) | ast.Call(func=ast.Name(id=name)):
                _, end = self._span(node.func if isinstance(node, ast.Call) else node)
                yield from (Edit(end - len(name), end, other) for other in _alike(name))
            case ast.Constant(value=str(name)):
                yield from self._replacements(node, *map(repr, _alike(name)))

    def _constants(self, node: ast.AST) -> Iterator[Edit]:
        match node:
            case ast.Constant(value=bool(value)):
                yield from self._replacements(node, str(not value))
            case ast.Constant(value=int(value)):
                others = [value - 1, value + 1, *([0.5] if value == 1 else [])]
                yield from self._replacements(node, *map(str, others))
            case ast.Constant(value=float(value)):
                others = [-value, *(each for each in _COMMON_FLOATS if each != value)]
                yield from self._replacements(node, *map(str, others))
            case ast.UnaryOp(op=ast.USub() | ast.Not() | ast.Invert(), operand=operand):
                yield from self._replacements(node, self._code(operand))

    def _operators(self, node: ast.AST) -> Iterator[Edit]:
        match node:
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                first, second = self._operand(left), self._operand(right)
                others = _OTHER_OPERATORS.get(type(op), [])
                yield from self._replacements(node, *(f"{first} {o} {second}" for o in others))
            case ast.For() | ast.While():
                yield from self._moved_out_of(node)
            case ast.If(test) | ast.IfExp(test):
                yield from self._replacements(test, f"not {self._operand(test)}")
            case ast.BoolOp(op, values):
                other = " or " if isinstance(op, ast.And) else " and "
                yield from self._replacements(node, other.join(map(self._operand, values)))
            case ast.AugAssign(target, _, value):
                name, code = self._code(target), self._code(value)
                yield from self._replacements(
                    node, *(f"{name} {o}= {code}" for o in ("", "+", "-"))
                )
            case ast.Assign([ast.Name() | ast.Subscript() as target], value):
                yield from self._replacements(node, f"{self._code(target)} += {self._code(value)}")

    def _moved_out_of(self, loop: ast.For | ast.While) -> Iterator[Edit]:
        """The last statement of a loop is indented too far."""
        last = loop.body[-1]
        if len(loop.body) > 1 and last.lineno == last.end_lineno:
            start, end = self._span(last)
            yield Edit(start - (last.col_offset - loop.col_offset), end, self._code(last))

    def _products(self, node: ast.AST) -> Iterator[Edit]:
        """A whole chain of products is taken entry by entry, where matrices are meant."""
        match node:
            case ast.BinOp(ast.BinOp(first, ast.Mult(), second), ast.Mult(), third):
                factors = map(self._operand, (first, second, third))
                yield from self._replacements(node, " @ ".join(factors))

    def _arguments(self, node: ast.AST) -> Iterator[Edit]:
        """Leaves a keyword at its default, or gives a last argument that is often forgotten."""
        if not isinstance(node, ast.Call):
            return
        function = self._code(node.func)
        given = [self._code(each) for each in (*node.args, *node.keywords)]
        lists = [given[:place] + given[place + 1 :] for place in range(len(node.args), len(given))]
        name = function.rpartition(".")[2]
        if name in ("sum", "mean"):
            lists += [[*given, extra] for extra in ("0", "1", "keepdims=True")]
        if name == "pop":
            lists.append([] if given else ["0"])
        if name in ("leaky_relu", "LeakyReLU"):
            lists.append([*given, "0.2"])
        yield from self._replacements(node, *(f"{function}({', '.join(each)})" for each in lists))

    def _exchanges(self, node: ast.AST) -> Iterator[Edit]:
        """Two things in the other order, as in ``source, target`` or ``a @ b``."""
        match node:
            case ast.Tuple([first, second]) | ast.Call(args=[first, second, *_]):
                yield self._exchanged(first, second)
            case ast.BinOp(first, ast.Sub() | ast.Div() | ast.MatMult(), second):
                yield self._exchanged(first, second)

    def _steps_left_out(self, node: ast.AST) -> Iterator[Edit]:
        match node:
            case ast.BinOp(left, _, right):
                yield from self._replacements(node, self._operand(left), self._operand(right))
            case ast.BoolOp(_, values):
                yield from self._replacements(node, *map(self._operand, values))
            case ast.Attribute(value, "T"):
                yield from self._replacements(node, self._operand(value))
            case ast.Call(function, arguments):
                yield from self._replacements(node, *map(self._operand, arguments[:1]))
                if isinstance(function, ast.Attribute):
                    yield from self._replacements(node, self._operand(function.value))

    def _statements(self, node: ast.AST) -> Iterator[Edit]:
        """Drops a statement, or exchanges it with the next."""
        if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr | ast.Break | ast.Continue):
            yield from self._replacements(node, "pass")
        blocks = [getattr(node, "body", None)]
        if node is self._nodes[0]:
            blocks.append(self._function.body)
        for block in blocks:
            if isinstance(block, list):
                for first, second in pairwise(block):
                    if isinstance(first, ast.Assign) and isinstance(second, ast.Assign):
                        yield self._exchanged(first, second)

    def _steps_added(self, node: ast.AST) -> Iterator[Edit]:
        if node is self._nodes[0]:
            yield from self._steps_on_arguments()
        match node:
            case ast.Assign(value=value) | ast.Return(value=ast.expr() as value):
                parts = value.elts if isinstance(value, ast.Tuple) else [value]
            case ast.Call(args=[ast.Call() | ast.BinOp() as value, *_]):
                parts = [value]
            case ast.BinOp(_, ast.MatMult(), ast.Call() | ast.BinOp() as value):
                parts = [value]
            case _:
                return
        for part in parts:
            if isinstance(part, ast.Name):
                yield from self._replacements(part, f"{part.id}.copy()", f"{part.id}.clone()")
            code, operand = self._code(part), self._operand(part)
            calls = [f"{PREFIX}{step}({code})" for step in ON_VALUES]
            sums = [f"{operand} {step}" for step in ("+ 1", "- 1", "* 2", "/ 2")]
            yield from self._replacements(part, *calls, f"-{operand}", *sums)

    def _steps_on_arguments(self) -> Iterator[Edit]:
        """A new first statement, which changes an argument."""
        has_docstring = ast.get_docstring(self._function) is not None
        for first in self._function.body[has_docstring:][:1]:
            start, _ = self._span(first)
            line_break = "\n" + " " * first.col_offset
            for name in self._parameters:
                for step in ON_ARGUMENTS:
                    yield Edit(start, start, f"{name} = {PREFIX}{step}({name}){line_break}")

    def _other_variables(self, node: ast.AST) -> Iterator[Edit]:
        match node:
            case ast.Name(name, ast.Load()) if name in (known := self._variables_before(node)):
                others = [other for other in known if other != name]
                yield from self._replacements(node, *others[:_MOST_OTHER_NAMES])
            case ast.Attribute(ast.Name("self"), name, ast.Load()):
                # Those that it does not use here are unknown, but are often numbered like it.
                others = sorted({*self._own_attributes(), *_numbered_like(name)} - {name})
                yield from self._replacements(node, *(f"self.{each}" for each in others))

    def _terms_added(self, node: ast.AST) -> Iterator[Edit]:
        """A term or a divisor that was worked out, and then forgotten."""
        match node:
            case ast.BinOp(_, ast.Add() | ast.Sub(), term):
                for name in self._variables_before(term)[:_MOST_OTHER_NAMES]:
                    scaled = (f"{self._operand(term)} {sign} {name}" for sign in "*/")
                    yield from self._replacements(term, *scaled)
            case ast.Assign(value=value) | ast.Return(value=ast.expr() as value):
                if isinstance(value, ast.Tuple):
                    return
                operand = self._operand(value)
                for name in self._variables_before(value)[:_MOST_OTHER_NAMES]:
                    steps = f"+ {name}", f"* {name}", f"/ {name}", f"/ len({name})"
                    yield from self._replacements(value, *(f"{operand} {each}" for each in steps))

    def _variables_before(self, use: ast.expr) -> list[str]:
        """The variables that are set by this line, the latest first, and then the parameters."""
        names = [node for node in self._nodes if isinstance(node, ast.Name)]
        stored = [name for name in names if isinstance(name.ctx, ast.Store)]
        earlier = [name for name in stored if name.lineno <= use.lineno]
        earlier.sort(key=lambda name: -name.lineno)
        return list(dict.fromkeys([*(name.id for name in earlier), *self._parameters]))

    def _own_attributes(self) -> Iterator[str]:
        for node in self._nodes:
            match node:
                case ast.Attribute(ast.Name("self"), name):
                    yield name

    def _span(self, node: ast.AST) -> tuple[int, int]:
        assert isinstance(node, ast.expr | ast.stmt | ast.keyword)
        assert node.end_lineno is not None
        assert node.end_col_offset is not None
        start = self._line_starts[node.lineno - 1] + node.col_offset
        return start, self._line_starts[node.end_lineno - 1] + node.end_col_offset

    def _code(self, node: ast.AST) -> str:
        start, end = self._span(node)
        return self._text[start:end].decode()

    def _operand(self, node: ast.expr) -> str:
        """Its code, in brackets unless it binds tighter than any operator."""
        is_tight = isinstance(
            node, ast.Name | ast.Constant | ast.Call | ast.Attribute | ast.Subscript
        )
        return self._code(node) if is_tight else f"({self._code(node)})"

    def _replacements(self, node: ast.AST, *codes: str) -> Iterator[Edit]:
        return (Edit(*self._span(node), code) for code in codes)

    def _exchanged(self, first: ast.AST, second: ast.AST) -> Edit:
        (start, middle), (later, end) = self._span(first), self._span(second)
        between = self._text[middle:later].decode()
        return Edit(start, end, self._code(second) + between + self._code(first))


def _alike(name: str) -> list[str]:
    others = (other for row in _ALIKE if name in row for other in row if other != name)
    return list(dict.fromkeys(others))


def _numbered_like(name: str) -> list[str]:
    """``fc1`` and ``fc3`` for ``fc2``, and ``lin_r`` for ``lin_l``."""
    stem, last = name[:-1], name[-1]
    if last.isdigit():
        return [f"{stem}{number}" for number in (int(last) - 1, int(last) + 1) if number >= 0]
    return [stem + "r"] if name.endswith("_l") else [stem + "l"] if name.endswith("_r") else []
