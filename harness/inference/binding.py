"""Tries the proposed specs on a model, and binds it with the first that runs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import torch

from gnncheck.generators.domain import Domain
from gnncheck.generators.spec.nesting import Given, PygData
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.inference.bridging import in_any_framework
from gnncheck.inference.by_data import (
    reader_of_data,
    sample_of,
    specs_for,
    specs_for_generated_data,
    unread_graphs,
)
from gnncheck.inference.by_name.proposals import ByName, might_be_stacked, stacked
from gnncheck.inference.by_name.roles import RoleFields
from gnncheck.inference.by_name.unnamed import reconsidered
from gnncheck.inference.conventions import (
    untried_orders,
    with_edge_convention,
    with_node_convention,
)
from gnncheck.inference.editing import edited, with_positions
from gnncheck.inference.example.fitting import untried_repeats
from gnncheck.inference.example.leaves import as_arguments, further_calls
from gnncheck.inference.example.reading import Reader, with_example
from gnncheck.inference.fixed.binding import FixedSpec, fixed_by_example, fixed_by_probe
from gnncheck.inference.geometry.declared import roles_only
from gnncheck.inference.geometry.inputs import with_geometry
from gnncheck.inference.geometry.outputs import with_spatial_outputs
from gnncheck.inference.geometry.structures import with_structures_read
from gnncheck.inference.geometry.trying import untried_motions
from gnncheck.inference.library_graphs import with_known_roles, with_spares_marked
from gnncheck.inference.limits import within_limits
from gnncheck.inference.names import role_of
from gnncheck.inference.optional import other_forms
from gnncheck.inference.outputs.learning import stacked_is_likelier, with_outputs
from gnncheck.inference.symmetry.choosing import Working, chosen_reading
from gnncheck.inference.symmetry.samples import with_samples
from gnncheck.inference.translating import as_array_examples, as_dgl_examples
from gnncheck.inference.trials import SIZES, Probe, Trials
from gnncheck.inference.unfinished import reporting_bugs
from gnncheck.options import Options
from gnncheck.properties.engine.devices import CPU, quietly, resolve_device, silenced
from gnncheck.properties.engine.model import ModelError, OutsideDomain, Traits
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.compiled import has_compiled_code, uncompiled
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.exported import ExportedModel, as_model
from gnncheck.torch_models.flat_calls import Held
from gnncheck.torch_models.measuring import (
    measure,
    note_unread_outputs,
    run_compiled,
    watch_for_gaps,
)
from gnncheck.torch_models.pairs import pair_up
from gnncheck.torch_models.signature import forward_of, name_of, parameters
from gnncheck.torch_models.torch_model import TorchModel
from gnncheck.torch_models.unserved import note_unserved_laws

_MAX_SPECS = 800
#: The options that say how to call one model, and so may not fit a second.
_OF_ONE_SIGNATURE = {
    "example",
    "data",
    "call",
    "transform",
    "spec",
    "inputs",
    "outputs",
    "positions",
}


def bind(
    model: Any,
    options: Options | None = None,
    *,
    name: str | None = None,
    other: Any = None,
    given: Sequence[Graph] = (),
) -> TorchModel:
    """The model as laws see it. Raises InputError, with the way out, if it cannot be called.

    ``other`` is a second model that it should agree with. Unless a domain is declared, it
    takes in the kinds of edge that the ``given`` graphs have.
    """
    options = options or Options()
    model, other = as_model(model), as_model(other)
    was_compiled = uncompiled(model) is not model
    if other is None:
        model = uncompiled(model)
    name = name or name_of(model)
    if other is not None:
        binding, second = _bind_pair(model, other, options, name, given)
        binding.asks_for_edges, second.asks_for_edges = map(_asks_for_edges, (model, other))
        with quietly(0, binding.caller.device), silenced("stderr"):
            run_compiled(binding)
            run_compiled(second)
        return TorchModel(binding)
    binding = _bind(model, options, name, given, is_compared=False)
    if was_compiled or has_compiled_code(binding.template.model, binding.template.root):
        binding.not_tried.append(
            "the compiled code: the laws ran on the model as written, and `same` compares the two"
        )
    return TorchModel(binding)


def _asks_for_edges(model: Any) -> bool:
    return any(role_of(each.name) == "edge_index" for each in parameters(model))


def _bind_pair(
    model: Any, other: Any, options: Options, name: str, given: Sequence[Graph]
) -> tuple[Binding, Binding]:
    """Each is bound on its own. The options that say how to call a model need fit only one."""
    try:
        first = _bind(model, options, name, given, is_compared=True)
    except InputError:
        with suppress(InputError):
            second = _bind(other, options, name_of(other), given, is_compared=True)
            for first in _bindings_like(second, model, options, name, given):
                with suppress(InputError):
                    pair_up(first, second, second_leads=True)
                    return first, second
        raise

    if not options.keys() & _OF_ONE_SIGNATURE:
        # No name reveals a DGL graph, and this spares the hundreds of guesses that would fail.
        for example in as_dgl_examples(first.caller.spec):
            with suppress(InputError):
                dgl_options: Any = {**options, "example": example}
                second = _bind(other, dgl_options, name_of(other), given, is_compared=True)
                if second.caller.spec.has_edges:
                    pair_up(first, second)
                    return first, second
    try:
        second = _bind_second(other, first, options, given)
        pair_up(first, second)
    except InputError:
        for second in _bindings_like(first, other, options, name_of(other), given):
            with suppress(InputError):
                pair_up(first, second)
                return first, second
        raise
    return first, second


def _bindings_like(
    leader: Binding, model: Any, options: Options, name: str, given: Sequence[Graph]
) -> Iterator[Binding]:
    """The ways that run to hand the leader's graphs to a model of another signature."""
    spec = leader.caller.spec
    plain: Any = {key: value for key, value in options.items() if key not in _OF_ONE_SIGNATURE}
    by_name = dict(plain)
    for option, rows in (("features", "node"), ("edge_features", "edge")):
        if shapes := [f.shape for f in spec.schema.features if f.rows == rows and f.shape]:
            by_name.setdefault(option, shapes[0][-1])
    candidates: Iterable[Any] = chain(
        ({**plain, "example": example} for example in as_dgl_examples(spec)),
        [by_name],
        ({**plain, "example": example} for example in as_array_examples(spec)),
    )
    for candidate in candidates:
        with suppress(InputError):
            yield _bind(model, candidate, name, given, is_compared=True)


