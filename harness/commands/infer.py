"""``gnncheck infer``: prints a model's spec, which says what its inputs and outputs are."""

from pathlib import Path
from typing import Any

from gnncheck.commands.flags import as_settings, with_flags
from gnncheck.files import require_writable, write_json
from gnncheck.loading.settings import Config
from gnncheck.options import CallOptions, options_in
from gnncheck.terminal import Exit


@with_flags(*options_in(CallOptions), "weights", "seed", "training", "timeout")
def infer(target: str, /, *, json: Path | None = None, **flags: Any) -> Exit:
    """Show what gnncheck takes a model's inputs and outputs to be.

    Args:
        target: package.module:Name, file.py:Name or notebook.ipynb:Name, as for check.
        json: Write the spec to this file, to edit and to give to check --spec.
    """
    from gnncheck.checking.jobs import CheckJob
    from gnncheck.checking.presenting import infer_in_a_job
    from gnncheck.loading.targets import Target

    require_writable(json)
    Target.parse(target)  # A mistyped target is refused before the wait for torch.
    settings = Config.find(Path.cwd()).for_target(target, as_settings(flags))
    spec_as_code, spec_as_dict = infer_in_a_job(CheckJob(target, settings))
    print(spec_as_code)
    if json is not None:
        write_json(json, spec_as_dict)
    return Exit.OK
