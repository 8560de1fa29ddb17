"""Works out a model's equation, and puts it together with its legend and notes.

``verified_terms`` derives and tests the equation, as one *term*, or expression, for each output.
``laid_out`` typesets those terms. This file adds what depends on the model's spec: the letters of
the inputs, the meaning of N(i), and a note on the graphs that were tested. Node i receives a
message, and node j sends it.

An ``Unread`` term is an unknown function, which stands for code whose formula was not found.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gnncheck.equations.calls import Call
from gnncheck.equations.equation import Equation
from gnncheck.equations.known.lookup import known_as
from gnncheck.equations.output_terms import outputs_agree
from gnncheck.equations.printing.boxes import EMPTY, called, letter, name, scripts
from gnncheck.equations.printing.legend import Entry, InputLabel, Labels
from gnncheck.equations.printing.marking import marked
from gnncheck.equations.printing.sheet import Formula, laid_out
from gnncheck.equations.row_positions import edge_matrix_of, grouping_of
from gnncheck.equations.samples import GraphClass
from gnncheck.equations.tree.powers import with_operator_powers
from gnncheck.equations.tree.terms import Input, Reach, Scope, Unread, walk
from gnncheck.equations.verifying import Verified, verified_terms
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.value_kinds import Category, OneOf
from gnncheck.properties.engine.devices import one_thread, quietly
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reports.wording import counted
from gnncheck.torch_models.torch_model import TorchModel


def equation_of(model: TorchModel, seed: int = 0, *, use_catalogue: bool = True) -> Equation:
    """The model's verified equation. ``use_catalogue`` also looks for a known layer like it."""
    with quietly(seed, model.caller.device), one_thread():
        verified = verified_terms(model, seed)
        known = known_as(model, verified) if use_catalogue else None

    # Write a repeated aggregation, such as A (A (A x)), as a power S³ x of one operator. Like every
    # rewriting, this is kept only if the result still gives the model's outputs.
    call = verified.call
    outputs = with_operator_powers(verified.outputs, verified.source_lines)
    if not outputs_agree(call, outputs):
        outputs = dict(verified.outputs)

    labels = Labels(
        inputs={term: _label(term, field, call) for term, field in call.input_fields.items()},
        shapes={name: weight.shape for name, weight in call.weights.items()},
        source_lines=verified.source_lines,
    )
    typeset = laid_out(outputs, labels)
    unread = [each for each in walk(verified.outputs.values()) if isinstance(each, Unread)]
    return Equation(
        subject=model.binding.name,
        known_as=known,
        unread=[each.cause for each in unread],
        notes=[*typeset.conventions, *_notes(verified, unread)],
        _formulas=typeset.formulas,
        _legend=[*_node_set_entries(typeset.reaches, call), *typeset.legend],
    )


def equation_or_reason(model: TorchModel, seed: int = 0, *, use_catalogue: bool = True) -> Equation:
    """The equation, or one line on why there is none. An error here must not cost a report."""
    try:
        return equation_of(model, seed, use_catalogue=use_catalogue)
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        reason = f"(no equation, since describing it raised {type(error).__name__}: {first_line})"
        return Equation(
            subject=model.binding.name,
            known_as=None,
            unread=[reason],
            notes=[],
            _formulas=[Formula(EMPTY, EMPTY, reason)],
            _legend=[],
        )


def side_by_side(model: TorchModel) -> list[Equation]:
    """The equations of a model and of the one it is compared with, with differences marked.

    Empty if they do not differ.
    """
    other = model.other()
    assert isinstance(other, TorchModel)
    first, second = (equation_or_reason(each, use_catalogue=False) for each in (model, other))
    if _is_only_a_reason(first) or _is_only_a_reason(second):
        return [first, second]
    first_marked, second_marked = marked(first._formulas, second._formulas)
    if first_marked == first._formulas and second_marked == second._formulas:
        return []
    return [replace(first, _formulas=first_marked), replace(second, _formulas=second_marked)]


def _is_only_a_reason(equation: Equation) -> bool:
    """Whether ``equation_or_reason`` gave its reason. A real equation lists inputs in a legend."""
    return not equation._legend


