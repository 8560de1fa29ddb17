"""Names the mistake in wrong work, where the teacher has listed none that fits.

It runs once the mark is decided, and never changes a score. It may drop the doubt that the work is
right under another layout of its weights. Seven things are looked for:

- A *repair*: one or two small edits of the code that make it right.
- A *relation* between its answers and the solution's, such as a constant factor.
- Arguments that it never uses.
- Whether its biases alone make it wrong.
- The *steps* of its equation that the solution's lacks, and those that it lacks itself.
- Whether its weights are more or fewer than the solution's.
- Where the values of its variables *part* from the solution's.

Each says what is wrong with the work. Only a task with `show_equation` also says what the solution
does in its place.

An ``Attempt`` holds the student's *work*, its answers, and the *key* with the solution. A mark's
``review`` lists *doubts* for the teacher.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.key import Key
from gnncheck.grading.key.outputs import OutputName, in_words
from gnncheck.grading.matching.matcher import Fit, Matcher
from gnncheck.grading.records.marks import Mark
from gnncheck.grading.running.answers import Answer, agree
from gnncheck.grading.running.executor import Mode
from gnncheck.grading.running.unused_arguments import unused_arguments
from gnncheck.grading.scoring import doubts
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.credit import pairs_of, score_each_output, without_extreme_features
from gnncheck.grading.scoring.examples import failing_example
from gnncheck.grading.scoring.parting import Suspect, suspect_lines, where_it_parts
from gnncheck.grading.scoring.relations import relation
from gnncheck.grading.scoring.repairs import find_repair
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

    ``other_attempts`` are those under the task's other solutions, which a repair may reach too.
    """
    key = attempt.key
    # A draw from another distribution is no failing input, since the key accepts each alone.
    wrong = [case for case in attempt.wrong if not key.accepts(case, attempt.answers[case])]
    can_be_asked_again = attempt.is_repeatable or attempt.leaves_dropout_on
    if not wrong or not can_be_asked_again:
        return

    with _harmlessly():
        _restore_weights(attempt)
    with _harmlessly():
        if attempt.is_repeatable:
            mark.example = failing_example(attempt, wrong) or mark.example
    if attempt.makes_known_mistake:
        return
    named = len(mark.mistakes)
    _name_the_mistake(attempt, mark)
    for other in other_attempts:
        if len(mark.mistakes) == named:
            with _harmlessly():
                _restore_weights(other)
                _add_repair(other, mark, suspects=[])


def _restore_weights(attempt: Attempt) -> None:
    """Put back this attempt's weights, which marking by another solution may have replaced."""
    for variant, weights in attempt.work.weights.items():
        attempt.work.executor.assign(variant, weights)


def _name_the_mistake(attempt: Attempt, mark: Mark) -> None:
    """Add to the mark what each search finds. A repair that cures all cases spares most others."""
    key, case = attempt.key, _described_case(attempt)
    own, is_repaired = Description(), False
    suspects: list[Suspect] = []
    has_a_symptom = _has_a_symptom(attempt, mark)  # No lines then need be pointed out.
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
        named = len(mark.mistakes)
        is_repaired = _add_repair(attempt, mark, suspects)
        if len(mark.mistakes) == named and not attempt.weights_are_matched:
            is_repaired = _add_repair_under_first_guess(attempt, mark)
    with _harmlessly():
        if not is_repaired and _is_right_without_biases(attempt):
            mark.mistakes.append(_WRONG_BIAS)
        else:
            mark.mistakes += _relations(attempt)
    if is_repaired:
        return

    with _harmlessly():
        mark.mistakes += _ignored_arguments(attempt, case)
    with _harmlessly():
        if own.steps is not None:
            _add_other_steps(own, solution_description(key, case), key, mark)
    with _harmlessly():
        mark.mistakes += filter(None, [other_weight_sizes(attempt)])
    # Under guessed weights, a right line could have other values too.
    if Fit.UNMATCHED not in attempt.fits and not has_a_symptom:
        with _harmlessly():
            mark.mistakes += filter(None, [where_it_parts(suspects)])


def _has_a_symptom(attempt: Attempt, mark: Mark) -> bool:
    """Whether the feedback already says why the work is wrong.

    An assertion in `compare` says only what is wrong with the result, and does not count.
    """
    return bool(mark.mistakes) and attempt.key.solution.compare is None


