"""Says which laws cannot be tried on a model of another framework, so that they are skipped.

Such a law is *unserved*. If it ran, it would pass without having tested anything.

A *backend* is gnncheck's support for one framework, such as JAX or DGL. A *bridge* is a torch
module that runs a model of such a framework. A *binding* is the user's model, with the way to call
it and what is known about it.
"""

from collections.abc import Collection
from dataclasses import replace

from gnncheck.frameworks.dgl_backend import Blocks
from gnncheck.frameworks.protocol import Backend
from gnncheck.frameworks.registry import BACKENDS, backend_of_graphs
from gnncheck.generators.spec.nesting import Record
from gnncheck.generators.spec.spec import Batching, Spec
from gnncheck.properties.engine.model import Traits
from gnncheck.torch_models.binding import Binding
from gnncheck.torch_models.bridge import Bridge

_ON_GRADIENTS = ("gradients", "backward", "uses_weights")
_ON_MODULES = ("trainable", "training", "reset", "reload")


def _record_classes(spec: Spec) -> list[type]:
    """The classes of the spec's records: objects with named fields, such as a DGL graph."""
    found = (part.find_class() for _, part in spec.walk() if isinstance(part, Record))
    return [kind for kind in found if kind is not None]


def graph_backends(spec: Spec) -> list[Backend]:
    """The backends whose graphs the model takes."""
    return list(filter(None, map(backend_of_graphs, _record_classes(spec))))


def array_backends(spec: Spec) -> list[Backend]:
    """The backends whose arrays the model takes as they are, with no bridge."""
    return [BACKENDS[field.array] for field in spec.fields if field.array in BACKENDS]


def note_unserved_laws(binding: Binding, asked: Collection[str]) -> None:
    """Mark the unserved laws in the model's traits, and list them in the report.

    Only the laws in ``asked`` are listed, or all of them if ``asked`` is empty. The report also
    gets the backends' notes, and what was left out of batching and of DGL's sampling.
    """
    spec = binding.caller.spec
    unserved = _unserved(binding)
    binding.traits = replace(binding.traits, unserved=unserved)
    listed = dict(unserved)
    is_foreign = graph_backends(spec) or isinstance(binding.template.root, Bridge)
    has_fixed_batch_size = spec.marks_graphs and spec.batching is Batching.NONE
    if is_foreign and has_fixed_batch_size:
        listed["batching"] = "the model is made for as many graphs as the example has"
    by_reason: dict[str, list[str]] = {}
    for law, reason in listed.items():
        if not asked or law in asked:
            by_reason.setdefault(reason, []).append(law)
    for reason, laws in by_reason.items():
        binding.not_tried.append(f"{', '.join(laws)}: {reason}")
    for backend in binding.bridged_backends:
        binding.notes += backend.notes
    if Blocks in _record_classes(spec):
        binding.not_tried.append("sampling: in each block, every node was a destination")


def _unserved(binding: Binding) -> dict[str, str]:
    """The reason for each law that cannot be tried, by the law's name."""
    root = binding.template.root
    if isinstance(root, Bridge):
        return _unserved_by_bridge(root, binding.traits)
    return _unserved_without_bridge(binding.caller.spec, binding.traits)


def _unserved_by_bridge(bridge: Bridge, traits: Traits) -> dict[str, str]:
    unserved = dict.fromkeys(_ON_MODULES, "the model is no torch module")
    if not traits.has_weights:
        unserved["uses_weights"] = "it was given no weights: pass them as an argument"
    if bridge.no_gradients is not None:
        unserved |= dict.fromkeys(_ON_GRADIENTS, bridge.no_gradients)
    if bridge.rebuilds_model:
        unserved["stateless"] = "the model is put together again for each call"
    return unserved | dict(bridge.backend.unserved)


def _unserved_without_bridge(spec: Spec, traits: Traits) -> dict[str, str]:
    unserved: dict[str, str] = {}
    for_arrays = array_backends(spec)
    if for_arrays and not traits.has_gradients and not traits.has_weights:
        reason = f"a function of {for_arrays[0].name} arrays has no gradients and no training mode"
        unserved |= dict.fromkeys([*_ON_GRADIENTS, *_ON_MODULES], reason)
    # Each backend lists the laws that it cannot serve. JAX's list holds only for a model that takes
    # JAX arrays, and not for one that takes a jraph graph filled with another library's arrays.
    for_graphs_only = [each for each in graph_backends(spec) if not each.array_type]
    for backend in [*for_arrays, *for_graphs_only]:
        unserved |= backend.unserved
    return unserved
