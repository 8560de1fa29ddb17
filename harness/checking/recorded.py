"""Makes a model's record, and checks a model against one under the law ``same``.

A *record* is a file with a model's weights, some cases, and the outputs that it gave for them. Each
case has a ``Way``, which says how it was run: with perturbed weights, in training mode, for
gradients, or in another form of the call. A *weight map* turns the record's weights into the state
dict of the model under test, whose weights may have been renamed. A ``Fit`` holds such a map.
"""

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
from gnncheck.compare.records.record import Case, Record, Way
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
#: The name of the usual form of the call, among a record's specs.
_USUAL_FORM = ""
#: With any of these the user says how to call the model, and the record's spec is not used.
_CALLING_OPTIONS = {"spec", "example", "data", "call", "transform", "inputs"}
#: A report shows this many values of a row, among them the one that differs most.
_SHOWN_COLUMNS = 5
_UNMATCHED_WEIGHTS_ADVICE = (
    "A record cannot be run on other weights, so only whole arrays and their equal parts are "
    "looked for. Give weight_map=, or compare with the old code by --since or --equivalent"
)


class RecordWriter(Checker):
    """A bound model, whose record can be saved."""

    def save(self, path: Path) -> str:
        """Record the model in ``path``, and return a few lines about what was written."""
        with self._running():
            announce("recording")
            record = make_record(self.model, self._search.corpus.thorough)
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
    """Raise InputError if a record should not be written to ``path``."""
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
        other: None = None,  # It is taken as by ``Checker``, but the record is the second model.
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

        self._bind(model, record, options, on_progress)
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
        """Skip the brief searches that ``Checker`` runs first on a tight budget."""
        return {}

    def _names_found_by(self, law: Law) -> Sequence[str]:
        """Skip the search for unused weights, which would cost more than the whole comparison."""
        return []

    # Binding.

    def _bind(
        self,
        model: Any,
        record: Record,
        options: Options,
        on_progress: Callable[[str], object] | None,
    ) -> None:
        """Initialise the ``Checker`` by the first recorded spec that works, or else as usual."""
        origin, no_second_model = self._origin, None
        for spec in _recorded_specs(record, options):
            with_spec: Options = {**options, "spec": spec}
            try:
                super().__init__(model, with_spec, origin, no_second_model, on_progress)
            except NothingTried:
                raise
            except InputError:
                continue
            self._add_recorded_forms(record, spec.positional)
            return
        super().__init__(model, options, origin, no_second_model, on_progress)

    def _add_recorded_forms(self, record: Record, positional: int) -> None:
        """Add to the binding each recorded form of the call that it lacks.

        A form that now raises would go unnoticed if only those that run were tried.
        """
        usual = self._binding
        for name, stored in record.specs.items():
            spec = Spec.from_dict(stored)
            if name != _USUAL_FORM and name not in usual.forms and _is_complete(spec):
                caller = replace(usual.caller, spec=replace(spec, positional=positional))
                usual.forms[name] = replace(usual, caller=caller, forms={})

    def _require_same_inputs(self) -> None:
        """Raise InputError if the recorded graphs lack an array that this model takes."""
        replay, record = self._replay, self._replay.record
        graph = replay.graphs_of(record.cases[0])[0]
        schema = self.model.spec.schema
        if any(schema.find(graph, array) is None for array in schema.arrays):
            recorded = Spec.from_dict(record.specs[_USUAL_FORM]).describe()
            raise self._of_another_model(
                f"that was called with {recorded}, and this one with {self.model.spec.describe()}"
            )

    def _of_another_model(self, evidence: str) -> InputError:
        subject = self._replay.record.subject
        return InputError(f"{self._path} is the record of another model, {subject}: {evidence}")

    def _note_circumstances(self) -> None:
        """Add lines for the report, on changed library versions and on what is not compared."""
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
        # A form's name is a phrase such as "with edge_weight".
        for form in sorted(record.specs.keys() - {_USUAL_FORM, *binding.forms}):
            binding.not_tried.append(f"the recorded calls {form}, which it does not accept")

    # Comparing.

    def _plain_cases(self) -> list[Case]:
        """The cases that were run in the usual way, on the recorded weights without noise."""
        return [case for case in self._replay.cases if case.way == Way()]

    def _compare(self) -> Result:
        """Give the model the record's weights if possible, and run it on the recorded cases."""
        replay = self._replay
        fitting = Fitting(replay)
        fit = fitting.by_the_user(self._weight_map) if self._weight_map else fitting.automatically()
        if fit is None:
            return self._compare_with_own_weights(fitting)
        self._binding.notes += fit.notes
        self._binding.not_tried += fit.not_tried

        if found := list(replay.differences(replay.cases, fit.weight_map)):
            return self._failure(found, len(replay.cases), fit)
        # It agrees under the record's weights. Do its own weights give the same outputs?
        plain = self._plain_cases()
        if found := list(replay.differences(plain, weight_map=None)):
            if self._is_checkpoint:
                note = "they differ only in their weights: with the record's, it agrees"
                return self._failure(found, len(plain), fit=None, notes=[note])
            self._binding.notes.append("it was given the record's weights, which are not its own")
        return _result(Status.PASSED, len(replay.cases))

    def _compare_with_own_weights(self, fitting: Fitting) -> Result:
        """Run the plain cases on a model for which no weight map was found.

        It may still agree, if its own weights were converted from the recorded ones.
        """
        plain = self._plain_cases()
        found = list(self._replay.differences(plain, weight_map=None))
        if plain and not found:
            line = "perturbed weights, batches and gradients: the record's weights fit nowhere"
            self._binding.not_tried.append(line)
            return _result(Status.PASSED, len(plain))
        model_weights, record_weights = fitting.counts
        # If most cases agree, that is no accident: the weights are right, and the rest are faults.
        if len(found) < len(plain) / 2:
            return self._failure(found, len(plain), fit=None)
        if model_weights != record_weights:
            raise self._of_another_model(
                f"that has {counted(record_weights, 'weight')}, and this one {model_weights:,}. "
                "If they are one formula all the same, give weight_map="
            )
        reason = (
            "its weights were renamed or rearranged, and no way to give it the record's made it "
            f"agree: it may also have changed. {_UNMATCHED_WEIGHTS_ADVICE}"
        )
        return _result(Status.INCONCLUSIVE, reason=reason)

    def _failure(
        self, found: Sequence[Difference], tried: int, fit: Fit | None, notes: Sequence[str] = ()
    ) -> Result:
        """A failed result, whose counterexample is the simplest of the cases that differ."""
        replay = self._replay

        def complexity(each: Difference) -> tuple[Any, ...]:
            way = each.case.way
            return way.gradients, way.training, replay.size_of(each.case), way.perturbed

        smallest = min(found, key=complexity)
        case, graphs = smallest.case, replay.graphs_of(smallest.case)
        calls = replay.layer_calls(case, fit.weight_map if fit else None)
        layer, first_wrong_input = first_difference(calls, case.layers)
        if first_wrong_input is not None:
            notes = [*notes, f"the input of {first_wrong_input} is the first to differ"]
        source = culprit.definition(self._binding.template, layer)
        if isinstance(smallest.now, ModelError):
            source = culprit.line_that_raised(smallest.now) or source

        message, sides = _describe(smallest)
        spec = self._binding.forms.get(case.way.form, self._binding).caller.spec
        command = f"gnncheck.same(model, {str(self._path)!r})"
        if self._origin.command is not None:
            strict = False
            command = self._origin.command(SAME.name, strict)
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


