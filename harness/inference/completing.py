"""Finds the spec of one model, and completes it with the model's limits and outputs.

A ``WorkingSpec`` is a spec under which the model ran, together with those trial calls. Most models
take any graph, and get a ``WorkingSpec``. A model that holds arrays for the nodes of a single
graph, such as ``nn.Embedding(num_nodes, F)``, is a model of one *fixed* graph, and gets a
``FixedSpec``.

``trials`` calls private copies of the model, and ``attempts`` remembers which specs have failed.
"""

from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.attempts import Attempts
from gnncheck.inference.by_name.second_thoughts import reconsidered, stacked_if_likelier
from gnncheck.inference.fixed.binding import FixedSpec, fixed_by_example, fixed_by_probe
from gnncheck.inference.fixed.typed import doubted_if_it_embeds_nodes
from gnncheck.inference.limits import within_limits
from gnncheck.inference.outputs.learning import with_outputs
from gnncheck.inference.proposing import working_spec
from gnncheck.inference.symmetry.samples import with_samples
from gnncheck.inference.trials import TrialCall, Trials, WorkingSpec
from gnncheck.reference.errors import InputError

#: With none of these options, all that is known of the arguments is their names.
_OPTIONS_THAT_SHOW_A_CALL = {"spec", "example", "data", "call", "transform"}


def fixed_or_working_spec(attempts: Attempts, name: str) -> FixedSpec | WorkingSpec:
    """The spec of a model of one fixed graph, or else an ordinary spec under which the model runs.

    ``fixed_by_example`` looks for a fixed graph in the user's own call. ``fixed_by_probe`` looks
    in a call that it builds from an ordinary spec. Each gives None if it finds no fixed graph.
    """
    trials = attempts.trials
    if (fixed := fixed_by_example(trials)) is not None:
        return fixed
    try:
        working = working_spec(attempts, name)
    except InputError:
        if not attempts.failures:
            raise
        # Every spec failed. But a large graph of the user's is only tried in small pieces, and a
        # model that is fixed to the whole graph raises on all of those. So look for that case.
        likeliest_spec, _ = attempts.failures[0]
        calls_that_ran: list[TrialCall] = []
        if (fixed := fixed_by_probe(trials, likeliest_spec, calls_that_ran)) is None:
            raise
        return fixed
    fixed = fixed_by_probe(trials, working.spec, working.calls)
    return fixed or doubted_if_it_embeds_nodes(trials, working)


def completed(trials: Trials, working: WorkingSpec) -> tuple[Spec, list[TrialCall]]:
    """The spec with its limits and its outputs, and all the calls that ran under that spec."""
    options = trials.options
    is_guessed_from_names = not options.keys() & _OPTIONS_THAT_SHOW_A_CALL
    spec, calls = working
    user_stated_the_limits = "spec" in options or trials.domain is not None
    if not user_stated_the_limits:
        spec, calls = within_limits(trials, spec, calls)
    if is_guessed_from_names:
        # A wrong guess may run. `u[batch]` needs u of [graphs, F], but also runs on [N, F].
        spec, calls = reconsidered(trials, spec, calls)

    spec, calls = with_outputs(trials, spec, calls)
    if is_guessed_from_names and "output" not in options:
        # Dense code may run on both [N, F] and [B, N, F]. Its outputs show which was meant.
        spec, calls = stacked_if_likelier(trials, spec, calls)
    if "example" in options and "spec" not in options:
        # In the example, [B, N, F] may be B signals on one graph, and not B graphs.
        spec = with_samples(trials, spec, calls[0])
    return spec, calls
