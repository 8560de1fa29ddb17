"""Lets the claims call a user's layer, network or function in place of gnncheck's own.

A *component* is one of ours that may be replaced, such as ``GINLayer``. A *substitute* is the
user's code for it. Theirs may name its arguments otherwise, or lack some, such as ``eps``. So it is
tried out once, to learn which of our optional arguments it takes, and under which names.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from gnncheck.properties.engine.seeding import seed_all
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.convert import to_array

#: Used as a keyword, this sets the module's one scalar weight after it is built, as for GIN's ε.
_STORED = "its one scalar weight"


@dataclass(frozen=True)
class OptionalArgument:
    """An argument that a substitute need not take. It counts only if it is seen to have an effect.

    Attributes:
        values: two values that should give different modules.
        any_name: whether the argument in the same place may be it, under another name.
        stored: whether it may be a weight of one number, which the constructor does not take.
    """

    values: tuple[Any, Any]
    any_name: bool = True
    stored: bool = False


@dataclass(frozen=True)
class Component:
    """A part of the reference that a user may replace, and how the claims call it.

    Attributes:
        call: that call, in words for the user.
        claims: the ids of the claims that use it.
        inputs: what it is tried on, before any claim runs.
        arguments: gives what a module is built from. None for a function.
        rows: how many rows a module gives for ``inputs``.
    """

    reference: Callable[..., Any]
    call: str
    claims: tuple[str, ...]
    inputs: tuple[Any, ...]
    arguments: Callable[[], tuple[Any, ...]] | None = None
    rows: int = 0
    options: Mapping[str, OptionalArgument] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.reference.__name__


class Substitute:
    """Calls the user's code as the claims call the component. Its arguments' names are free.

    Attributes:
        options: for each option that it takes, its own name for it.
        calls: how often a claim has called it.
    """

    def __init__(self, component: Component, theirs: Callable[..., Any]) -> None:
        self.component = component
        self.calls = 0
        self._theirs = theirs
        self.options: dict[str, str] = {}
        #: Values for the arguments that it needs, and that the claims may not pass.
        self._required: dict[str, Any] = {}
        try:
            self._try_out()
        except Exception as error:
            raise InputError(
                f"the claims call your {component.name} as {component.call}, which failed with "
                f"{type(error).__name__}: {error}\nIf yours is called otherwise, give a small "
                "class that adapts it. `gnncheck check --laws` takes a model of any form"
            ) from error

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Call it with our names for the options. Those that it does not take are dropped."""
        self.calls += 1
        keywords = {}
        for our_name, value in options.items():
            if our_name in self.options:
                keywords[self.options[our_name]] = value
        return self._call(arguments, keywords)

    def _call(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
        passed = {**self._required, **keywords}
        stored = passed.pop(_STORED, None)
        built = self._theirs(*arguments, **passed)
        if stored is not None:
            (scalar,) = filter(_is_scalar_weight, built.state_dict().values())
            scalar.fill_(stored)
        return built

    def _try_out(self) -> None:
        """Call it once, which raises an error if it does not fit, and find its options."""
        component = self.component
        if component.arguments is None:  # It is a function.
            self._theirs(*component.inputs)
            return
        if isinstance(self._theirs, nn.Module):
            raise TypeError("it is a module already built, where the claims need its class")

        their_names = self._match_signatures(given=len(component.arguments()))
        self._build_and_run({})

        for name, option in component.options.items():
            keywords = [name]
            if option.any_name and name in their_names:
                keywords.append(their_names[name])
            if option.stored:
                keywords.append(_STORED)
            for keyword in keywords:
                if self._has_effect(keyword, option):
                    self.options[name] = keyword
                    break

    def _match_signatures(self, given: int) -> dict[str, str]:
        """Pair our parameters with theirs by position, after the first few that are ``given``.

        Gives their name for ours, wherever theirs is a name that we do not use. A parameter of
        theirs that has no default gets ours.
        """
        ours = inspect.signature(self.component.reference).parameters
        theirs = inspect.signature(self._theirs).parameters
        pairs = list(zip(ours.values(), theirs.values(), strict=False))

        their_names = {}
        for our, their in pairs[given:]:
            if their.kind in (their.VAR_POSITIONAL, their.VAR_KEYWORD):
                break
            if their.name not in ours:
                their_names[our.name] = their.name
            if their.default is their.empty:
                counterpart = ours.get(their.name, our)  # By name, or else by position.
                self._required[their.name] = counterpart.default
        return their_names

    def _build_and_run(self, keywords: Mapping[str, Any]) -> tuple[Tensor, int]:
        """The output of a module built with these keywords, and how many parameters it has."""
        component = self.component
        assert component.arguments is not None
        seed_all(0)
        module = self._call(component.arguments(), keywords).double().eval()
        output = module(*(given.clone() for given in component.inputs))
        if not isinstance(output, Tensor):
            raise TypeError(f"it gave a {type(output).__name__}, and no tensor")
        if output.ndim != 2 or len(output) != component.rows:
            raise ValueError(f"it gave shape {list(output.shape)}, not [{component.rows}, width]")
        return output, len(list(module.parameters()))

    def _has_effect(self, keyword: str, option: OptionalArgument) -> bool:
        """Whether two values for this keyword give modules that differ."""
        first_value, second_value = option.values
        try:
            first, first_count = self._build_and_run({keyword: first_value})
            second, second_count = self._build_and_run({keyword: second_value})
        except Exception:  # It does not take this keyword, or not these values.
            return False
        if first_count != second_count:  # As when ε becomes a parameter.
            return True
        return not ROUGHLY.agree(to_array(first), to_array(second))


def _is_scalar_weight(weight: Tensor) -> bool:
    return weight.is_floating_point() and weight.numel() == 1
