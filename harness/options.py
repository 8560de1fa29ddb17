"""What a user can say about a model, the same through Python, pytest and the command line."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gnncheck.generators.domain import Domain
from gnncheck.reference.errors import InputError

#: What an argument can be declared to hold.
ROLES = (
    "node",
    "edge",
    "graph",
    "node_category",
    "edge_category",
    "edge_weight",
    "positions",
    "edge_index",
    "queries",
    "batch",
    "adjacency",
    "sparse_adjacency",
    "padded_adjacency",
    "mask",
    "data",
    "num_nodes",
    "num_graphs",
    "constant",
)
OUTPUT_LEVELS = ("node", "edge", "pair", "query", "graph", "batch")
MAX_WIDTH = 100_000


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to call a model. Whatever is left out is inferred.

    Attributes:
        features, edge_features: the width of generated node and edge features.
        inputs: the role of an argument, by its name: one of ``ROLES``, or ``"node:8"``.
        output: the level of the output, one of ``OUTPUT_LEVELS``.
        domain: the graphs that the model is meant for.
        example: the positional arguments of one real call, or a dict of its keyword arguments.
        data: PyG ``Data`` objects to learn features and structure from.
        call: ``call(model, graphs)`` runs the model on a list of ``Data``.
        transform: makes derived inputs again, from each ``Data``.
        device: where to run. By default, where the model's weights are.
        training: run in training mode, with dropout off.
        hops: how far a node may see, for ``locality``.
        positions: the input that holds coordinates, for the laws about space.
        fresh: builds a new instance, for ``reload``.
    """

    features: int | None = None
    edge_features: int | None = None
    inputs: Mapping[str, str] = field(default_factory=dict)
    output: str | None = None
    domain: Domain | None = None
    example: Any = None
    data: Sequence[Any] | None = None
    call: Callable[[Any, list[Any]], Any] | None = None
    transform: Callable[[Any], Any] | None = None
    device: Any = None
    training: bool = False
    hops: int | None = None
    positions: str | None = None
    fresh: Callable[[], Any] | None = None

    def __post_init__(self) -> None:
        for name, least in (("features", 1), ("edge_features", 1), ("hops", 0)):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and least <= value <= MAX_WIDTH):
                raise InputError(f"{name} must be from {least} to {MAX_WIDTH}, got {value!r}")
        for name, declared in self.inputs.items():
            role, _, width = str(declared).partition(":")
            if role not in ROLES or not (
                not width or (width.isdecimal() and 0 < int(width) <= MAX_WIDTH)
            ):
                raise InputError(
                    f"{declared!r} is no role for {name!r}: use one of {', '.join(ROLES)}, "
                    "with a width if needed, as in node:8"
                )
        if self.output not in (None, *OUTPUT_LEVELS):
            raise InputError(
                f"output must be one of {', '.join(OUTPUT_LEVELS)}, got {self.output!r}"
            )
        if self.example is not None and (self.data is not None or self.call is not None):
            raise InputError("example= stands alone: give either it, or data= and call=")
        for name in ("call", "transform", "fresh"):
            if getattr(self, name) is not None and not callable(getattr(self, name)):
                raise InputError(
                    f"{name} must be callable, got {type(getattr(self, name)).__name__}"
                )
        if self.domain is not None:
            object.__setattr__(self, "domain", as_domain(self.domain))


def as_domain(value: Any) -> Domain:
    """A Domain, from one or from a mapping of its fields."""
    try:
        return value if isinstance(value, Domain) else Domain(**value)
    except TypeError as error:
        fields = ", ".join(Domain.__dataclass_fields__)
        raise InputError(f"{value!r} is no domain ({error}). Its fields are: {fields}") from None
