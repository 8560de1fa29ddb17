import numpy as np
import pytest
import torch

from gnncheck.grading.running.answers import Answer, agree


@pytest.mark.parametrize(
    "plain",
    [["array", "O", [1], "AAAAAAAAAAA="], ["eval", "1"], {"a": 1}, ["sparse", 1, "x"], 10**30],
)
def test_a_reply_that_is_no_answer_is_refused(plain):
    with pytest.raises((TypeError, ValueError, LookupError, AttributeError)):
        Answer.from_json([plain, None, False])


@pytest.mark.parametrize(
    ("expected", "actual", "is_right"),
    [
        (torch.tensor([[1.0, 2.0]]), [[1, 2.001]], True),
        (torch.tensor([[1.0, 2.0]]), [[1, 2.01]], False),
        (torch.tensor([[1.0, 2.0]]), [1, 2], False),
        (np.array([5000]), [5001], False),
        ({"a": 1.0, "b": 2.0}, {"b": 2.0, "a": 1.0}, True),
        ({"a": 1.0}, {"b": 1.0}, False),
        ([1.0], [float("nan")], False),
    ],
)
def test_which_answers_agree(expected, actual, is_right):
    assert agree(Answer.of(expected), Answer.of(actual)) == is_right
