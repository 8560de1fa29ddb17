"""What a rule of an audit says, and how it names the lines of the script."""

from collections.abc import Iterable
from typing import NamedTuple

from gnncheck.instruments.locations import StackFrame, short_path
from gnncheck.properties.engine.search import Status
from gnncheck.scripts.auditing.tracking.history import CallSite


class Outcome(NamedTuple):
    """One thing that a rule says. A rule may give several, and the worst becomes its result.

    Attributes:
        is_advice: whether it is only advice, which has the status ``FAILED`` and fails nothing.
        overrides_passes: whether it is inconclusive because the rule saw a sign of a leak, and not
            because it saw too little. A pass for another model of the script cannot make up for it.
    """

    rule: str
    status: Status
    text: str
    is_advice: bool = False
    overrides_passes: bool = False


def advice(rule: str, text: str) -> Outcome:
    return Outcome(rule, Status.FAILED, text, is_advice=True)


def advice_and_no_pass(rule: str, leak: str, unless: str) -> list[Outcome]:
    """The outcomes for something that looks like a leak, and may not be one."""
    doubt = f"there is a leak, unless {unless}: see the advice"
    return [
        advice(rule, f"{leak}. That is a leak, unless {unless}"),
        Outcome(rule, Status.INCONCLUSIVE, doubt, overrides_passes=True),
    ]


def place(site: CallSite) -> str:
    """A line with its callers, as "line 23 (from line 37)". Any file but the script is named."""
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


def places(sites: Iterable[CallSite]) -> str:
    """Up to three lines, without their callers."""
    lines = dict.fromkeys(place(site).partition(" (from")[0] for site in sites)
    return " and ".join(list(lines)[:3])
