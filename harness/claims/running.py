"""Running the selected claims, here or through the runner.

With a runner this process never imports torch: even the selection is made by a job.
"""

from collections.abc import Sequence
from functools import partial

from gnncheck.claims.selection import ClaimOptions, ListedClaim
from gnncheck.properties.claims.outcome import ClaimOutcome, Conclusion
from gnncheck.runner import TORCH, Lost, Runner, give_up, run_jobs

PRELOAD = (*TORCH, "gnncheck.claims.jobs")


def list_claims(options: ClaimOptions, runner: Runner | None = None) -> list[ListedClaim]:
    """The selected claims, in teaching order."""
    on_lost = give_up("could not load the claims")
    [(_, found)] = run_jobs(_entries, [options], runner, on_lost=on_lost)
    return found


def outcomes_of(
    entries: Sequence[ListedClaim], options: ClaimOptions, runner: Runner | None = None
) -> list[ClaimOutcome]:
    """Each claim's outcome, in the order of ``entries``."""

    def on_lost(index: int, lost: Lost) -> ClaimOutcome:
        entry = entries[index]
        return ClaimOutcome(
            entry.id, entry.statement, entry.expected, Conclusion.ERROR, reason=lost.reason
        )

    ids = [entry.id for entry in entries]
    done = dict(run_jobs(partial(_outcome, options), ids, runner, on_lost=on_lost, names=ids))
    return [done[index] for index in range(len(ids))]


def _entries(options: ClaimOptions) -> list[ListedClaim]:
    from gnncheck.claims import jobs

    return jobs.entries(options)


def _outcome(options: ClaimOptions, id: str) -> ClaimOutcome:
    from gnncheck.claims import jobs

    return jobs.outcome(options, id)
