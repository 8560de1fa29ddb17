"""Runs batches of graphs here or through the runner, and shows the progress."""

import time
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from math import ceil
from random import Random
from typing import TypeVar

from gnncheck.reference.errors import InputError
from gnncheck.runner import Lost, Runner
from gnncheck.terminal import progress

Batch = TypeVar("Batch", bound=Sized)
Result = TypeVar("Result")

#: Each job is a process of its own, so batches share one. A few for each worker even out the load.
_JOBS_A_WORKER, _JOBS_A_CLUSTER = 2, 64
#: Seconds of work that repay starting a job. A model's job must load and bind the model again.
TEST_JOB_SECONDS, MODEL_JOB_SECONDS = 0.3, 2.0


@dataclass(frozen=True)
class Spreader:
    runner: Runner
    description: str
    job_seconds: float

    @property
    def leaves_process(self) -> bool:
        return self.runner.workers > 1 or self.runner.scheduler is not None

    def __call__(
        self, job: Callable[[Batch], Result], batches: Iterable[Batch], graphs: int
    ) -> list[Result]:
        """Each batch's result, in order. ``graphs`` is how many the batches hold in all."""
        with progress(graphs, self.description) as update:

            def advance(count: int) -> None:
                update(advance=count)

            if self.leaves_process:
                return self._shared(job, list(batches), advance)
            return _each(job, batches, advance)

    def _shared(
        self,
        job: Callable[[Batch], Result],
        batches: Sequence[Batch],
        advance: Callable[[int], None],
    ) -> list[Result]:
        """Time a sample of the batches here, to learn how many jobs the others are worth."""
        waiting = Random(0).sample(range(len(batches)), len(batches))
        done: dict[int, Result] = {}

        def run_here(places: Sequence[int]) -> None:
            done.update(zip(places, _each(job, (batches[p] for p in places), advance), strict=True))

        start, seconds = time.monotonic(), 0.0
        while len(done) < (len(batches) + 2) // 4 and seconds <= self.job_seconds / 4:
            run_here([waiting.pop()])
            seconds = time.monotonic() - start
        jobs = self._jobs(seconds * len(waiting) / max(len(done), 1), len(waiting))
        waiting.sort()
        if not jobs:
            run_here(waiting)
        else:
            shares = [waiting[first::jobs] for first in range(jobs)]
            items = [[batches[place] for place in share] for share in shares]
            for index, results in self.runner.map(partial(_each, job), items):
                if isinstance(results, Lost):
                    raise InputError(f"{self.description}: a job was lost, as {results.reason}")
                done.update(zip(shares[index], results, strict=True))
                advance(sum(map(len, items[index])))
        return [done[place] for place in range(len(batches))]

    def _jobs(self, seconds: float, batches: int) -> int:
        """How many jobs to make of this much work, or 0 to do it here."""
        worth = ceil(seconds / self.job_seconds)
        if self.runner.scheduler is not None:
            return min(max(worth, 2), batches, _JOBS_A_CLUSTER)
        jobs = min(worth, batches, _JOBS_A_WORKER * self.runner.workers)
        return jobs if jobs > 1 else 0


def _each(
    job: Callable[[Batch], Result],
    batches: Iterable[Batch],
    advance: Callable[[int], None] = lambda graphs: None,
) -> list[Result]:
    results = []
    for batch in batches:
        results.append(job(batch))
        advance(len(batch))
    return results