def _recorded_specs(record: Record, options: Options) -> Iterator[Spec]:
    """The record's way to call the model, and the same for arguments that were renamed."""
    spec = Spec.from_dict(record.specs[_USUAL_FORM])
    if options.keys().isdisjoint(_CALLING_OPTIONS) and _is_complete(spec):
        yield spec
        yield replace(spec, positional=len(spec.inputs))


def _is_complete(spec: Spec) -> bool:
    """Whether a stored spec can be used: none of its parts is an object from the user's example.

    A record does not store such objects.
    """
    return not any(isinstance(part, Given) for _, part in spec.walk())


def _describe(difference: Difference) -> tuple[str, dict[str, str]]:
    """The place where the outputs differ most, and the recorded and present values there."""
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

    differences = rows(Part(now.level, gaps(recorded, now)))  # [rows, columns]
    row, column = np.unravel_index(differences.argmax(), differences.shape)
    if len(differences) > 1 or now.level == "node":
        where += f" at {now.level} {row}"
    first_column = max(int(column) + 1 - _SHOWN_COLUMNS, 0)
    where += of_graph + (f", from column {first_column}" if first_column else "")
    before, after = (rows(Part(now.level, each.values))[row] for each in (recorded, now))
    return where, {
        "recorded": show(before[first_column:], digits=6, most=_SHOWN_COLUMNS),
        "now": show(after[first_column:], digits=6, most=_SHOWN_COLUMNS),
    }


def _circumstances(found: Sequence[Difference], shown: Difference) -> Iterator[str]:
    """Notes on when the fault shows.

    ``shown`` is the simplest of the differences ``found``. So whatever it needs, such as a batch,
    the fault shows only with that.
    """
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
