import pytest

from gnncheck.grading.intake.names import folded
from gnncheck.grading.records.destinations import Destinations
from gnncheck.grading.records.student_pages import page_names
from gnncheck.reference.errors import InputError


def test_a_page_is_named_after_its_student():
    names = ["ada.lovelace.py", "Jo Li_7", "किरण", "../<b>"]
    expected = ["ada.lovelace.py.html", "Jo_Li_7.html", "किरण.html", "_b_.html"]
    assert page_names(names) == expected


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
    first, second = page_names(names)
    assert folded(first) != folded(second)
    assert page_names(names[::-1]) == [second, first]
    assert not {first, second} & {f"{name}.html" for name in names}


@pytest.mark.parametrize("page", ["pages/class.html", "Pages/a/b.html", "link/class.html"])
def test_the_class_page_is_never_among_them(tmp_path, page):
    (tmp_path / "pages").mkdir()
    (tmp_path / "link").symlink_to("pages")
    with pytest.raises(InputError, match="must not lie among the students' pages"):
        Destinations(html=tmp_path / "pages", class_page=tmp_path / page)
    Destinations(html=tmp_path / "pages", class_page=tmp_path / "pages.html")
