"""Claims about the exact tests of isomorphism that are stronger than colour refinement.

``wl`` colours nodes, and ``distance-wl`` also sees how far apart they are. ``local-wl2`` and the
folklore test ``fwl2`` colour pairs of nodes, and ``fwl3`` colours triples. A test *splits* two
graphs if it tells them apart, and *ties* them otherwise. ``wl_test`` is true for a tie.
"""

from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np

from gnncheck.properties.claims.beyond.ties import WL_TIES, small_and_hard_ties, tied_by
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Inputs, holds, refuted
from gnncheck.properties.claims.drawings import Figure, Table
from gnncheck.properties.claims.inputs import atlas_pairs, same_size_pairs
from gnncheck.properties.claims.lectures.isomorphism import isomorphic, show_spectra
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.degrees import degree_sequence
from gnncheck.reference.isomorphism.refinement import wl_test
from gnncheck.reference.isomorphism.spectra import spectral_test

#: From the weakest to the strongest.
_TESTS = ("wl", "distance-wl", "local-wl2", "fwl2", "fwl3")


@holds(
    "hierarchy.ordered",
    "Each of wl, distance-wl, local-wl2, fwl2 and fwl3 splits whatever the one before it splits.",
    Inputs(
        sweep=lambda: chain(atlas_pairs(6, sharing=degree_sequence), small_and_hard_ties()),
        strategy=same_size_pairs() | WL_TIES.strategy | tied_by("local-wl2").strategy,
        effort=0.25,
    ),
)
def ordered(case: ClaimCase, trial: Trial) -> bool:
    """Each test can work out what the one before it uses. Colours on pairs come to hold distances,
    and colours on triples hold those on pairs.
    """
    g, h = case.graphs
    trial.assume(g.num_nodes == h.num_nodes)
    split = [not wl_test(g, h, test=test) for test in _TESTS]
    trial.note("Split by: {}.", dict(zip(_TESTS, split, strict=True)))
    tests_disagree = any(split) and not all(split)
    trial.prefer_as_example(tests_disagree)
    answers = [["splits" if splits else "ties"] for splits in split]
    trial.show(Table("from the weakest test to the strongest", answers, rows=_TESTS))
    return all(stronger for weaker, stronger in pairwise(split) if weaker)


@holds(
    "hierarchy.fwl2_sees_spectrum",
    "Graphs that folklore 2-WL ties have one spectrum, of A, of D - A and of D + A.",
    tied_by("fwl2"),
)
def fwl2_sees_spectrum(case: ClaimCase, trial: Trial) -> bool:
    """A round can multiply two matrices, so the stable colours fix the trace of every power. Those
    traces fix the spectrum.
    """
    g, h = case.graphs
    trial.assume(wl_test(g, h, test="fwl2"))
    matrices = ("adjacency", "laplacian", "signless")  # A, D - A and D + A
    differ = [matrix for matrix in matrices if not spectral_test(g, h, matrix)]
    trial.note("Spectra that differ: {}.", differ or "none")
    show_spectra(trial, g, h)
    return not differ


@refuted(
    "hierarchy.fwl2_complete", "Graphs that folklore 2-WL ties are isomorphic.", tied_by("fwl2")
)
def fwl2_complete(case: ClaimCase, trial: Trial) -> bool:
    """In a strongly regular graph, the number of common neighbours depends only on whether a pair
    is linked. So the first colouring of the pairs is already stable.
    """
    trial.assume(wl_test(*case.graphs, test="fwl2"))
    if isomorphic(*case.graphs):
        return True
    trial.note("The colours of the pairs agree in every round, but the graphs are not isomorphic.")
    show_neighbourhoods(trial, case.graphs)
    return False


def show_neighbourhoods(trial: Trial, graphs: Sequence[Graph]) -> None:
    """Both graphs, and the edges among node 0's neighbours, in which such graphs often differ."""
    if not trial.explaining:
        return
    for name, graph in zip("GH", graphs, strict=True):
        is_neighbour = graph.adjacency()[0] > 0
        colours = [1 if is_near else None for is_near in is_neighbour]
        neighbours = np.flatnonzero(is_neighbour).tolist()
        around = graph.subgraph(neighbours)
        trial.show(
            Figure(graph, name, colours=colours, marked=[0]),
            Figure(
                around,
                f"node 0's neighbours in {name}",
                colours=[1] * len(neighbours),
                labels=neighbours,
            ),
        )
