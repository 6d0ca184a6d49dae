"""A study's verdict: its finals tested, with what a reader must know beside them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from reca_search.analysis.evidence import Evidence
from reca_search.analysis.finals import Finals, Standing
from reca_search.analysis.records import Comparison
from reca_search.analysis.verdict import Verdict, as_comparison, headline, listed, recommend
from reca_search.tasks.task import TaskSummary

LARGER = 1.1  # from this ratio on, a winner's size is pointed out
FEW_EXAMPLES = 100  # with fewer, a single one can move a score by over a hundredth


def _beats_guessing(score: float, data: TaskSummary, margin: float = 0.0) -> bool:
    return data.metric.sign * (float(score) - data.guessing[data.metric.name]) > margin + 1e-12


def _trained(standing: Standing, data: TaskSummary) -> bool:
    """Whether it learned something on every seed, and clearly so on average."""
    if not data.guessing:
        return not any(run.diverged for run in standing.runs)
    each_seed = all(_beats_guessing(score, data) for score in standing.scores)
    return each_seed and _beats_guessing(standing.scores.mean(), data, data.luck)


def _comparisons(finals: Finals) -> Iterator[tuple[Standing, Standing, Comparison]]:
    """Each pair that has had a look, in the order of the standings."""
    evidence, places = Evidence.of(finals), [each.finalist for each in finals.standings]
    for pair in sorted(finals.contest.pairs, key=lambda pair: places.index(pair[0])):
        if test := evidence.test(finals.contest, *pair):
            candidate, rival = pair
            row = as_comparison(test, candidate.name, rival.name, finals.data.metric)
            trained = _trained(finals.by_key[rival.key], finals.data)
            claims = ("better", "equivalent") if rival.role == "baseline" else ("equivalent",)
            hollow = not trained and row.outcome in claims
            row = replace(
                row,
                outcome="unclear" if hollow else row.outcome,
                baseline_trained=trained,
                learning_rate=candidate.config.recipe.learning_rate,
                baseline_learning_rate=rival.config.recipe.learning_rate,
                tuned=bool(candidate.tuned_over and rival.tuned_over),
            )
            yield finals.by_key[candidate.key], finals.by_key[rival.key], row


def _price(choice: Standing, reference: Standing) -> str:
    own, theirs = choice.cost, reference.cost
    if not (
        own
        and theirs
        and theirs.parameters
        and choice.seconds_per_epoch
        and reference.seconds_per_epoch
    ):
        return ""
    return (
        f" It takes {choice.seconds_per_epoch / reference.seconds_per_epoch:.2f} times the time "
        f"of {reference.finalist.name}, with {own.parameters / theirs.parameters:.2f} times its "
        "parameters."
    )


def _headlines(
    finals: Finals, tested: Sequence[Comparison], order: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """On each model, what to use and why."""
    by_name = {each.finalist.name: each for each in finals.standings}
    for name, reference in by_name.items():
        if finals.contest.reference(reference.finalist) is not reference.finalist:
            continue
        model = reference.finalist.config.model
        here = [each.finalist for each in finals.standings if each.finalist.config.model == model]
        baselines = [each.name for each in here if each.role == "baseline"]
        rows = [row for row in tested if by_name[row.candidate].finalist in here]
        choice = recommend(name, rows, order)
        text = headline(choice, name, rows, baselines)
        if choice != name:
            text += _price(by_name[choice], reference)
        if here[0].role == "baseline" and here[0].name not in (name, choice):
            text += (
                f" The baseline {here[0].name} has the best mean; to test it against {name}, "
                "move it to `space`."
            )
        if rows:
            yield choice, text


def _obstacle(finals: Finals) -> str | None:
    if not finals.by_key:
        return "No verdict: no finals have been held, and search scores overstate a gain."
    if not finals.standings:
        runs = finals.ended + finals.missing
        return f"No verdict yet: {finals.ended} of the finals' {runs} runs have ended."
    if len(finals.seeds) < 2:
        return "No verdict: one seed cannot show a difference. Raise finals.seeds."
    if not finals.contest.pairs:
        return "No verdict: the finals hold no candidate together with its reference baseline."
    return None


def _notes(finals: Finals) -> Iterator[str]:
    contest = finals.contest
    failure = "guessing" if finals.data.guessing else "far worse than any other run"
    for each in finals.standings:
        if diverged := sum(run.diverged for run in each.runs):
            seeds = f"{diverged} of {len(each.runs)} seeds"
            yield f"{each.finalist.name} diverged on {seeds}, scored as {failure}."
    if lone := [f.name for f in contest.finalists if not contest.reference(f)]:
        yield f"The finals hold no baseline for {listed(lone)}."
    if finals.missing:
        yield f"The finals go on: {finals.missing} more runs may change this verdict."
    if earlier := finals.candidates - sum(f.role == "candidate" for f in contest.finalists):
        yield (
            f"The intervals also allow for the {earlier} earlier "
            f"{'candidate' if earlier == 1 else 'candidates'} with a test score."
        )


def _size_note(winner: Standing, reference: Standing) -> Iterator[str]:
    if (own := winner.cost) and (theirs := reference.cost):
        for what, size, other in (
            ("parameters", own.folded_parameters, theirs.folded_parameters),
            ("FLOPs", own.flops, theirs.flops),
        ):
            if size > LARGER * other > 0:
                yield (
                    f"{winner.finalist.name} has {size / other:.1f} times the {what} of "
                    f"{reference.finalist.name}, which may be why it wins."
                )
                return


def _caveats(finals: Finals, families: Iterable[str]) -> Iterator[str]:
    """What makes the finished finals mean less than they seem to."""
    data, examples = finals.data, finals.data.examples
    entered = {each.finalist.contender for each in finals.standings}
    for family in families:
        if family not in entered:
            yield f"{family} is not in the finals, which took only its space's finished trials."
    if data.trains_itself:
        if finals.split == "validation":
            yield (
                "This verdict rests on validation data, which also chose the finalists and so "
                "flatters them. Have the loop score on test data when run.final is true."
            )
        return
    if not _beats_guessing(finals.standings[0].scores.mean(), data, data.luck):
        guessing = data.metric.text(data.guessing[data.metric.name])
        yield (
            f"No finalist is clearly better than guessing ({guessing}); "
            f"train for longer, or on more {examples}."
        )
    if min(data.validation_size, data.test_size) < FEW_EXAMPLES:
        yield (
            f"With {data.validation_size:,} validation and {data.test_size:,} test {examples}, "
            f"other {examples} could well give another answer."
        )


def reach_verdict(
    finals: Finals, families: Iterable[str], order: Sequence[str], remarks: Iterable[str]
) -> Verdict:
    """`order` names the finalists by validation score, best first. `remarks` join the notes."""
    caveats = [*_caveats(finals, families), *remarks] if finals.standings else []
    if obstacle := _obstacle(finals):
        return Verdict(finals.data.metric, notes=[obstacle, *caveats])
    rows, others, spelled_out, sizes = [], [], [], []
    for first, second, row in _comparisons(finals):
        if second.finalist is finals.contest.reference(first.finalist):
            rows.append(row)
            sizes += [*_size_note(first, second)] if row.outcome == "better" else []
            continue
        others.append(row)
        alone = finals.contest.reference(first.finalist) is None
        if alone or first.finalist.contender == second.finalist.contender:
            spelled_out.append(row)
    headlines = dict(_headlines(finals, [*rows, *others], order))
    notes = [*sizes, *_notes(finals), *caveats]
    return Verdict(finals.data.metric, rows, others, headlines, notes, spelled_out)
