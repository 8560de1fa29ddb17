"""The exit statuses, the console and the progress bar that all commands share.

Rich is slow to import, so it is imported only where it is needed.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.console import Console


class Exit(IntEnum):
    """A command's exit status."""

    OK = 0
    FAILED = 1
    COULD_NOT_RUN = 2
    INCONCLUSIVE = 3
    INTERRUPTED = 130


def console(*, stderr: bool = False) -> "Console":
    """A Rich console with markup off, so that names and messages from users' code stay text."""
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)


def has_colour() -> bool:
    """Whether standard output shows the codes for colour, which old consoles of Windows do not."""
    real = getattr(sys.stdout, "rich_proxied_file", sys.stdout)  # A bar may have taken it over.
    if not real.isatty() and "FORCE_COLOR" not in os.environ:
        return False
    return not console().legacy_windows


@contextmanager
def progress(
    total: int, description: str = "", at_once: bool = True
) -> Iterator[Callable[..., None]]:
    """A bar on standard error that clears itself. Gives ``update(advance=, description=)``.

    Unless ``at_once``, it appears at the first update.
    """
    if total == 0 or not sys.stderr.isatty():
        yield lambda **changes: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn

    text = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), BarColumn(), MofNCompleteColumn(), text
    bar = Progress(
        *columns, console=console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    )
    task = bar.add_task(description, total=total)

    def update(**changes: Any) -> None:
        bar.update(task, **changes)
        bar.start()

    try:
        if at_once:
            bar.start()
        yield update
    finally:
        bar.stop()
