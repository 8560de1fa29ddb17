"""Goes through a recorded call, and reads each operation by its rule.

A rule only proposes. Its term is evaluated, and stands only if it gives the numbers that the
operation gave. Otherwise the result is left unread.

A ``Step`` is a recorded operation, and a ``Held`` a recorded tensor. A tensor that has been read
has *codes*, which say what term each entry holds (see ``cells``). Any other is *opaque*. *Data* is
whatever depends on features or weights, and not on the edges alone.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np

from gnncheck.equations.reading import combining, layers, loops, moves, pointwise
from gnncheck.equations.reading.aligning import Placed, align
from gnncheck.equations.reading.cells import NO_NODE, Cells, entries_of, nodes_of, rows_of
from gnncheck.equations.reading.context import Context
from gnncheck.equations.reading.loops import Addend
from gnncheck.equations.reading.numbers import NumberKey, keyed_arguments
from gnncheck.equations.reading.operands import Operands
from gnncheck.equations.reading.tape import MISFITS, Held, Step, Tape, Unreadable
from gnncheck.equations.tree.terms import Constant, Scope, Term, Weight, walk
from gnncheck.instruments.recorder import ASSEMBLE
from gnncheck.reference.graphs.graph import Array

Rule = Callable[[Operands, Step], list[Cells]]

_PRODUCTS = ("mm", "bmm", "mv", "dot", "addmm", "addmv", "baddbmm", "sparse_addmm", "sparse_mm")
_SCATTERS = ("scatter_add", "scatter_reduce", "scatter", "index_add", "index_reduce", "index_put")
_SPARSE = ("sparse_coo_tensor_with_dims_and_tensors", "sparse_compressed_tensor")
RULES: dict[str, Rule] = {
    **dict.fromkeys(moves.MOVES, moves.move),
    **dict.fromkeys(("cat", "stack"), moves.join),
    **dict.fromkeys(_SPARSE, moves.sparse_matrix),
    **dict.fromkeys(_PRODUCTS, combining.matrix_product),
    **dict.fromkeys(_SCATTERS, combining.scatter),
    **dict.fromkeys(combining.KINDS.keys() - {"add"}, combining.reduction),
    **dict.fromkeys(("var", "std", "var_mean", "std_mean"), combining.variance),
    **dict.fromkeys(("softmax", "safe_softmax", "log_softmax"), combining.softmax),
    **dict.fromkeys(("linalg_vector_norm", "norm"), combining.norm),
    **dict.fromkeys(("gru_cell", "lstm_cell", "gru", "lstm"), layers.recurrent_cell),
    ASSEMBLE: moves.assemble,
    "copy": moves.copy,
    "gather": combining.gather,
    "constant_pad_nd": moves.pad,
    "diag_embed": moves.diagonal_matrix,
    "index_copy": moves.overwrite,
    "values": moves.sparse_values,
    "convolution": combining.convolution,
    "batch_norm": layers.batch_norm,
    "native_layer_norm": layers.layer_norm,
    "normalize": layers.normalize,
    "cumsum": layers.cumsum,
    "linalg_cross": layers.cross,
}
#: The operations by which whole tensors leave torch, and all by which values do.
_WHOLE_EXITS = {"numpy", "tolist", "array"}
_EXITS = {*_WHOLE_EXITS, "local_scalar_dense", "equal", "allclose"}
#: With a mask, these keep no trace of it: the result is some of the entries, or their places.
_SELECTIONS = {"index", "index_put", "masked_select", "nonzero"}
_REARRANGING = {*moves.MOVES, "cat", "stack", "copy", "values", ASSEMBLE}


@dataclass
class Corrections:
    """What other calls have shown to be wrong with a first reading.

    Attributes:
        distrusted: the keys of steps to leave unread.
        stand_ins: the term for each number that is not what it first seemed.
    """

    distrusted: set[Hashable] = field(default_factory=set)
    stand_ins: dict[NumberKey, Term] = field(default_factory=dict)


class Reader:
    """Reads one call.

    Attributes:
        readings: for each step that computes, its term and the nodes i and j of its rows.
        sources: the line that first computed each term.
        exits: the lines at which a number that depends on features or weights went into Python.
        follows_values: with other features or weights, the same graph might take other steps.
        works_in_python: whole tensors left torch, for work whose cost is not seen.
        numbers: the term that each number from Python was read as.
        settings: the other floats that steps were given, such as the slope of an activation.
        tables: the term of each array that was taken for a constant.
    """

    def __init__(self, context: Context, corrections: Corrections) -> None:
        self.context = context
        self.operands = Operands(context)
        self.readings: dict[Hashable, tuple[Term, Array, Array]] = {}
        self.sources: dict[Term, str] = {}
        self.exits: dict[str, None] = {}
        self.follows_values = self.works_in_python = False
        self.numbers: dict[NumberKey, Term] = {}
        self.settings: dict[NumberKey, float] = {}
        self.tables: dict[NumberKey, Term] = {}
        self._corrections = corrections
        self._inputs: set[Held] = set()
        #: The addends so far of each total that a loop builds up, by the bytes of its value.
        self._totals: dict[Hashable, list[Addend]] = {}

    def read(self, tape: Tape) -> None:
        self.context.note_edge_lists(_index_vectors(tape))
        # A held adjacency is an input, though it is renumbered by steps of the call.
        self._inputs = {
            held for held in self.operands.codes if rows_of(self.operands.codes[held]).any()
        }
        for step in tape.steps:
            self._offer_stand_ins(step)
            self._read_step(step)
            self._note_numbers(step)
        self.operands.stand_ins = {}

    def _offer_stand_ins(self, step: Step) -> None:
        """Tell the operands which of this step's numbers have a corrected term."""
        stand_ins = self._corrections.stand_ins
        arguments = keyed_arguments(step) if stand_ins else {}
        self.operands.stand_ins = {
            each: stand_ins[key] for key, each in arguments.items() if key in stand_ins
        }

    def _note_numbers(self, step: Step) -> None:
        """Add the step's numbers to ``numbers``, ``settings`` and ``tables``, to be watched."""
        read, idle = self.operands.numbers, self.context.idle_bounds
        was_read = any(each in self.operands.codes for each in step.outputs)
        for key, argument in keyed_arguments(step).items():
            if not isinstance(argument, Held | int | float):
                continue
            # A tensor keeps its codes for later steps, even if this one was not read.
            if argument in read and (was_read or isinstance(argument, Held)):
                if read[argument] not in idle:
                    self.numbers[key] = read[argument]
            elif was_read and isinstance(argument, float):
                self.settings[key] = argument
            elif was_read and isinstance(argument, Held):
                match self.operands.terms_in(argument):
                    case [Constant() as table]:
                        self.tables[key] = table
        read.clear()
        idle.clear()

    def _read_step(self, step: Step) -> None:
        """Give the step's results their codes, or record them as opaque."""
        operands = self.operands
        for place, held in enumerate(step.inputs):
            if held not in operands.codes and held not in operands.opaque:
                operands.note_outsider(held, (step.key, "input", place), step.source)
        step.inputs = _inputs_whose_values_matter(step)
        meets_data = operands.meets_data = any(map(operands.is_data, step.inputs))

        self.works_in_python |= step.name in _WHOLE_EXITS
        if step.name in _EXITS and meets_data:
            self._note_exit(step)
        if step.name in _SELECTIONS and not self._is_masked_write(step):
            self._note_branch(step, [each for each in step.inputs if self._selects(each, step)])
        if not step.outputs or step.outputs[0] in self._inputs:
            return
        if step.key in self._corrections.distrusted:
            operands.give_up(step, may_guess=False)
            return
        is_random = "nondeterministic_seeded" in str(getattr(step.function, "tags", ""))
        try:
            results = self._results(step)
        except (Unreadable, *MISFITS):
            operands.give_up(step, may_guess=not (meets_data or is_random))
            return

        read = list(zip(step.outputs, results, strict=False))
        is_right = all(self._gives(cells, held) for held, cells in read)
        # Every result is first recorded as opaque. Codes, where it gets them, take precedence.
        operands.give_up(step, may_guess=not meets_data, is_wrong=not is_right)
        if is_right:
            for held, cells in read:
                operands.codes[held] = cells.codes.reshape(held.shape)
            self._note(step)

    def _note_exit(self, step: Step) -> None:
        """Record that data left torch here. It may come back, or decide a branch."""
        for held in step.inputs:
            self.operands.escaped.update(dict.fromkeys(self.operands.terms_in(held)))
        self._note_branch(step, step.inputs)

    def _selects(self, held: Held, step: Step) -> bool:
        """Whether it is a mask of this step that depends on features or weights."""
        is_mask = held.array.dtype == bool or step.name == "nonzero"
        return is_mask and self.operands.is_data(held)

    def _is_masked_write(self, step: Step) -> bool:
        """Whether it is ``x[mask] = number``, with a mask of data that has been read."""
        match step.name, step.args:
            case "index_put", ([_, [Held() as mask], value] | [_, [Held() as mask], value, False]):
                is_read = mask in self.operands.codes
                return is_read and self._selects(mask, step) and value.array.size == 1
        return False

    def _note_branch(self, step: Step, deciding: list[Held]) -> None:
        """Record that the values of these tensors may decide what the code does next."""
        if not step.source:  # It is our own, as in renumbering what a model holds.
            return
        self.follows_values |= bool(deciding)
        terms = [term for held in deciding for term in self.operands.terms_in(held)]
        is_of_floats = any(isinstance(each, Weight) or each.shape for each in walk(terms))
        if is_of_floats:  # Code often checks the range of its types, and that is no branch.
            self.exits[step.source] = None

    def _gives(self, cells: Cells, held: Held) -> bool:
        """Whether a rule's proposal has the numbers of the recorded result."""
        if cells.values is held.array:  # It was only moved.
            return cells.codes.shape == held.shape
        if cells.values.size != held.array.size:
            return False
        return self.context.agree(cells.values.reshape(held.shape), held.array)

    def _results(self, step: Step) -> list[Cells]:
        """What the step's rule proposes. Raises Unreadable if no rule applies."""
        operands = self.operands
        if not step.inputs or not step.outputs[0].array.size:
            raise Unreadable
        if (found := self._table_and_index(step)) is not None:
            return moves.look_up(operands, *found)
        if step.name in _REARRANGING:
            moved = step.inputs[:1] if step.name in moves.MOVES else step.inputs
            is_pieced = len(moved) > 1 and moves.holds_only_numbers(operands, moved)
            if is_pieced or not any(each in operands.codes for each in moved):
                raise Unreadable  # It may still be known by its numbers, when they are needed.
        if step.name == "to_copy" and _loses_digits(step):
            return pointwise.converted(operands, step)
        if step.name == "add" and (total := self._running_total(step)) is not None:
            return [total]
        if pointwise.is_pointwise(step.name):
            return pointwise.pointwise(operands, step)
        if self._is_masked_write(step):
            return pointwise.masked_write(operands, step)
        if step.name == "embedding":
            return moves.rows_of_table(operands, step)
        if step.name not in RULES:
            raise Unreadable
        return RULES[step.name](operands, step)

    def _table_and_index(self, step: Step) -> tuple[Held, Held] | None:
        """Both, if the step picks rows of a weight by an input or by something like a degree."""
        match step.name, step.args:
            case ("embedding", [table, index, *_]) | ("index_select", [table, 0, index]):
                pass
            case "index", [table, [Held() as index]]:
                pass
            case _:
                return None
        operands = self.operands
        terms = operands.terms_in(table)
        is_table = table in operands.codes and all(each.scope is Scope.NOTHING for each in terms)
        is_mask = index.array.dtype == bool
        if not is_table or not table.shape or is_mask:
            return None
        if index not in operands.codes and not operands.is_data(index):
            is_expanded = (table.array == table.array[:1]).all()
            layouts = self.context.layouts(index.shape)
            if is_expanded or not any(rows.scope >= Scope.NODE for rows in layouts):
                return None
        is_by_row = rows_of(operands.cells(index).codes).any()
        return (table, index) if is_by_row else None

    def _running_total(self, step: Step) -> Cells | None:
        """Note an addition to a loop's total. Returns an aggregate once all neighbours are in."""
        if step.argument(2, "alpha", 1) != 1:
            return None
        addends: list[Addend] = []
        for each in step.args[:2]:
            name = self._key_in_totals(each)
            if name is None:
                return None
            if name in self._totals:
                addends += self._totals[name]
                continue
            own = align(self.context, [self.operands.cells(each)])
            row = Placed.of(own.terms[0], own).term
            addends.append(Addend(row, int(own.i.item()), int(own.j.item())))
        if all(each.i == NO_NODE for each in addends):
            return None
        # Its value names the total, since it may be written into a row and read back from there.
        [result] = step.outputs
        self._totals[result.array.tobytes()] = addends
        total = loops.total_of(self.context, addends)
        if total is None or total.term.size != result.array.size:
            return None
        ones = (1,) * len(result.shape)
        i, j = np.full(ones, total.i), np.full(ones, total.j)
        return Placed(total.term, result.shape, i, j, result.shape).cells(self.context)

    def _key_in_totals(self, argument: object) -> Hashable | None:
        """The key for ``_totals`` of a number, a running total or a single row. Otherwise None."""
        if not isinstance(argument, Held):
            return "number"
        key = argument.array.tobytes()
        codes = self.operands.codes.get(argument)
        if codes is None:
            is_zeros = not argument.array.any()
            return key if is_zeros or key in self._totals else None
        rows = rows_of(codes)
        is_single_row = (rows == rows.flat[0]).all()
        return key if is_single_row else None

    def _note(self, step: Step) -> None:
        """Add a step that was read to ``sources``, ``readings`` and the context's conditions."""
        if step.name in _REARRANGING:
            return
        held = step.outputs[0]
        terms = self.operands.terms_in(held)
        for each in step.outputs:
            if each in self.operands.codes:
                for term in self.operands.terms_in(each):
                    self.sources.setdefault(term, step.source)
        if len(terms) != 1:
            return
        [term] = terms
        codes = self.operands.codes[held]
        of_first_entry = codes[entries_of(codes) == entries_of(codes).flat[0]]
        self.readings[step.key] = (term, *nodes_of(of_first_entry))
        is_test = held.array.dtype == bool and not term.shape and term.scope >= Scope.NODE
        if is_test and term not in self.context.conditions:
            self.context.conditions.append(term)


def _inputs_whose_values_matter(step: Step) -> list[Held]:
    """The step's inputs, less any that only lends its shape or is overwritten."""
    if step.name.startswith("new_") or step.name.endswith("_like") or step.name == "zero":
        return []
    return step.inputs[1:] if step.name in ("fill", "copy") else step.inputs


def _loses_digits(conversion: Step) -> bool:
    before, after = conversion.inputs[0], conversion.outputs[0]
    return not (after.tensor.is_floating_point() or np.array_equal(before.array, after.array))


def _index_vectors(tape: Tape) -> list[Array]:
    """The integer vectors of a call, among which are the two ends of its edges."""
    vectors = []
    for held in dict.fromkeys(each for step in tape.steps for each in step.inputs):
        tensor = held.tensor
        if tensor.is_floating_point() or tensor.is_complex() or held.array.dtype == bool:
            continue
        if tensor.dim() == 1 or (tensor.dim() == 2 and len(tensor) == 2):
            vectors += list(np.atleast_2d(held.array).astype(np.int64))
    return vectors
