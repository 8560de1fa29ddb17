"""The laws that compare a model with a second one.

``same`` asks whether two models are one function, with the weights that they have. ``equivalent``
asks whether they are one formula: it runs the same search, once the weights have been matched.

The second model is ``model.other()``. For ``equivalent`` it is called the *reference*. A *paired*
setup gives the two the weights under which they are compared. ``traits.matching`` says which:

- OWN: each keeps its own weights.
- MAPPED: the first model's weights are computed from the second's.
- REFUTED: the search for such a map found weights under which the two models differ, whichever
  weight of the one is taken to stand for whichever weight of the other. So no map can exist.

An output is *sound* if its call ran and gave only finite numbers. Each law has *parts*: more
searches under the same name, which compare batches, gradients, dropout and so on.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gnncheck.generators.spec.spec import Batching
from gnncheck.properties.engine.assertions import DropoutAgrees, GradientsAgree
from gnncheck.properties.engine.difference import worst_place
from gnncheck.properties.engine.failure import Failure
from gnncheck.properties.engine.findings import (
    HOLDS,
    VACUOUS,
    Comparison,
    Finding,
    Observation,
    attempt,
    is_sound,
)
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Matching, Model
from gnncheck.properties.engine.outputs import Output
from gnncheck.properties.engine.sharing import cannot_batch, fits_one_call
from gnncheck.properties.engine.tolerance import ROUGHLY, Tolerance, Verdict, magnitude
from gnncheck.reference.graphs.graph import Graph

Check = Callable[[Model, Sequence[Graph]], list[Finding]]

_SIZES = (6, 7, 8, 9, 10, 12)
#: A gradient is a longer sum than an output, so it is allowed this many times more rounding.
_GRADIENT_SLACK = 30
#: For a comparison under the weights that refuted a matching.
_REFUTING_TOLERANCE = Tolerance(1e-3, least_scale=1e-6)
_UNMATCHED = Observation(Verdict.UNSURE, "the weights could not be matched, yet these agreed")


# Comparing outputs.


def _outputs(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Compare the two models' outputs. The second gets each graph alone if it batches otherwise."""
    mine = attempt(lambda: model(graphs), len(graphs))
    if _takes_the_same_batches(model):
        theirs = attempt(lambda: model.other()(graphs), len(graphs))
    else:
        theirs = [attempt(partial(model.other(), [graph]))[0] for graph in graphs]
    findings: list[Finding] = []
    for first, second in zip(mine, theirs, strict=True):
        # The judge decides nothing if the expected side raised or is not finite. Here a failure
        # of either model counts, so the sound output is the one that is expected.
        if not is_sound(first) and is_sound(second):
            findings.append(Comparison(second, first, is_reversed=True))
        else:
            findings.append(Comparison(first, second))
    return findings


def _takes_the_same_batches(model: Model) -> bool:
    """Whether the other model takes batches too, and is told as much about them."""
    other = model.other()
    return not cannot_batch(other) and other.spec.batching is model.spec.batching


