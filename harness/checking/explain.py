"""Turns graphs that break a law into a counterexample that a person can act on.

To the graphs it adds what went wrong, the *culprit* (the submodule and the line at fault), and
the *reproduction* (a script that shows the failure without gnncheck).
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from gnncheck.checking.describing import describe_finding
from gnncheck.checking.failure import TorchFailure
from gnncheck.checking.ties import needed_ties
from gnncheck.checking.two_models import with_parting
from gnncheck.generators.spec.spec import Batching
from gnncheck.properties.engine.assertions import Assertion
from gnncheck.properties.engine.clock import OutOfTime
from gnncheck.properties.engine.difference import differing_nodes
from gnncheck.properties.engine.failure import Culprit
from gnncheck.properties.engine.findings import Comparison, Finding
from gnncheck.properties.engine.judge import Case, Judge, JudgedFinding
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Matching
from gnncheck.properties.engine.tolerance import PERSISTENCE, VISIBLE_GAP, Tolerance, Verdict
from gnncheck.reference.graphs.graph import Graph
from gnncheck.reports.counterexample import Counterexample
from gnncheck.reports.wording import describe_graph
from gnncheck.reproduction.errors import NoReproduction
from gnncheck.reproduction.writer import GivenModels, write_reproduction
from gnncheck.structure import Structure, structure_of
from gnncheck.torch_models.calculators import extras_in
from gnncheck.torch_models.torch_model import TorchModel

#: The longest that the description of a law's change to the input may be.
_CHANGE_LENGTH = 160


def explain(original: TorchModel, law: Law, case: Case, given: GivenModels) -> Counterexample:
    """All that a report says of a failure. A part that cannot be worked out becomes a note.

    ``given`` has the user's own models, and the code with which a reproduction builds them.
    """
    model = original.copy(case.setup)
    found = Counterexample(
        law=law.name,
        graphs=case.graphs,
        described=[describe_graph(graph, model.spec) for graph in case.graphs],
        structures=_structures(model, case.graphs),
        node_types=model.spec.node_types,
        weights=case.setup.perturbation_seed,  # The seed of the noise on the weights, or 0.
        form=case.setup.form,
    )
    judge = Judge(original)
    judged_findings = judge.judge_case(law, case, reruns=0)
    place = _index_of_the_worst(judged_findings)
    if place is None:
        message = "the failure comes and goes, with randomness that no seed reaches"
        return replace(found, message=message)

    finding = judged_findings[place].finding
    failure = TorchFailure(model, law, case.graphs, finding, place)
    notes = _notes(model, law, case)

    culprit = Culprit()
    try:
        culprit = failure.culprit()
    except OutOfTime:
        notes.append("the budget ran out before the fault was placed")
    except Exception as error:
        notes.append(f"the fault could not be placed: {error!r}")

    script = ""
    try:
        script = _reproduction(failure, judged_findings[place].gap, judge, given)
    except NoReproduction as reason:
        notes.append(f"no reproduction is shown, since {reason}")
    except OutOfTime:
        notes.append("the budget ran out before a reproduction was written")
    except Exception as error:
        notes.append(f"no reproduction could be written: {error!r}")

    of_graph = f" of graph {place}" if len(case.graphs) > 1 else ""
    message, sides = describe_finding(finding, law, model, of_graph)
    with suppress(OutOfTime):
        # Some faults need equal values, which gives words such as "only with tied values in x".
        if condition := needed_ties(judge, law, case, finding):
            message = f"{condition}: {message}"
    rounding = Tolerance.of_floats(model.epsilon).rounding
    found = replace(
        found,
        change=finding.change()[:_CHANGE_LENGTH] if isinstance(finding, Comparison) else "",
        message=message,
        sides=sides,
        curve=None if isinstance(finding, Comparison) else finding.curve,
        marked=[_wrong_nodes(judged, rounding) for judged in judged_findings],
        notes=[*notes, *_causes_outside(model, case, finding, culprit.name)],
        culprit=culprit.name,
        source=culprit.source,
        reproduction=script,
    )
    if case.setup.paired:  # Two models are compared, so add the line in each where they diverge.
        try:
            found = with_parting(found, model)
        except OutOfTime:
            found = replace(found, notes=[*found.notes, "the budget ran out before it was placed"])
        except Exception as error:
            found = replace(found, notes=[*found.notes, f"it could not be placed: {error!r}"])
    return found


def _reproduction(failure: TorchFailure, gap: float, judge: Judge, given: GivenModels) -> str:
    """The script that shows the failure.

    It runs in the model's own dtype if the fault is large enough to show there, and otherwise in
    the dtype in which the failure was found.
    """
    assertion_for = failure.law.reproduction
    if assertion_for is None:
        return ""

    plain = _in_own_dtype(failure, gap, judge) if gap > VISIBLE_GAP else None
    if plain is not None:
        asserted = assertion_for(plain)
        needs_float64 = isinstance(asserted, Assertion) and asserted.needs_float64
        if asserted is not None and not needs_float64:
            with suppress(NoReproduction):
                return write_reproduction(plain.assertion_writer(), asserted, given)

    asserted = assertion_for(failure)
    if asserted is None:
        raise NoReproduction("the law cannot put this failure as a script")
    return write_reproduction(failure.assertion_writer(), asserted, given)


def _in_own_dtype(failure: TorchFailure, gap: float, judge: Judge) -> TorchFailure | None:
    """The same failure in the model's own dtype, if it was found in float64 and shows in both."""
    setup = failure.torch_model.setup
    if not setup.precise:
        return None
    plain = replace(setup, precise=False)
    case = Case(failure.graphs, plain)
    judged = judge.judge_case(failure.law, case, reruns=0)[failure.place]
    # The two dtypes round differently, so a gap that is alike in both needs no reruns.
    if not math.isclose(judged.gap, gap, rel_tol=1 / PERSISTENCE):
        judged = judge.judge_case(failure.law, case)[failure.place]
    if judged.verdict is not Verdict.BROKEN:
        return None
    return replace(failure, torch_model=failure.torch_model.copy(plain))


