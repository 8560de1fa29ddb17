"""``gnncheck.expressivity``, which counts the pairs of graphs that a model or a test tells apart.

An *exact test*, such as Weisfeiler-Leman, is an algorithm with no weights and no rounding. It is
given by its name, and needs no torch. The *ladder* is the built-in sets of pairs, from the easiest
to tell apart to the hardest.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Unpack

from gnncheck.options import CallOptions, takes
from gnncheck.power.inputs import GraphSet, graph_set, ladder_sets, pair_sets
from gnncheck.power.report import ExpressivityReport, SetResult
from gnncheck.power.spreading import TEST_JOB_SECONDS, map_in_parallel
from gnncheck.properties.power.partition import Partition
from gnncheck.reference.errors import InputError
from gnncheck.reference.isomorphism.colourings import RULES
from gnncheck.reference.isomorphism.ties import EXACT_TESTS, exact_test, require_fit, tie_classes
from gnncheck.reference.limits import MAX_MEMORY
from gnncheck.runner import TORCH, Runner

DRAWS = 4
#: The modules that a worker process loads ahead of its jobs.
_FOR_MODELS = (*TORCH, __name__, "gnncheck.power.observer")


@takes(CallOptions)
def expressivity(
    target: Any,
    *,
    pairs: Any = None,
    graphs: Any = None,
    classes: Any = None,
    labels: str | bool = True,
    rounds: int | None = None,
    max_memory: float = MAX_MEMORY,
    draws: int = DRAWS,
    seed: int = 0,
    workers: int = 1,
    scheduler: str | None = None,
    weights: str | None = None,
    **options: Unpack[CallOptions],
) -> ExpressivityReport:
    """Count the pairs of graphs that ``target`` tells apart.

    With neither ``pairs`` nor ``graphs``, the built-in pairs place it on the ladder of tests.

    Args:
        target: the name of an exact test, a model, or a model's TARGET as on the command line.
        pairs: a graph6 or sparse6 file, several, a sequence of ``(g, h)``, or a mapping of names
            to either. A graph is a Graph, a networkx graph, a PyG ``Data`` or a graph6 string.
        graphs: a file or a sequence of graphs, such as a PyG data set, to compare all against all.
        classes: the class of each of ``graphs``, or a file with one a line. By default their ``y``.
        labels: the node attribute to start from. True takes ``x`` or else ``label``, if any, and
            False leaves only the structure.
        rounds: stop a colour test after so many rounds.
        max_memory: a limit in gigabytes, on the graphs of one file and on testing one graph.
        draws: how many sets of weights a model gets: its own, then random ones.
        weights: a state dict to load into a target.
    """
    # A model's TARGET has a colon, as in net.py:Net.
    is_test = isinstance(target, str) and ":" not in target
    runner = Runner(workers, scheduler, preload=[__name__] if is_test else _FOR_MODELS)
    if is_test:
        target = target.lower().replace("_", "-")
        _require_exact_test(target, rounds, options)
    elif rounds is not None:
        raise InputError("--rounds applies to the colour tests only: a model has its own depth")
    elif draws < 1 or seed < 0:
        raise InputError(f"--draws must be at least 1 and --seed at least 0, got {draws}, {seed}")
    if classes is not None and graphs is None:
        raise InputError("--classes gives the class of each graph, so it needs --graphs")

    on_ladder = pairs is None and graphs is None
    sets = ladder_sets() if on_ladder else []
    if pairs is not None:
        sets += pair_sets(pairs, labels, max_memory)
    if graphs is not None:
        sets.append(graph_set(graphs, labels, classes, max_memory))
    if not sets:
        raise InputError("pairs holds no graphs")
    if is_test:
        results = _test_sets(target, sets, rounds, max_memory, runner)
        return ExpressivityReport(
            subject=target,
            is_model=False,
            sets=results,
            settings={"rounds": rounds},
            notes=_ignored_by(target, sets),
            on_ladder=on_ladder,
        )

    from gnncheck.power.models import ModelRun  # Brings in torch.

    run = ModelRun(target, {**options, "weights": weights}, seed, labels, sets)
    results = run.measure(draws, runner)
    return ExpressivityReport(
        subject=run.name,
        is_model=True,
        sets=results,
        settings={"draws": draws, "seed": seed},
        notes=run.notes(results),
        on_ladder=on_ladder,
    )


def _require_exact_test(name: str, rounds: int | None, options: Mapping[str, Any]) -> None:
    """Raise unless there is such a test, and all the given options apply to it."""
    if name not in EXACT_TESTS:
        raise InputError(
            f"{name!r} is neither a model, such as file.py:Name, "
            f"nor an exact test: {', '.join(EXACT_TESTS)}"
        )
    for option, value in options.items():
        if value and option != "device":
            raise InputError(f"{name} is an exact test, so {option} does not apply")
    exact_test(name, rounds)  # This raises if the test has no such rounds.


def _test_sets(
    test: str, sets: Sequence[GraphSet], rounds: int | None, max_memory: float, runner: Runner
) -> list[SetResult]:
    """Run an exact test on each set, to sort its graphs into classes that the test ties."""
    # Refuse a graph that is too large before any set has taken time.
    for source in sets:
        try:
            require_fit(test, source.packed, max_memory)
        except InputError as error:
            largest = source.packed.sizes.argmax() + 1
            raise InputError(f"{source.name}, graph {largest}: {error}") from None
    results = []
    for source in sets:
        classes = tie_classes(
            source.packed,
            test,
            rounds=rounds,
            within=source.comparison_groups() if source.in_pairs else None,
            max_memory=max_memory,
            spread=partial(
                map_in_parallel,
                runner=runner,
                description=source.name,
                job_seconds=TEST_JOB_SECONDS,
            ),
        )
        results.append(SetResult(source, Partition.exact(classes)))
    return results


def _ignored_by(test: str, sets: Sequence[GraphSet]) -> list[str]:
    """Notes on what the graphs carry and this test does not see."""
    notes = []
    is_spectral = test not in RULES  # RULES has the tests that refine colours.
    if is_spectral and any(source.packed.labels is not None for source in sets):
        notes.append("A spectrum does not see the node labels.")
    if any(source.users_graphs and source.graph(0).edge for source in sets):
        notes.append("The test does not see edge features. A model that does may separate more.")
    return notes
