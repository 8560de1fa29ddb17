"""Reads the operations that work entry by entry.

To *read* a recorded operation, a ``Step``, is to give its results as ``CodedArray``, which say what
term
each entry holds.
"""

from collections.abc import Callable
from itertools import product
from math import inf
from typing import Any

import numpy as np

from gnncheck.equations.translating.aligning import PlacedTerm, align
from gnncheck.equations.translating.codes import CodedArray
from gnncheck.equations.translating.context import Context
from gnncheck.equations.translating.grouping import smallest_around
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
from gnncheck.equations.tree.graph_algebra import degree, is_neighbour, simplify_idioms
from gnncheck.equations.tree.terms import Apply, Neighbourhood, Number, Reach, Scope, Term

#: torch's name for a function, and the equation's. It takes tensors or numbers, and nothing else.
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
#: Those that are written with others.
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
_SELU_SCALE = 1.0507009873554805


def translate_elementwise(
    context: Context, build: Callable[..., Term], *coded: CodedArray
) -> CodedArray:
    """Call ``build`` on the terms of these tensors, and lay its term out as their result."""
    aligned = align(context, coded)
    term = simplify_idioms(_without_idle_bound(context, build(*aligned.terms)))
    shape = np.broadcast_shapes(*(each.codes.shape for each in coded))
    return PlacedTerm.of(_as_link(context, term), aligned).coded(context).reshape(shape)


def _without_idle_bound(context: Context, term: Term) -> Term:
    """Drop the bound from min(degree, number of edges), since no degree exceeds it."""
    match term:
        case Apply(function="min", operands=[bounded, Number() as bound]):
            for own, reach in product((False, True), (Reach.IN, Reach.OUT)):
                edges = Neighbourhood(reach, own)
                is_degree = bounded in (degree(edges), apply("max", ONE, degree(edges)))
                if is_degree and bound.value == context.evaluator.neighbour_mask(edges).sum():
                    context.dropped_bounds.add(bound)
                    return bounded
    return term


def _as_link(context: Context, term: Term) -> Term:
    """Rewrite a test such as ``adj > 0`` as j ∈ N(i), if it only asks who is linked."""
    is_test = isinstance(term, Apply) and term.function in ("=", "≠", "<", "≤", ">", "≥")
    is_one_per_pair = (
        term.scope is Scope.PER_PAIR and not term.shape and term.ends_used == {"i", "j"}
    )
    if not (is_test and is_one_per_pair):
        return term
    if not (term.depends_only_on_edges and any(isinstance(each, Number) for each in term.operands)):
        return term
    graph_of_node = context.evaluator.graph_of_node
    within_graphs = graph_of_node[:, None] == graph_of_node
    passes = context.evaluator.value_at(term, *np.nonzero(within_graphs)) != 0
    for chosen in (passes, ~passes):
        found = smallest_around(context, within_graphs, chosen)
        if found and context.evaluator.neighbour_mask(found).sum() == chosen.sum() < len(chosen):
            return is_neighbour(found) if chosen is passes else apply("not", is_neighbour(found))
    return term


def is_pointwise(name: str) -> bool:
    return name in _NAMED or name in _DERIVED or name in _WITH_SETTINGS


def pointwise(store: TensorStore, step: Step) -> list[CodedArray]:
    build: Callable[..., Term]
    if step.name in _WITH_SETTINGS:
        build, arguments = _WITH_SETTINGS[step.name](step)
    elif step.name in _DERIVED:
        build, arguments = _DERIVED[step.name], step.args
    else:
        build, arguments = _function(_NAMED[step.name]), step.args
    return [translate_elementwise(store.context, build, *map(store.coded, arguments))]


def masked_write(store: TensorStore, step: Step) -> list[CodedArray]:
    """Read ``x[mask] = number`` as a ``where``, even if the mask picks nothing in this call."""
    x, [mask], value = step.args[:3]
    trailing = (1,) * (len(x.shape) - len(mask.shape))
    chosen = store.coded(mask).reshape((*mask.shape, *trailing))
    coded = chosen, store.coded(value).reshape(()), store.coded(x)
    return [translate_elementwise(store.context, _function("where"), *coded)]


def converted(store: TensorStore, step: Step) -> list[CodedArray]:
    """Read a cast to integers or booleans, which unlike other casts changes the numbers."""
    is_boolean = step.outputs[0].array.dtype == bool
    build = (lambda x: apply("≠", x, ZERO)) if is_boolean else _function("trunc")
    return [translate_elementwise(store.context, build, store.coded(step.args[0]))]


#: A function that builds the term, and the tensors or numbers whose terms it takes.
_Recipe = tuple[Callable[..., Term], list[Any]]


def _function(name: str, *settings: Any) -> Callable[..., Term]:
    return lambda *terms: apply(name, *terms, settings=settings)


def _sum(step: Step) -> _Recipe:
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
    values = step.args[0].array
    for_nan = step.argument(1, "nan")
    for_infinities = [step.argument(2, "posinf"), step.argument(3, "neginf")]
    # Left out, an infinity becomes the largest float, which no paper would write.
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


_WITH_SETTINGS: dict[str, Callable[[Step], _Recipe]] = {
    **dict.fromkeys(("add", "sub", "rsub"), _sum),
    **dict.fromkeys(("addcmul", "addcdiv"), _sum_with_product),
    **dict.fromkeys(("clamp", "hardtanh"), _clamp),
    **dict.fromkeys(("leaky_relu", "gelu", "elu", "celu", "softplus"), _activation),
    "div": _quotient,
    "nan_to_num": _nan_to_num,
    "dropout": _dropout,
}
