"""Writes a failure as a few lines of plain torch, which end in an error while the fault lasts."""

import inspect
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any

import numpy as np
import torch

from gnncheck.backends.calculators import wrapping_code
from gnncheck.backends.caller import Caller, argument_tensors
from gnncheck.backends.flat_calls import Held
from gnncheck.backends.modes import WidenedFloats
from gnncheck.backends.torch_model import TorchModel
from gnncheck.checking.bridged_code import (
    arguments_code,
    bridge_of,
    can_stay_native,
    name_in_script,
    with_bridges,
)
from gnncheck.checking.difference import Place, gaps, worst_place
from gnncheck.containers import leaves
from gnncheck.encode.literals import imports_for
from gnncheck.encode.results import split
from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.field import Field
from gnncheck.generators.spec.layouts import Pooled
from gnncheck.properties.engine.failure import CallCode
from gnncheck.properties.engine.findings import Comparison
from gnncheck.properties.engine.judge import findings
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import Call, ModelError, OutsideDomain, ShapeError
from gnncheck.properties.engine.outputs import Output, rows
from gnncheck.properties.engine.tolerance import Tolerance, magnitude
from gnncheck.reference.graphs.graph import Array, Graph

#: Stands in a script for the code that builds a new instance.
_NEW_MODEL = "new_model()"

_IMPORTS = {
    "copy.deepcopy": "import copy",
    "torch": "import torch",
    "ModelCopy.": "from gnncheck.backends.copies import ModelCopy",
}
_PERTURB = """\
noise = torch.Generator().manual_seed({seed})  # the given weights hide the fault
for w in (w for w in {root}.parameters() if w.requires_grad):
    scale = w[0].numel() ** -0.5 if w.dim() > 1 else 0.3
    w.data += scale * torch.randn(w.shape, generator=noise, dtype=torch.float32).to(w)"""
_KEEP_PADDING = """\
tables = [m for m in {root}.modules() if getattr(m, "padding_idx", None) is not None]
padding = [m.weight.data[m.padding_idx].clone() for m in tables]
{perturb}
for m, row in zip(tables, padding):
    m.weight.data[m.padding_idx] = row"""


@dataclass
class _Record:
    """One call. ``model`` is the name of what was called."""

    model: str
    caller: Caller
    seed: int
    arguments: dict[str, str] = field(default_factory=dict)
    gave_tensors: bool = True
    arrays: dict[str, Array] = field(default_factory=dict)


class _Recorder:
    """Notes each call of a law's check.

    With ``addresses``, each entry of an output is replaced by a number of its own. Following
    those through the law's reordering shows which entries it compared.
    """

    def __init__(self, model: TorchModel, addresses: bool) -> None:
        self.is_native = can_stay_native(model)
        self.model = TorchModel(model.binding, model.setup, intercept=self)
        self.records: list[_Record] = []
        #: For each returned array: its first address, its call and its path.
        self.blocks: list[tuple[int, int, str]] = []
        self._addresses, self._next = addresses, 1

    def __call__(
        self, model: TorchModel, caller: Caller, graphs: Sequence[Graph], seed: int
    ) -> Call:
        record = _Record(self._name_of(model), caller, seed)
        self.records.append(record)

        def note(arguments: dict[str, Any]) -> None:
            record.arguments = arguments_code(model, arguments, self.is_native)

        returned = caller(model.copy_for_a_call(), graphs, seed=seed, before=note)
        arrays = record.arrays = returned.arrays()
        record.gave_tensors = not self.is_native and not _has_other_arrays(returned.value)
        if self._addresses:
            unread = model.binding.unread
            arrays = {p: a if p in unread else self._numbered(p, a) for p, a in arrays.items()}
        return split(caller.spec.outputs, arrays, caller.spec.batch(graphs))

    def _name_of(self, model: TorchModel) -> str:
        if model is self.model:
            return name_in_script("model", model.binding, self.is_native)
        if model.binding is not self.model.binding:
            return name_in_script("other", model.binding, self.is_native)
        return "twin" if model.source is None else "fresh"

    def _numbered(self, path: str, values: Array) -> Array:
        self.blocks.append((self._next, len(self.records) - 1, path))
        start, self._next = self._next, self._next + values.size + 1
        return np.arange(start, start + values.size).reshape(values.shape)


