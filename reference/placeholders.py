"""Knows what a clone or a download may leave in the place of a user's file."""

from os import PathLike

from gnncheck.reference.errors import InputError

#: How each starts, in lower case, with what it is and what to do.
_PLACEHOLDERS = (
    (b"version https://git-lfs", "a Git LFS pointer", "run git lfs pull"),
    (b"/annex/objects/", "a git-annex pointer", "run git annex get"),
    (b"<!doctype html", "a web page", "download it again"),
    (b"<html", "a web page", "download it again"),
)


def refuse_placeholder(name: str | PathLike[str], content: bytes) -> None:
    """Raises InputError if the content, of which the start is enough, is not the real file's."""
    start = content[:256].lstrip().lower()
    for opening, what, remedy in _PLACEHOLDERS:
        if start.startswith(opening):
            raise InputError(f"{name} is {what}, and not the file itself: {remedy}")
