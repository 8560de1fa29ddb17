"""Runs the selected claims, and collects a result for each.

Each claim is one job. With a ``Runner`` the jobs go to other processes, and this one never imports
torch: even the list of claims is made by a job. Without one they run here.
"""

from collections.abc import Sequence
from functools import partial

from gnncheck.claims.report import ClaimsReport
from gnncheck.claims.selection import ClaimOptions, Components, ListedClaim
from gnncheck.properties.claims.result import ClaimResult, Conclusion
from gnncheck.runner import TORCH, Lost, Runner, give_up, run_jobs

#: What a runner imports once, before it forks its workers.
PRELOAD = (*TORCH, "gnncheck.claims.jobs")


def run_claims(
    *names: str,
    part: int | None = None,
    components: Components | None = None,
    profile: str = "default",
    seed: int = 0,
    device: str = "cpu",
) -> ClaimsReport:
    """Run the lectures' claims in this process, as ``gnncheck claims`` does.

    Args:
        names: claim ids such as ``"wl.complete"``, or topics such as ``"gin"``. All by default.
        part: only part 1 (up to GIN) or part 2 (the architectures beyond it).
        components: your own in place of the reference's, as in ``{"GINLayer": MyGIN}``. Only the
            claims that use one are run.
        profile: ``"quick"``, ``"default"`` or ``"thorough"``.
        seed: fixes every case and weight.
        device: cpu, cuda or cuda:N.
    """
    options = ClaimOptions(names, part, seed, device, profile, components or {})
    entries = list_claims(options)
    return ClaimsReport.of(options, entries, results_of(entries, options))


def list_claims(options: ClaimOptions, runner: Runner | None = None) -> list[ListedClaim]:
    """The selected claims, in teaching order."""
    on_lost = give_up("could not load the claims")
    [(_, found)] = run_jobs(_entries, [options], runner, on_lost=on_lost)
    return found


def results_of(
    entries: Sequence[ListedClaim], options: ClaimOptions, runner: Runner | None = None
) -> list[ClaimResult]:
    """Each claim's result, in the order of ``entries``."""

    def on_lost(index: int, lost: Lost) -> ClaimResult:
        """The result of a claim whose process died or ran out of time."""
        entry = entries[index]
        return ClaimResult(
            entry.id, entry.statement, entry.expected, Conclusion.ERROR, reason=lost.reason
        )

    ids = [entry.id for entry in entries]
    job = partial(_result, options)
    by_index = dict(run_jobs(job, ids, runner, on_lost=on_lost, names=ids))
    return [by_index[index] for index in range(len(ids))]


# These two import `jobs`, and so torch, only in the process that runs them.


def _entries(options: ClaimOptions) -> list[ListedClaim]:
    from gnncheck.claims import jobs

    return jobs.entries(options)


def _result(options: ClaimOptions, id: str) -> ClaimResult:
    from gnncheck.claims import jobs

    return jobs.result(options, id)
