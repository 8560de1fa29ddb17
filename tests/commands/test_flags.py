"""The words of a flag become settings, and settings become words again."""

import pytest

from gnncheck import InputError
from gnncheck.checking.jobs import as_flags
from gnncheck.commands.flags import as_settings


def test_words_are_read_as_they_would_be_written_in_pyproject():
    flags = {
        "domain": ["directed", "self-loops=false", "feature_range=0,1"],
        "laws": ["finite,batching", "laws.py:within(1,2)"],
        "inputs": ["h=node:8"],
        "seed": None,
    }
    assert as_settings(flags) == {
        "domain": {"directed": True, "self_loops": False, "feature_range": [0, 1]},
        "laws": ["finite", "batching", "laws.py:within(1,2)"],
        "inputs": {"h": "node:8"},
    }


def test_a_word_with_no_value_is_refused_under_the_name_of_its_flag():
    with pytest.raises(InputError, match="--expect-failure takes NAME=VALUE"):
        as_settings({"expected_failures": ["batching"]})


def test_settings_are_written_as_flags():
    settings = {"edge_features": 3, "strict": True, "training": False, "inputs": {"h": "node"}}
    assert as_flags(settings) == ["--edge-features", "3", "--strict", "--input", "h=node"]
