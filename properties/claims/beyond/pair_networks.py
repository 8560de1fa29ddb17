"""Claims about the networks that keep a vector for each pair of nodes, and not for each node.

They are the 2-IGN, of equivariant linear maps; PPGN and RingGNN, which add matrix products; the
sparse WL-GNN; and structural message passing (SMP), which calls its vectors U. Most claims ask
whether an exact test *bounds* a network: whether graphs that the test ties, or cannot tell apart,
always get one output.

``keeps_tie`` asks that of a network that should be bounded, and ``stays_within`` of one that should
not. ``trial.component`` gives the user's class in place of ours, if there is one, and
``trial.module`` gives a module random float64 weights. Each network is built from its input width,
its hidden width and its number of layers, in that order.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gnncheck.properties.claims.beyond.bounds import HIDDEN, keeps_tie, stays_within
from gnncheck.properties.claims.beyond.equivariant_maps import node_counts, spans_invariant_tensors
from gnncheck.properties.claims.beyond.ties import WL_TIES, tied_by
from gnncheck.properties.claims.case import ClaimCase
from gnncheck.properties.claims.claim import holds, refuted
from gnncheck.properties.claims.inputs import any_directed_graph
from gnncheck.properties.claims.lectures.layers import OUT, WIDTH, commutes_with_relabelling
from gnncheck.properties.claims.tables import shaded
from gnncheck.properties.claims.trial import Trial
from gnncheck.reference.architectures.ign import IGN, IGNLayer
from gnncheck.reference.architectures.ppgn import PPGN
from gnncheck.reference.architectures.ring import RingGNN
from gnncheck.reference.architectures.smp import SMP, SMPLayer
from gnncheck.reference.architectures.sparse_wl import SparseWLGNN

#: Numbers of layers. Two are enough to split what WL ties.
_SHALLOW, _DEEP = 2, 3
#: The equivariant linear maps on matrices, and the invariant biases.
_MAPS, _BIASES = 15, 2
_PRODUCT = "A matrix product counts the common neighbours of each pair of nodes."


@holds(
    "ign.basis_is_complete",
    "The 15 maps and 2 biases are equivariant and span all that are. The maps have rank 1, 8, 14 "
    "and 15 for n = 1 to 4.",
    node_counts(1, 6),
)
def basis_is_complete(case: ClaimCase, trial: Trial) -> bool:
    """An equivariant map's entry can depend only on which of its four indices are equal, and four
    things have 15 partitions. Small n cannot realise them all.
    """
    n = case.graph.num_nodes
    layer = trial.module(IGNLayer(in_channels=1, out_channels=_MAPS))
    # Output channel k is map k alone, and the first two have one bias each.
    layer.weight.copy_(trial.tensor(np.eye(_MAPS)).unsqueeze(2))
    layer.bias.copy_(trial.tensor(np.eye(_BIASES, _MAPS)))

    # A linear map is known by what it does to each matrix that has a single 1.
    units = trial.tensor(np.eye(n * n)).view(n * n, 1, n, n)
    at_zero = layer(trial.tensor(np.zeros((1, 1, n, n))))  # [1, 15, n, n]
    images = layer(units) - at_zero  # [n², 15, n, n]

    maps = images.view(n, n, _MAPS, n, n).unbind(2)  # 15 of [n, n, n, n]
    biases = at_zero[0, :_BIASES]  # [2, n, n]
    trial.prefer_as_example(n == 4)  # The fewest nodes on which all the maps differ.
    show_maps(trial, maps)
    return spans_invariant_tensors(trial, maps) and spans_invariant_tensors(trial, biases, "biases")


def show_maps(trial: Trial, maps: Sequence[Tensor]) -> None:
    """What each map makes of one matrix. Each is [n, n, n, n], with the input's axes first."""
    if not trial.explaining:
        return
    n = len(maps[0])
    matrix = trial.tensor(np.arange(n * n).reshape(n, n) + 1)
    images = [torch.einsum("ij,ijkl->kl", matrix, each) for each in maps]
    drawn = [shaded(f"map {number}", image) for number, image in enumerate(images, 1)]
    trial.show(shaded("an input", matrix), *drawn)


@holds(
    "ign.bounded_by_wl",
    "For any weights, graphs that the WL test ties get equal outputs from a 2-IGN.",
    WL_TIES,
)
def ign_bounded_by_wl(case: ClaimCase, trial: Trial) -> bool:
    """The 15 maps only copy, transpose and sum rows, columns and diagonals. None combines the
    entries (u, w) and (w, v), which seeing a triangle would take.
    """
    network = trial.module(trial.component(IGN)(WIDTH, HIDDEN, _DEEP))
    return keeps_tie(case, trial, network, "wl")


