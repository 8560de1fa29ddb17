"""``gnncheck.parametrize``: one pytest item for each model and law."""

import os
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

import pytest

from gnncheck import plugin
from gnncheck.checking.checker import Checker
from gnncheck.checking.jobs import checker_for
from gnncheck.loading.settings import Config, load_law, merged
from gnncheck.loading.targets import Target
from gnncheck.options import TargetOptions, as_laws, takes
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.search import Status
from gnncheck.properties.laws.registry import LAWS, find_law
from gnncheck.reference.errors import InputError
from gnncheck.reports.report import NothingTried, Result
from gnncheck.torch_models.signature import name_of


def _running_item() -> str:
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]


class _Shared:
    """One model's checker, which its items share so that they share model calls."""

    def __init__(self, model: Any, label: str, settings: Mapping[str, Any]) -> None:
        self.model, self.label, self.settings = model, label, settings
        self.waiting = 0
        self.out_of_time: NothingTried | None = None

    @cached_property
    def checker(self) -> Checker:
        def command(law: str, strict: bool) -> str:
            seed = self.settings.get("seed", 0)
            device = (
                f" --gnncheck-device {self.settings['device']}" if "device" in self.settings else ""
            )
            return f"pytest {shlex.quote(_running_item())} --gnncheck-seed {seed}{device}"

        identity = f"{_running_item().partition('[')[0]} {self.label}"
        if self.out_of_time is None:  # Or else each item would spend the budget anew.
            try:
                return checker_for(self.model, self.settings, identity=identity, command=command)
            except NothingTried as stopped:
                self.out_of_time = stopped
        raise self.out_of_time

    def laws(self) -> list[Law]:
        if "laws" in self.settings and "same" not in self.settings:
            return [find_law(load_law(law)) for law in self.settings["laws"]]
        try:  # Only binding shows whether the graphs are typed, or have positions.
            return checker_for(self.model, self.settings).laws
        except InputError:  # Each item will say why.
            return [law for law in LAWS.values() if law.default is True]


@dataclass(frozen=True, repr=False)
class LawCase:
    """One law on one model."""

    law: Law
    _shared: _Shared

    @property
    def model(self) -> Any:
        return self._shared.model

    def __repr__(self) -> str:
        return f"{self._shared.label}-{self.law.name}"

    def result(self) -> Result:
        """The outcome, without passing or failing the test."""
        shared = self._shared
        result = shared.checker.result(self.law)
        shared.waiting -= 1
        if shared.waiting <= 0:
            del shared.checker  # Its copies of the model are no longer needed.
        return result

    def run(self) -> Result:
        """Pass, fail, skip or xfail the test. An inconclusive law fails it: it showed nothing."""
        __tracebackhide__ = True
        try:
            result = self.result()
        except InputError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        plugin.pending_advice += [f"{each.law}: {each.brief}" for each in result.advice]
        if result.advice and result.status is Status.SKIPPED:
            return result
        if result.status is Status.SKIPPED:
            raise pytest.skip.Exception(f"{self}: {result.reason}", _use_item_location=True)
        if result.status is Status.EXPECTED_FAILURE:
            pytest.xfail(result.reason)
        if result.status is not Status.PASSED:
            pytest.fail(str(result), pytrace=False)
        return result


@takes(TargetOptions)
def parametrize(*models: Any, **options: Unpack[TargetOptions]) -> pytest.MarkDecorator:
    """Give a test the argument ``case``, once for each model and law. Call ``case.run()`` in it.

    Models are instances, functions or targets. The options are those of ``gnncheck.check``, and
    outrank pyproject.toml. ``--gnncheck-device`` and ``--gnncheck-seed`` outrank both.
    """
    if not models:
        raise InputError("gnncheck.parametrize needs at least one model")
    run = plugin.active[-1] if plugin.active else None
    config = Config.find(run.rootpath if run else Path.cwd())
    flags = {name: run.getoption(f"gnncheck_{name}") for name in ("device", "seed")} if run else {}
    if options.get("laws") is not None:
        options["laws"] = as_laws(options["laws"])
    names = [
        Target.parse(model).name if isinstance(model, str) else name_of(model) for model in models
    ]
    seen: Counter[str] = Counter()
    cases = []
    for model, name in zip(models, names, strict=True):
        seen[name] += 1
        stored = config.for_model(name, model if isinstance(model, str) else None)
        if not isinstance(model, str):
            stored = {key: value for key, value in stored.items() if key not in ("weights", "same")}
        shared = _Shared(
            model,
            f"{name}{seen[name]}" if names.count(name) > 1 else name,
            merged(stored, options, flags),
        )
        laws = shared.laws()
        shared.waiting = len(laws)
        cases += [LawCase(law, shared) for law in laws]
    return pytest.mark.parametrize("case", cases, ids=repr)
