import random

import numpy as np
import torch

from gnncheck.properties.engine.seeding import seed_all, seeded


def draw():
    return random.random(), np.random.rand(), torch.rand(()).item()


def test_a_seed_fixes_all_three_generators():
    with seeded(1):
        first = draw()
    with seeded(1):
        assert draw() == first
    with seeded(2):
        assert not set(draw()) & set(first)


def test_the_process_goes_on_as_if_the_block_had_not_run():
    with seeded(1):
        expected = draw()
        seed_all(1)
        with seeded(2):
            draw()
            torch.set_default_dtype(torch.float64)
        assert draw() == expected
        assert torch.get_default_dtype() == torch.float32
