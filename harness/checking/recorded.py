"""Makes a model's record, and checks a model against one under the law ``same``."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gnncheck.checking import culprit
from gnncheck.checking.checker import Checker
from gnncheck.checking.origin import Origin
from gnncheck.compare.records.file import read_record, require_place_for_record, write_record
from gnncheck.compare.records.fitting import Fit, Fitting
from gnncheck.compare.records.layers import first_difference
from gnncheck.compare.records.making import library_versions, make_record
from gnncheck.compare.records.record import Record, Way
from gnncheck.compare.records.replaying import Difference, Replay, gaps
from gnncheck.compare.records.weights import Map
from gnncheck.generators.spec.nesting import Given
from gnncheck.generators.spec.spec import Spec
from gnncheck.loading.targets import names_a_record
from gnncheck.options import Options
from gnncheck.properties.engine.clock import OutOfTime, announce
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.model import ModelError
from gnncheck.properties.engine.outputs import Part, rows
from gnncheck.properties.engine.search import Status
from gnncheck.properties.laws.agreement import SAME
from gnncheck.reference.errors import InputError
from gnncheck.reports.counterexample import Counterexample
from gnncheck.reports.report import NothingTried, Report, Result
from gnncheck.reports.wording import counted, describe_graph, show

#: The law as a report names it. Its cases come from the record, and not from a search.
_AS_RECORDED = Law(
    name=SAME.name,
    statement="The model gives what was recorded.",
    check=SAME.check,
    cause="a change in the code or in a library. If it is meant, record again",
    default=False,
)
#: With any of these the user says how to call the model, and the record's spec is not used.
_OWN_READING = {"spec", "example", "data", "call", "transform", "inputs"}
_WAY_OUT = (
    "A record cannot be run on other weights, so only whole arrays and their equal parts are "
    "looked for. Give weight_map=, or compare with the old code by --since or --equivalent"
)


class RecordWriter(Checker):
    """A bound model, whose record can be saved."""

    def save(self, path: Path) -> str:
        """Gives a few lines about what was written."""
        with self._running():
            announce("recording")
            record = make_record(self.model, self._search.corpus)
        write_record(record, path)
        size = f"{path.stat().st_size / 1000:,.0f} kB"
        weights = counted(sum(each.values.size for each in record.weights), "weight")
        lines = [
            f"recorded {record.subject} in {path}: {len(record.cases)} cases, {weights}, {size}",
            f"  called with {self._binding.describe()}",
            *(f"  left out: {line}" for line in record.left_out),
        ]
        return "\n".join(lines)


def require_record_path(path: Path) -> None:
    """Refuses a path before the work is done."""
    require_place_for_record(path)
    if not names_a_record(path):
        raise InputError(f"{path} would be taken for a model: use a name such as net.record")


class RecordChecker(Checker):
    """A bound model that must give what a record holds.

    Args:
        weight_map: the user's own, from the record's state dict to the model's.
        is_checkpoint: the model's weights are a checkpoint, which must give those outputs too.
    """

    def __init__(
        self,
        path: Path,
        model: Any,
        options: Options,
        origin: Origin,
        other: None = None,
        on_progress: Callable[[str], object] | None = None,
        *,
        weight_map: Map | None = None,
        is_checkpoint: bool = False,
    ) -> None:
        if not path.exists():
            raise InputError(
                f"there is no record {path}. A second model is written as in 'net.py:Net(4, 16)'"
            )
        record, graphs = read_record(path)
        self._path, self._origin = path, origin
        self._weight_map, self._is_checkpoint = weight_map, is_checkpoint
        for name in record.functions:
            if name not in options:
                raise InputError(f"{path} was made with {name}=, which is code: give it again")
        laws = [law for law in options.get("laws") or () if law != SAME.name]
        options = {**options, "laws": [*laws, _AS_RECORDED], "training": record.training}

        for spec in _recorded_readings(record, options):
            try:
                super().__init__(model, {**options, "spec": spec}, origin, None, on_progress)
            except NothingTried:
                raise
            except InputError:
                continue
            self._take_recorded_forms(record, spec.positional)
            break
        else:
            super().__init__(model, options, origin, None, on_progress)

        self._replay = Replay(self._binding, record, graphs)
        self._require_same_inputs()
        self._note_circumstances()

    def result(self, law: Law) -> Result:
        if law is not _AS_RECORDED:
            return super().result(law)
        try:
            with self._running():
                announce("comparing with the record")
                result = self._compare()
        except OutOfTime:
            result = _result(Status.INCONCLUSIVE, reason="the budget ran out")
        return self._choice.against_expectation(law, result)

    def replay(self, saved: Counterexample, path: Path | None = None) -> Report:
        if saved.law != SAME.name:
            return super().replay(saved, path)
        return self._report_of([self.result(_AS_RECORDED)])

    @cached_property
    def _first_looks(self) -> dict[Law, Result]:
        return {}  # They are searches, and the record's law has none.

    def _names_found_by(self, law: Law) -> Sequence[str]:
        return []  # Looking for unused weights would cost more than the whole comparison.

    # Binding.

    def _take_recorded_forms(self, record: Record, positional: int) -> None:
        """A form that now raises would go unnoticed if only those that run were tried."""
        usual = self._binding
        for name, stored in record.specs.items():
            spec = Spec.from_dict(stored)
            if name and name not in usual.forms and _is_complete(spec):
                caller = replace(usual.caller, spec=replace(spec, positional=positional))
                usual.forms[name] = replace(usual, caller=caller, forms={})

    def _require_same_inputs(self) -> None:
        replay, record = self._replay, self._replay.record
        graph = replay.graphs_of(record.cases[0])[0]
        schema = self.model.spec.schema
        if any(schema.find(graph, array) is None for array in schema.arrays):
            recorded = Spec.from_dict(record.specs[""]).describe()
            raise self._of_another_model(
                f"that was called with {recorded}, and this one with {self.model.spec.describe()}"
            )

    def _of_another_model(self, evidence: str) -> InputError:
        subject = self._replay.record.subject
        return InputError(f"{self._path} is the record of another model, {subject}: {evidence}")

    def _note_circumstances(self) -> None:
        record, binding = self._replay.record, self._binding
        now = library_versions()
        changes = [
            f"{name} {then} (now {now[name]})"
            for name, then in record.versions.items()
            if now.get(name, then) != then
        ]
        if changes:
            binding.notes.append(f"the record was made with {', '.join(changes)}")
        binding.not_tried += [f"{line}, when it was recorded" for line in record.left_out]
        for form in sorted(record.specs.keys() - {"", *binding.forms}):
            binding.not_tried.append(f"the recorded calls {form}, which it does not accept")

    # Comparing.

    def _compare(self) -> Result:
        replay = self._replay
        fitting = Fitting(replay)
        fit = fitting.by_the_user(self._weight_map) if self._weight_map else fitting.automatically()
        if fit is None:
            return self._with_own_weights(fitting)
        self._binding.notes += fit.notes
        self._binding.not_tried += fit.not_tried

        if found := list(replay.differences(replay.cases, fit.weight_map)):
            return self._failure(found, len(replay.cases), fit)
        given = [case for case in replay.cases if case.way == Way()]
        if found := list(replay.differences(given, None)):
            if self._is_checkpoint:
                note = "they differ only in their weights: with the record's, it agrees"
                return self._failure(found, len(given), None, [note])
            self._binding.notes.append("it was given the record's weights, which are not its own")
        return _result(Status.PASSED, len(replay.cases))

    def _with_own_weights(self, fitting: Fitting) -> Result:
        """For a model that cannot be given the record's. It may hold a port of them."""
        given = [case for case in self._replay.cases if case.way == Way()]
        found = list(self._replay.differences(given, None))
        if given and not found:
            line = "perturbed weights, batches and gradients: the record's weights fit nowhere"
            self._binding.not_tried.append(line)
            return _result(Status.PASSED, len(given))
        mine, theirs = fitting.counts
        if len(found) < len(given) / 2:  # No chance would make the others agree.
            return self._failure(found, len(given), None)
        if mine != theirs:
            raise self._of_another_model(
                f"that has {counted(theirs, 'weight')}, and this one {mine:,}. If they are one "
                "formula all the same, give weight_map="
            )
        reason = (
            "its weights were renamed or rearranged, and no way to give it the record's made it "
            f"agree: it may also have changed. {_WAY_OUT}"
        )
        return _result(Status.INCONCLUSIVE, reason=reason)

    def _failure(
        self, found: Sequence[Difference], tried: int, fit: Fit | None, notes: Sequence[str] = ()
    ) -> Result:
        replay = self._replay

        def plainness(each: Difference) -> tuple[Any, ...]:
            way = each.case.way
            return way.gradients, way.training, replay.size_of(each.case), way.perturbed

        smallest = min(found, key=plainness)
        case, graphs = smallest.case, replay.graphs_of(smallest.case)
        calls = replay.layer_calls(case, fit.weight_map if fit else None)
        layer, before = first_difference(calls, case.layers)
        if before is not None:
            notes = [*notes, f"the input of {before} is the first to differ"]
        source = culprit.definition(self._binding.template, layer)
        if isinstance(smallest.now, ModelError):
            source = culprit.line_that_raised(smallest.now) or source

        message, sides = _describe(smallest)
        spec = self._binding.forms.get(case.way.form, self._binding).caller.spec
        command = f"gnncheck.same(model, {str(self._path)!r})"
        if self._origin.command is not None:
            command = self._origin.command(SAME.name, False)
        counterexample = Counterexample(
            law=SAME.name,
            graphs=tuple(graphs),
            described=[describe_graph(graph, spec) for graph in graphs],
            node_types=spec.node_types,
            form=case.way.form,
            examples=tried,
            message=message,
            sides=sides,
            notes=[
                *notes,
                *_circumstances(found, smallest),
                f"{len(found)} of {tried} cases differ",
            ],
            culprit=layer,
            source=source,
            command=command,
            request=self._origin.request,
        )
        return replace(_result(Status.FAILED, tried), counterexample=counterexample)


