"""Finds out whether a failure needs equal values, which a user's data may never have.

They may be among the inputs. Or they are *scores*: values that the model computes and then ranks,
as top-k pooling does. Unequal inputs tie there too, as when ``tanh`` rounds them all to 1.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from gnncheck.generators.features import Feature
from gnncheck.generators.spec.spec import Spec
from gnncheck.properties.engine.findings import Comparison, Finding
from gnncheck.properties.engine.judge import Case, Judge
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Model, ModelError, OutsideDomain
from gnncheck.properties.engine.tolerance import ROUGHLY, Verdict
from gnncheck.reference.graphs.graph import Graph

#: How far tied values are moved apart, and in how many draws the law must then hold.
_NUDGE, _DRAWS = 0.01, 3
_RANKINGS = ("sort", "argsort", "topk", "argmax", "argmin")


def needed_ties(judge: Judge, law: Law, case: Case, finding: Finding) -> str:
    """Words such as ``only with tied values in x``, or none if ties are not the cause."""
    if law.own_cases is not None:  # Other values might make its graphs no case of the law.
        return ""
    if inputs := _tied_inputs(judge, law, case):
        return f"only with {inputs}"
    if isinstance(finding, Comparison) and _tied_scores(judge, law, case):
        return "with tied scores, which the model ranks by their order"
    return ""


def _tied_inputs(judge: Judge, law: Law, case: Case) -> str:
    """Words such as ``tied values in x``, or none if it also fails once they are moved apart."""
    spec = judge.model(case.setup).spec
    tied = []
    for feature in spec.schema.features:
        can_be_moved = feature.source.continuous and feature.rows in ("node", "edge")
        if can_be_moved and any(_has_ties(feature, graph) for graph in case.graphs):
            tied.append(feature)
    if not tied:
        return ""

    rng = np.random.default_rng(0)
    for _ in range(_DRAWS):
        graphs = tuple(_moved_apart(graph, tied, spec, rng) for graph in case.graphs)
        verdicts = {judged.verdict for judged in judge.screen(law, Case(graphs, case.setup))}
        if verdicts - {Verdict.VACUOUS} != {Verdict.HOLDS}:
            return ""
    if {feature.name for feature in tied} <= {field.name for field in spec.points}:
        return "coincident points"
    return "tied values in " + " and ".join(feature.name for feature in tied)


def _has_ties(feature: Feature, graph: Graph) -> bool:
    """Whether two rows agree in some column. The two directions of an edge count as one row."""
    values = feature.of(graph)
    if feature.rows == "edge" and feature.mirrored and not graph.directed:
        values = values[graph.edge_index[0] <= graph.edge_index[1]]
    ordered = np.sort(values, axis=0)
    return bool((ordered[1:] == ordered[:-1]).any())


def _moved_apart(graph: Graph, tied: list[Feature], spec: Spec, rng: np.random.Generator) -> Graph:
    """The graph with these features moved a little towards new draws, so within their ranges."""
    for feature in tied:
        old, new = feature.of(graph), feature.of(feature.draw(graph, rng))
        graph = feature.put(graph, old + _NUDGE * (new - old))
    return spec.schema.repair(graph)


def _tied_scores(judge: Judge, law: Law, case: Case) -> bool:
    """Whether ties decide the output, and the law holds on new features wherever none do."""
    model = judge.model(case.setup)
    if not _ties_decide(model, case.graphs):
        return False
    rng = np.random.default_rng(0)
    for _ in range(_DRAWS):
        graphs = tuple(_redrawn(graph, model.spec, rng) for graph in case.graphs)
        is_broken = any(judged.is_broken for judged in judge.screen(law, Case(graphs, case.setup)))
        if is_broken and not _ties_decide(model, graphs):
            return False
    return True


def _redrawn(graph: Graph, spec: Spec, rng: np.random.Generator) -> Graph:
    """The graph with new values for all its continuous features."""
    for feature in spec.schema.features:
        if feature.source.continuous:
            graph = feature.draw(graph, rng)
    return spec.schema.repair(graph)


def _ties_decide(model: Model, graphs: Sequence[Graph]) -> bool:
    """Whether an output changes when the last of equal scores wins, in place of the first."""
    outputs = []
    for sign in (1, -1):
        copy = model.copy()  # A new copy remembers no answer.
        try:
            with _BrokenTies(sign) as ranking:
                call = copy(graphs)
        except (ModelError, OutsideDomain):
            return False
        if not ranking.was_seen:
            return False
        outputs.append([part.values for output in call for part in output.values()])
    return not all(map(ROUGHLY.agree, *outputs))


class _BrokenTies(TorchFunctionMode):
    """Tilts the floats that the model ranks, so that later ones are a rounding error larger.

    With a ``sign`` of -1, they are smaller.
    """

    def __init__(self, sign: int) -> None:
        super().__init__()
        self._sign = sign
        self.was_seen = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_ranking = getattr(func, "__name__", "") in _RANKINGS
        if is_ranking and args and args[0].is_floating_point():
            self.was_seen = True
            args = (self._tilted(args[0]), *args[1:])
        return func(*args, **(kwargs or {}))

    def _tilted(self, scores: torch.Tensor) -> torch.Tensor:
        floats = torch.finfo(scores.dtype)
        places = torch.arange(scores.numel(), device=scores.device).reshape(scores.shape)
        step = 2 * floats.eps * scores.detach().abs().nan_to_num() + floats.tiny
        return scores + self._sign * places * step
