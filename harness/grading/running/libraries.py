"""Sees which of a library's code runs during a call, however it is reached."""

import fnmatch
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, ModuleType
from typing import Any

from gnncheck.reference.errors import InputError

#: The modules whose `forward` methods are whole graph layers.
_READY_MADE = ("torch_geometric.nn.conv.", "torch_geometric.nn.dense.dense_", "dgl.nn.")


class Watcher:
    """Watches for ready-made layers, and for the modules, classes and functions in ``forbid``."""

    def __init__(self, forbid: Sequence[str]) -> None:
        self._modules: list[str] = []
        self._code: dict[int, str] = {}
        self._compiled: dict[tuple[str, str], str] = {}
        for pattern in forbid:
            for name, found in _resolved(pattern):
                self._add(name, found)

    def _add(self, name: str, found: Any) -> None:
        if isinstance(found, ModuleType):
            self._modules.append(found.__name__)
        elif inspect.isbuiltin(found) or inspect.ismethoddescriptor(found):
            self._compiled[name.partition(".")[0], found.__name__] = name
        else:
            members = list(vars(found).values()) if isinstance(found, type) else [found]
            # A decorator's own code is shared by all that it wraps.
            inner = [inspect.unwrap(member) for member in members if callable(member)]
            codes = [function.__code__ for function in inner if inspect.isfunction(function)]
            if not codes and not isinstance(found, type):
                raise InputError(f"cannot forbid {name}: calls of it cannot be seen")
            self._code.update({id(code): name for code in codes})

    def watch(self, call: Callable[[], Any]) -> dict[str, list[str]]:
        """The names of the `forbidden` code and of the `ready_made` layers that ``call`` runs."""
        forbidden: set[str] = set()
        ready_made: set[str] = set()
        modules: set[str] = set()

        def see(frame: FrameType, event: str, called: Any) -> None:
            if event == "call":
                modules.add(module := frame.f_globals.get("__name__") or "")
                if id(frame.f_code) in self._code:
                    forbidden.add(self._code[id(frame.f_code)])
                if frame.f_code.co_name == "forward" and module.startswith(_READY_MADE):
                    ready_made.add(frame.f_code.co_qualname.removesuffix(".forward"))
            elif event == "c_call" and self._compiled:
                owner = called.__module__ or type(called.__self__).__module__
                if name := self._compiled.get((owner.partition(".")[0], called.__name__)):
                    forbidden.add(name)

        before = sys.getprofile()
        sys.setprofile(see)
        try:
            call()
        finally:
            sys.setprofile(before)
        for name in self._modules:
            if any(f"{module}.".startswith(f"{name}.") for module in modules):
                forbidden.add(name)
        return {"forbidden": sorted(forbidden), "ready_made": sorted(ready_made)}


def _resolved(pattern: str) -> Iterator[tuple[str, Any]]:
    """What a dotted name stands for. Its last part may have a ``*``."""
    owner, _, last = pattern.rpartition(".")
    try:
        if "*" not in last:
            yield pattern, pkgutil.resolve_name(pattern)
            return
        members = vars(pkgutil.resolve_name(owner))
        if not (names := fnmatch.filter(members, last)):
            raise AttributeError("no name matches")
        yield from ((f"{owner}.{name}", members[name]) for name in names)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot forbid {pattern}, which is not found: {error}") from None
