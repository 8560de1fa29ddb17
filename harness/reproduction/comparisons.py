"""Writes the calls behind a law's ``Comparison``, and the assertion that its two sides agree.

The *sides* are the expected and the actual value. The script must compute both from the model's
outputs, so this finds which returned numbers the law used. ``entries.py`` gives each returned
number an integer *address* for that purpose.
"""

from collections.abc import Sequence
from functools import partial
from types import FunctionType
from typing import NamedTuple

import numpy as np

from gnncheck.generators.spec.batch import Level
from gnncheck.generators.spec.layouts import Pooled
from gnncheck.properties.engine.difference import gaps, worst_place
from gnncheck.properties.engine.findings import Comparison, Finding
from gnncheck.properties.engine.law import Draws, Law
from gnncheck.properties.engine.model import ShapeError
from gnncheck.properties.engine.outputs import Part, rows
from gnncheck.properties.engine.tolerance import Tolerance, magnitude
from gnncheck.reference.graphs.graph import Array, Graph
from gnncheck.reproduction.calls import CallWriter, output_code
from gnncheck.reproduction.entries import (
    Addresses,
    Formula,
    Outputs,
    ReturnedEntry,
    linear_formula,
)
from gnncheck.reproduction.errors import NoReproduction
from gnncheck.reproduction.quoting import import_of
from gnncheck.reproduction.recording import RecordedCheck
from gnncheck.torch_models.copies import ModelCopy
from gnncheck.torch_models.torch_model import TorchModel

_EXPECTED, _ACTUAL = 0, 1


def comparison_lines(model: TorchModel, law: Law, graphs: Sequence[Graph], place: int) -> list[str]:
    """Lines that repeat the law's comparison for ``graphs[place]``, or none if it made none."""
    recording = RecordedCheck(model, law, graphs, place)
    finding = recording.finding
    if not isinstance(finding, Comparison) or isinstance(finding.expected, Exception):
        return []
    writer = CallWriter(model, values_only=True)  # The script needs no gradients or weights.
    every_call = range(len(recording.calls))

    if isinstance(finding.actual, Exception):
        if len(every_call) == 1 and recording.calls[0].error is None and model.traits.is_module:
            # The law made one call, which worked, and then failed before making another. The only
            # step between two calls that can fail is loading the weights into a new instance.
            return _loading_fresh(writer)
        lines = _calling(writer, recording, every_call)
        if isinstance(finding.actual, ShapeError):
            lines.append(shape_assertion(finding.actual, call=every_call[-1]))
        return lines

    difference = _Difference(writer, recording, finding)
    expected, actual, gap = difference.code()
    calls = sorted(expected.calls | actual.calls)
    if not calls:
        raise NoReproduction("what the law compares does not come from the model's outputs")
    # A law about the history of calls needs them all, even those whose outputs it does not read.
    return [
        *_calling(writer, recording, every_call if law.draws is Draws.HISTORY else calls),
        f"expected, actual = {expected.code}, {actual.code}",
        f"assert {gap} <= {difference.allowed_gap():.1g}, (expected, actual)",
    ]


def shape_assertion(error: ShapeError, call: int = 0) -> str:
    return f"assert list({output_code(error.path, call)}.shape) == {list(error.expected)}"


class _Side(NamedTuple):
    """Code for one side of a comparison, and the calls whose outputs it reads."""

    code: str
    calls: set[int]


