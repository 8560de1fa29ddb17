"""Translates the recorded torch operations of one call into terms, one operation at a time.

A *term* is an expression in the model's equation, such as W x_j. A ``Step`` is a recorded torch
operation, and a ``Snapshot`` is a recorded tensor. A translated tensor has *codes*: one integer for
each entry, which says which entry of which term that is, and at which nodes. A ``CodedArray`` is
codes together with values. The ``key`` of a step, or of a step's argument, is a label by which it
is found again in another call of the model.

Each step has a *rule*, which only proposes a term. The term is evaluated, and is accepted only if
it gives the values that the step gave. Otherwise the step's result is left *untranslated*. An
untranslated tensor that depends only on the edges, such as a degree, may later be guessed from its
values. Any other is printed as an unknown function.

A *scalar* is an operand that is a Python number, as in ``x / 2``, or a tensor that is filled with
one number, such as ``torch.full((n,), 2)``. One call cannot show whether that 2 is a constant or
the number of graphs. So the translator lists what it assumed, for other calls to confirm.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from gnncheck.equations.translating import lookups, moves, pointwise
from gnncheck.equations.translating.branches import Branches, is_masked_write
from gnncheck.equations.translating.codes import (
    CodedArray,
    TermAtNodes,
    any_entry_has_a_node,
    entry_ids_of,
    nodes_of,
)
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.rules import ONLY_MOVE_ENTRIES, RULES
from gnncheck.equations.translating.running_totals import RunningTotals
from gnncheck.equations.translating.scalars import ArgumentKey, keyed_arguments
from gnncheck.equations.translating.tape import RULE_ERRORS, Snapshot, Step, Tape, Untranslatable
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree.terms import Constant, Scope, Term
from gnncheck.reference.graphs.graph import Array


@dataclass
class Corrections:
    """What calls on other graphs have shown to be wrong with an earlier translation.

    Attributes:
        distrusted_steps: the keys of the steps to leave untranslated.
        corrected_scalars: a term for each scalar that proved to vary between calls, such as
            |E| for a 14 that is the number of edges.
    """

    distrusted_steps: set[Hashable] = field(default_factory=set)
    corrected_scalars: dict[ArgumentKey, Term] = field(default_factory=dict)


@dataclass
class AssumedArguments:
    """The arguments whose values were seen in this call alone. Other calls must confirm them.

    Attributes:
        scalars: the term for each scalar.
        options: each float that is an option, such as the slope of a LeakyReLU.
        tables: the term for each array that was taken to be a constant.
    """

    scalars: dict[ArgumentKey, Term] = field(default_factory=dict)
    options: dict[ArgumentKey, float] = field(default_factory=dict)
    tables: dict[ArgumentKey, Term] = field(default_factory=dict)


class Translator:
    """Translates one call. The caller first puts the codes of inputs and weights in ``store``.

    Attributes:
        step_terms: by each step's key, the term that the step computed and the nodes of its rows.
        source_lines: the line of the model's code that first computed each term.
        branches: where the model's control flow may depend on features or weights.
    """

    def __init__(self, context: Context, corrections: Corrections) -> None:
        self.context = context
        self.store = TensorStore(context)
        self.step_terms: dict[Hashable, TermAtNodes] = {}
        self.source_lines: dict[Term, str] = {}
        self.branches = Branches(self.store)
        self.assumed = AssumedArguments()
        self._corrections = corrections
        self._running_totals = RunningTotals(self.store)

    def translate(self, tape: Tape) -> None:
        store = self.store
        self.context.note_edge_lists(_index_vectors(tape))
        # So far, only the model's inputs have codes that name nodes. An input can also be the
        # result of a step: if a model stores an adjacency matrix, gnncheck renumbers that matrix
        # during the call. Such a step must not replace the input's codes.
        inputs = {tensor for tensor, codes in store.codes.items() if any_entry_has_a_node(codes)}
        for step in tape.steps:
            self._prepare(step)
            self.branches.watch(step)
            if step.outputs and step.outputs[0] not in inputs:
                self._translate_step(step)
            self._note_assumed_arguments(step)
        store.corrected_scalars = {}

    def _prepare(self, step: Step) -> None:
        """Tell the store what it needs to know about the step that comes next."""
        store, corrected = self.store, self._corrections.corrected_scalars
        # A correction is kept under the argument's key, which is the same in every call. The store
        # needs it under the argument itself, such as the number 14.
        arguments = keyed_arguments(step) if corrected else {}
        store.corrected_scalars = {
            argument: corrected[key] for key, argument in arguments.items() if key in corrected
        }
        for index, tensor in enumerate(step.inputs):
            if tensor not in store.codes and tensor not in store.untranslated:
                store.note_made_outside_torch(tensor, (step.key, "input", index), step.source)
        step.inputs = _inputs_whose_values_matter(step)
        store.step_has_features_or_weights = any(map(store.has_features_or_weights, step.inputs))

    def _translate_step(self, step: Step) -> None:
        """Give the step's results their codes, or record them as untranslated."""
        store = self.store
        if step.key in self._corrections.distrusted_steps:
            store.leave_untranslated(step, may_guess_from_values=False)
            return
        depends_only_on_edges = not store.step_has_features_or_weights
        try:
            proposals = self._propose(step)
        except (Untranslatable, *RULE_ERRORS):
            is_random = "nondeterministic_seeded" in str(getattr(step.function, "tags", ""))
            store.leave_untranslated(
                step, may_guess_from_values=depends_only_on_edges and not is_random
            )
            return

        # A rule may cover only the first results: for ``max`` the values, and not the indices. So
        # all results are recorded as untranslated. Codes, where a result gets them, take
        # precedence.
        covered = list(zip(step.outputs, proposals, strict=False))
        is_right = all(self._matches(proposal, output) for output, proposal in covered)
        store.leave_untranslated(
            step, may_guess_from_values=depends_only_on_edges, was_mistranslated=not is_right
        )
        if not is_right:
            return
        for output, proposal in covered:
            store.codes[output] = proposal.codes.reshape(output.shape)
        if step.name not in ONLY_MOVE_ENTRIES:
            self._note_computed_terms(step)

    def _propose(self, step: Step) -> list[CodedArray]:
        """What the step's rule proposes for the results. Raises Untranslatable if none applies."""
        store = self.store
        if not step.inputs or not step.outputs[0].array.size:
            raise Untranslatable
        if (looked_up := lookups.table_lookup(store, step)) is not None:
            return [looked_up]
        if step.name in ONLY_MOVE_ENTRIES and not self._moves_known_terms(step):
            raise Untranslatable  # If a later step needs the result, it is guessed from its values.
        if step.name == "to_copy" and _loses_digits(step):
            return pointwise.converted(store, step)
        if step.name == "add" and (total := self._running_totals.add(step)) is not None:
            return [total]
        if pointwise.is_pointwise(step.name):
            return pointwise.pointwise(store, step)
        if is_masked_write(store, step):
            return pointwise.masked_write(store, step)
        if step.name not in RULES:
            raise Untranslatable
        return RULES[step.name](store, step)

    def _moves_known_terms(self, step: Step) -> bool:
        """Whether a step that only moves entries has any codes that are worth following."""
        moved = step.inputs[:1] if step.name in moves.MOVES else step.inputs  # Without the indices.
        if len(moved) > 1 and self.store.should_guess_result_from_values(moved):
            # As for ``cat([zeros, ones])``, whose codes would say only "0" and "1". Its values may
            # show more, such as that the ones mark the self-loops.
            return False
        return any(tensor in self.store.codes for tensor in moved)

    def _matches(self, proposal: CodedArray, output: Snapshot) -> bool:
        """Whether a rule's proposal has the values of the recorded result."""
        if proposal.values is output.array:  # The rule only moved codes, and computed no values.
            return proposal.codes.shape == output.shape
        if proposal.values.size != output.array.size:
            return False
        return self.context.agree(proposal.values.reshape(output.shape), output.array)

    def _note_computed_terms(self, step: Step) -> None:
        """Add a translated step to ``source_lines``, ``step_terms`` and the known conditions."""
        store = self.store
        for output in step.outputs:
            if output in store.codes:
                for term in store.terms_in(output):
                    self.source_lines.setdefault(term, step.source)

        result = step.outputs[0]
        if len(store.terms_in(result)) != 1:
            return
        [term] = store.terms_in(result)
        # Keep one code from each row, which is enough to name the row's nodes.
        entry_ids = entry_ids_of(store.codes[result])
        one_code_per_row = store.codes[result][entry_ids == entry_ids.flat[0]]
        self.step_terms[step.key] = TermAtNodes(term, *nodes_of(one_code_per_row))

        # A later step may use a flag for each node or pair as a mask.
        is_flag = result.array.dtype == bool and not term.shape
        is_condition = is_flag and term.scope in (Scope.PER_NODE, Scope.PER_PAIR)
        if is_condition and term not in self.context.conditions:
            self.context.conditions.append(term)

    def _note_assumed_arguments(self, step: Step) -> None:
        """Add the step's scalars, options and constant arrays to ``assumed``."""
        store = self.store
        was_translated = any(output in store.codes for output in step.outputs)
        for key, argument in keyed_arguments(step).items():
            if not isinstance(argument, Snapshot | int | float):
                continue
            # The store has noted the term of each scalar that this step's rule asked for.
            scalar_term = store.scalar_terms.get(argument)
            # If the rule failed, a Python number is forgotten. But for a tensor that is filled with
            # one number, the rule has stored codes before it failed, and a later step may use them.
            may_reach_equation = was_translated or isinstance(argument, Snapshot)
            if scalar_term is not None and may_reach_equation:
                # In ``degree.clamp(1, num_edges)`` the upper limit never acts, so the rule leaves
                # it out of the equation. That limit may then differ in other calls.
                if scalar_term not in self.context.omitted_clamp_limits:
                    self.assumed.scalars[key] = scalar_term
            elif was_translated and isinstance(argument, float):
                self.assumed.options[key] = argument
            elif was_translated and isinstance(argument, Snapshot):
                match store.terms_in(argument):
                    case [Constant() as table]:
                        self.assumed.tables[key] = table
        # Both of these describe one step, so they start empty for the next.
        store.scalar_terms.clear()
        self.context.omitted_clamp_limits.clear()


def _inputs_whose_values_matter(step: Step) -> list[Snapshot]:
    """The step's inputs, less any that only lends its shape or is overwritten."""
    if step.name.startswith("new_") or step.name.endswith("_like") or step.name == "zero":
        return []
    return step.inputs[1:] if step.name in ("fill", "copy") else step.inputs


def _loses_digits(cast: Step) -> bool:
    """Whether a cast to integers or booleans changed some value."""
    before, after = cast.inputs[0], cast.outputs[0]
    return not after.tensor.is_floating_point() and not np.array_equal(before.array, after.array)


def _index_vectors(tape: Tape) -> list[Array]:
    """The integer vectors of a call, among which are the two ends of its edges."""
    vectors = []
    for snapshot in dict.fromkeys(each for step in tape.steps for each in step.inputs):
        tensor = snapshot.tensor
        if tensor.is_floating_point() or tensor.is_complex() or snapshot.array.dtype == bool:
            continue
        is_like_edge_index = tensor.dim() == 2 and len(tensor) == 2
        if tensor.dim() == 1 or is_like_edge_index:
            vectors += list(np.atleast_2d(snapshot.array).astype(np.int64))
    return vectors
