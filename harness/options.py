"""The one list of options. Python, pytest, the command line and pyproject.toml all follow it."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import inf
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict, TypeVar, cast, get_args, get_type_hints

from gnncheck.generators.domain import Domain
from gnncheck.generators.spec.field import MAX_WIDTH, Field, Kind, as_kind
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.law import Law
from gnncheck.reference.errors import InputError, did_you_mean

#: What an argument can be declared to hold.
ROLES = (
    *("node", "edge", "graph", "node_category", "edge_category", "edge_weight", "positions"),
    *("edge_index", "queries", "batch", "adjacency", "sparse_adjacency", "padded_adjacency"),
    *("mask", "data", "num_nodes", "num_graphs", "constant", "ref", "incidence", "seeds"),
    "weights",
)
#: How an input or an output can be declared to move in space. Its rows are then inferred.
KIND_WORDS = (
    *("scalar", "point", "vector", "pseudovector", "tensor", "irreps", "cell"),
    *("energy", "forces", "stress"),
)
OUTPUT_LEVELS = ("node", "edge", "pair", "query", "graph", "batch")
Function = TypeVar("Function", bound=Callable[..., Any])


class Option(NamedTuple):
    """An option's help text, and how it is written outside Python.

    Attributes:
        written: its type in pyproject.toml and on the command line, or None if it has none there.
        flag: its name on the command line, if that is another.
        is_target: its text names an object to load.
        is_built: a function of no arguments that it names is called for its value.
    """

    help: str
    written: Any = None
    flag: str | None = None
    is_target: bool = False
    is_built: bool = False


class RealCall(NamedTuple):
    """The arguments of one call."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class RealCalls(NamedTuple):
    """An example of several calls. The first shows how to call, and all give their graphs."""

    calls: Sequence[RealCall]


def _target(help: str, is_built: bool = True) -> Option:
    return Option(help, str, is_target=True, is_built=is_built)


class CallOptions(TypedDict, total=False):
    """How to call a model. Each edits the spec that is proposed, or the one that is given."""

    spec: Annotated[
        Spec | None, Option("A spec, or a JSON file of one. Then nothing is guessed.", str)
    ]
    features: Annotated[int | None, Option("The width of the node features.", int)]
    edge_features: Annotated[int | None, Option("The width of the edge features.", int)]
    inputs: Annotated[
        Mapping[str, str | Field | Kind] | None,
        Option("What an argument holds, as in h=node:8 or knn=ref:node.", dict[str, str], "input"),
    ]
    output: Annotated[
        str | None,
        Option("What the output's rows are: node, edge, pair, query, graph or batch.", str),
    ]
    outputs: Annotated[
        Mapping[Any, str | Field | Kind] | None,
        Option("How an output moves, as in dipole=vector or f=forces.", dict[str, str]),
    ]
    cutoff: Annotated[
        float | None, Option("The edges are all the pairs of atoms within this distance.", float)
    ]
    positions: Annotated[str | None, Option("The input that holds coordinates.", str)]
    domain: Annotated[
        Domain | Mapping[str, Any] | None,
        Option("The graphs that the model is for, as in directed min_nodes=2.", dict[str, Any]),
    ]
    example: Annotated[Any, _target("The arguments of one real call, as a tuple or a dict.")]
    data: Annotated[Any, _target("PyG Data or ASE Atoms to learn from, or an XYZ file.")]
    call: Annotated[
        Callable[[Any, list[Any]], Any] | None,
        _target("call(model, graphs), which runs the model on a list of Data.", is_built=False),
    ]
    transform: Annotated[
        Callable[[Any], Any] | None, _target("Makes derived inputs again from each Data.")
    ]
    device: Annotated[Any, Option("cpu, cuda or cuda:N. By default, where the weights are.", str)]


class Options(CallOptions, total=False):
    """The options of ``check``: how to call a model, and what to check."""

    laws: Annotated[
        Sequence[str | Law] | None,
        Option("The laws to check, in place of the default ones.", list[str]),
    ]
    strict: Annotated[bool | None, Option("Let advice fail too.", bool)]
    budget: Annotated[
        float | None, Option("Seconds for the check. Unfinished laws are inconclusive.", float)
    ]
    seed: Annotated[int | None, Option("The same seed gives the same report. By default 0.", int)]
    graphs: Annotated[
        Any, _target("A Hypothesis strategy of Graphs, or a list of them, to search as well.")
    ]
    training: Annotated[bool | None, Option("Run in training mode, with dropout off.", bool)]
    hops: Annotated[int | None, Option("How far a node may see, for the law locality.", int)]
    fresh: Annotated[Callable[[], Any] | None, Option("Builds a new instance, for the law reload.")]
    expected_failures: Annotated[
        Mapping[str, str] | None,
        Option("The reason for each law that is known to fail.", dict[str, str], "expect-failure"),
    ]
    store: Annotated[
        Path | str | None,
        Option("The folder for counterexamples, which are tried first next time.", str | bool),
    ]


