"""``gnncheck record``: saves what a model gives, for ``check --same`` to compare with later."""

from pathlib import Path
from typing import Any

from gnncheck.commands.flags import as_settings, with_flags
from gnncheck.files import require_writable
from gnncheck.loading.settings import Config
from gnncheck.options import CallOptions, options_in
from gnncheck.terminal import Exit


@with_flags(*options_in(CallOptions), "weights", "seed", "graphs", "training", "timeout")
def record(target: str, file: Path, /, **flags: Any) -> Exit:
    """Save a model's weights and outputs, to compare with after a refactor or an upgrade.

    Compare with gnncheck check TARGET --same FILE.

    Args:
        target: package.module:Name, file.py:Name or notebook.ipynb:Name, as for check.
        file: Where to write the record. Only an earlier record is replaced.
    """
    from gnncheck.checking.jobs import CheckJob
    from gnncheck.checking.presenting import record_in_a_job
    from gnncheck.loading.targets import Target

    require_writable(file)
    Target.parse(target)  # A mistyped target is refused before the wait for torch.
    settings = Config.find(Path.cwd()).for_target(target, as_settings(flags))
    print(record_in_a_job(CheckJob(target, settings), file))
    return Exit.OK