def _formulas(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """As ``_outputs``, but a difference that is no fault of the formula becomes advice.

    A difference is advice if it is slight, if it shows only with an optional argument, or if the
    reference raises or is not finite.
    """
    findings = _outputs(model, graphs)
    if model.traits.matching is Matching.REFUTED:
        # No map between the weights was found, and these weights were chosen to show a difference.
        # So a case that agrees under them is no evidence that the formulas are the same.
        return [
            each if _is_clear_difference(each, _REFUTING_TOLERANCE) else _UNMATCHED
            for each in findings
        ]
    marked: list[Finding] = []
    for finding in findings:
        assert isinstance(finding, Comparison)
        # A paper's formula is often undefined on odd graphs, and libraries differ in their options.
        # `actual` is the reference's output, unless `_outputs` swapped the two sides.
        actual_is_reference = not finding.is_reversed
        reference_fails = actual_is_reference and not is_sound(finding.actual)
        is_slight = is_sound(finding.actual) and not _is_clear_difference(finding, ROUGHLY)
        if reference_fails or is_slight or model.setup.form:
            finding = finding._replace(advice=True)
        marked.append(finding)
    return marked


def _is_clear_difference(finding: Finding, tolerance: Tolerance) -> bool:
    """Whether both sides are sound, and differ by more than the tolerance.

    A smaller difference may come from a small constant, such as 1e-5 added to a degree.
    """
    assert isinstance(finding, Comparison)
    expected, actual = finding.expected, finding.actual
    if not (is_sound(expected) and is_sound(actual)):
        return False
    return not all(
        tolerance.agree(part.values, actual[path].values) for path, part in expected.items()
    )


def _where_both_run(check: Check, model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """The check's clear differences. The rest are vacuous, as outside the domain both may raise."""
    return [
        finding if _is_clear_difference(finding, ROUGHLY) else VACUOUS
        for finding in check(model, graphs)
    ]


# Comparing what training sees.


def _gradients(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Compare the two models' gradients, for the inputs and weights that they share."""
    can_share_noise = model.traits.matching is Matching.MAPPED and model.traits.can_perturb
    if can_share_noise and not model.setup.perturbation_seed:
        # Leave it to the cases with noise: a bias of zero puts a ReLU on its kink, where any slope
        # is right.
        return [VACUOUS]
    mine, theirs = model.gradients_of_both(graphs)
    if not mine or not (is_sound(mine) and is_sound(theirs)):
        return [VACUOUS]
    return [Comparison(mine, theirs, scale=_GRADIENT_SLACK * _largest(mine, theirs))]


def _largest(*outputs: Output) -> float:
    return max(magnitude(part.values) for output in outputs for part in output.values())


def _gradients_agree(failure: Failure) -> GradientsAgree:
    """What the reproduction asserts: that the gradient which differs most agrees."""
    assert isinstance(failure.finding, Comparison)
    path = worst_place(failure.finding, failure.model).path
    return GradientsAgree(path.removeprefix("the gradient of "))


def _dropout(model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """Compare the dropout rates, since two implementations draw different masks from one seed."""
    mine, theirs = model.dropout_rates(graphs), model.other().dropout_rates(graphs)
    if mine == theirs:
        return [HOLDS] * len(graphs)
    mode = "training" if model.setup.training or model.traits.training else "eval"
    message = (
        f"in {mode} mode the first has dropout of {mine or 0}, and the second of {theirs or 0}"
    )
    return [Observation(Verdict.BROKEN, message)] * len(graphs)


# The cases of the parts.


def _ordinary_graphs(
    model: Model, rng: np.random.Generator, given: Sequence[Graph]
) -> Iterator[list[Graph]]:
    """Ordinary graphs, with slight noise that makes their continuous features distinct.

    A maximum may send its gradient to either of two equal values. Only the *free* features get
    noise: those that may change alone, unlike the positions of atoms. Features of node pairs get
    none, since noise would make their matrix asymmetric.
    """
    schema = model.spec.schema
    for size in _SIZES * 2:
        graph = schema.ordinary_graph(size, rng)
        for feature in schema.free_features:
            if feature.source.continuous and feature.rows != "pair":
                values = feature.of(graph)
                graph = feature.put(graph, values * rng.uniform(0.99, 1, values.shape))
        yield [graph]


def _training_batches(
    model: Model, rng: np.random.Generator, given: Sequence[Graph]
) -> Iterator[list[Graph]]:
    """Batches, which a norm over graph outputs needs, or single graphs if a model takes none."""
    can_batch = not cannot_batch(model) and _takes_the_same_batches(model)
    for size in _SIZES:
        graphs = [model.spec.schema.ordinary_graph(size, rng) for _ in range(3)]
        yield graphs if can_batch and fits_one_call(model.spec, graphs) else graphs[:1]


def _just_outside(
    kind: str, model: Model, rng: np.random.Generator, given: Sequence[Graph]
) -> Iterator[list[Graph]]:
    """Graphs with one kind of edge that the domain leaves out, named as a field of ``Domain``."""
    spec = model.spec
    if getattr(spec.domain, kind) or not spec.has_free_edges or spec.node_types:
        return
    wider = replace(spec.domain, **{kind: True})  # type: ignore[arg-type]
    for size in (3, 4, 5, *_SIZES):
        yield [spec.schema.ordinary_graph(size, rng, edges_as_in=wider)]


# What each part needs. Each function gives the reason to skip the part, or None to run it.
# The report prints a part's reason after "not tried:", as in "not tried: comparing batches, ...".


def _needs_other(model: Model) -> str | None:
    if not model.traits.has_other:
        return "it compares two models: use gnncheck.same, or --same"
    return None


def _needs_reference(model: Model) -> str | None:
    if not model.traits.has_other:
        return "it compares two models: use gnncheck.equivalent, or --equivalent"
    if model.traits.matching is Matching.OWN:
        return "their weights were not matched: use gnncheck.equivalent, or --equivalent"
    return None


def _needs_batches(model: Model) -> str | None:
    if reason := cannot_batch(model):
        return f"comparing batches, since {reason}"
    # JOINED means that the model takes no batch vector, and sees a batch as one graph. If the other
    # model is JOINED too, both see the same. If not, the other gets each graph alone, and anything
    # that pools over a whole graph would differ through no fault.
    if model.spec.batching is Batching.JOINED and not _takes_the_same_batches(model):
        return "comparing batches, since the first is not told where each graph ends"
    return None


def _needs_gradients(model: Model) -> str | None:
    both = model.traits, model.other().traits
    if any(traits.is_compiled for traits in both):
        return "comparing gradients, since one of the two is compiled or exported"
    if not all(traits.has_gradients and not traits.backward_raises for traits in both):
        return "comparing gradients, since one of the two has none"
    return None


def _needs_training_mode(model: Model) -> str | None:
    both = model.traits, model.other().traits
    if any(each.is_compiled or each.cannot_train or "training" in each.unserved for each in both):
        return "comparing training mode, since one of the two has none"
    if model.traits.matching is not Matching.MAPPED:  # One may have its norms folded away.
        return "comparing training mode, since their weights could not be matched"
    return None


def _needs_repeatable_training(model: Model) -> str | None:
    if not (model.traits.trains_repeatably and model.other().traits.trains_repeatably):
        return "comparing outputs in training mode, which are random even without dropout"
    return None


# The laws.

_paired = partial(replace, paired=True)
_in_training = partial(replace, paired=True, training=True, dropout=False)


def _with_parts(law: Law, *, training_is_required: bool) -> Law:
    """The law with its parts. Each has the law's name, and a statement of its own.

    The parts in ``also`` must hold too, and those in ``further`` only give advice. ``cases`` is how
    many decisive cases make a pass, and ``attempts`` how many smaller ones shrinking may try.
    """
    part = partial(replace, law, thorough=False, cases=5)
    batches = part(
        statement="Two models agree on a batch of graphs.",
        cause="a norm or a pooling that is not given the batch vector",
        draws=Draws.BATCH,
        needs=(_needs_batches,),
    )
    gradients = part(
        statement="Two models have the same gradients.",
        check=_gradients,
        cause="detach(), .data or no_grad() in one of them, or a hand-written backward",
        own_cases=_ordinary_graphs,
        needs=(_needs_gradients,),
        attempts=0,  # Shrinking would make features equal again.
        reproduction=_gradients_agree,
    )
    dropout = part(
        statement="Two models have the same dropout.",
        check=_dropout,
        cause="another rate, or F.dropout without training=self.training",
        own_cases=_training_batches,
        cases=1,
        attempts=30,
        repeatable=False,
        reproduction=lambda failure: DropoutAgrees(),
    )
    in_training = (
        replace(dropout, mode=_in_training, needs=(_needs_training_mode,)),
        part(
            statement="Two models agree in training mode, without their dropout.",
            cause="a norm with other settings, or a slip under `if self.training`",
            own_cases=_training_batches,
            mode=_in_training,
            needs=(_needs_training_mode, _needs_repeatable_training),
            attempts=40,
        ),
    )
    outside = [
        part(
            statement=f"Two models agree on graphs with {words}, which the domain leaves out.",
            check=partial(_labelled, f"with {words}", partial(_where_both_run, _outputs)),
            own_cases=partial(_just_outside, kind),
            cases=1,
        )
        for kind, words in (
            ("directed", "one-way edges"),
            ("self_loops", "self-loops"),
            ("parallel_edges", "repeated edges"),
        )
    ]
    of_training = (gradients, *in_training)
    if training_is_required:
        return replace(law, also=(batches, dropout, *of_training), further=tuple(outside))
    return replace(law, also=(batches, dropout), further=(*of_training, *outside))


def _labelled(words: str, check: Check, model: Model, graphs: Sequence[Graph]) -> list[Finding]:
    """The check's findings, with ``words`` for the report attached to each comparison."""
    return [
        each._replace(change=lambda: words) if isinstance(each, Comparison) else each
        for each in check(model, graphs)
    ]


SAME = _with_parts(
    Law(
        name="same",
        statement="Two models agree.",
        check=_outputs,
        cause="other weights, or another convention for self-loops, direction or normalisation",
        labels=("first", "second"),
        mode=_paired,
        needs=(_needs_other,),
        default=False,
        # The report names a layer in each of the two models, which is found outside this law.
        culprit=None,
    ),
    training_is_required=True,
)
# A formula says nothing of how it is trained, so there a difference is advice.
EQUIVALENT = _with_parts(
    Law(
        name="equivalent",
        statement="Two models are one formula, whatever their weights.",
        check=_formulas,
        cause="another convention for self-loops, direction, normalisation or activation",
        labels=("model", "reference"),
        mode=_paired,
        needs=(_needs_reference,),
        default=False,
        culprit=None,
    ),
    training_is_required=False,
)
