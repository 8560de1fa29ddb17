"""The user's own call, to be repeated with some of its arrays changed."""

from typing import Any

from gnncheck.containers import tensors
from gnncheck.encode.tensors import as_array_of
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.leaves import Example, RunModel
from gnncheck.inference.example.watching import own_copy
from gnncheck.inference.symmetry.places import Arrays
from gnncheck.reference.graphs.graph import Array
from gnncheck.torch_models.caller import as_arrays

Outputs = dict[str, Array]


class ExampleCall:
    """One call of the model, as arrays by their paths.

    Args:
        run: calls a new copy of the model on some arguments.

    Attributes:
        arrays: those that can be changed, on the CPU.
    """

    def __init__(self, example: Example, run: RunModel) -> None:
        self._example, self._run = example, run
        given = {leaf.path: leaf.given for leaf in example.leaves if leaf.is_one_array}
        self.arrays = {path: array.detach().cpu() for path, array in given.items()}

    def outputs(self, changes: Arrays) -> Outputs | None:
        """The floats that it returns, or its integers if it has no floats. None if it raises."""
        try:
            values = {leaf: _value_for(leaf, changes) for leaf in self._example.leaves}
            result = self._run(self._example.arguments(values))
            return comparable(as_arrays(dict(tensors(result, "output"))))
        except (Exception, SystemExit):
            return None


def comparable(outputs: Outputs) -> Outputs:
    """The outputs of floats, or all of them if there are none.

    Integers beside floats are often numbers of rows, which renumbering changes.
    """
    floats = {path: values for path, values in outputs.items() if values.dtype.kind == "f"}
    return floats or outputs


def _value_for(leaf: Leaf, changes: Arrays) -> Any:
    if leaf.path not in changes:
        return own_copy(leaf.value)
    array = changes[leaf.path].detach().to(leaf.dtype).clone()
    if leaf.form == "EdgeIndex":
        return type(leaf.value)(array, sparse_size=leaf.value.sparse_size())
    return as_array_of(leaf.form, array.requires_grad_(leaf.given.requires_grad))
