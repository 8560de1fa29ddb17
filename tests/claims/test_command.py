"""`gnncheck claims`, its page, and the installed pytest items."""

import json
from dataclasses import replace

import numpy as np
import pytest

import gnncheck

# pytester unloads whatever a test was first to import, and torch does not survive that.
import gnncheck.claims.pytest_items
from gnncheck.claims import jobs
from gnncheck.properties.claims.catalogue import all_claims, find_claim
from gnncheck.properties.claims.components import COMPONENTS
from gnncheck.properties.claims.drawings import Figure
from gnncheck.properties.claims.search import run_claim
from gnncheck.properties.claims.trial import Trial

CORRECTED = [
    "gat.ratio_scores_defined",
    "multiset.raw_sum_injective",
    "spectrum.trace_separates",
    "spectrum.white_input_gives_moments",
    "wl.colours_stop_changing",
    "gin.rational_epsilon_suffices",
]


def test_selection_by_id_and_topic(cli, tmp_path):
    result = cli("claims", "wl.complete", "degrees", "degrees.invariant", "--json", "out.json")
    assert result.returncode == 0
    assert "3 of 3 claims got their expected verdict" in result.stdout
    assert "n = 6, edges" in result.stdout
    stored = json.loads((tmp_path / "out.json").read_text())
    assert stored["format"] == 1
    assert [(c["id"], c["expected"], c["observed"]) for c in stored["claims"]] == [
        ("degrees.invariant", "holds", "holds"),
        ("degrees.split_cospectral", "refuted", "refuted"),
        ("wl.complete", "refuted", "refuted"),
    ]
    assert stored["claims"][0]["examples"] == 108 + 100


def test_listing(cli):
    lines = cli("claims", "--list", "--part", 1).stdout.splitlines()
    assert [line.split()[0] for line in lines] == list(all_claims(1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["wl.compleet"], "unknown claim or topic 'wl.compleet': did you mean wl.complete"),
        (["zzz"], "gnncheck claims --list"),
        (["gat", "--part", 2], "'gat' in part 2"),
        (["--part", 3], "there is no part 3"),
        (["--device", "cuda:99"], "'cuda:99' is not available"),
        (["--workers", 0], "--workers must be at least 1"),
        (["--json", "."], "it is a folder"),
        (["--list", "--json", "out.json"], "--list runs no claim"),
        (["--profile", "slow"], "slow"),
        (["--with", "GINLayer"], "is not COMPONENT=TARGET"),
    ],
)
def test_bad_input_exits_2(cli, arguments, message):
    result = cli("claims", *arguments)
    assert result.returncode == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("test", "status", "observed"),
    [
        (lambda case, trial: False, 1, "refuted"),
        (lambda case, trial: trial.assume(False), 3, "inconclusive"),
        (lambda case, trial: {}["<b>"], 1, "error"),
    ],
)
def test_a_surprise_sets_the_status(cli, tmp_path, monkeypatch, test, status, observed):
    monkeypatch.setattr(jobs, "find_claim", lambda id: replace(find_claim(id), test=test))
    result = cli("claims", "degrees.invariant", "--seed", 7, "--html", "page.html")
    assert result.returncode == status
    assert f"{observed}: 1" in result.stdout
    assert "gnncheck claims degrees.invariant --seed 7" in result.stdout
    page = (tmp_path / "page.html").read_text()
    assert "Not as expected" in page
    assert "KeyError: '<b>'" not in page


def test_workers_give_the_same_json_and_the_parent_needs_no_torch(cli, python, tmp_path):
    chosen = [
        "multiset",
        "gat.local",
        "wl.identifies_trees",
        "gin.any_weights_reach_wl",
        "--seed=5",
    ]
    assert cli("claims", *chosen, "--json", "here.json").returncode == 0
    line = ["claims", *chosen, "--workers", "2", "--json", "spread.json"]
    script = f"import sys, gnncheck.cli as c; sys.exit(c.run({line}) or 'torch' in sys.modules)"
    result = python("-c", script)
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "spread.json").read_text() == (tmp_path / "here.json").read_text()


