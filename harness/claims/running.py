"""Running the selected claims, here or through the runner.

With a runner this process never imports torch: even the selection is made by a job.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from gnncheck.properties.claims.outcome import Outcome, Verdict
from gnncheck.reference.errors import InputError
from gnncheck.runner import TORCH, Lost, Runner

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
    [(_, found)] = runner.map(_entries, [options]) if runner else [(0, _entries(options))]
    if isinstance(found, Lost):
        raise InputError(f"could not load the claims: {found.reason}")
    return found


def run_claims(
    entries: Sequence[Entry], options: Options, runner: Runner | None = None
) -> Iterator[Outcome]:
    """Each claim's outcome, as it finishes."""
    job, ids = partial(_outcome, options), [entry.id for entry in entries]
    for index, result in runner.map(job, ids) if runner else enumerate(map(job, ids)):
        if isinstance(result, Lost):
            entry = entries[index]
            yield Outcome(
                entry.id, entry.statement, entry.expected, Verdict.ERROR, reason=result.reason
            )
        else:
            yield result


def _entries(options: Options) -> list[Entry]:
    from gnncheck.claims import jobs

    return jobs.entries(options)


def _outcome(options: Options, id: str) -> Outcome:
    from gnncheck.claims import jobs

    return jobs.outcome(options, id)
