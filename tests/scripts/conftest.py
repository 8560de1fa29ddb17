import multiprocessing

import pytest

from gnncheck.processes import has_safe_fork

#: What a worker would otherwise spend seconds importing. An optimiser imports ``torch._dynamo``.
PRELOADED = [
    *("gnncheck.fork_server", "gnncheck.runner", "torch", "torch._dynamo", "torch_geometric"),
    *("gnncheck.checking.api", "gnncheck.scripts.jobs", "gnncheck.scripts.watching"),
    *("gnncheck.scripts.auditing.job", "gnncheck.scripts.auditing.session"),
]


@pytest.fixture(scope="session")
def fork_server():
    """Python's own server imports only what the first test of the whole run asked for."""
    from multiprocessing.forkserver import ForkServer

    server = ForkServer()
    server.set_forkserver_preload(PRELOADED)
    yield server
    server._stop()


@pytest.fixture
def cli(cli, request, monkeypatch):
    """Forks each command's worker from a process that has done the imports."""
    if has_safe_fork():
        connect = request.getfixturevalue("fork_server").connect_to_new_process
        monkeypatch.setattr(multiprocessing.forkserver, "connect_to_new_process", connect)
    return cli
