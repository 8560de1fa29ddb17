"""Decides which cases a law's search tries, in what order, and which graphs share a call."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from gnncheck.generators.choices import with_choices
from gnncheck.generators.corpus import Corpus
from gnncheck.properties.engine.cases import (
    called_alone,
    deal,
    first_cases,
    form_cases,
    large_cases,
)
from gnncheck.properties.engine.findings import attempt, is_sound
from gnncheck.properties.engine.joint_rounds import JointRounds
from gnncheck.properties.engine.judge import Case, Judge
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.sharing import can_pool, cannot_batch
from gnncheck.properties.engine.shrinking import Graphs
from gnncheck.properties.engine.sizes import Sizes
from gnncheck.properties.engine.tally import Tally
from gnncheck.properties.engine.variety import Variety

_EXTRA_ROUNDS = 15


class Plan:
    """``mates_are_harmless`` says whether the graphs of one call leave each other alone."""

    def __init__(
        self,
        judge: Judge,
        variety: Variety,
        corpus: Corpus,
        sizes: Sizes,
        known: Sequence[Law],
        mates_are_harmless: Callable[[], bool],
    ) -> None:
        self._judge, self._model, self._variety = judge, judge.original, variety
        self._corpus, self._sizes, self._mates_are_harmless = corpus, sizes, mates_are_harmless
        self._corpora = {"": corpus}
        for form in self._model.forms:
            spec = judge.model(Setup(form=form)).spec
            self._corpora[form] = Corpus(spec, corpus.seed, corpus.given)
        self._joint = JointRounds(judge, known, self._corpora, sizes)

    def cases(self, law: Law, setup: Setup, remedied: Setup, tally: Tally) -> Iterator[Case]:
        """What the joint rounds settle goes straight into the tally, and is not given.

        ``remedied`` is the setup before the law's own mode changed it.
        """
        # Stock weights have zeros and symmetries that hide faults, so most cases perturb them.
        perturbed = replace(setup, perturbation_seed=self._variety.noise) if law.precise else setup
        if not tally.extend(self._joint.on_the_corpus(law, setup, perturbed)):
            yield from _under_both(law, self._first_graphs(law, remedied), perturbed, setup)
        if law.own_cases is not None:
            return
        spec = self._model.spec
        for round_ in range(_EXTRA_ROUNDS):
            if tally.enough:
                break
            rng, pooled = self._corpus.rng(f"dealing {round_}"), self._pools(law)
            for graphs in deal(law.draws, spec, self._corpus.extra(round_), rng, pooled):
                yield Case(graphs, perturbed if round_ % 2 else setup)
        if not law.thorough:
            return
        for form in self._model.forms:
            yield from self._in_another_form(law, replace(perturbed, form=form))
        if not tally.extend(self._joint.on_large_graphs(law, perturbed)):
            for graphs in large_cases(law, spec, self._corpus, self._sizes):
                yield Case(graphs, perturbed)

    def suspects(self, law: Law, setup: Setup) -> Iterator[Case]:
        """The cases on which a joint round saw a difference, which the law's own may all miss."""
        for case in self._joint.suspects.get(law, ()):
            if replace(case.setup, perturbation_seed=0, form="") == setup:
                yield case

    def own_cases(self, law: Law, given: Graphs = ()) -> Iterator[Graphs]:
        assert law.own_cases is not None
        rng = self._corpus.rng("own cases")
        for graphs in law.own_cases(self._model, rng, given):
            if all(map(self._model.spec.schema.admits, graphs)):
                yield tuple(with_choices(graph, rng) for graph in graphs)

    def _first_graphs(self, law: Law, remedied: Setup) -> Iterator[Graphs]:
        if law.own_cases is not None:
            return self.own_cases(law)
        pooled = self._pools(law)
        spoilers = self._spoilers(law, remedied) if pooled and law.thorough else ()
        return first_cases(law, self._model.spec, self._corpus, pooled, spoilers)

    def _in_another_form(self, law: Law, setup: Setup) -> Iterator[Case]:
        model = self._judge.model(setup)
        if law.lacking(model) or self._joint.in_another_form(law, setup) is not None:
            return
        pooled = not cannot_batch(model) and self._pools(law)
        for graphs in form_cases(law, model.spec, self._corpora[setup.form], pooled):
            yield Case(graphs, setup)

    def _pools(self, law: Law) -> bool:
        """Whether many graphs may share a call."""
        if law.draws is Draws.ANY_POOL:
            # One rare coin for each call needs many calls to show.
            tosses_coins = law.exact and self._model.traits.draws_at_random
            return not cannot_batch(self._model) and not tosses_coins
        return law.draws is Draws.POOL and can_pool(self._model) and self._mates_are_harmless()

    def _spoilers(self, law: Law, remedied: Setup) -> list[int]:
        """The ids of the graphs on which the joint rounds raised, or gave what is not finite."""
        if law.precise or not self._joint.laws:
            return []
        setup = replace(remedied, precise=True, perturbation_seed=self._variety.noise)
        model = self._judge.model(setup)
        graphs = called_alone(self._corpus)
        return [id(graph) for graph in graphs if not is_sound(attempt(partial(model, [graph]))[0])]


def _under_both(
    law: Law, dealt: Iterator[Graphs], perturbed: Setup, given: Setup
) -> Iterator[Case]:
    """Every case under perturbed weights, and then a third of them under the given ones."""
    again = []
    for place, graphs in enumerate(dealt):
        yield Case(graphs, perturbed)
        costly = law.draws in (Draws.BATCH, Draws.HISTORY) and len(graphs) > 3
        if perturbed != given and place % 3 == 0 and not costly:
            again.append(Case(graphs, given))
    yield from again  # Afterwards, since a large model has one copy at a time.
