"""Goes through a recorded call, and reads each operation by its rule.

A rule only proposes. Its term is evaluated, and stands only if it gives the numbers that the
operation gave. Otherwise the result is left unread.

A ``Step`` is a recorded operation, and a ``Snapshot`` a recorded tensor. A tensor that has been
read
has *codes*, which say what term each entry holds (see ``coded``). Any other is *opaque*. *Data* is
whatever depends on features or weights, and not on the edges alone.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np

from gnncheck.equations.translating import combining, layers, loops, moves, pointwise
from gnncheck.equations.translating.aligning import PlacedTerm, align
from gnncheck.equations.translating.codes import (
    NO_NODE,
    CodedArray,
    entry_ids_of,
    nodes_of,
    packed_nodes_of,
)
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.loops import Addend
from gnncheck.equations.translating.scalars import ArgumentKey, keyed_arguments
from gnncheck.equations.translating.tape import RULE_ERRORS, Snapshot, Step, Tape, Untranslatable
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree.terms import Constant, Scope, Term, Weight, walk
from gnncheck.instruments.recorder import ASSEMBLE
from gnncheck.reference.graphs.graph import Array

Rule = Callable[[TensorStore, Step], list[CodedArray]]

_PRODUCTS = ("mm", "bmm", "mv", "dot", "addmm", "addmv", "baddbmm", "sparse_addmm", "sparse_mm")
_SCATTERS = ("scatter_add", "scatter_reduce", "scatter", "index_add", "index_reduce", "index_put")
_SPARSE = ("sparse_coo_tensor_with_dims_and_tensors", "sparse_compressed_tensor")
RULES: dict[str, Rule] = {
    **dict.fromkeys(moves.MOVES, moves.move),
    **dict.fromkeys(("cat", "stack"), moves.join),
    **dict.fromkeys(_SPARSE, moves.sparse_matrix),
    **dict.fromkeys(_PRODUCTS, combining.matrix_product),
    **dict.fromkeys(_SCATTERS, combining.scatter),
    **dict.fromkeys(combining.REDUCTION_NAMES.keys() - {"add"}, combining.reduce_axes),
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
        distrusted_steps: the keys of steps to leave unread.
        corrected_scalars: the term for each number that is not what it first seemed.
    """

    distrusted_steps: set[Hashable] = field(default_factory=set)
    corrected_scalars: dict[ArgumentKey, Term] = field(default_factory=dict)


