"""Lays out a whole equation: its lines, the definitions of its MLPs, and its legend.

Lines are first drafted with *references* in place of symbols. Each has a *key*, which is what it
stands for, and a *role*: a weight's letter, or "value" for an input or a line. Repeated layers are
folded into a ``LayerLoop``, in which a ``LayerFamily`` of keys, one for each layer, shares one
symbol.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gnncheck.equations.printing.boxes import (
    EMPTY,
    SPACE,
    Box,
    called,
    counter,
    fenced,
    joined,
    letter,
    name,
    reference,
    references,
    row,
    scripts,
    with_numerals,
    with_references,
    words,
)
from gnncheck.equations.printing.folding import (
    FamilyMember,
    LayerFamily,
    LayerLoop,
    Line,
    folded,
    with_ellipses,
)
from gnncheck.equations.printing.naming import before_linear_map, named_terms
from gnncheck.equations.printing.notation import NodeLetters, Notation, Operator
from gnncheck.equations.printing.rendering import as_text
from gnncheck.equations.printing.symbols import (
    InputLabel,
    Symbols,
    first_of,
    line_letter,
    meaning_of,
    merged,
    weight_letter,
)
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Reach, Term, walk

#: The roles of a weight in a product: W for a matrix, and a for the vector of an inner product.
_MATRIX_HINTS = ("W", "a")


class Formula(NamedTuple):
    """One printed line. If its ``left`` is empty, the remark is the heading of a repeated block."""

    left: Box
    right: Box
    remark: str = ""
    is_repeated: bool = False


class Entry(NamedTuple):
    """One line of a legend."""

    symbol: Box
    meaning: str


@dataclass(frozen=True)
class Sheet:
    """An equation as it is printed. ``reaches`` are the kinds of neighbourhood that it names."""

    formulas: Sequence[Formula]
    legend: Sequence[Entry]
    conventions: Sequence[str]
    reaches: Sequence[Reach]


class Labels(NamedTuple):
    """What the legend needs to know: each input's label, weight's shape and term's line of code."""

    inputs: Mapping[Term, InputLabel]
    shapes: Mapping[str, tuple[int, ...]]
    source_lines: Mapping[Term, str]


class _Output(NamedTuple):
    """The key of an output that needs an extra line, such as y = h."""

    path: str


def laid_out(outputs: Mapping[str, Term], labels: Labels) -> Sheet:
    """Cut the outputs' terms into lines, fold repeated layers, and then choose the symbols."""
    roots = list(outputs.values())
    named = named_terms(roots)
    notation = Notation(roots, named)
    items = folded(
        [Line(term, notation.line(term)) for term in named if not isinstance(term, t.Input)]
    )
    members = _members(items)
    for place, item in enumerate(items):
        if isinstance(item, Line):
            items[place] = item._replace(box=with_ellipses(with_numerals(item.box), members))

    # An output that is a line of its own is called y. Any other needs one more line.
    with_own_line = {item.term for item in items if isinstance(item, Line)} - members.keys()
    output_lines: dict[Term, str] = {}
    for path, term in outputs.items():
        if term in with_own_line:
            output_lines.setdefault(term, path)
    drafts = list(_drafts(items, members))
    drafts += [
        _output_draft(path, term)
        for path, term in outputs.items()
        if output_lines.get(term) != path
    ]
    drafts += [_operator_draft(*each) for each in notation.operators.items()]

    hints = _hints(drafts, members)
    states = _states(roots)
    states |= {
        first_of(each) for item in items if isinstance(item, LayerLoop) for each in item.starts
    }
    letters = {
        referent: _letter(referent, hint, labels, output_lines, states)
        for referent, hint in hints.items()
    }
    symbols = Symbols(letters, members)

    def resolved(box: Box) -> Box:
        return with_references(box, lambda each: symbols.box(each.referent, each.parts[0]))

    formulas = [
        each._replace(left=resolved(each.left), right=resolved(each.right)) for each in drafts
    ]
    formulas += _definitions(notation, hints, symbols)
    paths: dict[Hashable, str] = {_Output(path): path for path in outputs}
    paths.update(output_lines.items())
    legend = _legend(hints, symbols, labels, paths if len(outputs) > 1 else {})
    return Sheet(formulas, legend, list(notation.conventions), list(notation.reaches))