def test_the_installed_items_run_outside_the_checkout(pytester):
    """The manual's example does this in a fresh process."""
    options = "-v", "-rs", "-k", "degrees", "--hypothesis-show-statistics"
    result = pytester.runpytest_inprocess("--pyargs", "gnncheck", *options)
    said = result.stdout.str()
    assert result.ret == 0, said
    assert "degrees.invariant-cpu] PASSED" in said
    assert "degrees.invariant-cuda] PASSED" in said or "no CUDA device" in said
    for claim_id in "degrees.invariant", "degrees.split_cospectral":
        assert f"[{claim_id}-cpu]:\n\n  - during generate phase" in said


def test_the_page_in_a_browser(cli, tmp_path, open_page):
    assert [claim.id for claim in all_claims(1).values() if claim.erratum] == CORRECTED
    chosen = [*CORRECTED, "wl.complete", "degrees.invariant"]
    assert cli("claims", *chosen, "--profile", "quick", "--html", "page.html").returncode == 0
    page = open_page(tmp_path / "page.html")

    assert page.locator(".claim").count() == len(chosen)
    for claim_id in CORRECTED:
        card, erratum = page.locator(f'[id="{claim_id}"]'), find_claim(claim_id).erratum
        assert card.locator(".verdict").inner_text() == find_claim(claim_id).expected
        assert card.locator(".taught p").inner_text() == erratum.taught.replace("_", "")
        assert card.locator(".counterexample svg").first.is_visible()
        assert card.locator(".corrected p").inner_text() == erratum.corrected

    rounds = page.locator(".worked").nth(1).locator(".row").first.locator("svg").all()
    fills = "nodes => nodes.map(node => getComputedStyle(node).fill)"
    assert [len(set(svg.locator(".node").evaluate_all(fills))) for svg in rounds] == [4, 5, 6, 6]
    assert page.locator('[id="wl.complete"] .node').count() == 2 * 2 * 6

    assert "Xavier Bresson" in page.locator("body > p").first.inner_text()
    example = page.locator('[id="degrees.invariant"]')
    assert "one to one" in example.locator(".why").inner_text()
    assert not example.locator("pre.code").first.is_visible()
    code = example.locator("pre.code").first.text_content()
    assert code.endswith("return degree_test(graph, relabelled)\n")
    assert example.locator(".example svg").first.is_visible()

    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    widths = "nodes => nodes.map(node => Math.round(node.getBoundingClientRect().width))"
    assert len(set(page.locator(".card .node:not(.marked)").evaluate_all(widths))) == 1

    page.set_viewport_size({"width": 1280, "height": 720})
    page.click("[data-slide='wl.colours_stop_changing']")
    colours = []
    while not page.locator(".word:visible").count():
        colours.append("".join(page.locator("#deck svg:visible text").all_text_contents()))
        page.keyboard.press("ArrowRight")
    assert [len(set(each)) for each in colours] == [1, 2, 2, 2]
    assert len(set(colours)) == 4

    page.keyboard.press("c")
    assert page.inner_text("#code").startswith("def colours_stop_changing")
    page.reload()
    assert "Within" in page.inner_text(".slide:visible h2")
    assert page.locator(".slide:visible msub").count()
    page.keyboard.press("Escape")
    assert page.is_visible("#summary")


@pytest.fixture(scope="module")
def whole_run():
    """The report on every claim, and for each component the ids of the claims that asked for it."""
    asked = {component.reference: set() for component in COMPONENTS.values()}
    started = []
    real_component = Trial.component

    def run(claim, **options):
        started.append(claim.id)
        return run_claim(claim, **options)

    def component(trial, reference):
        asked[reference].add(started[-1])
        return real_component(trial, reference)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jobs, "run_claim", run)
        patch.setattr(Trial, "component", component)
        return gnncheck.run_claims(profile="quick"), asked


