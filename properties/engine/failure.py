"""What a law is handed once it has failed, so that it can explain the failure.

With a ``Failure``, the law finds the *culprit*, which is the place in the model's code that is at
fault. It also writes a *reproduction*, which is a short script that shows the fault.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from gnncheck.properties.engine.findings import Finding
from gnncheck.properties.engine.model import Model
from gnncheck.reference.graphs.graph import Array, Graph


class Culprit(NamedTuple):
    """A submodule's dotted name, and a line as ``file:line``.

    With no name, the fault is in the model's own ``forward`` or cannot be placed. With no line,
    the report shows the one that raised, or else where the submodule is defined.
    """

    name: str | None = None
    source: str | None = None


class SubmoduleCall(NamedTuple):
    """What one submodule took and gave."""

    name: str
    inputs: Sequence[Array]
    outputs: Sequence[Array]


class CallCode(NamedTuple):
    """Plain torch for one call.

    Attributes:
        assignments: lines that give each argument a name.
        call: a line that runs the model on them.
        code: for the path of each output and of each input tensor, code that reaches it.
        differentiable: the paths of the inputs whose gradient is checked.
        module: code for the module that holds the weights.
    """

    assignments: list[str]
    call: str
    code: Mapping[str, str]
    differentiable: Sequence[str]
    module: str


class Failure(Protocol):
    """A shrunk case that breaks a law. ``finding`` is for the graph that breaks the law most."""

    model: Model
    graphs: tuple[Graph, ...]
    finding: Finding

    def submodule_calls(self) -> list[SubmoduleCall]:
        """The submodules that one call runs, in the order in which they return."""

    def first_to_disagree(self) -> Culprit:
        """The line that raised, or the first operation with matching inputs and other outputs."""

    def first_not_finite(self) -> Culprit:
        """The first operation that makes NaN or infinity out of finite numbers."""

    def first_bad_gradient(self) -> Culprit:
        """The first operation whose backward pass makes NaN or infinity."""

    def last_to_detach(self, weight: str) -> Culprit:
        """The operation that detaches this weight's contribution from autograd."""

    def first_to_write(self) -> Culprit:
        """The first operation that changes an argument in place."""

    def first_to_use_unregistered(self) -> Culprit:
        """The first operation that uses a weight missing from ``parameters()``."""

    def comparison_code(self) -> list[str]:
        """Lines that make the calls of a ``Comparison`` and assert that they agree."""

    def call_code(self, graphs: Sequence[Graph] = (), *, values_only: bool = False) -> CallCode:
        """Code for one call, for a law that writes its own assertion.

        The call is on ``graphs``, or on the graphs of the failure if none are given.

        With ``values_only`` the law needs no gradients or weights, so the call may stay in the
        model's own framework.
        """