def _members(items: Sequence[Line | LayerLoop]) -> dict[Hashable, FamilyMember]:
    """The family and layer of each key in a block. What the first layer takes is layer 0."""
    members: dict[Hashable, FamilyMember] = {}
    blocks = [item for item in items if isinstance(item, LayerLoop)]
    for block in blocks:
        for family in block.families:
            for place, referent in enumerate(family.members, 1):
                members.setdefault(referent, FamilyMember(family, str(place)))
    for block in blocks:
        for family, start in block.starts.items():
            if not isinstance(start, t.Input):
                members.setdefault(start, FamilyMember(family, "0"))
    return members


def _drafts(
    items: Sequence[Line | LayerLoop], members: Mapping[Hashable, FamilyMember]
) -> Iterator[Formula]:
    """The lines, with references still in place of symbols."""

    def left(referent: Hashable, term: Hashable) -> Box:
        assert isinstance(term, Term)
        return reference("value", referent, NodeLetters().subscript(term.scope))

    for item in items:
        if isinstance(item, Line):
            yield Formula(left(item.term, item.term), item.box, _remark(item.term))
            continue
        for family, start in item.starts.items():
            if members.get(start) != FamilyMember(family, "0"):
                yield Formula(left(FamilyMember(family, "0"), start), left(start, start))
        yield Formula(EMPTY, EMPTY, f"for l = 1, …, {item.count}:".replace("…, 2:", "2:"))
        for family, box in item.lines:
            term = first_of(family)
            yield Formula(
                left(FamilyMember(family, "l"), term), box, _remark(term), is_repeated=True
            )


def _output_draft(path: str, term: Term) -> Formula:
    """The extra line that sets an output equal to its term."""
    index = NodeLetters().subscript(term.scope)
    return Formula(reference("value", _Output(path), index), reference("value", term, index))


def _operator_draft(operator: Operator, hint: str) -> Formula:
    applied = fenced(row(reference(hint, operator), SPACE, letter("z")))
    return Formula(scripts(applied, letter("i")), operator.definition)


def _hints(
    drafts: Sequence[Formula], members: Mapping[Hashable, FamilyMember]
) -> dict[Hashable, str]:
    """The role of each key, in the order of first use. A family stands for all its members."""
    hints: dict[Hashable, str] = {}
    for draft in drafts:
        for each in (*references(draft.left), *references(draft.right)):
            referent = members.get(each.referent, each.referent)
            hints.setdefault(
                referent.family if isinstance(referent, FamilyMember) else referent, each.text
            )
    return hints


def _remark(term: Hashable) -> str:
    if isinstance(term, t.Softmax) and term.size > 1:
        return f"{term.size} of them, side by side"
    return ""


def _states(roots: list[Term]) -> set[Hashable]:
    """The terms that have been through a layer, and that neighbours or a readout then take."""
    takers = [each for each in walk(roots) if isinstance(each, t.AtEnd | t.OperatorPower | t.Pool)]
    return {before_linear_map(each.operand) for each in takers if each.operand.mixes_nodes}


def _letter(
    referent: Hashable,
    hint: str,
    labels: Labels,
    outputs: Mapping[Term, str],
    states: set[Hashable],
) -> str:
    """The letter for a key, which may be a weight, an output, an input or another line."""
    term = first_of(referent)
    if hint != "value":
        return weight_letter(hint, referent)
    if isinstance(referent, _Output) or referent in outputs:
        return "y"
    assert isinstance(term, Term)
    if term in labels.inputs:
        return labels.inputs[term].letter
    return line_letter(term, term in states)


