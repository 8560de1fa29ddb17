"""Chooses the cases on which a student's layer is run while its weights are matched.

A *variant* is one set of constructor arguments, and has its own cases. A case's *choices* are those
of its other arguments that are picked from a list, such as ``aggr="max"``.
"""

from gnncheck.grading.key.cases import Cases, TaskCase
from gnncheck.grading.key.structures import LARGE_FEATURES, LARGE_GRAPHS, ODD_FEATURES

# These are indices into the result of `case_sets`. Practice files store results under them.

#: The variant's probe alone. It is one ordinary case, so work that is nearly right is right there.
PROBE_SET = 0
#: Varied cases, which tell apart weights that act alike on the probe.
VARIED_SET = 1
#: From here on, each set is one case with other choices than the probe has. Work that is wrong with
#: the probe's ``aggr="sum"`` may be right with ``aggr="max"``.
FIRST_OTHER_CHOICE_SET = 2

_MOST_VARIED_CASES = 8
_MOST_OTHER_CHOICES = 3


def case_sets(cases: Cases, variant: int) -> list[list[TaskCase]]:
    """The sets of cases for one variant, in the order of the indices above."""
    probe = cases.probes[variant]
    # A case's `group` is its sort of input, such as "directed graphs". Its `mark_group` is that
    # group together with its choices. Take the largest case of each, which exercises the most
    # weights. Skip extreme inputs, on which calls are slow or rounding blurs the gradients.
    largest_of_group: dict[tuple[str, str], TaskCase] = {}
    for case in sorted(cases.all, key=lambda case: case.size):
        is_extreme = case.group in (LARGE_FEATURES, LARGE_GRAPHS, ODD_FEATURES)
        if case.variant == variant and not is_extreme:
            largest_of_group[case.mark_group] = case
    largest_first = sorted(largest_of_group.values(), key=lambda case: -case.size)
    varied = [*largest_first[:_MOST_VARIED_CASES], probe]

    # Larger cases come later here, and so replace the smaller ones with the same choices.
    largest_of_choice = {case.choices_text: case for case in reversed(largest_first)}
    largest_of_choice.pop(probe.choices_text, None)
    other_choices = [[case] for case in largest_of_choice.values()]
    return [[probe], varied, *other_choices[:_MOST_OTHER_CHOICES]]
