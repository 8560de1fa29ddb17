"""Names a mistake, where wrong answers are those of a known one or show a known symptom."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import AnswerSheet
from gnncheck.grading.key.structures import LARGE_FEATURES, RENAMED
from gnncheck.grading.running.answers import Answer, agree
from gnncheck.grading.scoring.attempt import Attempt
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
_QUOTED = 400
_SEVERAL = 6
#: Whole-number answers often agree by chance, so they must follow a mistake this closely.
_DISCRETE_OVERLAP = 0.75


@dataclass
class Diagnosis:
    """What is known about wrong work.

    Attributes:
        is_known: whether it makes a known mistake.
        set_mark: the teacher's mark for that mistake, if nothing else is wrong with its answers.
    """

    messages: list[str]
    is_known: bool = False
    set_mark: float | None = None


def diagnose(attempt: Attempt, laws: Mapping[str, bool]) -> Diagnosis:
    """The known mistakes that the answers follow, and the symptoms that they show."""
    hints = {**HINTS, **attempt.key.task.hints}
    if attempt.several_heads:
        return Diagnosis([hints["heads"]], is_known=True)
    diagnosis, unexplained = Diagnosis([]), attempt.wrong
    if attempt.repeats or attempt.needs_dropout_off:
        diagnosis, unexplained = _known_mistakes(attempt)
    symptoms = [law for law, held in laws.items() if not held and law in HINTS]
    if diagnosis.is_known or not laws["any_graph"]:  # That is why these laws broke.
        symptoms = [law for law in symptoms if law not in ("permutation", "edge_order")]
    elif "permutation" in symptoms and not attempt.key.signature.takes("edge_index"):
        symptoms = [law for law in symptoms if law != "edge_order"]
    symptoms += _symptoms(attempt, unexplained)
    diagnosis.messages += [hints[symptom] for symptom in symptoms]
    return diagnosis


def _known_mistakes(attempt: Attempt) -> tuple[Diagnosis, list[TaskCase]]:
    answers, left = attempt.answers, attempt.wrong
    diagnosis = Diagnosis([])
    while len(diagnosis.messages) < _MAX_NAMED:
        usable = [case for case in left if not answers[case].error and answers[case].finite]
        if not usable:
            break
        samples = usable[:: max(len(usable) // 3, 1)]
        ranked = []
        for place, (_, sheet) in enumerate(attempt.key.mistakes):
            fits = any(agree(sheet(case), answers[case]) for case in samples)
            if fits and (misses := _misses(attempt, sheet)) is not None:
                ranked.append((misses, place))
                if not misses:
                    break
        if not ranked:
            break
        misses, place = min(ranked)
        mistake, sheet = attempt.key.mistakes[place]
        left = [case for case in left if not agree(sheet(case), answers[case])]
        fails_alike = all(sheet(case).error or not sheet(case).finite for case in left)
        if not diagnosis.is_known and not misses and fails_alike:
            diagnosis.set_mark = mistake.points
        diagnosis.messages += mistake.why.split(AND)
        diagnosis.is_known = True
    return diagnosis, left


def _misses(attempt: Attempt, mistake: AnswerSheet) -> int | None:
    """On how many cases the work differs from a mistake, or None if too little speaks for it."""
    expected = attempt.key.expected
    cases = [case for case, answer in attempt.answers.items() if not answer.error and answer.finite]
    follows = {case for case in cases if agree(mistake(case), attempt.answers[case])}
    telling = {c for c in cases if not mistake(c).error and not agree(expected(c), mistake(c))}
    hits, misses = len(follows & telling), len(cases) - len(follows)
    if any(array.dtype.kind == "f" for array in expected(cases[0]).arrays):
        return misses if 2 * hits >= len(telling) else None
    return misses if hits >= _DISCRETE_OVERLAP * (hits + misses) else None


def _symptoms(attempt: Attempt, wrong: list[TaskCase]) -> Iterator[str]:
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


def _all_have_degree_zero(cases: list[TaskCase]) -> bool:
    return not any(Graph.join(case.graphs).degrees().all() for case in cases)


def type_fault(attempt: Attempt) -> tuple[str, bool] | None:
    """How the dtype of a right result is wrong, and whether that surely matters."""
    if attempt.key.solution.compare is not None:
        return None
    wrong = set(attempt.wrong)
    for case, answer in attempt.answers.items():
        expected = attempt.key.expected(case)
        if (
            case in wrong
            or not agree(expected, answer)
            or not any(array.size for array in expected.arrays)
        ):
            continue
        for wanted, got in zip(expected.tensor_kinds, answer.tensor_kinds, strict=False):
            if wanted == "i" and got == "f":
                is_edge_list = all(
                    [shape[0] for shape in each.shapes if len(shape) == 2] == [2]
                    for each in map(attempt.key.expected, attempt.answers)
                )
                return "the result holds floats, which cannot index: use torch.long", is_edge_list
            if wanted == "b" and got != "b":
                return "the result holds numbers, which cannot mask: use torch.bool", False
    return None


def summary(attempt: Attempt, informative: bool, lawful: bool) -> str:
    """What is wrong with the answers, and where, in a sentence or two."""
    answers, wrong, expected = attempt.answers, attempt.wrong, attempt.key.expected
    errors = [error[:_QUOTED] for case in wrong if (error := answers[case].error)]
    misshapen = [case for case in wrong if not answers[case].has_form_of(expected(case))]
    if attempt.key.solution.compare is not None:
        misshapen = []
    if len(errors) == len(answers):
        return f"No marks: it fails on every case. One error: {errors[0]}."
    if not informative:
        if not attempt.varies:
            return "No marks: it gives the same result whatever the input is."
        if len(misshapen) > len(errors):
            return "No marks: its result has the wrong shape."
        return "No marks: it fails on ordinary cases, or ignores part of the input."
    if not wrong:
        but = "" if lawful else ", but breaks a law"
        return f"It agrees with the solution on every case{but}."
    what = "gives wrong values"
    if len(errors) == len(wrong):
        what = "fails"
    elif len(misshapen) == len(wrong):
        what = "gives a result of the wrong shape or with other keys"
    elif keys := _wrong_keys(attempt):
        what += f" under {' and '.join(keys)}"
    sentence = f"It {what} on {len(wrong)} of {len(answers)} cases{_where(attempt)}."
    return f"{sentence} One error: {errors[0]}." if errors else sentence


def _wrong_keys(attempt: Attempt) -> list[str]:
    """The keys under which a dict of named results is wrong."""
    keys: dict[str, None] = {}
    for case in attempt.wrong:
        wanted, got = attempt.key.expected(case).value, attempt.answers[case].value
        if isinstance(wanted, dict) and isinstance(got, dict):
            for key in wanted:
                if isinstance(key, str) and not agree(*map(Answer.of, (wanted[key], got.get(key)))):
                    keys[repr(key)] = None
    return list(keys)[:_MAX_NAMED]


def _only_with(attempt: Attempt) -> str | None:
    """A choice for the constructor that all wrong cases have, too many for chance."""
    setups, wrong = attempt.key.cases.setups, set(attempt.wrong)
    for name, values in attempt.key.task.choices.items():
        if name in setups[0] and len(values) > 1:
            blamed = {repr(setups[case.setup][name]) for case in wrong}
            if len(blamed) == 1 and len(wrong) > _SEVERAL:
                return f"{name}={blamed.pop()}"
    return None


def _where(attempt: Attempt) -> str:
    if only := _only_with(attempt):
        return f", all with {only}"
    if attempt.key.task.cases is not None:
        return ""
    lost = dict.fromkeys(case.share for case in attempt.wrong)
    if len(lost) == len({case.share for case in attempt.answers}):
        return ": every kind of case"
    groups: dict[str, list[str]] = {}
    for chosen, group in lost:
        groups.setdefault(f"with {chosen}, " if chosen else "", []).append(group)
    return ": " + "; ".join(chosen + " / ".join(each) for chosen, each in groups.items())
