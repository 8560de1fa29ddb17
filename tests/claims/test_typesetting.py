import re

import pytest

from gnncheck.claims.page import read_slides
from gnncheck.claims.typesetting import formula, with_formulas, with_subscripts
from gnncheck.properties.claims.catalogue import all_claims


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("x_i^2", "<msubsup><mi>x</mi><mi>i</mi><mn>2</mn></msubsup>"),
        ("{1}/{n}", "<mfrac><mn>1</mn><mi>n</mi></mfrac>"),
        ("tr P", '<mi mathvariant="normal">tr</mi>'),
        ("a < b", "&lt;</mo><mi>b</mi>"),
    ],
)
def test_a_formula_is_typeset(source, expected):
    assert expected in formula(source)


def test_prose_stays_text():
    assert with_formulas("<b> $n$").startswith("&lt;b&gt; <math")
    assert with_subscripts("<x_j> att_dst") == "&lt;x<sub>j</sub>&gt; att_dst"


def test_each_claim_has_a_slide_whose_formulas_lose_nothing():
    slides = {
        f"{topic}.{name}": slide
        for topic, own in read_slides().items()
        for name, slide in own.items()
    }
    assert set(slides) == set(all_claims())
    for slide in slides.values():
        for source in slide["formulas"]:
            assert re.findall("[a-z0-9]", formula(source).striptags()) == re.findall(
                "[a-z0-9]", source
            )
