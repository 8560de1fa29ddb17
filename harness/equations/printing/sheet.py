"""Lays out a whole equation: its lines, the definitions of its MLPs, and its legend.

The equation comes as one *term*, an expression such as W x_j, for each output of the model. Each
line is typeset as a ``Box``. Symbols such as W1 and W2 can be numbered only once all lines are
known. So the lines are first *drafted* with a *reference* in place of each symbol. A reference has
a *referent*, which is the weight or term that it stands for, and a *hint* at its letter. The hint
is "W" for a matrix, say, and ``VALUE`` for an input or for another line.

Repeated layers are folded into a ``LayerLoop``, such as "for l = 1, …, 3: h^(l) = W^(l) h^(l−1)".
There, the three weights are one ``LayerFamily``, and each is a ``FamilyMember``. ``first_of`` gives
a family's first member, and returns any other referent as it is. A coefficient such as 0.5 is also
drafted as a reference, since in a loop it may become c^(l).
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gnncheck.equations.printing.boxes import (
    EMPTY,
    SPACE,
    VALUE,
    Box,
    called,
    counter,
    fenced,
    letter,
    name,
    reference,
    references,
    row,
    scripts,
    with_numerals,
    with_references,
)
from gnncheck.equations.printing.ellipses import with_ellipses
from gnncheck.equations.printing.folding import FamilyMember, LayerLoop, Line, folded
from gnncheck.equations.printing.legend import Entry, Labels, legend_of
from gnncheck.equations.printing.naming import before_linear_map, named_terms
from gnncheck.equations.printing.notation.shared import Operator
from gnncheck.equations.printing.notation.typeset import NodeLetters
from gnncheck.equations.printing.notation.typesetter import Typesetter
from gnncheck.equations.printing.rendering import as_text
from gnncheck.equations.printing.symbols import Symbols, first_of, line_letter, weight_letter
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Reach, Term, walk

#: The hints of a weight in a linear map: W for a matrix, and a for the vector of an inner product.
_MATRIX_HINTS = ("W", "a")

#: The family and layer of each referent that belongs to a family.
_Members = dict[Hashable, FamilyMember]


class Formula(NamedTuple):
    """One printed line. If its ``left`` is empty, the remark is the heading of a loop."""

    left: Box
    right: Box
    remark: str = ""
    is_repeated: bool = False


@dataclass(frozen=True)
class Sheet:
    """An equation as it is printed.

    Attributes:
        conventions: sentences on what the notation leaves unsaid.
        reaches: the sets of nodes that the formulas name, such as the incoming neighbours N(i).
    """

    formulas: Sequence[Formula]
    legend: Sequence[Entry]
    conventions: Sequence[str]
    reaches: Sequence[Reach]


class _Output(NamedTuple):
    """The referent of an output that needs an extra line, such as y = h^(3)."""

    path: str


def laid_out(outputs: Mapping[str, Term], labels: Labels) -> Sheet:
    """Typeset the term of each output, which is given by its path."""
    # Cut the terms into lines, and fold the lines that repeat.
    roots = list(outputs.values())
    named = named_terms(roots)
    typesetter = Typesetter(roots, named)
    items = folded(
        [Line(term, typesetter.line(term)) for term in named if not isinstance(term, t.Input)]
    )
    loops = [item for item in items if isinstance(item, LayerLoop)]
    members = _family_members(loops)
    items = [_shortened(item, members) if isinstance(item, Line) else item for item in items]

    # Draft every formula.
    output_paths = _output_referents(outputs, items, members)
    drafts = list(_line_drafts(items, members))
    for referent, path in output_paths.items():
        if isinstance(referent, _Output):
            drafts.append(Formula(_value(referent, outputs[path]), _value(outputs[path])))
    drafts += [_operator_draft(*each) for each in typesetter.operator_hints.items()]

    # Choose the symbols, and fill them in.
    hints = _hints(drafts, members)
    hidden_states = _hidden_states(roots, loops)
    letters = {}
    for referent, hint in hints.items():
        is_output = hint == VALUE and referent in output_paths
        letters[referent] = "y" if is_output else _letter(referent, hint, labels, hidden_states)
    symbols = Symbols(letters, members)
    formulas = [
        draft._replace(left=symbols.filled_into(draft.left), right=symbols.filled_into(draft.right))
        for draft in drafts
    ]
    formulas += _mlp_definitions(typesetter.mlp_hints, hints, symbols)

    # The legend lists the outputs only if there are several to tell apart.
    legend = legend_of(hints, symbols, labels, output_paths if len(outputs) > 1 else {})
    return Sheet(formulas, legend, list(typesetter.conventions), list(typesetter.reaches))


def _family_members(loops: Sequence[LayerLoop]) -> _Members:
    """The family and layer of each referent in a loop. What the first layer is given is layer 0."""
    members: _Members = {}
    for loop in loops:
        for family in loop.families:
            for layer, referent in enumerate(family.members, 1):
                members.setdefault(referent, FamilyMember(family, str(layer)))
    for loop in loops:
        for family, initial_value in loop.initial_values.items():
            if not isinstance(initial_value, t.Input):  # An input keeps its own letter.
                members.setdefault(initial_value, FamilyMember(family, "0"))
    return members


def _shortened(line: Line, members: _Members) -> Line:
    """A line outside the loops, with "…" in any long sum over layers. May add to ``members``."""
    # Outside a loop, each coefficient is simply written out.
    return line._replace(box=with_ellipses(with_numerals(line.box), members))


def _output_referents(
    outputs: Mapping[str, Term], items: Sequence[Line | LayerLoop], members: _Members
) -> dict[Hashable, str]:
    """The path of each output, by the referent that is printed as y.

    That referent is the output's term, if the term has a line and no other symbol. Otherwise it is
    an ``_Output``.
    """
    free_lines = {item.term for item in items if isinstance(item, Line)} - members.keys()
    paths: dict[Hashable, str] = {}
    for path, term in outputs.items():
        can_be_called_y = term in free_lines and term not in paths  # Two outputs may be equal.
        paths[term if can_be_called_y else _Output(path)] = path
    return paths


def _value(referent: Hashable, like: Hashable = None) -> Box:
    """A reference with the subscript that its term needs: i, ij or none.

    If the referent is not itself a term, the subscript is that of the term ``like``.
    """
    term = referent if like is None else like
    assert isinstance(term, Term)
    return reference(VALUE, referent, NodeLetters().subscript(term.scope))


def _line_drafts(items: Sequence[Line | LayerLoop], members: _Members) -> Iterator[Formula]:
    for item in items:
        if isinstance(item, Line):
            yield Formula(_value(item.term), item.box, _remark(item.term))
        else:
            yield from _loop_drafts(item, members)


def _loop_drafts(loop: LayerLoop, members: _Members) -> Iterator[Formula]:
    for family, initial_value in loop.initial_values.items():
        # Usually an earlier line is simply printed as h^(0). But an input, or a result of another
        # loop, has its own symbol, and needs a line such as h^(0) = x.
        layer_zero = FamilyMember(family, "0")
        if members.get(initial_value) != layer_zero:
            yield Formula(_value(layer_zero, like=initial_value), _value(initial_value))
    heading = "for l = 1, 2:" if loop.count == 2 else f"for l = 1, …, {loop.count}:"
    yield Formula(EMPTY, EMPTY, heading)
    for family, right_side in loop.lines:
        term = first_of(family)
        left_side = _value(FamilyMember(family, "l"), like=term)
        yield Formula(left_side, right_side, _remark(term), is_repeated=True)


def _operator_draft(operator: Operator, hint: str) -> Formula:
    """The line (S z)_i = …, which defines a linear operator S that is applied as Sᵏ x."""
    applied = fenced(row(reference(hint, operator), SPACE, letter("z")))
    return Formula(scripts(applied, letter("i")), operator.definition)


def _remark(term: Hashable) -> str:
    """For attention with several heads, how many there are."""
    if isinstance(term, t.Softmax) and term.size > 1:
        return f"{term.size} of them, side by side"
    return ""


def _hints(drafts: Sequence[Formula], members: _Members) -> dict[Hashable, str]:
    """The hint of each referent, in the order of first use. A family stands for all its members."""
    hints: dict[Hashable, str] = {}
    for draft in drafts:
        for each in (*references(draft.left), *references(draft.right)):
            referent = members.get(each.referent, each.referent)
            if isinstance(referent, FamilyMember):
                referent = referent.family
            hints.setdefault(referent, each.hint)
    return hints


def _hidden_states(roots: list[Term], loops: Sequence[LayerLoop]) -> set[Hashable]:
    """The terms to print as h: what one layer hands to the next layer, or to a pooling."""
    states: set[Hashable] = set()
    for term in walk(roots):
        # These terms pass their operand to other nodes: h_i or h_j, Sᵏ h, and Σ_i h_i.
        passes_on = isinstance(term, t.AtEnd | t.OperatorPower | t.Pool)
        if passes_on and term.operand.mixes_nodes:  # The operand has been through a layer.
            states.add(before_linear_map(term.operand))
    for loop in loops:  # A family with an initial value is handed from layer to layer.
        states.update(first_of(family) for family in loop.initial_values)
    return states


def _letter(referent: Hashable, hint: str, labels: Labels, hidden_states: set[Hashable]) -> str:
    """The letter for a weight, an input, or a line that is no output."""
    if hint != VALUE:
        return weight_letter(hint, referent)
    term = first_of(referent)
    assert isinstance(term, Term)
    if term in labels.inputs:
        return labels.inputs[term].letter
    return line_letter(term, term in hidden_states)


def _mlp_definitions(
    mlp_hints: Mapping[Box, str], hints: Mapping[Hashable, str], symbols: Symbols
) -> Iterator[Formula]:
    """One line MLP(z) = … for each distinct formula. MLPs with the same formula share a hint."""
    for formula, mlp_hint in mlp_hints.items():
        first, *others = [
            symbols.of(referent) for referent, hint in hints.items() if hint == mlp_hint
        ]
        remark = f"{', '.join(map(as_text, others))} alike" if others else ""
        yield Formula(called(first, letter("z")), _with_numbered_weights(formula), remark)


def _with_numbered_weights(mlp_formula: Box) -> Box:
    """Number an MLP's weights from its first layer on, as in U2 ReLU(U1 z + c1) + c2."""
    matrix_count = sum(each.hint in _MATRIX_HINTS for each in references(mlp_formula))
    seen: Counter[str] = Counter()

    def symbol_for(weight: Box) -> Box:
        is_module = len(weight.hint) > 1  # Such as LayerNorm. A weight's hint is one letter.
        if is_module:
            return name(weight.hint)
        is_matrix = weight.hint in _MATRIX_HINTS
        text = "U" if is_matrix else "c"
        seen[text] += 1
        # The last layer's matrix is written first, but its bias is written last. So from left to
        # right, the matrices count down and the other weights count up.
        number = matrix_count + 1 - seen[text] if is_matrix else seen[text]
        return scripts(letter(text), counter(number))

    return with_references(mlp_formula, symbol_for)
