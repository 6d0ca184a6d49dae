import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from reca_search.analysis.stats.comparison import (
    compare,
    critical_value,
    dunnett_tail,
    share_of_look,
)
from tests.analysis.simulated import false_alarms, power, simulated_finals

STEP = 1e-4
# 5%, and three standard errors of a rate from 2,000 studies.
ABOUT_FIVE_PERCENT = 0.065


@pytest.mark.parametrize(
    ("spreads", "shared"),
    [((1, 1, 1, 1), 0), ((1, 3, 1, 1), 0), ((3, 1, 1, 1), 0), ((1, 0.5, 2, 4), 2), ((1, 1), 0)],
)
def test_few_studies_without_a_difference_claim_one_over_four_looks(spreads, shared):
    studies = simulated_finals(2000, spreads, shared=shared, seeds=20)
    assert false_alarms(studies, (5, 10, 15, 20)) <= ABOUT_FIVE_PERCENT


def test_a_gain_of_twice_the_seeds_sd_is_found_at_the_first_look():
    assert power(simulated_finals(10_000, (1, 1, 1, 1), gain=2)) >= 0.65


def test_what_seeds_do_to_every_finalist_alike_does_not_hide_a_gain():
    assert power(simulated_finals(200, (1, 1, 1, 1), gain=4, shared=20)) > 0.95


def test_the_intervals_cover_the_true_gains_together_at_their_rate():
    covered = [
        all(
            abs(contrast.difference - truth) <= contrast.margin
            for contrast, truth in zip(compare(s[0], s[1:], STEP), (0.012, 0, 0), strict=True)
        )
        for s in simulated_finals(2000, (1, 1, 1, 1), gain=3, seed=1)
    ]
    assert 0.94 <= np.mean(covered) <= 0.975


def test_dunnett_agrees_with_scipy_and_with_the_printed_table():
    control, *samples = simulated_finals(1, (1, 1, 1, 1), gain=1.5)[0]
    theirs = stats.dunnett(*samples, control=control, rng=0)
    ours = [dunnett_tail(abs(t), 3, 16) for t in theirs.statistic]
    assert ours == pytest.approx(theirs.pvalue, abs=1e-3)
    assert critical_value(0.05, 3, 12) == pytest.approx(2.68, abs=0.005)


@pytest.mark.parametrize("freedom", [2, 3, 16, 400])
@pytest.mark.parametrize("level", [0.05, 1e-4])
def test_dunnett_lies_between_one_test_and_bonferroni(level, freedom):
    one, bonferroni = stats.t.isf([level / 2, level / 4], freedom)
    assert one < critical_value(level, 2, freedom) < bonferroni


def test_all_looks_together_spend_the_error_rate_once():
    assert 0.999 < sum(map(share_of_look, range(1, 1000))) < 1


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.data(), st.integers(1, 4), st.integers(2, 6), st.integers(1, 3))
def test_p_interval_and_outcome_agree_and_do_not_depend_on_the_sign(data, count, seeds, look):
    def row(level):
        return st.lists(st.integers(level, level + 6), min_size=seeds, max_size=seeds)

    scores = np.array([data.draw(st.integers(0, 40).flatmap(row)) for _ in range(count + 1)]) / 100
    mirrored = compare(1 - scores[0], 1 - scores[1:], 0.01, look)
    for contrast, mirror in zip(compare(scores[0], scores[1:], 0.01, look), mirrored, strict=True):
        assert 0 <= contrast.p <= 1
        assert (contrast.p < 0.05) == (contrast.outcome != "unclear")
        assert mirror.difference == pytest.approx(-contrast.difference)


def test_identical_scores_are_unclear_with_an_interval_of_some_width():
    (contrast,) = compare(np.full(5, 0.98), np.full((1, 5), 0.98), step=1 / 360)
    assert (contrast.outcome, contrast.p, contrast.seeds_to_settle()) == ("unclear", 1, None)
    assert 0 < contrast.margin < 2 / 360


def test_one_more_test_image_in_every_seed_is_not_a_win():
    (contrast,) = compare(np.full(5, 350 / 360), np.full((1, 5), 351 / 360), step=1 / 360)
    assert contrast.outcome == "unclear"


def test_one_wild_finalist_does_not_spoil_the_others_tests():
    scores = simulated_finals(1, (1, 1, 1, 1), gain=5)[0]
    scores[2, 0] = 0.1
    steady, wild, _ = compare(scores[0], scores[1:], STEP)
    assert steady.outcome == "better"
    assert wild.difference < -0.1
    assert wild.margin > 10 * steady.margin


def test_the_seeds_advised_do_settle_a_gap_of_that_size():
    noise = np.array([[-1, -1, 0, 1, 1], [1, -1, 0, -1, 1]]) * 0.004
    (contrast,) = compare(0.7 + noise[0], 0.704 + noise[1:], STEP)
    studies = simulated_finals(400, (1, 1), gain=1, seeds=contrast.seeds_to_settle())
    assert 0.7 < power(studies, look=2) < 0.9
