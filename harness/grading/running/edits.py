"""Lists the small edits of a student's function that would undo a common slip.

An *edit* replaces one stretch of the function's text. The list is made from that text alone, and
knows nothing of the solution. Likelier edits come first.

Each edit also puts into words the *slip* that it would undo. Those words say what is wrong with the
student's code, and never what belongs in its place.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise, product
from textwrap import shorten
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
#: The values that are tried in place of any float.
_COMMON_FLOATS = (0.2, 0.5, 1.0)
#: At most this many other variables are tried in one place.
_MOST_OTHER_NAMES = 8
#: For functions by name, a last argument that is often forgotten.
_FORGOTTEN_ARGUMENTS = {
    "sum": ["0", "1", "keepdims=True"],
    "mean": ["0", "1", "keepdims=True"],
    "pop": ["0"],
    "leaky_relu": ["0.2"],
    "LeakyReLU": ["0.2"],
}
#: PyG gives ``message`` the receiver's rows for a parameter `x_i`, and the sender's for `x_j`.
_OTHER_END = {"_i": "_j", "_j": "_i"}
_KINDS_OF_TERM = {"+": "a further term", "*": "a factor", "/": "a divisor"}
#: Longer code is cut short where a slip quotes it.
_MOST_QUOTED = 60


class Edit(NamedTuple):
    """Puts ``new`` in place of the bytes from ``start`` to ``end`` of the text.

    Attributes:
        slip: what is wrong if this edit puts the work right, as "`row` is the wrong variable".
        is_exchange: whether it only puts two things in the other order.
        renames_parameter: whether it changes the function's signature, and its body to match.
    """

    start: int
    end: int
    new: str
    slip: str
    is_exchange: bool = False
    renames_parameter: bool = False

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
        kinds = [self._alike_names, self._constants, self._operators, self._flow, self._arguments]
        if self._function.name != "__init__":
            kinds += [
                self._other_ends,
                self._exchanges,
                self._products,
                self._steps_left_out,
                self._statements,
                self._steps_added,
                self._other_variables,
                self._terms_added,
            ]
        return [[edit for node in self._nodes for edit in kind(node)] for kind in kinds]

    def _alike_names(self, node: ast.AST) -> Iterator[Edit]:
        """Replaces a name or a string with the others of its row in ``_ALIKE``."""
        match node:
            case ast.Attribute(attr=name) | ast.Call(func=ast.Name(id=name)):
                _, end = self._span(node.func if isinstance(node, ast.Call) else node)
                for other in _alike(name):
                    yield Edit(end - len(name), end, other, f"`{name}` is the wrong operation")
            case ast.Constant(value=str(name)):
                slip = f"{self._quoted(node)} is the wrong setting"
                yield from self._replacements(node, map(repr, _alike(name)), slip)

    def _constants(self, node: ast.AST) -> Iterator[Edit]:
        """Replaces a constant with nearby or common ones, or drops a negation."""
        others: list[object]
        match node:
            case ast.Constant(value=bool(value)):
                others = [not value]
            case ast.Constant(value=int(1)):
                others = [0, 2, 0.5, -1]
            case ast.Constant(value=int(value)):
                others = [value - 1, value + 1]
            case ast.Constant(value=float(value)):
                others = [-value, *(each for each in _COMMON_FLOATS if each != value)]
            case ast.UnaryOp(op=ast.USub() | ast.Not() | ast.Invert(), operand=operand):
                others = [self._code(operand)]
            case _:
                return
        slip = f"{self._quoted(node)} is the wrong value"
        yield from self._replacements(node, map(str, others), slip)

    def _operators(self, node: ast.AST) -> Iterator[Edit]:
        match node:
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                first, second = self._operand(left), self._operand(right)
                codes = [f"{first} {sign} {second}" for sign in _OTHER_OPERATORS.get(type(op), [])]
            case ast.BoolOp(op, values):
                other = " or " if isinstance(op, ast.And) else " and "
                codes = [other.join(map(self._operand, values))]
            case ast.AugAssign(target, _, value):
                name, code = self._code(target), self._code(value)
                codes = [f"{name} {sign} {code}" for sign in ("=", "+=", "-=")]
            case _:
                return
        yield from self._replacements(node, codes, f"{self._quoted(node)} has the wrong operator")

    def _flow(self, node: ast.AST) -> Iterator[Edit]:
        """Turns a condition round, ends a loop a line sooner, or turns ``=`` into ``+=``."""
        match node:
            case ast.If(test) | ast.IfExp(test):
                slip = f"the condition {self._quoted(test)} is wrong"
                yield from self._replacements(test, [f"not {self._operand(test)}"], slip)
            case ast.For(body=[_, *_, last]) | ast.While(body=[_, *_, last]):
                start, end = self._span(last)
                further_indent = last.col_offset - node.col_offset
                slip = "the statement is inside the loop, and belongs after it"
                if last.lineno == last.end_lineno:
                    yield Edit(start - further_indent, end, self._code(last), slip)
            case ast.Assign([ast.Name() | ast.Subscript() as target], value):
                code = f"{self._code(target)} += {self._code(value)}"
                slip = f"the earlier value of {self._quoted(target)} is lost"
                yield from self._replacements(node, [code], slip)

    def _products(self, node: ast.AST) -> Iterator[Edit]:
        """Turns ``a * b * c`` into ``a @ b @ c``."""
        match node:
            case ast.BinOp(ast.BinOp(first, ast.Mult(), second), ast.Mult(), third):
                code = " @ ".join(map(self._operand, (first, second, third)))
                yield from self._replacements(node, [code], "`*` multiplies entry by entry")

    def _arguments(self, node: ast.AST) -> Iterator[Edit]:
        """Leaves a keyword at its default, or gives a last argument that is often forgotten."""
        if not isinstance(node, ast.Call):
            return
        function = self._code(node.func)
        name = function.rpartition(".")[2]
        arguments = [*node.args, *node.keywords]
        for keyword in node.keywords:
            rest = ", ".join(self._code(each) for each in arguments if each is not keyword)
            slip = f"the argument {self._quoted(keyword)} is wrong"
            yield from self._replacements(node, [f"{function}({rest})"], slip)
        for forgotten in _FORGOTTEN_ARGUMENTS.get(name, []):
            longer = ", ".join([*map(self._code, arguments), forgotten])
            slip = f"`{name}` lacks an argument, and its default is wrong here"
            yield from self._replacements(node, [f"{function}({longer})"], slip)

    def _other_ends(self, node: ast.AST) -> Iterator[Edit]:
        """Renames a parameter such as ``x_i`` to ``x_j`` throughout the function."""
        if node is not self._nodes[0]:  # Once for the whole function.
            return
        start, end = self._span(self._function)
        for name in self._parameters:
            stem, suffix = name[:-2], name[-2:]
            if suffix in _OTHER_END:
                code = re.sub(rf"\b{name}\b", stem + _OTHER_END[suffix], self._code(self._function))
                slip = f"`{name}` is taken from the wrong end of each edge"
                yield Edit(start, end, code, slip, renames_parameter=True)

    def _exchanges(self, node: ast.AST) -> Iterator[Edit]:
        """Two things in the other order, as in ``source, target`` or ``a @ b``."""
        match node:
            case ast.Tuple([first, second]) | ast.Call(args=[first, second, *_]):
                yield self._exchanged(first, second)
            case ast.BinOp(first, ast.Sub() | ast.Div() | ast.MatMult(), second):
                yield self._exchanged(first, second)

    def _steps_left_out(self, node: ast.AST) -> Iterator[Edit]:
        """Keeps one operand of an expression, and drops what is done to it."""
        match node:
            case ast.BinOp(left, _, right) | ast.BoolOp(_, [left, right]):
                for kept, dropped in (left, right), (right, left):
                    slip = f"the step with {self._quoted(dropped)} is one too many"
                    yield from self._replacements(node, [self._operand(kept)], slip)
            case ast.Attribute(value, "T"):
                yield from self._replacements(node, [self._operand(value)], "`.T` is one too many")
            case ast.Call(function, arguments):
                operands = arguments[:1]
                name = self._code(function)
                if isinstance(function, ast.Attribute):  # Perhaps a method, as in `x.relu()`.
                    operands.append(function.value)
                    name = function.attr
                slip = f"the step `{name}` is one too many"
                yield from self._replacements(node, map(self._operand, operands), slip)

    def _statements(self, node: ast.AST) -> Iterator[Edit]:
        """Drops a statement, or exchanges it with the next."""
        if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr | ast.Break | ast.Continue):
            yield from self._replacements(node, ["pass"], "the statement is one too many")
        blocks = [getattr(node, "body", None)]
        if node is self._nodes[0]:  # The function is not among the nodes, so its body comes here.
            blocks.append(self._function.body)
        for block in blocks:
            if isinstance(block, list):
                for first, second in pairwise(block):
                    if isinstance(first, ast.Assign) and isinstance(second, ast.Assign):
                        yield self._exchanged(first, second)

    def _steps_added(self, node: ast.AST) -> Iterator[Edit]:
        """Adds a step to an argument, or to a value that is assigned, returned or passed on."""
        if node is self._nodes[0]:  # Once for the whole function.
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
            yield from self._steps_on(part)

    def _steps_on(self, value: ast.expr) -> Iterator[Edit]:
        """Copies the value, applies a function to it, negates it, shifts it or scales it."""
        code, operand, quoted = self._code(value), self._operand(value), self._quoted(value)
        if isinstance(value, ast.Name):
            copies = [f"{code}.copy()", f"{code}.clone()"]
            yield from self._replacements(value, copies, f"{quoted} is shared, and not copied")
        for name, step in ON_VALUES.items():
            yield from self._replacements(
                value, [f"{PREFIX}{name}({code})"], f"{quoted} {step.lack}"
            )
        yield from self._replacements(value, [f"-{operand}"], f"{quoted} has the wrong sign")
        offsets = [f"{operand} + 1", f"{operand} - 1"]
        factors = [f"{operand} * 2", f"{operand} / 2"]
        yield from self._replacements(value, offsets, f"{quoted} is off by one")
        yield from self._replacements(value, factors, f"{quoted} is off by a constant factor")

    def _steps_on_arguments(self) -> Iterator[Edit]:
        """A new first statement, which changes an argument."""
        statements = self._function.body
        if ast.get_docstring(self._function) is not None:
            statements = statements[1:]
        if not statements:
            return
        start, _ = self._span(statements[0])
        line_break = "\n" + " " * statements[0].col_offset
        for parameter in self._parameters:
            for name, step in ON_ARGUMENTS.items():
                code = f"{parameter} = {PREFIX}{name}({parameter}){line_break}"
                yield Edit(start, start, code, f"the argument `{parameter}` {step.lack}")

    def _other_variables(self, node: ast.AST) -> Iterator[Edit]:
        """Reads another variable, or another attribute of ``self``, in place of this one."""
        match node:
            case ast.Name(name, ast.Load()) if name in (known := self._variables_before(node)):
                others = [other for other in known if other != name][:_MOST_OTHER_NAMES]
            case ast.Attribute(ast.Name("self"), name, ast.Load()):
                # Only this function's attributes are known. Others are guessed from the name.
                attributes = {*_own_attributes(self._nodes), *_numbered_like(name)} - {name}
                others = [f"self.{each}" for each in sorted(attributes)]
            case _:
                return
        yield from self._replacements(node, others, f"{self._quoted(node)} is the wrong variable")

    def _terms_added(self, node: ast.AST) -> Iterator[Edit]:
        """Adds, multiplies by or divides by a variable that was worked out, and then forgotten."""
        match node:
            case ast.Assign(value=ast.Tuple()) | ast.Return(value=ast.Tuple()):
                return
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                values, steps = [right, left], ["* {}", "/ {}", "* (1 - {})"]
            case ast.Assign(value=value) | ast.Return(value=ast.expr() as value):
                values, steps = [value], ["+ {}", "* {}", "/ {}", "/ len({})"]
            case _:
                return
        attributes = [f"self.{name}" for name in dict.fromkeys(_own_attributes(ast.walk(node)))]
        names = attributes + self._variables_before(values[0])
        for value, name, step in product(values, names[:_MOST_OTHER_NAMES], steps):
            code = f"{self._operand(value)} {step.format(name)}"
            slip = f"{self._quoted(value)} lacks {_KINDS_OF_TERM[step[0]]}"
            yield from self._replacements(value, [code], slip)

    def _variables_before(self, use: ast.expr) -> list[str]:
        """The variables assigned up to this line, the latest first, and then the parameters."""
        names = [node for node in self._nodes if isinstance(node, ast.Name)]
        stored = [name for name in names if isinstance(name.ctx, ast.Store)]
        earlier = [name for name in stored if name.lineno <= use.lineno]
        earlier.sort(key=lambda name: -name.lineno)
        return list(dict.fromkeys([*(name.id for name in earlier), *self._parameters]))

    def _span(self, node: ast.AST) -> tuple[int, int]:
        """Where the node starts and ends, in bytes from the start of the text."""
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

    def _quoted(self, node: ast.AST) -> str:
        return f"`{shorten(self._code(node), _MOST_QUOTED, placeholder=' ...')}`"

    def _replacements(self, node: ast.AST, codes: Iterable[str], slip: str) -> Iterator[Edit]:
        return (Edit(*self._span(node), code, slip) for code in codes)

    def _exchanged(self, first: ast.AST, second: ast.AST) -> Edit:
        (start, middle), (later, end) = self._span(first), self._span(second)
        between = self._text[middle:later].decode()
        slip = f"{self._quoted(first)} and {self._quoted(second)} are in the wrong order"
        code = self._code(second) + between + self._code(first)
        return Edit(start, end, code, slip, is_exchange=True)


def _own_attributes(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name("self"), name):
                yield name


def _alike(name: str) -> list[str]:
    others = (other for row in _ALIKE if name in row for other in row if other != name)
    return list(dict.fromkeys(others))


def _numbered_like(name: str) -> list[str]:
    """``fc1`` and ``fc3`` for ``fc2``, and ``lin_r`` for ``lin_l``."""
    stem, last = name[:-1], name[-1]
    if last.isdigit():
        return [f"{stem}{number}" for number in (int(last) - 1, int(last) + 1) if number >= 0]
    if name.endswith("_l"):
        return [stem + "r"]
    if name.endswith("_r"):
        return [stem + "l"]
    return []
