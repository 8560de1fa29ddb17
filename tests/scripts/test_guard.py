"""The file guard alone: what it refuses, and what it lets through."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the cases use links and sh")

#: Each line of code, and the path that it would harm.
REFUSED = {
    "open('old', 'w')": "old",
    "open(b'old', 'r+b')": "old",
    "open('empty', 'w')": "empty",
    "open('ahead', 'w')": "ahead",
    "open('link', 'w')": "old",
    "open('../outside', 'w')": "../outside",
    "open('old', 'a').truncate(0)": "old",
    "f = open('old', 'ab'); os.ftruncate(f.fileno(), 0)": "old",
    "f = open('old', 'a+b'); mmap.mmap(f.fileno(), 0)": "old",
    "os.truncate('old', 0)": "old",
    "Path('old').write_text('')": "old",
    "Path('link').unlink()": "link",
    "os.remove('empty.lock')": "empty.lock",
    "os.rmdir('hollow')": "hollow",
    "shutil.rmtree('out')": "out",
    "os.rename('out', 'backup')": "out",
    "shutil.move('old', 'new')": "old",
    "shutil.copy('old', 'out/best')": "out/best",
    "Path('new').touch(); os.replace('new', 'old')": "old",
    "os.link('old', 'new'); open('new', 'w')": "new",
    "os.symlink('out', 'new'); os.remove('new/best')": "out/best",
    "os.makedirs('out', exist_ok=True); shutil.rmtree('out')": "out",
    "open('old', 'a').close(); os.remove('old')": "old",
    "os.open('best', os.O_WRONLY, dir_fd=os.open('out', 0))": "out/best",
    "os.remove('best', dir_fd=os.open('out', 0))": "out/best",
    "os.mkdir('new'); another_job_makes('new/theirs'); shutil.rmtree('new')": "new/theirs",
    "import sqlite3; sqlite3.connect('old.db').execute('delete from runs')": "old.db",
    "import sqlite3; sqlite3.connect('file:old.db', uri=True).execute('drop table runs')": "old.db",
    "import filelock; filelock.FileLock('old').acquire()": "old",
    "p = subprocess.Popen('true'); another_job_makes('new'); p.wait(); os.remove('new')": "new",
    "import_library(\"open('old', 'w')\")": "old",
    "os.system('rm -rf out')": "out",
    "os.system('true; cd out && rm b*')": "out/best",
    "os.system('cd missing; rm old')": "old",
    "os.system('(cd hollow); rm old')": "old",
    "os.system('echo x>old')": "old",
    "os.system('d=out; rm -r \"$d\"')": "out",
    "os.system('rm $(echo out)/best')": "out/best",
    "os.system('find -name best -delete')": ".",
    "os.system('sh clear.sh')": "out",
    "os.system('ln -s old new')": "old",
    "os.symlink('old', 'new'); os.system('echo x > new')": "old",
    "subprocess.run('rm best', shell=True, cwd='out')": "out/best",
    "subprocess.run(['sort', '--output=old', os.devnull])": "old",
    "subprocess.run(['sort', '-oold', os.devnull])": "old",
    "subprocess.run(['env', 'A=1', 'rm', Path('old')])": "old",
    "import numpy; numpy.ones(1).tofile('old')": "old",
    "import numpy; numpy.memmap('old')": "old",
    "import torch; torch.save(1, 'old')": "old",
    "import torch; torch.jit.script(torch.nn.ReLU()).save('old')": "old",
    "import torch; torch.jit.save(torch.jit.script(torch.nn.ReLU()), Path('old'))": "old",
    "import torch; torch.from_file('old', shared=True, size=1)": "old",
    "import torch; torch.onnx.export(torch.nn.ReLU(), (torch.ones(1),), 'old')": "old",
    "import safetensors.torch; safetensors.torch.save_file({}, 'old')": "old",
    "import safetensors.numpy; safetensors.numpy.save_file({}, filename='old')": "old",
    "import h5py; h5py.File('old', 'w')": "old",
    "import h5py; h5py.File('old', mode='a')": "old",
    "import dgl; dgl.save_graphs('old', [])": "old",
    "import pyarrow.parquet as p, pyarrow; p.write_table(pyarrow.table({'a': [1]}), 'old')": "old",
    "import pyarrow.feather as f, pyarrow; f.write_feather(pyarrow.table({}), 'old')": "old",
    "import pyarrow.csv as c, pyarrow; c.write_csv(pyarrow.table({}), 'old')": "old",
    "import pyarrow; pyarrow.ipc.new_file('old', pyarrow.schema([]))": "old",
}
ALLOWED = [
    "open('new', 'w').close(); open('new', 'w').close(); os.rename('new', 'b'); os.remove('b')",
    "open('old', 'a').write('more')",
    "Path('old').touch()",
    "open(os.devnull, 'w'); open('empty.lock', 'w')",
    "os.makedirs('out/a/b'); os.removedirs('out/a/b')",
    "os.link('old', 'new'); os.remove('new'); os.symlink('old', 'new'); os.remove('new')",
    "shutil.copytree('out', 'a'); os.rename('a', 'b'); open('b/best', 'w'); shutil.rmtree('b')",
    "shutil.unpack_archive(shutil.make_archive('a', 'tar', 'out'), 'b'); shutil.rmtree('b')",
    "tempfile.NamedTemporaryFile(dir='out').close(); tempfile.TemporaryFile(dir='out').truncate(1)",
    "with tempfile.TemporaryDirectory() as folder: another_job_makes(folder + '/x')",
    "import filelock\nwith filelock.FileLock('empty.lock'): pass",
    "import sqlite3; sqlite3.connect('old.db').execute('select count(*) from runs').fetchall()",
    "import sqlite3; sqlite3.connect('new.db').execute('create table a (b)'); os.remove('new.db')",
    "import_library(\"open('out/best', 'w')\")",
    "os.system('echo more | tee -a old | cut -d / -f 1')",
    "import pickle; assert pickle.loads(pickle.dumps(open)) is open",
    "os.system('git -C . rev-parse HEAD 2>/dev/null; nvidia-smi >/dev/null 2>&1; ls out')",
    "os.system('cat old >> empty; mkdir -p out && sort < old > out/new'); os.remove('out/new')",
    "os.system('mkdir new && cd new && rm -f old *'); os.rmdir('new')",
    "shutil.make_archive('a', 'tar', '.', 'out'); os.mkdir('b'); os.system('tar xf a.tar -C b')\n"
    "shutil.rmtree('b'); os.remove('a.tar')",
    "shutil.make_archive('a', 'tar', '.', 'out'); os.mkdir('b')\n"
    "subprocess.run(['tar', 'xf', '../a.tar'], cwd='b'); shutil.rmtree('b/out')",
    "subprocess.run([sys.executable, 'make.py'], check=True); os.remove('out/new')",
    "import torch; torch.save(1, 'new'); torch.save(2, 'new'); assert torch.load('new') == 2",
    "import h5py; h5py.File('new', 'w').close(); h5py.File('new', 'a').close(); h5py.File('new')",
]
#: Runs every case in a folder of its own. One process serves all, since refusals here raise.
DRIVER = """
import json, mmap, os, shutil, subprocess, sys, tempfile
from pathlib import Path
from gnncheck.installed import INSTALLED
from gnncheck.scripts.guard.processes import FileGuard

