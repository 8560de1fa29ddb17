"""Records the calls that a law's check makes, and runs the check again on made-up outputs.

A script must repeat those calls. The reruns show which of the returned numbers the law compares.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gnncheck.encode.results import split
from gnncheck.properties.engine.findings import Finding
from gnncheck.properties.engine.judge import findings
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Call, ModelError, OutsideDomain
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reproduction.errors import NoReproduction
from gnncheck.torch_models.caller import Caller
from gnncheck.torch_models.torch_model import TorchModel


@dataclass
class RecordedCall:
    """One call, and the ``arrays`` that it gave by their paths, or else its ``error``.

    ``callee`` is "model", "twin" for a copy, "fresh" for a new instance, or "other".
    """

    callee: str
    model: TorchModel
    caller: Caller
    graphs: Sequence[Graph]
    seed: int
    arrays: Mapping[str, Array] = field(default_factory=dict)
    error: ModelError | OutsideDomain | None = None

    def is_like(self, other: "RecordedCall") -> bool:
        is_same_copy = self.callee == other.callee and self.model.setup == other.model.setup
        return is_same_copy and self.seed == other.seed and list(self.graphs) == list(other.graphs)


class RecordedCheck:
    """One run of a law's check. ``finding`` is about the graph ``graphs[place]``."""

    def __init__(self, model: TorchModel, law: Law, graphs: Sequence[Graph], place: int) -> None:
        self.law, self.graphs, self.place = law, graphs, place
        self.calls: list[RecordedCall] = []
        #: During a replay, the calls not yet repeated, each with its made-up outputs.
        self._waiting: list[tuple[RecordedCall, Mapping[str, Array]]] | None = None
        # Replays reuse this model, so anything that a law caches on it comes from real outputs.
        self.model = TorchModel(model.binding, model.setup, intercept=self._intercept)
        self.finding = findings(law, self.model, graphs)[place]

    def replay(self, outputs: Sequence[Mapping[str, Array]]) -> Finding:
        """What the law would have found if its calls had given these arrays. No model runs."""
        self._waiting = list(zip(self.calls, outputs, strict=True))
        return findings(self.law, self.model, self.graphs)[self.place]

    def _intercept(
        self, model: TorchModel, caller: Caller, graphs: Sequence[Graph], seed: int
    ) -> Call:
        """Stands in for each call that the law makes: records it, or in a replay repeats it."""
        call = RecordedCall(self._callee(model), model, caller, graphs, seed)
        arrays = self._record(call) if self._waiting is None else self._repeat(call)
        return split(caller.spec.outputs, arrays, caller.spec.batch(graphs))

    def _record(self, call: RecordedCall) -> Mapping[str, Array]:
        self.calls.append(call)
        try:
            returned = call.caller(call.model.copy_for_a_call(), call.graphs, seed=call.seed)
        except (ModelError, OutsideDomain) as error:
            call.error = error
            raise
        call.arrays = returned.arrays()
        return call.arrays

    def _repeat(self, call: RecordedCall) -> Mapping[str, Array]:
        """Gives the made-up outputs of the first waiting call like this one, or its error."""
        assert self._waiting is not None
        for position, (recorded, arrays) in enumerate(self._waiting):
            if recorded.is_like(call):
                del self._waiting[position]
                if recorded.error is not None:
                    raise recorded.error
                return arrays
        raise NoReproduction("the law's calls depend on their outputs")

    def _callee(self, model: TorchModel) -> str:
        if model is self.model:
            return "model"
        if model.binding.template is not self.model.binding.template:
            return "other"
        is_newly_built = model.source is not None  # It is not copied from the user's own model.
        return "fresh" if is_newly_built else "twin"
