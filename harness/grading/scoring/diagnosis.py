"""Names the mistake behind a student's wrong answers.

A *known mistake* is a wrong definition with a message, and its *sheet* gives its answer to a case.
Work *follows* the mistake on the cases where their answers agree, and *misses* it on the others. A
*symptom* is a broken law, or something that the wrong cases have in common.

An ``Attempt`` holds one student's answers to one task, and that task's *key*: its solution and its
known mistakes.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import AnswerSheet, Mistake
from gnncheck.grading.key.structures import LARGE_FEATURES, RENAMED
from gnncheck.grading.matching.matcher import Fit
from gnncheck.grading.running.answers import Answer, agree
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.reference.graphs.graph import Graph

#: What each symptom suggests. A task's `hints` may reword any of them.
HINTS = {
    "deterministic": "two calls in eval mode differ, as when dropout is left on: "
    "F.dropout needs training=self.training, and an nn.Dropout must be made in __init__",
    "stateless": "something from an earlier call is kept, such as a cached adjacency matrix",
    "inputs_unchanged": "an argument is changed in place",
    "permutation": "the result depends on how the nodes are numbered",
    "edge_order": "the result depends on the order of the edges, "
    "as when `out[dst] += ...` drops repeated indices",
    "neighbour_order": "the result depends on the order in which neighbours are listed",
    "overflow": "it overflows on large features",
    "large_features": "it is wrong only on large features, as after a clamp, or a constant that "
    "stands for minus infinity",
    "degree_zero": "it gives NaN or infinity at nodes of degree zero",
    "trailing_node": "a trailing isolated node is lost, as when the number of nodes is read "
    "from edge_index and not from x",
    "one_node": "it fails on a single node, as when squeeze() drops the axis of the nodes",
    "no_edges": "it fails on a graph without edges",
    "node_names": "it takes the nodes to be numbered from 0, and a graph may name them otherwise",
    "heads": "it has several heads, which are joined, summed or averaged, where one is meant",
}
#: No further mistake is looked for once the diagnosis has this many messages.
_MAX_NAMED = 3
#: Answers in floats hardly agree by chance. So it is enough that they follow a mistake on this
#: share of the cases where the mistake gives a wrong result.
_FLOAT_OVERLAP = 0.5
#: Whole-number answers often agree by chance, so they must follow a mistake this closely.
_DISCRETE_OVERLAP = 0.75


@dataclass
class Diagnosis:
    """What is known about wrong work.

    Attributes:
        is_known: whether it makes a known mistake.
        teachers_mark: the teacher's mark for that mistake, if nothing else is wrong with its
            answers.
    """

    messages: list[str] = field(default_factory=list)
    is_known: bool = False
    teachers_mark: float | None = None


class _Likeness(NamedTuple):
    """A known mistake that the work follows, except on ``misses`` cases."""

    mistake: Mistake
    sheet: AnswerSheet
    misses: int


def diagnose(attempt: Attempt, laws: Mapping[str, bool]) -> Diagnosis:
    """The known mistakes that the answers follow, and the symptoms that they show.

    ``laws`` says whether each law held, by its name.
    """
    hints = {**HINTS, **attempt.key.task.hints}
    if Fit.SEVERAL_HEADS in attempt.fits:
        return Diagnosis([hints["heads"]], is_known=True)
    if attempt.is_random:
        diagnosis, unexplained = Diagnosis(), attempt.wrong
    else:
        diagnosis, unexplained = _known_mistakes(attempt)

    # A broken law is a symptom if there is a hint under its name.
    symptoms = [name for name, held in laws.items() if not held and name in HINTS]
    # The law any_graph says that the work runs on every graph.
    if diagnosis.is_known or not laws["any_graph"]:
        # The known mistake or the crash already explains a broken symmetry.
        symptoms = [name for name in symptoms if name not in ("permutation", "edge_order")]
    elif "permutation" in symptoms and not attempt.key.signature.takes("edge_index"):
        # In a networkx graph, the order of the edges is one more way to number things.
        symptoms = [name for name in symptoms if name != "edge_order"]
    if not attempt.key.signature.takes("edge_index"):
        symptoms = ["neighbour_order" if name == "edge_order" else name for name in symptoms]
    symptoms += _symptoms(attempt, unexplained)
    diagnosis.messages += _objections(attempt)
    diagnosis.messages += [hints[symptom] for symptom in symptoms]
    return diagnosis


def _objections(attempt: Attempt) -> list[str]:
    """The messages of the assertions that fail in the teacher's `compare`, the commonest first."""
    key, answers = attempt.key, attempt.answers
    if key.solution.compare is None:
        return []
    results = [case for case in attempt.wrong if not answers[case].error]
    messages = Counter(filter(None, (key.objection(case, answers[case]) for case in results)))
    return [message for message, _ in messages.most_common(_MAX_NAMED)]


