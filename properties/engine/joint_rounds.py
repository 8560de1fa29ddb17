"""Runs the rounds in which several laws share their calls, and remembers what each round found.

A *round* is a fixed set of graphs, on which the changes of all those laws are made at once. Laws
are searched one after another, so the first to ask runs the round and the others look it up.
A ``given`` setup has the model's own weights, and a ``perturbed`` one has noise added to them.
"""

from collections.abc import Callable, Mapping, Sequence

from gnncheck.generators.corpus import Corpus
from gnncheck.properties.engine.cases import (
    Round,
    first_round,
    form_round,
    large_round,
    second_round,
)
from gnncheck.properties.engine.joint import Kept, can_join, try_jointly
from gnncheck.properties.engine.judge import Case, Judge, JudgedFinding
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.sizes import Sizes


class JointRounds:
    """Each method gives the findings that a law may count, or None if it must search alone.

    ``corpora`` has a corpus for each form of the call.
    """

    def __init__(
        self, judge: Judge, known: Sequence[Law], corpora: Mapping[str, Corpus], sizes: Sizes
    ) -> None:
        self._judge = judge
        self._corpora = corpora
        self._sizes = sizes
        self.laws = [law for law in known if can_join(law, judge.original)]
        #: For each law, the cases that it must try itself, since a round saw a difference on them.
        self.suspects: dict[Law, list[Case]] = {}
        #: What each round found, by the function that deals its graphs and by its setup.
        self._kept: dict[tuple[Callable[..., Round], Setup], Kept] = {}

    def on_the_corpus(
        self, law: Law, given: Setup, perturbed: Setup
    ) -> Sequence[JudgedFinding] | None:
        """All the graphs under perturbed weights, and then some under the given ones."""
        if law not in self.laws:
            return None
        first = self._run(first_round, perturbed, self.laws)
        if law not in first:
            return None
        if perturbed == given or not _joins_later_rounds(law):
            return first[law]
        still_in = [other for other in first if _joins_later_rounds(other)]
        second = self._run(second_round, given, still_in)
        if law not in second:
            return None
        return [*first[law], *second[law]]

    def in_another_form(self, law: Law, setup: Setup) -> Sequence[JudgedFinding] | None:
        if law not in self.laws:
            return None
        laws = [each for each in self.laws if can_join(each, self._judge.model(setup))]
        return self._run(form_round, setup, laws).get(law)

    def on_large_graphs(self, law: Law, perturbed: Setup) -> Sequence[JudgedFinding] | None:
        if law not in self.laws or not _joins_later_rounds(law):
            return None
        first = self._run(first_round, perturbed, self.laws)
        laws = [other for other in first if _joins_later_rounds(other)]
        return self._run(large_round, perturbed, laws, self._sizes).get(law)

    def _run(
        self, deal: Callable[..., Round], setup: Setup, laws: Sequence[Law], *more: Sizes
    ) -> Kept:
        if (deal, setup) not in self._kept:
            round_ = deal(self._judge.model(setup).spec, self._corpora[setup.form], *more)
            self._kept[deal, setup], suspects = try_jointly(self._judge, setup, laws, round_)
            for law, case in suspects:
                self.suspects.setdefault(law, []).append(case)
        return self._kept[deal, setup]


def _joins_later_rounds(law: Law) -> bool:
    """Another history takes another copy of the model, which only the first round is worth."""
    return law.change is not None and not law.change.history
