"""What is encoded for a model can be read back, from arrays and from source code."""

from collections import namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from gnncheck import Field, Graph, Scalar, Spec
from gnncheck.encode.arguments import Encoder
from gnncheck.encode.literals import imports_for, literal
from gnncheck.encode.results import split
from gnncheck.generators.spec.layouts import Joined, Padded
from gnncheck.properties.engine.model import ShapeError

GRAPHS = [Graph(n).with_node(x=n + np.arange(4.0 * n).reshape(n, 4)) for n in (2, 3)]


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({}, (5, 4)),
        ({"axes": (1,)}, (4, 5)),
        ({"layout": Joined(flat=True)}, (20,)),
        ({"layout": Joined(flat=True, blocks=True)}, (20,)),
        ({"layout": Padded()}, (2, 3, 4)),
        ({"layout": Padded(), "axes": (1, 0)}, (3, 2, 4)),
    ],
)
def test_splitting_undoes_encoding(options, shape):
    field = Field("node", Scalar(), shape=(4,), **options)
    spec = Spec(inputs={"x": field})
    encoded = Encoder(spec, torch.float64).arguments(GRAPHS)["x"].numpy()
    assert encoded.shape == shape
    call = split({"output": field}, {"output": encoded}, spec.batch(GRAPHS))
    assert call.shape_error is None
    assert [each["output"].values.tolist() for each in call.outputs] == [
        g.x.tolist() for g in GRAPHS
    ]


def test_a_squeezed_output_is_reported_and_still_read():
    fields = {"output": Field("node", Scalar(), shape=(1,))}
    batch = Spec(inputs={}).batch(GRAPHS)
    call = split(fields, {"output": np.arange(5.0)}, batch)
    assert isinstance(call.shape_error, ShapeError)
    assert call.outputs[1]["output"].values.tolist() == [[2], [3], [4]]
    with pytest.raises(ShapeError):
        split(fields, {"output": np.arange(4.0)}, batch)


@pytest.mark.parametrize(
    "value",
    [
        (),
        (1,),
        {"sizes": [1, (2, 3)]},
        namedtuple("Record", "x y")(1, ()),
        SimpleNamespace(x=torch.tensor([0.1, float("inf")])),
        torch.zeros((2, 0), dtype=torch.long),
    ],
    ids=repr,
)
def test_a_literal_builds_its_value_again(value):
    code = literal(value)
    names = {"torch": torch}
    exec("\n".join(imports_for(code)), names)
    assert repr(eval(code, names)) == repr(value)