class Refused(BaseException):
    pass

def refuse(danger):
    dangers.append(os.path.relpath(danger.path))
    raise Refused

def import_library(code):
    exec(compile(code, os.path.join(INSTALLED[0], "library.py"), "exec"), {"__name__": "library"})

another_job_makes = os.mknod if sys.platform == "linux" else os.mkfifo  # These raise no event.
root, outcomes = Path.cwd(), {}
FileGuard(root / "scratch", refuse).install()
assert not {"torch", "numpy", "h5py", "safetensors"} & sys.modules.keys()
for number, code in enumerate(json.load(sys.stdin)):
    os.chdir(root / str(number))
    os.environ["XDG_CACHE_HOME"] = os.path.abspath("out")
    dangers, error = [], None
    try:
        exec(code)
    except (Refused, Exception) as caught:
        error = repr(caught)
    outcomes[code] = dangers[0] if dangers else error
(root / "outcomes.json").write_text(json.dumps(outcomes))
"""
FILES = {
    "old": "a week of work",
    "ahead": "by a file server's clock",
    "empty": "",
    "empty.lock": "",
    "out/best": "weights",
    "clear.sh": "# It's run first.\nrm -r out\n",
    "make.py": "open('out/new', 'w')",
    "../outside": "notes",
}


def fill(folder):
    import sqlite3

    (folder / "out").mkdir(parents=True)
    (folder / "hollow").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    (folder / "link").symlink_to("old")
    os.utime(folder / "ahead", (2**32, 2**32))
    database = sqlite3.connect(folder / "old.db")
    database.executescript("pragma synchronous = off; create table runs (score)")
    database.close()


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """For each case: the path that was refused, or else its error, or else None."""
    root, cases = tmp_path_factory.mktemp("guard"), [*REFUSED, *ALLOWED]
    (root / "scratch").mkdir()
    for number in range(len(cases)):
        fill(root / str(number))
    command = [sys.executable, "-c", DRIVER]
    subprocess.run(command, input=json.dumps(cases), text=True, cwd=root, check=True, timeout=300)
    return json.loads((root / "outcomes.json").read_text())


def require_its_library(code):
    if code.startswith("import "):
        library = code.split()[1].rstrip(";").partition(".")[0]
        if find_spec(library) is None:
            pytest.skip(f"{library} is not installed")


@pytest.mark.parametrize("code", REFUSED)
def test_harm_to_what_the_script_did_not_make_is_refused(outcomes, code):
    require_its_library(code)
    assert outcomes[code] == REFUSED[code]


@pytest.mark.parametrize("code", ALLOWED)
def test_what_loses_nothing_goes_ahead(outcomes, code):
    require_its_library(code)
    assert outcomes[code] is None
