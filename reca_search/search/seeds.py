"""How many seeds each comparison of the finals gets."""

from dataclasses import replace

from reca_search.analysis.evidence import Evidence
from reca_search.config.study import SeedPlan
from reca_search.store.contest import Contest, Finalist, Pairing, with_look

WORTH_TRYING = 0.1  # the least chance of settling a comparison for which more seeds are trained


def first_looks(contest: Contest, evidence: Evidence, plan: SeedPlan) -> Contest:
    """The contest in which every comparison has at least the plan's first seeds."""
    planned = []
    for pair in contest.pairs:
        pairing, ended = contest.pairing(*pair), evidence.shared_seeds(*pair)
        # A look whose runs have not ended gave no answer, so it may be planned anew.
        looks = tuple(look for look in pairing.looks if look.seeds <= ended)
        begun = [look.seeds for look in pairing.looks[len(looks) :] if look.seeds <= plan.high]
        taken = looks[-1].seeds if looks else 1
        if taken < plan.low or looks != pairing.looks or not looks:
            seeds = max(plan.low, ended, *begun)
            looks = with_look(looks, seeds, plan.high) if seeds > taken else looks
        planned.append(replace(pairing, looks=looks))
    return replace(contest.with_pairings(planned), first_seeds=plan.low)


def next_looks(contest: Contest, evidence: Evidence, plan: SeedPlan) -> Contest:
    """Once all runs have ended: the contest with more seeds where they may settle something.

    If they would nowhere, the comparisons that are still unclear stop.
    """
    tests = {
        (first.key, second.key): test
        for first, second in contest.pairs
        if (test := evidence.test(contest, first, second))
    }
    winners = {
        first.key
        for first, second in contest.pairs
        if second is contest.reference(first)
        and (first.key, second.key) in tests
        and tests[first.key, second.key].outcome == "better"
    }

    def matters(first: Finalist, second: Finalist) -> bool:
        """Whether it bears on what to use, or is between the levels of `finals.by`."""
        asked = contest.reference(first) in (second, None) or first.contender == second.contender
        return asked or bool({first.key, second.key} & winners)

    seeds = {key: len(scores) for key, scores in evidence.scores.items()}
    unclear: list[tuple[Pairing, int]] = []
    for first, second in contest.pairs:
        pairing, test = contest.pairing(first, second), tests.get((first.key, second.key))
        if test and test.outcome == "unclear" and max(test.seeds, pairing.stopped_at) < plan.high:
            more = min(plan.high, test.seeds + plan.low)
            unclear.append((pairing, more))
            if matters(first, second) and test.chance_to_settle(plan.high) >= WORTH_TRYING:
                seeds |= {key: max(seeds[key], more) for key in pairing.keys}
    # Any other comparison gets its look too, if both its sides have the seeds anyway.
    going_on = [
        replace(pairing, looks=with_look(pairing.looks, more, plan.high))
        for pairing, more in unclear
        if all(seeds[key] >= more for key in pairing.keys)
    ]
    return contest.with_pairings(going_on or [replace(p, stopped_at=plan.high) for p, _ in unclear])
