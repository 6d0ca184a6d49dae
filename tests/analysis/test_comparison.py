import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from reca_search import InputError, compare
from reca_search.analysis.stats.comparison import PairedTest
from reca_search.analysis.stats.spending import critical_t, nominal_levels
from reca_search.store.contest import with_look
from tests.analysis.simulated import false_claims, last_tests, share, simulated_finals

RELU = [0.700, 0.704, 0.698, 0.702, 0.696]
MINE = [0.715, 0.724, 0.718, 0.722, 0.721]
# 5%, and three standard errors of a rate from 1,500 studies.
ABOUT_FIVE_PERCENT = 0.067


def looks_at(*plans):
    looks = ()
    for seeds, most in plans:
        looks = with_look(looks, seeds, most)
    return looks


def test_a_plan_spends_in_proportion_to_its_seeds_and_each_extension_half_the_rest():
    looks = looks_at((5, 15), (10, 15), (15, 15), (20, 20), (21, 21))
    assert [look.share for look in looks] == pytest.approx([0.3, 0.3, 0.3, 0.05, 0.025])


def test_what_a_stopped_comparison_left_of_its_plan_does_not_pass_to_more_seeds():
    assert [look.share for look in looks_at((5, 10), (15, 15))] == pytest.approx([0.45, 0.05])


def test_each_look_adds_just_the_false_claims_that_it_may_spend():
    looks = looks_at((3, 12), (6, 12), (7, 12), (12, 12))
    scores, claimed = np.random.default_rng(1).standard_normal((200_000, 12)), False
    spent = 0
    for look, level in zip(looks, nominal_levels(looks, 0.05), strict=True):
        t = stats.ttest_1samp(scores[:, : look.seeds], 0, axis=1).statistic
        claimed |= np.abs(t) > critical_t(level, look.seeds)
        spent += look.share
        assert claimed.mean() == pytest.approx(0.05 * spent, abs=0.0015)


@pytest.mark.parametrize("spreads", [(1, 1, 1, 1), (1, 0.5, 2, 4), (1, 1)])
def test_few_studies_without_a_difference_claim_one_with_extensions(spreads):
    studies = simulated_finals(1500, spreads, seeds=20)
    assert false_claims(studies, ((5, 10), (20, 20))) <= ABOUT_FIVE_PERCENT


@pytest.mark.parametrize(("most", "power"), [(10, 0.79), (15, 0.95)])
def test_a_gain_of_twice_the_seeds_sd_is_found(most, power):
    tests = last_tests(simulated_finals(1000, (1, 1, 1, 1), gain=2, seeds=15), ((5, most),))
    assert share(tests, "better") >= power


def test_what_seeds_do_to_every_finalist_alike_does_not_hide_a_gain():
    studies = simulated_finals(100, (1, 1, 1, 1), gain=4, shared=20, seeds=10)
    assert share(last_tests(studies), "better") > 0.95


def test_a_true_difference_of_the_margin_is_seldom_called_equivalent():
    studies = simulated_finals(500, (1, 1), gain=2, seeds=10)
    assert share(last_tests(studies, margin=2 * 0.004), "equivalent") < 0.025


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.integers(-3, 9), min_size=4, max_size=8), st.integers(1, 4), st.booleans())
def test_p_interval_and_outcome_agree_and_do_not_depend_on_the_sign(gains, tests, later):
    looks = looks_at(*[(2, 8)] * later, (len(gains), 8))
    test, mirror = (
        PairedTest(s * np.array(gains) / 100, looks, tests, 0.05, 0.01) for s in (1, -1)
    )
    assert 0 <= test.p == mirror.p <= 1
    assert (test.p < 0.05) == (test.outcome in ("better", "worse"))
    assert {test.outcome, mirror.outcome} in ({"better", "worse"}, {"equivalent"}, {"unclear"})


def test_one_more_test_image_in_every_seed_is_not_a_win():
    test = PairedTest(np.full(5, 1 / 360), looks_at((5, 5)), 1, resolution=1 / 360)
    assert (test.outcome, 1 / 360 < test.half_width < 2 / 360) == ("unclear", True)


def test_the_seeds_advised_do_settle_a_gap_of_that_size():
    gains = 0.004 + 0.004 * 2**0.5 * np.array([-1, -1, 0, 1, 1])
    seeds = PairedTest(gains, looks_at((5, 5)), 1).seeds_to_settle()
    studies = simulated_finals(300, (1, 1), gain=1, seeds=seeds)
    assert 0.7 < share(last_tests(studies, ((5, 5), (seeds, seeds))), "better") < 0.92


def test_compare_is_scipys_paired_t_test_with_bonferronis_correction():
    other = [0.699, 0.709, 0.695, 0.704, 0.699]
    verdict = compare({"other": other, "relu": RELU, "mine": MINE})
    for row, scores in zip(verdict, (MINE, other), strict=True):
        theirs = stats.ttest_rel(scores, RELU)
        assert row.p == pytest.approx(min(1, 2 * theirs.pvalue))
        assert (row.low, row.high) == pytest.approx(theirs.confidence_interval(0.975))
    assert [(c.candidate, c.baseline, c.outcome) for c in (*verdict, *verdict.comparisons)] == [
        ("mine", "relu", "better"),
        ("other", "relu", "unclear"),
        ("mine", "other", "better"),
    ]
    assert str(verdict).startswith("Use mine: it beats relu.\nmine beats relu by 0.020 ")


def test_a_difference_is_the_candidates_score_less_the_baselines_whatever_the_direction():
    (row,) = compare(pd.DataFrame({"ReLU": RELU, "mine": MINE}), "relu", direction="minimize")
    assert (row["outcome"], row["difference"]) == ("worse", pytest.approx(0.02))
    assert row.low < row.difference < row.high


def test_equivalent_yields_to_better_and_needs_a_margin():
    close = {"relu": RELU, "mine": [0.701, 0.703, 0.699, 0.702, 0.695]}
    assert [compare(close, margin=m)[0].outcome for m in (None, 0.01)] == ["unclear", "equivalent"]
    assert compare({"relu": RELU, "mine": MINE}, margin=0.5)[0].outcome == "better"


@pytest.mark.parametrize("scores", [[0.0, 0.0], [0.3, 0.3, 0.3]])
def test_equal_scores_show_no_difference_even_after_rounding(scores):
    (row,) = compare({"a": scores, "b": [each + 0.1 - 0.1 for each in scores]})
    assert (row.outcome, row.p) == ("unclear", pytest.approx(1, abs=1e-3))


@pytest.mark.parametrize(
    ("mine", "options", "words"),
    [
        (MINE[:4], {}, "relu has 5, mine has 4"),
        (MINE[:1], {}, "fewer than two"),
        ([*MINE[:4], float("nan")], {}, "not finite"),
        ([*MINE[:4], None], {}, "expected a list of scores"),
        (0.7, {}, "expected a list of scores"),
        (dict(enumerate(MINE)), {}, "expected a list of scores"),
        (MINE, {"reference": "rleu"}, "did you mean relu"),
        (MINE, {"direction": "up"}, "maximize, minimize"),
        (MINE, {"margin": -1}, "margin: -1 is not allowed"),
    ],
)
def test_compare_names_what_is_wrong(mine, options, words):
    with pytest.raises(InputError, match=words):
        compare({"relu": RELU, "mine": mine}, **options)
