"""What all commands share on the terminal. Rich is slow to import, so it waits until needed."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    COULD_NOT_RUN = 2
    INCONCLUSIVE = 3
    INTERRUPTED = 130


def console(*, stderr: bool = False) -> "Console":
    """Markup is off, so that names and messages from users' code stay text."""
    from rich.console import Console

    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)


@contextmanager
def progress(total: int, description: str = "") -> Iterator[Callable[..., None]]:
    """A bar on standard error that clears itself. Gives ``update(advance=, description=)``."""
    if total == 0 or not sys.stderr.isatty():
        yield lambda **changes: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn

    text = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), BarColumn(), MofNCompleteColumn(), text
    bar = Progress(
        *columns, console=console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    )
    with bar:
        yield partial(bar.update, bar.add_task(description, total=total))
