"""Builds the autograder zip for Gradescope. It includes gnncheck, so marks match a local run."""

import io
import re
import stat
import sys
import zipfile
from importlib import metadata
from pathlib import Path

from gnncheck.grading.assignment.tasks import BUILT_IN, Assignment, is_practice
from gnncheck.grading.installation import own_files
from gnncheck.grading.lab import all_imports, data_files
from gnncheck.reference.errors import InputError

TEMPLATES = Path(__file__).with_name("templates")
#: A task's memory limit, unless its solution needs more. With torch, that fits Gradescope's default
#: of 768 MB.
MEGABYTES = 192
#: gnncheck is in the zip and stands in for PyG's extensions, and `google.colab` runs only on Colab.
_NEVER_INSTALLED = {"gnncheck", "google", "torch_scatter", "torch_sparse"}


def gradescope_zip(assignment: Assignment) -> bytes:
    """The zip, with its two scripts, the assignment and gnncheck.

    Each task's limits on time and memory must have been set before this is called.
    """
    # The script says where the assignment is: in the zip, unless it is built in.
    where = '"$root/source/assignment"' if assignment.file_digests else BUILT_IN
    megabytes = max((task.megabytes or MEGABYTES for task in assignment.tasks), default=MEGABYTES)
    script = (TEMPLATES / "run_autograder.sh").read_text("utf-8")
    script = script.replace("@ASSIGNMENT@", where).replace("@MEGABYTES@", str(megabytes))
    # The packages are pinned to the teacher's, which may exist only for the teacher's Python.
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    setup = (TEMPLATES / "setup.sh").read_text("utf-8").replace("@PYTHON@", python)
    files = {
        "setup.sh": setup.encode(),
        "run_autograder": script.encode(),
        "requirements.txt": "".join(f"{line}\n" for line in _requirements(assignment)).encode(),
        **dict(own_files()),
        **_assignment_files(assignment),
    }
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in sorted(files.items()):
            member = zipfile.ZipInfo(name)
            permissions = 0o755 if content.startswith(b"#!") else 0o644
            member.external_attr = (stat.S_IFREG | permissions) << 16  # Where a zip keeps a mode.
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def require_packable(assignment: Assignment) -> None:
    """Raise InputError unless it is built in, or all its files lie in its TOML file's folder."""
    if not assignment.file_digests:
        return
    toml, *others = assignment.file_digests
    if is_practice(toml.name) or not all(toml.parent in path.parents for path in others):
        raise InputError("Gradescope needs a TOML file, with the solution in or below its folder")


def _assignment_files(assignment: Assignment) -> dict[str, bytes]:
    """The teacher's files, and the data files that students may read, by their paths in the zip."""
    if not assignment.file_digests:
        return {}
    toml, *others = assignment.file_digests
    for task in assignment.tasks:
        others += [
            Path(task.lab_folder, name) for name in data_files(Path(task.lab_folder), task.data)
        ]
    files = {"assignment/assignment.toml": toml.read_bytes()}
    for path in others:
        files[f"assignment/{path.relative_to(toml.parent).as_posix()}"] = path.read_bytes()
    return files


def _requirements(assignment: Assignment) -> list[str]:
    """What gnncheck and its `grading` extra need, and then what else the solution imports."""
    lines = []
    for requirement in metadata.requires("gnncheck") or ():
        package, _, condition = requirement.partition(";")
        if not condition or "grading" in condition:
            lines.append(package.strip())
    listed = {_plain_name(line) for line in lines}
    for package in _packages_imported(assignment):
        if _plain_name(package) not in listed:
            version, _, _ = metadata.version(package).partition("+")  # As in 1.1.3+cu118.
            lines.append(f"{package}=={version}")
    return lines


def _packages_imported(assignment: Assignment) -> list[str]:
    """The installed packages that the solution's files import."""
    modules = {name for path in assignment.solution_files.values() for name in all_imports(path)}
    own = {part for name in assignment.solution_files for part in Path(name).with_suffix("").parts}
    wanted = {name.partition(".")[0] for name in modules} - own - _NEVER_INSTALLED
    if not wanted:
        return []
    providers = metadata.packages_distributions()
    return sorted({package for module in wanted for package in providers.get(module, ())})


def _plain_name(requirement: str) -> str:
    """The package's name, as an installer compares it."""
    name = re.split(r"[^\w.-]", requirement)[0]
    return re.sub(r"[-_.]+", "-", name).lower()
