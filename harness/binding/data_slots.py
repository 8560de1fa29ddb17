"""Slots that go through PyG's ``Data``, so that users' transforms and collate functions apply."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch_geometric.data import Batch, Data

from gnncheck.binding.pack import Pack
from gnncheck.binding.slots import Slot, in_order
from gnncheck.properties.engine.devices import CPU, seed_all
from gnncheck.properties.engine.subject import OutsideDomain

#: A node type, a relation, or None for the one store of a plain ``Data``; then an attribute.
Key = tuple[Any, str]
_REMEMBERED = 500


@dataclass(eq=False)
class DataSlot(Slot):
    """A ``Batch``, one ``Data`` for all the graphs together, or a list with one for each."""

    template: Any
    attributes: Mapping[Key, Slot]
    given_as: Literal["batch", "data", "list"] = "batch"
    transform: Callable[[Any], Any] | None = None
    #: Attributes of the user's ``Data`` that belong to no node, edge or graph.
    left_out: Sequence[str] = ()
    #: A graph is transformed once, since a transform's randomness is not the model's fault.
    _recent: dict[Hashable, tuple[Any, bool]] = field(default_factory=dict, init=False, repr=False)

    def build(self, pack: Pack) -> Any:
        if self.given_as == "data":
            return self._one(pack, pack)
        each = [self._one(replace(pack, graphs=[graph], built={}), pack) for graph in pack.graphs]
        return each if self.given_as == "list" else Batch.from_data_list(each)

    def _one(self, pack: Pack, whole: Pack) -> Any:
        if self.transform is None:
            return self._untransformed(pack)
        key = *pack.graphs, pack.floats, pack.precise, pack.device, pack.form
        if pack.tracked is not None:
            data, edges_moved = self._transformed(pack, self.transform)
        else:
            known = self._recent.pop(key, None) or self._transformed(pack, self.transform)
            self._recent[key] = known
            if len(self._recent) > _REMEMBERED:
                del self._recent[next(iter(self._recent))]
            data, edges_moved = known[0].clone(), known[1]
        whole.edges_moved |= edges_moved
        return data

    def _untransformed(self, pack: Pack) -> Any:
        data = copy.copy(self.template)
        stores = list(dict.fromkeys(store for store, _ in self.attributes))
        nodes = [store for store in stores if not isinstance(store, tuple)]
        for store in in_order(nodes, pack) + in_order([s for s in stores if s not in nodes], pack):
            for (owner, name), slot in self.attributes.items():
                if owner == store:
                    setattr(data if store is None else data[store], name, slot.build(pack))
        return data

    def _transformed(self, pack: Pack, transform: Callable[[Any], Any]) -> tuple[Any, bool]:
        """The ``Data``, and whether the transform changed its edge list."""
        data = self._untransformed(replace(pack, device=CPU))  # As in a data loader.
        before = data.get("edge_index") if isinstance(data, Data) else None
        seed_all(0, pack.device)
        try:
            data = transform(data)
        except Exception as error:
            raise OutsideDomain(f"the transform raised {type(error).__name__}: {error}") from error
        if data is None:
            raise OutsideDomain("the transform returned None, and not the Data")
        after = getattr(data, "edge_index", None) if before is not None else None
        moved = before is None or after is None or not torch.equal(before, after)
        return data.apply(lambda value: _cast(value, pack)), moved

    def describe(self) -> str:
        names = [name if store is None else f"{store}.{name}" for store, name in self.attributes]
        what = {"batch": "Batch", "data": "Data", "list": "list of Data"}[self.given_as]
        without = f" (left out: {', '.join(self.left_out)})" * bool(self.left_out)
        return f"{what} with {', '.join(names)}{without}" + ", transformed" * (
            self.transform is not None
        )

    def parts(self) -> Sequence[Slot]:
        return list(self.attributes.values())


def _cast(value: Any, pack: Pack) -> Any:
    is_tensor = isinstance(value, torch.Tensor)
    return value.to(pack.device, pack.dtype(value.dtype)) if is_tensor else value


@dataclass(eq=False)
class Attribute(Slot):
    """One attribute of a ``Data`` that is built once for all the arguments of a call."""

    data: DataSlot
    name: str

    def build(self, pack: Pack) -> Any:
        if self.data not in pack.built:
            pack.built[self.data] = self.data.build(pack)
        return getattr(pack.built[self.data], self.name)

    def describe(self) -> str:
        return f"data.{self.name}"

    def parts(self) -> Sequence[Slot]:
        return [self.data]
