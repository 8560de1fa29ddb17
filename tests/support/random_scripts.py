"""Runs seeded scripts of random file operations under ``watch``, and presses Ctrl-C at random.

``python random_scripts.py FOLDER COUNT [OPTIONS]`` prints a line of JSON for each. Every command is
forked from this process, so that torch is imported once.
"""

import json
import multiprocessing
import os
import random
import signal
import sys
import time
from pathlib import Path

OLD_FILES = ["best.pt", "empty", "out/log", "out/deep/9.pt", "../outside/notes", "twin"]
OLD = [*OLD_FILES, "out", "out/deep", "hollow", "latest", "../outside"]
NEW = ["a", "b", "c", "made", "made/x", "made/y", "out/fresh"]
OPERATIONS = [
    "open({0!r}, 'w').write('new')",
    "open({0!r}, 'a').write('more')",
    "open({0!r}, 'a').truncate(1)",
    "open(os.fsencode({0!r}), 'r+b').write(b'new')",
    "os.close(os.open({0!r}, os.O_WRONLY | os.O_TRUNC, dir_fd=here))",
    "os.truncate({0!r}, 0)",
    "torch.save([1], {0!r})",
    "os.makedirs({0!r})",
    "os.unlink({0!r}, dir_fd=here)",
    "os.rmdir({0!r})",
    "shutil.rmtree({0!r})",
    "os.replace({0!r}, {1!r})",
    "shutil.move({0!r}, {1!r})",
    "shutil.copy({0!r}, {1!r})",
    "os.link({0!r}, {1!r})",
    "os.symlink(os.path.abspath({0!r}), {1!r})",
    "os.system('rm -rf {0}')",
    "os.system('echo new > {0}')",
    "subprocess.run(['mv', {0!r}, {1!r}])",
]
PRELUDE = """
import multiprocessing, os, shutil, subprocess, threading, time, torch
here = os.open(".", os.O_RDONLY)
def directly(operation):
    try:
        eval(operation)
    except (OSError, RuntimeError):
        pass
def in_thread(operation):
    threading.Thread(target=directly, args=[operation]).start()
    time.sleep(0.01)
def in_child(operation):
    child = multiprocessing.get_context("fork").Process(target=directly, args=[operation])
    child.start()
    child.join()
open("started", "w").close()
try:
"""
ENDING = """
finally:
    shutil.rmtree("out")
"""


def random_script(rng):
    """Most paths are new, since the run ends at the first harm to an old one."""
    lines = []
    for _ in range(25):
        paths = [rng.choice(OLD if rng.random() < 0.2 else NEW) for _ in range(2)]
        operation = rng.choice(OPERATIONS).format(*paths)
        [way] = rng.choices(["directly", "in_thread", "in_child"], weights=[8, 1, 1])
        lines.append(f"    {way}({operation!r})")
    return PRELUDE + "\n".join(lines) + ENDING


def make_old_files(folder):
    for name in OLD_FILES[:-1]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("" if name == "empty" else f"old {name}")
    (folder / "hollow").mkdir()
    (folder / "latest").symlink_to("out/deep/9.pt")
    os.link(folder / "best.pt", folder / "twin")


def content(path):
    if path.is_symlink():
        return f"link to {os.readlink(path)}."
    if path.is_dir():
        return "folder."
    return f"file: {path.read_text(errors='replace')}" if path.exists() else "missing."


def run_command(folder, options):
    from gnncheck.cli import main
    from gnncheck.runner import Runner

    os.chdir(folder)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(1, 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    Runner.start_method = "fork"  # As in a real command, which has not imported torch.
    sys.argv = ["gnncheck", "watch", *options, "--", "train.py"]
    main()


def trial(folder, seed, options):
    rng = random.Random(seed)
    make_old_files(folder)
    (folder / "train.py").write_text(random_script(rng))
    before = {name: content(folder / name) for name in OLD}
    command = multiprocessing.get_context("fork").Process(
        target=run_command, args=(folder, options)
    )
    command.start()
    while command.is_alive() and not (folder / "started").exists():
        time.sleep(0.001)
    if seed % 2:
        command.join(rng.uniform(0, 0.06))
        if command.is_alive():
            os.kill(command.pid, signal.SIGINT)
    command.join()
    lost = [name for name in OLD if not content(folder / name).startswith(before[name])]
    started = (folder / "started").exists()
    return {"seed": seed, "status": command.exitcode, "started": started, "lost": lost}


if __name__ == "__main__":
    from importlib import import_module

    for module in ("checking.api", "commands.watch", "scripts.jobs", "scripts.watching", "cli"):
        import_module(f"gnncheck.{module}")
    root, count, *options = sys.argv[1:]
    for seed in range(int(count)):
        print(json.dumps(trial(Path(root, str(seed), "work"), seed, options)), flush=True)
