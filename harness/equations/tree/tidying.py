"""Rewrites a finished tree as a paper would write it, now that it is known what is used twice.

Each rule takes a term and how often each term is used. It returns an equal term, which is the same
one if the rule does not apply.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from gnncheck.equations.tree import algebra, graph_algebra, statistics
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Scope, Term, walk, without_reshape
from gnncheck.reference.graphs.graph import Array

Uses = Counter[Term]


def count_uses(roots: list[Term]) -> Uses:
    """How often each term is used. A use of a reshape of x, or of x_i or x_j, is a use of x."""
    uses = Counter(roots)
    for term in reversed(walk(roots)):
        passes_on = isinstance(term, t.AtEnd) or without_reshape(term) is not term
        for operand in dict.fromkeys(term.operands):
            uses[operand] += uses[term] if passes_on else 1
    return uses


def tidied(outputs: Mapping[str, Term], source_lines: dict[Term, str]) -> dict[str, Term]:
    """An equal tree, after one pass of each rule in turn.

    Each new term gets in ``source_lines`` the line of code of the one that it replaces.
    """
    for rule in (
        _shape_through_functions,
        _slice_of_weights,
        _one_map_at_a_time,
        _sum_part_by_part,
        statistics.as_variance,
        statistics.as_deviation,
        statistics.own_part_into_message,
        statistics.spread_of_whole_message,
        _weights_out_of_sums,
        _shape_through_sums,
        _matrix_of_each_edge,
        _as_perceptron,
        _flat_sum,
        statistics.blocks_as_one_matrix,
        statistics.scalers_times_vector,
        _one_unread_part,
    ):
        outputs = _rewritten(outputs, rule, source_lines)
    return dict(outputs)


def _rewritten(
    outputs: Mapping[str, Term], rule: Callable[[Term, Uses], Term], source_lines: dict[Term, str]
) -> dict[str, Term]:
    """Apply one rule to every term, operands first. A new term inherits the old one's uses."""
    roots = list(outputs.values())
    old_uses = count_uses(roots)
    uses: Uses = Counter()
    new: dict[Term, Term] = {}
    for term in walk(roots):
        new[term] = rule(graph_algebra.rebuilt(term, [new[each] for each in term.operands]), uses)
        uses[new[term]] = max(uses[new[term]], old_uses[term])
        if term in source_lines:
            for each in (new[term], *new[term].operands):
                if each.operands:
                    source_lines.setdefault(each, source_lines[term])
    return {path: new[term] for path, term in outputs.items()}


def _is_linear_map(term: Term) -> bool:
    """Whether it is W x, with W as ``[outputs, inputs]`` and x as ``[1, inputs]``."""
    if not isinstance(term, t.Dot):
        return False
    matrix, vector = term.operands
    return matrix.scope is Scope.CONSTANT and len(matrix.shape) == 2 and vector.shape[0] == 1


def _maps_one_vector(term: Term) -> bool:
    """Whether it is W x for a single vector x, with W in any shape."""
    if not isinstance(term, t.Dot) or term.scope is Scope.CONSTANT:
        return False
    weights, vector = term.operands
    return weights.scope is Scope.CONSTANT and vector.size == vector.shape[-1]


def _one_map_at_a_time(term: Term, uses: Uses) -> Term:
    """(aᵀ W) x is aᵀ (W x). Code multiplies the weights first only to save work."""
    if not _maps_one_vector(term):
        return term
    merged, vector = term.operands
    positions = algebra.positions_in(merged)  # [*results, inputs]
    if isinstance(merged, t.Pick):
        positions = merged.positions.values
        merged = merged.operand
    if not isinstance(merged, t.Dot):
        return term

    def entries_in(factor: Term) -> Array:
        """``[*results, inputs, inner]``"""
        spread = np.broadcast_to(algebra.positions_in(factor), (*merged.shape, factor.shape[-1]))
        return np.asarray(spread.reshape(merged.size, -1)[positions])

    for outer, inner in (merged.operands, merged.operands[::-1]):
        of_outer = entries_in(outer)
        is_same_for_all_inputs = (of_outer == of_outer[..., :1, :]).all()  # As a is, and W is not.
        if is_same_for_all_inputs:
            matrix = algebra.pick(inner, entries_in(inner).swapaxes(-1, -2))
            given = algebra.reshape(vector, (1, *vector.shape))
            mapped = t.Dot((matrix, given), matrix.shape[:-1], vector.scope)
            return replace(term, operands=(algebra.pick(outer, of_outer[..., 0, :]), mapped))
    return term


