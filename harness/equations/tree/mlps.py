"""Finds the MLPs in an equation, so that each is printed as MLP(x) and defined once.

A *term* is an expression in the equation, with smaller terms as its operands. A linear map W x is a
``Dot`` of the operands (W, x), and a weight's scope is ``CONSTANT``. An ``MLP`` term has its input
as its operand, and a ``body`` in which a placeholder, an ``Argument``, stands for that input.

Terms are visited operands first, so an MLP grows outwards. In W₂ ReLU(W₁ x + b₁) + b₂, the visit to
the map W₂ makes an MLP of both layers. The visit to the outer sum then adds b₂ to that MLP.
"""

from collections import Counter
from itertools import pairwise

from gnncheck.equations.tree import algebra, graph_algebra
from gnncheck.equations.tree import terms as t
from gnncheck.equations.tree.terms import Scope, Term, walk, without_reshape


def as_mlp(term: Term, uses: Counter[Term]) -> Term:
    """Replace linear maps of one module, with activations and norms between them, by an MLP.

    Any other term is returned as it is. ``uses`` says how often each term is used: a hidden layer
    whose result is also used elsewhere cannot be hidden inside an MLP.
    """
    if isinstance(term, t.Sum) and len(term.operands) == 2:
        biased = _input_of_step(term)
        if isinstance(biased, t.MLP) and uses[biased] == 1:
            ends_in_map_without_bias = _is_linear(biased.body)
            if ends_in_map_without_bias:
                return _mlp_of([term, biased])
    if not _is_linear(term):
        return term

    # Follow the steps inwards, as far as the previous linear map or MLP.
    steps = [term]
    while (inner := _input_of_step(steps[-1])) is not None and uses[inner] == 1:
        steps.append(inner)
        if _is_linear(inner) or isinstance(inner, t.MLP):
            has_activation = any(_is_activation(step) for step in steps)
            if has_activation and _module_of(inner) == _module_of(term):
                return _mlp_of(steps)
            break
    return term


def _input_of_step(term: Term) -> Term | None:
    """The one operand that is no weight, if the term could be a step of an MLP. Otherwise None."""
    is_bias_or_function = isinstance(term, t.Sum | t.Apply | t.AlongAxis | t.MLP)
    is_reshape = without_reshape(term) is not term
    features = [each for each in term.operands if each.scope is not Scope.CONSTANT]
    if len(features) == 1 and (is_bias_or_function or is_reshape or _is_linear(term)):
        return features[0]
    return None


def _is_linear(term: Term) -> bool:
    """Whether the term is a product with weights that gives a vector or a number."""
    if not isinstance(term, t.Dot):
        return False
    matrix, _ = term.operands
    return matrix.scope is Scope.CONSTANT and len(term.shape) <= 1


def _is_activation(term: Term) -> bool:
    return isinstance(term, t.Apply) and term.function not in ("dropout", "BatchNorm")


def _module_of(linear: Term) -> list[str]:
    """The path of the module that holds a linear layer: ``["mlp"]`` for ``mlp.0.weight``."""
    if isinstance(linear, t.MLP):  # Take the MLP's first layer.
        linear = next(each for each in walk([linear.body]) if _is_linear(each))
    matrix, _ = linear.operands
    names = [each.name for each in walk([matrix]) if isinstance(each, t.Weight)]
    return names[0].split(".")[:-2] if names else []


def _mlp_of(steps: list[Term]) -> Term:
    """The MLP made of these steps, which are listed from the outermost inwards."""
    innermost = steps[-1]
    if isinstance(innermost, t.MLP):
        mlp_input, body = innermost.operand, innermost.body
    else:
        matrix, vector = innermost.operands
        mlp_input = algebra.squeeze(vector)
        # An MLP treats each row alike, whether of a node or of an edge. One scope for every
        # placeholder gives the same MLP the same body wherever it is applied.
        placeholder = t.Argument(operands=(), shape=mlp_input.shape, scope=Scope.PER_NODE)
        body = graph_algebra.rebuilt(
            innermost, [matrix, algebra.reshape(placeholder, vector.shape)]
        )
    # Redo each further step, with the body so far in place of the step before.
    for inner, outer in pairwise(reversed(steps)):
        body = graph_algebra.rebuilt(
            outer, [body if each is inner else each for each in outer.operands]
        )
    return t.MLP((mlp_input,), body.shape, mlp_input.scope, body)
