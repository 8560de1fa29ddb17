"""The one list of options, and the checks on their values.

Each option is declared once, with its type and its help. The keyword arguments in Python and
pytest, the flags of the command line and the keys of pyproject.toml are all made from that.

A *target* is text that names an object to load, such as ``net.py:Net(4, 16)``. Outside Python,
an option whose value is an object is given as a target.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import inf
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict, TypeVar, cast, get_args, get_type_hints

from gnncheck.generators.domain import Domain
from gnncheck.generators.short_corpus import PROFILES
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

#: The least and the greatest value of each option that is a whole number.
_BOUNDS = {
    "features": (1, MAX_WIDTH),
    "edge_features": (1, MAX_WIDTH),
    "hops": (0, MAX_WIDTH),
    "seed": (0, 2**60),
}


class Option(NamedTuple):
    """An option's help text, and how it is written outside Python.

    Attributes:
        written: its type in pyproject.toml and on the command line. None if it is for Python only.
        flag: its name on the command line, if that differs from its name in Python.
        is_target: its text names an object to load.
        is_built: if that object is a function of no arguments, it is called to give the value.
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
    """An example of several calls. The first shows how to call. Each adds its graphs to try."""

    calls: Sequence[RealCall]


def _target(help: str, is_built: bool = True) -> Option:
    """An option that is written as a target outside Python."""
    return Option(help, written=str, is_target=True, is_built=is_built)


class CallOptions(TypedDict, total=False):
    """How to call a model. Each edits the spec that is proposed, or the one that is given."""

    spec: Annotated[
        Spec | None, Option("A spec, or a JSON file of one. Then nothing is guessed.", str)
    ]
    features: Annotated[int | None, Option("The width of the node features.", int)]
    edge_features: Annotated[int | None, Option("The width of the edge features.", int)]
    inputs: Annotated[
        Mapping[str, str | Field | Kind] | None,
        Option(
            "What an argument holds, as in h=node:8 or knn=ref:node.", dict[str, str], flag="input"
        ),
    ]
    output: Annotated[
        str | None,
        Option("What the output's rows are: node, edge, pair, query, graph or batch.", str),
    ]
    outputs: Annotated[
        Mapping[Any, str | Field | Kind] | None,
        Option("How an output rotates, as in dipole=vector or f=forces.", dict[str, str]),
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
        Callable[[Any], Any] | None, _target("A function of a Data that recomputes derived inputs.")
    ]
    device: Annotated[Any, Option("cpu, cuda or cuda:N. By default, where the weights are.", str)]


class Options(CallOptions, total=False):
    """The options of ``check``: how to call a model, and what to check."""

    laws: Annotated[
        Sequence[str | Law] | None,
        Option("The laws to check, in place of the default ones.", list[str]),
    ]
    strict: Annotated[bool | None, Option("Let advice fail too.", bool)]
    profile: Annotated[
        str | None, Option("How many graphs to try: quick, default or thorough.", str)
    ]
    budget: Annotated[
        float | None, Option("Seconds for the check. Unfinished laws are inconclusive.", float)
    ]
    seed: Annotated[int | None, Option("The same seed gives the same report. By default 0.", int)]
    graphs: Annotated[
        Any, _target("A Hypothesis strategy of Graphs, or a list of them, to search as well.")
    ]
    training: Annotated[bool | None, Option("Run in training mode, with dropout off.", bool)]
    hops: Annotated[int | None, Option("How far a node may see, for locality and subgraph.", int)]
    fresh: Annotated[Callable[[], Any] | None, Option("Builds a new instance, for the law reload.")]
    expected_failures: Annotated[
        Mapping[str, str] | None,
        Option(
            "The reason for each law that is known to fail.", dict[str, str], flag="expect-failure"
        ),
    ]
    store: Annotated[
        Path | str | None,
        Option("The folder for counterexamples, which are tried first next time.", str | bool),
    ]


class TargetOptions(Options, total=False):
    """With the options that apply to a target, such as ``net.py:Net(4, 16)``."""

    weights: Annotated[str | None, Option("A checkpoint: FILE or FILE:KEY. It runs no code.", str)]
    same: Annotated[
        Path | str | None, Option("A second target, or a record, that it should agree with.", str)
    ]
    since: Annotated[
        str | None, Option("A git revision, at which the same target should agree with it.", str)
    ]
    equivalent: Annotated[
        str | None, Option("A reference whose formula it should have, whatever the weights.", str)
    ]
    weight_map: Annotated[
        str | None, Option("A function from the other's state dict to the target's.", str)
    ]
    timeout: Annotated[
        float | None,
        Option("Seconds without progress before a stop. By default 60, or 600 for watch.", float),
    ]


