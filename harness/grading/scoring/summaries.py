"""Says in a sentence or two what is wrong with a student's answers, and on which cases.

An *attempt* holds the student's answer to each case. A case's *group* is its kind of input, such as
"directed graphs", and its *choices* are its values for arguments such as ``aggr``. The attempt's
*key* holds the cases and the solution's answers.
"""

from collections import defaultdict
from collections.abc import Sequence

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.key.outputs import in_words
from gnncheck.grading.matching.matcher import Fit
from gnncheck.grading.running.answers import Answer
from gnncheck.grading.scoring.attempt import Attempt
from gnncheck.grading.scoring.credit import OutputScore
from gnncheck.grading.scoring.printing import structure_in_words
from gnncheck.properties.laws.training import TRAINING

#: An error message is cut off after this many characters.
_QUOTED_CHARACTERS = 400
#: A choice is blamed only if more wrong cases than this all have the same value for it.
#: Fewer could share a value by chance.
_MOST_CASES_BY_CHANCE = 6


def fails_everywhere(attempt: Attempt) -> str:
    return f"No marks: it fails on every case. One error: {errors_in(attempt)[0]}."


def what_is_wrong(
    attempt: Attempt, output_scores: Sequence[OutputScore], broken_laws: Sequence[str]
) -> str:
    """A summary such as 'It gives wrong values on 3 of 40 cases: directed graphs.'"""
    wrong = attempt.wrong
    if not wrong:
        return _agrees_on_every_case(attempt, broken_laws)
    is_each_possible = (attempt.key.accepts(case, attempt.answers[case]) for case in wrong)
    if attempt.key.task.random and all(is_each_possible):
        return "Its results are not distributed as the solution's are."

    errors = errors_in(attempt)
    misshapen = _with_other_form(attempt)
    if len(errors) == len(wrong):
        what = "fails"
    elif len(errors) + len(misshapen) == len(wrong):
        what = "gives a result of another form"
    elif not attempt.key.has_one_right_answer:  # Its values may be right, and their type not.
        what = "gives a wrong result"
    else:
        what = "gives wrong values"
    sentences = [f"It {what} on {len(wrong)} of {len(attempt.answers)} cases{_where(attempt)}."]
    if len(attempt.key.outputs) > 1:
        sentences += _outputs_in_words(output_scores)
    if misshapen:
        case = misshapen[len(misshapen) // 2]  # The first cases are tiny, and so less typical.
        sentences.append(
            f"On one, {other_form(attempt.key.expected(case), attempt.answers[case])}."
        )
    if errors:
        sentences.append(f"One error: {errors[0]}.")
    return " ".join(sentences)


def _agrees_on_every_case(attempt: Attempt, broken_laws: Sequence[str]) -> str:
    """The sentence for work without a wrong answer, with the conditions under which that holds."""
    conditions = []
    if attempt.leaves_dropout_on:
        conditions.append("with its dropout switched off")
    elif TRAINING.name in broken_laws:
        conditions.append("in eval mode")
    if Fit.BUT_FOR_A_BIAS in attempt.fits:
        conditions.append("with all biases at zero")
    but = ", but breaks a law" if broken_laws else ""
    sentence = ", ".join([*conditions, f"it agrees with the solution on every case{but}."])
    return sentence.capitalize()


def errors_in(attempt: Attempt) -> list[str]:
    errors = [attempt.answers[case].error for case in attempt.wrong]
    return [error[:_QUOTED_CHARACTERS] for error in errors if error]


def other_form(expected: Answer, actual: Answer) -> str:
    return f"it gives {structure_in_words(actual)}, and should give {structure_in_words(expected)}"


def _with_other_form(attempt: Attempt) -> list[TaskCase]:
    """The cases with a result of another shape, or with other keys."""
    if not attempt.key.has_one_right_answer:  # Then any form may be right.
        return []
    answers, expected = attempt.answers, attempt.key.expected
    misshapen = []
    for case in attempt.wrong:
        answer, wanted = answers[case], expected(case)
        if answer.error or answer.has_structure_of(wanted):
            continue
        # A result that differs only in a string is described as the right one is. Saying that it
        # should have another form would then make no sense.
        if structure_in_words(answer) != structure_in_words(wanted):
            misshapen.append(case)
    return misshapen


def _outputs_in_words(output_scores: Sequence[OutputScore]) -> list[str]:
    """A sentence for each output, unless all are wrong."""
    wrong = {output_score.output for output_score in output_scores if output_score.wrong}
    names = dict.fromkeys(output_score.output for output_score in output_scores)
    if len(wrong) == len(names):
        return []
    return [f"Its {in_words(name)} is {'wrong' if name in wrong else 'right'}." for name in names]


def _where(attempt: Attempt) -> str:
    """The end of the sentence: the choices and groups whose cases are wrong."""
    if choices := _choices_to_blame(attempt):
        return f", all with {choices}"
    teacher_wrote_cases = attempt.key.task.has_written_cases
    if teacher_wrote_cases:
        return ""
    # A `mark_group` is a pair of the choices in words and the group.
    lost = dict.fromkeys(case.mark_group for case in attempt.wrong)
    if len(lost) == len({case.mark_group for case in attempt.answers}):
        return ": every kind of case"

    groups_by_choice = defaultdict(list)
    for chosen, group in lost:
        groups_by_choice[chosen].append(group)
    parts = []
    for chosen, groups in groups_by_choice.items():
        condition = f"with {chosen}, " if chosen else ""
        parts.append(condition + " / ".join(groups))
    return ": " + "; ".join(parts)


def _choices_to_blame(attempt: Attempt) -> str:
    """The choices that all the wrong cases share, such as "heads=2 and concat=False", or ""."""
    if len(attempt.wrong) <= _MOST_CASES_BY_CHANCE:
        return ""
    choices = attempt.key.task.choices
    of_each_case = [attempt.key.cases.combination_of(case) for case in attempt.wrong]
    shared = [each for each in of_each_case[0] if all(each in other for other in of_each_case)]
    return " and ".join(
        f"{name}={choices[name][place]!r}" for name, place in shared if len(choices[name]) > 1
    )
