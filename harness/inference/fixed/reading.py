"""Decides whether a model is made for one fixed graph, and which arrays refer to its nodes.

Such a model *holds* arrays about its nodes: it stores them as weights, buffers or attributes. Take
a recommender that holds an embedding of users, an embedding of items and a matrix of purchases:

1. The matrix suggests the nodes: there are as many as it has rows.
2. The model cannot take one more node, so that number is built into the model.
3. A search finds what must be renumbered together for the scores to stay the same: both embeddings,
   both axes of the matrix, and the ids among the arguments. That is the model's *numbering*.
   If no renumbering keeps the scores, as with a faulty model, the search gives its best guess, and
   ``numbering.is_respected`` is False.
4. The numbering moves arrays that the model holds and uses. So the model is made for this graph.
"""

from typing import NamedTuple

from gnncheck.inference.fixed.array_types import is_dense_adjacency, is_dense_floats
from gnncheck.inference.fixed.blocks import Numbering
from gnncheck.inference.fixed.example import HeldExample
from gnncheck.inference.fixed.nodes import ProposedNodes
from gnncheck.inference.fixed.numbering import find_numbering
from gnncheck.inference.fixed.one_size import has_one_size
from gnncheck.inference.fixed.proposing import propose_nodes
from gnncheck.inference.fixed.samples import with_fewer_samples
from gnncheck.inference.symmetry.search import SymmetrySearch


class FixedReading(NamedTuple):
    """What is known of a model of one fixed graph.

    Attributes:
        example: the user's call and the model's own arrays, as simplified for the search.
        nodes: how many nodes there are, and where their edges are listed.
        numbering: the axes and indices that refer to the nodes.
    """

    example: HeldExample
    nodes: ProposedNodes
    numbering: Numbering


def read_fixed_graph(example: HeldExample) -> FixedReading | None:
    """The reading, or None unless the model is shown to be made for one graph.

    Most ordinary models get None from the shapes of their arrays alone, without being called.
    """
    nodes = propose_nodes(example) if example.held else None
    if nodes is None or not has_one_size(example, nodes):
        return None

    example = _simplified(example, nodes.count)
    outputs = example.outputs(changes={})
    # The search needs outputs that a right renumbering only reorders. Integers may be node ids, as
    # in a list of the best items, and a renumbering rightly changes those.
    if not outputs or any(values.dtype.kind != "f" for values in outputs.values()):
        return None

    # A dense readout, such as Linear(N, 1) across the nodes, has a weight for each node too. Its
    # result depends on the order of the nodes, which is a fault that renumbering the weight would
    # hide. Deleting the weight from `arrays` keeps the search from moving it.
    summed = _summed_over_nodes(example, nodes.count)
    has_node_outputs = any(nodes.count in values.shape for values in outputs.values())
    for path in summed & example.weights:
        # But E @ (F.T @ x) also sums over the nodes, and there F is an embedding, which must move.
        # Two signs tell that from a readout: the outputs have a row for each node, and the weight
        # is not part of a Linear or a convolution.
        may_be_an_embedding = has_node_outputs and path not in example.uses.layer_weights
        if not may_be_an_embedding:
            del example.arrays[path]

    numbering = find_numbering(example, nodes)
    # With no edges, only a renumbering that keeps the outputs can show that these are nodes at all.
    has_sign_of_edges = nodes.graph is not None  # An edge list or an adjacency was found.
    if not has_sign_of_edges and not numbering.is_respected:
        return None

    # Step 4. An ordinary model with a fault may hold a readout's weights or an arbitrary [N, N], so
    # those arrays are no evidence that the model is made for one graph.
    no_evidence = summed | _arbitrary_squares(example, nodes.count)
    evidence = example.held.keys() - no_evidence
    moved_evidence = [path for path in numbering.moved_paths if path in evidence]
    if not _uses_any(example, moved_evidence, has_sign_of_edges):
        return None
    return FixedReading(example, nodes, numbering)


def _simplified(example: HeldExample, num_nodes: int) -> HeldExample:
    """A version of the example on which a search by renumbering is quick and reliable."""
    # Fresh weights may be all ones or zeros, and renumbering those would show nothing.
    template = example.template.copy()
    template.perturb(seed=1)
    # A large batch of samples on the one graph is cut to a few samples.
    arguments = with_fewer_samples(example, num_nodes)
    simplified = HeldExample(template, arguments, example.positional, example.own_call)
    # The search needs an axis for the nodes, so an argument of [B, N * C] is shown as [B, N, C].
    for path, array in simplified.features.items():
        lacks_node_axis = array.dim() > 1 and num_nodes not in array.shape
        if lacks_node_axis and array.shape[-1] % num_nodes == 0 and path in arguments:
            simplified.unflatten(path, array.dim() - 1, num_nodes)
    return simplified


def _summed_over_nodes(example: HeldExample, num_nodes: int) -> set[str]:
    """The held arrays whose axis for the nodes is always summed away, as ``w`` in ``w @ h``."""
    summed = set()
    for path, array in example.held.items():
        has_node_axis = is_dense_floats(array) and num_nodes in array.shape
        is_adjacency = path not in example.weights and is_dense_adjacency(array)
        if has_node_axis and not is_adjacency and example.uses.is_summed_over(path, num_nodes):
            summed.add(path)
    return summed


def _arbitrary_squares(example: HeldExample, num_nodes: int) -> set[str]:
    """The held ``[N, N]`` that are not trained, and do not look like a graph.

    An identity matrix is one example. Such an array only treats each node according to its number.
    """
    squares = set()
    for path, array in example.held.items():
        is_square = array.shape == (num_nodes, num_nodes) and is_dense_floats(array)
        if is_square and path not in example.weights and not is_dense_adjacency(array):
            squares.add(path)
    return squares


def _uses_any(example: HeldExample, held_paths: list[str], has_sign_of_edges: bool) -> bool:
    """Whether the model makes use of any of these held arrays."""
    # A faulty model may compute with its graph and then discard the result. It is still made for
    # that graph, so for an untrained array it is enough that some operation read the array.
    untrained = set(held_paths) - example.weights
    if has_sign_of_edges and untrained & example.uses.read_paths:
        return True
    search = SymmetrySearch(example)
    return any(search.affects_outputs(path) for path in held_paths)
