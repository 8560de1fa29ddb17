"""Reports from Python, and counterexamples kept between runs."""

import json

import gnncheck
from checks import Plain, built


def leaky():
    return built(lambda: Plain(lambda h, _: h + h.mean(0)))


def test_a_counterexample_survives_json_and_replays(tmp_path):
    report = gnncheck.check(leaky(), laws=["batching"])
    found = report["batching"].counterexample
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False)) == report.to_dict()
    assert gnncheck.Counterexample.from_dict(found.to_dict()).graphs == found.graphs
    found.save(tmp_path / "saved.json")
    assert gnncheck.replay(tmp_path / "saved.json", leaky())["batching"].status == "failed"
    assert gnncheck.replay(found, built(Plain)).ok


def test_a_saved_counterexample_is_tried_first(tmp_path):
    gnncheck.check(leaky(), laws=["batching"], store=tmp_path)
    [path] = tmp_path.iterdir()
    saved = json.loads(path.read_text())
    saved["graphs"][0]["node"]["x"]["values"][0][0] = 1.2345
    path.write_text(json.dumps(saved))

    # No search would meet this fault: only the saved features show it.
    class Rare(Plain):
        def forward(self, x, edge_index):
            return super().forward(x, edge_index) + ((x - 1.2345).abs() < 1e-5).any()

    Rare.__name__ = "Plain"
    assert gnncheck.check(built(Rare), laws=["batching"]).ok
    assert not gnncheck.check(built(Rare), laws=["batching"], store=tmp_path).ok


def test_a_damaged_or_outdated_store_is_no_failure(tmp_path):
    gnncheck.check(leaky(), laws=["batching"], store=tmp_path)
    assert gnncheck.check(built(lambda: Plain(width=5)), laws=["batching"], store=tmp_path).ok
    next(tmp_path.iterdir()).write_text("{")
    assert gnncheck.check(built(Plain), laws=["batching"], store=tmp_path).ok


def test_nothing_is_written_unasked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not gnncheck.check(leaky(), laws=["batching"])
    assert not list(tmp_path.iterdir())


def test_a_notebook_shows_the_graphs_and_names_stay_text():
    model = leaky()
    model.__name__ = "<script>"
    html = gnncheck.check(model, laws=["batching"])._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
    assert html.count("<svg") == 2