def _result(status: Status, cases: int = 0, reason: str = "") -> Result:
    law = _AS_RECORDED
    return Result(
        law=law.name,
        status=status,
        statement=law.statement,
        cause=law.cause,
        examples=cases,
        decisive=cases,
        reason=reason,
    )


def _recorded_readings(record: Record, options: Options) -> Iterator[Spec]:
    """The record's way to call the model, and the same for arguments that were renamed."""
    spec = Spec.from_dict(record.specs[""])
    if options.keys().isdisjoint(_OWN_READING) and _is_complete(spec):
        yield spec
        yield replace(spec, positional=len(spec.inputs))


def _is_complete(spec: Spec) -> bool:
    """A stored spec lacks the objects that an example gave."""
    return not any(isinstance(part, Given) for _, part in spec.walk())


def _describe(difference: Difference) -> tuple[str, dict[str, str]]:
    """Where it differs most, and both sides there."""
    now = difference.now
    if isinstance(now, Exception):
        return "the call", {"recorded": "it ran", "now": str(now)}
    recorded = difference.recorded
    where = difference.path
    of_graph = f" of graph {difference.place}" if len(difference.case.outputs) > 1 else ""
    if now is None or now.values.shape != recorded.values.shape:
        shape_now = "missing" if now is None else f"shape {list(now.values.shape)}"
        return where + of_graph, {
            "recorded": f"shape {list(recorded.values.shape)}",
            "now": shape_now,
        }

    sizes = rows(Part(now.level, gaps(recorded, now)))  # [rows, columns]
    row, column = np.unravel_index(sizes.argmax(), sizes.shape)
    if len(sizes) > 1 or now.level == "node":
        where += f" at {now.level} {row}"
    first_column = max(int(column) - 4, 0)
    where += of_graph + (f", from column {first_column}" if first_column else "")
    before, after = (rows(Part(now.level, each.values))[row] for each in (recorded, now))
    return where, {
        "recorded": show(before[first_column:], 6, 5),
        "now": show(after[first_column:], 6, 5),
    }


def _circumstances(found: Sequence[Difference], shown: Difference) -> Iterator[str]:
    way = shown.case.way
    if way.gradients:
        yield "only gradients differ"
    elif way.training:
        yield "only in training mode"
    elif all(len(each.case.graphs) > 1 for each in found):
        yield "only in a batch"
    if way.form:
        yield f"it was called {way.form}"
    if way.perturbed:
        yield "with noise added to the recorded weights"
