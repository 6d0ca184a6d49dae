"""A study's figures. `plots.activation` draws an activation itself."""

from collections.abc import Sequence

from reca_search.analysis.learned import Learned
from reca_search.analysis.plots import finals, importance, learned, search, tuning
from reca_search.analysis.plots.canvas import Chart, Look, NothingToPlot, looks
from reca_search.analysis.study_analysis import StudyAnalysis
from reca_search.settings import match


class Plots:
    """Each method returns a matplotlib figure, or raises `NothingToPlot` to say what is missing.

    The `learned_` figures show the best network of `family`, by default the best that learns.
    """

    def __init__(self, results: StudyAnalysis) -> None:
        self._results, self._metric = results, results.metric
        self._looks = looks(results.manifest, results.contenders)

    def finals(self) -> Chart:
        """Each seed's test score, and each finalist's gain with its interval."""
        return finals.finals(self._results.finals, self._results.verdict, self._looks)

    def tuning(self) -> Chart:
        """Each finalist's validation score and loss against the learning rate."""
        return tuning.tuning(self._results.tuning(), self._metric, self._looks)

    def history(self) -> Chart:
        """Each trial's score in the order of the search."""
        return search.history(self._results.trials, self._metric, self._looks)

    def curves(self) -> Chart:
        """Losses and score of each contender's best trial: the paper's Figures 4 and 5."""
        return search.curves(self._results.leaders, self._metric, self._looks)

    def pruning(self) -> Chart:
        """Every trial's curve, and where it was stopped."""
        return search.pruning(self._results.records, self._results.manifest, self._looks)

    def pareto(self) -> Chart:
        """Score against parameters, FLOPs and time."""
        return search.pareto(self._results.ranking(), self._metric, self._looks)

    def importance(self) -> Chart:
        """Each parameter's share, with its interval."""
        return importance.shares(self._results.effects, self._looks)

    def effects(self) -> Chart:
        """The trials' scores against each parameter, with the trend."""
        log_scaled = self._results.manifest.log_scaled
        return importance.effects(self._results.effects, log_scaled, self._metric, self._looks)

    def learned_distributions(self, family: str | None = None) -> Chart:
        """Each learned parameter's spread in each layer."""
        return learned.distributions(*self._network(family))

    def learned_paths(self, family: str | None = None) -> Chart:
        """Each layer's median of each learned parameter, over training."""
        return learned.paths(self._network(family)[0])

    def learned_maps(self, family: str | None = None) -> Chart:
        """Per-neuron parameters over the feature map, averaged over channels."""
        return learned.maps(self._network(family)[0])

    def learned_functions(
        self, family: str | None = None, layers: Sequence[int] | None = None
    ) -> Chart:
        """The function of each of `layers` over its real inputs; by default up to twelve."""
        return learned.functions(*self._network(family), layers)

    def _network(self, family: str | None) -> tuple[Learned, Look]:
        networks = self._results.learned
        if family is None:
            family = next((name for name, each in networks.items() if each.names), None)
        else:
            family = match(family, self._results.contenders, "family")
        if family is None or family not in networks:
            raise NothingToPlot(f"no network of {family or 'a family that learns'} is stored")
        return networks[family], self._looks[family]
