"""Translates the torch operations that work entry by entry, such as ``+``, ``relu`` and ``clamp``.

A *term* is an expression in the model's equation, such as W x_j. Node i receives a message, and
node j sends it. If ``a`` holds the term x_i and ``b`` holds x_j, then ``a - b`` holds x_i − x_j.

A ``CodedArray`` is a tensor's values with one integer *code* for each entry, which says which entry
of which term that is, and at which nodes. ``step`` is a recorded torch operation, and
``store.coded`` gives the codes of one of its arguments.
"""

from collections.abc import Callable
from itertools import product
from math import inf
from typing import Any

import numpy as np

from gnncheck.equations.translating.aligning import align
from gnncheck.equations.translating.codes import CodedArray
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.neighbour_sets import smallest_neighbourhood
from gnncheck.equations.translating.tape import Step, Untranslatable
from gnncheck.equations.translating.tensor_store import TensorStore
from gnncheck.equations.tree.algebra import (
    ONE,
    ZERO,
    add,
    apply,
    divide,
    multiply,
    number,
    power,
    subtract,
)
from gnncheck.equations.tree.graph_algebra import degree, is_neighbour
from gnncheck.equations.tree.idioms import simplify_idioms
from gnncheck.equations.tree.terms import Apply, Neighbourhood, Number, Reach, Term

#: torch's name for a function, and the equation's name for it. Every argument of these operations
#: is an operand, and none is an option such as a slope.
_NAMED = {
    **{name: name for name in ("sigmoid", "tanh", "exp", "log", "log2", "log10", "erf", "abs")},
    **{name: name for name in ("sin", "cos", "tan", "acos", "asin", "atan", "atan2", "sign")},
    **{name: name for name in ("floor", "ceil", "round", "trunc", "isnan", "isinf", "where")},
    **{"relu": "ReLU", "silu": "SiLU", "mish": "Mish", "prelu_kernel": "PReLU", "sgn": "sign"},
    **{"hardsigmoid": "hardsigmoid", "hardswish": "hardswish", "remainder": "mod"},
    **{"log_sigmoid_forward": "logsigmoid", "maximum": "max", "minimum": "min"},
    **{"clamp_min": "max", "clamp_max": "min"},
    **{"eq": "=", "ne": "≠", "lt": "<", "le": "≤", "gt": ">", "ge": "≥"},
    **{"logical_and": "and", "logical_or": "or", "logical_not": "not"},
    **{"bitwise_and": "and", "bitwise_or": "or", "bitwise_not": "not"},
}
#: Operations that the equation spells out with other functions, as ``rsqrt`` is a power.
_DERIVED: dict[str, Callable[..., Term]] = {
    "mul": multiply,
    "neg": lambda x: multiply(number(-1), x),
    "reciprocal": lambda x: power(x, -1),
    "sqrt": lambda x: power(x, 0.5),
    "rsqrt": lambda x: power(x, -0.5),
    "log1p": lambda x: apply("log", add(x, ONE)),
    "expm1": lambda x: subtract(apply("exp", x), ONE),
    "pow": lambda x, by: power(x, by.value) if isinstance(by, Number) else apply("pow", x, by),
    "floor_divide": lambda x, by: apply("floor", divide(x, by)),
    "masked_fill": lambda x, mask, value: apply("where", mask, value, x),
    "lerp": lambda start, end, share: add(start, multiply(share, subtract(end, start))),
    "threshold": lambda x, bound, value: apply("where", apply(">", x, bound), x, value),
}
#: torch records ``selu`` as an ``elu`` with this scale.
_SELU_SCALE = 1.0507009873554805


def translate_elementwise(
    context: Context, build: Callable[..., Term], *tensors: CodedArray
) -> CodedArray:
    """The result of an elementwise operation. ``build`` makes its term from the tensors' terms."""
    # Find the term that each tensor holds, written for the same nodes i and j.
    aligned = align(context, tensors)
    term = build(*aligned.terms)

    # Rewrite the term as a paper would. A sum divided by its count becomes a mean, for example.
    term = _without_unreachable_bound(context, term)
    term = simplify_idioms(term)
    term = _as_neighbour_test(context, term)

    # Evaluate the term on the same rows as the operands, which gives the result's codes and values.
    result = aligned.place_in_tensor(term).coded(context)
    return result.reshape(np.broadcast_shapes(*(each.codes.shape for each in tensors)))


