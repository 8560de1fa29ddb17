"""Rearrangements come back as the short code that made them."""

import numpy as np
import pytest
import torch

from gnncheck.compare.expressions import ExpressionWriter
from gnncheck.compare.side import Weight, by_name

WEIGHTS = [Weight("a", (24, 8)), Weight("b", (24, 8)), Weight("c", (24,))]
A, B, C = "state['a']", "state['b']", "state['c']"
STATE = by_name(WEIGHTS, torch.arange(408))


def written(code):
    sources = eval(code, {"torch": torch, "state": STATE})
    found = ExpressionWriter(WEIGHTS).write(sources.numpy(), np.ones(sources.shape))
    assert torch.equal(eval(found, {"torch": torch, "state": STATE}), sources)
    return found


@pytest.mark.parametrize(
    "code",
    [
        A,
        f"{A}.T",
        f"{A}[8:16].T",
        f"{A}[:, 3]",
        f"{C}.reshape(1, 4, 6)",
        f"{A}.reshape(4, 6, 8).permute(2, 1, 0)",
        f"torch.cat([{B}, {A}[:, :4]], dim=1)",
        f"torch.stack([{A}.T, {B}.T])",
    ],
)
def test_plain_code_is_found_again(code):
    assert written(code) == code


@pytest.mark.parametrize(
    "code",
    [
        f"{A}.reshape(4, 3, 2, 8)[:, 1].reshape(8, 8)",
        f"torch.cat([{A}.reshape(12, 2, 8), {B}.reshape(12, 2, 8)], 1).reshape(48, 8)",
        f"{A}.roll(8, 0)",
        f"{A}.flip(0)",
        f"{A}[torch.arange(24) * 7 % 24].T",
        f"{C}[5]",
    ],
)
def test_other_structure_stays_short(code):
    assert len(written(code)) < 130
