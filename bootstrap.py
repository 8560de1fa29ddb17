"""Sets gnncheck up in .venv with nothing but Python, then runs it or its tests.

python3 bootstrap.py check 'torch_geometric.nn:GCN(4, 16, 2)'    any gnncheck command
python3 bootstrap.py test                                        lint, types and tests, by tox
python3 bootstrap.py pip ARGS...                                 pip install, with the right torch
"""

import shutil
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent
IS_WINDOWS = sys.platform == "win32"
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if IS_WINDOWS else "bin/python")
TORCH = "2.13.0"


def install(arguments):
    """Install into this Python. On Linux, plain torch would bring gigabytes of CUDA libraries."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet"]
    if "--no-compile" in arguments:  # It is meant for torch too.
        pip.append("--no-compile")
    has_gpu = shutil.which("nvidia-smi") and run(["nvidia-smi", "-L"], quiet=True) == 0
    wants_cpu_build = sys.platform == "linux" and not has_gpu and not find_spec("torch")
    # pip finds the CPU build only if it is set up to. uv knows where PyTorch publishes it.
    if wants_cpu_build and run([*pip, f"torch=={TORCH}+cpu"], quiet=True) != 0:
        require([*pip, "uv"])
        uv = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
        require([*uv, "--torch-backend", "cpu", f"torch=={TORCH}"])
    require([*pip, *arguments])


def set_up(name, command):
    """Run ``command`` once for each version of pyproject.toml."""
    done, wanted = ROOT / ".venv" / f"{name}.done", (ROOT / "pyproject.toml").read_bytes()
    if not done.exists() or done.read_bytes() != wanted:
        print(f"Installing {name} into {done.parent}. This takes a minute or two.", file=sys.stderr)
        venv.create(done.parent, with_pip=True, symlinks=not IS_WINDOWS)
        require(command)
        done.write_bytes(wanted)


def run(command, quiet=False):
    return subprocess.run(command, capture_output=quiet).returncode


def require(command):
    if run(command) != 0:
        print(f"error: this step failed: {' '.join(map(str, command))}", file=sys.stderr)
        sys.exit(2)


def main(arguments):
    if arguments[:1] == ["pip"]:
        return install(arguments[1:])
    if arguments[:1] == ["test"]:
        set_up("tox", [PYTHON, "-m", "pip", "install", "--quiet", "tox>=4.22"])
        return run([PYTHON, "-m", "tox", "-c", ROOT / "tox.ini", "--", *arguments[1:]])
    set_up("gnncheck", [PYTHON, __file__, "pip", "--editable", f"{ROOT}[grading]"])
    return run([PYTHON.with_stem("gnncheck"), *arguments])


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("gnncheck needs Python 3.11 or later")
    sys.exit(main(sys.argv[1:]))
