"""Calls a model on renumbered and on duplicated graphs, to see whether an output follows its rows.

An output *follows its rows* if each node keeps its own values whatever the node's number, and
wherever its graph stands in a batch. A ``TrialCall`` is one call: its graphs and what it returned.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gnncheck.encode.results import split
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.trials import TrialCall, Trials
from gnncheck.properties.engine.model import ModelError
from gnncheck.properties.engine.outputs import Part, in_order_of
from gnncheck.properties.engine.sharing import fits_one_call
from gnncheck.properties.engine.tolerance import ROUGHLY
from gnncheck.properties.laws.symmetry import renumbered
from gnncheck.reference.graphs.graph import Array


class Renumbering(NamedTuple):
    """A call on one graph, and a call on the same graph with its nodes in another order."""

    before: TrialCall
    after: TrialCall


class RenumberedCalls:
    """Makes the further calls once, for all the outputs. Calls that raise are left out.

    Attributes:
        singles: those of the given calls that are calls on one graph.
        renumberings: each of the singles, with the call on its graph renumbered.
        doubles: for each of the singles, the call on a batch of two copies of its graph.
    """

    def __init__(self, trials: Trials, spec: Spec, calls: Sequence[TrialCall]) -> None:
        self.trials, self.spec = trials, spec
        self.singles = [call for call in calls if len(call.graphs) == 1]
        self.renumberings: list[Renumbering] = []
        for before in self.singles:
            # `repair` restores what renumbering may break, such as edges being sorted by source.
            graph = spec.schema.repair(renumbered(before.graphs[0]))
            for after in trials.successful_calls(spec, [[graph]]):
                self.renumberings.append(Renumbering(before, after))
        batches = [[call.graphs[0]] * 2 for call in self.singles]
        allowed_batches = [batch for batch in batches if fits_one_call(spec, batch)]
        self.doubles = trials.successful_calls(spec, allowed_batches)

    def follows_rows(self, path: str, field: Field) -> bool:
        """Whether the output follows its rows, if it is read as this field."""
        try:
            pairs = [self.values_by_graph(path, field, double) for double in self.doubles]
            pairs += self.values_in_both_orders(path, field)
        except ModelError:  # The output's shape does not fit the field.
            return False
        all_agree = all(ROUGHLY.agree(first, second) for first, second in pairs)
        return bool(self.renumberings) and all_agree

    def values_by_graph(self, path: str, field: Field, call: TrialCall) -> list[Array]:
        """One output of a call, cut into each graph's rows."""
        return [each.values for each in self._by_graph(path, field, call)]

    def values_in_both_orders(self, path: str, field: Field) -> list[list[Array]]:
        """For each renumbering, the output before, and the output after with its rows put back."""
        pairs = []
        for before, after in self.renumberings:
            [original] = self._by_graph(path, field, before)
            [moved] = self._by_graph(path, field, after)
            restored = in_order_of(before.graphs[0], after.graphs[0], {path: moved})[path]
            pairs.append([original.values, restored.values])
        return pairs

    def _by_graph(self, path: str, field: Field, call: TrialCall) -> list[Part]:
        cut = split({path: field}, call.arrays, self.spec.batch(call.graphs))
        return [output[path] for output in cut.outputs]