def comparison_code(model: TorchModel, law: Law, graphs: Sequence[Graph], place: int) -> list[str]:
    values, addresses = _Recorder(model, addresses=False), _Recorder(model, addresses=True)
    finding = findings(law, values.model, graphs)[place]
    if not isinstance(finding, Comparison) or isinstance(finding.expected, Exception):
        return []
    everything = range(len(values.records))
    if isinstance(finding.actual, Exception):
        lines = _calls(model, values.records, everything)
        if isinstance(error := finding.actual, ShapeError):
            lines.append(
                f"assert list({_output(error.path, everything[-1])}.shape) == {error.expected}"
            )
        return lines
    numbered: Any = findings(law, addresses.model, graphs)[place]
    where = worst_place(finding, model)
    field_ = model.spec.outputs.get(where.path)
    sides = [
        _entry(values, addresses, field_, side, twin, where, place)
        for side, twin in zip((finding.expected, finding.actual), numbered[:2], strict=True)
    ]
    used = sorted({call for call, _ in sides if call is not None})
    allowed = _allowed(model, finding.expected, finding.actual, where)
    picks, gap, ending = [code for _, code in sides], "abs(actual - expected)", f", {where.column}]"
    if field_ is not None and field_.is_discrete:
        gap = "(actual != expected).sum()"
    has_rows = field_ is not None and field_.row_shape and field_.axes is None
    is_entry = len(used) > 1 and all(code.endswith(ending) for code in picks)
    if has_rows and is_entry and _rows_line_up(numbered, where):
        # A row shows the fault under other weights too, where one entry may be zero.
        picks, gap = [code.removesuffix(ending) + "]" for code in picks], f"{gap}.max()"
    return [
        *_calls(model, values.records, everything if law.draws is Draws.HISTORY else used),
        f"expected, actual = {picks[0]}, {picks[1]}",
        f"assert {gap} <= {allowed:.1g}, (expected, actual)",
    ]


def _allowed(model: TorchModel, expected: Output, actual: Output, where: Place) -> float:
    """Rounding at the output's own scale, and well under the gap, which an offset may dwarf."""
    if where.row is None:
        return 0
    part = expected[where.path]
    gap = float(gaps(part, actual[where.path])[where.row, where.column])
    return min(Tolerance.of_floats(model.epsilon).rounding * magnitude(part.values), gap / 4)


def _rows_line_up(numbered: Any, where: Place) -> bool:
    """Whether the law took this row as it was returned, and did not turn it as a vector."""
    return all((np.diff(rows(side[where.path])[where.row]) == 1).all() for side in numbered[:2])


def _output(path: str, call: int) -> str:
    return path.replace("output", f"out{call}", 1).replace("[*]", "[0]")


def _entry(
    values: _Recorder,
    addresses: _Recorder,
    field_: Field | None,
    output: Output,
    numbered: Any,
    where: Place,
    graph: int,
) -> tuple[int | None, str]:
    """The call that gave the entry at ``where``, and code that picks it from the result."""
    part, row, column = output[where.path], where.row or 0, where.column
    value = float(rows(part)[row, column]) if where.row is not None else float(len(part.values))
    address = 0.0
    with suppress(LookupError, TypeError):
        address = float(rows(numbered[where.path])[row, column])
    start, call, path = max((b for b in addresses.blocks if b[0] <= address), default=(0, 0, ""))
    if field_ is None or not path or not address.is_integer():
        return None, repr(value)
    record = values.records[call]
    code, arrays = _output(path, call), record.arrays
    if isinstance(field_.layout, Pooled):
        owner = field_.layout.owner
        number = graph if arrays[owner].any() else 0
        code = f"{code}[{_output(owner, call)} == {number}]"
        code = f"{_as_tensor(code, record.gave_tensors)}.sort(0).values"
        flat = row * rows(part).shape[1] + column
        return call, f"len({code})" if where.row is None else f"{code}.flatten()[{flat}]"
    if part.level == Level.UNKNOWN:
        pick = ".numel()" if where.row is None else f".flatten().sort().values[{column}]"
        return call, _as_tensor(code, record.gave_tensors) + pick
    returned, flat = arrays[path], int(address) - start
    if flat >= returned.size or not np.array_equal(returned.flat[flat], value, equal_nan=True):
        return None, repr(value)  # The law computed it, as by a rotation.
    index = ", ".join(map(str, np.unravel_index(flat, returned.shape))) if returned.ndim else ""
    return call, f"{code}[{index}]" if index else code


def _as_tensor(code: str, is_tensor: bool) -> str:
    return code if is_tensor else f"torch.tensor(np.array({code}))"


def _has_other_arrays(result: Any) -> bool:
    found = (leaf for _, leaf in leaves(result, "output"))
    return any(hasattr(leaf, "shape") and not isinstance(leaf, torch.Tensor) for leaf in found)


def _module(model: TorchModel) -> str:
    template = model.binding.template
    if bridge_of(model.binding) is not None:
        return name_in_script("model", model.binding, is_native=False)
    return "model" if template.model is template.root else "model.__self__"


def _copy_of(name: str, model: TorchModel) -> str:
    """``deepcopy`` gives a function back as it is, with whatever state it closes over."""
    if isinstance(model.binding.template.model, FunctionType) or can_stay_native(model):
        return f"ModelCopy.of({name}).model"
    return f"copy.deepcopy({name})"


