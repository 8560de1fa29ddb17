"""Runs jobs in processes that can be timed out and killed, here or on a Dask cluster.

A *job* is a function that is called on one *item*. It may run users' code, which can hang or
crash, so each call gets a child process. The parent sends the child a pickled job and item, and
the child sends back ``_Message``s through a pipe. Start at :func:`run_jobs`.
"""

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
from enum import Enum, auto
from functools import cached_property
from importlib import import_module
from itertools import islice
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, NoReturn, TypeVar

from gnncheck.processes import ending, has_safe_fork, kill_family, lead_own_family, sees_a_gpu
from gnncheck.reference.errors import InputError
from gnncheck.terminal import progress

Item = TypeVar("Item")
Returned = TypeVar("Returned")

#: What a job that runs a model should preload.
TORCH = ("torch", "torch_geometric")
#: How long to wait for a Dask scheduler, and then for its first worker.
_CONNECT_SECONDS, _WORKER_SECONDS = 5, 30
#: Windows can wait on only about this many pipes at once. Any further ones are polled.
_MAX_AWAITED = 60
#: Python's own thresholds for collecting garbage. The command raises them to import quickly, and
#: a child puts them back, so that a job's tensors are freed in time.
_USUAL_THRESHOLDS = (700, 10, 10)

#: In a child process, its end of the pipe to the parent.
_parent: "Connection[Any, Any] | None" = None
#: In a child process, when ``keep_alive`` last told the parent.
_last_sign_of_life = 0.0


@dataclass(frozen=True)
class Lost:
    """Stands in for the result of a job that hung or whose process died."""

    reason: str
    timed_out: bool = False


class _Event(Enum):
    RUNNING = auto()  # There is nothing new.
    PROGRESS = auto()  # The job said what it is doing.
    RETURNED = auto()  # The job gave its result, or was lost.
    RAISED = auto()


class _Message(NamedTuple):
    """News of a child's job, with the text, the result or the exception that goes with it."""

    event: _Event
    value: Any = None


def report_progress(message: str) -> None:
    """From inside a job: say what it is doing, which also restarts its timeout."""
    if _parent is not None:
        _parent.send(_Message(_Event.PROGRESS, message))


def keep_alive() -> None:
    """From inside a job: restart its timeout. It is cheap, so it may be called at every step."""
    global _last_sign_of_life
    if _parent is not None and time.monotonic() > _last_sign_of_life + 1:
        _last_sign_of_life = time.monotonic()
        _parent.send(_Message(_Event.RUNNING))


def finish_job(result: Any) -> NoReturn:
    """From inside a job: hand in its result without returning, and wait to be killed."""
    _hand_in(_Event.RETURNED, result)
    while True:
        time.sleep(60)