class TargetOptions(Options, total=False):
    """With the options that apply to a target, such as ``net.py:Net(4, 16)``."""

    weights: Annotated[str | None, Option("A checkpoint: FILE or FILE:KEY. It runs no code.", str)]
    same: Annotated[str | None, Option("A second target, which the first should agree with.", str)]
    timeout: Annotated[
        float | None,
        Option("Seconds without progress before a stop. By default 60, or 600 for watch.", float),
    ]


@cache
def options_in(listed: type) -> dict[str, Option]:
    hints = get_type_hints(listed, include_extras=True)
    return {name: get_args(hint)[1] for name, hint in hints.items()}


def takes(listed: type) -> Callable[[Function], Function]:
    """Show the function's ``**options`` as keyword arguments, in its signature and its help."""

    def spell_out(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
            for name, hint in get_type_hints(listed).items()
        ]
        helps = [f"    {name}: {option.help}" for name, option in options_in(listed).items()]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *helps])
        function.__signature__ = signature.replace(parameters=own + keywords)  # type: ignore[attr-defined]
        return function

    return spell_out


def validated(given: Mapping[str, Any], listed: type = Options) -> Options:
    """The options that are not None. Raises InputError for one that cannot be right."""
    known = options_in(listed)
    if unknown := sorted(given.keys() - known.keys()):
        advice = did_you_mean(unknown[0], known) or f" The options are: {', '.join(sorted(known))}"
        raise InputError(f"unknown option {', '.join(unknown)}.{advice}")
    options = {name: value for name, value in given.items() if value is not None}
    bounds = {"features": 1, "edge_features": 1, "hops": 0, "seed": 0}
    for name in bounds.keys() & options.keys():
        value, most = options[name], 2**60 if name == "seed" else MAX_WIDTH
        if type(value) is not int or not bounds[name] <= value <= most:
            raise InputError(
                f"{name} must be a whole number from {bounds[name]} to {most}, got {value!r}"
            )
    for name in ("call", "transform", "fresh"):
        if name in options and not callable(options[name]):
            raise InputError(f"{name} must be callable, got {type(options[name]).__name__}")
    if "example" in options and options.keys() & {"data", "call"}:
        raise InputError("example= stands alone: give either it, or data= and call=")
    if options.get("output", "node") not in OUTPUT_LEVELS:
        levels = ", ".join(OUTPUT_LEVELS)
        raise InputError(f"output must be one of {levels}, got {options['output']!r}")
    if not isinstance(options.get("spec"), Spec | None):
        raise InputError("spec must be a Spec: see gnncheck.infer and gnncheck.Spec.from_dict")
    for name, role in options.get("inputs", {}).items():
        _require_role(name, role)
    for name, kind in options.get("outputs", {}).items():
        if not _is_kind(kind):
            raise InputError(
                f"{kind!r} is no kind for {name!r}: use one of {', '.join(KIND_WORDS)}"
            )
    for name in options.keys() & {"cutoff", "budget"}:
        value = options[name]
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < inf:
            raise InputError(f"{name} must be a positive number, got {value!r}")
    _require_reasons(options.get("expected_failures", {}))
    if "domain" in options:
        options["domain"] = as_domain(options["domain"])
    if "laws" in options:
        options["laws"] = as_laws(options["laws"])
    return cast(Options, options)


def as_laws(laws: Any) -> list[Any]:
    listed = [laws] if isinstance(laws, str | Law) else list(laws)
    if not listed:
        raise InputError("laws is empty, so nothing would be checked")
    return listed


def as_domain(value: Any) -> Domain:
    """A Domain, from one or from a mapping of its fields."""
    try:
        return value if isinstance(value, Domain) else Domain(**value)
    except TypeError as error:
        fields = ", ".join(Domain.__dataclass_fields__)
        raise InputError(f"{value!r} is no domain ({error}). Its fields are: {fields}") from None


def _is_kind(declared: Any) -> bool:
    if isinstance(declared, str):
        return declared in KIND_WORDS or declared.startswith("irreps:")
    return isinstance(declared, Field) or as_kind(declared) is not None


def _require_role(name: str, declared: Any) -> None:
    if _is_kind(declared):
        return
    role, _, detail = str(declared).partition(":")
    has_width = detail.isdecimal() and 0 < int(detail) <= MAX_WIDTH
    if role not in ROLES or (detail and role != "ref" and not has_width):
        raise InputError(
            f"{declared!r} is no role for {name!r}: use one of {', '.join(ROLES)}, "
            "with a width if needed, as in node:8"
        )


def _require_reasons(expected_failures: Any) -> None:
    if not isinstance(expected_failures, Mapping):
        raise InputError("expected_failures must map each law to the reason why it fails")
    for name, reason in expected_failures.items():
        if not isinstance(reason, str) or not reason.strip():
            raise InputError(f"the expected failure of {name} needs a reason")
