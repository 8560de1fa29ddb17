"""``gnncheck check``: checks each named model against the laws, in a process of its own."""

from pathlib import Path
from typing import Any

from gnncheck.commands.flags import as_settings, with_flags
from gnncheck.loading.settings import Config
from gnncheck.options import TargetOptions, options_in
from gnncheck.reference.errors import InputError
from gnncheck.terminal import Exit


@with_flags(*options_in(TargetOptions))
def check(
    *targets: str,
    json: Path | None = None,
    html: Path | None = None,
    no_store: bool = False,
    workers: int = 1,
    scheduler: str | None = None,
    **flags: Any,
) -> Exit:
    """Check models against the laws, and show the smallest graph that breaks one.

    The example, the data, the call, the transform, the graphs and your own laws are named in the
    same way as a model, as in inputs.py:example.

    Args:
        targets: package.module:Name, file.py:Name or notebook.ipynb:Name, with literal arguments
            if needed. By default, those in pyproject.toml.
        json: Write the reports to this file.
        html: Write a page with the equation typeset and the graphs drawn to this file.
        no_store: Neither save counterexamples in .gnncheck nor try saved ones.
        workers: How many targets to check at once.
        scheduler: The address of a Dask scheduler to send the targets to.
    """
    from gnncheck.checking.jobs import CheckJob
    from gnncheck.checking.presenting import run_and_present
    from gnncheck.loading.targets import Target

    given = as_settings(flags)
    config = Config.find(Path.cwd())
    if no_store:
        given["store"] = False
    chosen = targets or config.targets
    if not chosen:
        raise InputError(
            "name a model before the options, as in: gnncheck check 'net.py:Net(4, 16)'"
        )
    jobs = [
        CheckJob(text, config.for_target(text, given), describes=html is not None)
        for text in chosen
    ]
    if len(jobs) == 1:
        # A mistyped target is refused here, before the wait for torch to be imported.
        Target.parse(jobs[0].target)
    return run_and_present(jobs, json, html, workers, scheduler)
