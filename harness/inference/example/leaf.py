"""A leaf: one array or integer of the user's example, with all that is known about it.

To *read* a leaf is to decide what it holds, such as node features, and to store that field or
constant in its ``part``. Until then it is *unassigned*. A guess that may be wrong comes with a
*doubt*: a sentence for the user, which makes any failure of a law inconclusive.

To *renumber* the example is to repeat its call with the nodes in another order. That experiment
shows which axes and which indices refer to the nodes.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gnncheck.encode.tensors import name_of_dtype
from gnncheck.generators.spec.field import Field, Guess, Kind
from gnncheck.generators.spec.nesting import Constant, Given
from gnncheck.generators.spec.structure_kinds import Owner
from gnncheck.inference import names
from gnncheck.inference.example.integer_lists import is_ragged, lists_nodes_by_graph
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.libraries import to_array

#: A constant with more numbers than this is not written out in a spec.
_MAX_WRITTEN_NUMBERS = 256


@dataclass(eq=False)
class Leaf:
    """One array or integer of the example, such as ``x_dict['user']``.

    Attributes:
        name: the innermost name in its path, such as ``pos`` for ``data.pos``.
        original: the object that the user gave, which may be a list or a NumPy array.
        original_tensor: the same values as a torch tensor.
        form: the type to turn a tensor back into for the model, such as "numpy".
        dtype: the user's. ``original_tensor`` is int64 in place of a rare one, such as uint32.
        dict_key: its key, if it sits in a dict. That is often a node type or a relation.
        in_pyg_data: whether it is an attribute of a PyG ``Data``.
        in_graph_list: whether it is inside a list that has an item for each graph.
        is_one_of_several: whether the user gave further graphs, each with its own such leaf.
        varying_axes: the axes whose length differs between those graphs.
        declaration: what the user said of it in ``inputs=``, such as "ref:cluster". Or empty.
        pending_doubt: a doubt that one rule has left, for the later rule that reads the leaf.
        moved_axis: (source, destination), as for ``torch.movedim``. It is (2, 1) if the leaf is
            ``[B, F, N]`` and the rules are to see it as ``[B, N, F]``.
        known_node_axes: the axes that count nodes, if renumbering the example has shown them. It is
            empty if there are none, and None if that is not known.
        known_to_index_nodes: likewise, whether its values are numbers of nodes, or None.
        uses: each time that the model was seen to index with it, and how.
        slices: if its columns differ in kind, as (head, relation, tail) do, a leaf for each.
        slice_axis: the axis along which those were cut.
        part: the field or constant that it was read as, or None.
    """

    path: str
    name: str
    original: Any
    original_tensor: torch.Tensor
    form: str
    dtype: torch.dtype
    dict_key: Any = None
    in_pyg_data: bool = False
    in_graph_list: bool = False
    is_one_of_several: bool = False
    declaration: str = ""
    pending_doubt: str = ""
    varying_axes: Collection[int] = ()
    moved_axis: tuple[int, int] | None = None
    known_node_axes: tuple[int, ...] | None = None
    known_to_index_nodes: bool | None = None
    uses: list[Any] = field(default_factory=list)
    slices: list["Leaf"] = field(default_factory=list)
    slice_axis: int = -1
    part: Any = None

    @property
    def tensor(self) -> torch.Tensor:
        """The values as the rules see them, with ``moved_axis`` applied."""
        if self.moved_axis is None:
            return self.original_tensor
        return self.original_tensor.movedim(*self.moved_axis)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def is_dense(self) -> bool:
        return self.original_tensor.layout == torch.strided

    @property
    def is_sparse_matrix(self) -> bool:
        """``[N, M]``, or ``[N, M, F]`` with features in each entry."""
        tensor = self.original_tensor
        return not self.is_dense and tensor.dim() - tensor.dense_dim() == 2

    @property
    def is_one_array(self) -> bool:
        """False for ragged lists of each node's neighbours, and lists of each graph's nodes."""
        return not is_ragged(self.original) and not lists_nodes_by_graph(self.original)

    @property
    def holds_integers(self) -> bool:
        """Whether it is a dense array of integers. Bytes that are all 0 or 1 count as a mask."""
        dtype = self.original_tensor.dtype
        if not self.is_dense or dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
            return False
        return dtype != torch.uint8 or bool((self.original_tensor > 1).any())

    @property
    def is_python_int(self) -> bool:
        return isinstance(self.original, int)

    @property
    def is_like_batch_vector(self) -> bool:
        """Whether it starts at 0 and rises by at most 1, as ``[0, 0, 1, 1, 2]`` does."""
        if len(self.shape) != 1 or not self.shape[0]:
            return False
        return bool(self.array[0] == 0 and np.isin(np.diff(self.array), (0, 1)).all())

    @property
    def is_declared(self) -> bool:
        """Whether the user has said in ``inputs=`` what it holds."""
        return bool(self.declaration)

    @property
    def is_known_to_have_no_node_axis(self) -> bool:
        return self.known_node_axes == ()

    @property
    def suggests_categories(self) -> bool:
        """Whether it is declared or named as categories. A name of one letter says too little."""
        has_telling_name = self.is_declared or len(self.name) > 1
        return has_telling_name and (self.suggested_role or "").endswith("category")

    @property
    def declared_role(self) -> str:
        """The role that the user declared, without any detail after a colon. Empty if none."""
        return self.declaration.partition(":")[0]

    @property
    def suggested_role(self) -> str | None:
        """The declared role, or else the one that its name suggests."""
        return self.declared_role or names.role_of(self.name)

    @property
    def suggests_edge_rows(self) -> bool:
        """Whether it is declared or named as having a row for each edge, or each queried pair."""
        if self.suggested_role is None:
            return names.says(self.name, names.EDGE_WORDS)
        return self.suggested_role.startswith("edge") or self.suggested_role == "queries"

    @cached_property
    def array(self) -> Array:
        """``tensor`` as a dense NumPy array."""
        return to_array(self.tensor.to_dense())

    def was_used(self, *ways: Enum) -> bool:
        """Whether the model was seen to use it in any of these ways, such as ``How.GATHERS``."""
        return any(use.how in ways for use in self.uses)

    def was_only_used(self, way: Enum) -> bool:
        return {use.how for use in self.uses} == {way}

    def is_like_adjacency(self, rank: int) -> bool:
        """Whether it is a square matrix that more likely holds edges than features.

        That is ``[N, N]`` for ``rank=2``, and ``[B, N, N]`` for ``rank=3``.
        """
        if len(self.shape) != rank or self.shape[-1] != self.shape[-2]:
            return False
        if self.known_node_axes is not None:
            return len(self.known_node_axes) == 2
        if self.suggested_role == "adjacency" or not self.is_dense:
            return True
        return self.suggested_role is None and bool((self.original_tensor == 0).any())

    def move_axis(self, source: int, destination: int) -> None:
        """Show it to the rules with an axis moved. The model still gets it as it was."""
        self.moved_axis = source, destination
        vars(self).pop("array", None)  # It was cached with the old order of axes.

    def cut(self, axis: int, widths: Sequence[int] | None = None) -> list["Leaf"]:
        """Cut it along an axis into ``slices``, which are each read as a leaf of their own.

        ``[E, 3]`` gives three of ``[E]``. With ``widths=[1, 2]``, it gives ``[E]`` and ``[E, 2]``.
        """
        self.slice_axis, self.slices = axis, []
        sizes = list(widths) if widths else 1
        for place, block in enumerate(self.original_tensor.split(sizes, axis)):
            values = block.squeeze(axis)
            piece = replace(
                self,
                path=f"{self.path}<{place}>",
                original=values,
                original_tensor=values,
                slices=[],
                known_node_axes=None,
                varying_axes=[0] if self.varying_axes else [],  # The table's rows now come first.
            )
            self.slices.append(piece)
        return self.slices

    def field_of_pyg_batch(self) -> Field | None:
        """The field of a batch vector, if this leaf is the ``batch`` of a PyG ``Batch``. Else None.

        A spec has no field for it, since PyG makes it when it collates. But it is needed to cut the
        example into its graphs.
        """
        if self.in_pyg_data and self.name == "batch":
            return Field("node", Owner(), type=self.dict_key)
        return None

    def forms_a_pair_with(self, second: "Leaf") -> bool:
        """Whether the two are items 0 and 1 of one list, as in ``(x_source, x_target)``."""
        return self.path.endswith("[0]") and second.path == self.path.removesuffix("[0]") + "[1]"

    def guess(self, reason: str, doubt: str = "") -> Guess | None:
        """The record of why it was read so, or None if the user declared it."""
        return None if self.is_declared else Guess(reason, doubt)

    def read_as(self, rows: str, kind: Kind, reason: str, doubt: str = "", **settings: Any) -> None:
        """Set ``part`` to ``Field(rows, kind, **settings)``, with the leaf's own dtype and form.

        ``reason`` and ``doubt`` are shown to the user.
        """
        if self.moved_axis is not None:
            # A field's `axes` lists where the model has its axis of graphs, if any, and of rows.
            # That is (1,) for [F, N] seen as [N, F], and (0, 2) for [B, F, N] seen as [B, N, F].
            axis_of_rows, destination = self.moved_axis
            axes_of_graphs = range(destination)  # Any axis before the rows counts the graphs.
            settings.setdefault("axes", (*axes_of_graphs, axis_of_rows))
        if settings.get("shape") == kind.shape:  # The kind implies it, so it need not be printed.
            del settings["shape"]
        self.part = Field(
            rows,
            kind,
            dtype=name_of_dtype(self.dtype),
            array=self.form,
            requires_grad=self.original_tensor.requires_grad,
            label=names.is_label(self.name),
            guess=self.guess(reason, doubt),
            **settings,
        )

    def read_as_constant(self, doubt: str = "") -> None:
        """Have it passed unchanged in every call.

        A ``Constant`` is written out in a printed spec, and a ``Given`` is taken from the example.
        """
        guess = self.guess("It matches no count of rows", doubt)
        is_small = self.is_dense and 0 < self.original_tensor.numel() <= _MAX_WRITTEN_NUMBERS
        if self.form == "python" and isinstance(self.original, int | list):
            self.part = Constant(self.original, guess=guess)
        elif self.form == "torch" and is_small:
            self.part = Constant(self.original_tensor.tolist(), name_of_dtype(self.dtype), guess)
        else:
            self.part = Given(self.original, guess)


def unassigned(leaves: Sequence[Leaf]) -> list[Leaf]:
    """The leaves that no rule has given a field or a constant yet."""
    return [leaf for leaf in leaves if leaf.part is None]
