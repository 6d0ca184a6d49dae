"""The findings page says what the stored studies found, and those ran the shipped study files."""

from pathlib import Path
from statistics import mean

import pytest

import reca_search
from reca_search.store.opening import read_for_folder

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/findings.md").read_text().replace("−", "-")
STUDIES = {
    "examples/study": "studies/cifar10_resnet8.yaml",
    **{
        f"examples/findings/{folder.name}": f"studies/findings/{folder.name}.yaml"
        for folder in sorted((ROOT / "examples/findings").iterdir())
    },
}


def rows(results):
    comparisons = {each.candidate: each for each in results.verdict}
    for standing in results.finals.standings:
        top1, name = 100 * standing.scores, standing.finalist.name
        loss = mean(run.history.train_loss[-1] for run in standing.runs)
        row = f"| `{name}` | {top1.mean():.2f} | {top1.std(ddof=1):.2f} | {loss:.2f} |"
        if c := comparisons.get(name):
            gain, low, high = (f"{100 * each:+.2f}" for each in (c.difference, c.low, c.high))
            row += f" {gain} | {low} to {high} | {c.p:.3f} | {c.outcome} |"
        yield row


@pytest.mark.parametrize("folder", STUDIES)
def test_the_page_has_each_finalists_figures_under_its_study_file(folder):
    section = next(part for part in PAGE.split("\n#") if f"report {folder}`" in part)
    assert STUDIES[folder] in section
    found = [*rows(reca_search.load(ROOT / folder))]
    assert len(found) == section.count("\n| `")
    assert [row for row in found if row not in section] == []


@pytest.mark.parametrize("folder", STUDIES)
def test_a_stored_study_is_that_of_its_file(folder):
    stored, shipped = (
        read_for_folder(ROOT / path, None, ROOT / folder)[0].model_dump(exclude={"resources"})
        for path in (f"{folder}/study.yaml", STUDIES[folder])
    )
    assert stored == shipped
