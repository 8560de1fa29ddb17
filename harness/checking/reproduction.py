"""Writes a failure as a few lines of plain torch, which end in an error while the fault lasts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gnncheck.binding.instance import Instance, Result
from gnncheck.binding.layout import split
from gnncheck.binding.replica import Replica
from gnncheck.binding.subject import BoundModel
from gnncheck.checking.difference import Place, worst_place
from gnncheck.checking.literals import IMPORTS, literal
from gnncheck.containers import tensors
from gnncheck.properties.engine.judge import Case, findings, tolerance
from gnncheck.properties.engine.law import Comparison, Draws, Law
from gnncheck.properties.engine.outputs import Level, Output, Part, is_finite, rows
from gnncheck.properties.engine.subject import Form, ModelError, Setup
from gnncheck.properties.laws.purity import INPUTS_UNCHANGED
from gnncheck.properties.laws.robustness import ANY_GRAPH, FINITE, GRADIENTS, TRAINABLE
from gnncheck.reference.graphs.graph import Array, Graph

#: Marks the twin of an output that holds, for each entry, the address at which it was returned.
_ADDRESS = "@"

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
class _Call:
    caller: str
    seed: int
    arguments: dict[str, str] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)
    raised: bool = True


@dataclass
class _Log:
    calls: list[_Call] = field(default_factory=list)
    #: For each returned array: its first address, its call and its path.
    blocks: list[tuple[int, int, str]] = field(default_factory=list)
    next_address: int = 1


class _Recorded(Instance):
    """Notes each call, and lets addresses travel with the values through a law's reordering."""

    def __init__(
        self, subject: BoundModel, setup: Setup, source: Replica | None, log: _Log, name: str
    ) -> None:
        super().__init__(subject, setup, source)
        self._log, self._name = log, name

    def sibling(self, subject: BoundModel, setup: Setup, source: Replica | None = None) -> Instance:
        name = "other" if subject is not self.subject else "twin" if source is None else "fresh"
        return _Recorded(subject, setup, source, self._log, name)

    def result(self, graphs: Sequence[Graph], seed: int = 0, form: Form = "usual") -> Result:
        record, log = _Call(self._name, seed), self._log
        log.calls.append(record)

        def note(arguments: dict[str, Any]) -> None:
            record.arguments = {name: literal(value) for name, value in arguments.items()}

        pack = self.caller.pack(graphs, form)
        call = self.caller(self.replica_for_a_call(), pack, seed=seed, before=note)
        record.arrays, record.raised = call.arrays(), False
        addresses = dict(record.arrays)
        for path in self.subject.layouts.keys() & record.arrays.keys():
            log.blocks.append((log.next_address, len(log.calls) - 1, path))
            shape, start = addresses[path].shape, log.next_address
            log.next_address += addresses[path].size + 1
            addresses[path] = np.arange(start, log.next_address - 1).reshape(shape)
        values, twins = (
            split(self.subject.layouts, each, pack)[0] for each in (record.arrays, addresses)
        )
        outputs: list[Output] = [
            {**a, **{p + _ADDRESS: part for p, part in b.items()}}
            for a, b in zip(values, twins, strict=True)
        ]
        return Result(outputs, None, [])


