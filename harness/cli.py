"""The entry point of the ``gnncheck`` command: it picks a subcommand, and gives an exit status."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from itertools import dropwhile

from cyclopts import App, CycloptsError, Parameter

from gnncheck.processes import kill_descendants
from gnncheck.reference.errors import InputError
from gnncheck.terminal import Exit

_WHOSE_OPTIONS = (
    "Options are taken as gnncheck's. Put -- before a script that takes options of its own."
)
#: Each command's summary. A command is imported only when it runs, so that ``--help`` is quick,
#: and the list of commands therefore cannot read their docstrings.
COMMANDS = {
    "check": "Check models against the laws, and show the smallest graph that breaks one.",
    "watch": "Run a training script until it calls its graph model, and check that model.",
    "audit": "Run a training script through its evaluation, and look for leaks and slips.",
    "describe": "Print the equation that a model computes, as a paper would write it.",
    "infer": "Show what gnncheck takes a model's inputs and outputs to be.",
    "record": "Save a model's weights and outputs, to compare with after a refactor or an upgrade.",
    "replay": "Run a saved counterexample again, to see whether it still fails.",
    "claims": "Run the lectures' claims: see the true ones hold, and the false ones refuted.",
    "expressivity": "Count the pairs of graphs that a model or an exact test tells apart.",
    "grade": "Mark coursework by its behaviour, from one notebook to a whole class.",
    "assignment": "Set an assignment, and make the files that go with it.",
}


def _app_for(chosen_command: str | None) -> App:
    app = App(
        name="gnncheck",
        help="Check graph neural networks, run their theory, and grade coursework.",
        default_parameter=Parameter(negative=(), consume_multiple=True),
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for place, (name, summary) in enumerate(COMMANDS.items()):
        # In the help of the command itself, a summary would replace the whole docstring.
        listed = None if name == chosen_command else summary
        app.command(f"gnncheck.commands.{name}:{name}", name=name, help=listed, sort_key=place)
    return app


def _has_options_after_a_script(arguments: Sequence[str]) -> bool:
    """Whether an option may be meant for either program, as in ``watch train.py --seed 1``."""
    if "--" in arguments:
        return False
    from_the_script = dropwhile(lambda word: not word.endswith(".py") and word != "-m", arguments)
    return any(word.startswith("--") for word in from_the_script)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command line and give its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    command = arguments[0] if arguments else None
    if command in ("watch", "audit") and _has_options_after_a_script(arguments):
        print(_WHOSE_OPTIONS, file=sys.stderr)
    try:
        status = _app_for(command)(arguments, exit_on_error=False)
        return int(status or Exit.OK)  # --help and --version give None.
    except CycloptsError:  # Cyclopts has printed it.
        return Exit.COULD_NOT_RUN
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return Exit.COULD_NOT_RUN


def main() -> None:
    """Run this process's command line, and exit."""
    # Imports make many objects that all stay alive. Collecting garbage less often, and not at all
    # on exit, saves much of a short run's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that lacks a character must not cost the user the report.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(run())
    except KeyboardInterrupt:
        kill_descendants(os.getpid())
        print("interrupted", file=sys.stderr)
        sys.exit(Exit.INTERRUPTED)
