"""Finds a spec under which a model runs, from the best evidence that the user gave.

That is their own spec, or else an example, or data, or the names of the arguments.
"""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

from gnncheck.generators.domain import Domain
from gnncheck.generators.spec.nesting import Given, PygData
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.inference.attempts import Attempts
from gnncheck.inference.by_data import (
    reader_of_data,
    sample_of,
    specs_for,
    specs_for_generated_data,
)
from gnncheck.inference.by_name.proposals import ByName
from gnncheck.inference.by_name.roles import RoleFields
from gnncheck.inference.editing import edited
from gnncheck.inference.example.leaves import as_arguments, further_calls
from gnncheck.inference.example.reading import DATA_ARGUMENT, Reader, with_example
from gnncheck.inference.library_graphs import with_known_roles, with_labels_marked
from gnncheck.inference.symmetry.choosing import chosen_reading
from gnncheck.inference.trials import SIZES, Trials, WorkingSpec
from gnncheck.properties.engine.model import ModelError, OutsideDomain
from gnncheck.reference.errors import InputError
from gnncheck.torch_models.flat_calls import Held
from gnncheck.torch_models.signature import parameters

#: If no spec runs, so many of the first are tried again on graphs of these sizes.
_SPECS_RETRIED, _SIZES_RETRIED = 6, range(2, 33)


def working_spec(attempts: Attempts, name: str, like: Spec | None = None) -> WorkingSpec:
    """A spec under which the model runs, at several sizes if any does. Else an InputError.

    ``like`` is another model's spec, and is tried first.
    """
    has_example = "example" in attempts.trials.options
    borrowed = attempts.first_working([like] if like else [])
    if borrowed and (borrowed.takes_other_sizes or not has_example):
        return borrowed

    own = _own_spec(attempts)
    if own and own.takes_other_sizes:
        return own
    working = borrowed or own or _at_another_size(attempts) or _on_batches_alone(attempts)
    if working is None:
        raise _refusal(attempts, name)
    return working


def _own_spec(attempts: Attempts) -> WorkingSpec | None:
    trials, options = attempts.trials, attempts.trials.options
    if given := options.get("spec"):
        return attempts.first_working([_users_spec(given, trials)])
    if "example" in options:
        return _from_example(attempts)

    by_name = ByName(trials.template, options, trials.domain or Domain())
    if "data" in options:
        return _from_data(attempts, by_name)
    if "call" in options or "transform" in options:  # Both work on Data, which is made up.
        return attempts.first_working(specs_for_generated_data(trials, by_name))
    return attempts.first_working(by_name.specs())


def _users_spec(given: Spec, trials: Trials) -> Spec:
    """The user's spec as their other options edit it, with their example's graphs and constants."""
    options = trials.options
    fields = RoleFields(trials.template, options, trials.domain or Domain())
    spec = edited(given, options, fields)
    if "example" in options:
        arguments, _ = as_arguments(options["example"], parameters(trials.template.model))
        spec = with_example(spec, arguments)
    elif "data" in options:
        spec = with_example(spec, {DATA_ARGUMENT: sample_of(options["data"])})

    for path, part in spec.walk():
        if isinstance(part, Given):  # A constant that only an example can supply, such as `params`.
            lacks_weights = part.value is Held.ARGUMENT and "example" not in options
            if part.value is None or lacks_weights:
                raise InputError(f"the spec does not hold the value of {path}: give example= too")
    try:
        spec.schema.admits(trials.graph(spec, SIZES[0]))
    except (ValueError, TypeError, LookupError) as error:
        raise InputError(f"no graph can be made for the spec: {error!r}") from error
    return spec


def _from_example(attempts: Attempts) -> WorkingSpec | None:
    trials, options = attempts.trials, attempts.trials.options
    accepted = parameters(trials.template.model)
    arguments, positional = as_arguments(options["example"], accepted)
    reader = Reader(
        arguments,
        with_known_roles(arguments, options),
        run=partial(trials.run_raw, positional=positional),
        further=further_calls(options["example"], accepted),
    )

    def try_out(spec: Spec) -> WorkingSpec | None:
        has_data = any(isinstance(part, PygData) for _, part in spec.walk())
        if "transform" in options and not has_data:
            raise InputError("transform= works on Data objects: give data= in place of the example")
        return attempts.first_working([with_labels_marked(replace(spec, positional=positional))])

    return chosen_reading(reader, try_out, trials)


def _from_data(attempts: Attempts, by_name: ByName) -> WorkingSpec | None:
    """The data is read as an example, and its attributes are then matched to the arguments."""
    trials = attempts.trials

    def try_out(spec_of_data: Spec) -> WorkingSpec | None:
        return attempts.first_working(specs_for(spec_of_data, trials, by_name))

    return chosen_reading(reader_of_data(trials), try_out, trials)


def _at_another_size(attempts: Attempts) -> WorkingSpec | None:
    """One of the first failed specs, if it runs at some other size.

    Some models run on few sizes, and the law `any_graph` then tells of the rest.
    """
    trials = attempts.trials
    if "example" in trials.options:
        return None
    for spec, _ in attempts.failures[:_SPECS_RETRIED]:
        made_up = (trials.graph(spec, size) for size in _SIZES_RETRIED)
        untried = trials.samples(spec)[1:]  # The user's first graph is the one that failed.
        for graph in chain(untried, made_up):
            with suppress(ModelError, OutsideDomain):
                return WorkingSpec(spec, trials.single_graph_calls(spec, trials.run(spec, [graph])))
    return None


def _on_batches_alone(attempts: Attempts) -> WorkingSpec | None:
    """One of the first failed specs, if it runs on batches of two graphs.

    A bare ``squeeze()`` breaks a batch of one graph, which is a fault for `any_graph` to show.
    """
    trials = attempts.trials
    for spec, _ in attempts.failures[:_SPECS_RETRIED]:
        if spec.batching is Batching.ANY_SIZES:
            pairs = [[trials.graph(spec, size)] * 2 for size in SIZES]
            if calls := trials.successful_calls(spec, pairs):
                return WorkingSpec(spec, calls)
    return None


def _refusal(attempts: Attempts, name: str) -> InputError:
    """The error for a model that never ran, with what the likeliest spec raised and some advice."""
    options = attempts.trials.options
    spec, error = attempts.failures[0]
    if "spec" in options:
        advice = "Edit the spec, or let gnncheck.infer propose one."
    elif spec.examples:
        advice = (
            "If an argument was misread, name its role with inputs=; derived inputs need data= "
            "and transform=; any other way to call it can be given as call=."
        )
    else:
        advice = (
            "Give the width with features= (--features), an argument's role with inputs= "
            "(--input NAME=ROLE), or one real call with example= (--example), as typed graphs need."
        )
    if "cuda" in str(error.__cause__).lower() and "device" not in options:
        advice = f'If it runs on a GPU, say so with device="cuda" (--device cuda). {advice}'
    advice = " ".join([*spec.doubts, advice])

    count = len(attempts.failures)
    tried = f"none of {count} guesses ran. " if count > 1 else ""
    refusal = InputError(f"cannot call {name}: {tried}With {spec.describe()}, {error}\n{advice}")
    refusal.__cause__ = error.__cause__
    return refusal
