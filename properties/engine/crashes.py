"""Tells a model's deliberate limit on the size of a graph from a crash on a large one.

An error on a graph that is larger or denser than any of the user's fails no law. But unless it
shows signs of being deliberate, the law must not pass either: it is left inconclusive. An error
is deliberate if the model's own code checks a bound, or if it indexes past the end of a table.
"""

from dataclasses import replace

from gnncheck.properties.engine.findings import attempt_alone
from gnncheck.properties.engine.judge import Case, Judge
from gnncheck.properties.engine.model import Model
from gnncheck.properties.engine.sizes import MOST_CORPUS_NODES
from gnncheck.reference.graphs.graph import Graph


class CrashFinder:
    """Examines a model's errors on graphs that are larger or denser than any of the user's.

    Attributes:
        doubt: the reason to leave the law inconclusive. It describes the first error that shows no
            sign of being deliberate, and is empty while there has been none.
    """

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._deliberate_errors: set[str] = set()
        self.doubt = ""

    def examine(self, case: Case) -> None:
        """Call the model on each graph of the case, and set ``doubt`` if it crashes on one."""
        model = self._judge.model(case.setup)
        for graph in case.graphs:
            if not self.doubt and not _is_too_small(model, graph):
                self._examine_graph(model, graph)

    def _examine_graph(self, model: Model, graph: Graph) -> None:
        error = attempt_alone(model, graph)
        if not isinstance(error, Exception) or str(error) in self._deliberate_errors:
            return
        crash = model.crash_on(graph)
        if crash is None:  # It is deliberate.
            self._deliberate_errors.add(str(error))
            return
        self.doubt = (
            f"on a graph of {graph.num_nodes:,} nodes and degree {graph.degrees().max():,}, "
            f"{crash}. If that limit is meant, give max_nodes or max_degree in the domain. "
            f"If not, max_nodes={graph.num_nodes} gives a counterexample"
        )


def _is_too_small(model: Model, graph: Graph) -> bool:
    """Whether it has fewer nodes or neighbours than the user's graphs, which explains an error."""
    extent = model.spec.extent  # The range of sizes and degrees in the user's graphs.
    # A graph beyond the sizes of the corpus is made only after smaller ones of its kind have run.
    is_grown_from_one_that_ran = graph.num_nodes > MOST_CORPUS_NODES
    if extent is None or is_grown_from_one_that_ran:
        return False
    lower_bounds = replace(extent, max_nodes=None, max_degree=None)
    return not lower_bounds.admits(graph)
