"""Translates a recorded call of a model into one term for each of its outputs.

A *term* is an expression in the model's equation, such as W x_j. Node i receives a message, and
node j sends it. The ``Translator`` follows the torch operations on the call's *tape*, and keeps
what it learns of each tensor in a ``TensorStore``:

- ``store.codes`` has the *codes* of each tensor whose term is known: one integer for each entry,
  which says which entry of which term that is, and at which nodes.
- ``store.untranslated`` has an ``Untranslated`` note, which says what went into a tensor, and why
  the tensor has no term. A tensor may have both a note and codes, and then the codes come first.

This file first gives the inputs and weights their codes, then runs the translator, and last turns
the codes of the outputs into terms. An output whose term is not found gets an ``Unread`` term,
which is printed as an unknown function. If not even the output's rows are known, the output is
*wholly unread*, and the equation claims nothing about it.

The ``key`` of a note or of an unread term is any label by which the same tensor is found again in
another call of the model. For an output, that is its path.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from gnncheck.equations.calls import Call
from gnncheck.equations.row_positions import SCOPE_OF_LEVEL
from gnncheck.equations.translating.aligning import term_of_each_row
from gnncheck.equations.translating.codes import NO_NODE, CodedArray, RowNodes
from gnncheck.equations.translating.tape import RULE_ERRORS, Untranslatable
from gnncheck.equations.translating.tensor_store import TensorStore, Untranslated
from gnncheck.equations.translating.translator import Corrections, Translator
from gnncheck.equations.tree import graph_algebra
from gnncheck.equations.tree.terms import Scope, Term, Unread, Weight


class TranslatedCall(NamedTuple):
    """The term of each output by its path, and the translator with all else that it found."""

    outputs: dict[str, Term]
    translator: Translator


class _WholeOutput(NamedTuple):
    """The key that marks an ``Unread`` term as standing for a wholly unread output."""

    path: str


def translate_call(call: Call, corrections: Corrections) -> TranslatedCall:
    """Translate the call anew, with the ``corrections`` that other calls have shown it to need."""
    call.reset_context()
    translator = Translator(call.context, corrections)
    store = translator.store
    _add_inputs_and_weights(call, store)
    if call.tape.is_complete:  # A tape is cut short if, say, the call has too many operations.
        translator.translate(call.tape)
    outputs = {path: _output_term(call, store, path) for path in call.output_paths}
    return TranslatedCall(outputs, translator)


def _add_inputs_and_weights(call: Call, store: TensorStore) -> None:
    numbering = call.context.numbering
    # An argument that gets no codes below, such as ``edge_index``, describes the graph. What is
    # computed from it alone, such as a degree, may be recognised from its values.
    for tensor in call.arguments.values():
        store.untranslated[tensor] = Untranslated(
            terms=(), key="argument", cause="the graph", may_guess_from_values=True
        )
    for each in call.inputs:
        store.codes[each.tensor] = each.codes(numbering)

    for name, tensor in call.weights.items():
        is_one_learnt_number = tensor.array.size == 1 and name in call.learnt
        if tensor.array.size > 1 or is_one_learnt_number:  # Any other is printed as a number.
            shape = tuple(size for size in tensor.shape if size > 1)
            term = Weight(operands=(), shape=shape, scope=Scope.CONSTANT, name=name)
            store.codes.setdefault(tensor, numbering.codes(term, tensor.shape, NO_NODE, NO_NODE))


def _output_term(call: Call, store: TensorStore, path: str) -> Term:
    """The term that gives this output in the spec's order of rows, or else an unread term."""
    output, rows = call.outputs[path], call.output_rows(path)
    was_seen_in_torch = output in store.codes or output in store.untranslated
    if not was_seen_in_torch:
        return wholly_unread(call, path, cause="code outside torch")
    # Nothing on an incomplete tape was translated, so no row was followed to the output.
    if rows is None or not call.tape.is_complete:
        return wholly_unread(call, path, cause="the rows of the output")

    # `rows.positions` is [rows, *features], and has the flat index of each entry of each row.
    values = output.array.ravel()[rows.positions]
    i, j, scope = rows.nodes
    with suppress(Untranslatable, *RULE_ERRORS):  # Then the output is left unread, below.
        codes = store.codes_of_output(output).ravel()[rows.positions]
        row_term = term_of_each_row(call.context, CodedArray(codes, values))
        for term in _orientations(row_term, scope):
            # Scopes are ordered: per graph < per node < per pair. So a per-node output may be a
            # per-graph term, but not a per-pair term.
            if term.scope <= scope and call.gives(path, term):
                return term

    column_shape = (-1, *[1] * (values.ndim - 1))  # [rows, 1, ...], to broadcast against `values`.
    row_nodes = RowNodes(i.reshape(column_shape), j.reshape(column_shape), scope)
    return store.unread_term(_untranslated_output(call, store, path), values, row_nodes).term


def _orientations(term: Term, scope: Scope) -> list[Term]:
    """If an output's rows are pairs of nodes, either node may be the term's i. So give both."""
    if scope is not Scope.PER_PAIR:
        return [term]
    # A row for a pair may hold a per-node term, as the output ``x[source]`` does. That term x must
    # become x_i or x_j. ``at_end`` leaves alone a term that is per pair already.
    term = graph_algebra.at_end(term, "i")
    return [term, graph_algebra.swapped(term)]


def _untranslated_output(call: Call, store: TensorStore, path: str) -> Untranslated:
    """For an output whose term was not found: the terms that went into it, and the cause."""
    output, all_inputs = call.outputs[path], tuple(call.input_fields)
    note = store.untranslated.get(output)
    if note is None:  # The output has codes, but they gave no term that fits its rows.
        return Untranslated(
            terms=all_inputs, key=path, cause="the order of its rows", may_guess_from_values=False
        )
    # Codes that gave no fitting term cannot be trusted to say what went into the output either.
    has_wrong_codes = output in store.codes
    terms = all_inputs if has_wrong_codes else tuple(store.terms_in(output))
    return note._replace(terms=terms, key=path, may_guess_from_values=False)


def wholly_unread(call: Call, path: str, cause: str) -> Term:
    """One unread term for this whole output, as an unknown function of all the inputs."""
    return Unread(
        operands=tuple(call.input_fields),
        shape=(),
        scope=SCOPE_OF_LEVEL.get(call.spec.outputs[path].rows, Scope.PER_GRAPH),
        key=_WholeOutput(path),
        cause=cause,
        # A field for one type of node or edge gets no term, so it is missing from the operands.
        has_hidden_inputs=any(field.type is not None for field in call.spec.fields),
    )


def is_wholly_unread(term: Term) -> bool:
    return isinstance(term, Unread) and isinstance(term.key, _WholeOutput)


def outputs_agree(call: Call, outputs: Mapping[str, Term], extra_tolerance: float = 0.0) -> bool:
    """Whether each term gives the call's output at its path. A wholly unread term always does."""
    return all(
        is_wholly_unread(term) or call.gives(path, term, extra_tolerance)
        for path, term in outputs.items()
    )
