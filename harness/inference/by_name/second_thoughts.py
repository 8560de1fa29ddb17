"""Corrects a spec that was guessed with no example, and was chosen only because the model ran.

That a guess ran does not make it right. In ``u[batch]``, ``u`` has a row for each graph, and yet
the model runs just as well if it is given a row for each node. Each function here compares the spec
with one such alternative. A ``TrialCall`` is a call of the model that ran, with its graphs and its
outputs.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from gnncheck.encode.arguments import Encoder
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field, Guess
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.generators.spec.value_kinds import Category, Scalar
from gnncheck.inference.by_name.stacking import might_be_stacked, stacked
from gnncheck.inference.example.index_targets import is_used_as_category
from gnncheck.inference.example.leaves import Example
from gnncheck.inference.example.watching import Watcher
from gnncheck.inference.names import role_of
from gnncheck.inference.outputs.learning import with_outputs
from gnncheck.inference.trials import SIZES, TrialCall, Trials, cyclically_renumbered
from gnncheck.reference.graphs.graph import Graph


def reconsidered(
    trials: Trials, spec: Spec, calls: list[TrialCall]
) -> tuple[Spec, list[TrialCall]]:
    """The spec with its guesses for unknown names corrected or doubted.

    ``calls`` ran under the old spec, each on one graph. The result is the new spec, with the
    calls that ran under the new spec.
    """
    revised = _with_categories_in_columns(trials, spec)
    for name, part in revised.inputs.items():
        is_blind_guess = isinstance(part, Field) and part.guess and role_of(name) is None
        if not is_blind_guess:
            continue
        if isinstance(part.kind, Scalar):
            revised = _as_graph_features(trials, revised, name)
        elif isinstance(part.kind, Category):
            revised = _with_doubted_categories(trials, revised, name)
    if revised is spec:
        return spec, calls
    return revised, trials.single_graph_calls(revised) or calls


def _with_categories_in_columns(trials: Trials, spec: Spec) -> Spec:
    """The spec with categories of ``[N]`` as ``[N, 1]``, if only those run on a graph of one node.

    ``x.squeeze(-1)`` takes both shapes, but turns the ``[1]`` of a single node into a scalar.
    """

    def as_column(path: str, part: Any) -> Any:
        is_flat = isinstance(part, Field) and isinstance(part.kind, Category) and not part.row_shape
        return replace(part, shape=(1,)) if is_flat and part.guess else part

    def runs_on_one_node(spec: Spec) -> bool:
        """Whether it runs there, and its outputs have as many axes as on a larger graph."""
        calls = trials.successful_calls(
            spec, [[trials.graph(spec, size)] for size in (1, SIZES[0])]
        )
        ranks = [[array.ndim for array in call.arrays.values()] for call in calls]
        return len(ranks) == 2 and ranks[0] == ranks[1]

    in_columns = spec.with_inputs(as_column)
    if in_columns == spec or runs_on_one_node(spec):
        return spec
    return in_columns if runs_on_one_node(in_columns) else spec


def _as_graph_features(trials: Trials, spec: Spec, name: str) -> Spec:
    """The spec with this argument changed from node features to graph features, if a batch runs so.

    A model that needed a row for each node would raise on a row for each graph. The change is tried
    only if the model has other node features, and is told where each graph ends.
    """
    part = spec.inputs[name]
    has_other_features = len(spec.fields_of(Scalar, Level.NODE)) > 1
    if part.rows != Level.NODE or not has_other_features or not spec.marks_graphs:
        return spec
    per_graph = _with(spec, name, replace(part, rows=Level.GRAPH))
    batch = [trials.graph(per_graph, size) for size in SIZES]
    return per_graph if trials.successful_calls(per_graph, [batch]) else spec


def _with_doubted_categories(trials: Trials, spec: Spec, name: str) -> Spec:
    """The spec with a doubt on these categories, if the model may use them as an index.

    A doubt makes any failure inconclusive.
    """
    if _is_looked_up_or_unused(spec, name, trials):
        return spec
    part = spec.inputs[name]
    doubt = (
        f"{name} was given categories, but may hold numbers of nodes or edges. Give one "
        f"real call with example=. If they are categories, say "
        f"inputs={{{name!r}: '{part.rows}_category'}}."
    )
    return _with(spec, name, replace(part, guess=Guess(part.guess.reason, doubt)))


def _with(spec: Spec, name: str, part: Any) -> Spec:
    return replace(spec, inputs={**spec.inputs, name: part})


def _is_looked_up_or_unused(spec: Spec, name: str, trials: Trials) -> bool:
    """Whether a watched call shows these integers going into an embedding, or indexing nothing."""
    arguments = Encoder(spec, trials.floats).arguments([trials.graph(spec, SIZES[0])])
    example = Example(arguments, declared={})
    watch = Watcher(example, partial(trials.run_raw, positional=spec.positional))
    uses = watch().uses
    [leaf] = [leaf for leaf in example.leaves if leaf.path == name]
    leaf.uses = uses[leaf]
    return is_used_as_category(leaf) or not leaf.uses


def stacked_if_likelier(
    trials: Trials, spec: Spec, calls: list[TrialCall]
) -> tuple[Spec, list[TrialCall]]:
    """The spec changed from ``[N, F]`` to ``[B, N, F]``, if the model is likelier meant for that.

    Dense code often runs with or without a batch axis, and is right for only one of the two. The
    spec comes with the calls that ran under it.
    """
    if not might_be_stacked(spec):
        return spec, calls
    stack = stacked(replace(spec, outputs={}, batches=None))
    stack_calls = trials.single_graph_calls(stack)
    if not stack_calls:
        return spec, calls
    stack, stack_calls = with_outputs(trials, stack, stack_calls)
    if _is_stack_meant(trials, spec, stack, stack_calls[0].graphs[0]):
        return stack, stack_calls
    return spec, calls


def _is_stack_meant(trials: Trials, flat: Spec, stack: Spec, graph: Graph) -> bool:
    """Whether ``[B, N, F]`` is the likelier input, for a model that also runs on ``[N, F]``."""

    def is_equivariant(spec: Spec) -> bool:
        return trials.agree(spec, [graph], [cyclically_renumbered(spec, graph)])

    def mixes_graphs(spec: Spec) -> bool:
        first, mate = (trials.graph(spec, SIZES[0], variant) for variant in (0, 1))
        return not trials.agree(spec, [first], [first, mate])

    if stack.batching is Batching.NONE or not is_equivariant(stack):
        return False
    if not flat.has_edges:
        # Code for sets: the batch axis is meant if only that keeps two sets apart.
        return mixes_graphs(flat) and not mixes_graphs(stack)
    # A pooling over axis 1 is over the nodes of [B, N, F], but over the features of [N, F].
    pools_features = all(f.rows == Level.NODE and not f.row_shape for f in flat.outputs.values())
    pools_nodes = all(field.rows == Level.GRAPH for field in stack.outputs.values())
    return (pools_features and pools_nodes) or not is_equivariant(flat)
