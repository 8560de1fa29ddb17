"""Decides which cases the search of a law tries, and in what order.

1. The corpus, which is the check's fixed set of seeded graphs.
2. Extra rounds of graphs, until enough cases have been decisive.
3. The other *forms* of the call, such as with an optional ``edge_weight``.
4. Large graphs, which cost most.

Fresh weights have zeros and symmetries that hide faults. So most cases run under *perturbed*
weights, which have noise added, and only some under the *given* ones.

Some laws can do steps 1, 3 and 4 together, in *joint rounds* that share their calls. A law that
holds throughout a joint round counts its findings, and skips its own cases for that step.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gnncheck.generators.choices import with_choices
from gnncheck.generators.corpus import Corpus
from gnncheck.properties.engine.cases import (
    called_alone,
    deal,
    first_cases,
    form_cases,
    large_cases,
)
from gnncheck.properties.engine.findings import attempt_alone, is_sound
from gnncheck.properties.engine.joint_rounds import JointRounds
from gnncheck.properties.engine.judge import Case, Judge
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Setup
from gnncheck.properties.engine.sharing import can_pool, cannot_batch
from gnncheck.properties.engine.shrinking import Graphs
from gnncheck.properties.engine.sizes import Sizes
from gnncheck.properties.engine.tally import Tally
from gnncheck.properties.engine.variety import Variety

_MOST_EXTRA_ROUNDS = 15


class Plan:
    """The cases of every law on one model.

    Args:
        known: the laws that may take part in joint rounds.
        mates_are_harmless: says whether graphs that share a call leave each other's outputs alone.
    """

    def __init__(
        self,
        judge: Judge,
        variety: Variety,
        corpus: Corpus,
        sizes: Sizes,
        known: Sequence[Law],
        mates_are_harmless: Callable[[], bool],
    ) -> None:
        self._judge = judge
        self._model = judge.original
        self._variety = variety
        self._corpus = corpus
        self._sizes = sizes
        self._mates_are_harmless = mates_are_harmless
        #: A corpus for each form of the call. The usual form has no name.
        self._corpora = {"": corpus}
        for form in self._model.forms:
            spec = judge.model(Setup(form=form)).spec
            self._corpora[form] = Corpus(spec, corpus.seed, corpus.given)
        self._joint = JointRounds(judge, known, self._corpora, sizes)

    def cases(self, law: Law, setup: Setup, remedied: Setup, tally: Tally) -> Iterator[Case]:
        """The cases to try. The findings of joint rounds go straight into the tally instead.

        ``setup`` is the one that the law runs under, with the given weights. ``remedied`` is that
        setup before the law's own ``mode`` changed it.
        """
        perturbed = setup
        if law.precise:
            perturbed = replace(setup, perturbation_seed=self._variety.perturbation_seed)

        shared = self._joint.on_the_corpus(law, setup, perturbed)
        if shared is None:
            first_graphs = self._first_graphs(law, remedied)
            yield from _under_both_weights(law, first_graphs, perturbed, setup)
        else:
            tally.extend(shared)
        if law.own_cases is not None:
            return

        yield from self._extra_rounds(law, setup, perturbed, tally)
        if not law.thorough:
            return

        for form in self._model.forms:
            yield from self._in_another_form(law, replace(perturbed, form=form))

        shared = self._joint.on_large_graphs(law, perturbed)
        if shared is None:
            for graphs in large_cases(law, self._model.spec, self._corpus, self._sizes):
                yield Case(graphs, perturbed)
        else:
            tally.extend(shared)

    def suspects(self, law: Law, setup: Setup) -> Iterator[Case]:
        """The cases on which a joint round saw a difference. The law's usual cases may miss it."""
        for case in self._joint.suspects.get(law, ()):
            is_of_this_search = replace(case.setup, perturbation_seed=0, form="") == setup
            if is_of_this_search:
                yield case

    def own_cases(self, law: Law, given: Graphs = ()) -> Iterator[Graphs]:
        """The graphs that a law makes for itself, less those that are no input for the model."""
        assert law.own_cases is not None
        rng = self._corpus.rng("own cases")
        for graphs in law.own_cases(self._model, rng, given):
            if all(self._model.spec.schema.admits(graph) for graph in graphs):
                yield tuple(with_choices(graph, rng) for graph in graphs)

    def _first_graphs(self, law: Law, remedied: Setup) -> Iterator[Graphs]:
        if law.own_cases is not None:
            return self.own_cases(law)
        pooled = self._pools(law)
        spoilers = self._spoilers(law, remedied) if pooled and law.thorough else []
        return first_cases(law, self._model.spec, self._corpus, pooled, spoilers)

    def _extra_rounds(
        self, law: Law, given: Setup, perturbed: Setup, tally: Tally
    ) -> Iterator[Case]:
        for number in range(_MOST_EXTRA_ROUNDS):
            if tally.enough:
                return
            setup = given if number % 2 == 0 else perturbed
            rng = self._corpus.rng(f"dealing {number}")
            pooled = self._pools(law)
            extra = self._corpus.extra(number)
            for graphs in deal(law.draws, self._model.spec, extra, rng, pooled):
                yield Case(graphs, setup)

    def _in_another_form(self, law: Law, setup: Setup) -> Iterator[Case]:
        model = self._judge.model(setup)
        if law.lacking(model):
            return
        held_jointly = self._joint.in_another_form(law, setup) is not None
        if held_jointly:
            return
        pooled = not cannot_batch(model) and self._pools(law)
        for graphs in form_cases(law, model.spec, self._corpora[setup.form], pooled):
            yield Case(graphs, setup)

    def _pools(self, law: Law) -> bool:
        """Whether this law gets many graphs at once, only to save calls."""
        if law.draws is Draws.POOL:
            return can_pool(self._model) and self._mates_are_harmless()
        if law.draws is Draws.ANY_POOL:
            # A random choice that is made once a call, and seldom matters, needs many calls.
            needs_many_calls = law.exact and self._model.traits.draws_at_random
            return not cannot_batch(self._model) and not needs_many_calls
        return False

    def _spoilers(self, law: Law, remedied: Setup) -> list[int]:
        """The ids of the graphs that would spoil a pool, by an error or an output not finite."""
        if law.precise or not self._joint.laws:
            return []
        # The joint rounds make these same calls, so the copy usually remembers what they gave.
        seed = self._variety.perturbation_seed
        model = self._judge.model(replace(remedied, precise=True, perturbation_seed=seed))
        graphs = called_alone(self._corpus)
        return [id(graph) for graph in graphs if not is_sound(attempt_alone(model, graph))]


def _under_both_weights(
    law: Law, dealt: Iterator[Graphs], perturbed: Setup, given: Setup
) -> Iterator[Case]:
    """Every case under perturbed weights, and then every third under the given ones."""
    to_repeat = []
    for place, graphs in enumerate(dealt):
        yield Case(graphs, perturbed)
        is_costly = law.draws in (Draws.BATCH, Draws.HISTORY) and len(graphs) > 3
        if perturbed != given and place % 3 == 0 and not is_costly:
            to_repeat.append(Case(graphs, given))
    # A large model is kept in one copy at a time, so switching weights back and forth is slow.
    yield from to_repeat
