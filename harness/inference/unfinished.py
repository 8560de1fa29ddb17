"""What the user is told when an example was read only in part, or when reading it went wrong."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.nesting import Constant, Given
from gnncheck.generators.spec.spec import Spec
from gnncheck.reference.errors import InputError

_SHOWN_CHARACTERS = 200


@contextmanager
def reporting_bugs(read_so_far: Callable[[], Mapping[str, Any]]) -> Iterator[None]:
    """Turns an error of gnncheck's own into an InputError that says how to go on.

    ``read_so_far`` gives the part of each argument by its path, or None where it is not read yet.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        cause = f"{type(error).__name__}: {first_line[:_SHOWN_CHARACTERS]}"
        lines = [f"gnncheck could not finish reading the call, for an unexpected error ({cause})."]
        raise InputError("\n".join([*lines, *_how_to_go_on(read_so_far())])) from error


def _how_to_go_on(parts: Mapping[str, Any]) -> Iterator[str]:
    if read := {path: part for path, part in parts.items() if part is not None}:
        yield f"Read so far: {Spec(inputs=read).describe()}."
    missing = [path for path, part in parts.items() if part is None]
    guessed = [path for path, part in parts.items() if isinstance(part, Field) and part.guess]
    if undeclared := missing or guessed:
        roles = ", ".join(f"{path!r}: ROLE" for path in undeclared)
        examples = "'node', 'edge', 'edge_index' or 'constant'"
        yield f"Declare the rest with inputs={{{roles}}}, where a ROLE is such as {examples}."
    yield "To have nothing guessed, give spec=, or build the arguments yourself with call=."


def unvaried_arrays(spec: Spec) -> list[str]:
    """Lines for the report's "not tried", on constants that may really belong to the graph.

    Such an array is passed unchanged in every call, so a fault in its use would be missed.
    """
    return [
        f"other values of {path}. {part.guess.doubt}"
        for path, part in spec.walk()
        if isinstance(part, Constant | Given) and part.guess and part.guess.doubt
    ]
