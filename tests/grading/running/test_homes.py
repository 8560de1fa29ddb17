"""A sandbox's own folder, its limits, and the faults that are the machine's."""

import os
import signal
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from gnncheck.grading.running.sandbox import Sandbox
from gnncheck.grading.running.versions import Wanted
from gnncheck.sandbox import homes, meter
from gnncheck.sandbox.errors import Exhausted, MachineFault
from gnncheck.sandbox.isolation import View
from gnncheck.sandbox.policy import Policy

pytestmark = pytest.mark.confined


def ask(sandbox, code):
    source = f"import errno, os, shutil, tempfile, time\ndef f():\n    {code}"
    sandbox.receive({"work.py": [source]}, Wanted("f"))
    sandbox.load(0, "values")
    return sandbox.call(0, {})


@pytest.fixture
def start():
    """Gives confined sandboxes, and checks that their homes are gone afterwards."""
    opened = []
    with homes.scratch_folder() as scratch:
        (scratch / "not ours").touch()

        def start(means="landlock", **limits):
            policy = Policy(trust=True, ways_to_hide_files=(means,), scratch=scratch, **limits)
            opened.append(Sandbox.forked(policy, View.without([])))
            if means not in opened[-1].protections()["means"]:
                pytest.skip(f"this machine does not offer the means {means!r}")
            return opened[-1]

        yield start
        for sandbox in opened:
            sandbox.close()
        assert [path.name for path in scratch.iterdir()] == ["not ours"]


@pytest.mark.parametrize("means", ["landlock", "namespace"])
def test_each_has_its_own_home_and_process_and_sees_no_other(start, means):
    ada, bo = start(means), start(means)
    writes = "[open(each, 'w').write('ada') for each in paths]"
    paths = "paths = [os.path.abspath('a'), os.path.expanduser('~/b'), tempfile.mkstemp()[1]]"
    pid, paths = ask(ada, f"{paths}; {writes}; return os.getpid(), paths").value
    assert ask(ada, f"return [open(each).read() for each in {paths}]").value == ["ada"] * 3
    assert ask(
        ada, "os.makedirs('c/d'); os.rename('a', 'c/a'); return shutil.rmtree('c') or 1"
    ).value
    assert ask(ada, "return 'libc' in open('/proc/self/maps').read()").value

    scratch = os.path.dirname(os.path.dirname(paths[1]))
    closed = [f"open({path!r})" for path in paths]
    closed += [f"open('/proc/{pid}/{name}')" for name in ("maps", "status", "cmdline", "cwd/a")]
    closed += [f"open({scratch + '/new'!r}, 'w')", f"os.remove({scratch + '/not ours'!r})"]
    closed += ["open('/proc/self/environ')", f"os.symlink({paths[0]!r}, 'link')"]
    for attempt in closed:
        error = ask(bo, f"return bool({attempt})").error
        assert error.startswith(("PermissionError", "FileNotFoundError", "OSError")), attempt
        assert "gnncheck-home" not in error


def test_writing_has_a_limit(start, monkeypatch):
    monkeypatch.setattr(homes, "MAX_WRITTEN_BYTES", 1 << 20)
    with pytest.raises(Exhausted, match="limit of 1 MB"):
        ask(start(), "open('a', 'wb').write(bytes(2 << 20)); time.sleep(20); return 1")


def test_a_full_disk_or_a_killed_process_is_the_machines_fault(start, tmp_path):
    with pytest.raises(MachineFault, match="No space left"):
        ask(start(), "raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))")
    sandbox = start()
    os.kill(ask(sandbox, "return os.getpid()").value, signal.SIGKILL)
    for _ in range(2):
        with pytest.raises(MachineFault, match="killed from outside"):
            sandbox.doubts()
    with pytest.raises(MachineFault, match="folder could not be set up"):
        homes.Home(tmp_path / "gone")


def test_refused_memory_counts_only_if_the_machine_had_it(start, monkeypatch):
    with closing(start(megabytes=64)) as sandbox, pytest.raises(Exhausted, match="limit of 64 MB"):
        ask(sandbox, "return len(bytearray(300 << 20))")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=-(1 << 30)))
    with pytest.raises(MachineFault, match="less memory free"):
        ask(start(megabytes=64), "return len(bytearray(300 << 20))")


@pytest.mark.parametrize("status", [psutil.STATUS_RUNNING, psutil.STATUS_SLEEPING])
def test_waiting_for_a_core_uses_up_no_limit(status, monkeypatch):
    monkeypatch.setattr(psutil.Process, "status", lambda _: status)
    monkeypatch.setattr(psutil.Process, "cpu_times", lambda _: SimpleNamespace(user=0, system=0))
    measured = meter.Meter(os.getpid(), Policy())
    measured.start(Policy())
    measured.note_silence(3600)
    if status == psutil.STATUS_RUNNING:
        measured.check()
        assert measured.cost().seconds == 0
    else:
        with pytest.raises(MachineFault, match="30 s in one call"):
            measured.check()
