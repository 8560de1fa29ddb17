"""The user's call together with all that the model holds, for the search of symmetries.

That search renumbers axes of the arrays, and sees whether the outputs follow. A model *holds* the
arrays among its weights, buffers and attributes, where it may keep its graph.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from gnncheck.containers import tensors
from gnncheck.inference.fixed.calls import Block, call_with
from gnncheck.inference.fixed.holdings import HELD, arrays_in, held_values
from gnncheck.inference.symmetry.calls import ExampleCall, Outputs, comparable
from gnncheck.inference.symmetry.places import Arrays
from gnncheck.instruments.locations import enter
from gnncheck.properties.engine.clock import before_a_call
from gnncheck.properties.engine.devices import CPU
from gnncheck.properties.engine.seeding import seed_all
from gnncheck.torch_models.caller import as_arrays
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.cpu_trial import KeptOnCpu

#: Is given the arrays of a call by their paths, and gives what to run the call inside.
During = Callable[[Mapping[str, Tensor]], AbstractContextManager[object]]


class HeldExample(ExampleCall):
    """One call of a module, on the CPU. Each repetition runs on a new copy.

    Attributes:
        arrays: those of the arguments, and then those that the model holds.
        weights: the paths of those that are trained.
    """

    def __init__(self, template: ModelCopy, arguments: Mapping[str, Any], positional: int) -> None:
        self.template, self.arguments, self.positional = template, dict(arguments), positional
        found = arrays_in(self.arguments | held_values(template.root))
        found = {path: array for path, array in found.items() if array.dim() and array.numel()}
        self.arrays = {path: array.detach().cpu() for path, array in found.items()}
        self.weights = frozenset(path for path in self.held if found[path].requires_grad)
        self._wants_gradient = {path for path in self.given if found[path].requires_grad}
        #: The true shapes of the arguments that ``arrays`` has in another.
        self.flat_shapes: dict[str, torch.Size] = {}

    @property
    def given(self) -> dict[str, Tensor]:
        return {path: array for path, array in self.arrays.items() if not path.startswith(HELD)}

    @property
    def held(self) -> dict[str, Tensor]:
        return {path: array for path, array in self.arrays.items() if path.startswith(HELD)}

    @property
    def features(self) -> dict[str, Tensor]:
        """The dense floats among the arguments."""
        dense = {path: each for path, each in self.given.items() if each.layout == torch.strided}
        return {path: array for path, array in dense.items() if array.is_floating_point()}

    def unflatten(self, path: str, axis: int, num_nodes: int) -> None:
        """Show an argument of ``[..., N * C]`` as ``[..., N, C]``."""
        self.flat_shapes[path] = self.arrays[path].shape
        self.arrays[path] = self.arrays[path].unflatten(axis, (num_nodes, -1))

    def call(
        self, changes: Arrays, copy: ModelCopy | None = None, during: During | None = None
    ) -> Any:
        """What the model returns with these arrays changed. Its errors are passed on."""
        before_a_call()
        copy = copy or self.template.copy()
        arrays = {path: array.clone() for path, array in (self.given | dict(changes)).items()}
        for path, shape in self.flat_shapes.items():
            arrays[path] = arrays[path].reshape(shape)
        for path in self._wants_gradient:
            arrays[path].requires_grad_()
        seed_all(0, CPU)
        context = during(arrays_in(held_values(copy.root)) | arrays) if during else nullcontext()
        with KeptOnCpu(), context:
            return enter(call_with, copy.model, self.arguments, self.positional, arrays)

    def outputs(self, changes: Arrays, copy: ModelCopy | None = None) -> Outputs | None:
        try:
            return comparable(as_arrays(dict(tensors(self.call(changes, copy), "output"))))
        except (Exception, SystemExit):
            return None


class BlockExample(ExampleCall):
    """Shows the search one block of the nodes, such as a recommender's items.

    The axes and indices that number all the nodes (``whole``) appear as one array, ``JOINED``, with
    a row for each node of the block. Moving its rows moves that part of each of them.
    """

    JOINED = "<joined>"

    def __init__(self, example: HeldExample, whole: Block, start: int, size: int) -> None:
        self._whole_example, self._whole, self._start = example, whole, start
        self.arrays = example.arrays | {self.JOINED: torch.arange(size, dtype=torch.float64)}

    def outputs(self, changes: Arrays) -> Outputs | None:
        changes = dict(changes)
        order = changes.pop(self.JOINED, self.arrays[self.JOINED]).long()
        if len(order.unique()) < len(order):  # It is no permutation.
            return None
        node_order = torch.arange(self._whole.size)
        node_order[self._start : self._start + len(order)] = self._start + order
        arrays = self._whole_example.arrays | changes
        return self._whole_example.outputs(changes | self._whole.renumbered(arrays, node_order))
