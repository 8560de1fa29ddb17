"""Compares where a student's layer, the *work*, applies dropout with where the solution does.

A *site* is one call of torch's dropout. Comparing sites shows faults that are too small for a test
of distributions. But a right layer may have other sites with the same effect, as when it joins two
tensors before one dropout. Then the sites show no fault, and the caller compares distributions.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gnncheck.grading.running.answers import Answer
from gnncheck.properties.engine.tolerance import ROUGHLY


class Site(NamedTuple):
    """A dropout's rate, and two sums of its input that serve as a fingerprint of that tensor."""

    rate: float
    total: float
    squares: float

    def drops_the_values_of(self, other: "Site") -> bool:
        """Whether both have the same two sums, whatever their rates are."""
        sums, other_sums = (self.total, self.squares), (other.total, other.squares)
        return np.allclose(sums, other_sums, ROUGHLY.rounding)

    def equals(self, other: "Site") -> bool:
        return np.allclose(self, other, ROUGHLY.rounding)


@dataclass(frozen=True)
class Dropouts:
    """The sites that both have, those of the solution alone, and those of the work alone."""

    shared: list[Site]
    missing: list[Site]
    further: list[Site]

    @classmethod
    def of(cls, wanted: Answer, found: Answer) -> "Dropouts | None":
        """From what ``dropout_sites`` gave for each. None if the work gave no list of sites."""
        is_a_table_of_sites = [shape[1:] for shape in found.shapes] == [(len(Site._fields),)]
        if not is_a_table_of_sites:
            return None
        shared, missing = [], []
        further = [Site(*row) for row in found.arrays[0].tolist()]
        for site in (Site(*row) for row in wanted.value):
            partner = next(filter(site.equals, further), None)
            if partner is None:
                missing.append(site)
            else:
                shared.append(site)
                further.remove(partner)
        return cls(shared, missing, further)

    @property
    def only_adds_some(self) -> bool:
        return bool(self.further) and not self.missing

    @property
    def fault(self) -> str | None:
        """The feedback, if the sites alone show that the work's dropout is wrong."""
        if not self.missing:
            return None
        if not self.further:
            # The solution may apply dropout to one tensor several times, and the work only once.
            only_repeats_are_missing = all(
                any(map(site.equals, self.shared)) for site in self.missing
            )
            if only_repeats_are_missing:
                return (
                    "one dropout mask is used several times where each use needs a new one, "
                    "as when it is drawn before a loop"
                )
            return "it has dropout, but not at every step where the task asks for one"
        pairs = zip(self.missing, self.further, strict=False)
        is_in_place = all(wanted.drops_the_values_of(own) for wanted, own in pairs)
        if is_in_place and len(self.missing) == len(self.further):
            return f"its dropout has another rate than the task asks for: {self.further[0].rate:g}"
        return None
