from pathlib import Path

import pytest

from gnncheck.grading.intake.names import folded
from gnncheck.grading.records.student_pages import page_names


def test_a_page_is_named_after_its_student():
    names = ["ada.lovelace.py", "Jo Li_7", "किरण", "../<b>"]
    expected = ["ada.lovelace.py.html", "Jo_Li_7.html", "किरण.html", "_b_.html"]
    assert page_names(names, None) == expected


@pytest.mark.parametrize(
    "names",
    [
        ["Jo Li", "Jo_Li"],
        ["ada", "Ada"],
        ["zo\u00eb", "zoe\u0308"],
        ["x" * 70 + "_1", "x" * 70 + "_2"],
        ["+", "-+"],
    ],
)
def test_no_page_takes_a_name_that_is_as_much_anothers(names):
    first, second = page_names(names, None)
    assert folded(first) != folded(second)
    assert page_names(names[::-1], None) == [second, first]
    assert not {first, second} & {f"{name}.html" for name in names}


def test_no_page_replaces_the_class_page():
    assert page_names(["Class"], Path("pages/class.html")) != ["Class.html"]