def _sum_part_by_part(term: Term, uses: Uses) -> Term:
    """[a ‖ b] + [c ‖ d] is [a + c ‖ b + d]."""
    match term:
        case t.Sum(operands=[t.Concat() as first, t.Concat() as second]):
            shapes = [[each.shape for each in side.operands] for side in (first, second)]
            if shapes[0] == shapes[1] and uses[first] == uses[second] == 1:
                pairs = zip(first.operands, second.operands, strict=True)
                return algebra.concat([_sum_of_reshaped(*each) for each in pairs], first.axis)
    return term


def _sum_of_reshaped(first: Term, second: Term) -> Term:
    total = algebra.add(algebra.squeeze(first), algebra.squeeze(second))
    return algebra.reshape(total, first.shape)


def _slice_of_weights(term: Term, uses: Uses) -> Term:
    """Part of a fused linear map, as of queries, keys and values, is a linear map of its own."""
    if not isinstance(term, t.Pick):
        return term
    positions = term.positions.values
    rows = positions.ravel()
    takes_some_rows_once = len(np.unique(rows)) == len(rows) and len(rows) < term.operand.size
    if not takes_some_rows_once:
        return term
    parts = term.operand.operands if isinstance(term.operand, t.Sum) else (term.operand,)
    maps = [each for each in parts if _maps_one_vector(each)]
    biases = [
        each for each in parts if each.scope is Scope.CONSTANT and each.size == term.operand.size
    ]
    if len(maps) != 1 or len(maps) + len(biases) < len(parts):
        return term
    matrix, vector = maps[0].operands
    matrix = algebra.pick(matrix, algebra.positions_in(matrix).reshape(-1, vector.size)[rows])
    mapped = t.Dot((matrix, algebra.reshape(vector, (1, vector.size))), rows.shape, term.scope)
    total = algebra.add(mapped, *(algebra.pick(each, rows) for each in biases))
    return algebra.reshape(total, positions.shape)


def _weights_out_of_sums(term: Term, uses: Uses) -> Term:
    """Σ c W x_j is W Σ c x_j, where c depends on the edges alone. Code does either."""
    if not isinstance(term, t.Aggregate) or term.reduction not in ("sum", "mean") or term.if_empty:
        return term
    coefficient, factors = algebra.factors_of(term.operand)
    scales = [each for each in factors if not each[0].shape and not each[0].mixes_nodes]
    match [each for each in factors if each not in scales]:
        case [(t.AtEnd(end="j", operands=[mapped]), 1)] if _is_linear_map(mapped):
            if uses[mapped] > 1 or not all(_has_no_weights(base) for base, _ in scales):
                return term
            matrix, vector = mapped.operands
            vector = algebra.squeeze(vector)
            body = algebra.product([*scales, (graph_algebra.at_end(vector, "j"), 1.0)], coefficient)
            inner = replace(term, operands=(body, *term.operands[1:]), shape=body.shape)
            return replace(mapped, operands=(matrix, algebra.reshape(inner, (1, inner.size))))
    return term


def _shape_through_functions(term: Term, uses: Uses) -> Term:
    """A function of each entry is the same in any shape, so a reshape that is undone drops out."""
    match term:
        case t.Pick(operands=[t.Apply(operands=[t.Pick() as reshaped]) as applied]):
            restored = algebra.pick(reshaped, term.positions.values)
            if restored is reshaped.operand and uses[applied] == 1:
                return replace(applied, operands=(restored,), shape=restored.shape)
    return term


def _shape_through_sums(term: Term, uses: Uses) -> Term:
    """Drop the reshapes of code that flattens each node's array, aggregates, and shapes it back."""
    if not isinstance(term, t.Pick) or not isinstance(term.operand, t.Aggregate):
        return term
    total = term.operand
    coefficient, factors = algebra.factors_of(total.operand)
    scales = [each for each in factors if not each[0].shape]
    match [each for each in factors if each not in scales]:
        case [(t.AtEnd(operands=[t.Pick() as flat]) as taken, 1)] if uses[total] == 1:
            restored = algebra.pick(taken, term.positions.values)
            if restored is graph_algebra.at_end(flat.operand, taken.end):
                body = algebra.product([*scales, (restored, 1.0)], coefficient)
                return replace(total, operands=(body, *total.operands[1:]), shape=body.shape)
    return term


def _matrix_of_each_edge(term: Term, uses: Uses) -> Term:
    """Σ_j M_ij x_j, where code sums over the neighbours first and over the entries of x_j after."""
    match term:
        case t.Reduce(
            reduction="sum", axes=[0], operands=[t.Aggregate(reduction="sum" | "mean") as total]
        ):
            if (
                uses[total] == 1
                and not total.if_empty
                and (body := _as_matrix_product(total.operand))
            ):
                return replace(total, operands=(body, *total.operands[1:]), shape=term.shape)
    return term


