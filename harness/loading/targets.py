"""Loads what ``package.module:Name(1, 2)``, ``file.py:Name`` or ``notebook.ipynb:Name`` names."""

import ast
import importlib
import importlib.util
import inspect
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from gnncheck.reference.errors import InputError, did_you_mean
from gnncheck.reference.placeholders import refuse_placeholder

_EXPORTED = (".onnx", ".pt2")
#: The start of a Windows path, such as ``C:/``, with or without the prefix for long paths.
_DRIVE = re.compile(r"(\\\\\?\\)?[A-Za-z]:[\\/]")
_IMPORTS_PYG = re.compile(rb"^(from|import) torch_geometric\b", re.MULTILINE)
_MAX_LENGTH = 10_000
_HOW_TO_WRITE = (
    "write package.module:Name, file.py:Name or notebook.ipynb:Name, as in 'net.py:Net(4, 16)'"
)


def split_target(text: str) -> tuple[str, str]:
    """The text before and after the target's colon. A drive's colon, as in ``C:``, is skipped."""
    text = text.strip()
    drive = _DRIVE.match(text)
    start = drive.end() if drive else 0
    source, _, expression = text[start:].partition(":")
    return text[:start] + source, expression


def names_a_record(value: Any) -> bool:
    """Whether a value that is given as the model to compare with is the path of a record.

    A *record* is a file with a model's weights, some graphs, and what the model gave for them.
    """
    if not isinstance(value, str | os.PathLike):
        return False
    text = os.fspath(value)
    if Path(text).suffix.lower() in (".py", ".ipynb", *_EXPORTED):
        return False
    _, expression = split_target(text)
    return not expression or os.path.isfile(text) or isinstance(value, os.PathLike)


@dataclass(frozen=True)
class Target:
    """A parsed target.

    For ``net.py:Net(4).encode``, ``source`` is "net.py", and ``steps`` is
    ``("Net", ([4], {}), "encode")``. A step is a name, or the args and keywords of a call.
    """

    text: str
    source: str
    steps: tuple[str | tuple[list[Any], dict[str, Any]], ...]

    @classmethod
    def parse(cls, text: str) -> "Target":
        """Check the spelling alone, which imports nothing."""
        source, expression = split_target(text)
        is_whole_path = not expression or os.path.isfile(text)  # A file's name may hold a colon.
        if Path(text).suffix.lower() in _EXPORTED and is_whole_path:
            return cls(text, text, (Path(text).stem,))
        if not source or not expression or len(text) > _MAX_LENGTH:
            raise InputError(f"{text[:200]!r} is no target: {_HOW_TO_WRITE}")
        try:
            return cls(text, source, _steps(ast.parse(expression.strip(), mode="eval").body))
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise InputError(
                f"cannot read {expression[:200]!r}: a target is a name with literal arguments at "
                "most. For anything more, name a function that builds the model"
            ) from None

    @property
    def name(self) -> str:
        return str(self.steps[0])

    @property
    def is_file(self) -> bool:
        return Path(self.source).suffix.lower() in (".py", ".ipynb", *_EXPORTED)

    @property
    def is_exported(self) -> bool:
        """Whether it is the file of an ONNX model or a ``torch.export`` program."""
        return Path(self.source).suffix.lower() in _EXPORTED

    def definition(self) -> Any:
        """The object that the first name stands for, before any call."""
        with _as_input_error(f"cannot import {self.source}"):
            if self.is_file and not Path(self.source).is_file():
                raise InputError(f"there is no file {self.source}")
            if self.is_exported:
                from gnncheck.torch_models.exported import as_model

                return as_model(self.source)
            if self.source.lower().endswith(".ipynb"):
                from gnncheck.loading.notebooks import load_definition

                return load_definition(Path(self.source), self.name)
            module = _import(self.source, self.is_file)
            if self.is_file and _is_built_in_a_script(module, self.name):
                raise InputError(
                    f"{self.source} makes {self.name} only when it runs as a script. "
                    f"Check it there, with: gnncheck watch -- {self.source}"
                )
            return _attribute(module, self.name, self.source)

    def build(self, definition: Any, *, call_factory: bool = True) -> tuple[Any, str]:
        """Apply the steps after the first to ``definition``.

        A class that is left at the end is instantiated. With ``call_factory``, a function that
        needs no arguments is called too. Returns the object, and Python code that would give it.
        """
        value, code = definition, self.name
        with _as_input_error(f"cannot build {self.text}"):
            for step in self.steps[1:]:
                if isinstance(step, str):
                    if _names_instance_method(value, step):  # As in ``Net.encode``.
                        value, code = self._call(value, [], {}), f"{code}()"
                    value, code = _attribute(value, step, code), f"{code}.{step}"
                else:
                    arguments, keywords = step
                    value = self._call(value, arguments, keywords)
                    code += _call_code(arguments, keywords)
            if isinstance(value, type) or (call_factory and _is_factory(value)):
                value, code = self._call(value, [], {}), f"{code}()"
        return value, code

    def _call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        try:
            inspect.signature(function).bind(*arguments, **keywords)
        except TypeError as error:
            names = ", ".join(inspect.signature(function).parameters)
            raise InputError(
                f"cannot build {self.text}: {error}. It takes ({names}). "
                "Give its arguments in the target, as in 'net.py:Net(4, 16)'"
            ) from None
        except ValueError:
            pass  # It has no signature to check.
        return function(*arguments, **keywords)


