"""Refusing a graph that an exact test cannot hold in memory."""

from gnncheck.reference.errors import InputError

#: Gigabytes that an exact test may take for its tables, unless the caller allows more.
MAX_MEMORY = 4.0


def require_memory(test: str, num_nodes: int, needed_bytes: int, max_memory: float) -> None:
    if not needed_bytes <= max_memory * 1e9:
        raise InputError(
            f"{test} on a graph of {num_nodes:,} nodes would need about "
            f"{needed_bytes / 1e9:,.1f} GB of memory, over the limit of {max_memory:g} GB: "
            "use a cheaper test, or raise --max-memory (max_memory= in Python)"
        )
