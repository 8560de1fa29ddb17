"""Says in a sentence or two what is wrong with a student's answers, and on which cases.

An *attempt* holds the student's answer to each case. A case's *group* is its kind of input, such as
"directed graphs", and its *choices* are its values for arguments such as ``aggr``. Its *share*
is the pair (choices, group). The attempt's *key* holds the cases and the solution's answers.
"""

from collections import defaultdict

from gnncheck.grading.key.cases import TaskCase
from gnncheck.grading.running.answers import Answer, agree
from gnncheck.grading.scoring.attempt import Attempt

_QUOTED_CHARACTERS = 400
_MAX_KEYS = 3
#: A constructor's argument is blamed only if more wrong cases than this all have the same value
#: for it. Fewer could share a value by chance.
_MOST_CASES_BY_CHANCE = 6


def why_no_marks(attempt: Attempt) -> str:
    """The summary for work that gets no marks, because it always fails or ignores its input."""
    errors = _errors(attempt)
    if len(errors) == len(attempt.answers):
        return f"No marks: it fails on every case. One error: {errors[0]}."
    if not attempt.varies:
        return "No marks: it gives the same result whatever the input is."
    if len(_without_right_form(attempt)) > len(errors):
        return "No marks: its result has the wrong shape."
    return "No marks: it fails on ordinary cases, or ignores part of the input."


def what_is_wrong(attempt: Attempt, breaks_a_law: bool) -> str:
    """A summary such as 'It gives wrong values on 3 of 40 cases: directed graphs.'"""
    wrong = attempt.wrong
    if not wrong:
        but = ", but breaks a law" if breaks_a_law else ""
        return f"It agrees with the solution on every case{but}."

    errors = _errors(attempt)
    if len(errors) == len(wrong):
        what = "fails"
    elif len(_without_right_form(attempt)) == len(wrong):
        what = "gives a result of the wrong shape or with other keys"
    elif keys := _wrong_keys(attempt):
        what = f"gives wrong values under {' and '.join(keys)}"
    else:
        what = "gives wrong values"
    sentence = f"It {what} on {len(wrong)} of {len(attempt.answers)} cases{_where(attempt)}."
    return f"{sentence} One error: {errors[0]}." if errors else sentence


def _errors(attempt: Attempt) -> list[str]:
    errors = [attempt.answers[case].error for case in attempt.wrong]
    return [error[:_QUOTED_CHARACTERS] for error in errors if error]


def _without_right_form(attempt: Attempt) -> list[TaskCase]:
    """The cases with an error, or with a result of another shape or other keys."""
    has_own_comparison = attempt.key.solution.compare is not None
    if has_own_comparison:  # Then any form may be right.
        return []
    answers, expected = attempt.answers, attempt.key.expected
    return [case for case in attempt.wrong if not answers[case].has_form_of(expected(case))]


def _wrong_keys(attempt: Attempt) -> list[str]:
    """The first few keys, quoted, under which a dict of named results is wrong."""
    keys = []
    for case in attempt.wrong:
        wanted = attempt.key.expected(case).value
        if not isinstance(wanted, dict):
            continue
        got = attempt.answers[case].value
        if not isinstance(got, dict):
            continue
        for name in wanted:
            if not isinstance(name, str) or repr(name) in keys:
                continue
            if not agree(Answer.of(wanted[name]), Answer.of(got.get(name))):
                keys.append(repr(name))
    return keys[:_MAX_KEYS]


def _where(attempt: Attempt) -> str:
    """The end of the sentence: the choices and groups whose cases are wrong."""
    if choice := _choice_to_blame(attempt):
        return f", all with {choice}"
    teacher_wrote_cases = attempt.key.task.cases is not None
    if teacher_wrote_cases:
        return ""
    lost_shares = dict.fromkeys(case.share for case in attempt.wrong)
    if len(lost_shares) == len({case.share for case in attempt.answers}):
        return ": every kind of case"

    groups_by_choice = defaultdict(list)
    for chosen, group in lost_shares:
        groups_by_choice[chosen].append(group)
    parts = []
    for chosen, groups in groups_by_choice.items():
        condition = f"with {chosen}, " if chosen else ""
        parts.append(condition + " / ".join(groups))
    return ": " + "; ".join(parts)


def _choice_to_blame(attempt: Attempt) -> str | None:
    """A constructor's argument that all the wrong cases share, such as "heads=2", or None."""
    if len(attempt.wrong) <= _MOST_CASES_BY_CHANCE:
        return None
    variants = attempt.key.cases.variants
    for name, values in attempt.key.task.choices.items():
        if name not in variants[0] or len(values) == 1:
            continue
        blamed = {repr(variants[case.variant][name]) for case in attempt.wrong}
        if len(blamed) == 1:
            return f"{name}={blamed.pop()}"
    return None
