from gnncheck.grading.records.spreadsheets import read_number


def test_numbers_are_read_in_any_locale():
    texts = "7,125", "1,000.50", "1.000,50", "3.5E+00", " .5", "1.000.000", "-1", "inf", "1_0", ""
    assert list(map(read_number, texts)) == [7.125, 1000.5, 1000.5, 3.5, 0.5, *[None] * 5]
