"""Calls a model of one fixed graph with its nodes in another order, or with fewer edges.

A *place* is what counts the nodes in one array: an ``Axis`` or ``IndexValues``. Arrays
go by their paths, such as ``edge_index`` for an argument, or ``self.table`` if the model holds it.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnncheck.generators.notation import settings_of
from gnncheck.inference.example.sparse import stored_entries, with_entries
from gnncheck.inference.fixed.holdings import HELD, forgetting, held_values, holding
from gnncheck.inference.fixed.paths import arrays_in, with_arrays
from gnncheck.inference.symmetry.places import Axis, EntryRows, IndexValues, Place, renumbered


class Block(NamedTuple):
    """Nodes with consecutive numbers, and the ``places`` that count them from 0.

    A recommender's users are one block, and its items the next. Its joined matrix is a place of a
    third block, which has all the nodes.

    Attributes:
        copies: how often the places list all the nodes, end to end, as a batch does.
        width: how many rows in a row each node has there, as in a norm over ``N * C`` channels.
    """

    start: int
    size: int
    places: tuple[Place, ...]
    copies: int = 1
    width: int = 1

    def renumbered(self, arrays: Mapping[str, Tensor], node_order: Tensor) -> dict[str, Tensor]:
        """The arrays that change. ``node_order`` moves no node out of the block."""
        order = node_order[self.start : self.start + self.size] - self.start
        in_copies = [order + number * self.size for number in range(self.copies)]
        first_rows = torch.cat(in_copies) * self.width
        rows = first_rows[:, None] + torch.arange(self.width, device=order.device)
        return renumbered(arrays, self.places, rows.flatten())


class Matrix(NamedTuple):
    """An array whose last two axes hold edges, with the node that each axis starts at."""

    path: str
    first_row: int = 0
    first_column: int = 0


@dataclass(frozen=True)
class FixedGraph:
    """Says what in a call follows the nodes and the edges of its one graph.

    Attributes:
        names: of the arguments that go by position.
        edge_axes: those with a row for each edge of a list.
        matrices: those from which edges are dropped, if there is no such list.
        keeps_state: an earlier call changes a later one's output. If not, what the model stores
            is only a cache for its one graph, and is dropped after each call.
    """

    names: tuple[str, ...]
    blocks: tuple[Block, ...]
    edge_axes: tuple[Axis, ...] = ()
    matrices: tuple[Matrix, ...] = ()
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
        """Node ``i`` is what was node ``node_order[i]``.

        ``kept_edges`` are places in the edge list, or for matrices ``[2, E]`` pairs of new numbers.
        ``own_call`` is the user's ``call=``, if any.
        """
        model = called_through(own_call, model)
        arguments = dict(zip(self.names, args, strict=True)) | keywords
        originals = arrays_in(arguments) | arrays_in(held_values(model), self.paths)
        for path, array in originals.items():
            is_inside_an_argument = path not in arguments and not path.startswith(HELD)
            if is_inside_an_argument:
                originals[path] = _as_encoded(array, node_order.device)

        arrays = originals | self._moved(originals, node_order, kept_edges)
        versions = {path: array._version for path, array in arrays.items()}
        with nullcontext() if self.keeps_state else forgetting(model):
            result = call_with(model, arguments, len(args), arrays)

        # A write into a renumbered array must show as one into the original would.
        for path, array in arrays.items():
            was_written = array._version != versions[path] and array is not originals[path]
            if was_written and (path in arguments or self.keeps_state):
                _write_back(array, originals[path])
        return result

    @property
    def paths(self) -> list[str]:
        """Of all the arrays that move."""
        places = [*(place for block in self.blocks for place in block.places), *self.edge_axes]
        return list(dict.fromkeys(place.path for place in places))

    def _moved(
        self, originals: Mapping[str, Tensor], node_order: Tensor, kept_edges: Tensor | None
    ) -> dict[str, Tensor]:
        arrays = dict(originals)
        if kept_edges is not None:  # They go first, which leaves less to renumber.
            for place in self.edge_axes:
                arrays[place.path] = arrays[place.path].index_select(place.axis, kept_edges)
            for matrix in self.matrices:
                in_old_numbers = node_order[kept_edges]
                arrays[matrix.path] = _with_only(in_old_numbers, arrays[matrix.path], matrix)
        for block in self.blocks:
            arrays |= block.renumbered(arrays, node_order)
        return arrays

    def definition(self, variable: str) -> list[str]:
        """Lines of a script that build it."""
        settings = [f"    {field.name}={value!r}," for field, value in settings_of(self)]
        code = "\n".join([f"{variable} = FixedGraph(", *settings, ")"])
        kinds = (FixedGraph, Block, Matrix, Axis, IndexValues, EntryRows)
        used = [kind for kind in kinds if f"{kind.__name__}(" in code]
        return [
            *(f"from {kind.__module__} import {kind.__name__}" for kind in used),
            "# It renumbers these arrays, so that node i is what was node_order[i].",
            code,
        ]


def called_through(call: Callable[..., Any] | None, model: Any) -> Any:
    """The model and the user's ``call=`` as one function, which holds what either does."""
    if call is None:
        return model
    return lambda *args, **keywords: call(model, *args, *keywords.values())


def call_with(
    model: Any, arguments: Mapping[str, Any], positional: int, arrays: Mapping[str, Tensor]
) -> Any:
    """One call, with these arrays in place of those in the arguments and in the model."""
    items = [(name, with_arrays(value, name, arrays)) for name, value in arguments.items()]
    with holding(model, arrays) as changed:
        return changed(*(value for _, value in items[:positional]), **dict(items[positional:]))


def _as_encoded(array: Tensor, device: torch.device) -> Tensor:
    """A copy of an array inside a container, in float64 if that is the default for this call."""
    is_widened = array.is_floating_point() and torch.get_default_dtype() == torch.float64
    return array.to(device, torch.float64 if is_widened else array.dtype, copy=True)


def _write_back(written: Tensor, original: Tensor) -> None:
    if written.shape == original.shape and original.layout == torch.strided:
        original.detach().copy_(written.detach())


def _with_only(edges: Tensor, array: Tensor, matrix: Matrix) -> Tensor:
    """The matrix with its loops, and with no other entries than those of these edges."""
    height, width = array.shape[-2:]
    loops = torch.arange(height, device=edges.device) + matrix.first_row
    sources, targets = torch.cat([edges, loops.expand(2, -1)], dim=1)
    rows, columns = sources - matrix.first_row, targets - matrix.first_column
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    kept = (rows * width + columns)[is_inside]  # One number for each pair.

    if array.layout == torch.strided:
        is_kept = torch.zeros(height * width, dtype=torch.bool, device=array.device)
        is_kept[kept] = True
        return array * is_kept.view(height, width)
    indices, values = stored_entries(array.to_sparse_coo())
    keys = indices[-2] * width + indices[-1]
    if array.dim() > 2:
        places = torch.isin(keys, kept).nonzero()[:, 0]
    else:  # The keys are sorted, so a large matrix need not be searched through.
        kept = kept.unique()  # That sorts them too, which speeds the search.
        places = torch.searchsorted(keys, kept).clamp(max=len(keys) - 1)
        places = places[keys[places] == kept]
    return with_entries(array, indices[:, places], values[places])
