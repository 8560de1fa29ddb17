import pytest
import torch
from torch import nn

from gnncheck.properties.engine.weights import LARGE, Direction, perturb, shifted


def test_noise_goes_only_where_training_would_move_a_weight():
    model = nn.Sequential(nn.Embedding(3, 4, padding_idx=1), nn.Linear(4, 4))
    model[1].bias.requires_grad_(False)
    before = [weight.clone() for weight in model.parameters()]
    perturb(model.parameters(), 1, model.modules())
    table, weight, bias = map(torch.ne, before, model.parameters())
    assert table.any(dim=1).tolist() == [True, False, True]
    assert weight.all()
    assert not bias.any()


@pytest.mark.parametrize("rows", [2, LARGE])
def test_a_shifted_weight_comes_back_even_after_an_error(rows):
    weight = torch.ones(rows, 2, dtype=torch.float64)
    step = Direction.random(weight, torch.Generator().manual_seed(0))

    def fail():
        with shifted([weight], [step]):
            assert torch.allclose(weight, 1 + step.rows * step.values)
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert (weight - 1).abs().max() < 1e-14
