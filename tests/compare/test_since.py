import subprocess
import sys
from hashlib import sha256
from importlib.util import spec_from_file_location
from pathlib import Path

import pytest
import torch

from gnncheck import InputError
from gnncheck.loading.revisions import load_at_revision, remove_revisions
from gnncheck.loading.targets import load_target

NET = """
import torch
from helpers import combine

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.own, self.others = torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)

    def forward(self, x, adj):
        return combine(self.own(x), adj @ self.others(x))
"""
HELPERS = "def combine(own, others):\n    return own + others\n"


class Repository:
    def __init__(self, root):
        self.root = root

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", *identity, "-c", "commit.gpgsign=false", *arguments]
        subprocess.run(command, cwd=self.root, check=True, capture_output=True)

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def commit(self, files):
        self.write(files)
        self.git("add", "--", *files)
        self.git("commit", "-m", "change")

    def contents(self):
        return {path: path.is_file() and path.read_bytes() for path in self.root.rglob("*")}


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    made = Repository(tmp_path)
    made.git("init")
    before = set(sys.modules)
    yield made
    remove_revisions()
    for name in sys.modules.keys() - before:
        if str(tmp_path) in repr(sys.modules[name]):
            del sys.modules[name]


def both(target):
    return load_at_revision(target, "HEAD"), load_target(target)


def test_a_change_in_a_sibling_fails_and_nothing_is_touched(cli, repository, monkeypatch):
    repository.commit({"src/net.py": NET, "src/helpers.py": HELPERS})
    repository.write({"src/helpers.py": HELPERS.replace("+", "-"), "staged.txt": ""})
    repository.git("add", "staged.txt")
    before = repository.contents()
    monkeypatch.chdir("src")
    done = cli("check", "net.py:Net", "--since", "HEAD")
    assert done.returncode == 1, done.stderr
    assert "HEAD:src/helpers.py:2" in done.stdout
    assert repository.contents() == before


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"self.own, self.others =": "self.others, self.own ="}, 0),
        ({"self.own": "self.root", "self.others": "self.message"}, 0),
        ({"self.own(x), adj @ self.others(x)": "self.others(x), adj @ self.own(x)"}, 1),
        ({"self.own": "self.root", "adj @": "2 * adj @"}, 1),
    ],
    ids=["built in another order", "renamed", "roles exchanged", "renamed and wrong"],
)
def test_both_sides_get_the_same_weights(cli, repository, changes, status):
    repository.commit({"net.py": NET, "helpers.py": HELPERS})
    source = NET
    for old, new in changes.items():
        source = source.replace(old, new)
    repository.commit({"net.py": source})
    done = cli("check", "net.py:Net", "--since", "HEAD~1")
    assert done.returncode == status, done.stdout + done.stderr


@pytest.mark.parametrize(
    "getting",
    [
        "from .values import VALUE",
        "from shop.values import VALUE",
        "import shop.values; VALUE = shop.values.VALUE",
        "import importlib; VALUE = importlib.import_module('shop.values').VALUE",
    ],
)
@pytest.mark.parametrize("target", ["shop:value", "shop/net.py:value"])
def test_each_side_imports_its_own_modules_even_lazily(repository, getting, target):
    net = f"def value(x):\n    {getting}\n    return VALUE\n"
    files = {"shop/__init__.py": "from .net import value", "shop/net.py": net}
    repository.commit({**files, "shop/values.py": "VALUE = 'old'"})
    repository.write({"shop/values.py": "VALUE = 'new'"})
    old, new = both(target)
    assert [new(0), old(0), new(0), old(0)] == ["new", "old", "new", "old"]


def test_tracked_data_is_the_revisions_and_untracked_data_is_todays(repository):
    net = (
        "from pathlib import Path\n"
        "READ = [Path('config').read_text(), (Path(__file__).parent / 'runs/best').read_text()]\n"
        "def value(x):\n    return READ\n"
    )
    repository.commit({"net.py": net, "config": "old"})
    repository.write({"config": "new", "runs/best": "weights"})
    old, new = both("net.py:value")
    assert (old(0), new(0)) == (["old", "weights"], ["new", "weights"])


