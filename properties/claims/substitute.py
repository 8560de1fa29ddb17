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

#: A pseudo-keyword, which is never passed to the user's constructor. Its value is written into the
#: module's only scalar weight after the module is built, which is how some GIN layers keep ε.
_SCALAR_WEIGHT = "its one scalar weight"


@dataclass(frozen=True)
class OptionalArgument:
    """A constructor argument of our component that the user's code need not have.

    The user's code is taken to have it only if changing its value is seen to change the module.

    Attributes:
        values: two values that should give different modules.
        may_be_renamed: the user's argument at the same position may be this one under another name.
        may_be_scalar_weight: the user's module may keep the value in a weight of one number, and
            have no argument for it.
    """

    values: tuple[Any, Any]
    may_be_renamed: bool = True
    may_be_scalar_weight: bool = False


@dataclass(frozen=True)
class Component:
    """A part of the reference that a user may replace, and how the claims call it.

    Attributes:
        reference: our class or function.
        call: how the claims call it, in words for the user.
        claims: the ids of the claims that use it.
        inputs: sample inputs, on which the user's code is tried before any claim runs.
        arguments: gives sample arguments for a module's constructor. None for a function.
        rows: how many rows a module should give for ``inputs``.
        options: the constructor's optional arguments, by our name for each.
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
    """Calls the user's code as the claims call the component. Argument names may differ.

    Attributes:
        options: maps our name for each option that the user's code takes to the user's name for it.
        calls: how often a claim has called it.
    """

    def __init__(self, component: Component, theirs: Callable[..., Any]) -> None:
        self.component = component
        self.calls = 0
        self._theirs = theirs
        self.options: dict[str, str] = {}
        #: Defaults for arguments that the user's code requires, but the claims do not always pass.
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
        scalar_value = passed.pop(_SCALAR_WEIGHT, None)
        built = self._theirs(*arguments, **passed)
        if scalar_value is not None:
            (scalar_weight,) = filter(_is_scalar_weight, built.state_dict().values())
            scalar_weight.fill_(scalar_value)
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
            if option.may_be_renamed and name in their_names:
                keywords.append(their_names[name])
            if option.may_be_scalar_weight:
                keywords.append(_SCALAR_WEIGHT)
            for keyword in keywords:
                if self._has_effect(keyword, option):
                    self.options[name] = keyword
                    break

    def _match_signatures(self, given: int) -> dict[str, str]:
        """Pair our constructor's parameters with the user's by position, after the first ``given``.

        Returns the user's name for each parameter that they seem to have renamed. For example,
        ``(mlp, eps)`` and ``(net, epsilon)`` give ``{"eps": "epsilon"}`` with ``given=1``.

        It also fills ``_required``: a parameter of theirs with no default gets our default.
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
