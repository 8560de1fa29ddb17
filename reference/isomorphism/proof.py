"""Proof that a tie under ``wl`` is not a collision of its 64-bit codes.

Equal colours always get equal codes. Here the converse is checked, on the neighbours themselves.
"""

import numpy as np

from gnncheck.reference.graphs.arrays import Array, compressed_rows, ranges
from gnncheck.reference.graphs.collection import Collection
from gnncheck.reference.graphs.palette import first_equal_rows
from gnncheck.reference.isomorphism.colourings import RULES
from gnncheck.reference.isomorphism.refinement import refine


def proves_ties(graphs: Collection, classes: Array, rounds: int | None) -> bool:
    """Whether ``wl`` surely ties each graph with the one before it, where their classes agree.

    Graphs of one class have one size.
    """
    if not graphs.num_nodes:
        return True
    # A colour is named by its first node, its model.
    labels = np.zeros(graphs.num_nodes, np.int64)
    if graphs.labels is not None:
        labels = first_equal_rows(graphs.labels)
    colours = labels
    for done, (codes, stable) in enumerate(refine(RULES["wl"], graphs.joined(), rounds)):
        if stable[0]:
            # A colouring that no round can split is at least as fine as that of any round.
            colours = first_equal_rows(codes[0])
            if not _follows_from(graphs, colours, own=labels, heard=colours):
                return False
        elif done and rounds is not None:
            before, colours = colours, first_equal_rows(codes[0])
            if not _follows_from(graphs, colours, own=before, heard=before):
                return False
    owners = np.arange(len(graphs)).repeat(graphs.sizes)
    histograms = np.sort(owners * graphs.num_nodes + colours) % graphs.num_nodes
    later = np.flatnonzero(classes[1:] == classes[:-1]) + 1
    sizes = graphs.sizes[later]
    places = ranges(graphs.node_starts[later], sizes)
    return bool((histograms[places] == histograms[places - sizes.repeat(sizes)]).all())


def _follows_from(graphs: Collection, models: Array, own: Array, heard: Array) -> bool:
    """Whether each node equals its model in ``own``, and in its neighbours' ``heard``."""
    degrees = graphs.degrees()
    if (own != own[models]).any() or (degrees != degrees[models]).any():
        return False
    starts, multisets = compressed_rows(graphs.num_nodes, heard[graphs.sources], graphs.targets())
    return bool((multisets == multisets[ranges(starts[models], degrees)]).all())
