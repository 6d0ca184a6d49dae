import re
from dataclasses import replace

import numpy as np
import pytest

from reca_search.analysis.records import Comparison
from reca_search.analysis.results import load
from reca_search.analysis.verdict import Verdict, sentence
from reca_search.models.registry import ModelConfig
from reca_search.tasks.images.scoring import TOP1
from tests.analysis.simulated import COST, data, trial, write_finals, write_study

RELU = [0.700, 0.704, 0.698, 0.702, 0.696]
RECA = [0.715, 0.724, 0.718, 0.722, 0.721]


@pytest.fixture
def folder(tmp_path):
    names = ["relu", "reca", "relu", "reca"]
    return write_study(tmp_path, [trial(i, name, [0.5]) for i, name in enumerate(names)])


def test_candidates_are_tested_against_the_reference_and_every_finalist_is_ranked(finished):
    results = load(finished.path)
    assert [(c.candidate, c.baseline, c.outcome) for c in results.verdict] == [
        ("reca", "relu", "better"),
        ("sigmoid", "relu", "unclear"),
    ]
    assert results.verdict[0].difference == pytest.approx(0.02)
    assert list(results.final_ranking()["finalist"]) == ["reca", "sigmoid", "relu", "swish"]
    assert re.match(
        r"Use reca: it beats every baseline. It takes 1.00 times the time of relu, with 1.00 times "
        r"its parameters.\nreca beats relu by 2.0 points \(95% interval 1.\d to 2.\d, 5 seeds\)",
        str(results.verdict),
    )
    assert re.search(r"About \d+ seeds would settle", str(results.verdict))


def test_a_loss_is_worded_with_positive_figures():
    worse = Comparison("a", "b", -0.008, -0.013, -0.003, 0.01, "worse", 5, 1, None)
    assert sentence(worse, TOP1) == "a loses to b by 0.8 points (95% interval 0.3 to 1.3, 5 seeds)."


def test_an_interval_that_excludes_zero_is_never_rounded_to_it():
    narrow = Comparison("a", "b", 0.008, 0.0002, 0.0158, 0.049, "better", 5, 1, None)
    assert "0.02 to 1.58" in sentence(narrow, TOP1)


def test_a_diverged_seed_scores_chance_and_is_not_dropped(folder):
    write_finals(folder, {"relu": RELU, "reca": [*RECA[:4], None]})
    results = load(folder.path)
    reca = results.final_ranking().set_index("finalist").loc["reca"]
    assert reca["test_top1"] == pytest.approx(np.mean([*RECA[:4], 0.1]))
    assert (reca["seeds"], reca["diverged_seeds"]) == (5, 1)
    assert results.verdict[0].difference < 0
    assert "reca diverged on 1 of 5 seeds" in str(results.verdict)


def test_a_finalist_that_always_diverges_is_worse(folder):
    write_finals(folder, {"relu": RELU, "reca": [None] * 5})
    assert load(folder.path).verdict[0].outcome == "worse"


def test_unfinished_finals_give_no_verdict_and_no_ranking(folder):
    finals = write_finals(folder, {"relu": RELU, "reca": RECA})
    folder.final(finals.finalists[1], 5).record.unlink()
    results = load(folder.path)
    assert results.verdict == []
    assert results.final_ranking().empty
    assert "9 of the finals' 10 runs" in str(results.verdict)


def test_one_seed_gives_a_ranking_but_no_test(folder):
    write_finals(folder, {"relu": RELU[:1], "reca": RECA[:1]})
    results = load(folder.path)
    assert list(results.final_ranking()["finalist"]) == ["reca", "relu"]
    assert results.verdict == []
    assert "one seed" in str(results.verdict)


def test_a_winner_that_is_much_larger_is_pointed_out(folder):
    finals = write_finals(folder, {"relu": RELU, "reca": RECA})
    assert load(folder.path).verdict.notes == []
    first = finals.finalists[1], 1
    larger = replace(COST, parameters=4000, folded_parameters=2000)
    folder.write_record(
        folder.final(*first).record, replace(folder.read_final(*first), cost=larger)
    )
    assert "reca has 2.0 times the parameters of relu" in str(load(folder.path).verdict)


def test_a_tie_goes_to_the_baseline(folder):
    write_finals(folder, {"reca": RELU[::-1], "relu": RELU})
    assert load(folder.path).final_ranking()["finalist"][0] == "relu"


def test_the_same_scores_prove_less_at_a_later_look(folder, tmp_path):
    looks = []
    for seeds in (3, 4, 5):
        write_finals(folder, {"relu": RELU[:seeds], "reca": RECA[:seeds]})
        looks += load(folder.path).verdict
    write_finals(
        at_once := write_study(tmp_path / "at once", load(folder.path).records),
        {"relu": RELU, "reca": RECA},
    )
    assert [each.look for each in looks] == [1, 2, 3]
    assert looks[2].p > 5 * load(at_once.path).verdict[0].p


