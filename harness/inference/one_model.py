"""Binds one model: finds a spec under which it runs, and measures the model under that spec.

The resulting *binding* is the spec and the model together. Its ``not_tried`` has lines for the
report, on what the check will leave out.

``Trials`` calls private copies of the model on small graphs, and each call that ran is a
``TrialCall``. Most models take any graph, and get a ``WorkingSpec``. A model that holds arrays for
the nodes of a single graph, such as an embedding of each node, gets a ``FixedSpec``.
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
from gnncheck.inference.completing import completed, fixed_or_working_spec
from gnncheck.inference.conventions import untried_conventions
from gnncheck.inference.example.index_habits import untried_repeats
from gnncheck.inference.example.placeholders import untried_values
from gnncheck.inference.fixed.binding import FixedSpec
from gnncheck.inference.geometry.declared import roles_only
from gnncheck.inference.geometry.outputs import with_spatial_outputs
from gnncheck.inference.geometry.structures import with_structures_read
from gnncheck.inference.geometry.vectors import untried_motions
from gnncheck.inference.optional import other_forms
from gnncheck.inference.proposing import working_spec
from gnncheck.inference.trials import TrialCall, Trials, WorkingSpec
from gnncheck.inference.unfinished import reporting_bugs, unvaried_arrays
from gnncheck.options import Options
from gnncheck.properties.engine.devices import CPU, quietly, resolve_device, silenced
from gnncheck.properties.engine.model import Traits
from gnncheck.reference.errors import InputError
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.measuring import measure, note_unread_outputs, track_what_is_untried
from gnncheck.torch_models.signature import forward_of, parameters
from gnncheck.torch_models.torch_model import TorchModel
from gnncheck.torch_models.unserved import note_unserved_laws


def bind_one(
    model: Any,
    options: Options,
    name: str,
    given: Sequence[Graph],
    *,
    like: Spec | None = None,
    is_compared: bool = False,
) -> Binding:
    """The model's binding. Raises InputError, with the way out, if the model cannot be called.

    Args:
        given: graphs that the domain must admit.
        like: if two models are compared, the other model's spec, which is tried first.
        is_compared: whether the model is one of two that should agree.
    """
    if isinstance(model, type):
        raise InputError(f"{name} is a class: pass an instance, such as {name}(...)")

    def bind_in_torch(model: Any, options: Options) -> Binding:
        template = _private_copy(model, options, name)
        devices = (tensor.device for tensor in template.weights or template.tensors)
        device = resolve_device(options.get("device") or next(devices, CPU))
        with quietly(0, device), silenced("stderr"):  # Seed 0, and none of the model's printing.
            template.set_mode(bool(options.get("training")))
            return _Binder(name, options, device, like, is_compared).bind(template, given)

    # From the ASE library, molecules become PyG data, and a calculator becomes a function.
    model, options = with_structures_read(model, options)
    return in_any_framework(bind_in_torch, model, options)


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
        # The trials first find the inputs without regard to geometry. So declarations such as
        # inputs={"v": "vector"} are set aside here, and `Attempts` applies them once a spec runs.
        options = roles_only(self.options)
        try:
            return self._bind(Trials(template, options, CPU, given, kept_on_cpu=self.device != CPU))
        except InputError:
            if self.device == CPU:
                raise
        binding = self._bind(Trials(template, options, self.device, given))
        binding.notes.append(
            f"it does not run on the CPU, so its calls went to {self.device} with no full trial "
            "on the CPU first: an index out of range may leave the GPU unusable"
        )
        return binding

    def _bind(self, trials: Trials) -> Binding:
        attempts = Attempts(trials, self.options)
        # A bug in gnncheck is reported along with what had been found of the inputs.
        with reporting_bugs(lambda: attempts.latest.inputs):
            if self.is_compared:
                found: FixedSpec | WorkingSpec = working_spec(attempts, self.name, like=self.like)
            else:
                found = fixed_or_working_spec(attempts, self.name)
            if isinstance(found, WorkingSpec):
                return self._for_any_graph(trials, *completed(trials, found))
            return self._for_one_graph(trials, found)

    def _for_one_graph(self, trials: Trials, fixed: FixedSpec) -> Binding:
        binding = self._measured(trials, fixed.spec, fixed.probes)
        fixed.note_in(binding)
        # The report will list the arguments that were never passed, and the lines that never ran.
        track_what_is_untried(binding)
        return binding

    def _for_any_graph(self, trials: Trials, spec: Spec, calls: Sequence[TrialCall]) -> Binding:
        binding = self._measured(trials, spec, calls)
        binding.not_tried += _not_tried(spec, self.options.get("data"))

        # A form is the call with one optional argument more or less. A form is usually dropped if
        # the model ignores that argument. In a comparison it is kept, since the other model may use
        # the argument.
        keep_ignored = self.is_compared
        for form in other_forms(trials, spec, calls[0], keep_ignored, binding.not_tried):
            with suppress(InputError):
                binding.forms[form.name] = self._measured(trials, form.spec, form.calls)
        track_what_is_untried(binding)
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
        # The report will list any returned tensor that the spec lacks, since no law compares it.
        note_unread_outputs(binding, calls[0].paths)
        measure(binding, [call.arrays for call in calls])
        # The report will also list any chosen law that the model's framework cannot run.
        law_names = [law if isinstance(law, str) else law.name for law in options.get("laws") or ()]
        note_unserved_laws(binding, law_names)

        # Learn which outputs turn with the positions, as forces do.
        spec = with_spatial_outputs(TorchModel(binding), options)
        binding.caller = replace(binding.caller, spec=spec)
        if "laws" not in options:
            # If an input may hold vectors but is not known to, say that rotations were not tried.
            binding.not_tried += untried_motions(spec)

        # A model of forces calls autograd inside `forward`, often as
        #     torch.autograd.grad(energy, pos, create_graph=training)
        # Its forces then have gradients only if `training` is True. The caller sets the argument
        # that `training_switch` names to True whenever a law asks for gradients.
        calls_autograd = binding.differentiates
        if calls_autograd and "call" not in options:
            keywords = parameters(trials.template.model)[spec.positional :]
            if any(each.name == "training" for each in keywords):
                binding.caller = replace(binding.caller, training_switch="training")
        return binding


def _not_tried(spec: Spec, data: Any) -> list[str]:
    """Lines for the report, on the inputs that the model will never be given under this spec."""
    return [
        # Only some graphs of a large `data=` are used.
        *unread_graphs(data, len(spec.examples)),
        # A list of node pairs never names a node twice, if the user's list does not.
        *untried_repeats(spec),
        # What the model relies on is kept, such as nodes that are sorted by time.
        *untried_conventions(spec),
        # An array that was taken for a constant is the same in every call.
        *unvaried_arrays(spec),
        # All nodes keep the same features, if the user's nodes have the same features.
        *untried_values(spec),
    ]
