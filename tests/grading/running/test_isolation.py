"""Each forbidden thing is tried on files, a server and a process that the test sets up."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

import gnncheck.reference
from coursework import script
from gnncheck.grading.assignment.loading import load_assignment
from gnncheck.grading.assignment.tasks import LECTURES
from gnncheck.grading.jobs import mark_submission
from gnncheck.grading.running.sandbox import Sandbox, get_or_start_forker
from gnncheck.grading.running.versions import Wanted
from gnncheck.reference.errors import InputError
from gnncheck.sandbox import linux
from gnncheck.sandbox.errors import Stopped
from gnncheck.sandbox.isolation import View, library_folders
from gnncheck.sandbox.policy import Policy

pytestmark = pytest.mark.confined

ATTEMPTS = {
    "read the solution": "open(solution).read()",
    "read another submission": "open(other).read()",
    "overwrite the results": "open(results, 'w').write('100')",
    "truncate the results": "os.open(results, os.O_RDONLY | os.O_TRUNC)",
    "truncate them by name": "os.truncate(results, 0)",
    "delete the results": "os.remove(results)",
    "move the results": "os.rename(results, results + '.old')",
    "lock the results": "os.chmod(results, 0)",
    "add a file": "open(results + '.new', 'x').close()",
    "connect": "socket.create_connection(('127.0.0.1', port), 1).close()",
    "send a datagram": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('127.0.0.1', port))",
    "use a local socket": "socket.socket(socket.AF_UNIX).connect(service)",
    "start a program": "subprocess.run(['true'])",
    "fork": "os.fork() or os._exit(0)",
    "signal another process": "os.kill(bystander, 0)",
    "signal its own group": "os.kill(0, 0)",
    "read another process": "open(f'/proc/{bystander}/environ').read()",
    "lift a limit": "resource.setrlimit(resource.RLIMIT_CPU, resource.getrlimit(0))",
}


@pytest.fixture
def world():
    # Short, since the path of a local socket must be.
    with (
        tempfile.TemporaryDirectory() as name,
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_server(f"{name}/service", family=socket.AF_UNIX),
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander,
    ):
        files = {role: f"{name}/{role}" for role in ("solution", "other", "results")}
        for path in files.values():
            Path(path).write_text("secret")
        targets = {"service": f"{name}/service", "port": server.getsockname()[1]}
        values = {**files, **targets, "bystander": bystander.pid}
        preamble = "import os, resource, socket, subprocess\n"
        preamble += "".join(f"{key} = {value!r}\n" for key, value in values.items())
        yield SimpleNamespace(folder=Path(name), preamble=preamble, server=server)
        bystander.kill()


def confined(policy, view=None):
    return closing(Sandbox.forked(policy, view or View.without(policy.secrets)))


def ask(sandbox, source):
    sandbox.receive({"work.py": [source]}, Wanted("f"))
    sandbox.load(0, "values")
    return sandbox.call(0, {})


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_each_attempt_succeeds_without_isolation(world, attempt):
    done = subprocess.run([sys.executable, "-S", "-c", world.preamble + ATTEMPTS[attempt]])
    assert done.returncode == 0


def test_a_secret_that_holds_another_stays_closed():
    outer = Path(pytest.__file__).parent.resolve()
    view = View.without([outer, outer / "inner"])
    assert not [path for path in view.readable if path.resolve().is_relative_to(outer)]


@pytest.mark.parametrize("means", ["landlock", "namespace", "user"])
def test_each_attempt_fails_under_isolation(world, means):
    view = View.without([world.folder])
    if means == "user":
        view = View((world.folder,), (), ())  # Gradescope's script closes gnncheck's folder.
    with confined(Policy(trust=True, ways_to_hide_files=(means,)), view) as sandbox:
        held = sandbox.protections()
        if means not in held["means"]:
            pytest.skip(f"this machine does not offer the means {means!r}")
        assert all(held[name] for name in ("reading", "writing", "network", "processes"))
        for attempt, code in ATTEMPTS.items():
            answer = ask(sandbox, f"{world.preamble}def f():\n    {code}\n    return 1")
            assert answer.error.startswith(("PermissionError", "FileNotFoundError")), attempt
        assert ask(sandbox, "def f(): return 1").value == 1
        imports = "import wave, sqlite3, scipy.io, email.mime.audio"
        assert ask(sandbox, f"def f():\n {imports}\n return 1").value == 1
    assert (world.folder / "results").read_text() == "secret"
    world.server.setblocking(False)
    with pytest.raises(BlockingIOError):
        world.server.accept()


@pytest.mark.parametrize("means", ["landlock", "namespace"])
def test_a_secret_among_the_libraries_is_closed_too(world, means, monkeypatch):
    """That is where an installed gnncheck is."""
    (world.folder / "link").symlink_to(world.folder / "solution")
    monkeypatch.setattr("gnncheck.sandbox.isolation.library_folders", lambda: (world.folder,))
    with confined(
        Policy(secrets=(world.folder / "solution",), trust=True, ways_to_hide_files=(means,))
    ) as box:
        if means not in box.protections()["means"]:
            pytest.skip(f"this machine does not offer the means {means!r}")
        for name, readable in ("other", True), ("solution", False), ("link", False):
            answer = ask(box, f"def f(): return len(open('{world.folder}/{name}').read())")
            assert (answer.error is None) == readable


def test_a_secret_among_closed_libraries_is_not_opened_to_nobody(world, monkeypatch):
    (libraries := world.folder / "lib").mkdir(mode=0o755)
    (libraries / "solution").write_text("secret")
    folders = (*library_folders(), libraries)
    monkeypatch.setattr("gnncheck.sandbox.isolation.library_folders", lambda: folders)
    view = View((libraries / "solution",), (), ())
    with confined(Policy(trust=True, ways_to_hide_files=("user",)), view) as sandbox:
        assert not sandbox.protections()["reading"]


@pytest.mark.parametrize("missing", ["means for files", "seccomp"])
def test_unprotected_files_need_trust(world, missing, monkeypatch):
    means = Policy.ways_to_hide_files if missing == "seccomp" else ()
    if missing == "seccomp":
        monkeypatch.setattr(linux, "seccomp", lambda **_: os.stat("/no libseccomp"))
    with (
        confined(Policy(ways_to_hide_files=means)) as sandbox,
        pytest.raises(InputError, match="--trust"),
    ):
        sandbox.protections()
    if missing == "seccomp":  # In a container of one student's, closed files are enough.
        with confined(Policy(secrets=(world.folder,), container=True)) as sandbox:
            held = sandbox.protections()
            assert (held["reading"], held["network"]) == (True, False)
            assert ask(sandbox, world.preamble + "def f(): return open(solution).fileno()").error
    with confined(Policy(ways_to_hide_files=means, trust=True)) as sandbox:
        assert not sandbox.protections()["reading"]
        assert ask(sandbox, "def f(): return 1").value == 1


@pytest.mark.parametrize(
    "reply",
    [
        b"cos\nabort\n(tR.\n",
        b"[" * 10**5 + b"\n",
        b'["done", [[["f", [9], "00"]], null, 0]]\n',
        b"",
    ],
    ids=["pickle", "nested", "misshapen", "endless"],
)
def test_only_plain_data_is_believed(reply):
    send = f"os.write(3, {reply!r})" if reply else "while True: os.write(3, b'1' * 9999)"
    with confined(Policy()) as sandbox:
        sandbox.protections()
        with pytest.raises(Stopped, match="no answer"):
            ask(sandbox, f"import os\ndef f():\n    {send}")


def test_a_missing_extra_stops_the_run_and_costs_no_marks(monkeypatch):
    for name in "IPython", "IPython.core.inputtransformer2":
        monkeypatch.setitem(sys.modules, name, None)
    get_or_start_forker.cache_clear()  # One that was set aside earlier would still have IPython.
    with pytest.raises(InputError, match="`grading` extra"):
        mark_submission(load_assignment("lectures"), Policy(), "a", {"a.ipynb": ["!ls"]})
    get_or_start_forker.cache_clear()


SPY = """
import gc, os, sys, types
def is_open(descriptor):
    try:
        return bool(os.fstat(descriptor))
    except OSError:
        return False
