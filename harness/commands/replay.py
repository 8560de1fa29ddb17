"""``gnncheck replay``: runs saved counterexamples again, on the models that their files name."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gnncheck.reference.errors import InputError
from gnncheck.terminal import Exit

if TYPE_CHECKING:
    from gnncheck.reports.counterexample import Counterexample

_NO_TARGET = "came from Python or from watch: run that check again, or name a model with --target"


def replay(
    *files: Path,
    target: str | None = None,
    device: str | None = None,
    json: Path | None = None,
    html: Path | None = None,
    trust: bool = False,
    timeout: float | None = None,
) -> Exit:
    """Run a saved counterexample again, to see whether it still fails.

    Args:
        files: Saved counterexamples, folders of them, or reports written by check --json.
        target: The model to run it on, in place of the one that the file names.
        device: cpu, cuda or cuda:N, in place of the one that it was found on.
        json: Write the reports to this file.
        html: Write a page with the graphs drawn to this file.
        trust: Let the file name functions outside your own files.
        timeout: Seconds without progress after which the model is stopped. By default 60.
    """
    from gnncheck.checking.jobs import CheckJob
    from gnncheck.checking.presenting import run_and_present
    from gnncheck.loading.settings import is_target, merged, read_settings
    from gnncheck.loading.targets import Target

    jobs = []
    left_out = []  # A line for each counterexample that names no model.
    for file, saved in _counterexamples_in(files):
        # The request is the target and the settings of the check that found the counterexample.
        request = dict(saved.request or {})
        saved_target = request.pop("target", None)
        if target is None and not isinstance(saved_target, str):
            left_out.append(f"{file} {_NO_TARGET}")
            continue
        settings = read_settings(request, str(file))

        # Someone else may have written the file, so the job must vet the code that it names.
        unvetted = [*settings.get("laws", ())]
        unvetted += [value for name, value in settings.items() if is_target(name, value)]
        folder = Path.cwd()
        if target:
            Target.parse(target)  # A mistyped target is refused before the wait for torch.
        else:
            unvetted.insert(0, str(saved_target))
            folder = _folder_of_the_check(file, str(saved_target))

        # The job runs in that folder, where a relative path would no longer lead to the file.
        path = file if folder == Path.cwd() else file.resolve()
        job = CheckJob(
            target=target or str(saved_target),
            settings=merged(settings, {"device": device, "timeout": timeout, "store": False}),
            saved=(saved, path),
            unvetted=() if trust else unvetted,
            folder=folder,
        )
        jobs.append(job)

    if not files:
        raise InputError("name a file to replay")
    if not jobs and left_out:
        raise InputError(left_out[0])
    if not jobs:
        raise InputError(f"{' '.join(map(str, files))} holds no counterexample")

    for line in left_out:
        print(f"left out: {line}", file=sys.stderr)
    status = run_and_present(jobs, json, html)
    if left_out and status is Exit.OK:
        return Exit.INCONCLUSIVE
    return status


def _counterexamples_in(paths: Sequence[Path]) -> Iterator[tuple[Path, "Counterexample"]]:
    """Each counterexample with its file. A folder stands for the JSON files in it."""
    from gnncheck.reports.counterexample import read_counterexamples

    for path in paths:
        files = sorted(path.glob("*.json")) if path.is_dir() else [path]
        for file in files:
            for saved in read_counterexamples(file):
                yield file, saved


def _folder_of_the_check(file: Path, target: str) -> Path:
    """The folder that the check ran in, to which the saved target is relative.

    That is the working folder, or else the nearest folder above ``file`` with the target's source.
    """
    from gnncheck.loading.targets import Target

    source = Target.parse(target).source
    for folder in (Path.cwd(), *file.resolve().parents):
        if (folder / source).is_file():
            return folder
    return Path.cwd()
