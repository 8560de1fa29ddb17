"""``gnncheck expressivity``: measures which graphs a model or an exact test can tell apart."""

from pathlib import Path
from typing import Any

from gnncheck.commands.flags import as_settings, with_flags
from gnncheck.files import require_writable, write_file, write_json
from gnncheck.options import CallOptions, options_in
from gnncheck.power import measure
from gnncheck.reference.limits import MAX_MEMORY
from gnncheck.terminal import Exit


@with_flags(*options_in(CallOptions), "weights")
def expressivity(
    target: str,
    /,
    *,
    pairs: list[Path] | None = None,
    graphs: Path | None = None,
    classes: Path | None = None,
    rounds: int | None = None,
    max_memory: float = MAX_MEMORY,
    draws: int = measure.DRAWS,
    seed: int = 0,
    workers: int = 1,
    scheduler: str | None = None,
    json: Path | None = None,
    html: Path | None = None,
    **flags: Any,
) -> Exit:
    """Count the pairs of graphs that a model or an exact test tells apart.

    With no files, built-in pairs place it on the ladder from degrees to fwl3.

    Args:
        target: A model, such as `file.py:Name` or `'torch_geometric.nn:GIN(4, 16, 2)'`, or one of
            wl, distance-wl, local-wl2, fwl2, fwl3, adjacency-spectrum, laplacian-spectrum and
            signless-spectrum.
        pairs: graph6 or sparse6 files in which graphs 1 and 2 are a pair, 3 and 4 the next.
        graphs: A graph6 or sparse6 file whose graphs are compared all against all.
        classes: A file with the class of each of --graphs, one a line. The report then gives the
            best accuracy that a classifier could reach.
        rounds: Stop a colour test after this many rounds, not when it is stable.
        max_memory: A limit in gigabytes, on the graphs of one file and on testing one graph.
        draws: How many sets of weights the model gets: its own, then random ones.
        seed: Fixes the weights and the relabellings.
        workers: How many processes share the graphs.
        scheduler: The address of a Dask scheduler, whose workers then share them.
        json: Write the result to this JSON file.
        html: Write a page with the pairs drawn to this file.
    """
    require_writable(json, html)
    report = measure.expressivity(
        target,
        pairs=pairs,
        graphs=graphs,
        classes=classes,
        rounds=rounds,
        max_memory=max_memory,
        draws=draws,
        seed=seed,
        workers=workers,
        scheduler=scheduler,
        **as_settings(flags),
    )
    print(str(report))
    if json:
        write_json(json, report.to_dict())
    if html:
        write_file(html, report.to_html())
    return Exit.INCONCLUSIVE if report.total("inconclusive") else Exit.OK