class LoadedModel(NamedTuple):
    """The model that a target names.

    Attributes:
        code: lines of plain Python that build the same model, in the variable ``model``.
        expression: the expression within that code which gives a new instance.
        notes: what the user should be told of the loading.
    """

    model: Any
    code: str
    expression: str
    notes: list[str]


def load_target(text: str, seed: int = 0, weights: Path | str | None = None) -> Any:
    """The model that ``text`` names, built under ``seed``, with a state dict loaded if given."""
    return load_with_code(text, seed, weights).model


def load_with_code(text: str, seed: int = 0, weights: Path | str | None = None) -> LoadedModel:
    """As :func:`load_target`, with the code that repeats it."""
    import torch

    from gnncheck.loading.checkpoints import load_weights
    from gnncheck.properties.engine.seeding import seed_all, seeded

    target, cpu = Target.parse(text), torch.device("cpu")
    with seeded(seed, cpu, f"import {target.source}"):
        definition = target.definition()
        seed_all(seed, cpu, text)  # The import may have drawn numbers, or set a seed of its own.
        model, code = target.build(definition)
    if target.is_exported:
        code = f"as_model({target.source!r})"
        return LoadedModel(
            model, f"from gnncheck.torch_models.exported import as_model\nmodel = {code}", code, []
        )
    module = Path(target.source).stem if target.is_file else target.source
    lines = [f"from {module} import {target.name}", f"torch.manual_seed({seed})", f"model = {code}"]
    is_importable = module.isidentifier() and target.source.endswith(".py")
    if target.is_file and not is_importable:
        lines[0] = f"# {target.name} as in {target.source!r}"
    notes: list[str] = []
    if weights is not None:
        state, notes = load_weights(getattr(model, "__self__", model), weights)
        owner = "model.__self__" if inspect.ismethod(model) else "model"
        lines.append(f"{owner}.load_state_dict({state})")
    return LoadedModel(model, "\n".join(lines), code, notes)


def load_value(text: str, *, call_factory: bool = True) -> Any:
    """An example, a data set, a transform or a law. A function of no arguments is called."""
    import torch

    from gnncheck.properties.engine.seeding import seeded

    target = Target.parse(text)
    with seeded(0, torch.device("cpu"), text):
        return target.build(target.definition(), call_factory=call_factory)[0]


def imports_pyg(text: str) -> bool:
    """Whether a target's or a script's own source imports PyG. An indirect import is missed."""
    source = split_target(text)[0]
    if source.partition(".")[0] == "torch_geometric":
        return True
    file = source if source.endswith(".py") else source.replace(".", "/") + ".py"
    return os.path.isfile(file) and bool(_IMPORTS_PYG.search(Path(file).read_bytes()))


