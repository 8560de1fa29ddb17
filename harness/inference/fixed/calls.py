"""Calls a model that is made for one graph, with its nodes in another order or with fewer edges.

Such a model *holds* arrays about its graph, such as an adjacency matrix or an embedding with a row
for each node. For the length of one call, those arrays are changed just as the arguments are.
Arrays go by their paths: ``edge_index`` for an argument, or ``self.emb.weight`` for a held array.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gnncheck.generators.notation import settings_of
from gnncheck.inference.fixed.adjacency import Adjacency
from gnncheck.inference.fixed.blocks import Block
from gnncheck.inference.fixed.holdings import forgetting, held_values, holding, is_held
from gnncheck.inference.fixed.paths import arrays_in, with_arrays
from gnncheck.inference.symmetry.places import Axis, EntryRows, IndexValues


@dataclass(frozen=True)
class FixedGraph:
    """Stands between a caller and the model, and changes the arrays that describe its one graph.

    Attributes:
        positional_names: the names of the arguments that are passed by position.
        blocks: each is a range of nodes, with its ``places``: the axes that have a row for each of
            those nodes, and the indices that hold their ids.
        edge_axes: if the edges are listed, the axes that have a row for each edge.
        matrices: otherwise, the adjacency matrices from which edges are dropped.
        keeps_state: whether an earlier call changes a later call's output. If not, whatever the
            model stores in a call is only a cache for that graph, and is dropped afterwards.
    """

    positional_names: tuple[str, ...]
    blocks: tuple[Block, ...]
    edge_axes: tuple[Axis, ...] = ()
    matrices: tuple[Adjacency, ...] = ()
    keeps_state: bool = False

    def __call__(
        self,
        model: Any,
        /,
        *args: Any,
        node_order: Tensor,
        kept_edges: Tensor | None = None,
        own_call: Callable[..., Any] | None = None,
        **keywords: Any,
    ) -> Any:
        """Call the model on ``args`` and ``keywords``, with its graph changed.

        Args:
            node_order: node ``i`` becomes what was node ``node_order[i]``.
            kept_edges: for an edge list, the positions in that list of the edges to keep. For
                matrices, ``[2, E]``: the two nodes of each edge to keep, after the renumbering.
            own_call: the user's ``call=``, if any.
        """
        model = called_through(own_call, model)
        arguments = dict(zip(self.positional_names, args, strict=True)) | keywords
        originals = arrays_in(arguments) | arrays_in(held_values(model), only=self.moved_paths)
        # The caller has copied and converted each argument that is itself an array. It passes a
        # container, such as a Data, as the user gave it, so the arrays inside are prepared here.
        for path, array in originals.items():
            is_inside_a_container = path not in arguments and not is_held(path)
            if is_inside_a_container:
                originals[path] = _converted_copy(array, node_order.device)

        arrays = originals | self._changed(originals, node_order, kept_edges)
        # torch raises a tensor's _version each time that the tensor is written in place.
        versions = {path: array._version for path, array in arrays.items()}
        with nullcontext() if self.keeps_state else forgetting(model):
            result = call_with(model, arguments, len(args), arrays)

        # If the model wrote into a renumbered copy, write into the original too. Otherwise the laws
        # could not see that the model changes its arguments, or its own state. They only look for
        # a change, so the renumbering is not undone.
        for path, array in arrays.items():
            copy_was_written = array._version != versions[path] and array is not originals[path]
            if copy_was_written and (path in arguments or self.keeps_state):
                _write_back(array, originals[path])
        return result

    @property
    def moved_paths(self) -> list[str]:
        """The paths of the arrays that follow the nodes or the edges, each once."""
        node_places = [place for block in self.blocks for place in block.places]
        return list(dict.fromkeys(place.path for place in [*node_places, *self.edge_axes]))

    def _changed(
        self, originals: Mapping[str, Tensor], node_order: Tensor, kept_edges: Tensor | None
    ) -> dict[str, Tensor]:
        """The arrays with only the kept edges, and with the nodes renumbered."""
        arrays = dict(originals)
        if kept_edges is not None:  # Dropping edges first leaves less to renumber.
            for place in self.edge_axes:
                arrays[place.path] = arrays[place.path].index_select(place.axis, kept_edges)
            for matrix in self.matrices:
                edges_in_old_ids = node_order[kept_edges]
                arrays[matrix.path] = matrix.with_only(edges_in_old_ids, arrays[matrix.path])
        for block in self.blocks:
            arrays |= block.renumbered(arrays, node_order)
        return arrays

    def definition(self, variable: str) -> list[str]:
        """The lines with which a reproduction builds this object, and assigns it to a variable."""
        settings = [f"    {field.name}={value!r}," for field, value in settings_of(self)]
        code = "\n".join([f"{variable} = FixedGraph(", *settings, ")"])
        classes = (FixedGraph, Block, Adjacency, Axis, IndexValues, EntryRows)
        used = [each for each in classes if f"{each.__name__}(" in code]
        return [
            *(f"from {each.__module__} import {each.__name__}" for each in used),
            "# It renumbers these arrays, so that node i is what was node_order[i].",
            code,
        ]


def called_through(call: Callable[..., Any] | None, model: Any) -> Any:
    """The model and the user's ``call=`` as one function.

    Both are in that function's closure, so ``held_values`` finds the arrays that either holds.
    """
    if call is None:
        return model
    # A user's `call=` takes everything by position.
    return lambda *args, **keywords: call(model, *args, *keywords.values())


def call_with(
    model: Any, arguments: Mapping[str, Any], positional: int, arrays: Mapping[str, Tensor]
) -> Any:
    """Call the model once, with these arrays in place of those in the arguments and in the model.

    The first ``positional`` of the arguments are passed by position.
    """
    items = [(name, with_arrays(value, name, arrays)) for name, value in arguments.items()]
    args = [value for _, value in items[:positional]]
    keywords = dict(items[positional:])
    with holding(model, arrays) as changed_model:
        return changed_model(*args, **keywords)


def _converted_copy(array: Tensor, device: torch.device) -> Tensor:
    """A copy on the device. In a precise call, whose default dtype is float64, floats get that."""
    needs_float64 = array.is_floating_point() and torch.get_default_dtype() == torch.float64
    return array.to(device, torch.float64 if needs_float64 else array.dtype, copy=True)


def _write_back(written: Tensor, original: Tensor) -> None:
    """Copy the values over, unless the array is sparse or has lost some edges."""
    if written.shape == original.shape and original.layout == torch.strided:
        original.detach().copy_(written.detach())
