"""Makes models that can be called out of ``torch.export`` programs and ONNX files."""

import inspect
import keyword
import re
import sys
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_unflatten

from gnncheck.damaged_files import require_whole
from gnncheck.reference.errors import InputError
from gnncheck.reference.placeholders import refuse_placeholder
from gnncheck.torch_models.signature import parameters


class ExportedModel(nn.Module):
    """An exported model that takes its inputs by name or in order, however it was exported."""

    def __init__(self, names: list[str]) -> None:
        super().__init__()
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.signature = inspect.Signature([inspect.Parameter(name, kind) for name in names])

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        names = self.signature.parameters.keys()
        has_every_input = len(args) + len(kwargs) == len(names)
        # An exporter may rename the inputs, so keywords that it does not know are taken in order.
        if has_every_input and names.isdisjoint(kwargs):
            bound = self.signature.bind(*args, *kwargs.values())
        else:
            bound = self.signature.bind(*args, **kwargs)
        return self.run(dict(bound.arguments))

    def run(self, arguments: dict[str, Any]) -> Any:
        raise NotImplementedError


class ExportedProgram(ExportedModel):
    """The module of a ``torch.export`` program, which stays in the mode it was exported in."""

    def __init__(self, module: Any) -> None:
        super().__init__([parameter.name for parameter in parameters(module)])
        self.program = module
        # The module must get the same arguments by position as when it was exported. Its _in_spec
        # describes the nesting of that (args, kwargs).
        placeholders = [None] * module._in_spec.num_leaves
        by_position, _ = tree_unflatten(placeholders, module._in_spec)
        self._positional = len(by_position)

    def train(self, mode: bool = True) -> "ExportedProgram":
        """Do nothing, since the mode was fixed by the export."""
        return self

    def run(self, arguments: dict[str, Any]) -> Any:
        items = list(arguments.items())
        by_position = [value for _, value in items[: self._positional]]
        by_name = dict(items[self._positional :])
        return self.program(*by_position, **by_name)


class OnnxModel(ExportedModel):
    """An ONNX Runtime session. ``in_channels`` is the width of its first matrix of floats."""

    def __init__(self, session: Any) -> None:
        inputs = session.get_inputs()
        super().__init__([_identifier(each.name) for each in inputs])
        self._session = _Shared(session)
        matrices = (each for each in inputs if "int" not in each.type and len(each.shape) > 1)
        self.in_channels = next((each.shape[-1] for each in matrices), None)

    def run(self, arguments: dict[str, Any]) -> Any:
        session = self._session.value
        feed = {}
        for wanted, value in zip(session.get_inputs(), arguments.values(), strict=True):
            tensor = torch.as_tensor(value)
            if wanted.type == "tensor(int32)" and tensor.dtype == torch.int64:
                tensor = tensor.int()
            feed[wanted.name] = tensor.numpy(force=True)
        outputs = list(map(torch.as_tensor, session.run(None, feed)))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


class _Shared:
    """Holds a value that all copies of a model share, since ``deepcopy`` does not look inside."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __deepcopy__(self, memo: Any) -> "_Shared":
        return self


def as_model(given: Any) -> Any:
    """A module for an exported program, an ONNX session, or the path of either's file.

    Anything else is given back as it is.
    """
    if isinstance(given, str | Path) and Path(given).suffix.lower() in (".onnx", ".pt2"):
        given = _read(Path(given))
    if isinstance(given, torch.export.ExportedProgram):
        given = given.module()
    # `range_constraints` tells an exported program's module from other graph modules.
    if isinstance(given, torch.fx.GraphModule) and hasattr(given, "range_constraints"):
        return ExportedProgram(given)
    if hasattr(given, "model_proto"):  # What torch.onnx.export returns.
        given = _session(given.model_proto.SerializeToString())
    runtime = sys.modules.get("onnxruntime")
    if runtime is not None and isinstance(given, runtime.InferenceSession):
        return OnnxModel(given)
    return given


def _read(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    require_whole(path)
    weights = path.with_name(f"{path.name}.data")  # Where torch.onnx.export puts them.
    if weights.is_file():
        with weights.open("rb") as file:
            refuse_placeholder(weights, file.peek())  # Such as a Git LFS pointer.
    try:
        return torch.export.load(path) if path.suffix.lower() == ".pt2" else _session(str(path))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot read {path}: {type(error).__name__}: {error}") from error


def _session(source: str | bytes) -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise InputError(
            "an ONNX model needs ONNX Runtime: install gnncheck's `onnx` extra"
        ) from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Log only fatal errors. The others are raised as well, and a search may meet hundreds.
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _identifier(name: str) -> str:
    """The name as a Python identifier. ONNX allows names such as ``input.1``."""
    name = re.sub(r"\W", "_", name)
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"input_{name}"