def _definitions(
    notation: Notation, hints: Mapping[Hashable, str], symbols: Symbols
) -> Iterator[Formula]:
    """One line for each form of MLP, with U for its matrices and c for its other weights."""
    for box, hint in notation.definitions.items():
        first, *others = [
            _symbol_of(referent, symbols) for referent, each in hints.items() if each == hint
        ]
        remark = f"{', '.join(map(as_text, others))} alike" if others else ""
        yield Formula(called(first, letter("z")), _numbered_inwards(box), remark)


def _numbered_inwards(box: Box) -> Box:
    """Number an MLP's weights from its first layer on, as in U2 ReLU(U1 z + c1) + c2."""
    hints = [each.text for each in references(box)]
    matrices = sum(hint in _MATRIX_HINTS for hint in hints)
    seen: Counter[str] = Counter()

    def generic(each: Box) -> Box:
        is_named_layer = len(each.text) > 1  # Such as LayerNorm. A weight's role is one letter.
        if is_named_layer:
            return name(each.text)
        is_matrix = each.text in _MATRIX_HINTS
        symbol = "U" if is_matrix else "c"
        seen[symbol] += 1
        # From left to right, the matrices count down and the other weights count up.
        number = matrices + 1 - seen[symbol] if is_matrix else seen[symbol]
        return scripts(letter(symbol), counter(number))

    return with_references(box, generic)


def _symbol_of(referent: Hashable, symbols: Symbols) -> Box:
    return symbols.box(
        FamilyMember(referent, "l") if isinstance(referent, LayerFamily) else referent
    )


def _legend(
    hints: Mapping[Hashable, str], symbols: Symbols, labels: Labels, paths: Mapping[Hashable, str]
) -> list[Entry]:
    """The inputs and the outputs in ``paths``, then the weights, then each line's source code."""
    inputs, weights = [], []
    by_source: dict[str, list[Box]] = {}
    for referent, hint in hints.items():
        symbol, term = _symbol_of(referent, symbols), first_of(referent)
        if hint != "value":
            weights.append(Entry(symbol, meaning_of(referent, labels.shapes)))
        elif isinstance(term, t.Input):
            inputs.append(Entry(symbol, labels.inputs[term].meaning))
        elif isinstance(term, Term):
            terms = referent.members if isinstance(referent, LayerFamily) else (referent,)
            lines = [
                _source_of(each, labels.source_lines) for each in terms if isinstance(each, Term)
            ]
            if source := merged([each for each in lines if each]):
                by_source.setdefault(source, []).append(symbol)
        if referent in paths:
            inputs.append(Entry(symbol, paths[referent]))
    made = [
        Entry(joined(words(", "), each), f"from {source}") for source, each in by_source.items()
    ]
    return [*inputs, *_with_biases_beside(weights), *made]


def _source_of(term: Term, source_lines: Mapping[Term, str]) -> str:
    """The line of code that computed the term, or else its deepest operand, and so on."""
    while term not in source_lines and term.operands:
        term = max(term.operands, key=lambda each: each.depth)
    return source_lines.get(term, "")


def _with_biases_beside(entries: list[Entry]) -> list[Entry]:
    """The entries, with each linear layer's bias moved onto the line of its weight."""
    joined_entries: list[Entry] = []
    places: dict[str, int] = {}
    for entry in entries:
        weight_name = entry.meaning.partition("  ")[0]  # A meaning reads "lin.weight  [4, 8]".
        module, _, rest = weight_name.rpartition(".")
        if rest == "bias" and module in places:
            place = places.pop(module)
            symbol, meaning = joined_entries[place]
            joined_entries[place] = Entry(
                joined(words(", "), [symbol, entry.symbol]), f"{meaning}, and its bias"
            )
            continue
        if rest == "weight":
            places[module] = len(joined_entries)
        joined_entries.append(entry)
    return joined_entries