def test_each_model_has_its_own_reference_and_they_share_the_error_rate(folder, tmp_path_factory):
    deep = [score + 0.1 for score in RECA], [score + 0.1 for score in RELU]
    scores = {"relu": RELU, "reca": RECA, "relu deep": deep[0], "reca deep": deep[1]}
    write_finals(folder, scores)
    loser, winner = load(folder.path).verdict
    assert (loser.baseline, loser.outcome) == ("relu deep", "worse")
    assert (winner.baseline, winner.outcome) == ("relu", "better")

    alone = write_study(tmp_path_factory.mktemp("alone"), load(folder.path).records)
    write_finals(alone, {"relu": RELU, "reca": RECA})
    assert winner.p == pytest.approx(2 * load(alone.path).verdict[0].p)


def test_a_baseline_moved_to_another_model_is_not_labelled_with_its_trials(tmp_path):
    params = {"model": "resnet20", "training.batch_size": 64}
    relu = trial(0, "relu", [0.5], params=params)
    relu = replace(relu, config=replace(relu.config, model=ModelConfig("resnet20")))
    folder = write_study(tmp_path, [relu])
    write_finals(folder, {"relu": RELU})
    assert list(load(tmp_path).final_ranking()["settings"]) == ["batch_size=64"]


@pytest.mark.parametrize(("best", "noted"), [(0.105, True), (0.11, False)])
def test_finals_that_are_no_better_than_guessing_say_so(folder, best, noted):
    write_finals(folder, {"relu": [0.1, 0.1], "reca": [best, best]})
    assert ("better than guessing (10.00%)" in str(load(folder.path).verdict)) == noted


def test_a_verdict_on_few_images_says_so(folder):
    write_finals(folder, {"relu": RELU, "reca": RECA})
    assert "other images" not in str(load(folder.path).verdict)
    manifest = folder.read_manifest()
    folder.write_record(
        folder.manifest, replace(manifest, data=replace(manifest.data, validation_size=8))
    )
    assert "With 8 validation and 10,000 test images" in str(load(folder.path).verdict)


@pytest.mark.parametrize(
    "relu",
    [[None] * 5, [None] * 4 + [0.2], [0.1] * 4 + [0.2], [0.101, 0.103, 0.102, 0.101, 0.104]],
    ids=["diverged", "mostly diverged", "mostly stuck", "within luck of guessing"],
)
def test_nothing_is_better_than_a_baseline_that_did_not_train(folder, relu):
    write_finals(folder, {"relu": relu, "reca": RECA})
    verdict = load(folder.path).verdict
    assert [(c.outcome, c.baseline_trained) for c in verdict] == [("unclear", False)]
    assert str(verdict).startswith("No activation can be recommended: relu did not always train.\n")
    assert "No verdict on reca: relu diverged or did no better than guessing" in str(verdict)


def test_a_further_baseline_that_did_not_train_is_not_said_to_be_as_good():
    hollow = Comparison("a", "b", 0.6, 0.5, 0.7, 0, "unclear", 5, 1, None, baseline_trained=False)
    assert str(Verdict(TOP1, comparisons=[hollow])) == (
        "a gets no verdict against b, which did not always train."
    )


def test_guessing_means_the_largest_class(folder):
    skewed = replace(folder.read_manifest(), data=data("ab", (95, 5)))
    folder.write_record(folder.manifest, skewed)
    write_finals(folder, {"relu": [0.95, 0.95], "reca": [0.951, None]})
    results = load(folder.path)
    assert "No finalist is clearly better than guessing (95.00%)" in str(results.verdict)
    diverged = results.finals.scores().query("diverged")
    assert diverged[["test_top1", "test_balanced_accuracy"]].values.tolist() == [[0.95, 0.5]]
    assert "Balanced accuracy" in results._repr_html_()


@pytest.mark.parametrize(
    ("reca", "swish", "headline", "outcome"),
    [
        (0.02, 0.05, "Use swish: it beats reca, which in turn beats relu.", "worse"),
        (0.05, 0.02, "Use reca: it beats every baseline.", "better"),
        (0.05, 0.05, "Use reca: it beats relu.", "equivalent"),
        (
            0,
            0.05,
            "Keep relu: no candidate beats it. The baseline swish has the best mean",
            "worse",
        ),
    ],
)
def test_a_candidate_meets_every_baseline_and_the_headline_says_what_to_use(
    folder, reca, swish, headline, outcome
):
    gains = {"relu": 0, "reca": reca, "swish": swish}
    write_finals(folder, {name: [each + gain for each in RELU] for name, gain in gains.items()})
    summary = load(folder.path).summary()
    assert summary["verdict_text"][0].startswith(headline)
    assert [row["baseline"] for row in summary["verdict"]] == ["relu"]
    assert [(c["baseline"], c["outcome"]) for c in summary["comparisons"]] == [("swish", outcome)]
    assert any(re.match(r"reca [\w ]+ swish\.$", line) for line in summary["verdict_text"])


def test_the_methods_cite_what_was_used_and_nothing_else(folder):
    write_finals(folder, {"relu": RELU, "reca": RECA})
    text, *references = load(folder.path).methods.split("\n\n")
    for words in ("paired t test", "for 1 candidate.", "5 fresh seeds", "rate 0.1, which was not"):
        assert words in text
    assert [each.split(",")[0] for each in references] == ["Akiba", "Dunn", "Lan"]