@pytest.fixture
def report(whole_run):
    return whole_run[0]


def test_each_component_lists_just_the_claims_that_ask_for_it(whole_run):
    _, asked = whole_run
    assert asked == {one.reference: set(one.claims) for one in COMPONENTS.values()}


def test_every_claim_has_a_reason_its_code_and_a_drawn_case(report):
    assert report.ok, str(report)
    for entry, result in zip(report.entries, report.results, strict=True):
        worked = result.example or result.counterexample
        assert entry.why, entry.id
        assert entry.code[0].startswith("def ")
        assert '"""' not in entry.code[0]
        assert worked.figures, entry.id
        assert "Explaining it failed" not in str(worked.notes)
        drawings = [drawing for row in worked.figures for drawing in row]
        assert any(shows_more_than_the_input(each) for each in drawings), entry.id


def shows_more_than_the_input(drawing):
    return not isinstance(drawing, Figure) or drawing.values or drawing.colours


def test_a_filters_figures_show_its_taps_and_its_response(report):
    figures = {result.id: result.example.figures for result in report.results if result.example}
    [[reach]] = figures["filter.local"]
    assert reach.caption.startswith("K = 3 taps")
    assert [value != "0" for value in reach.values] == [each == 1 for each in reach.colours]
    assert "0" in reach.values

    curve, measured = figures["filter.spectral_response"][-1][0].series
    assert measured.y == pytest.approx(np.interp(measured.x, curve.x, curve.y), abs=0.05)


#: Presses the key for "on" until the last slide is answered, and notes what each slide shows.
STEP_THROUGH = """() => {
    const isSeen = (element) => element.checkVisibility({visibilityProperty: true});
    const press = () => document.dispatchEvent(new KeyboardEvent("keydown", {key: "PageDown"}));
    return [...document.querySelectorAll(".slide")].map((slide) => {
        const seen = (selector) => [...slide.querySelectorAll(selector)].filter(isSeen);
        const early = seen(".answer, .values, .result svg").length;
        let last;
        for (let presses = 0; isSeen(slide) && presses < 20; presses++) {
            const inside = seen("h2, math, svg, figcaption, .answer").every((element) => {
                const {left, right, top, bottom} = element.getBoundingClientRect();
                return left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight;
            });
            const node = seen(".node")[0]?.getBoundingClientRect().width ?? Infinity;
            const word = seen(".word")[0]?.firstChild.textContent.trim();
            last = {early, inside, node, word, headline: slide.querySelector("h2").textContent};
            press();
        }
        return [slide.dataset.name, last];
    });
}"""


def test_the_claims_are_presented_step_by_step(report, tmp_path, open_page):
    (tmp_path / "page.html").write_text(report.to_html(), encoding="utf-8")
    page = open_page(tmp_path / "page.html")
    page.set_viewport_size({"width": 1280, "height": 720})
    page.keyboard.press("p")
    slides = dict(page.evaluate(STEP_THROUGH))
    for result in report.results:
        slide = slides[result.id]
        assert slide["headline"].endswith("?"), result.id
        assert slide["word"] == ("Yes" if result.observed == "holds" else "No"), result.id
        assert (slide["early"], slide["inside"]) == (0, True), result.id
        assert slide["node"] > 25, result.id


def test_the_manual_lists_each_claim_under_its_verdict(pytestconfig):
    lines = (pytestconfig.rootpath / "docs" / "lectures.md").read_text("utf-8").splitlines()
    for claim in all_claims(1).values():
        topic, name = claim.id.split(".")
        (row,) = (line.split("|") for line in lines if line.startswith(f"| `{topic}` |"))
        assert f"`{name}`" in row[2 if claim.expected == "holds" else 3]


def test_a_reports_results_are_also_its_outcomes():
    report = gnncheck.run_claims("degrees.invariant", profile="quick")
    assert [result.id for result in report.outcomes] == ["degrees.invariant"]
