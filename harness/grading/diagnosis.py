"""Names a mistake, where wrong answers are those of a known one or show a known symptom."""

from collections.abc import Iterator, Mapping

from gnncheck.grading.attempt import Attempt
from gnncheck.grading.cases import Case
from gnncheck.grading.key import Model, agree
from gnncheck.grading.structures import LARGE_FEATURES, RENAMED
from gnncheck.reference.graphs.graph import Graph

#: What each symptom suggests. A task's `hints` may reword any of them.
HINTS = {
    "deterministic": "two calls in eval mode differ, as when dropout is left on: "
    "pass training=self.training",
    "stateless": "something from an earlier call is kept, such as a cached adjacency matrix",
    "inputs_unchanged": "an argument is changed in place",
    "permutation": "the result depends on how the nodes are numbered",
    "edge_order": "the result depends on the order of the edges, "
    "as when `out[dst] += ...` drops repeated indices",
    "overflow": "it overflows on large features",
    "degree_zero": "it gives NaN or infinity at nodes of degree zero",
    "trailing_node": "a trailing isolated node is lost, as when the number of nodes is read "
    "from edge_index and not from x",
    "one_node": "it fails on a single node, as when squeeze() drops the axis of the nodes",
    "no_edges": "it fails on a graph without edges",
    "node_names": "it takes the nodes to be numbered from 0, and a graph may name them otherwise",
    "heads": "it has several heads, which are joined, summed or averaged, where one is meant",
}
#: Joins the messages of two mistakes that are made at once.
AND = "\n"
_MAX_NAMED = 3
#: Whole-number answers often agree by chance, so they must follow a mistake this closely.
_DISCRETE_OVERLAP = 0.75


def diagnose(attempt: Attempt, laws: Mapping[str, bool]) -> list[str]:
    hints = {**HINTS, **attempt.key.task.hints}
    if attempt.several_heads:
        return [hints["heads"]]
    named, unexplained = _known_mistakes(attempt) if attempt.repeats else ([], attempt.wrong)
    symptoms = [law for law, held in laws.items() if not held and law in HINTS]
    if named or not laws["any_graph"]:  # That is why these laws broke.
        symptoms = [law for law in symptoms if law not in ("permutation", "edge_order")]
    elif "permutation" in symptoms and not attempt.key.signature.takes("edge_index"):
        symptoms = [law for law in symptoms if law != "edge_order"]
    symptoms += _symptoms(attempt, unexplained)
    return [*dict.fromkeys(named), *(hints[symptom] for symptom in symptoms)]


def _known_mistakes(attempt: Attempt) -> tuple[list[str], list[Case]]:
    answers, left = attempt.answers, attempt.wrong
    named: list[str] = []
    while len(named) < _MAX_NAMED:
        usable = [case for case in left if not answers[case].error and answers[case].finite]
        if not usable:
            break
        samples = usable[:: max(len(usable) // 3, 1)]
        ranked = []
        for place, (_, mistake) in enumerate(attempt.key.mistakes):
            fits = any(agree(mistake(case), answers[case]) for case in samples)
            if fits and (misses := _misses(attempt, mistake)) is not None:
                ranked.append((misses, place))
                if not misses:
                    break
        if not ranked:
            break
        why, mistake = attempt.key.mistakes[min(ranked)[1]]
        named += why.split(AND)
        left = [case for case in left if not agree(mistake(case), answers[case])]
    return named, left


def _misses(attempt: Attempt, mistake: Model) -> int | None:
    """On how many cases the work differs from a mistake, or None if too little speaks for it."""
    expected = attempt.key.expected
    cases = [case for case, answer in attempt.answers.items() if not answer.error and answer.finite]
    follows = {case for case in cases if agree(mistake(case), attempt.answers[case])}
    telling = {c for c in cases if not mistake(c).error and not agree(expected(c), mistake(c))}
    hits, misses = len(follows & telling), len(cases) - len(follows)
    if any(array.dtype.kind == "f" for array in expected(cases[0]).arrays):
        return misses if 2 * hits >= len(telling) else None
    return misses if hits >= _DISCRETE_OVERLAP * (hits + misses) else None


def _symptoms(attempt: Attempt, wrong: list[Case]) -> Iterator[str]:
    answers, expected = attempt.answers, attempt.key.expected
    ordinary = [case for case in wrong if case.group != LARGE_FEATURES]
    infinite = [case for case in ordinary if not answers[case].finite]
    misshapen = [case for case in ordinary if answers[case].shapes != expected(case).shapes]
    huge = [answers[case] for case in wrong if case.group == LARGE_FEATURES]
    if any(not answer.finite or "Overflow" in (answer.error or "") for answer in huge):
        if _all_have_degree_zero(infinite):
            yield "overflow"
    elif huge and not ordinary:
        yield "overflow"
    if wrong and all(case.group == RENAMED for case in wrong):
        yield "node_names"
    if attempt.key.signature.has_edges and attempt.key.signature.takes("x"):
        if infinite and _all_have_degree_zero(infinite):
            yield "degree_zero"
        graphs = [Graph.join(case.graphs) for case in misshapen]
        if graphs and all(graph.num_nodes == 1 for graph in graphs):
            yield "one_node"
        elif graphs and not any(graph.num_edges for graph in graphs):
            yield "no_edges"
        elif graphs and not any(graph.degrees()[-1] for graph in graphs):
            yield "trailing_node"


def _all_have_degree_zero(cases: list[Case]) -> bool:
    return not any(Graph.join(case.graphs).degrees().all() for case in cases)