class Translator:
    """Reads one call.

    Attributes:
        readings: for each step that computes, its term and the nodes i and j of its rows.
        source_lines: the line that first computed each term.
        exits: the lines at which a number that depends on features or weights went into Python.
        may_branch_on_values: with other features or weights, the same graph might take other steps.
        works_in_python: whole tensors left torch, for work whose cost is not seen.
        numbers: the term that each number from Python was read as.
        settings: the other floats that steps were given, such as the slope of an activation.
        tables: the term of each array that was taken for a constant.
    """

    def __init__(self, context: Context, corrections: Corrections) -> None:
        self.context = context
        self.store = TensorStore(context)
        self.readings: dict[Hashable, tuple[Term, Array, Array]] = {}
        self.source_lines: dict[Term, str] = {}
        self.exits: dict[str, None] = {}
        self.may_branch_on_values = self.works_in_python = False
        self.numbers: dict[ArgumentKey, Term] = {}
        self.settings: dict[ArgumentKey, float] = {}
        self.tables: dict[ArgumentKey, Term] = {}
        self._corrections = corrections
        self._inputs: set[Snapshot] = set()
        #: The addends so far of each total that a loop builds up, by the bytes of its value.
        self._totals: dict[Hashable, list[Addend]] = {}

    def read(self, tape: Tape) -> None:
        self.context.note_edge_lists(_index_vectors(tape))
        # A held adjacency is an input, though it is renumbered by steps of the call.
        self._inputs = {
            snapshot
            for snapshot in self.store.codes
            if packed_nodes_of(self.store.codes[snapshot]).any()
        }
        for step in tape.steps:
            self._offer_stand_ins(step)
            self._read_step(step)
            self._note_numbers(step)
        self.store.corrected_scalars = {}

    def _offer_stand_ins(self, step: Step) -> None:
        """Tell the operands which of this step's numbers have a corrected term."""
        corrected_scalars = self._corrections.corrected_scalars
        arguments = keyed_arguments(step) if corrected_scalars else {}
        self.store.corrected_scalars = {
            each: corrected_scalars[key]
            for key, each in arguments.items()
            if key in corrected_scalars
        }

    def _note_numbers(self, step: Step) -> None:
        """Add the step's numbers to ``numbers``, ``settings`` and ``tables``, to be watched."""
        read, idle = self.store.numbers, self.context.dropped_bounds
        was_read = any(each in self.store.codes for each in step.outputs)
        for key, argument in keyed_arguments(step).items():
            if not isinstance(argument, Snapshot | int | float):
                continue
            # A tensor keeps its codes for later steps, even if this one was not read.
            if argument in read and (was_read or isinstance(argument, Snapshot)):
                if read[argument] not in idle:
                    self.numbers[key] = read[argument]
            elif was_read and isinstance(argument, float):
                self.settings[key] = argument
            elif was_read and isinstance(argument, Snapshot):
                match self.store.terms_in(argument):
                    case [Constant() as table]:
                        self.tables[key] = table
        read.clear()
        idle.clear()

    def _read_step(self, step: Step) -> None:
        """Give the step's results their codes, or record them as opaque."""
        store = self.store
        for place, snapshot in enumerate(step.inputs):
            if snapshot not in store.codes and snapshot not in store.untranslated:
                store.note_outsider(snapshot, (step.key, "input", place), step.source)
        step.inputs = _inputs_whose_values_matter(step)
        step_uses_data = store.step_uses_data = any(map(store.depends_on_data, step.inputs))

        self.works_in_python |= step.name in _WHOLE_EXITS
        if step.name in _EXITS and step_uses_data:
            self._note_exit(step)
        if step.name in _SELECTIONS and not self._is_masked_write(step):
            self._note_branch(step, [each for each in step.inputs if self._selects(each, step)])
        if not step.outputs or step.outputs[0] in self._inputs:
            return
        if step.key in self._corrections.distrusted_steps:
            store.give_up(step, may_guess_from_values=False)
            return
        is_random = "nondeterministic_seeded" in str(getattr(step.function, "tags", ""))
        try:
            results = self._results(step)
        except (Untranslatable, *RULE_ERRORS):
            store.give_up(step, may_guess_from_values=not (step_uses_data or is_random))
            return

        read = list(zip(step.outputs, results, strict=False))
        is_right = all(self._gives(coded, snapshot) for snapshot, coded in read)
        # Every result is first recorded as opaque. Codes, where it gets them, take precedence.
        store.give_up(step, may_guess_from_values=not step_uses_data, is_wrong=not is_right)
        if is_right:
            for snapshot, coded in read:
                store.codes[snapshot] = coded.codes.reshape(snapshot.shape)
            self._note(step)

    def _note_exit(self, step: Step) -> None:
        """Record that data left torch here. It may come back, or decide a branch."""
        for snapshot in step.inputs:
            self.store.escaped.update(dict.fromkeys(self.store.terms_in(snapshot)))
        self._note_branch(step, step.inputs)

    def _selects(self, snapshot: Snapshot, step: Step) -> bool:
        """Whether it is a mask of this step that depends on features or weights."""
        is_mask = snapshot.array.dtype == bool or step.name == "nonzero"
        return is_mask and self.store.depends_on_data(snapshot)

    def _is_masked_write(self, step: Step) -> bool:
        """Whether it is ``x[mask] = number``, with a mask of data that has been read."""
        match step.name, step.args:
            case "index_put", (
                [_, [Snapshot() as mask], value] | [_, [Snapshot() as mask], value, False]
            ):
                is_read = mask in self.store.codes
                return is_read and self._selects(mask, step) and value.array.size == 1
        return False

    def _note_branch(self, step: Step, deciding: list[Snapshot]) -> None:
        """Record that the values of these tensors may decide what the code does next."""
        if not step.source:  # It is our own, as in renumbering what a model holds.
            return
        self.may_branch_on_values |= bool(deciding)
        terms = [term for snapshot in deciding for term in self.store.terms_in(snapshot)]
        is_of_floats = any(isinstance(each, Weight) or each.shape for each in walk(terms))
        if is_of_floats:  # Code often checks the range of its types, and that is no branch.
            self.exits[step.source] = None

    def _gives(self, coded: CodedArray, snapshot: Snapshot) -> bool:
        """Whether a rule's proposal has the numbers of the recorded result."""
        if coded.values is snapshot.array:  # It was only moved.
            return coded.codes.shape == snapshot.shape
        if coded.values.size != snapshot.array.size:
            return False
        return self.context.agree(coded.values.reshape(snapshot.shape), snapshot.array)

    def _results(self, step: Step) -> list[CodedArray]:
        """What the step's rule proposes. Raises Unreadable if no rule applies."""
        store = self.store
        if not step.inputs or not step.outputs[0].array.size:
            raise Untranslatable
        if (found := self._table_and_index(step)) is not None:
            return moves.look_up(store, *found)
        if step.name in _REARRANGING:
            moved = step.inputs[:1] if step.name in moves.MOVES else step.inputs
            is_pieced = len(moved) > 1 and moves.holds_only_numbers(store, moved)
            if is_pieced or not any(each in store.codes for each in moved):
                raise Untranslatable  # It may still be known by its numbers, when they are needed.
        if step.name == "to_copy" and _loses_digits(step):
            return pointwise.converted(store, step)
        if step.name == "add" and (total := self._running_total(step)) is not None:
            return [total]
        if pointwise.is_pointwise(step.name):
            return pointwise.pointwise(store, step)
        if self._is_masked_write(step):
            return pointwise.masked_write(store, step)
        if step.name == "embedding":
            return moves.rows_of_table(store, step)
        if step.name not in RULES:
            raise Untranslatable
        return RULES[step.name](store, step)

    def _table_and_index(self, step: Step) -> tuple[Snapshot, Snapshot] | None:
        """Both, if the step picks rows of a weight by an input or by something like a degree."""
        match step.name, step.args:
            case ("embedding", [table, index, *_]) | ("index_select", [table, 0, index]):
                pass
            case "index", [table, [Snapshot() as index]]:
                pass
            case _:
                return None
        store = self.store
        terms = store.terms_in(table)
        is_table = table in store.codes and all(each.scope is Scope.CONSTANT for each in terms)
        is_mask = index.array.dtype == bool
        if not is_table or not table.shape or is_mask:
            return None
        if index not in store.codes and not store.depends_on_data(index):
            is_expanded = (table.array == table.array[:1]).all()
            layouts = self.context.guess_row_nodes(index.shape)
            if is_expanded or not any(rows.scope >= Scope.PER_NODE for rows in layouts):
                return None
        is_by_row = packed_nodes_of(store.coded(index).codes).any()
        return (table, index) if is_by_row else None

    def _running_total(self, step: Step) -> CodedArray | None:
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
            own = align(self.context, [self.store.coded(each)])
            row = PlacedTerm.of(own.terms[0], own).term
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
        return PlacedTerm(total.term, result.shape, i, j, result.shape).coded(self.context)

    def _key_in_totals(self, argument: object) -> Hashable | None:
        """The key for ``_totals`` of a number, a running total or a single row. Otherwise None."""
        if not isinstance(argument, Snapshot):
            return "number"
        key = argument.array.tobytes()
        codes = self.store.codes.get(argument)
        if codes is None:
            is_zeros = not argument.array.any()
            return key if is_zeros or key in self._totals else None
        rows = packed_nodes_of(codes)
        is_single_row = (rows == rows.flat[0]).all()
        return key if is_single_row else None

    def _note(self, step: Step) -> None:
        """Add a step to ``source_lines``, ``readings`` and the context's conditions."""
        if step.name in _REARRANGING:
            return
        snapshot = step.outputs[0]
        terms = self.store.terms_in(snapshot)
        for each in step.outputs:
            if each in self.store.codes:
                for term in self.store.terms_in(each):
                    self.source_lines.setdefault(term, step.source)
        if len(terms) != 1:
            return
        [term] = terms
        codes = self.store.codes[snapshot]
        of_first_entry = codes[entry_ids_of(codes) == entry_ids_of(codes).flat[0]]
        self.readings[step.key] = (term, *nodes_of(of_first_entry))
        is_test = snapshot.array.dtype == bool and not term.shape and term.scope >= Scope.PER_NODE
        if is_test and term not in self.context.conditions:
            self.context.conditions.append(term)


def _inputs_whose_values_matter(step: Step) -> list[Snapshot]:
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
    for snapshot in dict.fromkeys(each for step in tape.steps for each in step.inputs):
        tensor = snapshot.tensor
        if tensor.is_floating_point() or tensor.is_complex() or snapshot.array.dtype == bool:
            continue
        if tensor.dim() == 1 or (tensor.dim() == 2 and len(tensor) == 2):
            vectors += list(np.atleast_2d(snapshot.array).astype(np.int64))
    return vectors
