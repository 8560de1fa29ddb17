"""The ways in which code stops answering."""

KILLED = "its process was killed from outside, as happens when the machine runs out of memory"


class Stopped(Exception):
    """The code can answer nothing more. The message says why."""


class Exhausted(Stopped):
    """It ran out of time or memory."""


class MachineFault(Exception):
    """The machine could not run the code, which may be right. The message says why."""