def _index_of_the_worst(judged_findings: list[JudgedFinding]) -> int | None:
    """The index of the graph that breaks the law most."""
    broken = [
        place for place, judged in enumerate(judged_findings) if judged.verdict is Verdict.BROKEN
    ]
    return max(broken, key=lambda place: judged_findings[place].gap, default=None)


def _wrong_nodes(judged: JudgedFinding, allowed: float) -> list[int]:
    """The nodes to mark: those that the finding names, or those whose gap is above ``allowed``."""
    finding = judged.finding
    if not isinstance(finding, Comparison):
        return list(finding.nodes)
    if isinstance(finding.expected, Exception) or isinstance(finding.actual, Exception):
        return []
    return differing_nodes(finding.expected, finding.actual, allowed)


def _notes(model: TorchModel, law: Law, case: Case) -> list[str]:
    """What is unusual about the way in which the model was called."""
    notes = []
    schema = model.spec.schema
    if case.setup.form:
        notes.append(f"it was called {case.setup.form}")
    scale = max((schema.unusual_scale(graph) or 0 for graph in case.graphs), default=0)
    if scale:
        user_gave_graphs = bool(schema.examples)
        usual = "your data's" if user_gave_graphs else "the ordinary"
        notes.append(f"it needs features as large as {scale:.3g}, far outside {usual} range")
    if model.traits.training and len(case.graphs) > 1:
        notes.append("in training mode, batch normalisation mixes graphs by design")
    if law.draws is Draws.BATCH and model.spec.batching is Batching.JOINED:
        # The model takes no batch vector, so a batch reached it as one disconnected graph. A domain
        # of connected graphs rules such calls out.
        notes.append("it got them as one graph: if you never batch it, set domain connected")
    # `equivalent` may have set every weight itself, to prove that two models are different
    # formulas. It would then be wrong to say that noise was added to the given weights.
    has_chosen_weights = model.traits.matching is Matching.REFUTED
    if case.setup.perturbation_seed and not has_chosen_weights:
        notes.append("the given weights hide it, so noise was added to them")
    return notes


def _causes_outside(
    model: TorchModel, case: Case, finding: Finding, culprit: str | None
) -> list[str]:
    """A note if the cause may lie outside the model: in an option, or in an undeclared limit."""
    if isinstance(finding, Comparison):
        options = [f"{name}=" for name in ("transform", "call") if getattr(model.caller, name)]
        if options and not culprit:
            return [f"the fault may be in {' or '.join(options)}"]
        return []

    # The probes are the batches of graphs on which the model is known to run.
    sizes_that_ran = {graphs[0].num_nodes for graphs in model.binding.probes}
    # Only a model of one fixed graph has `variations`: the ways in which that graph may be varied.
    is_made_for_one_graph = model.spec.schema.variations is not None
    if finding.error is not None and len(sizes_that_ran) == 1 and not is_made_for_one_graph:
        [n] = sizes_that_ran
        return [f"if it is built for one size, declare the domain min_nodes={n}, max_nodes={n}"]

    users_graphs = model.spec.schema.samples  # Those of the user's examples that the check tries.
    never_isolated = bool(users_graphs) and not any(map(_has_isolated_node, users_graphs))
    if never_isolated and finding.nodes and _has_isolated_node(case.graphs[0]):
        return ["your graphs have no isolated node: if none can, declare the domain min_degree=1"]
    return []


def _has_isolated_node(graph: Graph) -> bool:
    return bool((graph.degrees() == 0).any())


def _structures(model: TorchModel, graphs: Sequence[Graph]) -> list[Structure]:
    """The points and the cell of each graph that has positions."""
    # An ASE calculator may be given *extras* with a structure, such as charges. Only the user's
    # model knows which, and any other kind of model has none.
    users_model = model.binding.template.model
    found = (structure_of(graph, model.spec, *extras_in(graph, users_model)) for graph in graphs)
    return [structure for structure in found if structure is not None]
