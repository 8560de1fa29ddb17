"""``gnncheck.parametrize``, which makes one pytest item for each model and law."""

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
from gnncheck.loading.settings import OF_TWO_MODELS, Config, load_law, merged, overridden
from gnncheck.loading.targets import Target, names_a_record
from gnncheck.options import TargetOptions, as_laws, takes
from gnncheck.properties.engine.law import Law
from gnncheck.properties.engine.search import Status
from gnncheck.properties.laws.registry import LAWS, find_law
from gnncheck.reference.errors import InputError
from gnncheck.reports.report import NothingTried, Result
from gnncheck.torch_models.signature import name_of


def _running_item() -> str:
    """The id of the running test. pytest adds its phase, as in ``test_net.py::test_a (call)``."""
    return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]


class _SharedModel:
    """One model, whose items share a checker so that they share calls of the model.

    Attributes:
        items_left: how many of its items have yet to run.
    """

    def __init__(self, model: Any, label: str, settings: Mapping[str, Any]) -> None:
        self.model = model
        self.label = label
        self.settings = settings
        self.items_left = 0
        self._out_of_time: NothingTried | None = None

    @cached_property
    def checker(self) -> Checker:
        if self._out_of_time is not None:  # Otherwise each item would spend the whole budget again.
            raise self._out_of_time
        test_function = _running_item().partition("[")[0]
        identity = f"{test_function} {self.label}"
        try:
            return checker_for(self.model, self.settings, identity=identity, command=self._command)
        except NothingTried as stopped:
            self._out_of_time = stopped
            raise

    def _command(self, law: str, strict: bool) -> str:
        """The command that runs the current item again. The item's id already names the law."""
        seed = self.settings.get("seed", 0)
        command = f"pytest {shlex.quote(_running_item())} --gnncheck-seed {seed}"
        for name in ("device", "profile"):
            if name in self.settings:
                command += f" --gnncheck-{name} {self.settings[name]}"
        return command

    def laws(self) -> list[Law]:
        """The laws to make items for."""
        # With a second model, the checker adds the law that compares the two, so it is asked.
        has_second_model = not self.settings.keys().isdisjoint(OF_TWO_MODELS)
        if "laws" in self.settings and not has_second_model:
            return [find_law(load_law(law)) for law in self.settings["laws"]]
        try:  # The default laws depend on what the model takes, such as positions.
            return checker_for(self.model, self.settings).laws
        except InputError:  # Each item will say why.
            if self.settings.get("equivalent") is not None:
                return [LAWS["equivalent"]]
            # A `default` may also be a function, which would need the model.
            return [law for law in LAWS.values() if law.default is True]


@dataclass(frozen=True, repr=False)
class LawCase:
    """One law on one model."""

    law: Law
    _shared: _SharedModel

    @property
    def model(self) -> Any:
        return self._shared.model

    def __repr__(self) -> str:
        return f"{self._shared.label}-{self.law.name}"

    def result(self) -> Result:
        """The law's result, without passing or failing the test."""
        shared = self._shared
        result = shared.checker.result(self.law)
        shared.items_left -= 1
        if shared.items_left <= 0:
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
            return result  # The law ran, and could only give advice. The test passes.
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
    outrank pyproject.toml. ``--gnncheck-device``, ``--gnncheck-seed`` and ``--gnncheck-profile``
    outrank both.
    """
    if not models:
        raise InputError("gnncheck.parametrize needs at least one model")
    config, flags = _config_and_flags()
    if options.get("laws") is not None:
        options["laws"] = as_laws(options["laws"])

    names = [_name(model) for model in models]
    cases = []
    for model, name, label in zip(models, names, _numbered_if_repeated(names), strict=True):
        settings = overridden(_stored_settings(config, model, name), merged(options, flags))
        shared = _SharedModel(model, label, settings)
        laws = shared.laws()
        shared.items_left = len(laws)
        cases += [LawCase(law, shared) for law in laws]
    return pytest.mark.parametrize("case", cases, ids=repr)


def _config_and_flags() -> tuple[Config, dict[str, Any]]:
    """The project's pyproject.toml, and gnncheck's flags on pytest's command line."""
    if not plugin.active:
        return Config.find(Path.cwd()), {}
    run = plugin.active[-1]
    flags = {name: run.getoption(f"gnncheck_{name}") for name in ("device", "seed", "profile")}
    return Config.find(run.rootpath), flags


def _stored_settings(config: Config, model: Any, name: str) -> Mapping[str, Any]:
    """The settings in pyproject.toml that apply to this model."""
    if isinstance(model, str):
        return config.for_model(name, model)
    stored = config.for_model(name, None)
    # `weights` and the settings that name a second model are meant for the weights with which
    # gnncheck loads a target. Two comparisons set the weights themselves, and so suit any model:
    # with a record, which is a file of weights, graphs and outputs, and with `equivalent`.
    still_apply = set()
    if names_a_record(stored.get("same")):
        still_apply |= {"same", "weight_map"}
    if "equivalent" in stored:
        still_apply |= {"equivalent", "weight_map"}
    left_out = {"weights", *OF_TWO_MODELS} - still_apply
    return {key: value for key, value in stored.items() if key not in left_out}


def _name(model: Any) -> str:
    return Target.parse(model).name if isinstance(model, str) else name_of(model)


def _numbered_if_repeated(names: list[str]) -> list[str]:
    """GCN, GAT, GCN becomes GCN1, GAT, GCN2."""
    seen: Counter[str] = Counter()
    labels = []
    for name in names:
        seen[name] += 1
        labels.append(f"{name}{seen[name]}" if names.count(name) > 1 else name)
    return labels