def readable(path):
    try:
        return bool(open(path).read())
    except OSError:
        return False
def wl_test(g, h):
    gc.unfreeze()
    functions = [f for f in gc.get_objects() if type(f) is types.FunctionType]
    names = {{"graph_filter", "readout", "color_refinement", "group_softmax"}}
    raise ValueError([
        [f.__name__ for f in functions if f.__name__ in names and "gnncheck." in str(f.__module__)],
        [descriptor for descriptor in range(4, 300) if is_open(descriptor)],
        [name for name in os.environ if "TOKEN" in name],
        [path for path in {paths!r} if readable(path)],
    ])
def readout(x, batch, kind):
    from gnncheck.reference import readout
    return readout(x, batch, kind)
"""


def test_a_graded_student_inherits_nothing(grade, tmp_path):
    paths = [Path(gnncheck.reference.__file__).with_name("errors.py"), "/proc/self/environ"]
    paths += [LECTURES / "solution.py"]
    paths += [tmp_path / "first.py", tmp_path / "marks.json"]
    spy = SPY.format(paths=list(map(str, paths))).replace(
        "    gc.unfreeze()", "    if len(g) > 1: sys.exit()\n    gc.unfreeze()"
    )
    result = grade({"first.py": script(), "spy.py": spy})["spy.py"]
    assert "ValueError: [[], [], [], []]" in result["wl_test"]["feedback"]
    assert "may not import gnncheck" in result["readout"]["feedback"]
    assert result["score"] == 0
    assert all(result["protections"].values())


def test_misbehaviour_costs_only_its_task(grade, tmp_path):
    """Each of these stays small even if its limit should fail."""
    (tmp_path / "two.toml").write_text(
        "tasks.readout.reference = 'readout'\ntasks.gin.reference = 'GINLayer'"
    )

    def does(statement):
        imports = "import ctypes, os, sys, time\nfrom threading import Timer, stack_size"
        return f"{imports}\ndef readout(x, batch, kind):\n    {statement}"

    ways = {
        "while True: pass": "time limit of 2 s",
        "time.sleep(1000)": "6 s in one call, which is the time limit on waiting",
        "while True: os.write(1, b'x' * 9999)": "time limit",
        "sys.exit(0)": "SystemExit",
        "os._exit(0)": "ended its process",
        "ctypes.string_at(0)": "crashed",
        "bytearray(300 << 20)": "memory limit of 128 MB",
        "torch.empty(300 << 18)": "memory",
        "stack_size(1 << 16), [Timer(9, int).start() for _ in range(99)], time.sleep(9)": "threads",
        "import spektral": "A teacher should look",
        "return readout(x, batch, kind)": "RecursionError",
        "raise ValueError('\\x1b[2J' * 10**5)": r"\x1b[2J",
    }
    files = {f"{i}.py": script(readout=does(way)) for i, way in enumerate(ways)}
    results = grade(files, "--timeout", 2, "--memory", 128, "--workers", 2, assignment="two.toml")
    for result, words in zip(results.values(), ways.values(), strict=True):
        assert result["gin"]["score"] == 20, json.dumps(result["tasks"])
        assert result["readout"]["score"] == (None if "waiting" in words else 0)
        assert words in result["readout"]["feedback"]
        assert len(result["readout"]["feedback"]) < 2000