def _without_unreachable_bound(context: Context, term: Term) -> Term:
    """Rewrite min(degree, number of edges) as the degree, since no degree exceeds that bound.

    Code that wants only a lower bound may write ``degree.clamp(1, num_edges)``.
    """
    match term:
        case Apply(function="min", operands=[bounded, Number() as bound]):
            for with_self, reach in product((False, True), (Reach.IN, Reach.OUT)):
                neighbourhood = Neighbourhood(reach, with_self)
                d = degree(neighbourhood)
                is_degree = bounded in (d, apply("max", ONE, d))
                if (
                    is_degree
                    and bound.value == context.evaluator.neighbour_mask(neighbourhood).sum()
                ):
                    # Numbers in the model's code are later checked to be the same on other graphs.
                    # This bound will differ, so exempt it from that check.
                    context.omitted_clamp_limits.add(bound)
                    return bounded
    return term


def _as_neighbour_test(context: Context, term: Term) -> Term:
    """Rewrite a comparison such as ``adj > 0`` as "j is a neighbour of i", or as its negation."""
    is_comparison = isinstance(term, Apply) and term.function in ("=", "≠", "<", "≤", ">", "≥")
    is_one_flag_per_pair = not term.shape and term.ends_used == {"i", "j"}
    is_with_a_number = any(isinstance(each, Number) for each in term.operands)
    if not (
        is_comparison and is_one_flag_per_pair and is_with_a_number and term.depends_only_on_edges
    ):
        return term

    # Evaluate the comparison on every pair within a graph. Then see whether the pairs that pass, or
    # else the pairs that fail, are exactly a known neighbourhood.
    evaluator = context.evaluator
    is_same_graph = evaluator.graph_of_node[:, None] == evaluator.graph_of_node  # [nodes, nodes]
    passes = evaluator.value_at(term, *np.nonzero(is_same_graph)) != 0  # [pairs]
    for is_negated, chosen in ((False, passes), (True, ~passes)):
        found = smallest_neighbourhood(context, within=is_same_graph, required=chosen)
        tells_no_pairs_apart = chosen.all()
        if found is None or tells_no_pairs_apart:
            continue
        has_no_other_pairs = evaluator.neighbour_mask(found).sum() == chosen.sum()
        if has_no_other_pairs:
            return apply("not", is_neighbour(found)) if is_negated else is_neighbour(found)
    return term


def is_pointwise(name: str) -> bool:
    return name in _NAMED or name in _DERIVED or name in _WITH_SETTINGS


def pointwise(store: TensorStore, step: Step) -> list[CodedArray]:
    """Translate any operation for which ``is_pointwise`` is true."""
    build: Callable[..., Term]
    if step.name in _WITH_SETTINGS:
        build, arguments = _WITH_SETTINGS[step.name](step)
    elif step.name in _DERIVED:
        build, arguments = _DERIVED[step.name], step.args
    else:
        build, arguments = _function(_NAMED[step.name]), step.args
    return [translate_elementwise(store.context, build, *map(store.coded, arguments))]


def masked_write(store: TensorStore, step: Step) -> list[CodedArray]:
    """Translate ``x[mask] = number`` as "number if mask, else x".

    The mask may be all false in this call, but true somewhere for other features. So the write
    belongs in the equation even if it changed nothing.
    """
    x, [mask], value = step.args[:3]
    trailing_axes = (1,) * (len(x.shape) - len(mask.shape))
    condition = store.coded(mask).reshape((*mask.shape, *trailing_axes))
    written = store.coded(value).reshape(())
    return [
        translate_elementwise(store.context, _function("where"), condition, written, store.coded(x))
    ]


def converted(store: TensorStore, step: Step) -> list[CodedArray]:
    """Translate a cast to integers or booleans, which unlike other casts changes the numbers."""
    is_boolean = step.outputs[0].array.dtype == bool
    build = (lambda x: apply("≠", x, ZERO)) if is_boolean else _function("trunc")
    return [translate_elementwise(store.context, build, store.coded(step.args[0]))]


#: A function that builds the term, and the tensors or numbers whose terms it takes.
_Recipe = tuple[Callable[..., Term], list[Any]]


