"""The manual's samples run, and its links lead somewhere."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from reca_search.config.reading import read_study
from reca_search.search.preflight import most_bytes
from reca_search.tasks.registry import TASKS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if samples(p, "(?:python|yaml)")], ids=lambda page: page.name
)
def test_a_pages_samples_run(page, tmp_path):
    """A sample that begins with a file's name is that file; the others run in order."""
    for folder in ("studies", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "photos").mkdir()
    program = ""
    for sample in samples(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", sample):
            (tmp_path / named[1]).write_text(sample)
        else:
            program += sample
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    for sample in samples(page, "yaml"):
        (tmp_path / "sample.yaml").write_text(sample)
        study = read_study(tmp_path / "sample.yaml")
        if study.code:
            task = TASKS[study.task].load().prepare(study.data, print, tmp_path)  # no download
            assert most_bytes(study, task) > 0 or task.summary.trains_itself


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_to_files_and_headings(page):
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
