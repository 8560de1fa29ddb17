"""Practice files that earlier releases wrote."""

from pathlib import Path

import pytest

from coursework import changed
from setting import keys_of, marked

FORMAT1 = Path(__file__).parents[1] / "format1"
SECOND_RELEASE = FORMAT1 / "release_0_2_0"
SOLUTION = (SECOND_RELEASE / "solution.py").read_text()
IGNORES_EDGES = """
class TwoMatrices(nn.Linear):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels, bias=False)

    def forward(self, x, edge_index):
        return super().forward(x)
"""


@pytest.mark.parametrize("name", ["assignment.toml", "practice.json"])
def test_files_of_the_first_release_still_mark(name):
    keys, right = keys_of(FORMAT1 / name), (FORMAT1 / "solution.py").read_text()
    assert [marked(key, right).score for key in keys[:2]] == [10, 10]
    wrong = marked(keys[0], changed(right, "x[edge_index[0]]", "x[edge_index[1]]"))
    assert (wrong.score, wrong.mistakes) == (2, ["the message is the receiver's"])
    assert marked(keys[1], changed(right, "amin", "mean"), explain=True).score < 10
    assert marked(keys[2], "from torch_geometric.nn import GINConv as GINLayer").score == 20


@pytest.fixture(scope="module", params=["assignment.toml", "practice.json"])
def second_release(request):
    return keys_of(SECOND_RELEASE / request.param)


def test_files_of_the_second_release_still_mark(second_release):
    assert [marked(key, SOLUTION).score for key in second_release] == [10] * 4
    no_bias = changed(
        SOLUTION, "out_channels)\n        self.offset", "out_channels, False)\n        self.offset"
    )
    assert marked(second_release[0], no_bias).score == 10
    assert (
        marked(second_release[0], changed(SOLUTION, "x + total", "x - total"), explain=True).score
        <= 2
    )
    assert marked(second_release[2], changed(SOLUTION, "square()", "abs()")).score == 5


def test_a_matrix_that_an_old_file_took_for_a_bias_is_still_needed(second_release):
    assert marked(second_release[1], IGNORES_EDGES).score == 0


def test_an_old_file_still_marks_other_layouts(second_release):
    own_terms = "x @ self.a + total @ self.b"
    fused = changed(
        SOLUTION,
        "self.a = nn.Parameter(torch.ones(in_channels, out_channels))",
        "self.both = nn.Linear(2 * in_channels, out_channels)",
        "self.b = nn.Parameter(torch.ones(in_channels, out_channels))",
        "",
        own_terms,
        "self.both(torch.cat([total, x], 1))",
    )
    assert marked(second_release[1], fused).score == 10
