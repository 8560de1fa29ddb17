"""The ways in which code stops answering."""


class Stopped(Exception):
    """The code can answer nothing more. The message says why."""


class Exhausted(Stopped):
    """It ran out of time or memory."""
