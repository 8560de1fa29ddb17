"""The way in: turns the user's model into the one that laws see.

To *bind* a model is to work out how to call it, and to measure it. ``one_model.py`` does that, and
``two_models.py`` makes a second model read the same graphs.
"""

from collections.abc import Sequence
from typing import Any

from gnncheck.inference.one_model import bind_one
from gnncheck.inference.two_models import bind_pair
from gnncheck.options import Options
from gnncheck.reference.graphs.graph import Graph
from gnncheck.torch_models.compiled import has_compiled_code, uncompiled
from gnncheck.torch_models.exported import as_model
from gnncheck.torch_models.signature import name_of
from gnncheck.torch_models.torch_model import TorchModel


def bind(
    model: Any,
    options: Options | None = None,
    *,
    name: str | None = None,
    other: Any = None,
    given: Sequence[Graph] = (),
) -> TorchModel:
    """The model as laws see it. Raises InputError, with advice, if it cannot be called.

    ``other`` is a second model that it should agree with. ``given`` are the user's own graphs.
    Unless a domain is declared, the default one is widened to their kinds of edge.
    """
    options = options or Options()
    model = as_model(model)
    if other is not None:
        return TorchModel(bind_pair(model, as_model(other), options, name or name_of(model), given))

    as_written = uncompiled(model)
    binding = bind_one(as_written, options, name or name_of(as_written), given)
    if as_written is not model or has_compiled_code(binding.template.model, binding.template.root):
        binding.not_tried.append(
            "the compiled code: the laws ran on the model as written, and `same` compares the two"
        )
    return TorchModel(binding)
