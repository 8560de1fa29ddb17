"""A user's layer, network or function, called in place of a component of the reference."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from gnncheck.properties.engine.seeding import seed_all
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.convert import to_array

#: Stands for the name of an argument, where an option is the module's own single number.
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
        self.component, self._theirs, self.calls = component, theirs, 0
        self.options: dict[str, str] = {}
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
        """Options that it does not take are dropped."""
        self.calls += 1
        taken = {self.options[name]: options[name] for name in options if name in self.options}
        return self._call(arguments, taken)

    def _call(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
        passed = {**self._required, **keywords}
        stored = passed.pop(_STORED, None)
        built = self._theirs(*arguments, **passed)
        if stored is not None:
            (scalar,) = (w for w in built.state_dict().values() if _is_scalar_weight(w))
            scalar.fill_(stored)
        return built

    def _try_out(self) -> None:
        component = self.component
        if component.arguments is None:
            self._theirs(*component.inputs)
            return
        if isinstance(self._theirs, nn.Module):
            raise TypeError("it is a module already built, where the claims need its class")
        ours = list(inspect.signature(component.reference).parameters.values())
        theirs = list(inspect.signature(self._theirs).parameters.values())
        our_names = {parameter.name for parameter in ours}
        renamed = {}
        for mine, other in list(zip(ours, theirs, strict=False))[len(component.arguments()) :]:
            if other.kind in (other.VAR_POSITIONAL, other.VAR_KEYWORD):
                break
            if other.name not in our_names:
                renamed[mine.name] = other.name
            if other.default is other.empty:
                namesake = next((one for one in ours if one.name == other.name), mine)
                self._required[other.name] = namesake.default
        self._observe({})
        for name, option in component.options.items():
            candidates = [name]
            if option.any_name and name in renamed:
                candidates.append(renamed[name])
            if option.stored:
                candidates.append(_STORED)
            if found := next((one for one in candidates if self._has_effect(one, option)), None):
                self.options[name] = found

    def _observe(self, keywords: Mapping[str, Any]) -> tuple[Tensor, int]:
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
        try:
            (one, count), (other, other_count) = (
                self._observe({keyword: value}) for value in option.values
            )
        except Exception:  # It does not take this keyword, or not these values.
            return False
        return count != other_count or not ROUGHLY.agree(to_array(one), to_array(other))


def _is_scalar_weight(weight: Tensor) -> bool:
    return weight.is_floating_point() and weight.numel() == 1
