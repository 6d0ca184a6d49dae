"""Figures that need no pyplot, and the look that they share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from reca_search.errors import InputError
from reca_search.store.records import Manifest

WIDTH = 9.0
LEGEND_WIDTH = 125
INK = "#333333"
# Okabe and Ito's colours, without their yellow, which is faint on white; then three of Paul Tol's.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#999933", "#882255"),
)
MARKERS = "o^DvPX*"


class Chart(Figure):
    """A matplotlib figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


@dataclass(frozen=True)
class Look:
    """How a contender is drawn in every figure. The marker tells it apart in greyscale."""

    colour: str
    marker: str


def looks(manifest: Manifest, contenders: Iterable[str]) -> dict[str, Look]:
    """The reference in ink, the families in the first colours, then the other baselines."""
    reference = manifest.baselines[:1]
    others = [c for c in dict.fromkeys([*manifest.families, *contenders]) if c not in reference]
    return dict.fromkeys(reference, Look(INK, "s")) | {
        name: Look(colour, marker)
        for name, colour, marker in zip(others, cycle(COLOURS), cycle(MARKERS))
    }


def plain(text: object) -> str:
    """A user's text, which matplotlib must not take for mathematics."""
    return str(text).replace("$", r"\$")


def panels(
    count: int = 1, columns: int = 3, height: float = 3.2, sharey: bool = False
) -> tuple[Chart, list[Axes]]:
    """A figure with `count` panels, in rows that are each `height` inches high."""
    columns = min(count, columns)
    rows = -(-count // columns)
    chart = Chart(figsize=(WIDTH, rows * height), layout="constrained")
    grid = list(chart.subplots(rows, columns, sharey=sharey, squeeze=False).flat)
    for axes in grid[count:]:
        axes.remove()
    for axes in grid[:count]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
        axes.ticklabel_format(useOffset=False)
        axes.locator_params(nbins=5)
        axes.grid(color="#e8e8e8", linewidth=0.6)
        axes.set_axisbelow(True)
    return chart, grid[:count]


def counted(axes: Axes, label: str) -> None:
    """Label an x axis that counts epochs, trials or layers."""
    axes.set_xlabel(label)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def legend(chart: Chart, shown: dict[str, Look], extra: Sequence[Line2D] = ()) -> None:
    """Name the contenders, and any other marks, above the panels."""
    handles = [
        *(Line2D([], [], color=look.colour, marker=look.marker) for look in shown.values()),
        *extra,
    ]
    labels = [*map(plain, shown), *(str(line.get_label()) for line in extra)]
    widths = [len(label) + 8 for label in labels]  # in characters, with the mark and the gap
    columns = len(labels) if sum(widths) <= LEGEND_WIDTH else max(1, LEGEND_WIDTH // max(widths))
    chart.legend(
        handles, labels, loc="outside upper center", ncols=columns, frameon=False, fontsize=9
    )


class NothingToPlot(InputError):
    """The study does not hold, or not yet, what a figure shows."""