def _bind_second(other: Any, first: Binding, options: Options, given: Sequence[Graph]) -> Binding:
    """The second of two models probably takes the same arguments."""
    spec = first.caller.spec
    like = replace(spec, outputs={}, batches=None)
    unspecified: Any = {key: value for key, value in options.items() if key != "spec"}
    is_frozen = isinstance(other, ExportedModel | torch.jit.ScriptModule)
    names = [each.name for each in parameters(other)] if is_frozen else []
    taken = len(names)
    is_renamed = 0 < taken < len(spec.inputs) and spec.inputs.keys().isdisjoint(names)
    try:
        if not is_renamed:
            return _bind(other, unspecified, name_of(other), given, like, is_compared=True)
    except InputError:
        if not 0 < taken <= len(spec.inputs):
            raise
    # Its exporter renamed its inputs, or it runs only on the sizes that it was traced with.
    inputs = dict(islice(spec.inputs.items(), taken))
    caller = replace(first.caller, spec=replace(spec, inputs=inputs, positional=taken))
    template = ModelCopy.of(other)
    return replace(
        first, name=name_of(other), template=template, caller=caller, forms={}, output_shapes={}
    )


def _bind(
    model: Any,
    options: Options,
    name: str,
    given: Sequence[Graph],
    like: Spec | None = None,
    *,
    is_compared: bool,
) -> Binding:
    if isinstance(model, type):
        raise InputError(f"{name} is a class: pass an instance, such as {name}(...)")
    model, options = with_structures_read(model, options)
    in_torch = partial(_bind_in_torch, name=name, given=given, like=like, is_compared=is_compared)
    return in_any_framework(in_torch, model, options)