def _label(term: Input, field: Field | None, call: Call) -> InputLabel:
    """The letter for an input, and its entry in the legend."""
    is_adjacency_or_laplacian = term.from_edges
    if is_adjacency_or_laplacian:
        if field is None:  # The matrix is no argument, so the spec has no field for it.
            return InputLabel("Â", f"the matrix {term.name} that the model holds")
        return InputLabel("Â", f"the input {term.name}: {field.describe()}")
    shape = f"  {list(term.shape)}" if term.shape else ""
    return InputLabel(_letter(term, field, call), f"the input {term.name}{shape}")


def _letter(term: Input, field: Field | None, call: Call) -> str:
    is_category = field is not None and isinstance(field.kind, Category | OneOf) and not term.shape
    if term.scope is Scope.PER_PAIR:
        if is_category:
            return "r"  # A relation.
        return "e" if term.shape else "w"  # Features, or a weight.
    if term.scope is Scope.PER_GRAPH:
        return "q"
    if field in call.spec.points and len(call.input_fields) > 1:
        return "p"  # Positions. If they are the only input, they are x.
    return "t" if is_category else "x"  # A node's type, or its features.


def _node_set_entries(reaches: Sequence[Reach], call: Call) -> Iterator[Entry]:
    """The legend's entries for the sets of nodes that the equation sums over, such as N(i).

    Each ``Reach`` names one such set: incoming neighbours, say, or all nodes of the graph.
    """
    incoming, outgoing = _incoming_and_outgoing(call)
    subscripts_and_meanings = {
        Reach.IN: ("", incoming),
        Reach.OUT: ("out", outgoing),
        Reach.EITHER: ("any", "linked to i either way"),
    }
    for reach in sorted(reaches, key=list(Reach).index):
        if reach in subscripts_and_meanings:
            subscript, meaning = subscripts_and_meanings[reach]
            symbol = scripts(letter("N"), name(subscript)) if subscript else letter("N")
            degree = f"d_i^{subscript}" if subscript else "d_i"
            yield Entry(
                called(symbol, letter("i")), f"the other nodes j {meaning}; {degree} counts them"
            )
        elif reach is Reach.GRAPH:
            grouping = grouping_of(call.spec)  # An input that sorts the nodes into groups.
            which = f"with one value of {grouping.name}" if grouping else "of the graph"
            yield Entry(letter("V"), f"the nodes {which}")
        elif reach is Reach.BATCH:
            yield Entry(letter("B"), "the nodes of all graphs in the batch")


def _incoming_and_outgoing(call: Call) -> tuple[str, str]:
    """Words for the incoming and the outgoing neighbours j of i, as the model is given them."""
    matrix = edge_matrix_of(call.spec)
    if not matrix:
        return "with an edge j → i", "with an edge i → j"
    in_row = f"with an entry {matrix.name}[i, j]"
    in_column = f"with an entry {matrix.name}[j, i]"
    # A matrix is indexed by (source, target), unless the spec transposes it. The receiver i is an
    # edge's target, unless the call reverses the edges.
    rows_are = "target" if matrix.axes == (1, 0) else "source"
    receiver_is = "source" if call.reverses_edges else "target"
    return (in_row, in_column) if rows_are == receiver_is else (in_column, in_row)


def _notes(verified: Verified, unread: list[Unread]) -> Iterator[str]:
    if unread:
        yield "UNREAD is a part that was not read: some function of its arguments and the graph G."
    if verified.checked:
        yield _what_was_checked(verified.checked, verified.call.spec.has_edges)
    yield from verified.caveats


def _what_was_checked(calls: Sequence[Sequence[Graph]], takes_edges: bool) -> str:
    """A sentence on the graphs that were in fact tried, since a domain may rule out some kinds."""
    graphs = [graph for call in calls for graph in call]
    sizes = sorted({graph.num_nodes for graph in graphs})
    nodes = f"{sizes[0]:,} to {sizes[-1]:,} nodes" if sizes[1:] else counted(sizes[0], "node")
    agreed = f"It agreed with the model in {counted(len(calls), 'other call')}"
    largest_batch = max(map(len, calls))
    batches = f", in batches of up to {largest_batch}" if largest_batch > 1 else ""

    with_edges = [graph for graph in graphs if graph.num_edges]
    if not takes_edges or not with_edges:
        return f"{agreed}, on inputs of {nodes}{batches}."
    degree = max(graph.degrees().max() for graph in with_edges)
    graph_class = GraphClass.shown_by(with_edges).describe()
    return f"{agreed}, on {graph_class}: {nodes}, degrees up to {degree:,}{batches}."