def _known_mistakes(attempt: Attempt) -> tuple[Diagnosis, list[TaskCase]]:
    """The known mistakes that the work follows, and the wrong cases that none of them explains."""
    diagnosis = Diagnosis()
    unexplained = attempt.wrong
    while len(diagnosis.messages) < _MAX_NAMED:
        likeness = _closest_mistake(attempt, unexplained)
        if likeness is None:
            break
        sheet = likeness.sheet
        unexplained = [
            case for case in unexplained if not agree(sheet(case), attempt.answers[case])
        ]
        # An error or NaN never counts as agreeing. But a case on which the mistake also gives one
        # does not speak against the mistake.
        fails_alike = not any(sheet(case).is_finite_result for case in unexplained)
        is_first_found = not diagnosis.is_known
        if is_first_found and likeness.misses == 0 and fails_alike:
            diagnosis.teachers_mark = likeness.mistake.points
        diagnosis.messages += likeness.mistake.why.split("\n")
        diagnosis.is_known = True
    return diagnosis, unexplained


def _closest_mistake(attempt: Attempt, wrong: list[TaskCase]) -> _Likeness | None:
    """Of the mistakes that explain some of these cases, the one with the fewest misses."""
    usable = [case for case in wrong if attempt.answers[case].is_finite_result]
    if not usable:
        return None
    # There are many mistakes, so each is first tried on about three cases.
    samples = usable[:: max(len(usable) // 3, 1)]
    likenesses = []
    for mistake, sheet in attempt.key.mistakes:
        if not any(agree(sheet(case), attempt.answers[case]) for case in samples):
            continue
        misses = _misses(attempt, sheet)
        if misses is not None:
            likenesses.append(_Likeness(mistake, sheet, misses))
        if misses == 0:
            break
    return min(likenesses, key=lambda each: each.misses, default=None)


def _misses(attempt: Attempt, mistake: AnswerSheet) -> int | None:
    """On how many cases the work differs from a mistake, or None if too little speaks for it."""
    expected = attempt.key.expected
    cases = [case for case, answer in attempt.answers.items() if answer.is_finite_result]
    followed = {case for case in cases if agree(mistake(case), attempt.answers[case])}
    # A case speaks for the mistake only if that gives a wrong result there.
    without_error = [case for case in cases if not mistake(case).error]
    telling = {case for case in without_error if not agree(expected(case), mistake(case))}
    hits = len(followed & telling)
    misses = len(cases) - len(followed)

    if any(array.dtype.kind == "f" for array in expected(cases[0]).arrays):
        is_likely = hits >= _FLOAT_OVERLAP * len(telling)
    else:
        is_likely = hits >= _DISCRETE_OVERLAP * (hits + misses)
    return misses if is_likely else None


def _symptoms(attempt: Attempt, wrong: list[TaskCase]) -> Iterator[str]:
    """What the wrong cases have in common, as keys of HINTS."""
    if attempt.key.task.has_written_cases:  # The teacher's own cases have no groups or graphs.
        return
    key, answers = attempt.key, attempt.answers
    large = [case for case in wrong if case.group == LARGE_FEATURES]
    ordinary = [case for case in wrong if case.group != LARGE_FEATURES]
    not_finite = [_graph_of(case) for case in ordinary if not answers[case].finite]
    # This is True too if all the ordinary answers are finite.
    only_at_degree_zero = all(_has_node_of_degree_zero(graph) for graph in not_finite)

    if any(_overflows(answers[case]) for case in large):
        # Work that gives NaN even on an ordinary graph has another fault than overflow.
        if only_at_degree_zero:
            yield "overflow"
    elif large and not ordinary:
        yield "large_features"
    if wrong and all(case.group == RENAMED for case in wrong):
        yield "node_names"
    if not (key.signature.has_edges and key.signature.takes("x")):
        return

    if not_finite and only_at_degree_zero:
        yield "degree_zero"
    misshapen = [case for case in ordinary if answers[case].shapes != key.expected(case).shapes]
    graphs = [_graph_of(case) for case in misshapen]
    if not graphs:
        return
    if all(graph.num_nodes == 1 for graph in graphs):
        yield "one_node"
    elif all(graph.num_edges == 0 for graph in graphs):
        yield "no_edges"
    elif all(graph.degrees()[-1] == 0 for graph in graphs):
        yield "trailing_node"


def _has_node_of_degree_zero(graph: Graph) -> bool:
    return not graph.degrees().all()


def _overflows(answer: Answer) -> bool:
    return not answer.finite or "Overflow" in (answer.error or "")


def _graph_of(case: TaskCase) -> Graph:
    return Graph.join(case.graphs)