@holds(
    "ppgn.bounded_by_fwl2",
    "For any weights, graphs that folklore 2-WL ties get equal outputs from PPGN.",
    tied_by("fwl2"),
)
def ppgn_bounded_by_fwl2(case: ClaimCase, trial: Trial) -> bool:
    """Entry (u, v) of a matrix product sums over the pairs of (u, w) and (w, v). That is a function
    of the multiset that folklore 2-WL keeps.
    """
    network = trial.module(trial.component(PPGN)(WIDTH, HIDDEN, _DEEP))
    return keeps_tie(case, trial, network, "fwl2")


@refuted("ppgn.bounded_by_wl", "Graphs that the WL test ties get equal outputs from PPGN.", WL_TIES)
def ppgn_bounded_by_wl(case: ClaimCase, trial: Trial) -> bool:
    """A² counts the common neighbours of each pair, and so finds triangles. Colour refinement
    cannot.
    """
    network = trial.module(trial.component(PPGN)(WIDTH, HIDDEN, _SHALLOW))
    return stays_within(case, trial, network, "wl", _PRODUCT)


@holds(
    "ring.bounded_by_fwl2",
    "For any weights, graphs that folklore 2-WL ties get equal outputs from RingGNN.",
    tied_by("fwl2"),
)
def ring_bounded_by_fwl2(case: ClaimCase, trial: Trial) -> bool:
    """It is built from equivariant linear maps and matrix products, and a round of folklore 2-WL
    sees all that either does.
    """
    network = trial.module(trial.component(RingGNN)(WIDTH, HIDDEN, _DEEP))
    return keeps_tie(case, trial, network, "fwl2")


@refuted(
    "ring.bounded_by_wl", "Graphs that the WL test ties get equal outputs from RingGNN.", WL_TIES
)
def ring_bounded_by_wl(case: ClaimCase, trial: Trial) -> bool:
    """Its linear maps alone stay within WL. The product of two of them can be A², which finds
    triangles.
    """
    network = trial.module(trial.component(RingGNN)(WIDTH, HIDDEN, _SHALLOW))
    return stays_within(case, trial, network, "wl", _PRODUCT)


@holds(
    "sparse_wl.bounded_by_local_wl2",
    "For any weights, graphs that local 2-WL ties get equal outputs from the sparse WL-GNN.",
    tied_by("local-wl2"),
)
def sparse_wl_bounded_by_local_wl2(case: ClaimCase, trial: Trial) -> bool:
    """It is a GIN on pairs of nodes, whose two sums run over the two multisets of local 2-WL."""
    return keeps_tie(case, trial, _sparse_wl(trial), "local-wl2")


@refuted(
    "sparse_wl.bounded_by_wl",
    "Graphs that the WL test ties get equal outputs from the sparse WL-GNN.",
    WL_TIES,
)
def sparse_wl_bounded_by_wl(case: ClaimCase, trial: Trial) -> bool:
    """A pair's colour starts by saying whether its nodes are linked. Moving one end to its
    neighbours then counts common neighbours.
    """
    why = "The pair (u, v) counts the neighbours of u that are adjacent to v."
    return stays_within(case, trial, _sparse_wl(trial), "wl", why)


def _sparse_wl(trial: Trial) -> SparseWLGNN:
    # A wide network with a strongly curved activation makes untied graphs differ clearly.
    return trial.module(
        trial.component(SparseWLGNN)(WIDTH, 2 * HIDDEN, _SHALLOW, activation="sine")
    )


@holds(
    "smp.equivariant",
    "Although SMP starts from one-hot ids, relabelling only permutes both node axes of U, and so "
    "the nodes' outputs.",
    any_directed_graph(),
)
def smp_equivariant(case: ClaimCase, trial: Trial) -> bool:
    """An id is a row of U and not a feature, and the weights treat all rows alike. Renumbering only
    moves the rows.
    """
    graph, n = case.graph, case.graph.num_nodes
    network = trial.module(SMP(WIDTH, HIDDEN, num_layers=2))
    if not commutes_with_relabelling(trial, network.embed_nodes, graph):
        return False

    layer = trial.module(SMPLayer(WIDTH, OUT))
    u = trial.normal(1, n, n, WIDTH)  # For one graph, each node has a row for every node.
    new = trial.permutation(n)
    old = trial.index(np.argsort(new))

    def renumbered(pairs: Tensor) -> Tensor:
        return pairs[:, old][:, :, old]

    renumbered_first = layer(renumbered(u), trial.edges(graph.relabel(new)))
    renumbered_last = renumbered(layer(u, trial.edges(graph)))
    return trial.same(renumbered_first, renumbered_last)


@refuted(
    "smp.bounded_by_wl",
    "Graphs that the WL test ties get equal outputs from two layers of SMP.",
    WL_TIES,
)
def smp_bounded_by_wl(case: ClaimCase, trial: Trial) -> bool:
    """A node tracks whom each message came from, so it can find short cycles."""
    why = "Each node has a row for every other, so it sees when two walks meet."
    network = trial.module(SMP(WIDTH, HIDDEN, num_layers=2))
    return stays_within(case, trial, network, "wl", why)