class _Difference:
    """Writes code for the two sides of a comparison, at the place where they differ most.

    That place is an output's ``_path``, a ``_row`` and a ``_column``. The row is None if the sides
    differ in shape. A ``side`` argument is ``_EXPECTED`` or ``_ACTUAL``.
    """

    def __init__(self, writer: CallWriter, recording: RecordedCheck, finding: Comparison) -> None:
        self._writer, self._recording, self._finding = writer, recording, finding
        self._path, self._row, self._column = worst_place(finding, writer.model)
        self._field = writer.model.spec.outputs.get(self._path)
        self._addresses = Addresses(recording)
        # Replay the law with each returned number replaced by its address. The two sides then
        # show which addresses they were taken from.
        own_addresses = np.arange(len(self._addresses.values))
        try:
            self._finding_on_addresses: Finding | None = recording.replay(
                self._addresses.outputs_with(own_addresses)
            )
        except NoReproduction:
            self._finding_on_addresses = None

    def code(self) -> tuple[_Side, _Side, str]:
        """The expected side, the actual one, and code for the gap between them."""
        field = self._field
        is_discrete = field is not None and field.is_discrete
        gap = "(actual != expected).sum()" if is_discrete else "abs(actual - expected)"

        if field is not None and (field.rows == Level.UNKNOWN or isinstance(field.layout, Pooled)):
            return self._sorted_side(_EXPECTED), self._sorted_side(_ACTUAL), gap
        if self._row is None:
            raise NoReproduction("the two sides differ in shape")

        expected, actual = self._whole_row(_EXPECTED), self._whole_row(_ACTUAL)
        if expected is not None and actual is not None:
            # Compare whole rows if possible. The script may build the model with other weights,
            # under which the one entry might be zero.
            return expected, actual, f"{gap}.max()"
        return self._one_number(_EXPECTED), self._one_number(_ACTUAL), gap

    def allowed_gap(self) -> float:
        """The tolerance for the script's assertion.

        That is the rounding error at the output's scale, but at most a quarter of the gap that was
        seen. Otherwise a large offset in the output could make the script miss the fault.
        """
        if self._row is None:
            return 0
        expected, actual = self._part(self._finding, _EXPECTED), self._part(self._finding, _ACTUAL)
        gap = float(gaps(expected, actual)[self._row, self._column])
        share = Tolerance.of_floats(self._writer.model.epsilon).rounding
        scale = magnitude(expected.values)
        if np.isfinite(gap):  # The fault may have made the expected side zero.
            scale = max(scale, gap)
        return min(share * scale, gap / 4)

    def _part(self, finding: Finding | None, side: int) -> Part:
        """The array at ``_path`` on one side. A finding from a replay may lack it."""
        if isinstance(finding, Comparison):
            output = finding.expected if side == _EXPECTED else finding.actual
            if not isinstance(output, Exception) and self._path in output:
                return output[self._path]
        raise NoReproduction("what the law compares depends on the outputs' values")

    def _addresses_of_row(self, side: int) -> Array | None:
        """The address of each number in the row, or None if the law computed them from others."""
        try:
            addresses = rows(self._part(self._finding_on_addresses, side))[self._row]  # [columns]
        except (NoReproduction, IndexError):
            return None
        if any(self._addresses.entry_at(address) is None for address in addresses):
            return None
        returned = self._addresses.values[addresses.astype(int)]
        compared = rows(self._part(self._finding, side))[self._row]
        return addresses if np.array_equal(returned, compared, equal_nan=True) else None

    def _whole_row(self, side: int) -> _Side | None:
        """Code for the compared row, if that is a whole last axis of a returned array."""
        addresses = self._addresses_of_row(side)
        if addresses is None or len(addresses) < 2 or (np.diff(addresses) != 1).any():
            return None
        first = self._addresses.entry_at(addresses[0])
        assert first is not None
        returned = self._recording.calls[first.call].arrays[first.path]
        if returned.shape[-1:] != (len(addresses),) or first.position[-1] != 0:
            return None
        return _Side(_entry_code(first._replace(position=first.position[:-1])), {first.call})

    def _one_number(self, side: int) -> _Side:
        """Code for the one number that differs most: a returned entry, or a weighted sum."""
        addresses = self._addresses_of_row(side)
        if addresses is not None:
            entry = self._addresses.entry_at(addresses[self._column])
            assert entry is not None
            return _Side(_entry_code(entry), {entry.call})
        formula = linear_formula(partial(self._number_given, side), self._addresses)
        return _Side(_formula_code(formula), {entry.call for entry in formula.factors})

    def _number_given(self, side: int, outputs: Outputs) -> float:
        """The number that differs most, as the law would compute it from these made-up outputs."""
        part = self._part(self._recording.replay(outputs), side)
        return float(rows(part)[self._row, self._column])

    def _sorted_side(self, side: int) -> _Side:
        """Code for one side of an output whose rows have no known order, and so are sorted."""
        assert self._field is not None
        addresses = self._part(self._finding_on_addresses, side).values
        entry = self._addresses.entry_at(addresses.flat[0]) if addresses.size else None
        if entry is None:
            raise NoReproduction("one of the two sides is empty")
        output = output_code(entry.path, entry.call)

        if isinstance(self._field.layout, Pooled):
            # A pooled output comes with another, its owner, that gives each row's graph.
            owner = self._field.layout.owner
            graph = self._recording.calls[entry.call].arrays[owner][entry.position[0]]
            own_rows = f"{output}[{output_code(owner, entry.call)} == {graph}]"
            values = f"{self._writer.as_tensor(own_rows)}.sort(0).values.flatten()"
        else:
            values = f"{self._writer.as_tensor(output)}.flatten().sort().values"

        if self._row is None:  # The two sides differ in size.
            return _Side(f"torch.tensor(len({values}))", {entry.call})
        width = rows(self._part(self._finding, side)).shape[1]
        return _Side(f"{values}[{self._row * width + self._column}]", {entry.call})


