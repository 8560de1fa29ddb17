"""Records the calls that a law's check makes, and runs the check again on made-up outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gnncheck.backends.caller import Caller
from gnncheck.backends.torch_model import Intercept, TorchModel
from gnncheck.encode.results import split
from gnncheck.properties.engine.findings import Finding
from gnncheck.properties.engine.judge import findings
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Call, ModelError, OutsideDomain
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reproduction.errors import NoReproduction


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


class Recording:
    """One run of a law's check. ``finding`` is that of the graph at ``place``."""

    def __init__(self, model: TorchModel, law: Law, graphs: Sequence[Graph], place: int) -> None:
        self.model, self.law, self.graphs, self.place = model, law, graphs, place
        self.calls: list[RecordedCall] = []
        self.finding = self._check(self._record)

    def replay(self, outputs: Sequence[Mapping[str, Array]]) -> Finding:
        """What the law would have found if its calls had given these arrays. No model runs."""
        waiting = list(zip(self.calls, outputs, strict=True))

        def answer(model: TorchModel, caller: Caller, graphs: Sequence[Graph], seed: int) -> Call:
            if not waiting:
                raise NoReproduction("the law's calls depend on their outputs")
            call, arrays = waiting.pop(0)
            if call.error is not None:
                raise call.error
            return split(caller.spec.outputs, arrays, caller.spec.batch(graphs))

        return self._check(answer)

    def _check(self, intercept: Intercept) -> Finding:
        self._checked = TorchModel(self.model.binding, self.model.setup, intercept=intercept)
        return findings(self.law, self._checked, self.graphs)[self.place]

    def _record(
        self, model: TorchModel, caller: Caller, graphs: Sequence[Graph], seed: int
    ) -> Call:
        call = RecordedCall(self._callee(model), model, caller, graphs, seed)
        self.calls.append(call)
        try:
            call.arrays = caller(model.copy_for_a_call(), graphs, seed=seed).arrays()
        except (ModelError, OutsideDomain) as error:
            call.error = error
            raise
        return split(caller.spec.outputs, call.arrays, caller.spec.batch(graphs))

    def _callee(self, model: TorchModel) -> str:
        if model is self._checked:
            return "model"
        if model.binding.template is not self.model.binding.template:
            return "other"
        return "twin" if model.source is None else "fresh"
