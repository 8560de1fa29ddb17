"""``gnncheck describe``: prints the equation that a model computes."""

from pathlib import Path
from typing import Any

from gnncheck.commands.flags import as_settings, with_flags
from gnncheck.files import require_writable, write_file
from gnncheck.loading.settings import Config
from gnncheck.options import CallOptions, options_in
from gnncheck.terminal import Exit


@with_flags(*options_in(CallOptions), "weights", "seed", "training", "timeout")
def describe(
    target: str, /, *, latex: bool = False, html: Path | None = None, **flags: Any
) -> Exit:
    """Print the equation that a model computes, as a paper would write it.

    Args:
        target: package.module:Name, file.py:Name or notebook.ipynb:Name, as for check.
        latex: Print it as LaTeX.
        html: Also write a page with it typeset to this file.
    """
    from gnncheck.checking.jobs import CheckJob
    from gnncheck.checking.presenting import describe_in_a_job, without_control_characters
    from gnncheck.loading.targets import Target

    require_writable(html)
    Target.parse(target)  # A mistyped target is refused before the wait for torch.
    settings = Config.find(Path.cwd()).for_target(target, as_settings(flags))
    equation = describe_in_a_job(CheckJob(target, settings))  # In a worker process.
    print(without_control_characters(equation.latex if latex else str(equation)))
    if html is not None:
        write_file(html, equation.to_html())
    return Exit.OK
