import numpy as np
import pytest
from matplotlib.colors import to_hex

from reca_search.activations.registry import FAMILIES
from reca_search.analysis.plots import NothingToPlot, Plots, activation, importance
from reca_search.analysis.plots.canvas import Look
from reca_search.analysis.results import load
from reca_search.analysis.stats.importance import estimate_importance
from reca_search.errors import InputError
from reca_search.tasks.images.scoring import TOP1
from tests.analysis.simulated import trial, write_study

FIGURES = [name for name in vars(Plots) if not name.startswith("_")]


@pytest.fixture(scope="module")
def results(finished):
    return load(finished.path)


@pytest.mark.parametrize("name", FIGURES)
def test_every_figure_has_labelled_axes(results, name):
    chart = getattr(results.plot, name)()
    first = chart.axes[0]
    assert first.get_xlabel() or chart.get_supxlabel()
    named_rows = any(tick.get_text()[:1].isalpha() for tick in first.get_yticklabels())
    assert first.get_ylabel() or chart.get_supylabel() or named_rows


def test_an_empty_study_says_of_every_figure_what_is_missing(tmp_path):
    plot = load(write_study(tmp_path, []).path).plot
    for name in FIGURES:
        with pytest.raises(NothingToPlot, match=r"\w+ \w+"):
            getattr(plot, name)()


def test_a_family_has_one_colour_throughout(results):
    colours = set()
    for name in ("history", "curves", "pareto", "effects"):
        (legend,) = getattr(results.plot, name)().legends
        pairs = zip(legend.get_texts(), legend.get_lines(), strict=True)
        colours |= {(text.get_text(), to_hex(line.get_color())) for text, line in pairs}
    assert len(colours) == len(dict(colours)) == len(set(dict(colours).values()))
    drawn = results.plot.learned_functions().axes[0].lines[-1]
    assert to_hex(drawn.get_color()) == dict(colours)["reca"]


@pytest.mark.parametrize("lowest", [0.0, 1e-9])
def test_every_trial_is_in_view_on_a_log_scale(lowest):
    values = [lowest, 1e-8, 1e-6, 1e-5, 1e-3]
    trials = [trial(n, "reca", [0.5 + n / 50], params={"l2": l2}) for n, l2 in enumerate(values)]
    effects = estimate_importance(trials, ["l2"])
    (axes,) = importance.effects(effects, ["l2"], TOP1, {"reca": Look("red", "o")}).axes
    left, right = axes.get_xlim()
    assert left <= lowest < values[-1] <= right
    assert axes.get_xscale().endswith("log")


def test_layers_can_be_chosen_and_are_checked(results):
    (axes,) = results.plot.learned_functions("reca", [2]).axes
    assert "stages.2" in axes.get_title()
    with pytest.raises(InputError, match="counted from 1"):
        results.plot.learned_functions("reca", [0])


def test_figure_1_draws_equation_1():
    line = activation.shape("reca", {"beta": [0, 2]}, delta=1).axes[0].lines[1]
    x, y = line.get_xydata().T
    assert line.get_label() == "β = 2"
    assert y == pytest.approx(
        0.5 * x.clip(0) * (((1 + np.tanh(x)) / 2) ** 2 + 1 / (1 + np.exp(-x)))
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_figure_2_draws_the_slopes_of_figure_1(family):
    span = (0.1, 3)
    x, y = activation.shape(family, span=span).axes[0].lines[0].get_xydata().T
    for axes in activation.derivatives(family, span=span).axes[:2]:
        slope, y = np.gradient(y, x, edge_order=2), axes.lines[0].get_ydata()
        assert y == pytest.approx(slope, abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "same"), [({"beta": 0, "delta": 0}, True), ({"beta": 1}, False)]
)
def test_figure_3_gives_every_activation_the_same_weights(settings, same):
    _, relu, reca = (a.collections[0] for a in activation.landscape("reca", **settings).axes)
    assert np.allclose([relu.zmin, relu.zmax], [reca.zmin, reca.zmax]) == same


def test_figure_3_takes_a_widening_activation():
    assert activation.landscape("rrelu")._repr_png_().startswith(b"\x89PNG")
