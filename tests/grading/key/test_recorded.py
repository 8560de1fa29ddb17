"""Practice files that earlier releases wrote."""

from pathlib import Path

import pytest

from coursework import changed
from gnncheck.grading.assignment import load_assignment
from setting import marked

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
    folder = FORMAT1
    assignment, right = load_assignment(str(folder / name)), (folder / "solution.py").read_text()
    assert [marked(assignment, right, task).score for task in (0, 1)] == [10, 10]
    wrong = marked(assignment, changed(right, "x[edge_index[0]]", "x[edge_index[1]]"))
    assert (wrong.score, wrong.mistakes) == (2, ["the message is the receiver's"])
    assert marked(assignment, changed(right, "amin", "mean"), 1).score < 10
    assert marked(assignment, "from torch_geometric.nn import GINConv as GINLayer", 2).score == 20


@pytest.fixture(params=["assignment.toml", "practice.json"])
def second_release(request):
    return load_assignment(str(SECOND_RELEASE / request.param))


def test_files_of_the_second_release_still_mark(second_release):
    assert [marked(second_release, SOLUTION, task).score for task in range(4)] == [10] * 4
    no_bias = changed(
        SOLUTION, "out_channels)\n        self.offset", "out_channels, False)\n        self.offset"
    )
    assert marked(second_release, no_bias, 0).score == 10
    assert marked(second_release, changed(SOLUTION, "x + total", "x - total"), 0).score <= 2
    assert marked(second_release, changed(SOLUTION, "square()", "abs()"), 2).score == 5


def test_a_matrix_that_an_old_file_took_for_a_bias_is_still_needed(second_release):
    assert marked(second_release, IGNORES_EDGES, 1).score == 0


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
    assert marked(second_release, fused, 1).score == 10
