"""The manual's gallery is what ``describe`` prints today."""

import make_gallery


def test_the_gallery_is_current_and_has_no_unread_part(one_other_call):
    page = make_gallery.page()
    assert page == make_gallery.PAGE.read_text(encoding="utf-8"), "run docs/tools/make_gallery.py"
    assert "UNREAD" not in page.partition(make_gallery.HEADING)[2]
