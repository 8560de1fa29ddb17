"""Runs jobs in processes that can be timed out and killed, here or on a Dask cluster."""

import gc
import multiprocessing
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn, TypeVar

from gnncheck.processes import ending, has_safe_fork, kill_family, lead_own_family
from gnncheck.reference.errors import InputError
from gnncheck.terminal import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

#: What a job that runs a model should preload.
TORCH = ("torch", "torch_geometric")
_CONNECT_SECONDS = 5
#: Windows waits on so many pipes at most. The others are polled.
_MAX_AWAITED = 60
#: The command raises these for its own imports, and a job's tensors must not wait that long.
_USUAL_THRESHOLDS = (700, 10, 10)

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
    _hand_in("returned", result)
    while True:
        time.sleep(60)


@dataclass(frozen=True)
class Runner:
    """Gives each job a fresh process, in which ``preload`` is imported before any clock starts.

    Attributes:
        workers: how many jobs run at once on this machine.
        scheduler: the address of a Dask scheduler, whose workers then run the jobs.
        timeout: seconds that a job may go without finishing or reporting progress.
        preload: modules to import once for all jobs. A process's first run fixes them.
        reuse: without a fork, a process takes seconds to start, so let it take further jobs.
        lone: there is one job, and no other follows. It is then forked from this very process,
            which saves starting a server to fork from.
    """

    workers: int = 1
    scheduler: str | None = None
    timeout: float | None = None
    preload: Sequence[str] = ()
    reuse: bool = False
    lone: bool = False

    def __post_init__(self) -> None:
        if self.workers < 1:
            raise InputError(f"--workers must be at least 1, got {self.workers}")
        if self.timeout is not None and not self.timeout > 0:
            raise InputError(f"--timeout must be positive, got {self.timeout}")

    @property
    def is_parallel(self) -> bool:
        """Whether more than one job can run at once."""
        return self.workers > 1 or self.scheduler is not None

    @cached_property
    def start_method(self) -> str:
        """As ``multiprocessing`` names it."""
        if not has_safe_fork():
            return "spawn"
        # Threads, and torch's pools of them, do not survive a fork.
        is_clean = threading.active_count() == 1 and "torch" not in sys.modules
        return "fork" if self.lone and is_clean else "forkserver"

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
        idle: list[_Process] = []
        reuses = self.reuse and self.start_method == "spawn"
        try:
            while True:
                for index, (item, timeout) in islice(waiting, self.workers - len(running)):
                    order = pickle.dumps((job, item))
                    if idle:
                        idle[-1].give(order, timeout)
                        running[idle.pop()] = index
                    else:
                        running[_Process(self, order, timeout)] = index
                if not running:
                    return
                wait([process.connection for process in running][:_MAX_AWAITED], timeout=0.2)
                for process, index in list(running.items()):
                    kind, value = process.poll()
                    if kind == "progress":
                        on_progress(index, value)
                    elif kind == "raised":
                        raise value
                    elif kind == "returned":
                        del running[process]
                        if reuses and not isinstance(value, Lost):
                            idle.append(process)
                        else:
                            process.stop()
                        yield index, value
        finally:
            for process in [*running, *idle]:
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
            alone = Runner(preload=(*TORCH, *self.preload))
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
    # The bar has a thread, so it waits for the first word of a job that is forked from here.
    forks_here = runner is not None and runner.scheduler is None and runner.start_method == "fork"
    with progress(len(names), "starting", at_once=not forks_here) as update:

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
    """A process that runs one job at a time."""

    def __init__(self, runner: Runner, order: bytes, timeout: float | None) -> None:
        context: Any = multiprocessing.get_context(runner.start_method)
        if runner.start_method == "forkserver":
            context.set_forkserver_preload(["gnncheck.fork_server", __name__, *runner.preload])
        self.connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, runner.preload, order))
        with theirs:
            try:
                self._process.start()
            except (EOFError, ConnectionError):
                raise _failed_start(runner.preload) from None
        self._timeout = timeout
        #: When it last spoke. No clock runs until its imports are done.
        self._heard: float | None = None

    def give(self, order: bytes, timeout: float | None) -> None:
        """Hand it another job, after it has finished one."""
        self._timeout, self._heard = timeout, time.monotonic()
        with suppress(OSError):  # It has died since, as the next poll will say.
            self.connection.send_bytes(order)

    def poll(self) -> tuple[str, Any]:
        """One of running, progress, returned and raised, and the value that goes with it."""
        alive = self._process.is_alive()
        try:
            if self.connection.poll():
                self._heard = time.monotonic()
                message: tuple[str, Any] = self.connection.recv()
                return message
        except (EOFError, OSError):
            self._process.join(1)
            alive = False
        if not alive:
            return "returned", Lost(f"its process {ending(self._process.exitcode or 0)}")
        if self._timeout is None or self._heard is None:
            return "running", None
        if time.monotonic() - self._heard > self._timeout:
            reason = f"it hung for {self._timeout:g} s and was stopped"
            return "returned", Lost(reason, timed_out=True)
        return "running", None

    def stop(self) -> None:
        kill_family(self._process.pid)
        self._process.kill()
        self._process.join()
        self._process.close()
        self.connection.close()


def _failed_start(preload: Sequence[str]) -> InputError:
    return InputError(f"no process could start: importing {', '.join(preload)} failed")


def _serve(connection: "Connection[Any, Any]", preload: Sequence[str], order: bytes) -> None:
    """The child's side. It lives until it is killed, so that its own children can be found."""
    global _parent
    _parent = connection
    lead_own_family()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        _import_all(preload)
    except Exception:
        traceback.print_exc()
        _hand_in("raised", _failed_start(preload))
        return
    while True:
        try:
            job, item = pickle.loads(order)
            if torch := sys.modules.get("torch"):
                # Workers share the cores, and one thread rounds the same way on every machine.
                torch.set_num_threads(1)
            connection.send(("running", None))
            _hand_in("returned", job(item))
        except Exception as error:
            error.add_note(traceback.format_exc())
            _hand_in("raised", error)
        try:
            order = connection.recv_bytes()
        except (EOFError, OSError):
            _die_with_parent()


def _import_all(names: Sequence[str]) -> None:
    """What is imported stays alive, so the collector is kept from scanning it."""
    gc.disable()
    for name in names:
        with suppress(ImportError):  # The job that needs it will say so.
            import_module(name)
    gc.freeze()
    gc.set_threshold(*_USUAL_THRESHOLDS)
    gc.enable()


def _hand_in(kind: str, value: Any) -> None:
    assert _parent is not None
    sys.stdout.flush()
    _parent.send((kind, value))


def _die_with_parent() -> NoReturn:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    kill_family(os.getpid())
    os._exit(1)
