"""Finds the user's own line among the frames of a call."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import torch

import gnncheck
from gnncheck.backends.caller import invoke
from gnncheck.backends.sources import short_source
from gnncheck.installed import INSTALLED

_PLUMBING = tuple(
    str(Path(package.__file__ or "").parent) + os.sep for package in (torch, gnncheck)
)


def own_line(frames: Iterable[tuple[str, int]]) -> str | None:
    """The innermost line of the user's code, or else of any library but torch."""
    inside = list(frames)
    called = max(
        (i for i, (file, _) in enumerate(inside) if file == invoke.__code__.co_filename),
        default=len(inside),
    )
    outside = [frame for frame in inside[called:] if not is_plumbing(frame[0])]
    theirs = [frame for frame in outside if not frame[0].startswith(INSTALLED)] or outside
    return short_source(*theirs[-1]) if theirs else None


def is_plumbing(file: str) -> bool:
    """Whether it is a file of torch or of ours."""
    # Message passing layers write their propagate() into a temporary file with a random name.
    generated = re.search(r"_(propagate|edge_updater)(_\w{8})?\.py$", file)
    return file.startswith(_PLUMBING) or generated is not None
