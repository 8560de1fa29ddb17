"""``gnncheck watch``: runs a user's script, and checks the model that the script calls."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from gnncheck.commands.flags import as_settings, with_flags
from gnncheck.commands.script_runs import read_command, scratch_for_a_run
from gnncheck.loading.settings import Config, merged
from gnncheck.options import TargetOptions, options_in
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

    words, as_module = read_command("watch", script, module)
    given = as_settings(flags)
    if no_store:
        given["store"] = False
    configured = Config.find(Path.cwd()).for_model(model or "")
    configured = {name: value for name, value in configured.items() if name not in _FROM_THE_SCRIPT}
    settings = merged(configured, given)

    # gnncheck itself writes these files, so the guard below must let them be changed.
    own_files = [Path(each) for each in (json, html, settings.get("store")) if each]
    with scratch_for_a_run(own_files) as folder:
        # A guard stops the script from changing files that it did not make. The guard keeps its
        # records in this folder, and is switched off if it gets none.
        job = ScriptJob(Script(words, as_module, None if allow_writes else folder), model, settings)
        return run_and_present([job], json, html, run=run_script_job, timeout=_TIMEOUT)
