"""Applies a function to batches of graphs, in parallel where that pays, and shows the progress.

A *job* is one process's share of the batches. Starting one takes time, so a few batches are first
timed in this process, to learn how many jobs the rest are worth. A *wave* is as many batches as are
held in memory at once.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import partial
from math import ceil
from random import Random
from typing import TypeVar

from gnncheck.runner import Runner, give_up, run_jobs
from gnncheck.terminal import progress

Batch = TypeVar("Batch", bound=Sized)
Result = TypeVar("Result")

#: The most jobs in a wave. More than one for each worker evens out the load.
_JOBS_PER_WORKER = 2
_JOBS_PER_CLUSTER = 64
#: Seconds of work that repay starting a job, for an exact test of isomorphism.
TEST_JOB_SECONDS = 0.3
#: The same for a model, which each job must load and bind again.
MODEL_JOB_SECONDS = 2.0
#: Batches wait for a worker in memory, so only so many graphs are handed out at a time.
_GRAPHS_PER_WAVE = 1_000_000


def map_in_parallel(
    function: Callable[[Batch], Result],
    batches: Iterable[Batch],
    graphs: int,
    *,
    runner: Runner,
    description: str,
    job_seconds: float,
) -> Iterator[Result]:
    """Each batch's result, in order. ``graphs`` is how many the batches hold in all."""
    with progress(graphs, description) as update:
        if not runner.is_parallel:
            for batch in batches:
                yield from _each(function, [batch], update)
            return
        for wave in _waves(batches):
            yield from _shared_out(function, wave, runner, description, job_seconds, update)
            wave.clear()  # Before the next is built.


def _waves(batches: Iterable[Batch]) -> Iterator[list[Batch]]:
    wave = []
    graphs = 0
    for batch in batches:
        wave.append(batch)
        graphs += len(batch)
        if graphs >= _GRAPHS_PER_WAVE:
            yield wave
            wave, graphs = [], 0
    yield wave


def _shared_out(
    function: Callable[[Batch], Result],
    batches: Iterable[Batch],
    runner: Runner,
    description: str,
    job_seconds: float,
    update: Callable[..., None],
) -> list[Result]:
    """The results for one wave, in order."""
    waiting = dict(enumerate(batches))
    done: dict[int, Result] = {}

    # Time a sample of the batches here, to learn how many jobs the others are worth. The
    # sample is not run in parallel, so it ends after a quarter of the batches or of a job's time.
    about_a_quarter = (len(waiting) + 2) // 4
    start = time.monotonic()
    seconds = 0.0
    for place in Random(0).sample(list(waiting), about_a_quarter):
        [done[place]] = _each(function, [waiting.pop(place)], update)
        seconds = time.monotonic() - start
        if seconds > job_seconds / 4:
            break
    seconds_left = seconds * len(waiting) / max(len(done), 1)
    worthwhile_jobs = ceil(seconds_left / job_seconds)
    jobs = min(_job_count(runner, worthwhile_jobs), len(waiting))

    if jobs == 0:
        done.update(zip(waiting, _each(function, waiting.values(), update), strict=True))
    else:
        # The batches are dealt out in turn, so that each job gets small graphs and large ones.
        shares = [list(waiting)[first::jobs] for first in range(jobs)]
        items = [[waiting[place] for place in share] for share in shares]
        on_lost = give_up(f"{description}: a job was lost")
        for index, results in run_jobs(partial(_each, function), items, runner, on_lost=on_lost):
            done.update(zip(shares[index], results, strict=True))
            update(advance=sum(map(len, items[index])))
    return [done[place] for place in sorted(done)]


def _job_count(runner: Runner, worthwhile_jobs: int) -> int:
    """How many jobs to start, given how many would repay their start. 0 means to work here."""
    if (
        runner.scheduler is not None
    ):  # The user asked for the cluster, so even little work goes there.
        return min(max(worthwhile_jobs, 2), _JOBS_PER_CLUSTER)
    if worthwhile_jobs < 2:
        return 0
    return min(worthwhile_jobs, _JOBS_PER_WORKER * runner.workers)


def _each(
    function: Callable[[Batch], Result],
    batches: Iterable[Batch],
    update: Callable[..., None] = lambda advance: None,
) -> list[Result]:
    results = []
    for batch in batches:
        results.append(function(batch))
        update(advance=len(batch))
    return results
