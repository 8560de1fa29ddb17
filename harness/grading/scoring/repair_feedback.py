"""Adds a *repair* to a student's feedback: one or two small edits that make wrong code right.

An ``Attempt`` holds the student's code, called the *work*, its answers, and the *key* with the
solution. A ``Suspect`` is a line of the work that computes values which the solution never has.

A student's layer is built once for each *variant*, which is one set of constructor arguments. It
runs under weights that gnncheck searched for, to stand for the solution's. If the search could not
confirm the weights, they are not *matched*, and the mark may ask the teacher to look. A repair that
makes the layer equal the solution confirms the weights after all.
"""

from gnncheck.grading.matching.matcher import Fit, Matcher
from gnncheck.grading.records.marks import Mark
from gnncheck.grading.running.answers import Answer, agree
from gnncheck.grading.running.executor import Mode
from gnncheck.grading.scoring import doubts
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.examples import failing_example
from gnncheck.grading.scoring.parting import Suspect
from gnncheck.grading.scoring.repairs import find_repair


def is_explained(attempt: Attempt, mark: Mark) -> bool:
    """Whether the feedback already says why the work is wrong.

    If the teacher wrote a `compare` function, the messages so far may come from its assertions.
    Those say only what is wrong with the result, and do not count.
    """
    return bool(mark.mistakes) and attempt.key.solution.compare is None


def add_repair(attempt: Attempt, mark: Mark, suspects: list[Suspect]) -> bool:
    """Add a repair to the feedback, if one is found. Returns whether it cures every case."""
    if attempt.key.task.random:  # An edit's distribution would have to be compared too.
        return False
    # Pairs of edits cost the most, so they are kept for work that has no explanation yet.
    tries_pairs = not is_explained(attempt, mark)
    repair = find_repair(attempt, [each.place for each in suspects], tries_pairs)
    if repair is None:
        return False
    # Where many answers count as right, an edit may pass most cases by luck.
    if not repair.cures_every_case and not attempt.key.has_one_right_answer:
        return False
    mark.mistakes.append(repair.message)

    # An edit from `cat([b, a]) @ W` to `cat([a, b]) @ W` may only reorder weights. It proves no
    # mistake, since the unedited code is right with the rows of W in another order.
    proves_a_mistake = repair.cures_every_case and not repair.may_only_reorder_weights
    if proves_a_mistake and not attempt.weights_are_matched and not _transforms_weights(attempt):
        _confirm_weights(attempt, mark)
    return repair.cures_every_case


def add_repair_under_any_weights(attempt: Attempt, mark: Mark, suspects: list[Suspect]) -> bool:
    """As ``add_repair``, with a second try under other weights if the first finds no repair."""
    messages_before = len(mark.mistakes)
    cures_every_case = add_repair(attempt, mark, suspects)
    has_found_a_repair = len(mark.mistakes) > messages_before
    if has_found_a_repair or attempt.weights_are_matched:
        return cures_every_case
    return _add_repair_under_first_guess(attempt, mark)


def _add_repair_under_first_guess(attempt: Attempt, mark: Mark) -> bool:
    """As ``add_repair``, but with the weights paired simply by their names, shapes and order.

    The search for weights keeps those that bring the work closest to the solution. It may have
    rearranged them to make up for part of the mistake. Mending the mistake would then not be
    enough.
    """
    key, work = attempt.key, attempt.work
    searched = dict(work.weights)  # For each variant, the layer's weights by their names.
    matcher = Matcher(key, work)
    guessed = {variant: matcher.first_guess(variant) for variant in searched}
    are_the_same = all(
        agree(Answer.of(searched[each]), Answer.of(guessed[each])) for each in searched
    )
    if are_the_same:
        return False

    again = Attempt(  # The same attempt, with no answers yet.
        key, work, attempt.is_deterministic, fits=attempt.fits, is_repeatable=attempt.is_repeatable
    )
    try:
        for variant, values in guessed.items():
            work.assign(variant, values)
        again.record(list(attempt.answers))
        return add_repair(again, mark, suspects=[])
    finally:
        for variant, values in searched.items():
            work.assign(variant, values)


def _transforms_weights(attempt: Attempt) -> bool:
    """Whether the work may use a function of a parameter, such as ``tanh(w)``, in place of ``w``.

    Such a layer may be a right reparametrisation of the solution. An edit that removes the tanh
    would then make the answers agree, and yet prove no mistake.
    """
    # In this mode, the answer is True or False, and not the layer's output.
    answer = attempt.work.ask(attempt.key.cases.probes[0], Mode.TRANSFORMS_WEIGHTS)
    return answer.value is not False  # An error leaves the question open, and counts as yes.


def _confirm_weights(attempt: Attempt, mark: Mark) -> None:
    """Record that the weights of every variant do stand for the solution's."""
    doubts.withdraw_doubt_about_weights(mark)
    attempt.fits = [Fit.SOLUTION] * len(attempt.fits)
    # A failing input is worth showing, now that the weights are not to blame for it.
    if mark.example is None and attempt.is_repeatable:
        mark.example = failing_example(attempt, attempt.wrong)
