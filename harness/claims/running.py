"""Running the selected claims, here or through the runner.

With a runner this process never imports torch: even the selection is made by a job.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from gnncheck.properties.claims.outcome import Outcome, Verdict
from gnncheck.runner import TORCH, Lost, Runner, give_up, run_jobs

PRELOAD = (*TORCH, "gnncheck.claims.jobs")


@dataclass(frozen=True)
class Options:
    """Which claims to run, and how. No ``names`` means all."""

    names: tuple[str, ...] = ()
    part: int | None = None
    seed: int = 0
    device: str = "cpu"
    profile: str = "default"


@dataclass(frozen=True)
class Entry:
    """A claim as the catalogue lists it."""

    id: str
    statement: str
    expected: Verdict
    topic_title: str


def list_claims(options: Options, runner: Runner | None = None) -> list[Entry]:
    """The selected claims, in teaching order."""
    on_lost = give_up("could not load the claims")
    [(_, found)] = run_jobs(_entries, [options], runner, on_lost=on_lost)
    return found


def run_claims(
    entries: Sequence[Entry], options: Options, runner: Runner | None = None
) -> list[Outcome]:
    """Each claim's outcome, in the order of ``entries``."""

    def on_lost(index: int, lost: Lost) -> Outcome:
        entry = entries[index]
        return Outcome(entry.id, entry.statement, entry.expected, Verdict.ERROR, reason=lost.reason)

    ids = [entry.id for entry in entries]
    done = dict(run_jobs(partial(_outcome, options), ids, runner, on_lost=on_lost, names=ids))
    return [done[index] for index in range(len(ids))]


def _entries(options: Options) -> list[Entry]:
    from gnncheck.claims import jobs

    return jobs.entries(options)


def _outcome(options: Options, id: str) -> Outcome:
    from gnncheck.claims import jobs

    return jobs.outcome(options, id)
