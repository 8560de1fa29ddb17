"""One call of a model, to be repeated with some of its arrays changed.

The arrays go by their paths. They are *given* in the call, as ``data.x`` is, or else *held* by the
model, as ``self.table`` is: among its weights, buffers and attributes, or in a function's closure.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gnncheck.containers import tensors
from gnncheck.inference.fixed.array_types import is_dense_floats
from gnncheck.inference.fixed.calls import call_with, called_through
from gnncheck.inference.fixed.holdings import held_values, is_held
from gnncheck.inference.fixed.paths import arrays_in
from gnncheck.inference.fixed.uses import ArrayUses
from gnncheck.inference.symmetry.calls import ExampleCall
from gnncheck.inference.symmetry.places import Arrays
from gnncheck.inference.symmetry.same_outputs import Outputs, comparable
from gnncheck.instruments.locations import enter
from gnncheck.instruments.recorder import Recorder
from gnncheck.properties.engine.clock import before_a_call
from gnncheck.properties.engine.devices import CPU
from gnncheck.properties.engine.seeding import seed_all
from gnncheck.torch_models.caller import as_arrays
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.cpu_trial import KeptOnCpu


class HeldExample(ExampleCall):
    """An example call, together with the arrays that the model holds.

    Each repetition of the call runs on the CPU, on a new copy of the ``template``.

    Attributes:
        positional: how many of the ``arguments`` go by position.
        own_call: the user's ``call=``, if any.
        held_values: all that the model holds, by path, including plain numbers.
        arrays: the given arrays and then the held arrays, but for scalars and empty arrays.
        weights: the paths of the held arrays that are trained.
        flat_shapes: for each argument that ``unflatten`` has reshaped in ``arrays``, the shape in
            which the model takes that argument.
    """

    def __init__(
        self,
        template: ModelCopy,
        arguments: Mapping[str, Any],
        positional: int,
        own_call: Callable[..., Any] | None,
    ) -> None:
        self.template, self.own_call = template, own_call
        self.arguments, self.positional = dict(arguments), positional
        self.held_values = held_values(called_through(own_call, template.model))
        found = arrays_in(self.arguments | self.held_values)
        found = {path: array for path, array in found.items() if array.dim() and array.numel()}
        self.arrays = {path: array.detach().cpu() for path, array in found.items()}
        self.weights = frozenset(path for path in self.held if found[path].requires_grad)
        self._wants_gradient = {path for path in self.given if found[path].requires_grad}
        self.flat_shapes: dict[str, torch.Size] = {}

    @property
    def given(self) -> dict[str, Tensor]:
        return {path: array for path, array in self.arrays.items() if not is_held(path)}

    @property
    def held(self) -> dict[str, Tensor]:
        return {path: array for path, array in self.arrays.items() if is_held(path)}

    @property
    def features(self) -> dict[str, Tensor]:
        """The dense floats among the arguments."""
        return {path: array for path, array in self.given.items() if is_dense_floats(array)}

    @property
    def table_lengths(self) -> set[int]:
        """The number of rows of each held array of floats, such as an embedding table."""
        return {len(array) for array in self.held.values() if is_dense_floats(array)}

    def unflatten(self, path: str, axis: int, num_nodes: int) -> None:
        """Reshape an argument of ``[..., N * C]`` to ``[..., N, C]``, in ``arrays`` only."""
        self.flat_shapes[path] = self.arrays[path].shape
        self.arrays[path] = self.arrays[path].unflatten(axis, (num_nodes, -1))

    @cached_property
    def uses(self) -> ArrayUses:
        """What the call does with each array. This is lazy, since most models never need it."""
        uses = ArrayUses(self.held, self.weights)
        # Some code cannot run under a recorder. What was seen until then still happened.
        with suppress(Exception):
            self._result({}, self.template.copy(), Recorder(uses.note))
        return uses

    def outputs(self, changes: Arrays, copy: ModelCopy | None = None) -> Outputs | None:
        """What the model returns with these arrays changed, or None if it raises."""
        try:
            result = self._result(changes, copy or self.template.copy())
            return comparable(as_arrays(dict(tensors(result, "output"))))
        except (Exception, SystemExit):
            return None

    def _result(self, changes: Arrays, copy: ModelCopy, recorder: Recorder | None = None) -> Any:
        """What this copy of the model returns, on clones of the given arrays with these changes."""
        before_a_call()
        model = called_through(self.own_call, copy.model)
        arrays = {path: array.clone() for path, array in (self.given | dict(changes)).items()}
        for path, shape in self.flat_shapes.items():
            arrays[path] = arrays[path].reshape(shape)
        for path in self._wants_gradient:
            arrays[path].requires_grad_()
        if recorder is not None:  # It reports each tensor by the paths that it came from.
            for path, array in (arrays_in(held_values(model)) | arrays).items():
                recorder.mark(array, path)
        seed_all(0, CPU)
        with KeptOnCpu(), recorder or nullcontext():
            return enter(call_with, model, self.arguments, self.positional, arrays)
