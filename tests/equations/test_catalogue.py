"""Each formula of the catalogue is the class that it names, with each of its options."""

import pytest
import torch
from torch import nn
from torch_geometric import nn as gnn

import gnncheck
from gnncheck import reference
from gnncheck.equations.known.catalogue import CATALOGUE, HEADS, HOPS, PYG, SLOPE, TAPS

pytestmark = pytest.mark.usefixtures("one_other_call")

READ_OFF = {HEADS: 2, HOPS: 2, TAPS: 3, SLOPE: 0.1}


def mlp(width):
    return nn.Sequential(nn.Linear(width, 5), nn.Tanh(), nn.Linear(5, 3))


ARGUMENTS = {
    "GINConv": lambda: [mlp(4)],
    "EdgeConv": lambda: [mlp(8)],
    "CGConv": lambda: [4],
    **dict.fromkeys(["LGConv", "SimpleConv", "AGNNConv"], list),
}
#: These compute what an earlier entry does, which is then named.
SAME_AS = {
    "SAGEConv(aggr='sum')": "GraphConv",
}


def calls():
    """Each entry with its defaults, and with one option changed at a time."""
    for known in CATALOGUE:
        needed = {
            name: READ_OFF[values[0]]
            for name, values in known.options.items()
            if values[0] in READ_OFF
        }
        yield known, needed
        for name, values in known.options.items():
            for value in values[1:]:
                heads = {"heads": 2} if name == "concat" else {}
                yield known, {**needed, **heads, name: READ_OFF.get(value, value)}


def written(known, options):
    settings = ", ".join(f"{name}={value!r}" for name, value in options.items())
    return f"{known.name}({settings})" if settings else known.name


@pytest.mark.parametrize(
    ("known", "options"), list(calls()), ids=[written(*each) for each in calls()]
)
def test_a_layer_is_known_as_itself(known, options):
    torch.manual_seed(0)
    build = getattr(gnn if known.owner == PYG else reference, known.name)
    layer = build(*ARGUMENTS.get(known.name, lambda: [4, 3])(), **options)
    name = written(known, options)
    found = gnncheck.describe(layer, features=4)
    assert found.known_as == f"{known.owner} {SAME_AS.get(name, name)}"


def test_a_layer_that_is_nearly_a_known_one_is_not_named():
    lin = nn.Linear(4, 3)

    def halved(x, adj):
        return lin(0.5 * adj @ x / adj.sum(1, keepdim=True).clamp(min=1))

    assert gnncheck.describe(halved, features=4).known_as is None