def _bind_in_torch(
    model: Any,
    options: Options,
    *,
    name: str,
    given: Sequence[Graph],
    like: Spec | None,
    is_compared: bool,
) -> Binding:
    if "call" not in options:
        if not callable(model):
            raise InputError(f"a model must be a module or a function, got {type(model).__name__}")
        if getattr(forward_of(model), "__func__", None) is torch.nn.Module.forward:
            raise InputError(f"{name} has no forward(): check one of its methods, or give call=")
    with quietly(0, CPU), silenced("stderr"):
        try:
            template = ModelCopy.of(model)
        except Exception as error:
            raise InputError(f"{name} cannot be copied: {type(error).__name__}: {error}") from error
    devices = (tensor.device for tensor in template.weights or template.tensors)
    device = resolve_device(options.get("device") or next(devices, CPU))
    with quietly(0, device), silenced("stderr"):
        template.set_mode(bool(options.get("training")))
        roles = roles_only(options)
        # A wrong guess can trip an assertion on a GPU, which then stays unusable.
        on_cpu = Trials(template, roles, CPU, given, kept_on_cpu=device != CPU)
        try:
            return _Binder(name, on_cpu, options).bind(device, like, is_compared)
        except InputError:
            if device == CPU:
                raise
        # Here a guess reaches the GPU only if it fails on the CPU for want of one.
        on_gpu = Trials(template, roles, device, given)
        binding = _Binder(name, on_gpu, options).bind(device, like, is_compared)
        binding.notes.append(
            f"it does not run on the CPU, so its calls went to {device} with no full trial there: "
            "an index out of range may leave the GPU unusable"
        )
        return binding


