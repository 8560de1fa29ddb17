"""Runs the rounds in which several laws share their calls, and remembers what each round found.

Each such law has a *change* that should leave the outputs as they were, such as renumbering the
nodes or batching the graphs. A *round* is a fixed set of graphs, on which all those changes are
made at once. Its result, a ``Kept``, maps each law that held throughout to its findings.

Laws are searched one after another, so the first to ask runs the round and the others look it up.
A ``given`` setup has the model's own weights, and a ``perturbed`` one has noise added to them.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from gnncheck.generators.corpus import Corpus
from gnncheck.generators.spec.spec import Spec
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

#: Chooses and groups the graphs of one kind of round.
_RoundMaker = Callable[[Spec, Corpus], Round]


class JointRounds:
    """The joint rounds of one check.

    Each public method gives the findings that count towards a law's pass. It gives None if the law
    took no part in the round or did not hold throughout, and so must try its own cases.

    Args:
        known: the laws that may take part.
        corpora: a corpus for each form of the call.
    """

    def __init__(
        self, judge: Judge, known: Sequence[Law], corpora: Mapping[str, Corpus], sizes: Sizes
    ) -> None:
        self._judge = judge
        self._corpora = corpora
        self.laws = [law for law in known if can_join(law, judge.original)]
        #: For each law, the cases that it must try itself, since a round saw a difference on them.
        self.suspects: dict[Law, list[Case]] = {}
        #: What each round found, by the kind of round and its setup.
        self._results: dict[tuple[_RoundMaker, Setup], Kept] = {}
        # One object for the whole check, since it is a key of ``_results``.
        self._large_round = partial(large_round, sizes=sizes)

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
        """The round for ``setup.form``, among the laws that can share calls in that form."""
        if law not in self.laws:
            return None
        laws = [each for each in self.laws if can_join(each, self._judge.model(setup))]
        return self._run(form_round, setup, laws).get(law)

    def on_large_graphs(self, law: Law, perturbed: Setup) -> Sequence[JudgedFinding] | None:
        """The round of large graphs, among the laws that held in the first round."""
        if law not in self.laws or not _joins_later_rounds(law):
            return None
        first = self._run(first_round, perturbed, self.laws)
        laws = [other for other in first if _joins_later_rounds(other)]
        return self._run(self._large_round, perturbed, laws).get(law)

    def _run(self, make_round: _RoundMaker, setup: Setup, laws: Sequence[Law]) -> Kept:
        """What a round found. It is run the first time that it is asked for.

        That first request decides which ``laws`` take part, and adds to ``suspects``.
        """
        if (make_round, setup) not in self._results:
            round_ = make_round(self._judge.model(setup).spec, self._corpora[setup.form])
            self._results[make_round, setup], suspects = try_jointly(
                self._judge, setup, laws, round_
            )
            for law, case in suspects:
                self.suspects.setdefault(law, []).append(case)
        return self._results[make_round, setup]


def _joins_later_rounds(law: Law) -> bool:
    """Whether the law goes on after the first round.

    A law about the history of calls does not, since it needs a new copy of the model each round.
    """
    return law.change is not None and not law.change.history
