"""Settings as plain data: from ``[tool.gnncheck]`` in pyproject.toml, or from a saved file.

A *setting* is an option in the form that a file can hold. So where the option is an object, the
setting is a target or a path, and :func:`loaded` turns it into the object.
"""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_origin

import msgspec

from gnncheck.generators.spec.spec import Spec
from gnncheck.loading.targets import Target, load_value, names_a_record, split_target
from gnncheck.options import TargetOptions, options_in
from gnncheck.reference.errors import InputError, did_you_mean
from gnncheck.reference.placeholders import refuse_placeholder
from gnncheck.xyz import is_structure_file

DEFAULT_STORE = ".gnncheck"
_MAX_SPEC_BYTES = 50_000_000
_OPTIONS = options_in(TargetOptions)
#: The type that each setting has in a file.
_TYPE_IN_FILE = {name: option.written for name, option in _OPTIONS.items() if option.written}
#: The settings that name a second model, or how its weights carry over.
OF_TWO_MODELS = ("same", "equivalent", "weight_map", "since")
#: The settings whose text names code to load.
_TARGETS = (
    *(name for name, option in _OPTIONS.items() if option.is_target),
    *("same", "equivalent", "weight_map"),
)
#: The settings whose text is the path of a file or a folder.
_PATHS = ("store", "weights", "spec")


def is_target(name: str, value: Any) -> bool:
    """Whether a setting names code to load, and not a file that is only read.

    Two sorts of file are only read: a *record* of a model's weights and outputs, and an XYZ file of
    atomic structures.
    """
    is_record = name == "same" and names_a_record(value)
    return name in _TARGETS and not is_record and not is_structure_file(value)


def read_settings(table: Mapping[str, Any], where: str) -> dict[str, Any]:
    """A table of settings, with its names normalised and its values' types checked."""
    settings = {}
    for written, value in table.items():
        name = written.lower().replace("-", "_")
        if name not in _TYPE_IN_FILE:
            close = did_you_mean(name, [*_TYPE_IN_FILE, "models"])
            raise InputError(f"{where} has the unknown setting {written!r}.{close}")
        try:
            settings[name] = msgspec.convert(value, _TYPE_IN_FILE[name])
        except msgspec.ValidationError as error:
            raise InputError(f"{where}: {written} is {value!r}. {error}") from None
    return settings


def loaded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings with the objects that their targets and files stand for."""
    options = dict(settings)
    for name, option in _OPTIONS.items():
        if name == "data" and is_structure_file(options.get(name)):
            continue
        if option.is_target and isinstance(options.get(name), str):
            options[name] = load_value(options[name], call_factory=option.is_built)
    if isinstance(options.get("spec"), str | Path):
        options["spec"] = read_spec(Path(options["spec"]))
    if options.get("laws"):
        options["laws"] = list(map(load_law, options["laws"]))
    return options


def load_law(law: Any) -> Any:
    """The law that a target such as ``laws.py:scale_free`` names. Anything else stays as it is."""
    return load_value(law, call_factory=False) if isinstance(law, str) and ":" in law else law


def read_spec(path: Path) -> Spec:
    try:
        if path.stat().st_size > _MAX_SPEC_BYTES:
            raise InputError(f"it is larger than {_MAX_SPEC_BYTES // 10**6} MB")
        content = path.read_bytes()
        refuse_placeholder("it", content)  # Such as a Git LFS pointer in place of the file.
        return Spec.from_dict(json.loads(content))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"cannot read {path} as a spec from gnncheck infer --json: {error}"
        ) from None


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Tables are merged key by key, and None means "not given"."""
    settings: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            if get_origin(_TYPE_IN_FILE.get(name)) is dict and isinstance(value, Mapping):
                value = {**settings.get(name, {}), **value}
            if value is not None:
                settings[name] = value
    return settings


def overridden(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A file's settings, overridden by those of a call.

    If the call names a second model, all the file's settings for two models are dropped.
    """
    if any(given.get(name) is not None for name in ("same", "equivalent", "since")):
        stored = {name: value for name, value in stored.items() if name not in OF_TWO_MODELS}
    return merged(stored, given)


@dataclass(frozen=True)
class Config:
    """Settings for every model, and for some models by target or by class name."""

    common: Mapping[str, Any] = field(default_factory=dict)
    models: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    folder: Path = Path()

    @classmethod
    def find(cls, start: Path) -> "Config":
        """From the nearest pyproject.toml at or above ``start``."""
        paths = (folder / "pyproject.toml" for folder in (start, *start.parents))
        path = next((path for path in paths if path.is_file()), None)
        if path is None:
            return cls(folder=start)
        try:
            project = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            table = project.get("tool", {}).get("gnncheck", {})
            models = table.pop("models", {})
            by_model = {
                key: read_settings(each, f"{path}, under models.{key}")
                for key, each in models.items()
            }
            return cls(read_settings(table, str(path)), by_model, path.parent)
        except InputError:
            raise
        except (ValueError, AttributeError, TypeError, RecursionError) as error:
            raise InputError(f"cannot read the settings in {path}: {error}") from None

    @property
    def targets(self) -> list[str]:
        return [self._target_from_here(key) for key in self.models if ":" in key]

    def for_model(self, name: str, target: str | None = None) -> dict[str, Any]:
        """The common settings, overridden by those for the class name and then for the target."""

        def is_exact(key: str) -> bool:
            """Whether the key, itself a target, names this model."""
            if target is None:
                return Target.parse(key).name == name
            return bool(_identity(self._target_from_here(key)) == _identity(target))

        exact = [settings for key, settings in self.models.items() if ":" in key and is_exact(key)]
        layers = [{"store": DEFAULT_STORE}, self.common, self.models.get(name, {})]
        if len(exact) == 1:  # If several targets match, there is no telling which is meant.
            layers.append(exact[0])
        settings = merged(*layers)
        if settings["store"] is True:
            settings["store"] = DEFAULT_STORE
        for key, value in settings.items():
            is_path = key in _PATHS and bool(value)
            if is_target(key, value):
                settings[key] = self._target_from_here(value)
            elif is_path or key in _TARGETS:  # A target setting here names a file to read.
                settings[key] = self._path(value)
            elif key == "laws":
                settings[key] = [
                    self._target_from_here(law) if ":" in law else law for law in value
                ]
        return settings

    def for_target(self, target: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """The settings for a target on the command line, whose flags outrank the file."""
        for name, value in given.items():
            if is_target(name, value):
                Target.parse(value)  # This raises if it is misspelt.
        class_name = split_target(target)[1].partition("(")[0].strip()
        return overridden(self.for_model(class_name, target), given)

    def _path(self, path: str) -> str:
        """A path from pyproject.toml, which is relative to that file, made usable from here."""
        return path if self.folder.resolve() == Path.cwd() else str(self.folder / path)

    def _target_from_here(self, text: str) -> str:
        """A target from pyproject.toml, with the path of its file made usable from here."""
        target = Target.parse(text)
        if not target.is_file:
            return text
        after_file = text.strip()[len(target.source) :]
        return self._path(target.source) + after_file


def _identity(text: str) -> Any:
    """A key that is the same for all spellings of a target."""
    try:
        target = Target.parse(text)
    except InputError:
        return text  # Its own job will say what is wrong with it.
    file = target.source if target.is_file else target.source.replace(".", "/") + ".py"
    return Path(file).resolve(), target.steps
