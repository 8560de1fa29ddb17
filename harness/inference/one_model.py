"""Binds one model: finds a spec under which it runs, completes that spec, and measures the model.

``Trials`` calls private copies of the model on small graphs, and each call that ran is a
``TrialCall``, with its graphs and outputs. Most models take any graph, and get a ``WorkingSpec``.
One that holds arrays for the nodes of a single graph gets a ``FixedSpec``. The resulting *binding*
is the spec and the model together, with lines for the report on what was not tried.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from gnncheck.generators.spec.spec import Spec
from gnncheck.inference.attempts import Attempts
from gnncheck.inference.bridging import in_any_framework
from gnncheck.inference.by_data import unread_graphs
from gnncheck.inference.by_name.second_thoughts import reconsidered, stacked_if_likelier
from gnncheck.inference.conventions import untried_conventions
from gnncheck.inference.example.fitting import untried_repeats
from gnncheck.inference.example.placeholders import untried_values
from gnncheck.inference.fixed.binding import FixedSpec, fixed_by_example, fixed_by_probe
from gnncheck.inference.fixed.typed import doubted_if_it_embeds_nodes
from gnncheck.inference.geometry.declared import roles_only
from gnncheck.inference.geometry.outputs import with_spatial_outputs
from gnncheck.inference.geometry.structures import with_structures_read
from gnncheck.inference.geometry.vectors import untried_motions
from gnncheck.inference.limits import within_limits
from gnncheck.inference.optional import other_forms
from gnncheck.inference.outputs.learning import with_outputs
from gnncheck.inference.proposing import working_spec
from gnncheck.inference.symmetry.samples import with_samples
from gnncheck.inference.trials import TrialCall, Trials, WorkingSpec
from gnncheck.inference.unfinished import reporting_bugs, unvaried_arrays
from gnncheck.options import Options
from gnncheck.properties.engine.devices import CPU, quietly, resolve_device, silenced
from gnncheck.properties.engine.model import Traits
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.measuring import measure, note_unread_outputs, watch_for_gaps
from gnncheck.torch_models.signature import forward_of, parameters
from gnncheck.torch_models.torch_model import TorchModel
from gnncheck.torch_models.unserved import note_unserved_laws

#: With none of these options, all that is known of the arguments is their names.
_SHOW_A_CALL = {"spec", "example", "data", "call", "transform"}


def bind_one(
    model: Any,
    options: Options,
    name: str,
    given: Sequence[Graph],
    *,
    like: Spec | None = None,
    is_compared: bool = False,
) -> Binding:
    """Raises InputError, with the way out, if the model cannot be called.

    Args:
        given: graphs that the domain must admit.
        is_compared: whether it is one of two models that should agree.
        like: the other model's spec, to try before any other.
    """
    if isinstance(model, type):
        raise InputError(f"{name} is a class: pass an instance, such as {name}(...)")

    def bind_in_torch(model: Any, options: Options) -> Binding:
        template = _private_copy(model, options, name)
        devices = (tensor.device for tensor in template.weights or template.tensors)
        device = resolve_device(options.get("device") or next(devices, CPU))
        with quietly(0, device), silenced("stderr"):
            template.set_mode(bool(options.get("training")))
            return _Binder(name, options, device, like, is_compared).bind(template, given)

    return in_any_framework(bind_in_torch, *with_structures_read(model, options))


def _private_copy(model: Any, options: Options, name: str) -> ModelCopy:
    if "call" not in options:
        if not callable(model):
            raise InputError(f"a model must be a module or a function, got {type(model).__name__}")
        if getattr(forward_of(model), "__func__", None) is torch.nn.Module.forward:
            raise InputError(f"{name} has no forward(): check one of its methods, or give call=")
    with quietly(0, CPU), silenced("stderr"):
        try:
            return ModelCopy.of(model)
        except Exception as error:
            raise InputError(f"{name} cannot be copied: {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class _Binder:
    """What ``bind_one`` was asked for. ``device`` is where the laws will run the model."""

    name: str
    options: Options
    device: torch.device
    like: Spec | None
    is_compared: bool

    def bind(self, template: ModelCopy, given: Sequence[Graph]) -> Binding:
        """Bind the model by trials on the CPU, or on its device if it does not run on the CPU.

        The CPU comes first because on a GPU a wrong guess can leave the device unusable.
        """
        roles = roles_only(self.options)  # What the user said of geometry is applied later.
        try:
            return self._bind(Trials(template, roles, CPU, given, kept_on_cpu=self.device != CPU))
        except InputError:
            if self.device == CPU:
                raise
        binding = self._bind(Trials(template, roles, self.device, given))
        binding.notes.append(
            f"it does not run on the CPU, so its calls went to {self.device} with no full trial "
            "on the CPU first: an index out of range may leave the GPU unusable"
        )
        return binding

    def _bind(self, trials: Trials) -> Binding:
        attempts = Attempts(trials, self.options)
        with reporting_bugs(lambda: attempts.latest.inputs):
            if self.is_compared:
                found: FixedSpec | WorkingSpec = working_spec(attempts, self.name, like=self.like)
            else:
                found = _fixed_or_working(attempts, self.name)
            if isinstance(found, WorkingSpec):
                return self._for_any_graph(trials, *_completed(trials, found))
            return self._for_one_graph(trials, found)

    def _for_one_graph(self, trials: Trials, fixed: FixedSpec) -> Binding:
        binding = self._measured(trials, fixed.spec, fixed.probes)
        fixed.note_in(binding)
        watch_for_gaps(binding)  # In coverage: arguments never passed, and lines never run.
        return binding

    def _for_any_graph(self, trials: Trials, spec: Spec, calls: Sequence[TrialCall]) -> Binding:
        binding = self._measured(trials, spec, calls)
        binding.not_tried += unread_graphs(self.options.get("data"), len(spec.examples))
        binding.not_tried += untried_repeats(spec) + untried_conventions(spec)
        binding.not_tried += unvaried_arrays(spec) + untried_values(spec)

        # A form is the call with one optional argument more or less. Of two models, one may
        # ignore an argument that the other uses, so such a form is kept for a comparison.
        keep_ignored = self.is_compared
        for form in other_forms(trials, spec, calls[0], keep_ignored, binding.not_tried):
            with suppress(InputError):
                binding.forms[form.name] = self._measured(trials, form.spec, form.calls)
        watch_for_gaps(binding)
        return binding

    def _measured(self, trials: Trials, spec: Spec, calls: Sequence[TrialCall]) -> Binding:
        """A binding for a spec that ran, with what the model shows of itself on its device."""
        options = self.options
        training, hops = bool(options.get("training")), options.get("hops")
        binding = Binding(
            self.name,
            trials.template,
            replace(trials.caller(spec), device=self.device, kept_on_cpu=False),
            Traits(probe=calls[0].graphs[0], training=training, hops=hops),
            [call.graphs for call in calls],
            options.get("fresh"),  # The user's function that builds a new instance of the model.
            tries_cpu_first=self.device != CPU,
        )
        note_unread_outputs(binding, calls[0].paths)  # Those that no law will compare.
        measure(binding)
        law_names = [law if isinstance(law, str) else law.name for law in options.get("laws") or ()]
        note_unserved_laws(binding, law_names)  # Those that the model's framework cannot run.

        # Learn which outputs turn with the positions, as forces do.
        spec = with_spatial_outputs(TorchModel(binding), options)
        binding.caller = replace(binding.caller, spec=spec)
        if "laws" not in options:
            binding.not_tried += untried_motions(spec)  # Rotations, if an input may hold vectors.

        # Forces that come from autograd are often differentiable only under training=True.
        if binding.differentiates and "call" not in options:
            keywords = parameters(trials.template.model)[spec.positional :]
            if any(each.name == "training" for each in keywords):
                binding.caller = replace(binding.caller, training_switch="training")
        return binding


def _fixed_or_working(attempts: Attempts, name: str) -> FixedSpec | WorkingSpec:
    """The spec of a model of one fixed graph, or else an ordinary spec under which it runs.

    A model made for one fixed graph shows that in its example, or else by raising on others.
    """
    trials = attempts.trials
    if (fixed := fixed_by_example(trials)) is not None:
        return fixed
    try:
        working = working_spec(attempts, name)
    except InputError:
        if not attempts.failures:
            raise
        # The user's one graph may be so large that only pieces of it were tried.
        likeliest, _ = attempts.failures[0]
        if (fixed := fixed_by_probe(trials, likeliest, singles=[])) is None:
            raise
        return fixed
    fixed = fixed_by_probe(trials, working.spec, working.calls)
    return fixed or doubted_if_it_embeds_nodes(trials, working)


def _completed(trials: Trials, working: WorkingSpec) -> tuple[Spec, list[TrialCall]]:
    """The spec with its limits and its outputs, and all the calls that ran under it."""
    options = trials.options
    is_by_name = not options.keys() & _SHOW_A_CALL
    spec, calls = working
    if "spec" not in options and trials.domain is None:
        spec, calls = within_limits(trials, spec, calls)
    if is_by_name:  # A guess may have run and still be wrong, as with graph features.
        spec, calls = reconsidered(trials, spec, calls)

    spec, calls = with_outputs(trials, spec, calls)
    if is_by_name and "output" not in options:  # The outputs show whether [B, N, F] was meant.
        spec, calls = stacked_if_likelier(trials, spec, calls)
    if "example" in options and "spec" not in options:  # [B, N, F] may be B samples on one graph.
        spec = with_samples(trials, spec, calls[0])
    return spec, calls
