"""Runs batches of graphs here or through the runner, and shows the progress."""

import time
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import TypeVar

from gnncheck.reference.errors import InputError
from gnncheck.runner import Lost, Runner
from gnncheck.terminal import progress_bar

Batch = TypeVar("Batch", bound=Sized)
Result = TypeVar("Result")

#: Each job is a process of its own, so batches share one. A few for each worker even out the load.
_JOBS_A_WORKER, _JOBS_A_CLUSTER = 2, 16
#: Work that ends sooner than this is done here, since starting a job would take as long.
_SECONDS_BEFORE_WORKERS = 0.3


@dataclass(frozen=True)
class Spreader:
    runner: Runner
    description: str

    @property
    def leaves_process(self) -> bool:
        return self.runner.workers > 1 or self.runner.scheduler is not None

    def __call__(
        self, job: Callable[[Batch], Result], batches: Iterable[Batch], graphs: int
    ) -> list[Result]:
        """Each batch's result, in order. ``graphs`` is how many the batches hold in all."""
        with progress_bar() as bar:
            advance = partial(bar.advance, bar.add_task(self.description, total=graphs))
            waiting, results = iter(batches), []
            until = time.monotonic() + (_SECONDS_BEFORE_WORKERS if self.leaves_process else inf)
            for batch in waiting if self.runner.scheduler is None else ():
                results.append(job(batch))
                advance(len(batch))
                if time.monotonic() >= until:
                    break
            return results + self._through_runner(job, list(waiting), advance)

    def _through_runner(
        self,
        job: Callable[[Batch], Result],
        batches: Sequence[Batch],
        advance: Callable[[int], None],
    ) -> list[Result]:
        if not batches:
            return []
        most = _JOBS_A_CLUSTER if self.runner.scheduler else _JOBS_A_WORKER * self.runner.workers
        shares = [batches[first::most] for first in range(min(most, len(batches)))]
        done = {}
        for index, results in self.runner.map(partial(_each, job), shares):
            if isinstance(results, Lost):
                raise InputError(f"{self.description}: a job was lost, as {results.reason}")
            done[index] = results
            advance(sum(map(len, shares[index])))
        return [done[place % most][place // most] for place in range(len(batches))]


def _each(job: Callable[[Batch], Result], batches: Sequence[Batch]) -> list[Result]:
    return [job(batch) for batch in batches]