@dataclass(frozen=True)
class Runner:
    """Gives each job a fresh process, in which ``preload`` is imported before any clock starts.

    Attributes:
        workers: how many jobs run at once on this machine.
        scheduler: the address of a Dask scheduler, whose workers then run the jobs.
        timeout: seconds that a job may go without finishing or reporting progress.
        preload: modules to import once for all jobs. Where jobs are forked from a server, only the
            first runner that this process uses decides what that server imports.
        reuse: without a fork, a process takes seconds to start, so let it take further jobs.
        lone: there is one job, and no other follows. It is then forked from this very process,
            which saves starting a server to fork from.
        setup: called in each new process before any item reaches its memory. A process with a setup
            is always reused for further jobs. The setup is not called on a cluster.
    """

    workers: int = 1
    scheduler: str | None = None
    timeout: float | None = None
    preload: Sequence[str] = ()
    reuse: bool = False
    lone: bool = False
    setup: Callable[[], object] | None = None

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
        if self.lone and is_clean:
            return "fork"
        # The server's imports can start a GPU's driver, which a forked process then cannot use.
        return "spawn" if sees_a_gpu() else "forkserver"

    def map(
        self,
        job: Callable[[Item], Returned],
        items: Iterable[Item],
        on_progress: Callable[[int, str], None] = lambda index, message: None,
        timeout_of: Callable[[Item], float] | None = None,
    ) -> Iterator[tuple[int, Returned | Lost]]:
        """Yield each item's index and result as it finishes. A job's exception is raised here.

        Jobs, items and results are pickled, so a job must never return what untrusted code made.
        """
        timed = ((item, timeout_of(item) if timeout_of else self.timeout) for item in items)
        if self.scheduler is not None:
            return self._on_cluster(self.scheduler, job, timed)
        return self._here(job, timed, on_progress)

    def _here(
        self,
        job: Callable[[Item], Returned],
        timed: Iterable[tuple[Item, float | None]],
        on_progress: Callable[[int, str], None],
    ) -> Iterator[tuple[int, Returned | Lost]]:
        """Run the jobs on this machine. ``timed`` has each item with its timeout."""
        waiting = enumerate(timed)
        running: dict[_Process, int] = {}  # With the index of each one's item.
        idle: list[_Process] = []
        reuses = self.setup is not None or (self.reuse and self.start_method == "spawn")
        try:
            while True:
                free_workers = self.workers - len(running)
                for index, (item, timeout) in islice(waiting, free_workers):
                    order = pickle.dumps((job, item))
                    if idle:
                        process = idle.pop()
                        running[process] = index
                        process.give(order, timeout)
                    else:
                        running[_Process(self, order, timeout)] = index
                if not running:
                    return

                # Sleep until a child speaks, but wake often enough to notice a timeout.
                wait([process.connection for process in running][:_MAX_AWAITED], timeout=0.2)
                for process, index in list(running.items()):
                    event, value = process.poll()
                    if event is _Event.PROGRESS:
                        on_progress(index, value)
                    elif event is _Event.RAISED:
                        raise value
                    elif event is _Event.RETURNED:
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
        job: Callable[[Item], Returned],
        timed: Iterable[tuple[Item, float | None]],
    ) -> Iterator[tuple[int, Returned | Lost]]:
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
                client.wait_for_workers(1, timeout=_WORKER_SECONDS)
            except TimeoutError:
                raise InputError(f"the Dask scheduler at {address} has no workers") from None
            # A Dask worker outlives this run, and its fork server preloads only what its first job
            # asks for. So torch is always included, for the sake of later jobs.
            alone = Runner(preload=(*TORCH, *self.preload))
            index_of = {}
            for index, (item, timeout) in enumerate(timed):
                task = _OnWorker(replace(alone, timeout=timeout), job, item)
                index_of[client.submit(task, pure=False)] = index
            for future in as_completed(index_of, loop=client.loop):
                try:
                    yield index_of.pop(future), future.result()
                except KilledWorker:
                    raise InputError("Dask workers keep dying: see their logs") from None