class _Binder:
    def __init__(self, name: str, trials: Trials, declared: Options) -> None:
        self._name, self._trials, self._options = name, trials, trials.options
        self._declared = declared
        self._failures: list[tuple[Spec, Exception]] = []
        self._latest = Spec(inputs={})

    def bind(self, device: torch.device, like: Spec | None, is_compared: bool) -> Binding:
        with reporting_bugs(lambda: self._latest.inputs):
            return self._bind(device, like, is_compared)

    def _bind(self, device: torch.device, like: Spec | None, is_compared: bool) -> Binding:
        trials, options = self._trials, self._options
        if not is_compared and (fixed := fixed_by_example(trials)) is not None:
            return self._bound_to_one_graph(fixed, device)
        spec, singles = self._working(like)
        if not is_compared and (fixed := fixed_by_probe(trials, spec, singles)) is not None:
            return self._bound_to_one_graph(fixed, device)
        if "spec" not in options and trials.domain is None and spec.examples:
            spec, singles = within_limits(trials, spec, singles)
        is_by_name = not options.keys() & {"spec", "example", "data", "call", "transform"}
        if is_by_name and (second := reconsidered(spec, trials)) is not spec:
            spec, singles = second, trials.singles(second) or singles
        spec, probes = with_outputs(trials, spec, singles)
        if is_by_name and "output" not in options and might_be_stacked(spec):
            spec, probes = self._stacked_if_likelier(spec, probes)
        if "example" in options and "spec" not in options:
            spec = with_samples(trials, spec, probes[0])
        binding = self._measured(spec, probes, device)
        binding.not_tried += unread_graphs(options.get("data"), len(spec.examples))
        binding.not_tried += untried_repeats(spec) + untried_orders(spec)
        # Of two models, one may ignore an argument that the other uses.
        for form in other_forms(trials, spec, probes[0], is_compared, binding.not_tried):
            with suppress(InputError):
                binding.forms[form.name] = self._measured(form.spec, form.probes, device)
        watch_for_gaps(binding)
        return binding

    def _stacked_if_likelier(self, spec: Spec, probes: list[Probe]) -> tuple[Spec, list[Probe]]:
        """The spec's ``stacked`` twin and its calls, if that runs and is likelier. Else these."""
        trials = self._trials
        twin = stacked(replace(spec, outputs={}, batches=None))
        if twin_singles := trials.singles(twin):
            twin, twin_probes = with_outputs(trials, twin, twin_singles)
            if stacked_is_likelier(trials, spec, twin, twin_probes[0].graphs[0]):
                return twin, twin_probes
        return spec, probes

    def _bound_to_one_graph(self, fixed: FixedSpec, device: torch.device) -> Binding:
        binding = self._measured(fixed.spec, fixed.probes, device)
        fixed.note_in(binding)
        watch_for_gaps(binding)
        return binding

    def _measured(self, spec: Spec, probes: Sequence[Probe], device: torch.device) -> Binding:
        """A binding for a spec that ran, with the model's traits measured on ``device``."""
        trials, options = self._trials, self._options
        caller = trials.caller(spec)
        traits = Traits(
            probe=probes[0].graphs[0],
            training=bool(options.get("training")),
            hops=options.get("hops"),
        )
        binding = Binding(
            self._name,
            trials.template,
            replace(caller, device=device, kept_on_cpu=False),
            traits,
            [probe.graphs for probe in probes],
            options.get("fresh"),
            tries_cpu_first=device != CPU,
        )
        note_unread_outputs(binding, probes[0].paths)
        measure(binding)
        note_unserved_laws(
            binding, [getattr(law, "name", law) for law in options.get("laws") or ()]
        )
        spec = with_spatial_outputs(TorchModel(binding), self._declared)
        binding.caller = replace(binding.caller, spec=spec)
        if "laws" not in options:
            binding.not_tried += untried_motions(spec)
        if binding.differentiates and "call" not in options:
            names = [parameter.name for parameter in parameters(trials.template.model)]
            if "training" in names[spec.positional :]:
                binding.caller = replace(binding.caller, training_switch="training")
        return binding

    def _working(self, like: Spec | None) -> Working:
        """A spec under which the model runs. ``like`` is tried before any other."""
        borrowed = self._first_working([like] if like else [])
        if borrowed and (borrowed.takes_other_sizes or "example" not in self._options):
            return borrowed
        own = self._own_working()
        if own and (own.takes_other_sizes or not borrowed):
            return own
        return borrowed or self._on_other_graphs()

    def _own_working(self) -> Working | None:
        trials, options = self._trials, self._options
        domain = trials.domain or Domain()
        if given := options.get("spec"):
            spec = edited(given, options, RoleFields(trials.template, options, domain))
            return self._first_working([self._completed(spec)])
        if "example" in options:
            return self._from_example()
        by_name = ByName(trials.template, options, domain)
        if "data" in options:

            def try_out(source: Spec) -> Working | None:
                return self._first_working(specs_for(source, trials, by_name))

            return chosen_reading(reader_of_data(trials), try_out, trials)
        if options.keys() & {"call", "transform"}:
            return self._first_working(specs_for_generated_data(trials, by_name))
        return self._first_working(by_name.specs())

    def _from_example(self) -> Working | None:
        trials, options = self._trials, self._options
        found = parameters(trials.template.model)
        arguments, positional = as_arguments(options["example"], found)
        run = partial(trials.run_raw, positional=positional)
        further = further_calls(options["example"], found)

        def try_out(spec: Spec) -> Working | None:
            has_data = any(isinstance(part, PygData) for _, part in spec.walk())
            if "transform" in options and not has_data:
                problem = "transform= works on Data objects"
                raise InputError(f"{problem}: give data= in place of the example")
            return self._first_working([with_spares_marked(replace(spec, positional=positional))])

        reader = Reader(arguments, with_known_roles(arguments, options), run, further)
        return chosen_reading(reader, try_out, trials)

    def _completed(self, spec: Spec) -> Spec:
        """The user's spec, with the graphs and constants of their example or data."""
        if "example" in self._options:
            found = parameters(self._trials.template.model)
            spec = with_example(spec, as_arguments(self._options["example"], found)[0])
        elif "data" in self._options:
            spec = with_example(spec, {"graphs": sample_of(self._options["data"])})
        for path, part in spec.walk():
            lacks_weights = (
                "example" not in self._options and getattr(part, "value", 0) is Held.ARGUMENT
            )
            if isinstance(part, Given) and (part.value is None or lacks_weights):
                raise InputError(f"the spec does not hold the value of {path}: give example= too")
        try:
            spec.schema.admits(self._trials.graph(spec, SIZES[0]))
        except (ValueError, TypeError, LookupError) as error:
            raise InputError(f"no graph can be made for the spec: {error!r}") from error
        return spec

    def _first_working(self, specs: Iterable[Spec]) -> Working | None:
        for spec in islice(specs, _MAX_SPECS):
            self._latest = self._trials.in_domain(spec)
            try:
                return self._with_calls(self._latest)
            except (ModelError, OutsideDomain) as error:
                self._failures.append((self._latest, error))
        return None

    def _with_calls(self, spec: Spec) -> Working:
        """Its geometry is read once a first call has shown the names of the outputs."""
        first = self._first_call(spec)
        if positions := self._options.get("positions"):
            spec = with_positions(spec, positions)
            first = first if spec.examples else self._first_call(spec)
        if (spatial := with_geometry(spec, self._declared, list(first.arrays))) != spec:
            self._latest = spec = spatial
            first = self._first_call(spec)
        if "spec" not in self._options:
            spec = with_edge_convention(self._trials, spec)
            spec = with_node_convention(self._trials, spec)
        return Working(spec, self._trials.singles(spec, first))

    def _first_call(self, spec: Spec) -> Probe:
        trials = self._trials
        return trials.run(spec, trials.samples(spec)[:1] or [trials.graph(spec, SIZES[0])])

    def _on_other_graphs(self) -> Working:
        """Try the first few specs that failed again, on other sizes and then on batches."""
        trials, likeliest = self._trials, [spec for spec, _ in self._failures[:6]]
        # Some models run on few sizes. Find one, and let `any_graph` tell of the rest.
        if "example" not in self._options:
            for spec in likeliest:
                drawn = (trials.graph(spec, size) for size in range(2, 33))
                for graph in chain(trials.samples(spec)[1:], drawn):
                    with suppress(ModelError, OutsideDomain):
                        return Working(spec, trials.singles(spec, trials.run(spec, [graph])))
        # A bare squeeze() breaks a batch of one graph, which is a fault for `any_graph` to show.
        for spec in likeliest:
            if spec.batching is Batching.ANY_SIZES:
                pairs = [[trials.graph(spec, size)] * 2 for size in SIZES]
                if found := trials.successes(spec, pairs):
                    return Working(spec, found)
        raise self._refusal(self._failures)

    def _refusal(self, failures: Sequence[tuple[Spec, Exception]]) -> InputError:
        spec, error = failures[0]
        advice = (
            "Give the width with features= (--features), an argument's role with inputs= "
            "(--input NAME=ROLE), or one real call with example= (--example), as typed graphs need."
        )
        if "spec" in self._options:
            advice = "Edit the spec, or let gnncheck.infer propose one."
        elif spec.examples:
            advice = (
                "If an argument was misread, name its role with inputs=; derived inputs need data= "
                "and transform=; any other way to call it can be given as call=."
            )
        if "cuda" in str(error.__cause__).lower() and "device" not in self._options:
            advice = f'If it runs on a GPU, say so with device="cuda" (--device cuda). {advice}'
        tried = f"none of {len(failures)} guesses ran. " if len(failures) > 1 else ""
        problem = InputError(
            f"cannot call {self._name}: {tried}With {spec.describe()}, {error}\n{advice}"
        )
        problem.__cause__ = error.__cause__
        return problem