def test_a_module_may_have_become_a_package(repository):
    net = "from parts import VALUE\ndef value(x):\n    return VALUE\n"
    repository.commit({"net.py": net, "parts.py": "VALUE = 'old'"})
    Path("parts.py").unlink()
    repository.write({"parts/__init__.py": "VALUE = 'new'"})
    old, new = both("net.py:value")
    assert (old(0), new(0)) == ("old", "new")


def test_each_message_passing_layer_keeps_its_own_propagate(repository):
    layer = (
        "from torch_geometric.nn import MessagePassing\n"
        "class Conv(MessagePassing):\n"
        "    def forward(self, x, edge_index):\n        return self.propagate(edge_index, x=x)\n"
        "    def message(self, x_j):\n        return x_j\n"
    )
    repository.commit({"conv.py": layer})
    repository.write({"conv.py": layer.replace("x_j", "x_i")})
    new = load_target("conv.py:Conv")
    old = load_at_revision("conv.py:Conv", "HEAD")
    x, edge_index = torch.tensor([[1.0], [2.0]]), torch.tensor([[0], [1]])
    assert (old(x, edge_index)[1], new(x, edge_index)[1]) == (1, 2)


@pytest.mark.parametrize(
    ("target", "revision", "words"),
    [
        ("net.py:Net", "nowhere", "has no revision 'nowhere'"),
        ("net.py:Net", "HEAD:net.py", "has no revision"),
        ("net.py:Net", "--output=stolen", "is no revision"),
        ("later.py:Net", "HEAD", "later.py did not exist at HEAD"),
        ("later:Net", "HEAD", "later did not exist at HEAD"),
        ("net.py:Later", "HEAD", "at HEAD, .*has no Later"),
        ("torch.nn:Identity", "HEAD", "installed library"),
    ],
)
def test_what_cannot_be_found_is_named(repository, target, revision, words):
    repository.commit({"net.py": NET, "helpers.py": HELPERS})
    repository.write({"later.py": NET, "net.py": NET + "Later = Net\n"})
    with pytest.raises(InputError, match=words):
        load_at_revision(target, revision)


def test_a_repository_is_needed(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    (tmp_path / "net.py").write_text(NET)
    with pytest.raises(InputError, match="to be in a git repository"):
        load_at_revision(f"{tmp_path / 'net.py'}:Net", "HEAD")


def test_a_submodule_is_taken_at_its_own_commit(repository):
    (repository.root / "vendor").mkdir()
    inner = Repository(repository.root / "vendor")
    inner.git("init")
    inner.commit({"values.py": "VALUE = 'old'"})
    repository.git("add", "vendor")
    net = "from vendor.values import VALUE\ndef value(x):\n    return VALUE\n"
    repository.commit({"net.py": net})
    inner.commit({"values.py": "VALUE = 'new'"})
    old, new = both("net.py:value")
    assert (old(0), new(0)) == ("old", "new")


def test_an_editable_install_is_redirected(repository, monkeypatch):
    net = "from mapped.values import VALUE\ndef value(x):\n    return VALUE\n"
    repository.commit({"lib/__init__.py": net, "lib/values.py": "VALUE = 'old'"})
    repository.write({"lib/values.py": "VALUE = 'new'"})

    class Finder:
        def find_spec(self, name, path, target=None):
            if name == "mapped":
                return spec_from_file_location(name, repository.root / "lib/__init__.py")
            return None

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Finder()])
    old, new = both("mapped:value")
    assert (old(0), new(0)) == ("old", "new")


def test_a_file_in_git_lfs_is_read_from_the_work_tree(repository):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{sha256(b'big').hexdigest()}"
    net = (
        "import pathlib\nREAD = pathlib.Path('table').read_text()\ndef value(x):\n    return READ\n"
    )
    repository.commit({"net.py": net, "table": pointer})
    repository.write({"table": "big"})
    assert load_at_revision("net.py:value", "HEAD")(0) == "big"
