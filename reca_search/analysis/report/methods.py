"""How a study reached its verdict, as a paragraph with references that can go into a paper."""

from reca_search.analysis.report.tables import run_length
from reca_search.analysis.stats.comparison import ERROR_RATE
from reca_search.analysis.study_analysis import StudyAnalysis
from reca_search.analysis.verdict import listed
from reca_search.settings import counted
from reca_search.store.contest import PLANNED_SHARE

# By how the text cites them.
REFERENCES = {
    "Akiba et al., 2019": "Akiba, T., Sano, S., Yanase, T., Ohta, T. and Koyama, M. (2019). "
    "Optuna: A next-generation hyperparameter optimization framework. KDD.",
    "Berger, 1982": "Berger, R. L. (1982). Multiparameter hypothesis testing and acceptance "
    "sampling. Technometrics 24, 295–300.",
    "Choi et al., 2019": "Choi, D., Shallue, C. J., Nado, Z., Lee, J., Maddison, C. J. and "
    "Dahl, G. E. (2019). On empirical comparisons of optimizers for deep learning. "
    "arXiv:1910.05446.",
    "Dunn, 1961": "Dunn, O. J. (1961). Multiple comparisons among means. Journal of the American "
    "Statistical Association 56, 52–64.",
    "Lan and DeMets, 1983": "Lan, K. K. G. and DeMets, D. L. (1983). Discrete sequential "
    "boundaries for clinical trials. Biometrika 70, 659–663.",
    "Li et al., 2020": "Li, L. et al. (2020). A system for massively parallel hyperparameter "
    "tuning. MLSys.",
    "Spiegelhalter et al., 1986": "Spiegelhalter, D. J., Freedman, L. S. and Blackburn, P. R. "
    "(1986). Monitoring clinical trials: conditional or predictive power? Controlled Clinical "
    "Trials 7, 8–17.",
}


def _blending(results: StudyAnalysis) -> list[str]:
    if not any(each.config.model.swap.blend for each in results.finals.contest.finalists):
        return []
    return ["Each new activation was blended in from the network's own, and was scored alone."]


def _tuning(results: StudyAnalysis) -> str:
    finalists = results.finals.contest.finalists
    rates = listed([f"{f.config.recipe.learning_rate:.3g} for {f.name}" for f in finalists])
    if all(each.tuned_over for each in finalists):
        anchored = any(each.role == "baseline" for each in finalists)
        kept = ", keeping the reference's rate unless another was clearly better"
        has_loss = any("loss" in trial.history.scores for trial in results.records)
        return (
            "Since a shared learning rate can decide a comparison (Choi et al., 2019), each "
            "finalist's was tuned on one grid, by the validation "
            f"{'loss' if has_loss else results.metric.label} of unpruned runs"
            f"{kept if anchored else ''}. This gave {rates}."
        )
    first, *others = {each.config.recipe.learning_rate for each in finalists}
    if others:
        return f"The learning rates came from the search, and were {rates}."
    return f"All finalists shared the learning rate {first:.3g}, which was not tuned."


def _test(results: StudyAnalysis) -> list[str]:
    finals, metric = results.finals, results.metric
    sentences = [
        f"Each pair was compared by a two-sided paired t test on {metric.label}, with "
        f"Bonferroni's correction (Dunn, 1961) for {counted(finals.candidates, 'candidate')}. The "
        f"error rate of {ERROR_RATE:.0%} holds for each baseline, and separately for the "
        "comparisons between candidates."
    ]
    looks = [finals.contest.pairing(*pair).looks for pair in finals.contest.pairs]
    planned = f"{ERROR_RATE * PLANNED_SHARE:.1%}"
    if any(look.seeds < look.planned for each in looks for look in each):
        at = listed([str(n) for n in sorted({look.seeds for each in looks for look in each})])
        most = max(look.planned for each in looks for look in each)
        sentences.append(
            f"Comparisons were tested at {at} of up to {most} seeds, spending {planned} in "
            "proportion to the seeds (Lan and DeMets, 1983) and keeping the rest for "
            "extensions. More seeds were run only for comparisons that were unsettled, and whose "
            "predictive power (Spiegelhalter et al., 1986) was not too low."
        )
    else:
        sentences.append(
            f"The first test spent {planned} of it, and each extension half of the rest "
            "(Lan and DeMets, 1983)."
        )
    if any("every baseline" in text for text in results.verdict.headlines.values()):
        sentences.append("To beat every baseline needs no further correction (Berger, 1982).")
    if margin := finals.contest.margin:
        sentences.append(
            "Two were called equivalent if their interval held zero and lay within "
            f"±{metric.scale * margin:g} {metric.difference_unit}."
        )
    if any(run.diverged for each in finals.standings for run in each.runs):
        sentences.append("A run that diverged was kept, with the score of a failure.")
    return sentences


def methods(results: StudyAnalysis) -> list[str]:
    """The paragraph, then its references. Without a tested comparison there is nothing."""
    if not (results.verdict or results.verdict.comparisons):
        return []
    manifest, counts = results.manifest, [len(each.runs) for each in results.finals.standings]
    seeds = " to ".join(map(str, dict.fromkeys([min(counts), max(counts)])))
    pruned = any(t.state == "PRUNED" and not t.diverged for t in results.records)
    trained = f"{listed(results.models)} on {manifest.data.name} ({manifest.data.sizes})"
    scored = "on the training and validation data together, and scored once on the test data"
    if manifest.data.trains_itself:
        trained = f"with our own loop, {listed(results.models)},"
        scored = f"and its last score on the {results.finals.split} data was taken"
    sentences = [
        f"We trained {trained} for {run_length(results)}, with reca-search.",
        f"The activations' settings were chosen on validation data, in "
        f"{counted(len(results.records), 'trial')} proposed by Optuna (Akiba et al., 2019)"
        + (" and pruned by successive halving (Li et al., 2020)." if pruned else "."),
        *_blending(results),
        _tuning(results),
        f"Each finalist was then retrained on {seeds} fresh seeds, the same for all, {scored}.",
        *_test(results),
    ]
    text = " ".join(sentences)
    return [text, *(entry for cited, entry in REFERENCES.items() if cited in text)]