def _calls(model: TorchModel, records: Sequence[_Record], numbers: Sequence[int]) -> list[str]:
    lines, called = [], {records[number].model for number in numbers}
    if "twin" in called:
        first = name_in_script("model", model.binding, can_stay_native(model))
        lines.append(f"twin = {_copy_of(first, model)}")
    if "fresh" in called:
        lines.append(f"fresh = {_NEW_MODEL}.to(torch.get_default_dtype()).eval()")
        lines.append(f"fresh.load_state_dict({_module(model)}.state_dict())")
    for number in numbers:
        record = records[number]
        if any(each.seed for each in records):
            lines.append(f"torch.manual_seed({record.seed})")
        name = _copy_of(record.model, model) if model.setup.isolated else record.model
        lines.append(f"out{number} = {_invocation(name, record.caller, record.arguments)}")
    return lines


def _invocation(model: str, caller: Caller, arguments: Mapping[str, str]) -> str:
    written = [
        code if place < caller.spec.positional else f"{name}={code}"
        for place, (name, code) in enumerate(arguments.items())
    ]
    return f"call({model}, {written[0]})" if caller.call else f"{model}({', '.join(written)})"


def call_code(model: TorchModel, graphs: Sequence[Graph], values_only: bool) -> CallCode:
    is_native = values_only and can_stay_native(model)
    code: dict[str, str] = {}
    names: dict[str, str] = {}
    assignments: list[str] = []
    differentiable: list[str] = []

    def note(arguments: dict[str, Any]) -> None:
        written = arguments_code(model, arguments, is_native)
        for place, (name, value) in enumerate(arguments.items()):
            if value is Held.ARGUMENT:
                names[name] = written[name]
                continue
            names[name] = name if name.isidentifier() else f"arg{place}"
            assignments.append(f"{names[name]} = {written[name]}")
            for path, leaf in leaves(value, name):
                code[path] = names[name] + path.removeprefix(name)
                if isinstance(leaf, np.ndarray):  # Sharing its memory shows any write.
                    code[path] = f"torch.from_numpy({code[path]})"

    def note_gradients(arguments: dict[str, Any]) -> None:
        differentiable[:] = [
            p for p, each in argument_tensors(arguments).items() if each.requires_grad
        ]

    tracking = replace(model.caller, input_gradients=model.binding.input_gradients)
    gave_tensors = not is_native
    for caller, before in ((model.caller, note), (tracking, note_gradients)):
        with suppress(ModelError, OutsideDomain):
            returned = caller(model.copy().own, graphs, before=before)
            gave_tensors &= not _has_other_arrays(returned.value)
    code |= {path: _as_tensor(_output(path, 0), gave_tensors) for path in model.spec.outputs}
    called = name_in_script("model", model.binding, is_native)
    call = f"out0 = {_invocation(called, model.caller, names)}"
    return CallCode(assignments, call, code, differentiable, _module(model))


def script(model: TorchModel, body: Sequence[str], building: str, rebuilding: str) -> str:
    """``building`` is code that defines ``model``, and ``rebuilding`` gives a new instance."""
    if model.caller.precise and model.caller.widened:
        body = _widened(body)
    preparation = with_bridges(model.binding, _preparation(model), body)
    text = "\n".join([building, *preparation, *body]).replace(_NEW_MODEL, rebuilding)
    imports = [line for name, line in _IMPORTS.items() if name in text]
    return "\n".join([*imports, *imports_for(text), text, ""])


def _widened(body: Sequence[str]) -> list[str]:
    return [
        "from typing import Any",
        "from torch.overrides import TorchFunctionMode",
        inspect.getsource(WidenedFloats),
        "with WidenedFloats():",
        *(textwrap.indent(line, "    ") for line in body or ["pass"]),
    ]


def _preparation(model: TorchModel) -> list[str]:
    binding, caller = model.binding, model.caller
    lines = ["torch.set_default_dtype(torch.float64)"] if caller.precise else []
    wrapping = wrapping_code(binding.template.model)
    if not model.traits.is_module and not wrapping:
        return lines
    lines += wrapping
    root = "networks" if wrapping else _module(model)
    changes = "" if caller.device.type == "cpu" else f".to('{caller.device}')"
    if caller.precise:
        changes += ".double()"
    changes += ".train()" if model.traits.training or model.setup.training else ".eval()"
    names = [root]
    if binding.other is not None and binding.other.template.is_module:
        names.append(name_in_script("other", binding.other, is_native=False))
    for name in names:
        lines.append(name + changes)
        if seed := model.setup.perturbation_seed:
            code = _PERTURB.format(seed=seed, root=name)
            padded = binding.template.padding_rows
            lines.append(_KEEP_PADDING.format(root=name, perturb=code) if padded else code)
    return lines
