"""One tensor or integer of an example, which is called a *leaf*.

To *read* a leaf is to decide what it holds, such as node features, and to store that in its
``part``. Until then it is *unread*.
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
from gnncheck.reference.graphs.graph import Array
from gnncheck.reference.graphs.libraries import to_array

#: A constant with more numbers than this is not written out in a spec.
_MAX_WRITTEN_NUMBERS = 256


@dataclass(eq=False)
class Leaf:
    """A tensor or integer of the example.

    Attributes:
        name: the nearest name above it, as a hint.
        value: as the user gave it. ``given`` is the same as a tensor, and ``form`` restores it.
        dtype: the user's. ``given`` is int64 in place of a rare one, such as uint32.
        key: the node type or relation that it is filed under, if any.
        in_data: whether it is an attribute of a ``Data``.
        declared: the role that the user gave it, if any.
        in_list: whether it is part of a list with an item for each graph.
        has_peers: whether the user gave several graphs one by one.
        doubt: a reading that cannot be ruled out, whatever it is read as.
        varies: its axes whose size differs between the user's graphs.
        moved: an axis that is read elsewhere than it is, as (where it is, where it is read).
        node_axes, names_nodes: its axes that count nodes, and whether its values are numbers of
            nodes. Each is None unless trials of renumbering have shown it.
        uses: what the model was seen to do with it.
        lines: the leaves that it was cut into along ``line_axis``, such as its columns.
        part: what it turns out to be.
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
        """``given``, with any moved axis where it is read."""
        return (
            self.original_tensor
            if self.moved_axis is None
            else self.original_tensor.movedim(*self.moved_axis)
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def is_dense(self) -> bool:
        return self.original_tensor.layout == torch.strided

    @property
    def is_sparse_matrix(self) -> bool:
        """``[N, M]``, or ``[N, M, F]`` with features in each entry."""
        return (
            not self.is_dense and self.original_tensor.dim() - self.original_tensor.dense_dim() == 2
        )

    @property
    def is_one_array(self) -> bool:
        """False for ragged lists of each node's neighbours, and lists of each graph's nodes."""
        return not is_ragged(self.original) and not lists_nodes_by_graph(self.original)

    @property
    def holds_integers(self) -> bool:
        """Whether it holds integers, of any width. Bytes that are all 0 or 1 are a mask."""
        dtype = self.original_tensor.dtype
        if not self.is_dense or dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
            return False
        return dtype != torch.uint8 or bool((self.original_tensor > 1).any())

    @property
    def is_python_int(self) -> bool:
        """Whether it is a plain Python integer."""
        return isinstance(self.original, int)

    @property
    def is_like_batch_vector(self) -> bool:
        """Whether it starts at 0 and rises by at most 1, as a batch vector does."""
        if len(self.shape) != 1 or not self.shape[0]:
            return False
        return bool(self.array[0] == 0 and np.isin(np.diff(self.array), (0, 1)).all())

    @property
    def suggests_categories(self) -> bool:
        """Whether its hint is a category. A name of one letter counts only with a declared role."""
        return (self.suggested_role or "").endswith("category") and bool(
            self.declared_role or len(self.name) > 1
        )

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
        if self.suggested_role is None:
            return names.says(self.name, names.EDGE_WORDS)
        return self.suggested_role.startswith("edge") or self.suggested_role == "queries"

    @cached_property
    def array(self) -> Array:
        return to_array(self.tensor.to_dense())

    def was_used(self, *ways: Enum) -> bool:
        """Whether the model was seen to use it in any of these ways, such as ``How.GATHERS``."""
        return any(use.how in ways for use in self.uses)

    def was_only_used(self, way: Enum) -> bool:
        return {use.how for use in self.uses} == {way}

    def is_like_adjacency(self, rank: int) -> bool:
        """Whether it is one matrix, or a stack, that more likely holds edges than features."""
        if len(self.shape) != rank or self.shape[-1] != self.shape[-2]:
            return False
        if self.known_node_axes is not None:
            return len(self.known_node_axes) == 2
        if self.suggested_role == "adjacency" or not self.is_dense:
            return True
        return self.suggested_role is None and bool((self.original_tensor == 0).any())

    def move_axis(self, source: int, destination: int) -> None:
        """Read it with an axis moved. The model still gets it as it was."""
        self.moved_axis = source, destination
        vars(self).pop("array", None)  # It was cached with the old order of axes.

    def cut(self, axis: int, widths: Sequence[int] | None = None) -> list["Leaf"]:
        """Read each of its lines along an axis as a leaf of its own, or runs of these widths."""
        self.slice_axis, self.slices = axis, []
        for place, run in enumerate(
            self.original_tensor.split(list(widths) if widths else 1, axis)
        ):
            path, values = f"{self.path}<{place}>", run.squeeze(axis)
            line = replace(
                self,
                path=path,
                original=values,
                original_tensor=values,
                slices=[],
                known_node_axes=None,
            )
            line.varying_axes = (
                [0] if self.varying_axes else []
            )  # A line's first axis is the table's rows.
            self.slices.append(line)
        return self.slices

    def field_of_pyg_batch(self) -> Field | None:
        """The field for each node's graph, if it is the ``batch`` of a PyG ``Batch``.

        A spec leaves that out, since collating makes it. Reading the example's graphs needs it.
        """
        if self.in_pyg_data and self.name == "batch":
            return Field("node", Owner(), type=self.dict_key)
        return None

    def forms_a_pair_with(self, second: "Leaf") -> bool:
        """Whether the two are the first and second items of one list."""
        return self.path.endswith("[0]") and second.path == self.path.removesuffix("[0]") + "[1]"

    def guess(self, reason: str, doubt: str = "") -> Guess | None:
        """The record of why it was read so, or None if the user declared its role."""
        return None if self.declaration else Guess(reason, doubt)

    def read_as(self, rows: str, kind: Kind, reason: str, doubt: str = "", **settings: Any) -> None:
        """Set ``part`` to a field. What is plain to see, such as its dtype, is filled in."""
        if self.moved_axis is not None:
            # `axes` says where the graphs and rows are. For [B, F, N], moved (2, 1), it is (0, 2).
            source, destination = self.moved_axis
            settings.setdefault("axes", (*range(destination), source))
        if settings.get("shape") == kind.shape:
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
        guess = self.guess("It matches no count of rows", doubt)
        is_small = self.is_dense and 0 < self.original_tensor.numel() <= _MAX_WRITTEN_NUMBERS
        if self.form == "python" and isinstance(self.original, int | list):
            self.part = Constant(self.original, guess=guess)
        elif self.form == "torch" and is_small:
            self.part = Constant(self.original_tensor.tolist(), name_of_dtype(self.dtype), guess)
        else:
            self.part = Given(self.original, guess)


def unread(leaves: Sequence[Leaf]) -> list[Leaf]:
    return [leaf for leaf in leaves if leaf.part is None]


def _holds_integers(item: Any) -> bool:
    return isinstance(item, list | tuple | set) and all(type(each) is int for each in item)


def are_integer_lists(value: Any) -> bool:
    """Whether it holds lists of integers that make one leaf: a table, members or neighbours.

    Two lists stay two leaves, since they may be the sources and the targets of edges.
    """
    is_long = isinstance(value, list | tuple) and len(value) > 2
    return (is_long and all(map(_holds_integers, value))) or lists_nodes_by_graph(value)


def is_ragged(value: Any) -> bool:
    """Whether it holds sets of integers, or lists of them that are too unequal for a table."""
    if not are_integer_lists(value) or lists_nodes_by_graph(value):
        return False
    return len(set(map(len, value))) > 1 or any(isinstance(item, set) for item in value)


def lists_nodes_by_graph(value: Any) -> bool:
    """Whether it lists the nodes 0, 1, 2, ... of one graph after another."""
    if type(value) is not list or not value or not all(map(_is_run, value)):
        return False
    members = [int(each) for item in value for each in item]
    return len(members) > 2 and members == list(range(len(members)))


def _is_run(item: Any) -> bool:
    is_vector = isinstance(item, torch.Tensor) and item.dim() == 1 and item.dtype == torch.int64
    return (is_vector or _holds_integers(item)) and len(item) > 0
