"""The terms that an equation is made of.

A *term* is an expression such as W x_j, with smaller terms as its operands. Node i receives a
message, and node j sends it. A term has one array for each graph, node i, or pair of nodes (i, j),
and ``shape`` is the shape of one such array. So a term says nothing of how a model stores its rows.

Equal terms are one object, and are compared with ``is``. Build them with the functions of
``algebra`` and ``graph_algebra``.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from functools import cached_property
from math import prod
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from gnncheck.reference.graphs.graph import Array


class Scope(IntEnum):
    """What a term has one value for. A later scope is *wider*, and compares as greater."""

    CONSTANT = 0  # A weight or a number, which is the same everywhere.
    PER_GRAPH = 1
    PER_NODE = 2
    PER_PAIR = 3


class Reach(StrEnum):
    """Which other nodes j belong to a node i."""

    NONE = "none"
    IN = "in"  # There is an edge j → i.
    OUT = "out"
    EITHER = "either"
    GRAPH = "graph"
    BATCH = "batch"  # The nodes of all graphs in the batch.


#: The reaches that follow edges, and do not take a whole graph or batch.
ALONG_EDGES = (Reach.IN, Reach.OUT, Reach.EITHER)


class Neighbourhood(NamedTuple):
    """A set of nodes j for each node i. With ``with_self``, i itself is among them."""

    reach: Reach
    with_self: bool = False

    def reversed(self) -> "Neighbourhood":
        opposite = {Reach.IN: Reach.OUT, Reach.OUT: Reach.IN}
        return self._replace(reach=opposite.get(self.reach, self.reach))


ITSELF = Neighbourhood(Reach.NONE, with_self=True)
#: Every neighbourhood that is not empty. Each comes before any that contains it.
NEIGHBOURHOODS = [ITSELF] + [
    Neighbourhood(reach, with_self)
    for reach in Reach
    if reach is not Reach.NONE
    for with_self in (False, True)
]


class FrozenArray:
    """An array that can be part of a term, since it is compared by its contents."""

    def __init__(self, values: Array) -> None:
        self.array = values
        self._contents = values.shape, values.tobytes()

    def __hash__(self) -> int:
        return hash(self._contents)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FrozenArray) and self._contents == other._contents


_existing: WeakValueDictionary[Hashable, "Term"] = WeakValueDictionary()


class _OneOfEach(type):
    """Interns terms: a constructor returns the existing term with the same fields, if any."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        term = super().__call__(*args, **kwargs)
        term = _existing.setdefault((cls, *vars(term).values()), term)
        # Fill the cached properties now. Those of the operands are already filled, so this never
        # recurses through a deep tree.
        _ = term.depth, term.depends_only_on_edges, term.mixes_nodes, term.ends_used
        return term


@dataclass(frozen=True, eq=False, repr=False)
class Term(metaclass=_OneOfEach):
    """The base of all terms.

    In ``Σ_j W x_j``, W is constant, x is per node, x_j is per pair, and the sum is per node again.
    ``shape`` leaves out the axes of nodes, so the shape of x is ``(features,)``.
    """

    operands: tuple["Term", ...]
    shape: tuple[int, ...]
    scope: Scope

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def operand(self) -> "Term":
        """The first operand, which for most terms is the only one."""
        return self.operands[0]

    @cached_property
    def depth(self) -> int:
        return 1 + max((each.depth for each in self.operands), default=0)

    @cached_property
    def depends_only_on_edges(self) -> bool:
        """Whether the term follows from the edges alone, with no feature and no weight."""
        if isinstance(self, Input):
            return self.from_edges
        if isinstance(self, Unread) and self.has_hidden_inputs:
            return False
        is_learnt = isinstance(self, Weight | MLP)
        return not is_learnt and all(each.depends_only_on_edges for each in self.operands)

    @cached_property
    def mixes_nodes(self) -> bool:
        """Whether features pass from node to node anywhere inside the term."""
        mixing = Aggregate | OperatorPower | Pool | Softmax | FlattenedNodes | Unread
        if isinstance(self, mixing) and not self.depends_only_on_edges:
            return True
        return any(each.mixes_nodes for each in self.operands)

    @cached_property
    def ends_used(self) -> frozenset[str]:
        """Which of "i" and "j" a per-pair term depends on. Empty for any other term."""
        if self.scope < Scope.PER_PAIR:
            return frozenset()
        if isinstance(self, AtEnd):
            return frozenset(self.end)
        if isinstance(self, Softmax | Unread) or not self.operands:
            return frozenset("ij")
        return frozenset().union(*(each.ends_used for each in self.operands))


@dataclass(frozen=True, eq=False, repr=False)
class Number(Term):
    """One number."""

    value: float


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Term):
    """An array that the model's code makes, and that is the same in every call."""

    values: FrozenArray


@dataclass(frozen=True, eq=False, repr=False)
class Weight(Term):
    """A parameter or a buffer of the model."""

    name: str


@dataclass(frozen=True, eq=False, repr=False)
class Input(Term):
    """An argument of the model. ``from_edges`` marks a scaled adjacency matrix or a Laplacian."""

    name: str
    from_edges: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class IsNeighbour(Term):
    """1 if j is in the neighbourhood of i, and else 0."""

    neighbourhood: Neighbourhood


