"""``gnncheck claims``."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from gnncheck.files import require_writable, write_file, write_json
from gnncheck.reference.errors import InputError
from gnncheck.terminal import Exit, console


def claims(
    *names: str,
    part: int | None = None,
    only_list: Annotated[bool, Parameter(name="--list")] = False,
    profile: Literal["quick", "default", "thorough"] = "default",
    seed: int = 0,
    device: str = "cpu",
    json: Path | None = None,
    html: Path | None = None,
    workers: int = 1,
    scheduler: str | None = None,
) -> Exit:
    """Run the lectures' claims: see the true ones hold, and the false ones refuted.

    Args:
        names: Claim ids such as wl.complete, or topics such as gat. All claims by default.
        part: Only part 1 (up to GIN) or part 2 (the architectures beyond it).
        only_list: List the selected claims, and run none.
        profile: How many cases Hypothesis draws for a claim: 20, 100 or 1,000.
        seed: Fixes every case and weight.
        device: cpu, cuda or cuda:N.
        json: Write the results to this file.
        html: Write a self-contained page, with the counterexamples drawn, to this file.
        workers: How many claims run at once on this machine.
        scheduler: The address of a Dask scheduler, whose workers then run the claims.
    """
    from gnncheck.claims.report import ClaimsReport
    from gnncheck.claims.running import PRELOAD, list_claims, run_claims
    from gnncheck.claims.selection import Options
    from gnncheck.runner import Runner

    if only_list and (json or html):
        raise InputError("--list runs no claim, so there is nothing for --json or --html to write")
    require_writable(json, html)
    options = Options(names, part, seed, device, profile)
    # The claims are the project's own code, so one worker needs no process of its own.
    runner = None if workers == 1 and not scheduler else Runner(workers, scheduler, preload=PRELOAD)
    entries = list_claims(options, runner)
    if only_list:
        for entry in entries:
            print(f"{entry.id:<46} {entry.expected:<8} {entry.statement}")
        return Exit.OK

    report = ClaimsReport(options, entries, run_claims(entries, options, runner))
    if json:
        write_json(json, report.to_dict())
    if html:
        from gnncheck.claims.page import claims_page

        write_file(html, claims_page(report))
    console().print(*report.lines(), sep="\n")
    return report.status
