"""Names the mistake in a student's wrong code, the *work*, if no known mistake fits.

This runs once the mark is decided, and never changes a score. It looks for these, in this order:

- A *repair*: one or two small edits of the code that make it right.
- Biases that are added in the wrong place.
- A simple relation between the work's answers and the solution's, such as a constant factor.
- Arguments that the work never uses.
- Steps, such as a ReLU, that are in only one of the two equations.
- More or fewer weights than the solution has.
- The lines at which the values of the work's variables stop being the solution's.

An ``Attempt`` holds the work, its answers, and the *key* with the solution. A student's layer is
built once for each *variant*, which is one set of constructor arguments. It runs under weights that
gnncheck searched for, to stand for the solution's. ``attempt.fits`` has that search's outcome for
each variant. ``Fit.UNMATCHED`` means that no such weights were found, so that the layer might be
right after all. The teacher is then asked to look, unless this module proves a mistake.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.outputs import OutputName, in_words
from gnncheck.grading.matching.matcher import Fit, Matcher
from gnncheck.grading.records.marks import Mark
from gnncheck.grading.running.unused_arguments import unused_arguments
from gnncheck.grading.scoring import doubts
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.credit import pairs_of, score_each_output, without_extreme_features
from gnncheck.grading.scoring.examples import failing_example
from gnncheck.grading.scoring.parting import Suspect, suspect_lines, where_it_parts
from gnncheck.grading.scoring.relations import relation
from gnncheck.grading.scoring.repair_feedback import (
    add_repair,
    add_repair_under_any_weights,
    is_explained,
)
from gnncheck.grading.scoring.steps import (
    Description,
    differ_under_any_weights,
    differing_steps,
    solution_description,
    work_description,
)
from gnncheck.grading.scoring.weight_sizes import other_weight_sizes

_WRONG_BIAS = "it is right only while all biases are zero, so look at where each one is added"


def explain(attempt: Attempt, mark: Mark, other_attempts: Sequence[Attempt] = ()) -> None:
    """Add the likely mistakes, the equations and a failing input to the feedback.

    A task may accept several solutions. ``other_attempts`` compare the same work with the others,
    since a repair may turn the work into any of them.
    """
    key = attempt.key
    # In a task with a random result, `attempt.wrong` also has cases whose single answer is fine,
    # and which failed only the test of the distribution. No input can show that, so drop them.
    wrong = [case for case in attempt.wrong if not key.accepts(case, attempt.answers[case])]
    # The searches below need work that gives the same answer when it is asked again. Repeatable
    # work does, since it is not random and keeps no state. So does work that leaves dropout on in
    # eval mode, since gnncheck switches that off.
    can_be_asked_again = attempt.is_repeatable or attempt.leaves_dropout_on
    if not wrong or not can_be_asked_again:
        return

    with _harmlessly():  # Marking by another solution may have left its own weights in the layer.
        attempt.work.restore_weights()
    with _harmlessly():
        if attempt.is_repeatable:
            mark.example = failing_example(attempt, wrong) or mark.example
    if attempt.makes_known_mistake:
        return
    messages_before = len(mark.mistakes)
    _name_the_mistake(attempt, mark)
    for other in other_attempts:
        has_found_nothing = len(mark.mistakes) == messages_before
        if has_found_nothing:
            with _harmlessly():
                other.work.restore_weights()
                add_repair(other, mark, suspects=[])


def _name_the_mistake(attempt: Attempt, mark: Mark) -> None:
    """Add to the mark what each search finds."""
    key, case = attempt.key, _described_case(attempt)
    was_explained = is_explained(attempt, mark)
    # These keep their first values if a search below raises.
    own = Description()  # The work's equation, and its steps.
    suspects: list[Suspect] = []  # The lines that compute values which the solution never has.
    is_repaired = False

    with _harmlessly():
        own = work_description(key, attempt.work, case)
        mark.equation = own.equation
    with _harmlessly():
        if key.task.show_equation:
            mark.solution_equation = solution_description(key, case).equation
    with _harmlessly():
        if not key.task.random:
            suspects = suspect_lines(attempt)
    with _harmlessly():
        is_repaired = add_repair_under_any_weights(attempt, mark, suspects)
    with _harmlessly():
        if not is_repaired and _is_right_without_biases(attempt):
            mark.mistakes.append(_WRONG_BIAS)
        else:
            mark.mistakes += _relations(attempt)
    if is_repaired:  # The repair says where the mistake is, so no further search is needed.
        return

    with _harmlessly():
        mark.mistakes += _ignored_arguments(attempt, case)
    with _harmlessly():
        if own.steps is not None:
            _add_other_steps(own, solution_description(key, case), key, mark)
    with _harmlessly():
        if message := other_weight_sizes(attempt):
            mark.mistakes.append(message)
    # Pointing at lines is the last resort. It is unfair to an unmatched layer, which may be right:
    # under weights in another layout, even a right line has other values than the solution's.
    if not was_explained and Fit.UNMATCHED not in attempt.fits:
        with _harmlessly():
            if message := where_it_parts(suspects):
                mark.mistakes.append(message)


def _harmlessly() -> AbstractContextManager[None]:
    """Ignore any error in the block, after which the feedback merely says less.

    The student's code may crash, run out of time, or send back anything.
    """
    return suppress(Exception)


def _relations(attempt: Attempt) -> list[str]:
    """A message for each output whose wrong values follow simply from the solution's."""
    if attempt.key.task.random or attempt.key.task.returns_colouring:
        return []
    wrong: dict[OutputName, list[TaskCase]] = {}
    for score in score_each_output(attempt):
        wrong.setdefault(score.output, []).extend(score.wrong)
    messages = []
    for output, cases in wrong.items():
        results = [
            case
            for case in without_extreme_features(cases)
            if attempt.answers[case].is_finite_result
        ]
        if found := relation(pairs_of(attempt, output, results), attempt.key.task.show_equation):
            is_sometimes_right = len(cases) < len(attempt.answers) / 2
            where = "where it is wrong, " if is_sometimes_right else ""
            messages.append(f"{where}its {in_words(output)} {found}")
    return messages