@dataclass(frozen=True, eq=False, repr=False)
class AtEnd(Term):
    """A per-node term, taken at the end ``"i"`` or ``"j"`` of a pair: x_i or x_j."""

    end: str


@dataclass(frozen=True, eq=False, repr=False)
class Swapped(Term):
    """A per-pair term, taken at (j, i)."""


@dataclass(frozen=True, eq=False, repr=False)
class Diagonal(Term):
    """A per-pair term, taken at (i, i)."""


@dataclass(frozen=True, eq=False, repr=False)
class Pick(Term):
    """Some entries of the operand, by their flat positions: a reshape, a slice or a transpose."""

    positions: FrozenArray


@dataclass(frozen=True, eq=False, repr=False)
class Concat(Term):
    """The operands, end to end."""

    axis: int


@dataclass(frozen=True, eq=False, repr=False)
class Sum(Term):
    """The sum of the operands."""


@dataclass(frozen=True, eq=False, repr=False)
class Product(Term):
    """``coefficient`` times each operand to its power, entry by entry."""

    coefficient: float
    powers: tuple[float, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Term):
    """One of ``functions.POINTWISE``, entry by entry."""

    function: str
    settings: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class AlongAxis(Term):
    """One of ``functions.ALONG_AN_AXIS``. The axis is counted from the end, and so negative."""

    function: str
    axis: int
    settings: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Dot(Term):
    """The product of two operands, summed over their last axis. A linear map is one."""


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Term):
    """The sum, mean, max or the like over some axes of the operand's own array."""

    reduction: str
    axes: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Lookup(Term):
    """The row of the first operand, a table, that the second one names."""


@dataclass(frozen=True, eq=False, repr=False)
class Aggregate(Term):
    """For each i, the sum, mean, max, min, var or std of the first operand over the neighbours j.

    An optional second operand is a condition that j must also meet. ``if_empty`` is the value for a
    node with no such j.
    """

    reduction: str
    neighbourhood: Neighbourhood
    if_empty: float = 0.0

    @property
    def message(self) -> Term:
        return self.operands[0]

    @property
    def conditions(self) -> tuple[Term, ...]:
        """The condition on j, such as "the edge's type is 2", or else nothing."""
        return self.operands[1:]


@dataclass(frozen=True, eq=False, repr=False)
class Pool(Term):
    """The sum, mean, max or min over the nodes of a graph, or of the whole batch."""

    reduction: str
    reach: Reach


@dataclass(frozen=True, eq=False, repr=False)
class Softmax(Term):
    """A softmax across nodes, and not across features.

    With per-pair scores, it covers the pairs of the neighbourhood. If ``over`` is "j", the results
    for each receiver i sum to 1, and if it is "i", those for each sender j do. With per-node
    scores, the results sum to 1 over each graph or over the batch, as the neighbourhood's reach
    says.
    """

    neighbourhood: Neighbourhood
    over: str = "j"


@dataclass(frozen=True, eq=False, repr=False)
class FlattenedNodes(Term):
    """The rows of a graph's nodes end to end, for a model that takes graphs of one size only."""


@dataclass(frozen=True, eq=False, repr=False)
class Argument(Term):
    """The placeholder z in the body of an :class:`MLP` or of an :class:`OperatorPower`."""


@dataclass(frozen=True, eq=False, repr=False)
class MLP(Term):
    """An MLP: ``body``, with the operand in place of its :class:`Argument`."""

    body: Term


@dataclass(frozen=True, eq=False, repr=False)
class OperatorPower(Term):
    """Sᵏ x: a linear operator on the graph, applied ``power`` times. ``body`` is S's formula."""

    body: Term
    power: int


@dataclass(frozen=True, eq=False, repr=False)
class Outer(Term):
    """The second operand times each entry of the first, end to end. Both are vectors."""


@dataclass(frozen=True, eq=False, repr=False)
class Unread(Term):
    """An unknown function of the operands and of the graph, for code whose formula was not found.

    Attributes:
        key: identifies the model's tensor that supplies this term's values.
        cause: the operation for which no formula was found, and where that is in the code.
        has_hidden_inputs: it may depend on more than the operands, through code outside torch.
    """

    key: Hashable
    cause: str
    has_hidden_inputs: bool = False


def walk(roots: Iterable[Term]) -> list[Term]:
    """Every term once, after its operands. The deepest operand is first, so layers are in order."""
    found: dict[Term, None] = {}
    waiting = [(root, False) for root in reversed(list(roots))]
    while waiting:
        term, is_ready = waiting.pop()
        if is_ready:
            found[term] = None
        elif term not in found:
            waiting.append((term, True))
            deepest_first = sorted(term.operands, key=lambda each: -each.depth)
            waiting += [(each, False) for each in reversed(deepest_first)]
    return list(found)


def keeps_order(term: Pick) -> bool:
    """Whether the pick only reshapes its operand."""
    return np.array_equal(term.positions.array.ravel(), np.arange(term.operand.size))


def without_reshape(term: Term) -> Term:
    """The term without a reshape around it."""
    return term.operand if isinstance(term, Pick) and keeps_order(term) else term
