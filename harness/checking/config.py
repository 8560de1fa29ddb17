"""Settings as plain data: from ``[tool.gnncheck]`` in pyproject.toml, or from a saved file."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gnncheck.loading.targets import Target
from gnncheck.reference.errors import InputError, did_you_mean

DEFAULT_STORE = ".gnncheck"
#: Settings whose text is a target, and whether a function of no arguments is called for its value.
LOADED = {"example": True, "data": True, "call": False, "transform": True}
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("seed", "features", "edge_features", "hops"), int),
    **dict.fromkeys(("device", "output", "positions", "weights", "same", *LOADED), str),
    **dict.fromkeys(("domain", "inputs", "expected_failures"), dict),
    "laws": list,
    "training": bool,
    "store": str | bool,
    "timeout": int | float,
}


def validated(table: Mapping[str, Any], where: str) -> dict[str, Any]:
    settings = {}
    for written, value in table.items():
        name = written.lower().replace("-", "_")
        if name not in _KINDS:
            close = did_you_mean(name, [*_KINDS, "models"])
            raise InputError(f"{where} has the unknown setting {written!r}.{close}")
        strays = isinstance(value, list) and not all(isinstance(item, str) for item in value)
        if strays or not isinstance(value, _KINDS[name]):
            kind = getattr(_KINDS[name], "__name__", _KINDS[name])
            raise InputError(f"{where}: {written} must be of type {kind}, got {value!r}")
        settings[name] = value
    return settings


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Tables are merged key by key, and None means "not given"."""
    settings: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            if _KINDS.get(name) is dict and isinstance(value, Mapping):
                value = {**settings.get(name, {}), **value}
            if value is not None:
                settings[name] = value
    return settings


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
            table = (
                tomllib.loads(path.read_text(encoding="utf-8-sig"))
                .get("tool", {})
                .get("gnncheck", {})
            )
            models = table.pop("models", {})
            own = {
                key: validated(each, f"{path}, under models.{key}") for key, each in models.items()
            }
            return cls(validated(table, str(path)), own, path.parent)
        except InputError:
            raise
        except (ValueError, AttributeError, TypeError, RecursionError) as error:
            raise InputError(f"cannot read the settings in {path}: {error}") from None

    @property
    def targets(self) -> list[str]:
        return [self._located(key) for key in self.models if ":" in key]

    def for_model(self, name: str, target: str | None = None) -> dict[str, Any]:
        """The common settings, then those for the class name, then those for the exact target."""
        exact = [
            settings
            for key, settings in self.models.items()
            if ":" in key
            and (
                _meaning(self._located(key)) == _meaning(target)
                if target
                else Target.parse(key).name == name
            )
        ]
        settings = merged(
            {"store": DEFAULT_STORE},
            self.common,
            self.models.get(name, {}),
            *exact[: len(exact) == 1],
        )
        if settings["store"] is True:
            settings["store"] = DEFAULT_STORE
        for key, value in settings.items():
            if key in ("store", "weights") and value:
                settings[key] = self._path(value)
            elif key in (*LOADED, "same"):
                settings[key] = self._located(value)
            elif key == "laws":
                settings[key] = [self._located(law) if ":" in law else law for law in value]
        return settings

    def _path(self, path: str) -> str:
        """Paths in the file count from its folder."""
        return path if self.folder.resolve() == Path.cwd() else str(self.folder / path)

    def _located(self, text: str) -> str:
        target = Target.parse(text)
        return (
            self._path(target.source) + text.strip()[len(target.source) :]
            if target.is_file
            else text
        )


def _meaning(text: str) -> Any:
    """The same for all spellings of a target."""
    try:
        target = Target.parse(text)
    except InputError:
        return text  # Its own job will say what is wrong with it.
    file = target.source if target.is_file else target.source.replace(".", "/") + ".py"
    return Path(file).resolve(), target.steps