def _entry_code(entry: ReturnedEntry) -> str:
    output = output_code(entry.path, entry.call)
    if not entry.position:
        return output
    return f"{output}[{', '.join(map(str, entry.position))}]"


def _formula_code(formula: Formula) -> str:
    terms = [f"{factor:.12g} * {_entry_code(entry)}" for entry, factor in formula.factors.items()]
    if formula.constant or not terms:
        terms.append(f"{formula.constant:.12g}")
    return " + ".join(terms).replace("+ -", "- ")


def _calling(writer: CallWriter, recording: RecordedCheck, numbers: Sequence[int]) -> list[str]:
    """Lines that make the recorded calls with these numbers, as ``out0 = ...`` and so on.

    A law may call a "twin" (a copy of the model), a "fresh" instance, or the "other" model.
    """
    model = writer.model
    calls = {number: recording.calls[number] for number in numbers}
    callees = {call.callee for call in calls.values()}
    lines = []
    copies_for_each_call = model.setup.isolated
    if "twin" in callees or copies_for_each_call:
        lines.append(import_of(ModelCopy) if _needs_model_copy(writer) else "import copy")
    if "twin" in callees:
        lines.append(f"twin = {_copying(writer.callee, writer)}")
    if "fresh" in callees:
        lines += _loading_fresh(writer)

    needs_seeds = writer.may_be_random or any(call.seed for call in recording.calls)
    for number, call in calls.items():
        call_writer = writer
        if call.callee == "other":
            call_writer = CallWriter(call.model, "other")
        callee = call.callee if call.callee in ("twin", "fresh") else call_writer.callee
        if model.setup.isolated:
            callee = _copying(callee, writer)
        if needs_seeds:
            lines.append(writer.seeding(call.seed))
        lines.append(f"out{number} = {call_writer.inline_call(callee, call.caller, call.graphs)}")
    return lines


def _needs_model_copy(writer: CallWriter) -> bool:
    """Whether the script must copy the model with a ``ModelCopy``, and not with ``deepcopy``.

    ``deepcopy`` shares a function, with any state that it closes over. It is also not trusted with
    another framework's model, which the script calls *natively*, without torch.
    """
    return isinstance(writer.model.binding.template.model, FunctionType) or writer.is_native


def _copying(callee: str, writer: CallWriter) -> str:
    if _needs_model_copy(writer):
        return f"ModelCopy.of({callee}).model"
    return f"copy.deepcopy({callee})"


def _loading_fresh(writer: CallWriter) -> list[str]:
    """Lines that give a new instance the model's state, under the name ``fresh``."""
    model = writer.model
    template = model.binding.template
    is_method = template.model is not template.root
    lines = ["fresh = new_model()"]
    if is_method:
        lines.append("fresh = getattr(fresh, '__self__', fresh)")
    lines += [
        f"fresh.to('{model.caller.device}', torch.get_default_dtype())",
        "fresh.train()" if model.traits.training else "fresh.eval()",
        f"fresh.load_state_dict({writer.module}.state_dict())",
    ]
    if is_method:
        lines.append(f"fresh = fresh.{template.model.__name__}")
    return lines
