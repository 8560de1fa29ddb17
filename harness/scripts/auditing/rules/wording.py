"""The words of an audit's findings."""

from collections.abc import Iterable
from typing import NamedTuple

from gnncheck.instruments.locations import StackFrame, short_path
from gnncheck.properties.engine.search import Status
from gnncheck.scripts.auditing.following.flows import Site


class Outcome(NamedTuple):
    """What one rule says of one trial, or of the run. Advice has the status ``FAILED``."""

    rule: str
    status: Status
    text: str
    is_advice: bool = False


def advice(rule: str, text: str) -> Outcome:
    return Outcome(rule, Status.FAILED, text, is_advice=True)


def place(site: Site) -> str:
    """Such as "line 23 (from line 37)". A file is named unless it is the outermost."""
    if not site:
        return "a library"

    def line(frame: StackFrame) -> str:
        if frame.file == site[-1].file:
            return f"line {frame.line}"
        return f"line {frame.line} of {short_path(frame.file)}"

    inner, *callers = dict.fromkeys(line(frame) for frame in site)
    if not callers:
        return inner
    return f"{inner} (from {', '.join(callers[:3])})"


def places(sites: Iterable[Site]) -> str:
    """The innermost lines of a few sites."""
    lines = dict.fromkeys(place(site).partition(" (from")[0] for site in sites)
    return " and ".join(list(lines)[:3])
