import pytest

from gnncheck.pages.mathml import safe_mathml


def test_only_notation_is_kept():
    source = '<math onclick="f()"><mi mathvariant="normal" href="x">&lt;b&gt;</mi></math>'
    assert safe_mathml(source) == '<math><mi mathvariant="normal">&lt;b&gt;</mi></math>'


@pytest.mark.parametrize(
    "source",
    [
        "",
        "<mi>x</mi>",
        "<math><script>f()</script></math>",
        "<math><mtext><mi>x</mi></mtext></math>",
        '<!DOCTYPE math [<!ENTITY a "b">]><math><mi>&a;</mi></math>',
        "<math><mi>\ud800</mi></math>",
        "<math>" + "<mrow>" * 5000 + "</mrow>" * 5000 + "</math>",
    ],
    ids=lambda source: ascii(source[:20]),
)
def test_anything_else_is_not_typeset(source):
    assert safe_mathml(source) is None
