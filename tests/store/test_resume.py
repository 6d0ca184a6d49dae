import re
import shutil
from pathlib import Path

import pytest

from reca_search import InputError
from reca_search.config.reading import read_study
from reca_search.config.resolved import to_yaml
from reca_search.store.folder import StudyFolder
from reca_search.store.resume import stored_trials
from reca_search.tasks.images.data.prepare import prepare

STORED = Path(__file__).parents[1] / "stored/format-1"


@pytest.fixture
def resume_edited(tmp_path):
    """Edits a stored study's own study.yaml, and gives the trials on which that file builds."""
    folder = StudyFolder(shutil.copytree(STORED, tmp_path / "study"))

    def resume_edited(changes):
        folder.study_file.write_text(to_yaml(read_study(folder.study_file, changes)))
        study = read_study(folder.study_file)
        return stored_trials(folder, study, prepare(study.data), {})

    return resume_edited


def test_the_stored_file_can_be_edited_to_extend_the_study(resume_edited):
    assert resume_edited({"search.trials": 99, "finals.seeds": 9})


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"training.epochs": 99}, r"training.epochs: \d+ -> 99"),
        ({"training.recipe": "paper"}, "training.recipe: standard -> paper"),
        ({"training.optimizer": "adam"}, "training.optimizer: nesterov -> adam"),
        ({"training.precision": "bfloat16"}, "training.precision: auto -> bfloat16"),
        ({"search.seed": 99}, r"search.seed: \d+ -> 99"),
        ({"search.grace_epochs": 99}, r"rungs: .* -> \[\]"),
    ],
)
def test_editing_the_stored_file_does_not_mix_two_studies(resume_edited, changes, cause):
    with pytest.raises(InputError, match=cause):
        resume_edited(changes)


@pytest.mark.parametrize(
    ("pattern", "replacement", "cause"),
    [
        (r"\nsearch:(\n .*)+", "", "no longer has every key"),
        (r"\n  recipe: .*", "", "no longer has every key"),
        (r"\nmodel:(\n .*)+", "\nmodel: small_cnn", "no longer has every key"),
        (r"\ntraining:", "\ntraining: [", r"study.yaml, line \d+"),
    ],
)
def test_a_stored_file_that_was_cut_down_by_hand_is_named(tmp_path, pattern, replacement, cause):
    folder = StudyFolder(shutil.copytree(STORED, tmp_path / "study"))
    study = read_study(folder.study_file)
    folder.study_file.write_text(re.sub(pattern, replacement, folder.study_file.read_text()))
    with pytest.raises(InputError, match=cause):
        stored_trials(folder, study, prepare(study.data), {})