def _as_matrix_product(message: Term) -> Term | None:
    """For a matrix of each pair times a column at one end: that, summed over the column."""
    coefficient, factors = algebra.factors_of(message)
    match sorted(factors, key=lambda each: each[0].size):
        case [(t.AtEnd() as vector, 1), (matrix, 1)] if matrix.ends_used == {"i", "j"}:
            is_column = len(matrix.shape) == 2 and vector.shape == (matrix.shape[0], 1)
            if is_column:
                mapped = algebra.dot(matrix, vector, axes=(0,), sizes=matrix.shape)
                return algebra.product([(mapped, 1.0)], coefficient)
    return None


def _has_no_weights(term: Term) -> bool:
    return not any(isinstance(each, t.Weight) for each in walk([term]))


def _flat_sum(term: Term, uses: Uses) -> Term:
    """Flatten inner sums used once. Own terms go first, then the neighbours', then biases."""
    if not isinstance(term, t.Sum):
        return term
    parts: list[Term] = []
    for each in term.operands:
        inner = each.operand if isinstance(each, t.AtEnd) else each
        if not isinstance(inner, t.Sum) or uses[inner] > 1:
            parts.append(each)
        elif isinstance(each, t.AtEnd):
            parts += [graph_algebra.at_end(part, each.end) for part in inner.operands]
        else:
            parts += inner.operands

    def place(part: Term) -> tuple[bool, bool, bool, list[str]]:
        is_negative = algebra.factors_of(part)[0] < 0
        is_bias = part.scope is Scope.CONSTANT and not isinstance(part, t.Number)
        return is_negative, is_bias, _aggregates(part, uses), sorted(part.ends_used, reverse=True)

    return algebra.broadcast(algebra.add(*sorted(parts, key=place)), term.shape)


def _aggregates(term: Term, uses: Uses) -> bool:
    """Whether it aggregates features anywhere outside the terms that are used twice."""
    if uses[term] > 1 or term.depends_only_on_edges:
        return False
    if isinstance(term, t.Aggregate):
        return True
    return any(_aggregates(each, uses) for each in term.operands)


def _one_unread_part(term: Term, uses: Uses) -> Term:
    """Merge an unread function of an unread function into one, which says just as much."""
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


def _mlp_step_input(term: Term) -> Term | None:
    """What a layer of an MLP is applied to, if the term could be one."""
    varying = [each for each in term.operands if each.scope is not Scope.CONSTANT]
    is_step = isinstance(term, t.Sum | t.Apply | t.AlongAxis | t.MLP) or _is_linear(term)
    if len(varying) == 1 and (is_step or without_reshape(term) is not term):
        return varying[0]
    return None


def _is_linear(term: Term) -> bool:
    """Whether it is a product with weights that gives a vector or a number, as in an MLP."""
    return isinstance(term, t.Dot) and term.operand.scope is Scope.CONSTANT and len(term.shape) <= 1


def _as_perceptron(term: Term, uses: Uses) -> Term:
    """Linear maps of one module, with activations and norms between them, are an MLP."""
    has_bias = isinstance(term, t.Sum) and len(term.operands) == 2
    top = _mlp_step_input(term) if has_bias else term
    # The bias of the last layer joins the MLP that was made without it.
    if isinstance(top, t.MLP) and has_bias and uses[top] == 1 and _is_linear(top.body):
        return _perceptron([term, top])
    if not _is_linear(term):
        return term

    chain = [term]
    while (inner := _mlp_step_input(chain[-1])) is not None and uses[inner] == 1:
        chain.append(inner)
        if _is_linear(inner) or isinstance(inner, t.MLP):
            has_activation = any(_is_activation(each) for each in chain)
            if has_activation and _module_of(inner) == _module_of(term):
                return _perceptron(chain)
            break
    return term


def _is_activation(term: Term) -> bool:
    return isinstance(term, t.Apply) and term.function not in ("dropout", "BatchNorm")


def _module_of(linear: Term) -> list[str]:
    """The path of the module that holds the linear layer: ``["mlp"]`` for ``mlp.0.weight``."""
    if isinstance(linear, t.MLP):
        linear = next(each for each in walk([linear.body]) if _is_linear(each))
    names = [each.name for each in walk([linear.operand]) if isinstance(each, t.Weight)]
    return names[0].split(".")[:-2] if names else []


def _perceptron(chain: list[Term]) -> Term:
    """The MLP made of these steps, which run from the outermost inwards."""
    first = chain[-1]
    if isinstance(first, t.MLP):
        given, body = first.operand, first.body
    else:
        given = algebra.squeeze(first.operands[1])
        argument = t.Argument((), given.shape, Scope.PER_NODE)
        vector = algebra.reshape(argument, first.operands[1].shape)
        body = graph_algebra.rebuilt(first, [first.operand, vector])
    for outer, inner in reversed(list(pairwise(chain))):
        body = graph_algebra.rebuilt(
            outer, [body if each is inner else each for each in outer.operands]
        )
    return t.MLP((given,), body.shape, given.scope, body)
