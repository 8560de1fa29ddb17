"""``gnncheck watch``: runs a user's script, and checks the model that the script calls."""

import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from cyclopts import Parameter

from gnncheck.commands.flags import as_settings, with_flags
from gnncheck.loading.settings import Config, merged
from gnncheck.options import TargetOptions, options_in
from gnncheck.reference.errors import InputError
from gnncheck.scripts.survey import Survey
from gnncheck.terminal import Exit

#: The script gives the model and its calls, so these options have no place.
_FROM_THE_SCRIPT = (
    "example",
    "data",
    "call",
    "weights",
    "same",
    "equivalent",
    "weight_map",
    "since",
    "features",
    "edge_features",
)
#: Real data can be large, and reading it as an example shows no progress.
_TIMEOUT = 600.0
_USAGE = "as in: gnncheck watch -- train.py --epochs 5"


@with_flags(*(name for name in options_in(TargetOptions) if name not in _FROM_THE_SCRIPT))
def watch(
    *script: str,
    module: Annotated[str | None, Parameter(name=["--module", "-m"])] = None,
    model: str | None = None,
    allow_writes: bool = False,
    json: Path | None = None,
    html: Path | None = None,
    no_store: bool = False,
    **flags: Any,
) -> Exit:
    """Run a training script until it calls its graph model, and check that model.

    Args:
        script: After --, the script and its arguments, or -m, a module and its arguments.
        module: Run this module, as python -m does.
        model: The class, or Class.method, to check. By default, the one that runs the most weights.
        allow_writes: Let the script overwrite, remove and rename files that it did not make.
        json: Write the report to this file.
        html: Write a page with the graphs drawn to this file.
        no_store: Neither save counterexamples in .gnncheck nor try saved ones.
    """
    from gnncheck.checking.presenting import run_and_present
    from gnncheck.scripts.jobs import ScriptJob, run_script_job
    from gnncheck.scripts.running import Script

    if module is None:
        words, as_module = _read_command(script)
    else:
        words, as_module = [module, *script], True

    given = as_settings(flags)
    if no_store:
        given["store"] = False
    configured = Config.find(Path.cwd()).for_model(model or "")
    configured = {name: value for name, value in configured.items() if name not in _FROM_THE_SCRIPT}
    settings = merged(configured, given)

    own_files = [Path(each) for each in (json, html, settings.get("store")) if each]
    with (
        _exiting_on_signals(),
        _telling_what_changed(own_files),
        TemporaryDirectory(prefix="gnncheck-", ignore_cleanup_errors=True) as folder,
    ):
        # The file guard keeps its records in the scratch folder. With none, there is no guard.
        scratch = None if allow_writes else Path(folder)
        job = ScriptJob(Script(words, as_module, scratch), model, settings)
        return run_and_present([job], json, html, run=run_script_job, timeout=_TIMEOUT)


@contextmanager
def _telling_what_changed(own_files: list[Path]) -> Iterator[None]:
    """List the files that changed, apart from gnncheck's own, however the run ends."""
    survey = Survey(Path.cwd(), ignored=own_files)
    try:
        yield
    finally:
        for line in survey.differences():
            print(line, file=sys.stderr)


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into ``SystemExit``, so that the script's process is still killed."""

    def exit_as_a_shell_would(number: int, frame: object) -> None:
        sys.exit(128 + number)

    replaced = []
    if threading.current_thread() is threading.main_thread():  # Only it may set handlers.
        for each in signal.Signals:  # Windows has no SIGHUP to ask for.
            if each.name in ("SIGTERM", "SIGHUP") and signal.getsignal(each) == signal.SIG_DFL:
                signal.signal(each, exit_as_a_shell_would)
                replaced.append(each)
    try:
        yield
    finally:
        for each in replaced:
            signal.signal(each, signal.SIG_DFL)


def _read_command(script: tuple[str, ...]) -> tuple[list[str], bool]:
    """The script or module with its arguments, and whether it is a module."""
    words = list(script)
    # A leading python or python3.12 is allowed, and dropped.
    if words and re.fullmatch(r"python[\d.]*(\.exe)?", Path(words[0]).name):
        del words[0]
    as_module = words[:1] == ["-m"]
    if as_module:
        del words[0]
    if not words:
        raise InputError(f"name a script, {_USAGE}")
    if not as_module and not Path(words[0]).is_file():
        raise InputError(f"there is no file {words[0]}: name a Python script, {_USAGE}")
    return words, as_module
