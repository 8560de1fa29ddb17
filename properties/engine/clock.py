"""Keeps the time of one check: it reports progress, and stops the check once its budget is spent.

The code that runs the model calls ``before_a_call`` each time. That finds the running ``Clock`` in
a context variable, so no clock has to be handed down through the laws.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf
from time import monotonic


class OutOfTime(BaseException):
    """Raised in place of a call once the budget is spent.

    It is no ``Exception``, so that no handler on the way can take it for an error of the model.
    """


class Clock:
    """The time budget and the progress of one check.

    Only time spent inside :meth:`running` counts, since pytest runs other tests in between.

    Args:
        budget: the time allowed in seconds, or None for no limit.
        listeners: each is given a line about the progress before each call of the model.
    """

    def __init__(
        self,
        budget: float | None = None,
        listeners: Iterable[Callable[[str], object]] = (),
    ) -> None:
        self._budget = inf if budget is None else budget  # In seconds.
        self._left = self._budget
        self._deadline = inf
        self._listeners = list(listeners)
        self._calls = 0
        #: How many calls may still be made after the deadline.
        self.extra_calls = 0
        self.activity = "reading the model"

    @contextmanager
    def running(self) -> Iterator[None]:
        self._deadline = monotonic() + self._left
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)
            self._left = self._deadline - monotonic()

    def affords(self, calls: int) -> bool:
        """Whether there is time for so many calls, at the pace so far.

        It goes by the time that was left when :meth:`running` last ended.
        """
        if self._budget == inf:
            return True
        spent = self._budget - self._left
        # This is left > calls * (spent / calls so far), without a division by zero.
        return self._left * self._calls > calls * spent

    def require_time(self) -> None:
        if monotonic() > self._deadline and not self.extra_calls:
            raise OutOfTime

    def tick(self) -> None:
        """Count one call of the model and tell the listeners, or raise ``OutOfTime``."""
        self.require_time()
        if self.extra_calls and monotonic() > self._deadline:
            self.extra_calls -= 1
        self._calls += 1
        for listener in self._listeners:
            listener(f"call {self._calls:,}, {self.activity}")


_CURRENT = ContextVar[Clock | None]("clock", default=None)


def before_a_call() -> None:
    """A backend calls this each time that it is about to run the model."""
    if (clock := _CURRENT.get()) is not None:
        clock.tick()


def before_a_copy() -> None:
    """A backend calls this before it copies the model, which can take longer than many calls."""
    if (clock := _CURRENT.get()) is not None:
        clock.require_time()


def announce(activity: str) -> None:
    """Say what the next calls are for."""
    if (clock := _CURRENT.get()) is not None:
        clock.activity = activity


@contextmanager
def overtime(calls: int) -> Iterator[None]:
    """Allow this many calls after the deadline, to confirm a failure that was found in time."""
    clock = _CURRENT.get() or Clock()  # If no clock is running, a throwaway one will do.
    clock.extra_calls = calls
    try:
        yield
    finally:
        clock.extra_calls = 0
