"""Runs jobs in processes that can be timed out and killed, here or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn, TypeVar

from gnncheck.reference.errors import InputError
from gnncheck.terminal import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

#: What a job that runs a model should preload.
TORCH = ("torch", "torch_geometric")
_CONNECT_SECONDS = 5

_parent: "Connection[Any, Any] | None" = None


@dataclass(frozen=True)
class Lost:
    """Stands in for the result of a job that hung or whose process died."""

    reason: str
    timed_out: bool = False


def report_progress(message: str) -> None:
    """From inside a job: say what it is doing, which also restarts its timeout."""
    if _parent is not None:
        _parent.send(("progress", message))


def finish_job(result: Any) -> NoReturn:
    """From inside a job: hand in its result without returning, and wait to be killed."""
    assert _parent is not None
    _parent.send(("returned", result))
    while True:
        time.sleep(60)


@dataclass(frozen=True)
class Runner:
    """Gives each job a fresh process, forked from one that has imported ``preload``.

    Attributes:
        workers: how many jobs run at once on this machine.
        scheduler: the address of a Dask scheduler, whose workers then run the jobs.
        timeout: seconds that a job may go without finishing or reporting progress.
        preload: modules to import once for all jobs. A process's first run fixes them.
    """

    workers: int = 1
    scheduler: str | None = None
    timeout: float | None = None
    preload: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.workers < 1:
            raise InputError(f"--workers must be at least 1, got {self.workers}")
        if self.timeout is not None and not self.timeout > 0:
            raise InputError(f"--timeout must be positive, got {self.timeout}")

    @property
    def is_parallel(self) -> bool:
        """Whether more than one job can run at once."""
        return self.workers > 1 or self.scheduler is not None

    def map(
        self,
        job: Callable[[Item], Result],
        items: Iterable[Item],
        on_progress: Callable[[int, str], None] = lambda index, message: None,
        timeout_of: Callable[[Item], float] | None = None,
    ) -> Iterator[tuple[int, Result | Lost]]:
        """Yield each item's index and result as it finishes. A job's exception is raised here.

        Jobs, items and results are pickled, so a job must never return what untrusted code made.
        """
        timed = ((item, timeout_of(item) if timeout_of else self.timeout) for item in items)
        if self.scheduler is not None:
            return self._on_cluster(self.scheduler, job, timed)
        return self._here(job, timed, on_progress)

    def _here(
        self,
        job: Callable[[Item], Result],
        timed: Iterable[tuple[Item, float | None]],
        on_progress: Callable[[int, str], None],
    ) -> Iterator[tuple[int, Result | Lost]]:
        waiting = enumerate(timed)
        running: dict[_Process, int] = {}
        try:
            while True:
                for index, (item, timeout) in islice(waiting, self.workers - len(running)):
                    running[_Process(replace(self, timeout=timeout), job, item)] = index
                if not running:
                    return
                wait([handle for process in running for handle in process.handles], timeout=0.2)
                for process, index in list(running.items()):
                    kind, value = process.poll()
                    if kind == "progress":
                        on_progress(index, value)
                    elif kind != "running":
                        del running[process]
                        process.stop()
                        if kind == "raised":
                            raise value
                        yield index, value
        finally:
            for process in running:
                process.stop()

    def _on_cluster(
        self,
        address: str,
        job: Callable[[Item], Result],
        timed: Iterable[tuple[Item, float | None]],
    ) -> Iterator[tuple[int, Result | Lost]]:
        try:
            from distributed import Client, KilledWorker, as_completed
        except ImportError:
            raise InputError("--scheduler needs Dask: install gnncheck's `dask` extra") from None
        try:
            client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach the Dask scheduler at {address}: {error}") from None
        with client:
            try:
                client.wait_for_workers(1, timeout=6 * _CONNECT_SECONDS)
            except TimeoutError:
                raise InputError(f"the Dask scheduler at {address} has no workers") from None
            # A worker outlives this run, and its first job fixes what all later ones find loaded.
            alone = replace(self, workers=1, scheduler=None, preload=(*TORCH, *self.preload))
            futures = {
                client.submit(
                    _OnWorker(replace(alone, timeout=timeout), job, item), pure=False
                ): index
                for index, (item, timeout) in enumerate(timed)
            }
            for future in as_completed(futures, loop=client.loop):
                try:
                    yield futures.pop(future), future.result()
                except KilledWorker:
                    raise InputError("Dask workers keep dying: see their logs") from None


def run_jobs(
    job: Callable[[Item], Result],
    items: Iterable[Item],
    runner: Runner | None,
    *,
    on_lost: Callable[[int, Lost], Result],
    names: Sequence[str] = (),
    timeout_of: Callable[[Item], float] | None = None,
) -> Iterator[tuple[int, Result]]:
    """Yield each item's index and result as it finishes.

    Args:
        runner: where the jobs run. With None they run in this process, and have no timeout.
        on_lost: given the index of a job that hung or died, makes its result or raises.
        names: what a progress bar calls each item. With none there is no bar.
        timeout_of: an item's own timeout, in place of the runner's.
    """
    with progress(len(names), "starting") as update:

        def on_progress(index: int, message: str) -> None:
            if names:
                update(description=f"{names[index]}: {message}")

        results: Iterator[tuple[int, Result | Lost]] = enumerate(map(job, items))
        if runner is not None:
            results = runner.map(job, items, on_progress, timeout_of)
        for index, result in results:
            if names:
                update(advance=1, description=names[index])
            yield index, on_lost(index, result) if isinstance(result, Lost) else result


def give_up(message: str) -> Callable[[int, Lost], NoReturn]:
    """An ``on_lost`` for work that cannot go on without every result."""

    def on_lost(index: int, lost: Lost) -> NoReturn:
        raise InputError(f"{message}: {lost.reason}")

    return on_lost


class _OnWorker:
    """One job as a Dask task. Opaque, so that Dask does not look for its own keys inside."""

    def __init__(self, runner: Runner, job: Callable[[Any], Any], item: Any) -> None:
        self.runner, self.job, self.item = runner, job, item

    def __call__(self) -> Any:
        # Dask starts workers as daemons, and multiprocessing lets no daemon have children.
        multiprocessing.current_process().daemon = False
        # Dask makes malloc give memory back at once, which slows short jobs several times over.
        os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)
        [(_, result)] = self.runner.map(self.job, [self.item])
        return result


class _Process:
    """One running job."""

    def __init__(self, runner: Runner, job: Callable[[Any], Any], item: Any) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["gnncheck.fork_server", __name__, *runner.preload])
        self._inbox, outbox = context.Pipe(duplex=False)
        self._process = context.Process(target=_serve, args=(outbox, job, item))
        with outbox:
            try:
                self._process.start()
            except (EOFError, ConnectionError):
                needed = ", ".join(runner.preload)
                raise InputError(f"no process could start: importing {needed} failed") from None
        self._timeout, self._heard = runner.timeout, time.monotonic()
        self.handles: list[Any] = [self._inbox, self._process.sentinel]

    def poll(self) -> tuple[str, Any]:
        alive = self._process.is_alive()
        if self._inbox.poll():
            self._heard = time.monotonic()
            try:
                message: tuple[str, Any] = self._inbox.recv()
                return message
            except (EOFError, OSError):
                self._process.join(1)
                alive = False
        if not alive:
            code = self._process.exitcode or 0
            how = f"exited with status {code}" if code >= 0 else f"died: {signal.strsignal(-code)}"
            return "returned", Lost(f"its process {how}")
        if self._timeout is not None and time.monotonic() - self._heard > self._timeout:
            reason = f"it hung for {self._timeout:g} s and was stopped"
            return "returned", Lost(reason, timed_out=True)
        return "running", None

    def stop(self) -> None:
        assert self._process.pid is not None
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self._process.close()
        self._inbox.close()


def _serve(outbox: "Connection[Any, Any]", job: Callable[[Any], Any], item: Any) -> None:
    global _parent
    _parent = outbox
    os.setsid()  # Its own group, so that whatever the job starts is killed with it.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    if torch := sys.modules.get("torch"):
        # Workers share the cores, and one thread rounds the same way on every machine.
        torch.set_num_threads(1)
    try:
        message = "returned", job(item)
    except Exception as error:
        error.add_note(traceback.format_exc())
        message = "raised", error
    sys.stdout.flush()
    outbox.send(message)


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(0, signal.SIGKILL)
