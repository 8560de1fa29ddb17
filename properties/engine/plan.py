"""Decides which cases the search of a law tries, and in what order.

1. The corpus, which is the check's fixed set of seeded graphs.
2. Extra rounds of graphs, until enough cases have been decisive.
3. The other *forms* of the call, such as with an optional ``edge_weight``.
4. Large graphs, which cost most.

Fresh weights have zeros and symmetries that hide faults. So most cases run under *perturbed*
weights, which have noise added, and only some under the *given* ones.

Some laws can do steps 1, 3 and 4 together, in *joint rounds* that share their calls. A law that
holds throughout a joint round skips its separate cases for that step.

To *deal* graphs is to group them into cases: singly, in batches or in pools, as ``law.draws`` asks.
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
from gnncheck.reference.graphs.graph import Graph

_MOST_EXTRA_ROUNDS = 15
#: One case in this many is run again under the given weights.
_REPEAT_ONE_IN = 3
#: A batch, or a sequence of calls, of more graphs than this is too costly to run again.
_MOST_GRAPHS_TO_REPEAT = 3


class Plan:
    """The cases of every law on one model.

    Args:
        judge: makes the copy of the model for each setup.
        variety: chooses the noise for the perturbed weights.
        sizes: chooses the large graphs.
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
            self._corpora[form] = corpus.for_spec(spec)
        self._joint = JointRounds(judge, known, self._corpora, sizes)

    def cases(self, law: Law, setup: Setup, remedied: Setup, tally: Tally) -> Iterator[Case]:
        """The cases to try. The joint rounds of steps 1 and 4 add their findings to the tally.

        Add each case's findings to ``tally`` before taking the next case: the extra rounds read it
        to know when to stop.

        Args:
            setup: what the law runs under, with the given weights.
            remedied: that setup before the law's own ``mode`` changed it. It holds only the
                *remedies*: changes that keep another law's failure from breaking this one too.
        """
        perturbed = setup
        if not law.runs_as_given:
            perturbed = replace(setup, perturbation_seed=self._variety.perturbation_seed)

        joint_findings = self._joint.on_the_corpus(law, setup, perturbed)
        if joint_findings is None:
            first_graphs = self._first_graphs(law, remedied)
            yield from _under_both_weights(law, first_graphs, perturbed, setup)
        else:
            tally.extend(joint_findings)
        if law.own_cases is not None:  # It makes its own graphs, so it has no further steps.
            return

        yield from self._extra_rounds(law, setup, perturbed, tally)
        if not law.thorough:  # A brief search ends here.
            return

        for form in self._model.forms:
            yield from self._in_another_form(law, replace(perturbed, form=form))

        joint_findings = self._joint.on_large_graphs(law, perturbed)
        if joint_findings is None:
            for graphs in large_cases(law, self._model.spec, self._corpus, self._sizes):
                yield Case(graphs, perturbed)
        else:
            tally.extend(joint_findings)

    def joint_disagreements(self, law: Law, setup: Setup) -> Iterator[Case]:
        """The cases on which a joint round saw a difference. The law's usual cases may miss it."""
        for case in self._joint.suspects.get(law, ()):
            is_of_this_search = replace(case.setup, perturbation_seed=0, form="") == setup
            if is_of_this_search:
                yield case

    def own_cases(self, law: Law, given: Graphs = ()) -> Iterator[Graphs]:
        """The graphs that a law makes for itself, less those that are no input for the model.

        If graphs are ``given``, the law makes its cases from those alone. Each graph gets the
        random choices that laws make about it, such as a seed, attached as extra arrays.
        """
        assert law.own_cases is not None
        rng = self._corpus.rng("own cases")
        for graphs in law.own_cases(self._model, rng, given):
            if all(self._model.spec.schema.admits(graph) for graph in graphs):
                yield tuple(with_choices(graph, rng) for graph in graphs)

    def _first_graphs(self, law: Law, remedied: Setup) -> Iterator[Graphs]:
        """The graphs of each case in step 1."""
        if law.own_cases is not None:
            return self.own_cases(law)
        pooled = self._pools(law)
        if not law.thorough:  # A brief search.
            return first_cases(law, self._model.spec, self._corpus, pooled)

        corpus = self._corpus
        if law.change is not None and law.change.needs_many_calls(self._model):
            # A rare random choice, or state that builds up slowly, may show in only one call of
            # hundreds. So the law gets the graphs of the thorough profile, which are more.
            corpus = corpus.thorough
        spoilers = self._spoilers(remedied) if pooled and law.runs_as_given else []
        return first_cases(law, self._model.spec, corpus, pooled, spoilers)

    def _extra_rounds(
        self, law: Law, given: Setup, perturbed: Setup, tally: Tally
    ) -> Iterator[Case]:
        """Step 2: new graphs, under each kind of weights in turn, until the tally has enough."""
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
        """Step 3, for the form ``setup.form``."""
        model = self._judge.model(setup)
        if law.lacking(model):  # The law does not apply to this form.
            return
        # The joint round's findings are dropped, since other forms do not count towards a pass.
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
        if law.draws is Draws.ANY_POOL:  # Its check is sound even if mates affect each other.
            # An exact law makes the same call twice. To catch a random choice that is made once a
            # call, and seldom matters, it needs many calls.
            needs_many_calls = law.exact and self._model.traits.draws_at_random
            return not cannot_batch(self._model) and not needs_many_calls
        return False

    def _spoilers(self, remedied: Setup) -> list[int]:
        """The ids of the graphs that give an error or an output that is not finite.

        One such graph wastes the call of its whole pool, so each is better tried alone. The graphs
        are looked for only if there are joint rounds, which make most of the needed calls anyway.
        """
        if not self._joint.laws:
            return []
        seed = self._variety.perturbation_seed
        # This is the setup of the joint rounds, whose outputs are cached.
        model = self._judge.model(replace(remedied, precise=True, perturbation_seed=seed))

        def spoils(graph: Graph) -> bool:
            return not is_sound(attempt_alone(model, graph))

        # The joint rounds call these graphs alone, so they are a free sample. If none of them
        # spoils, the other graphs are presumed sound too.
        if not any(map(spoils, called_alone(self._corpus))):
            return []
        graphs = [*self._corpus.small, *self._corpus.varied, *self._corpus.extreme]
        return [id(graph) for graph in graphs if spoils(graph)]


def _under_both_weights(
    law: Law, dealt: Iterator[Graphs], perturbed: Setup, given: Setup
) -> Iterator[Case]:
    """Every case under perturbed weights, and then some again under the given ones."""
    to_repeat = []
    for place, graphs in enumerate(dealt):
        yield Case(graphs, perturbed)
        is_costly = (
            law.draws in (Draws.BATCH, Draws.HISTORY) and len(graphs) > _MOST_GRAPHS_TO_REPEAT
        )
        if perturbed != given and place % _REPEAT_ONE_IN == 0 and not is_costly:
            to_repeat.append(Case(graphs, given))
    # A large model is kept in one copy at a time, so switching weights back and forth is slow.
    yield from to_repeat
