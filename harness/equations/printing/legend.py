"""Writes the legend under an equation, which says what each symbol stands for in the model's code.

An entry is a symbol with a meaning, such as W with ``lin.weight  [4, 8]``, or h with
``from net.py:12``. A symbol's *referent* is what it stands for, which is most often a ``Term``: an
expression of the equation. A symbol such as W^(l) has several *members*, one referent for each
layer. A ``Box`` is a piece of typeset notation.
"""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from gnncheck.equations.printing import picks
from gnncheck.equations.printing.boxes import VALUE, Box, joined, words
from gnncheck.equations.printing.notation.functions import ModuleWeights, UnknownFunction
from gnncheck.equations.printing.notation.shared import Operator
from gnncheck.equations.printing.symbols import Symbols, first_of, members_of
from gnncheck.equations.printing.taps import TapWeights
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Term, walk

#: The legend lists no more numbers than this for one symbol.
_MOST_NUMBERS = 6


class Entry(NamedTuple):
    """One line of a legend."""

    symbol: Box
    meaning: str


class InputLabel(NamedTuple):
    """The letter for an argument of the model, and a few words on that argument."""

    letter: str
    meaning: str


class Labels(NamedTuple):
    """What the legend needs to know about the model.

    Attributes:
        shapes: the shape of each weight as the model stores it, by the weight's name.
        source_lines: the line of the model's code that computed each term.
    """

    inputs: Mapping[Term, InputLabel]
    shapes: Mapping[str, tuple[int, ...]]
    source_lines: Mapping[Term, str]


class _Meaning(NamedTuple):
    """Such as the name ``lin.weight`` with the detail ``[4, 8]``."""

    name: str
    detail: str = ""


def legend_of(
    hints: Mapping[Hashable, str],
    symbols: Symbols,
    labels: Labels,
    output_paths: Mapping[Hashable, str],
) -> list[Entry]:
    """Entries for the inputs and outputs, then for the weights, and then for the other lines.

    Args:
        hints: every referent, in the order of first use. Its hint is ``VALUE`` if it is an input or
            a line of the equation, and is otherwise the letter of a weight or function.
        output_paths: the path of each output that should be listed, by its referent.
    """
    inputs_and_outputs, weights = [], []
    symbols_by_source: dict[str, list[Box]] = {}
    for referent, hint in hints.items():
        symbol, term = symbols.of(referent), first_of(referent)
        if hint != VALUE:
            weights.append(Entry(symbol, _meaning_of_weights(referent, labels.shapes)))
        elif isinstance(term, t.Input):
            inputs_and_outputs.append(Entry(symbol, labels.inputs[term].meaning))
        elif isinstance(term, Term):
            terms = [each for each in members_of(referent) if isinstance(each, Term)]
            lines = [_source_of(each, labels.source_lines) for each in terms]
            if source := _merged([line for line in lines if line]):
                symbols_by_source.setdefault(source, []).append(symbol)
        if referent in output_paths:
            inputs_and_outputs.append(Entry(symbol, output_paths[referent]))
    computed = [
        Entry(joined(words(", "), boxes), f"from {source}")
        for source, boxes in symbols_by_source.items()
    ]
    return [*inputs_and_outputs, *_with_biases_beside(weights), *computed]


def _source_of(term: Term, source_lines: Mapping[Term, str]) -> str:
    """The line of code that computed the term, or else its deepest operand, and so on."""
    while term not in source_lines and term.operands:
        term = max(term.operands, key=lambda operand: operand.depth)
    return source_lines.get(term, "")


def _with_biases_beside(entries: list[Entry]) -> list[Entry]:
    """The entries, with each linear layer's bias moved onto the line of its weight."""
    result: list[Entry] = []
    weight_line_by_module: dict[str, int] = {}
    for entry in entries:
        weight_name = entry.meaning.partition("  ")[0]  # A meaning is like "lin.weight  [4, 8]".
        module, _, attribute = weight_name.rpartition(".")
        if attribute == "bias" and module in weight_line_by_module:
            line = weight_line_by_module.pop(module)
            both_symbols = joined(words(", "), [result[line].symbol, entry.symbol])
            result[line] = Entry(both_symbols, f"{result[line].meaning}, and its bias")
            continue
        if attribute == "weight":
            weight_line_by_module[module] = len(result)
        result.append(entry)
    return result


