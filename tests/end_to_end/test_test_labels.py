import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

from tests.end_to_end.commands import TINY, command, outcome


def test_other_test_labels_change_no_trial_no_rate_and_no_finalist(tmp_path):
    digits = load_digits(n_class=3)
    names = ["=1+1", "<b>x", "two"]
    found = []
    for shift in (0, 1):
        home = tmp_path / str(shift)
        for index, (image, label) in enumerate(zip(digits.images, digits.target, strict=True)):
            part, name = ("train", names[label]) if index % 4 else ("test", names[label - shift])
            (home / "images" / part / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.uint8(image * 15)).save(home / f"images/{part}/{name}/{index}.png")
        text = TINY.replace("digits, per_class: 30", "images") + "name: <b>x</b>"
        (home / "tiny.yaml").write_text(text)
        command("run", "tiny.yaml", "--set", "finals.tune=true", cwd=home)
        (folder,) = (home / "runs").iterdir()
        assert "<b>x" not in (folder / "report.html").read_text()
        found.append(outcome(folder))
    (trials, finals, weights), (other_trials, other_finals, other_weights) = found
    assert (trials, weights) == (other_trials, other_weights)
    for (config, score), (other_config, other_score) in zip(finals, other_finals, strict=True):
        assert config == other_config
        if config.final:
            assert score["top1"] > 0.8 > 0.2 > other_score["top1"]
        else:
            assert score == other_score
