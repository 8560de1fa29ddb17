"""``gnncheck claims``: runs the statements of the lectures as tests, and prints what held."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from gnncheck.files import require_writable, write_file, write_json
from gnncheck.reference.errors import InputError
from gnncheck.terminal import Exit, console


def claims(
    *names: str,
    part: int | None = None,
    components: Annotated[list[str] | None, Parameter(name="--with", consume_multiple=True)] = None,
    only_list: Annotated[bool, Parameter(name="--list")] = False,
    profile: Literal["quick", "default", "thorough"] = "default",
    seed: int = 0,
    device: str = "cpu",
    json: Path | None = None,
    html: Path | None = None,
    timeout: float = 120,
    workers: int = 1,
    scheduler: str | None = None,
) -> Exit:
    """Run the lectures' claims: see the true ones hold, and the false ones refuted.

    Args:
        names: Claim ids such as wl.complete, or topics such as gat. All claims by default.
        part: Only part 1 (up to GIN) or part 2 (the architectures beyond it).
        components: COMPONENT=TARGET, as in GINLayer=mine.py:MyGIN. The claims that use that
            component run on yours, and the others are left out.
        only_list: List the selected claims, and run none.
        profile: How many cases Hypothesis draws for a claim: 20, 100 or 1,000.
        seed: Fixes every case and weight.
        device: cpu, cuda or cuda:N.
        json: Write the results to this file.
        html: Write a self-contained page, with a case of each claim drawn, to this file.
        timeout: Seconds after which a claim on your own component is stopped.
        workers: How many claims run at once on this machine.
        scheduler: The address of a Dask scheduler, whose workers then run the claims.
    """
    from gnncheck.claims.report import ClaimsReport
    from gnncheck.claims.running import PRELOAD, list_claims, results_of
    from gnncheck.claims.selection import ClaimOptions, parse_components
    from gnncheck.runner import Runner

    if only_list and (json or html):
        raise InputError("--list runs no claim, so there is nothing for --json or --html to write")
    require_writable(json, html)
    if components:
        # --with takes every word after it. Past the first, a word with no = is a claim's name.
        first, *rest = components
        names += tuple(word for word in rest if "=" not in word)
        components = [first, *(word for word in rest if "=" in word)]
    options = ClaimOptions(names, part, seed, device, profile, parse_components(components))

    runner = Runner(
        workers, scheduler, timeout=timeout if components else None, preload=PRELOAD, reuse=True
    )
    # The claims are the project's own code, so one worker needs no process of its own.
    needs_processes = runner.is_parallel or bool(components)
    runner_if_needed = runner if needs_processes else None
    entries = list_claims(options, runner_if_needed)
    if only_list:
        for entry in entries:
            print(f"{entry.id:<46} {entry.expected:<8} {entry.statement}")
        return Exit.OK

    report = ClaimsReport.of(options, entries, results_of(entries, options, runner_if_needed))
    if json:
        write_json(json, report.to_dict())
    if html:
        write_file(html, report.to_html())
    console().print(*report.lines(), sep="\n")
    return report.status