def run_jobs(
    job: Callable[[Item], Returned],
    items: Iterable[Item],
    runner: Runner | None,
    *,
    on_lost: Callable[[int, Lost], Returned],
    names: Sequence[str] = (),
    timeout_of: Callable[[Item], float] | None = None,
) -> Iterator[tuple[int, Returned]]:
    """Yield each item's index and result as it finishes.

    Args:
        runner: where the jobs run. With None they run in this process, and have no timeout.
        on_lost: given the index of a job that hung or died, makes its result or raises.
        names: what a progress bar calls each item. With none there is no bar.
        timeout_of: an item's own timeout, in place of the runner's.
    """
    # The bar starts a thread, after which a fork is unsafe. So if the job is forked from this
    # process, the bar waits for its first message.
    forks_here = runner is not None and runner.scheduler is None and runner.start_method == "fork"
    with progress(len(names), "starting", at_once=not forks_here) as update:

        def on_progress(index: int, message: str) -> None:
            if names:
                update(description=f"{names[index]}: {message}")

        results: Iterator[tuple[int, Returned | Lost]]
        if runner is None:
            results = enumerate(map(job, items))
        else:
            results = runner.map(job, items, on_progress, timeout_of)
        for index, result in results:
            if names:
                update(advance=1, description=names[index])
            if isinstance(result, Lost):
                yield index, on_lost(index, result)
            else:
                yield index, result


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
    """The parent's handle on a child. An ``order`` is a pickled job with its item."""

    def __init__(self, runner: Runner, order: bytes, timeout: float | None) -> None:
        context: Any = multiprocessing.get_context(runner.start_method)
        if runner.start_method == "forkserver":
            context.set_forkserver_preload(["gnncheck.fork_server", __name__, *runner.preload])
        self.connection, theirs = context.Pipe()
        # A setup must run before the item reaches the child's memory, so the order is sent later.
        first_order = order if runner.setup is None else None
        arguments = theirs, runner.preload, runner.setup, first_order
        self._process = context.Process(target=_serve, args=arguments)
        with theirs:
            try:
                self._process.start()
            except (EOFError, ConnectionError):
                raise _failed_start(runner.preload) from None
        self._timeout = timeout
        #: When it last spoke. No clock runs until its imports are done.
        self._heard: float | None = None
        if runner.setup is not None:
            self._send(order)

    def give(self, order: bytes, timeout: float | None) -> None:
        """Hand it another job, after it has finished one."""
        self._timeout = timeout
        self._heard = time.monotonic()
        self._send(order)

    def _send(self, order: bytes) -> None:
        with suppress(OSError):  # It has died since, as the next poll will say.
            self.connection.send_bytes(order)

    def poll(self) -> _Message:
        """The child's next message, without waiting. If it died or hung, its result is Lost."""
        # This is asked first, so that what a child sent just before it died is still read.
        alive = self._process.is_alive()
        try:
            if self.connection.poll():
                self._heard = time.monotonic()
                message: _Message = self.connection.recv()
                return message
        except (EOFError, OSError):
            self._process.join(1)
            alive = False
        if not alive:
            reason = f"its process {ending(self._process.exitcode or 0)}"
            return _Message(_Event.RETURNED, Lost(reason))
        if self._timeout is None or self._heard is None:
            return _Message(_Event.RUNNING)
        if time.monotonic() - self._heard > self._timeout:
            reason = f"it hung for {self._timeout:g} s and was stopped"
            return _Message(_Event.RETURNED, Lost(reason, timed_out=True))
        return _Message(_Event.RUNNING)

    def stop(self) -> None:
        kill_family(self._process.pid)
        self._process.kill()
        self._process.join()
        self._process.close()
        self.connection.close()


def _failed_start(preload: Sequence[str]) -> InputError:
    return InputError(f"no process could start: importing {', '.join(preload)} failed")


def _serve(
    connection: "Connection[Any, Any]",
    preload: Sequence[str],
    setup: Callable[[], object] | None,
    order: bytes | None,
) -> None:
    """In the child: run ``setup`` and the job in ``order`` if given, and then each job sent.

    The child lives until it is killed, so that its own children can be found.
    """
    global _parent
    _parent = connection
    lead_own_family()  # So that kill_family will reach every process that a job starts.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        _import_all(preload)
    except Exception:
        traceback.print_exc()
        _hand_in(_Event.RAISED, _failed_start(preload))
        return
    if setup is not None:
        setup()
    if order is None:
        order = _next_order(connection)
    while True:
        try:
            job, item = pickle.loads(order)
            torch = sys.modules.get("torch")
            if torch is not None:
                # Workers share the cores, and one thread rounds the same way on every machine.
                torch.set_num_threads(1)
            connection.send(_Message(_Event.RUNNING))  # This starts the timeout.
            _hand_in(_Event.RETURNED, job(item))
        except Exception as error:
            error.add_note(traceback.format_exc())
            _hand_in(_Event.RAISED, error)
        order = _next_order(connection)


def _next_order(connection: "Connection[Any, Any]") -> bytes:
    """Wait for the next pickled job and item. If the parent has gone, end this process."""
    try:
        return connection.recv_bytes()
    except (EOFError, OSError):
        _die_with_parent()


def _import_all(names: Sequence[str]) -> None:
    """Import modules with garbage collection off, and exempt their objects from it for good."""
    gc.disable()
    for name in names:
        with suppress(ImportError):  # The job that needs it will say so.
            import_module(name)
    gc.freeze()
    gc.set_threshold(*_USUAL_THRESHOLDS)
    gc.enable()


def _hand_in(event: _Event, value: Any) -> None:
    """Send the parent the job's result or exception."""
    assert _parent is not None
    sys.stdout.flush()
    _parent.send(_Message(event, value))


def _die_with_parent() -> NoReturn:
    """Wait until the parent has gone, and then end this process and all that it started."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    kill_family(os.getpid())
    os._exit(1)
