from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

from gnncheck.generators.collisions import colliding_multisets
from gnncheck.reference import InputError

ORACLES = {
    "sum": sum,
    "mean": lambda items: Fraction(sum(items), len(items)),
    "max": max,
    "proportions": lambda items: {x: Fraction(n, len(items)) for x, n in Counter(items).items()},
    "support": set,
}


@pytest.mark.parametrize("under", ORACLES)
@settings(max_examples=150)
@given(data=st.data())
def test_the_multisets_differ_and_collide(under, data):
    first, second = data.draw(colliding_multisets(under))
    assert Counter(first) != Counter(second)
    assert ORACLES[under](first) == ORACLES[under](second)
    assert min(first + second) >= 1


@pytest.mark.parametrize("under", ORACLES)
def test_they_shrink_to_three_items(under):
    first, second = find(colliding_multisets(under), lambda pair: True)
    assert len(first + second) == 3


def test_an_unknown_aggregator_is_refused():
    with pytest.raises(InputError, match="'median' must be one of sum, mean"):
        colliding_multisets("median")
