"""Changes the kinds of a spec's fields. A *kind* says what values mean, such as ``Vector(3)``."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gnncheck.generators.spec.field import Field, Kind
from gnncheck.generators.spec.spec import Spec
from gnncheck.torch_models.torch_model import TorchModel


def with_input_kinds(spec: Spec, kinds: Mapping[str, Kind]) -> Spec:
    """The spec in which the inputs of these names are of these kinds."""

    def change(path: str, part: Any) -> Any:
        if not isinstance(part, Field) or part.name not in kinds:
            return part
        kind = kinds[part.name]
        # The rows keep their shape. A field states that shape only if its kind does not imply it.
        shape = None if part.row_shape == kind.shape else part.row_shape
        return replace(part, kind=kind, shape=shape)

    return spec.with_inputs(change) if kinds else spec


def with_output_kinds(model: TorchModel, kinds: Mapping[str, Kind]) -> TorchModel:
    """The model under a spec in which the outputs at these paths are of these kinds."""
    outputs = {
        path: replace(field, kind=kinds.get(path, field.kind))
        for path, field in model.spec.outputs.items()
    }
    return model.with_spec(replace(model.spec, outputs=outputs))
