"""``gnncheck replay``."""

import sys
from pathlib import Path

from gnncheck.reference.errors import InputError
from gnncheck.terminal import Exit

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
    from gnncheck.checking.jobs import Job
    from gnncheck.checking.presenting import run_and_present
    from gnncheck.loading.settings import TARGETS, merged, read_settings
    from gnncheck.loading.targets import Target
    from gnncheck.reports.counterexample import read_counterexamples

    paths = [
        path
        for each in files
        for path in (sorted(each.glob("*.json")) if each.is_dir() else [each])
    ]
    jobs, unnamed = [], []
    for file, saved in [(path, saved) for path in paths for saved in read_counterexamples(path)]:
        request = dict(saved.request or {})
        named = request.pop("target", None)
        if target is None and not isinstance(named, str):
            unnamed.append(f"{file} {_NO_TARGET}")
            continue
        settings = read_settings(request, str(file))
        unvetted = [*([] if target else [str(named)]), *settings.get("laws", ())]
        unvetted += [settings[name] for name in TARGETS if name in settings]
        settings = merged(settings, {"device": device, "timeout": timeout, "store": False})
        # The file names its model from where the check ran, which is usually a folder above it.
        source = Target.parse(target or str(named)).source
        above = [] if target else file.resolve().parents
        folder = next((f for f in (Path.cwd(), *above) if (f / source).is_file()), Path.cwd())
        where = file if folder == Path.cwd() else file.resolve()
        jobs.append(
            Job(target or str(named), settings, (saved, where), () if trust else unvetted, folder)
        )
    if unnamed and not jobs:
        raise InputError(unnamed[0])
    if not jobs:
        raise InputError(
            f"{' '.join(map(str, files))} holds no counterexample"
            if files
            else "name a file to replay"
        )
    for line in unnamed:
        print(f"left out: {line}", file=sys.stderr)
    status = run_and_present(jobs, json, html)
    return Exit.INCONCLUSIVE if unnamed and status is Exit.OK else status
