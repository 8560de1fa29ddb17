"""The autograder zip for Gradescope. It carries gnncheck itself, so both mark alike."""

import io
import zipfile
from importlib import metadata
from pathlib import Path

from gnncheck.grading.assignment import BUILT_IN, Assignment, is_practice
from gnncheck.grading.installation import own_files
from gnncheck.reference.errors import InputError

TEMPLATES = Path(__file__).with_name("templates")


def gradescope_zip(assignment: Assignment) -> bytes:
    """The zip, with its two scripts, the assignment and gnncheck."""
    files = {"requirements.txt": _requirements().encode(), **dict(own_files())}
    target = BUILT_IN
    if assignment.files:
        toml, *solutions = assignment.files
        if is_practice(toml.name) or any(toml.parent not in path.parents for path in solutions):
            raise InputError(
                "Gradescope needs a TOML file, with the solution in or below its folder"
            )
        target = '"$root/source/assignment"'
        files["assignment/assignment.toml"] = toml.read_bytes()
        for path in solutions:
            files[f"assignment/{path.relative_to(toml.parent).as_posix()}"] = path.read_bytes()
    files["setup.sh"] = (TEMPLATES / "setup.sh").read_bytes()
    script = (TEMPLATES / "run_autograder.sh").read_text("utf-8")
    files["run_autograder"] = script.replace("@ASSIGNMENT@", target).encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in sorted(files.items()):
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100755 if content.startswith(b"#!") else 0o100644) << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _requirements() -> str:
    lines = (line.partition(";") for line in metadata.requires("gnncheck") or ())
    return "".join(f"{name.strip()}\n" for name, _, when in lines if not when or "grading" in when)
