"""The claim that telling graphs apart and approximating functions on them are one thing.

An *embedding* gives each graph a vector, and *ties* graphs that get the same one. A *head* is a
small network that maps that vector to a *target*, the number wanted for the graph.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from hypothesis import strategies as st
from torch import Tensor

from gnncheck.generators.families import atlas
from gnncheck.generators.hard_pairs import all_wl_tied_pairs
from gnncheck.generators.pairs import wl_tied_pairs
from gnncheck.generators.strategies import graphs
from gnncheck.properties.claims.beyond.bounds import outputs
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import Inputs, holds
from gnncheck.properties.claims.drawings import Table
from gnncheck.properties.claims.lectures.layers import WIDTH
from gnncheck.properties.claims.tables import yes_or_no
from gnncheck.properties.claims.trial import Trial
from gnncheck.properties.engine.tolerance import OF_CLAIMS
from gnncheck.reference.architectures.ppgn import PPGN
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.partitions import batch_vector, joined
from gnncheck.reference.isomorphism.refinement import color_refinement
from gnncheck.reference.isomorphism.ties import tie_classes
from gnncheck.reference.lectures.aggregation_readout import readout

_CLASSES_ON_SIX_NODES = {"wl": 152, "fwl2": 156}
_TESTS = list(_CLASSES_ON_SIX_NODES)
_COLUMNS = ["classes", "by class", "by graph"]
#: Targets are whole numbers, so a fit is either this near, or off by at least a half.
_FIT = 1e-3


def _small_sets() -> Iterator[tuple[Graph, ...]]:
    yield from all_wl_tied_pairs(6)
    yield from map(atlas, range(2, 7))


def _embeddings(trial: Trial, members: Sequence[Graph]) -> dict[str, Tensor]:
    """For each exact test, an embedding that should tie the same small graphs as that test does."""
    colours = joined(color_refinement(*members).colours)
    codes = torch.nn.functional.one_hot(trial.index(colours)).double()
    hidden_channels, num_layers = 8, 3
    # The sine and the gain keep untied graphs well apart. New weights would lose that gain.
    ppgn = PPGN(WIDTH, hidden_channels, num_layers, activation="sine", gain=2)
    network = trial.module(ppgn, redraw_weights=False)
    return {
        "wl": readout(codes, trial.index(batch_vector(members)), "sum"),
        "fwl2": outputs(trial, network, members),
    }


def _fitted(trial: Trial, embedding: Tensor, targets: Tensor) -> list[bool]:
    """For each column of ``targets``, whether a head on this embedding can fit it.

    The head has one Gaussian bump around each graph's embedding, and is fitted by least squares.
    """
    # The faster way to get distances is too inexact to tell a tie from a near one.
    distances = torch.cdist(embedding, embedding, compute_mode="donot_use_mm_for_euclid_dist")
    distances /= embedding.abs().max()  # [graphs, graphs]
    tied = distances <= OF_CLAIMS.rounding
    apart = distances >= OF_CLAIMS.real
    trial.assume((tied | apart).all())

    # Each bump is so narrow that it is 1 at the graphs tied with its own, and 0 at all others.
    width = OF_CLAIMS.real / 10
    hidden = torch.exp(-((distances / width) ** 2))  # [graphs, bumps]
    weights = torch.linalg.pinv(hidden, rtol=1e-3) @ targets  # [bumps, columns]
    errors = (hidden @ weights - targets).abs()  # [graphs, columns]
    return list((errors.amax(dim=0) < _FIT).tolist())


@holds(
    "universal.fits_iff_separates",
    "On a finite set of graphs, a head can fit a target exactly when the target is constant on the "
    "embedding's ties. Of the 156 graphs on 6 nodes, wl sees 152 classes and fwl2 sees 156.",
    Inputs(
        sweep=_small_sets,
        strategy=st.builds(
            lambda tie, others: (*tie, *others),
            wl_tied_pairs(max_nodes=7),
            st.lists(graphs(max_nodes=7), max_size=8),
        ),
        effort=0.2,
    ),
)
def fits_iff_separates(case: ClaimCase, trial: Trial) -> bool:
    """A head must give tied graphs one answer. Graphs that are not tied lie apart, and a bump
    around each can take any value.
    """
    total = len(case.graphs)
    cells = []
    for test, embedding in _embeddings(trial, case.graphs).items():
        classes = tie_classes(case.graphs, test)  # [graphs]: tied graphs have one number.
        count = len(set(classes.tolist()))

        # One target has a random value for each class, and one has a value for each graph.
        by_class = trial.rng.permutation(total)[classes]
        by_graph = np.arange(total)
        targets = trial.tensor(np.stack([by_class, by_graph], axis=1))
        fits_classes, fits_graphs = _fitted(trial, embedding, targets)
        cells.append([str(count), yes_or_no(fits_classes), yes_or_no(fits_graphs)])
        # The table is drawn again with each new row, so that an early return still has one.
        trial.figures.clear()
        caption = "can a head fit a value for each class, or for each graph?"
        trial.show(Table(caption, list(cells), rows=_TESTS[: len(cells)], columns=_COLUMNS))

        has_no_ties = count == total
        if not fits_classes or fits_graphs != has_no_ties:
            return False
        if case.graphs == atlas(6) and count != _CLASSES_ON_SIX_NODES[test]:
            return False
    return True
