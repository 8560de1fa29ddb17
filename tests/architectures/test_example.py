import runpy
import sys
from pathlib import Path

import pytest

pytest.importorskip("matplotlib")
EXAMPLE = Path(__file__).parents[2] / "examples" / "skip_links.py"


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    """Runs the script in this process, and gives each model's accuracy in percent."""

    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [str(EXAMPLE), *arguments])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        rows = map(str.split, capsys.readouterr().out.splitlines()[:-1])
        return {name: int(percent.rstrip("%")) for name, percent in rows}

    return run


def test_gin_stays_at_chance_while_ppgn_learns(example):
    accuracies = example("--models", "GIN", "PPGN", "--steps", "40")
    assert accuracies["GIN"] < 20
    assert accuracies["PPGN"] >= 80


def test_every_model_runs_and_is_plotted(example, tmp_path):
    assert len(example("--steps", "1")) == 13
    assert (tmp_path / "skip_links.png").read_bytes().startswith(b"\x89PNG")
