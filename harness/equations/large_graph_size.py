"""Chooses how large a graph to check an equation on, from what a call on a small one took."""

from gnncheck.equations.calls import Call
from gnncheck.equations.translating.tape import Snapshot
from gnncheck.properties.engine.sizes import MOST_CORPUS_NODES
from gnncheck.torch_models.torch_model import TorchModel

#: Each lies just past a power of two and a round number, where limits often are.
_USUAL_SIZES = (1100, 540, 270)
#: How many numbers a call may take: usually, and to get past an integer in the model's code.
_USUAL_NUMBERS, MOST_NUMBERS = 600_000, 100_000_000
#: Of the large graph, with its hub.
_EDGES_PER_NODE = 6
#: A graph goes past an integer in the model's code by one part in so many.
_MARGIN = 16


def nodes_to_try(model: TorchModel, call: Call, values_per_pair: int) -> int:
    """The size of the large graph. Its terms take ``values_per_pair`` for each pair of nodes."""

    def numbers(nodes: int) -> float:
        return forecast(call, nodes, _EDGES_PER_NODE * nodes) + values_per_pair * nodes**2

    past_thresholds = [each + each // _MARGIN for each in model.traits.thresholds]
    sizes = [each for each in past_thresholds if numbers(each) <= MOST_NUMBERS]
    sizes += [each for each in _USUAL_SIZES if numbers(each) <= _USUAL_NUMBERS]
    return max([MOST_CORPUS_NODES, *sizes])


def forecast(call: Call, nodes: int, edges: int) -> float:
    """How many numbers the tensors of a recorded call would hold on a graph of this size."""
    own_nodes = call.graphs[0].num_nodes
    edge_counts = {len(i) for i, _ in call.context.edge_lists if len(i)}

    def grown(snapshot: Snapshot) -> float:
        """The tensor's size on that graph, or 0 if it has no axis of nodes or edges."""
        count = snapshot.tensor.numel()
        if edge_counts.intersection(snapshot.shape):
            return count * edges / min(edge_counts)
        # No width is a multiple of the number of nodes, so each such factor is an axis of nodes.
        node_axes = 0
        while count and own_nodes > 1 and count % own_nodes ** (node_axes + 1) == 0:
            node_axes += 1
        return count * (nodes / own_nodes) ** node_axes if node_axes else 0

    tensors = {snapshot for step in call.tape.steps for snapshot in (*step.inputs, *step.outputs)}
    return sum(map(grown, tensors))
