"""The user's own example call, which can be repeated with some of its arrays changed."""

from typing import Any

from gnncheck.containers import tensors
from gnncheck.encode.tensors import as_array_of
from gnncheck.inference.example.leaf import Leaf
from gnncheck.inference.example.leaves import Example, RunModel
from gnncheck.inference.example.watching import own_copy
from gnncheck.inference.symmetry.places import Arrays
from gnncheck.inference.symmetry.same_outputs import Outputs, comparable
from gnncheck.torch_models.caller import as_arrays


class ExampleCall:
    """One call of the model, seen as a dict of arrays by their paths.

    Args:
        run: calls a new copy of the model on some arguments.

    Attributes:
        arrays: the arguments that can be changed, as tensors on the CPU. Ragged lists are left out.
    """

    def __init__(self, example: Example, run: RunModel) -> None:
        self._example, self._run = example, run
        given = {leaf.path: leaf.original_tensor for leaf in example.leaves if leaf.is_one_array}
        self.arrays = {path: array.detach().cpu() for path, array in given.items()}

    def outputs(self, changes: Arrays) -> Outputs | None:
        """What the model returns with these arrays in place of the user's, or None if it raises.

        Integer outputs are left out, unless the model returns no floats.
        """
        try:
            values = {leaf: _value_to_pass(leaf, changes) for leaf in self._example.leaves}
            result = self._run(self._example.arguments(values))
            return comparable(as_arrays(dict(tensors(result, "output"))))
        except (Exception, SystemExit):
            return None


def _value_to_pass(leaf: Leaf, changes: Arrays) -> Any:
    """A copy of the leaf's value or of its replacement, with the user's own class and dtype."""
    if leaf.path not in changes:
        return own_copy(leaf.original)
    array = changes[leaf.path].detach().to(leaf.dtype).clone()
    if leaf.form == "EdgeIndex":  # This class of PyG's also stores the number of nodes.
        return type(leaf.original)(array, sparse_size=leaf.original.sparse_size())
    return as_array_of(leaf.form, array.requires_grad_(leaf.original_tensor.requires_grad))
