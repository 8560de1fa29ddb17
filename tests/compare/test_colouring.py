"""Colours split by gradient. Each list has the model's three unknowns, and then the reference's."""

import numpy as np

from gnncheck.compare.colouring import Colouring

EPSILON = np.finfo(float).eps


def after(*rounds):
    colouring = Colouring(3, EPSILON)
    has_split = [colouring.split(np.array(gradients, float)) for gradients in rounds]
    return colouring, has_split


def test_equal_gradients_make_partners():
    colouring, has_split = after([5, 2, 5, 2, 5, 5], [1, 9, 3, 9, 3, 1])
    assert has_split == [True, True]
    assert colouring.is_all_paired
    assert colouring.partners().tolist() == [2, 0, 1]


def test_gradients_that_differ_by_rounding_leave_a_colour_intact():
    colouring, has_split = after([-1, -1 - 1e-14, -1, -1, -1, -1 - 1e-14])
    assert has_split == [False]
    assert colouring.rounds_intact.tolist() == [1]


def test_gradients_at_zero_do_not_show_that_a_colour_is_intact():
    colouring, has_split = after([0, 0, 0, 0, 0, 0])
    assert has_split == [False]
    assert colouring.rounds_intact.tolist() == [0]


def test_gradients_that_only_one_side_has_split_nothing():
    colouring, has_split = after([1, 1, 1, 2, 2, 2])
    assert has_split == [False]
    assert colouring.rounds_intact.tolist() == [0]
