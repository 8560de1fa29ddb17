"""Refusing graphs that would not fit in memory."""

from gnncheck.reference.errors import InputError

#: Gigabytes that a file's graphs or an exact test's tables may take, unless the caller allows more.
MAX_MEMORY = 4.0


def require_memory(test: str, num_nodes: int, needed_bytes: int, max_memory: float) -> None:
    what = f"{test} on a graph of {num_nodes:,} nodes"
    require_bytes(what, needed_bytes, max_memory, "use a cheaper test")


def require_bytes(
    what: str, needed_bytes: float, max_memory: float, advice: str = "use less input"
) -> None:
    if not max_memory > 0:
        raise InputError(f"--max-memory must be a positive number of gigabytes, got {max_memory}")
    if needed_bytes > max_memory * 1e9:
        gigabytes = needed_bytes / 1e9
        amount = f"{gigabytes:,.1f}" if gigabytes >= 1 else f"{gigabytes:.2g}"
        raise InputError(
            f"{what} would need about {amount} GB of memory, over the limit of {max_memory:g} GB: "
            f"{advice}, or raise --max-memory (max_memory= in Python)"
        )
