import inspect

import numpy as np
import pytest
import torch

from gnncheck.grading.running.arguments import Pickled, has_changed, keywords_for, unpack


@pytest.mark.parametrize(
    ("function", "keywords"),
    [
        (lambda a, b, eps=1: 0, {}),
        (lambda x, *, c: 0, {"c": "c"}),
        (lambda x, extra=0, more=0, c=0: 0, {"c": "c"}),
        (lambda *arguments, **options: 0, {"c": "c"}),
    ],
)
def test_arguments_find_their_parameters(function, keywords):
    assert keywords_for(inspect.signature(function), ["x", "c"], ["x", "b", "c"]) == keywords


@pytest.mark.parametrize("argument", [np.ones(2), Pickled.of({"x": torch.ones(2)})])
def test_a_write_shows_and_leaves_the_argument_as_it_was(argument):
    given = unpack(argument)
    assert not has_changed(argument, given)
    (given["x"] if isinstance(given, dict) else given).add_(1)
    assert has_changed(argument, given)
    assert not has_changed(argument, unpack(argument))