class _Script:
    def __init__(self, subject: BoundModel, law: Law, case: Case) -> None:
        self._subject, self._law, self._case = subject, law, case
        self._log = _Log()
        self._model = _Recorded(subject, case.setup, None, self._log, "model")
        self._root = "model" if subject.master.model is subject.master.root else "model.__self__"

    def body(self, place: int) -> list[str] | None:
        if self._law in (ANY_GRAPH, FINITE, GRADIENTS, INPUTS_UNCHANGED, TRAINABLE):
            return self._observation()
        if not self._law.traceable and self._law.needs == ():
            return None  # A user's law is the user's own code.
        finding = findings(self._law, self._model, self._case.graphs)[place]
        if not isinstance(finding, Comparison) or isinstance(finding.expected, Exception):
            return None
        everything = list(range(len(self._log.calls)))
        if isinstance(finding.actual, Exception):
            return self._calls(everything) + self._shape_assertion(
                str(finding.actual), everything[-1]
            )
        plain = {
            path: part for path, part in finding.expected.items() if not path.endswith(_ADDRESS)
        }
        where = worst_place(plain, finding.actual)
        sides = [self._entry(side, where, place) for side in (finding.expected, finding.actual)]
        used = sorted({call for call, _ in sides if call is not None})
        largest = max(float(np.abs(part.values).max(initial=0)) for part in plain.values())
        allowed = 0 if where.row is None else tolerance(self._model.epsilon) * largest
        picks, gap = [code for _, code in sides], "abs(actual - expected)"
        layout, ending = self._subject.layouts[where.path], f", {where.column}]"
        whole_row = (
            isinstance(layout.axes[-1:] and layout.axes[-1], int)
            and "positions" not in self._law.needs
        )
        if whole_row and all(code.endswith(ending) for code in picks):
            # A row shows the fault under other weights too, where one entry may be zero.
            picks, gap = [code.removesuffix(ending) + "]" for code in picks], f"{gap}.max()"
        return [
            *self._calls(everything if self._law.draws is Draws.HISTORY else used),
            f"expected, actual = {picks[0]}, {picks[1]}",
            f"assert {gap} <= {allowed:.1g}, (expected, actual)",
        ]

    def _entry(self, output: Output, where: Place, graph: int) -> tuple[int | None, str]:
        """The call that gave the entry at ``where``, and code that picks it from the result."""
        part, twin = output[where.path], output[where.path + _ADDRESS]
        row, column = where.row or 0, where.column
        value = float(rows(part)[row, column]) if where.row is not None else float(len(part.values))
        address = float(rows(twin)[row, column]) if twin.values.size else 0.0
        start, call, path = max(
            (b for b in self._log.blocks if b[0] <= address), default=(0, 0, "")
        )
        if not path or not address.is_integer():
            return None, repr(value)
        code = path.replace("output", f"out{call}", 1)
        if part.level is Level.POOLED:
            owner = str(self._subject.layouts[path].owner).replace("output", f"out{call}", 1)
            alone = (
                len(
                    set(
                        self._log.calls[call]
                        .arrays[str(self._subject.layouts[path].owner)]
                        .tolist()
                    )
                )
                == 1
            )
            code = f"{code}[{owner} == {0 if alone else graph}].sort(0).values"
            return (
                call,
                f"len({code})"
                if where.row is None
                else f"{code}.flatten()[{row * rows(part).shape[1] + column}]",
            )
        if part.level is Level.UNKNOWN:
            return (
                call,
                f"{code}.numel()"
                if where.row is None
                else f"{code}.flatten().sort().values[{column}]",
            )
        returned, flat = self._log.calls[call].arrays[path], int(address) - start
        if flat >= returned.size or not np.array_equal(returned.flat[flat], value, equal_nan=True):
            return None, repr(value)  # The law computed it, as by a rotation.
        index = ", ".join(map(str, np.unravel_index(flat, returned.shape))) if returned.ndim else ""
        return call, f"{code}[{index}]" if index else code

    def _calls(self, numbers: Sequence[int]) -> list[str]:
        lines, callers = [], {self._log.calls[number].caller for number in numbers}
        if "twin" in callers:
            lines.append("twin = copy.deepcopy(model)")
        if "fresh" in callers:
            lines += [
                "fresh = new_model().to(torch.get_default_dtype()).eval()",
                f"fresh.load_state_dict({self._root}.state_dict())",
            ]
        for number in numbers:
            call = self._log.calls[number]
            if any(each.seed for each in self._log.calls):
                lines.append(f"torch.manual_seed({call.seed})")
            lines.append(f"out{number} = {self._invocation(call, call.arguments)}")
        return lines

    def _invocation(self, call: _Call, arguments: dict[str, str]) -> str:
        subject = (
            self._subject.rival if call.caller == "other" and self._subject.rival else self._subject
        )
        plan = subject.caller.plan
        caller = f"copy.deepcopy({call.caller})" if self._case.setup.isolated else call.caller
        written = [
            code if place < plan.positional else f"{name}={code}"
            for place, (name, code) in enumerate(arguments.items())
        ]
        return f"call({caller}, {written[0]})" if plan.call else f"{caller}({', '.join(written)})"

    def _shape_assertion(self, complaint: str, call: int) -> list[str]:
        found = re.fullmatch(r"output(.*) has shape .*, where (.*) was expected", complaint)
        return [f"assert list(out{call}{found[1]}.shape) == {found[2]}"] if found else []

    def _observation(self) -> list[str] | None:
        graphs, plain = self._case.graphs, self._subject.instance(self._case.setup)
        try:
            output, complaint = self._model(graphs)[0], plain.shape_fault(graphs[0])
        except ModelError as error:
            output, complaint = {}, str(error)
        call = self._log.calls[0]
        names = {
            name: name if name.isidentifier() else f"arg{i}"
            for i, name in enumerate(call.arguments)
        }
        lines = [f"{names[name]} = {code}" for name, code in call.arguments.items()]
        run = f"out0 = {self._invocation(call, names)}"
        picks = [path.replace("output", "out0", 1) for path in self._subject.layouts]
        if self._law is ANY_GRAPH:
            return [*lines, run, *self._shape_assertion(complaint or "", 0)]
        if self._law is FINITE:
            bad = next(path for path, part in output.items() if not is_finite({path: Part(*part)}))
            return [*lines, run, f"assert {bad.replace('output', 'out0', 1)}.isfinite().all()"]
        if self._law is INPUTS_UNCHANGED:
            path = plain.changed_arguments(graphs[0])[0]
            name = max((name for name in names if path.startswith(name)), key=len)
            tensor = names[name] + path[len(name) :]
            check = "assert given.untyped_storage().nbytes() and torch.equal(given, before)"
            return [*lines, f"given = {tensor}", "before = given.clone()", run, check]
        if self._law is TRAINABLE:
            weight = plain.stray_weights(graphs[0])[0]
            if " weight made" in weight:
                return None
            return [f"assert any(w is {self._root}.{weight} for w in {self._root}.parameters())"]
        arguments = plain.caller.plan.arguments(plain.caller.pack(graphs))
        tracked = {name for name, _ in plain.differentiable_call(plain.replica, graphs)[1]}
        inputs = [
            names[name] + path[len(name) :]
            for name, value in arguments.items()
            for path, _ in tensors(value, name)
            if path in tracked or path.rpartition(".")[2] in tracked
        ]
        weights = f"*{self._root}.parameters(), " * self._subject.master.is_module
        return [
            *lines,
            f"sources = [{weights}{', '.join(f'{each}.requires_grad_()' for each in inputs)}]",
            run,
            f"sum((out * torch.rand_like(out)).sum() for out in [{', '.join(picks)}]).backward()",
            "assert all(each.grad is None or each.grad.isfinite().all() for each in sources)",
        ]

    def preparation(self) -> list[str]:
        subject, setup, root = self._subject, self._case.setup, self._root
        lines = []
        if self._model.caller.precise:
            lines.append("torch.set_default_dtype(torch.float64)")
        if subject.master.is_module:
            mode = "train" if subject.options.training else "eval"
            device = f".to('{subject.caller.device}')" * (subject.caller.device.type != "cpu")
            for name in [
                root,
                *["other"] * (subject.rival is not None and subject.rival.master.is_module),
            ]:
                lines.append(f"{name}{device}{'.double()' * self._model.caller.precise}.{mode}()")
                if setup.weights:
                    code = _PERTURB.format(seed=setup.weights, root=name)
                    padded = subject.master.padding_rows
                    lines.append(_KEEP_PADDING.format(root=name, perturb=code) if padded else code)
        return lines


def reproduction(subject: BoundModel, law: Law, case: Case, place: int, building: str) -> str:
    """``building`` is code that defines ``model``, and ``place`` is the graph that fails."""
    script = _Script(subject, law, case)
    body = script.body(place)
    if body is None:
        return ""
    text = "\n".join([building, *script.preparation(), *body])
    imports = ["import copy"] * ("copy.deepcopy" in text) + ["import torch"]
    imports += [line for name, line in IMPORTS.items() if name in text]
    return "\n".join([*imports, text, ""])
