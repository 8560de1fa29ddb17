"""The claim that telling graphs apart and approximating functions on them are one thing."""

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
from gnncheck.properties.claims.lectures.layers import WIDTH
from gnncheck.properties.claims.trial import TOLERANCE, Trial
from gnncheck.reference.architectures.ppgn import PPGN
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reference.isomorphism.partitions import batch_vector, joined
from gnncheck.reference.isomorphism.refinement import color_refinement
from gnncheck.reference.isomorphism.ties import tie_classes
from gnncheck.reference.lectures.aggregation_readout import readout

_CLASSES_ON_SIX_NODES = {"wl": 152, "fwl2": 156}


def _small_sets() -> Iterator[tuple[Graph, ...]]:
    yield from all_wl_tied_pairs(6)
    yield from map(atlas, range(2, 7))


def _embeddings(trial: Trial, members: Sequence[Graph]) -> dict[str, Tensor]:
    """For each test, an embedding that should have just its ties on graphs this small."""
    colours = joined(color_refinement(*members).colours)
    codes = torch.nn.functional.one_hot(trial.index(colours)).double()
    network = trial.module(PPGN(WIDTH, 8, 3, activation="sine", gain=2), redraw=False)
    return {
        "wl": readout(codes, trial.index(batch_vector(members)), "sum"),
        "fwl2": outputs(trial, network, members),
    }


def _fitted(trial: Trial, embedding: Tensor, targets: Tensor) -> list[bool]:
    """Whether least squares fits each column, on a hidden layer with a bump for each graph."""
    distances = torch.cdist(embedding, embedding, compute_mode="donot_use_mm_for_euclid_dist")
    distances /= embedding.abs().max()
    trial.assume(((distances <= TOLERANCE.rounding) | (distances >= TOLERANCE.real)).all())
    hidden = (-(distances * 10 / TOLERANCE.real).square()).exp()
    errors = hidden @ torch.linalg.pinv(hidden, rtol=1e-3) @ targets - targets
    return list((errors.abs().amax(0) < 1e-3).tolist())


@holds(
    "universal.fits_iff_separates",
    "On a finite set of graphs, a head can fit a target exactly when the target is constant on the "
    "embedding's ties. Of the 156 graphs on 6 nodes, wl sees 152 classes and fwl2 sees 156.",
    Inputs(
        _small_sets,
        st.builds(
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
    for test, embedding in _embeddings(trial, case.graphs).items():
        classes = tie_classes(case.graphs, test)
        count = len(set(classes.tolist()))
        on_classes = trial.rng.permutation(len(classes))[classes]
        targets = trial.tensor(np.stack([on_classes, np.arange(len(classes))], axis=1))
        fitted = _fitted(trial, embedding, targets)
        trial.note(
            "{} sees {} classes. Fitted a value for each class: {}. For each graph: {}.",
            *(test, count, *fitted),
        )
        if fitted != [True, count == len(classes)]:
            return False
        if case.graphs == atlas(6) and count != _CLASSES_ON_SIX_NODES[test]:
            return False
    return True
