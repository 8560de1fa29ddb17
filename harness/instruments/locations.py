"""Says where in the user's code an operation runs.

gnncheck calls a model through ``enter``, so the frames of the stack below that are the model's.
"""

import os
import re
import runpy
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch import nn

import gnncheck
from gnncheck.installed import INSTALLED

#: The folders of torch and of gnncheck, whose lines are never given as a location.
_PLUMBING = tuple(
    str(Path(package.__file__ or "").parent) + os.sep for package in (torch, gnncheck)
)
#: Message passing layers write their propagate() into a temporary file with a random name.
_GENERATED_FILE = re.compile(r"_(propagate|edge_updater)(_\w{8})?\.py$")
_MODULE_CALL = nn.Module._call_impl.__code__
_RUNPY = runpy.run_path.__code__.co_filename
#: The cache of ``_expression_in``. It keeps each code alive, so that no other code gets its id.
_expressions: dict[tuple[int, int], tuple["StackFrame", CodeType]] = {}


def enter(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the user's code. What runs outside this call, such as encoding, has no location."""
    return model(*args, **kwargs)


class StackFrame(NamedTuple):
    """A place in the code. ``instruction`` tells apart two operations on one line."""

    file: str
    line: int
    instruction: int = 0


class Location(NamedTuple):
    """Where an operation ran.

    Attributes:
        module: the dotted name of the innermost submodule that was running, or "" for none.
        frames: from where the model was entered to the caller of the operation.
    """

    module: str
    frames: tuple[StackFrame, ...]

    @property
    def source(self) -> str | None:
        return own_line(self.frames)


def module_names(root: nn.Module) -> dict[int, str]:
    return {id(module): name for name, module in root.named_modules()}


def current_location(names: Mapping[int, str] = {}) -> Location | None:
    """Where the model is now, or None if it is not running. ``names`` are its ``module_names``."""
    module, frames = "", []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        frames.append(StackFrame(code.co_filename, frame.f_lineno, frame.f_lasti))
        if code is enter.__code__:
            return Location(module, tuple(reversed(frames)))
        if code is _MODULE_CALL and not module:
            module = names.get(id(frame.f_locals["self"]), "")
        frame = frame.f_back
    return None


def current_line() -> str | None:
    location = current_location()
    return None if location is None else location.source


def own_line(frames: Iterable[StackFrame]) -> str | None:
    """The innermost of the user's frames as "file:line".

    If there is none, it is the innermost in a library other than torch, or else None.
    """
    outside_torch = [frame for frame in frames if not _is_plumbing(frame.file)]
    users = list(filter(is_users, outside_torch))
    candidates = users or outside_torch
    if not candidates:
        return None
    return short_source(candidates[-1].file, candidates[-1].line)


def is_users(frame: StackFrame) -> bool:
    """Whether the line is neither ours nor an installed library's."""
    return not _is_plumbing(frame.file) and not frame.file.startswith(INSTALLED)


def users_stack() -> tuple[StackFrame, ...]:
    """The user's frames that are running now, innermost first, whether or not we called them."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if file == _RUNPY:  # Above it is whatever runs the script.
            break
        if _is_users_file(file):
            frames.append(_expression_in(frame))
        frame = frame.f_back
    return tuple(frames)


def _expression_in(frame: FrameType) -> StackFrame:
    """The place of the call that this frame is making, with its columns as the ``instruction``.

    The real instruction would not do, since it changes once Python has optimised the code.
    """
    code = frame.f_code
    key = id(code), frame.f_lasti  # Code is slow to hash.
    if key not in _expressions:
        *_, start, end = next(islice(code.co_positions(), frame.f_lasti // 2, None))
        place = StackFrame(code.co_filename, frame.f_lineno, hash((start or 0, end or 0)))
        _expressions[key] = place, code
    return _expressions[key][0]


@cache
def _is_users_file(file: str) -> bool:
    return not file.startswith("<frozen") and is_users(StackFrame(file, 0))


def since_entering(stack: list[StackFrame]) -> list[StackFrame]:
    """The frames below :func:`enter`. Above it are the user's test and whatever runs that."""
    for depth in reversed(range(len(stack))):
        if stack[depth].file == enter.__code__.co_filename:
            return stack[depth:]
    return []


def _is_plumbing(file: str) -> bool:
    """Whether it is a file of torch or of ours, or one that a layer generated."""
    return file.startswith(_PLUMBING) or _GENERATED_FILE.search(file) is not None


def short_source(file: str, line: int) -> str:
    return f"{short_path(file)}:{line}"


def short_path(file: str) -> str:
    """The path relative to the folder of installed packages, or to the working directory."""
    for folder in (*INSTALLED, str(Path.cwd())):
        file = file.removeprefix(folder + os.sep)
    return file
