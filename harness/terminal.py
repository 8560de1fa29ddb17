"""What all commands share on the terminal: consoles, progress and exit statuses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import partial

from rich.console import Console

# Markup is off, so that names and messages from users' code stay text.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    COULD_NOT_RUN = 2
    INCONCLUSIVE = 3
    INTERRUPTED = 130


@contextmanager
def progress(total: int, description: str = "") -> Iterator[Callable[..., None]]:
    """A bar on standard error that clears itself. Gives ``update(advance=, description=)``."""
    if not err.is_terminal:
        yield lambda **changes: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn

    text = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), BarColumn(), MofNCompleteColumn(), text
    with Progress(*columns, console=err, transient=True, redirect_stdout=out.is_terminal) as bar:
        yield partial(bar.update, bar.add_task(description, total=total))