def _meaning_of_weights(referent: Hashable, shapes: Mapping[str, tuple[int, ...]]) -> str:
    """Which parameters or numbers a symbol stands for, in all layers together."""
    members = members_of(referent)
    coefficients = [f"{each:.4g}" for each in members if isinstance(each, float)]
    if len(coefficients) > _MOST_NUMBERS:
        coefficients = [*coefficients[: _MOST_NUMBERS - 1], "…", coefficients[-1]]
    if coefficients:
        return ", ".join(coefficients)
    meanings = [_meaning(each, shapes) for each in members]
    names = _merged([meaning.name for meaning in meanings])
    details = dict.fromkeys(meaning.detail for meaning in meanings)
    return f"{names}  {' then '.join(details)}".strip()


def _meaning(referent: Hashable, shapes: Mapping[str, tuple[int, ...]]) -> _Meaning:
    match referent:
        case t.Weight():
            return _Meaning(referent.name, str(list(shapes[referent.name])))
        case t.Pick(operands=[t.Weight() as weight]):  # A slice or a reordering of a weight.
            shape_text = str(list(referent.shape))
            if referent.size == weight.size:
                return _Meaning(f"{weight.name}, rearranged", shape_text)
            index = picks.slice_text(referent.positions.array, shapes[weight.name])
            return _Meaning(
                f"part of {weight.name}" if index is None else f"{weight.name}[{index}]", shape_text
            )
        case TapWeights():  # The weights H_k of a graph filter Σ_k H_k Sᵏ x.
            meanings = [_meaning(_as_stored(each), shapes) for each in referent.weights]
            return _Meaning(_merged([meaning.name for meaning in meanings]), meanings[0].detail)
        case Operator():  # The S of such a filter.
            return _Meaning("a linear operator on the graph, as defined above")
        case t.Constant():  # An array that the model's code makes.
            first_values = referent.values.array.ravel()[:_MOST_NUMBERS]
            listed = ", ".join(f"{each:.4g}" for each in first_values)
            return _Meaning(
                "a constant", f"[{listed}{', …' if referent.size > _MOST_NUMBERS else ''}]"
            )
        case ModuleWeights():  # Such as LayerNorm or GRU. Only the norms have a setting: their eps.
            eps = "".join(f"eps {each:g}" for each in referent.settings)
            return _Meaning(_module_of(referent.weights) or "with no weights", eps)
        case UnknownFunction():  # Code whose formula was not found.
            return _Meaning(f"NOT READ: {referent.term.cause}")
    # The only other referent of a weight or function is an MLP's formula.
    assert isinstance(referent, Term)
    return _meaning_of_mlp(referent)


def _meaning_of_mlp(formula: Term) -> _Meaning:
    """The MLP's module, and its widths as in ``4 → 16 → 8``."""
    linear_maps = [each for each in walk([formula]) if isinstance(each, t.Dot)]  # Each is W x.
    _, first_input = linear_maps[0].operands
    widths = [first_input.size, *(each.size for each in linear_maps)]
    matrices = [each.operands[0] for each in linear_maps]
    return _Meaning(_module_of(matrices), " → ".join(map(str, widths)))


def _as_stored(weight: Term) -> Term:
    """A whole weight without its transpose. A slice of a weight stays as it is."""
    is_whole = isinstance(weight, t.Pick) and weight.size == weight.operand.size
    return weight.operand if is_whole else weight


def _module_of(terms: Iterable[Term]) -> str:
    """The innermost submodule that holds all these weights, or else a list of their names."""
    names = [each.name for each in walk(terms) if isinstance(each, t.Weight)]
    module_paths = [name.split(".")[:-1] for name in names]
    common = []
    for at_this_depth in zip(*module_paths, strict=False):
        if len(set(at_this_depth)) > 1:
            break
        common.append(at_this_depth[0])
    return ".".join(common) or ", ".join(name.removesuffix(".weight") for name in names)


def _merged(names: Sequence[str]) -> str:
    """Write the names ``convs.0.lin`` to ``convs.4.lin`` as ``convs.{0…4}.lin``."""
    names = list(dict.fromkeys(names))
    # Text and numbers alternate: "convs.0.lin" gives ["convs.", "0", ".lin"].
    pieces = [re.split(r"(\d+)", each) for each in names]
    texts = {tuple(each[::2]) for each in pieces}
    if len(texts) > 1:
        return ", ".join(names)
    return "".join(map(_merged_piece, zip(*pieces, strict=True)))


def _merged_piece(values: Sequence[str]) -> str:
    """The one value if all are equal, or else the numbers as ``{0…4}`` or ``{0,2}``."""
    if len(set(values)) == 1:
        return values[0]
    steps = {int(after) - int(before) for before, after in pairwise(values)}
    is_range = len(values) > 2 and steps in ({1}, {-1})
    inside = f"{values[0]}…{values[-1]}" if is_range else ",".join(values)
    return "{" + inside + "}"
