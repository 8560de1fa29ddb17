"""Tries proposed specs on a model, and remembers why each one failed."""

from collections.abc import Iterable
from itertools import islice

from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.conventions import (
    with_edge_convention,
    with_mask_conventions,
    with_node_convention,
)
from gnncheck.inference.editing import with_positions
from gnncheck.inference.geometry.inputs import with_geometry
from gnncheck.inference.trials import SIZES, TrialCall, Trials, WorkingSpec
from gnncheck.options import Options
from gnncheck.properties.engine.model import ModelError, OutsideDomain

_MOST_SPECS = 800


class Attempts:
    """The specs that have been tried on one model.

    Args:
        trials: calls copies of the model on small graphs.
        declared: all of the user's options. Inputs are first found without regard to geometry, so
            ``trials.options`` lacks what the user said of that, such as ``inputs={"v": "vector"}``.
            It is applied here, once a spec has run.

    Attributes:
        failures: each spec under which the model raised, with the error.
        latest: the spec that was tried last.
    """

    def __init__(self, trials: Trials, declared: Options) -> None:
        self.trials, self._declared = trials, declared
        self.failures: list[tuple[Spec, Exception]] = []
        self.latest = Spec(inputs={})

    def first_working(self, specs: Iterable[Spec]) -> WorkingSpec | None:
        """The first spec under which the model runs, with its calls. None if there is none."""
        for spec in islice(specs, _MOST_SPECS):
            self.latest = self.trials.in_domain(spec)
            try:
                return self._run(self.latest)
            except (ModelError, OutsideDomain) as error:
                self.failures.append((self.latest, error))
        return None

    def _run(self, spec: Spec) -> WorkingSpec:
        """Call the model, add what that shows to the spec, and then call it at other sizes."""
        first = self._first_call(spec)
        if positions := self._declared.get("positions"):
            spec = with_positions(spec, positions)
            if not spec.examples:  # The first graph was made up, and had no positions.
                first = self._first_call(spec)

        # The names of the outputs, such as "forces", help to tell whether the nodes are atoms.
        spatial = with_geometry(spec, self._declared, outputs=list(first.arrays))
        if spatial != spec:
            self.latest = spec = spatial
            first = self._first_call(spec)

        # The model may rely on what all the examples share, such as sorted edges.
        if "spec" not in self._declared:
            spec = with_edge_convention(self.trials, spec)
            spec = with_node_convention(self.trials, spec)
            spec = with_mask_conventions(self.trials, spec)
        return WorkingSpec(spec, self.trials.single_graph_calls(spec, first))

    def _first_call(self, spec: Spec) -> TrialCall:
        """A call on the user's first graph, or else on one that is made up."""
        own = self.trials.samples(spec)
        graph = own[0] if own else self.trials.graph(spec, SIZES[0])
        return self.trials.run(spec, [graph])
