"""Tasks that the teacher marks. No code is run for them, and their points come as overrides."""

from typing import Annotated, Any

import msgspec

from gnncheck.reference.errors import InputError


class HandTask(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A task with ``by_hand = true``.

    Attributes:
        defines: the definition to show to the teacher, if the answer is code.
    """

    name: str
    points: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 10
    description: str = ""
    defines: str | None = None


def take_hand_tasks(tables: dict[str, Any], where: str) -> tuple[HandTask, ...]:
    """Remove the tasks that are marked by hand from an assignment's tables, and give them."""
    tasks = []
    for name, table in list(tables.items()):
        if not isinstance(table, dict):
            continue
        try:
            is_by_hand = msgspec.convert(table.pop("by_hand", False), bool)
            if is_by_hand:
                del tables[name]
                tasks.append(msgspec.convert({**table, "name": name}, HandTask))
        except msgspec.ValidationError as error:
            raise InputError(
                f"{where}, task {name}: `by_hand` is true or false, and goes with `points`, "
                f"`description` and `defines` only. {error}"
            ) from None
    return tuple(tasks)
