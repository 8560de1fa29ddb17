"""Each way to drop is random as it stands, and under the switch gives what a rate of 0 gives."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_sequence

from gnncheck.instruments.dropout import WithoutDropout
from gnncheck.properties.engine.seeding import seeded

WAYS_TO_DROP = {
    "module": lambda x, p: nn.Dropout(p)(x),
    "in place": lambda x, p: nn.Dropout(p, inplace=True)(x),
    "Dropout1d": lambda x, p: nn.Dropout1d(p)(x),
    "Dropout2d": lambda x, p: nn.Dropout2d(p)(x[None]),
    "Dropout3d": lambda x, p: nn.Dropout3d(p)(x[..., None]),
    "AlphaDropout": lambda x, p: nn.AlphaDropout(p)(x),
    "FeatureAlphaDropout": lambda x, p: nn.FeatureAlphaDropout(p)(x),
    "training forgotten": F.dropout,
    "by keyword": lambda x, p: torch.dropout(input=x, p=p, train=True),
    "torch.dropout_": lambda x, p: torch.dropout_(x, p, True),
    "torch.feature_dropout": lambda x, p: torch.feature_dropout(x, p, True),
    "torch.native_dropout": lambda x, p: torch.native_dropout(x, p, True)[0],
    "exported": lambda x, p: torch.ops.aten.dropout.default(x, p, True),
    "attention": lambda x, p: F.scaled_dot_product_attention(x, x, x, dropout_p=p),
    "attention by position": lambda x, p: F.scaled_dot_product_attention(x, x, x, None, p),
    "MultiheadAttention": lambda x, p: nn.MultiheadAttention(4, 2, p)(x, x, x)[0],
    "transformer": lambda x, p: nn.TransformerEncoderLayer(4, 2, 8, p)(x),
    "LSTM": lambda x, p: nn.LSTM(4, 4, 2, dropout=p)(x)[0],
    "RNN": lambda x, p: nn.RNN(4, 4, 2, dropout=p)(x)[0],
    "RNN with ReLU": lambda x, p: nn.RNN(4, 4, 2, "relu", dropout=p)(x)[0],
    "packed GRU": lambda x, p: nn.GRU(4, 4, 2, dropout=p)(pack_sequence(list(x)))[1],
}


@pytest.mark.parametrize("way", WAYS_TO_DROP)
def test_nothing_is_dropped(way):
    def output(rate):
        with seeded(0):
            return WAYS_TO_DROP[way](torch.randn(5, 3, 4), rate)

    assert not torch.allclose(output(0.5), output(0.0), atol=1e-5)
    with WithoutDropout():
        switched_off = output(0.5)
    assert torch.allclose(switched_off, output(0.0), atol=1e-5)


def test_writing_into_the_result_leaves_the_input_alone():
    x = torch.ones(3)
    with WithoutDropout():
        F.dropout(x).zero_()
    assert x.tolist() == [1, 1, 1]