def _ignored_arguments(attempt: Attempt, case: TaskCase) -> list[str]:
    """A message on the arguments that only the solution reads, if there are any."""
    key = attempt.key
    # `unused_arguments` is run beside each of the two definitions, and lists names.
    in_solution = key.cached_examination("unused arguments", case, unused_arguments)
    if in_solution.error:
        return []
    unused = set(attempt.work.examine(case, unused_arguments).strings) - set(in_solution.strings)
    names = [f"`{name}`" for name in key.signature.argument_names if name in unused]
    if not names:
        return []
    return [f"it never uses {' or '.join(names)}, and the solution does"]


def _is_right_without_biases(attempt: Attempt) -> bool:
    """Whether the work agrees on every case once its biases and the solution's are zero."""
    key, work = attempt.key, attempt.work
    was_marked_without_biases = bool(key.zeroed_biases)
    if not key.has_biases or was_marked_without_biases or not key.has_one_right_answer:
        return False
    matcher = Matcher(key, work)
    try:
        for variant in work.weights:  # Going through the executor leaves `work.weights` as it is.
            work.executor.assign(variant, matcher.without_biases(variant))
        cases = [*attempt.wrong, *attempt.right]
        return all(key.without_biases().accepts(case, work.ask(case)) for case in cases)
    finally:
        work.restore_weights()


def _add_other_steps(own: Description, wanted: Description, key: Key, mark: Mark) -> None:
    """Add to the feedback the steps in which the two equations differ."""
    if own.steps is None or wanted.steps is None:
        return
    if differ_under_any_weights(own.steps, wanted.steps):
        doubts.withdraw_doubt_about_weights(mark)
    mark.mistakes += differing_steps(own.steps, wanted.steps, key.task.show_equation)


def _described_case(attempt: Attempt) -> TaskCase:
    """An ordinary case, with the settings (such as heads=2) under which the work fails most."""
    cases = attempt.key.cases
    lost = Counter(map(cases.combination_of, attempt.wrong))
    return max(cases.probe_per_combination, key=lambda case: lost[cases.combination_of(case)])
