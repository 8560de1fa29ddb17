"""What a law may ask about a torch model that has broken it.

A law knows nothing of torch. To say where its fault lies, or to write a script that shows it, it
asks a ``Failure``. This is the ``Failure`` for torch, which passes each question on. The
methods are documented on that protocol, in ``properties/engine/failure.py``.

A ``Culprit`` is a submodule's name and a line of source. ``Culprit()`` says that neither is known.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from gnncheck.checking import culprit as locating
from gnncheck.checking import disagreement
from gnncheck.properties.engine.failure import CallCode, Culprit, SubmoduleCall
from gnncheck.properties.engine.findings import Comparison, Finding, error_of
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model, ShapeError
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reproduction.assertions import AssertionWriter
from gnncheck.reproduction.calls import CallWriter
from gnncheck.reproduction.comparisons import comparison_lines
from gnncheck.torch_models.torch_model import TorchModel


@dataclass
class TorchFailure:
    """A model, with graphs on which it breaks a law. Each search for a culprit runs a new copy.

    Attributes:
        finding: what the law's check said of the graph that breaks it most.
        place: the index of that graph in ``graphs``.
    """

    torch_model: TorchModel
    law: Law
    graphs: tuple[Graph, ...]
    finding: Finding
    place: int

    def __post_init__(self) -> None:
        self.model: Model = self.torch_model.copy()

    def submodule_calls(self) -> list[SubmoduleCall]:
        return locating.submodule_calls(self.torch_model.copy(), self.graphs)

    def first_to_disagree(self) -> Culprit:
        """The submodule that raised, or the first operation with wrong values or a wrong shape."""
        if self._line_that_raised() is not None:
            return disagreement.module_that_raised(self.torch_model, self.law, self.graphs)
        if isinstance(self.finding, Comparison):
            return disagreement.first_to_disagree(
                self.torch_model, self.law, self.graphs, self.place
            )
        if isinstance(error_of(self.finding), ShapeError):
            return disagreement.first_misshapen(self.torch_model.copy(), self.graphs)
        return Culprit()

    def first_not_finite(self) -> Culprit:
        return locating.first_not_finite(self.torch_model.copy(), self.graphs)

    def first_bad_gradient(self) -> Culprit:
        if self._line_that_raised() is not None:
            return self.first_to_disagree()
        return locating.first_bad_gradient(self.torch_model.copy(), self.graphs)

    def last_to_detach(self, weight: str) -> Culprit:
        return locating.last_to_detach(self.torch_model.copy(), self.graphs, weight)

    def first_to_write(self) -> Culprit:
        return locating.first_to_write(self.torch_model.copy(), self.graphs)

    def first_to_use_unregistered(self) -> Culprit:
        return locating.first_to_use_unregistered(self.torch_model.copy(), self.graphs)

    def comparison_code(self) -> list[str]:
        return comparison_lines(self.torch_model, self.law, self.graphs, self.place)

    def call_code(self, graphs: Sequence[Graph] = (), *, values_only: bool = False) -> CallCode:
        writer = CallWriter(self.torch_model, values_only=values_only)
        return writer.call_code(graphs or self.graphs)

    def culprit(self) -> Culprit:
        """Where the law places the fault.

        If the law names no line, it is the one that raised, or else the submodule's definition.
        """
        ask_the_law = self.law.culprit
        submodule, line = Culprit() if ask_the_law is None else ask_the_law(self)
        whole_model = self.torch_model.binding.template
        line = line or self._line_that_raised() or locating.definition(whole_model, submodule)
        return Culprit(submodule or None, line)

    def _line_that_raised(self) -> str | None:
        """The ``file:line`` at which the model raised, or None if it did not or that is unknown."""
        return locating.line_that_raised(error_of(self.finding))

    def assertion_writer(self) -> AssertionWriter:
        return AssertionWriter(self.torch_model, self.law, self.graphs, self.finding, self.place)