@cache
def options_in(listed: type) -> dict[str, Option]:
    """The options that one of the classes above declares, by name."""
    hints = get_type_hints(listed, include_extras=True)
    # Each hint is Annotated[type, Option].
    return {name: get_args(hint)[1] for name, hint in hints.items()}


def flag_of(name: str) -> str:
    """An option's flag on the command line, such as ``--edge-features``."""
    option = options_in(TargetOptions)[name]
    return "--" + (option.flag or name.replace("_", "-"))


def spell_out_keywords(function: Callable[..., Any], hints: Mapping[str, Any]) -> None:
    """Replace ``**keywords`` in a function's signature with one optional keyword for each hint."""
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    for name, hint in hints.items():
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        )
    function.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]


def takes(listed: type) -> Callable[[Function], Function]:
    """Show the function's ``**options`` as keyword arguments, in its signature and its help."""

    def decorate(function: Function) -> Function:
        spell_out_keywords(function, get_type_hints(listed))
        helps = [f"    {name}: {option.help}" for name, option in options_in(listed).items()]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *helps])
        return function

    return decorate


def validated(given: Mapping[str, Any], listed: type = Options) -> Options:
    """The options that are not None, with ``domain`` as a Domain and ``laws`` as a list.

    Raises:
        InputError: for an option that is unknown, or whose value cannot be right.
    """
    _require_known_names(given, options_in(listed))
    options = {name: value for name, value in given.items() if value is not None}

    for name, value in options.items():
        _require_valid(name, value)
    if "example" in options and ("data" in options or "call" in options):
        raise InputError("example= stands alone: give either it, or data= and call=")

    if "domain" in options:
        options["domain"] = as_domain(options["domain"])
    if "laws" in options:
        options["laws"] = as_laws(options["laws"])
    return cast(Options, options)


def as_laws(laws: Any) -> list[Any]:
    """A list of laws or their names, from one or from several."""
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


def _require_known_names(given: Mapping[str, Any], known: Mapping[str, Option]) -> None:
    unknown = sorted(given.keys() - known.keys())
    if unknown:
        advice = did_you_mean(unknown[0], known) or f" The options are: {', '.join(sorted(known))}"
        raise InputError(f"unknown option {', '.join(unknown)}.{advice}")


def _require_valid(name: str, value: Any) -> None:
    """Raise InputError if this option cannot have this value, whatever the others are."""
    if name in _BOUNDS:
        _require_whole_number(name, value, *_BOUNDS[name])
    elif name in ("cutoff", "budget"):
        _require_positive_number(name, value)
    elif name in ("call", "transform", "fresh") and not callable(value):
        raise InputError(f"{name} must be callable, got {type(value).__name__}")
    elif name == "output" and value not in OUTPUT_LEVELS:
        raise InputError(f"output must be one of {', '.join(OUTPUT_LEVELS)}, got {value!r}")
    elif name == "profile" and value not in tuple(PROFILES):
        raise InputError(f"profile must be one of {', '.join(PROFILES)}, got {value!r}")
    elif name == "spec" and not isinstance(value, Spec):
        raise InputError("spec must be a Spec: see gnncheck.infer and gnncheck.Spec.from_dict")
    elif name == "inputs":
        for argument, declared in value.items():
            _require_role(argument, declared)
    elif name == "outputs":
        for output, declared in value.items():
            _require_kind(output, declared)
    elif name == "expected_failures":
        _require_reasons(value)


def _require_whole_number(name: str, value: Any, least: int, most: int) -> None:
    # isinstance would let True and False through.
    if type(value) is not int or not least <= value <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most}, got {value!r}")


def _require_positive_number(name: str, value: Any) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not 0 < float(value) < inf:
        raise InputError(f"{name} must be a positive number, got {value!r}")


def _is_kind(declared: Any) -> bool:
    """Whether it is one of KIND_WORDS, or an object that says the same."""
    if isinstance(declared, str):
        return declared in KIND_WORDS or declared.startswith("irreps:")
    return isinstance(declared, Field) or as_kind(declared) is not None


def _require_kind(name: str, declared: Any) -> None:
    if not _is_kind(declared):
        kinds = ", ".join(KIND_WORDS)
        raise InputError(f"{declared!r} is no kind for {name!r}: use one of {kinds}")


def _require_role(name: str, declared: Any) -> None:
    """An input is declared by a kind or a role. A role may have a detail, as in ``node:8``."""
    if _is_kind(declared):
        return
    role, _, detail = str(declared).partition(":")
    is_width = detail.isdecimal() and 0 < int(detail) <= MAX_WIDTH
    # The detail of a reference is what it points at, as in ref:node.
    detail_fits = not detail or is_width or role == "ref"
    if role not in ROLES or not detail_fits:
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