def _harmlessly() -> AbstractContextManager[None]:
    """Ignore any error in the block, after which the feedback merely says less.

    The work may be stopped, or send back anything.
    """
    return suppress(Exception)


def _relations(attempt: Attempt) -> list[str]:
    """A message for each output whose wrong values follow simply from the solution's."""
    if attempt.key.task.random or attempt.key.task.returns_colouring:
        return []
    wrong: dict[OutputName, list[TaskCase]] = {}
    for output_score in score_each_output(attempt):
        wrong.setdefault(output_score.output, []).extend(output_score.wrong)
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
    if not key.has_biases or key.zeroed_biases or not key.has_one_right_answer:
        return False
    matcher = Matcher(key, work)
    try:
        for variant in work.weights:
            work.executor.assign(variant, matcher.without_biases(variant))
        cases = [*attempt.wrong, *attempt.right]
        return all(key.without_biases().accepts(case, work.ask(case)) for case in cases)
    finally:
        _restore_weights(attempt)


def _add_repair(attempt: Attempt, mark: Mark, suspects: list[Suspect]) -> bool:
    """Add a repair to the feedback, if one is found. Returns whether it cures every case."""
    if attempt.key.task.random:  # An edit's distribution would have to be compared too.
        return False
    # Pairs of edits cost the most, so they are kept for work that has no explanation yet.
    tries_pairs = not _has_a_symptom(attempt, mark)
    repair = find_repair(attempt, [each.place for each in suspects], tries_pairs)
    if repair is None:
        return False
    # Under `compare`, an edit may pass most cases by luck.
    if not repair.is_whole and not attempt.key.has_one_right_answer:
        return False
    mark.mistakes.append(repair.message)
    proves_a_mistake = repair.is_whole and not repair.may_be_a_reordering
    if (
        proves_a_mistake
        and not attempt.weights_are_matched
        and not _transforms_its_weights(attempt)
    ):
        _drop_doubt_of_layout(mark)
        attempt.fits = [Fit.SOLUTION] * len(attempt.fits)  # The repair confirms its weights.
        if mark.example is None and attempt.is_repeatable:
            mark.example = failing_example(attempt, attempt.wrong)
    return repair.is_whole


def _add_repair_under_first_guess(attempt: Attempt, mark: Mark) -> bool:
    """The closest weights may be rearranged to make up for a slip, which then no edit mends."""
    key, work = attempt.key, attempt.work
    closest = dict(work.weights)
    matcher = Matcher(key, work)
    guessed = {variant: matcher.first_guess(variant) for variant in closest}
    if all(agree(Answer.of(closest[each]), Answer.of(guessed[each])) for each in closest):
        return False
    again = Attempt(
        key, work, attempt.is_deterministic, fits=attempt.fits, is_repeatable=attempt.is_repeatable
    )
    try:
        for variant, values in guessed.items():
            work.assign(variant, values)
        again.record(list(attempt.answers))
        return _add_repair(again, mark, suspects=[])
    finally:
        for variant, values in closest.items():
            work.assign(variant, values)


def _transforms_its_weights(attempt: Attempt) -> bool:
    """Whether it may use, say, ``tanh(w)`` in place of a parameter ``w``.

    Then it may be right in other variables, and the repair only changes them back.
    """
    probe = attempt.key.cases.probes[0]
    return attempt.work.ask(probe, Mode.TRANSFORMS_WEIGHTS).plain is not False


def _drop_doubt_of_layout(mark: Mark) -> None:
    """Remove the doubt that the work is right, and only lays its weights out otherwise."""
    mark.review = [doubt for doubt in mark.review if doubt != doubts.UNMATCHED]


def _add_other_steps(own: Description, wanted: Description, key: Key, mark: Mark) -> None:
    """Add to the feedback the steps in which the two equations differ."""
    if own.steps is None or wanted.steps is None:
        return
    if differ_under_any_weights(own.steps, wanted.steps):
        _drop_doubt_of_layout(mark)
    mark.mistakes += differing_steps(own.steps, wanted.steps, key.task.show_equation)


def _described_case(attempt: Attempt) -> TaskCase:
    """An ordinary case, with the choice on which the work is most often wrong."""
    cases = attempt.key.cases
    lost = Counter(map(cases.combination_of, attempt.wrong))
    return max(cases.probe_per_combination, key=lambda case: lost[cases.combination_of(case)])
