"""The ``gnncheck`` command."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from contextlib import suppress

from cyclopts import App, CycloptsError, Parameter

from gnncheck.reference.errors import InputError
from gnncheck.terminal import Exit

app = App(
    name="gnncheck",
    help="Check graph neural networks, run their theory, and grade coursework.",
    default_parameter=Parameter(negative=(), consume_multiple=True),
    result_action="return_value",
)
for _name in ("check", "infer", "replay", "claims", "expressivity", "grade", "assignment"):
    app.command(f"gnncheck.commands.{_name}:{_name}", name=_name)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command line and give its exit status."""
    try:
        return int(app(arguments, exit_on_error=False) or Exit.OK)
    except CycloptsError:  # Cyclopts has printed it.
        return Exit.COULD_NOT_RUN
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return Exit.COULD_NOT_RUN


def main() -> None:
    # Imports make objects that all stay alive, and scanning them is much of a short run's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app.suppress_keyboard_interrupt = False
    try:
        sys.exit(run())
    except KeyboardInterrupt:
        import psutil

        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        print("interrupted", file=sys.stderr)
        sys.exit(Exit.INTERRUPTED)
