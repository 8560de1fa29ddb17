"""Builds the autograder zip for Gradescope. It includes gnncheck, so marks match a local run."""

import io
import stat
import zipfile
from importlib import metadata
from pathlib import Path

from gnncheck.grading.assignment import BUILT_IN, Assignment, is_practice
from gnncheck.grading.installation import own_files
from gnncheck.reference.errors import InputError

TEMPLATES = Path(__file__).with_name("templates")


def gradescope_zip(assignment: Assignment) -> bytes:
    """The zip, with its two scripts, the assignment and gnncheck."""
    # The script says where the assignment is: in the zip, unless it is built in.
    where = '"$root/source/assignment"' if assignment.files else BUILT_IN
    script = (TEMPLATES / "run_autograder.sh").read_text("utf-8").replace("@ASSIGNMENT@", where)
    files = {
        "setup.sh": (TEMPLATES / "setup.sh").read_bytes(),
        "run_autograder": script.encode(),
        "requirements.txt": _requirements().encode(),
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


def _assignment_files(assignment: Assignment) -> dict[str, bytes]:
    if not assignment.files:
        return {}
    toml, *solutions = assignment.files
    are_below_toml = all(toml.parent in path.parents for path in solutions)
    if is_practice(toml.name) or not are_below_toml:
        raise InputError("Gradescope needs a TOML file, with the solution in or below its folder")
    files = {"assignment/assignment.toml": toml.read_bytes()}
    for path in solutions:
        files[f"assignment/{path.relative_to(toml.parent).as_posix()}"] = path.read_bytes()
    return files


def _requirements() -> str:
    """What gnncheck and its `grading` extra need."""
    lines = []
    for requirement in metadata.requires("gnncheck") or ():
        package, _, condition = requirement.partition(";")
        if not condition or "grading" in condition:
            lines.append(f"{package.strip()}\n")
    return "".join(lines)
