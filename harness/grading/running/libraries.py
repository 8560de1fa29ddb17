"""Sees which of a library's code runs during a call, however it is reached."""

import fnmatch
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

from gnncheck.reference.errors import InputError

#: The modules whose `forward` methods are whole graph layers.
_READY_MADE = ("torch_geometric.nn.conv.", "torch_geometric.nn.dense.dense_", "dgl.nn.")


class LibraryWatcher:
    """Watches for ready-made layers, and for the modules, classes and functions in ``forbid``."""

    def __init__(self, forbid: Sequence[str]) -> None:
        self._modules: list[str] = []
        #: The forbidden name behind each Python function, by the id of its code.
        self._code: dict[int, str] = {}
        #: The same for compiled functions, by their top package and their own name.
        self._compiled: dict[tuple[str, str], str] = {}
        for pattern in forbid:
            for name, found in _resolved(pattern):
                self._add(name, found)

    def _add(self, name: str, found: Any) -> None:
        """Watch for calls of ``found``: a module, a compiled function, a class or a function."""
        if isinstance(found, ModuleType):
            self._modules.append(found.__name__)
        elif inspect.isbuiltin(found) or inspect.ismethoddescriptor(found):
            self._compiled[_top_package(name), found.__name__] = name
        else:
            members = list(vars(found).values()) if isinstance(found, type) else [found]
            # Unwrap decorators, since a wrapper's code is shared by every function it wraps.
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
                module = frame.f_globals.get("__name__") or ""
                modules.add(module)
                if id(frame.f_code) in self._code:
                    forbidden.add(self._code[id(frame.f_code)])
                if frame.f_code.co_name == "forward" and module.startswith(_READY_MADE):
                    ready_made.add(frame.f_code.co_qualname.removesuffix(".forward"))
            elif event == "c_call" and self._compiled:
                owner = called.__module__ or type(called.__self__).__module__
                function = _top_package(owner), called.__name__
                if function in self._compiled:
                    forbidden.add(self._compiled[function])

        before = sys.getprofile()
        sys.setprofile(see)
        try:
            with suppress(Exception):  # What ran before an error counts too.
                call()
        finally:
            sys.setprofile(before)
        for name in self._modules:
            if any(f"{module}.".startswith(f"{name}.") for module in modules):
                forbidden.add(name)
        return {"forbidden": sorted(forbidden), "ready_made": sorted(ready_made)}


def _top_package(dotted_name: str) -> str:
    return dotted_name.partition(".")[0]


def _resolved(pattern: str) -> Iterator[tuple[str, Any]]:
    """What a dotted name stands for. Its last part may have a ``*``."""
    owner, _, last = pattern.rpartition(".")
    try:
        if "*" not in last:
            yield pattern, pkgutil.resolve_name(pattern)
            return
        members = vars(pkgutil.resolve_name(owner))
        names = fnmatch.filter(members, last)
        if not names:
            raise AttributeError("no name matches")
        for name in names:
            yield f"{owner}.{name}", members[name]
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot forbid {pattern}, which is not found: {error}") from None
