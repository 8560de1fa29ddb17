"""Chooses the size of the one large graph on which a model's equation is tested.

Code may switch to another method on large inputs, as with ``if num_nodes > 1000``. An equation that
was derived on a small graph would miss that. So the equation is also tested on a large graph. The
sizes to choose from are a few usual ones, and one just past each such threshold in the model's
code. The largest size that fits a budget of memory is taken. The memory is forecast from the
tensors of a recorded call on the small graph, and is counted in tensor entries.
"""

from gnncheck.equations.calls import Call
from gnncheck.equations.translating.tape import Snapshot
from gnncheck.properties.engine.sizes import MOST_CORPUS_NODES
from gnncheck.torch_models.torch_model import TorchModel

#: Numbers of nodes to try. Each is just past a power of two and a round number, such as 1024 and
#: 1000, since those are common thresholds in code.
_USUAL_SIZES = (1100, 540, 270)
#: The most tensor entries that a call on one of the usual sizes may allocate.
_USUAL_ENTRIES = 600_000
#: The most tensor entries that any call may allocate. This larger budget is spent only to get past
#: a number in the model's own code that may be a threshold.
MOST_ENTRIES = 100_000_000
#: About how many edges the large graph has for each node.
_EDGES_PER_NODE = 6
#: To get past a threshold t, the graph has t + t / 16 nodes.
_MARGIN_DIVISOR = 16


def nodes_to_try(model: TorchModel, small_call: Call, values_per_pair: int) -> int:
    """The number of nodes for the large graph. It is at least that of the corpus's largest graph.

    Evaluating the equation allocates ``values_per_pair`` further entries for each pair of nodes.
    """

    def entries_needed(nodes: int) -> float:
        by_the_model = forecast_entries(small_call, nodes, _EDGES_PER_NODE * nodes)
        return by_the_model + values_per_pair * nodes**2

    past_thresholds = [each + each // _MARGIN_DIVISOR for each in model.traits.thresholds]
    sizes = [nodes for nodes in past_thresholds if entries_needed(nodes) <= MOST_ENTRIES]
    sizes += [nodes for nodes in _USUAL_SIZES if entries_needed(nodes) <= _USUAL_ENTRIES]
    return max([MOST_CORPUS_NODES, *sizes])


def forecast_entries(small_call: Call, nodes: int, edges: int) -> float:
    """How many entries the tensors of a recorded call would have on a graph of this size."""
    small_nodes = small_call.graphs[0].num_nodes
    # The model may use several lists of edges, such as one with self-loops and one without.
    small_edge_counts = {len(i) for i, _ in small_call.context.edge_lists if len(i)}

    def entries_on_large_graph(snapshot: Snapshot) -> float:
        """A tensor with no axis of nodes or edges does not grow, and counts as 0."""
        entries = snapshot.tensor.numel()
        if small_edge_counts.intersection(snapshot.shape):
            return entries * edges / min(small_edge_counts)
        # The small graph's size was chosen as a prime that divides no feature width. So each time
        # that it divides the number of entries, the tensor has one axis of nodes.
        node_axes = 0
        while entries and small_nodes > 1 and entries % small_nodes ** (node_axes + 1) == 0:
            node_axes += 1
        return entries * (nodes / small_nodes) ** node_axes if node_axes else 0

    tensors = {each for step in small_call.tape.steps for each in (*step.inputs, *step.outputs)}
    return sum(map(entries_on_large_graph, tensors))
