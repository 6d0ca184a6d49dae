import csv
import io
import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from rich.console import Console

from reca_search.analysis.report.terminal import print_summary
from reca_search.analysis.report.writing import write_report
from reca_search.analysis.results import load
from reca_search.errors import InputError
from reca_search.training.recipes import STANDARD
from tests.analysis.simulated import data, sites, trial, write_finals, write_study
from tests.browser import chromium

MARKUP = ("<b>x</b>", "=1+1", "[red]$\\nope$[/x]", "_層")


def printed(results):
    console = Console(file=io.StringIO(), width=80)
    print_summary(results, console)
    return console.file.getvalue()


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """A reported study whose name, classes, families and choices all look like markup."""
    trials = [trial(0, "relu", [0.4, 0.5])]
    for name in MARKUP * 2:
        params = {"reca.kind": MARKUP[len(trials) % 3]}
        trials.append(trial(len(trials), name, [0.4, 0.5 + len(trials) / 100], params=params))
    folder = write_study(tmp_path_factory.mktemp("awkward"), trials, MARKUP[0], 2, (1,))
    folder.write_record(folder.manifest, replace(folder.read_manifest(), data=data(MARKUP)))
    write_finals(folder, {name: [0.5, 0.6] for name in ["relu", *MARKUP]})
    write_report(load(folder.path), "svg")
    return folder


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


def visit(browser, path):
    """The page, with every request that it made and every complaint of the browser's."""
    page, events = browser.new_page(offline=True), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto(path.as_uri())
    return page, [event for event in events if not event.startswith("data:")]


def test_the_report_opens_offline_with_the_verdict_first(finished, browser, tmp_path):
    write_report(load(finished.path))
    alone = shutil.copy(finished.report, tmp_path / "report.html")
    page, events = visit(browser, alone)
    assert events == [alone.as_uri()]
    verdict = page.locator("section").first.locator("p").first
    assert verdict.inner_text().startswith("Use reca: it beats every baseline.")
    assert verdict.bounding_box()["y"] < 300
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 12
    assert all(widths)
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_the_report_states_what_the_trials_trained_with(tmp_path):
    trials = [trial(number, "relu", [0.4, 0.5]) for number in range(2)]
    for number, each in enumerate(trials):
        recipe = replace(STANDARD, optimizer="adam", batch_size=16 << number)
        trials[number] = replace(each, config=replace(each.config, recipe=recipe))
    folder = write_study(tmp_path, trials, "adam", 2, (1,))
    write_report(load(folder.path))
    stated = "optimizer adam, learning rate 0.1, batch size varies, weight decay 0.0005"
    assert stated in folder.report.read_text()


def test_names_stay_text_in_the_browser(awkward, browser):
    page, _ = visit(browser, awkward.report)
    assert page.locator("h1").inner_text() == MARKUP[0]
    assert page.locator("b").count() == 0
    assert all(name in page.locator("#verdict").inner_text() for name in MARKUP)
    assert ", ".join(MARKUP) in page.locator("#setup").inner_text()


def test_names_stay_text_in_figures_tables_the_terminal_and_notebooks(awkward):
    for figure in ("finals", "history", "effects", "pruning"):
        assert set(MARKUP) <= set(
            ElementTree.parse(awkward.path / "figures" / f"{figure}.svg").getroot().itertext()
        )
    for table in (awkward.path / "tables").iterdir():
        text = table.read_text()
        if table.suffix == ".csv":
            assert not [c for row in csv.reader(io.StringIO(text)) for c in row if c[:1] == "="]
        else:
            assert "<b>" not in text
    assert "'=1+1" in (awkward.path / "tables" / "finals.csv").read_text()
    results = load(awkward.path)
    assert all(name in printed(results) for name in MARKUP)
    assert "<b>" not in results._repr_html_()


def test_the_terminal_summary_has_every_part_in_order_with_no_figure_cut(finished):
    text = printed(load(finished.path))
    parts = ["Finals", "Best of each family", "reca.beta", "β", "reca beats relu"]
    assert sorted(parts, key=text.index) == parts
    assert "reca 72.00 0.35 93.64 1.00k 50.0k 2.00" in " ".join(text.split())
    assert "…" not in text


@pytest.mark.parametrize(
    "trials",
    [
        [],
        [trial(0, "relu", [], "RUNNING", cost=None), trial(1, "reca", [0.3], "RUNNING")],
        [
            trial(0, "relu", [], "FAIL", reason="out of memory", cost=None),
            *(
                trial(n, "reca", [], "PRUNED", {"reca.alpha": n / 2}, diverged=True)
                for n in range(1, 6)
            ),
        ],
    ],
    ids=["no trials", "all running", "all failed or diverged"],
)
def test_a_study_with_nothing_finished_is_still_reported(tmp_path, trials):
    folder = write_study(tmp_path, trials)
    results = load(tmp_path)
    write_report(results)
    summary = json.loads(folder.summary.read_text())
    assert (summary["best"], summary["verdict"]) == (None, [])
    for text in (folder.report.read_text(), printed(results)):
        assert "No verdict" in text
        assert all(each.reason in text for each in trials)


def test_figures_are_written_on_request_in_a_known_format(tmp_path):
    folder = write_study(
        tmp_path, [trial(0, "reca", [0.4, 0.5])], learned_sites=lambda: sites(2, 1)
    )
    with pytest.raises(InputError, match="expected one of pdf, svg"):
        write_report(load(tmp_path), "gif")
    assert not folder.summary.exists()
    write_report(load(tmp_path), "pdf")
    figures = {path.name: path.read_bytes()[:4] for path in (tmp_path / "figures").iterdir()}
    assert figures["curves.pdf"] == figures["learned_reca_functions.pdf"] == b"%PDF"


def test_a_users_file_that_has_a_tables_or_a_figures_name_stays(tmp_path):
    write_study(tmp_path, [trial(0, "reca", [0.4, 0.5])])
    mine = [tmp_path / "tables/finals.tex", tmp_path / "figures/curves.svg"]
    for path in mine:
        path.parent.mkdir()
        path.write_text("mine")
    for _ in range(2):
        assert write_report(load(tmp_path), "svg") == mine
    assert [path.read_text() for path in mine] == ["mine"] * 2
