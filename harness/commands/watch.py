"""``gnncheck watch``."""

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
_FROM_THE_SCRIPT = ("example", "data", "call", "weights", "same", "features", "edge_features")
#: Real data can be large, and reading it as an example shows no progress.
_TIMEOUT = 600.0
_FORM = "as in: gnncheck watch -- train.py --epochs 5"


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

    words, as_module = _command(script) if module is None else ([module, *script], True)
    given = as_settings(flags)
    if no_store:
        given["store"] = False
    stored = Config.find(Path.cwd()).for_model(model or "")
    settings = merged({k: v for k, v in stored.items() if k not in _FROM_THE_SCRIPT}, given)
    own_files = [Path(each) for each in (json, html, settings.get("store")) if each]
    with (
        _exiting_on_signals(),
        _telling_what_changed(own_files),
        TemporaryDirectory(prefix="gnncheck-", ignore_cleanup_errors=True) as folder,
    ):
        scratch = None if allow_writes else Path(folder)
        job = ScriptJob(Script(words, as_module, scratch), model, settings)
        return run_and_present([job], json, html, run=run_script_job, timeout=_TIMEOUT)


@contextmanager
def _telling_what_changed(own_files: list[Path]) -> Iterator[None]:
    """However the run ends. gnncheck's own files are left out."""
    survey = Survey(Path.cwd(), ignored=own_files)
    try:
        yield
    finally:
        for line in survey.differences():
            print(line, file=sys.stderr)


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """So that ``timeout``, or closing the terminal, still kills the script and tidies up."""
    before = {}
    if threading.current_thread() is threading.main_thread():
        for each in signal.Signals:
            if each.name in ("SIGTERM", "SIGHUP") and signal.getsignal(each) == signal.SIG_DFL:
                before[each] = signal.signal(each, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def _command(script: tuple[str, ...]) -> tuple[list[str], bool]:
    """The script or module with its arguments, and whether it is a module."""
    words = list(script)
    if words and re.fullmatch(r"python[\d.]*(\.exe)?", Path(words[0]).name):
        del words[0]
    as_module = words[:1] == ["-m"]
    if as_module:
        del words[0]
    if not words:
        raise InputError(f"name a script, {_FORM}")
    if not as_module and not Path(words[0]).is_file():
        raise InputError(f"there is no file {words[0]}: name a Python script, {_FORM}")
    return words, as_module
