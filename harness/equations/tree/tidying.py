"""Rewrites a finished equation as a paper would write it, without changing its value.

A *term* is an expression in the equation, such as W x_j, with smaller terms as its operands. Equal
terms are one object. An ``AtEnd`` is x_i or x_j, and an ``Aggregate`` reduces over the neighbours j
of each node i, as Σ_j does. A weight's scope is ``CONSTANT``. ``walk`` lists every term inside some
roots, operands first.

A *rule* takes a term, and how often each term is used. It returns an equal term, or the same term
if the rule does not apply. Most rules leave alone a term that is used twice, since that term will
get a line of its own. That is why they wait until the whole equation is known.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from gnncheck.equations.tree import (
    algebra,
    concatenations,
    graph_algebra,
    linear_maps,
    mlps,
    reshapes,
    statistics,
)
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Scope, Term, walk, without_reshape

Uses = Counter[Term]


def count_uses(roots: list[Term]) -> Uses:
    """How often each term is used. A use of a reshape of x, or of x_i or x_j, is a use of x."""
    uses = Counter(roots)
    for term in reversed(walk(roots)):  # Outermost first, so the term's own count is complete.
        is_only_a_wrapper = isinstance(term, t.AtEnd) or without_reshape(term) is not term
        for operand in dict.fromkeys(term.operands):
            uses[operand] += uses[term] if is_only_a_wrapper else 1
    return uses


def tidied(outputs: Mapping[str, Term], source_lines: dict[Term, str]) -> dict[str, Term]:
    """An equal term for each output, after one pass of each rule in turn.

    ``source_lines`` says which line of code computed each term, and is extended to the new terms.
    """
    # The order matters, since a rule may match only what an earlier rule made.
    for rule in (
        # Separate what the code fused.
        reshapes.cancel_around_function,
        linear_maps.slice_of_weights,
        linear_maps.one_map_at_a_time,
        concatenations.sum_of_concatenations,
        # Name the statistics. A standard deviation is the root of a variance that was just found.
        statistics.as_variance,
        statistics.as_deviation,
        statistics.as_cut_deviation,
        statistics.receiver_term_into_message,
        statistics.deviation_of_whole_message,
        # Give each aggregation its usual shape.
        linear_maps.weights_out_of_sums,
        reshapes.cancel_around_aggregation,
        linear_maps.matrix_of_each_edge,
        # Find MLPs before sums are flattened, which would part a last layer from its bias.
        mlps.as_mlp,
        _flat_sum,
        # Merge the blocks of one matrix, the scaled copies of one vector, and unknown functions.
        concatenations.blocks_as_one_matrix,
        concatenations.scalers_times_vector,
        _merge_unread,
    ):
        outputs = _rewritten(outputs, rule, source_lines)
    return dict(outputs)


def _rewritten(
    outputs: Mapping[str, Term], rule: Callable[[Term, Uses], Term], source_lines: dict[Term, str]
) -> dict[str, Term]:
    """Apply one rule to every term, operands first."""
    roots = list(outputs.values())
    uses_of_old = count_uses(roots)
    # A rule sees rewritten terms, so each of those takes over the count of the term it replaces. A
    # rule asks only about the terms inside the one that it is given, which are counted by then.
    uses_of_new: Uses = Counter()
    new_of: dict[Term, Term] = {}
    for old in walk(roots):
        with_new_operands = graph_algebra.rebuilt(old, [new_of[each] for each in old.operands])
        new = new_of[old] = rule(with_new_operands, uses_of_new)
        # Two old terms may turn into the same new term, which then keeps the higher count.
        uses_of_new[new] = max(uses_of_new[new], uses_of_old[old])
        if old in source_lines:
            _note_source_line(new, source_lines[old], source_lines)
    return {path: new_of[old] for path, old in outputs.items()}


def _note_source_line(term: Term, line: str, source_lines: dict[Term, str]) -> None:
    """Give this line to the term and to its operands, which may be new too, if they have none."""
    for each in (term, *term.operands):
        if each.operands:  # An input or a weight has no operands, and comes from no line.
            source_lines.setdefault(each, line)


def _flat_sum(term: Term, uses: Uses) -> Term:
    """Flatten the inner sums that are used only once, and put the addends in a standard order."""
    if not isinstance(term, t.Sum):
        return term
    addends: list[Term] = []
    for each in term.operands:
        inner = each.operand if isinstance(each, t.AtEnd) else each
        if not isinstance(inner, t.Sum) or uses[inner] > 1:
            addends.append(each)
        elif isinstance(each, t.AtEnd):  # (a + b)_j is a_j + b_j.
            addends += [graph_algebra.at_end(addend, each.end) for addend in inner.operands]
        else:
            addends += inner.operands

    def sort_key(addend: Term) -> tuple[bool, bool, bool, list[str]]:
        """Subtracted terms go last, biases before those, and aggregations before the biases.

        Among the rest, a term of i comes before a term of j, and a term of both comes after.
        """
        is_subtracted = algebra.coefficient_of(addend) < 0
        is_bias = addend.scope is Scope.CONSTANT and not isinstance(addend, t.Number)
        # ``ends_used`` says which of the nodes "i" and "j" the addend depends on.
        nodes_used = sorted(addend.ends_used, reverse=True)  # ["i"] < ["j"] < ["j", "i"]
        return is_subtracted, is_bias, _aggregates(addend, uses), nodes_used

    return algebra.broadcast(algebra.add(*sorted(addends, key=sort_key)), term.shape)


def _aggregates(term: Term, uses: Uses) -> bool:
    """Whether the term aggregates features, apart from inside any term that is used twice."""
    if uses[term] > 1 or term.depends_only_on_edges:
        return False
    if isinstance(term, t.Aggregate):
        return True
    return any(_aggregates(each, uses) for each in term.operands)


def _merge_unread(term: Term, uses: Uses) -> Term:
    """Rewrite f(g(x), y) as h(x, y), where all three are ``Unread`` terms.

    An ``Unread`` term is an unknown function, which stands for code whose formula was not found.
    The merged term says just as much. It takes the inner term's ``cause``, which names the first
    operation that had no formula. If code outside torch gave either function further inputs, then
    the merged term ``has_hidden_inputs`` too.
    """
    if not isinstance(term, t.Unread):
        return term
    operands: list[Term] = []
    for each in term.operands:
        if isinstance(each, t.Unread) and uses[each] == 1:
            operands += each.operands
            is_hidden = term.has_hidden_inputs or each.has_hidden_inputs
            term = replace(term, cause=each.cause, has_hidden_inputs=is_hidden)
        else:
            operands.append(each)
    return replace(term, operands=tuple(dict.fromkeys(operands)))