def _steps(node: ast.expr) -> tuple[Any, ...]:
    """``Target.steps`` for an expression. ValueError for more than names and literal calls."""
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute):
        return (*_steps(node.value), node.attr)
    if isinstance(node, ast.Call) and all(keyword.arg for keyword in node.keywords):
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
        return (*_steps(node.func), (list(map(ast.literal_eval, node.args)), keywords))
    raise ValueError


def _names_instance_method(owner: Any, name: str) -> bool:
    if not isinstance(owner, type):
        return False
    return inspect.isfunction(inspect.getattr_static(owner, name, None))


def _call_code(arguments: list[Any], keywords: dict[str, Any]) -> str:
    written = [repr(value) for value in arguments]
    written += [f"{name}={value!r}" for name, value in keywords.items()]
    return f"({', '.join(written)})"


def _is_factory(value: Any) -> bool:
    """Whether this is a function that builds the wanted object, and is not itself a model."""
    if not (inspect.isfunction(value) or inspect.ismethod(value)):
        return False
    parameters = inspect.signature(value).parameters
    needs_no_argument = all(each.default is not each.empty for each in parameters.values())
    takes_a_graph = "x" in parameters or "data" in parameters
    return needs_no_argument and not takes_a_graph


def _is_built_in_a_script(module: ModuleType, name: str) -> bool:
    """Whether the file assigns this name, but not on import, as in its ``main()``."""
    if hasattr(module, name):
        return False
    nodes = ast.walk(ast.parse(inspect.getsource(module)))
    names = (node for node in nodes if isinstance(node, ast.Name))
    return any(each.id == name and isinstance(each.ctx, ast.Store) for each in names)


def _attribute(owner: Any, name: str, where: str) -> Any:
    if not hasattr(owner, name):
        raise InputError(f"{where} has no {name}.{did_you_mean(name, dir(owner))}")
    return getattr(owner, name)


def _import(source: str, is_file: bool) -> ModuleType:
    """Import a module by its dotted name or its file. What is added to ``sys.path`` stays there."""
    if "" not in sys.path:
        sys.path.append("")  # Users' packages are often not installed.
    if not is_file:
        return importlib.import_module(source)
    path = Path(source).resolve()
    refuse_placeholder(source, path.read_bytes())
    # The folder that holds the file's outermost package, or the file itself if it is in none.
    top = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    # The file may import from the package that it is in, or from the files beside it.
    folders = dict.fromkeys([str(top), str(path.parent)])
    sys.path[:0] = [folder for folder in folders if folder not in sys.path]
    name = ".".join(path.relative_to(top).with_suffix("").parts)
    while name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(path):
        name += "_"  # The name is taken by another model.py, or by a standard module.
    if name not in sys.modules:
        _run_as_module(name, path, source)
    return sys.modules[name]


def _run_as_module(name: str, path: Path, source: str) -> None:
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise InputError(f"{source} is not a Python file")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    own_arguments = sys.argv
    sys.argv = [source]  # Research scripts often parse their arguments on import.
    try:
        spec.loader.exec_module(sys.modules[name])
    except BaseException:
        del sys.modules[name]
        raise
    finally:
        sys.argv = own_arguments


@contextmanager
def _as_input_error(what: str) -> Iterator[None]:
    """Turn an error in the user's code into a message with its line."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not _is_loading_code(frame.filename)]
        where = f" ({theirs[-1].filename}:{theirs[-1].lineno})" if theirs else ""
        advice = (
            f". Install it, or {_HOW_TO_WRITE}" if isinstance(error, ModuleNotFoundError) else ""
        )
        raise InputError(f"{what}: {type(error).__name__}: {error}{where}{advice}") from error


def _is_loading_code(file: str) -> bool:
    return file == __file__ or "importlib" in file or "contextlib" in file