def _function(name: str, *settings: Any) -> Callable[..., Term]:
    return lambda *terms: apply(name, *terms, settings=settings)


def _sum(step: Step) -> _Recipe:
    """``add``, ``sub`` and ``rsub``, whose second operand is scaled by ``alpha``."""
    if step.outputs[0].array.dtype == bool:
        return _function("or"), step.args[:2]
    first, second = step.args[:2]
    if step.name == "rsub":
        first, second = second, first
    sign = number(1 if step.name == "add" else -1)
    scale = step.argument(2, "alpha", 1)
    return lambda a, b, by: add(a, multiply(sign, by, b)), [first, second, scale]


def _quotient(step: Step) -> _Recipe:
    rounding = step.kwargs.get("rounding_mode")
    if rounding is None:
        return divide, step.args
    return lambda a, b: apply(rounding, divide(a, b)), step.args


def _sum_with_product(step: Step) -> _Recipe:
    """``addcmul`` is a + value × b × c, and ``addcdiv`` is a + value × b / c."""
    combine = multiply if step.name == "addcmul" else divide
    arguments = [*step.args, step.kwargs.get("value", 1)]
    return lambda a, b, c, by: add(a, multiply(by, combine(b, c))), arguments


def _clamp(step: Step) -> _Recipe:
    """A lower bound is a max with it, and an upper bound a min."""
    low, high = (-1, 1) if step.name == "hardtanh" else (None, None)
    bounds = {"max": step.argument(1, "min", low), "min": step.argument(2, "max", high)}
    bounds = {name: bound for name, bound in bounds.items() if bound is not None}

    def build(x: Term, *terms: Term) -> Term:
        for name, bound in zip(bounds, terms, strict=True):
            x = apply(name, x, bound)
        return x

    return build, [step.args[0], *bounds.values()]


def _activation(step: Step) -> _Recipe:
    settings: tuple[Any, ...] = ()
    if step.name == "leaky_relu":
        name, settings = "LeakyReLU", (step.argument(1, "negative_slope", 0.01),)
    elif step.name == "gelu":
        name = "tanhGELU" if step.kwargs.get("approximate") == "tanh" else "GELU"
    elif step.name == "elu" and abs(step.argument(2, "scale", 1) - _SELU_SCALE) < 1e-6:
        name = "SELU"
    else:
        name = {"elu": "ELU", "celu": "CELU", "softplus": "softplus"}[step.name]
        setting = step.argument(1, "beta" if name == "softplus" else "alpha", 1)
        settings = () if setting == 1 else (setting,)
    return _function(name, *settings), step.args[:1]


def _nan_to_num(step: Step) -> _Recipe:
    """One ``where`` for each sort of value that the operation replaced in this call."""
    values = step.args[0].array
    for_nan = step.argument(1, "nan")
    for_infinities = [step.argument(2, "posinf"), step.argument(3, "neginf")]
    # By default torch replaces an infinity by the largest float, which no paper would write.
    if np.isinf(values).any() and for_infinities == [None, None]:
        raise Untranslatable

    def build(x: Term) -> Term:
        for bound, value in zip((inf, -inf), for_infinities, strict=True):
            if value is not None and (values == bound).any():
                x = simplify_idioms(apply("where", apply("=", x, number(bound)), number(value), x))
        if np.isnan(values).any():
            x = apply("where", apply("isnan", x), number(for_nan or 0), x)
        return x

    return build, step.args[:1]


def _dropout(step: Step) -> _Recipe:
    rate = step.argument(1, "p", 0.5)
    is_on = step.argument(2, "training", step.kwargs.get("train", True))
    if not rate:
        return lambda x: x, step.inputs[:1]
    return _function("dropout", rate, bool(is_on)), step.inputs[:1]


#: Operations with options, such as ``alpha``. Each has a function that interprets those options.
_WITH_SETTINGS: dict[str, Callable[[Step], _Recipe]] = {
    **dict.fromkeys(("add", "sub", "rsub"), _sum),
    **dict.fromkeys(("addcmul", "addcdiv"), _sum_with_product),
    **dict.fromkeys(("clamp", "hardtanh"), _clamp),
    **dict.fromkeys(("leaky_relu", "gelu", "elu", "celu", "softplus"), _activation),
    "div": _quotient,
    "nan_to_num": _nan_to_num,
    "dropout": _dropout,
}
