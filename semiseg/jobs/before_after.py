"""Scoring the models before and after a round, to say whether the new one is worse."""

from semiseg.datasets.cases import Case
from semiseg.evaluation.scores import case_dice, mean
from semiseg.inference.model import Model
from semiseg.jobs.scoring import predictions
from semiseg.planners.prepared import Prepared
from semiseg.records.plans import HeldOut
from semiseg.records.rounds import BeforeAfter

_NOISE = 0.02  # in Dice: a smaller loss may be chance
_FORGOTTEN = 0.25  # no gain on new labels makes up for this; a smaller loss may only undo memorising
_MOST_SCANS = 20  # of each kind


def dice_by_case(model: Model, prepared: Prepared, cases: list[Case], title: str) -> dict[str, float]:
    return {name: each.dice for name, each in scores_by_case(model, prepared, cases, title).items()}


def scores_by_case(model: Model, prepared: Prepared, cases: list[Case], title: str) -> dict[str, HeldOut]:
    scores = {}
    for case, scan, prediction in predictions(model, cases, title):
        reference = prepared.read_reference(case, scan.grid, model.labels)
        dice = case_dice(prediction.finished(model.info).indices, reference)
        scores[case.name] = HeldOut(prediction.quality.score, dice)
    return scores


def compare_models(
    old: Model, new: Model, prepared: Prepared, labeled: list[Case], unseen: dict[str, float]
) -> BeforeAfter:
    """On the test patients if there are any, or else on the labels that both models learned from.

    `unseen` are the old model's scores on new labels. Those favour it where they began as its masks, and favour the
    new model, which has learned them, so they can only excuse a loss on the others.
    """

    def both(cases: list[Case]) -> tuple[float, float]:
        before, after = (dice_by_case(model, prepared, cases, "Comparing the models") for model in (old, new))
        return mean(before.values()), mean(after.values())

    if tested := prepared.cases_of(prepared.reserved):
        before, after = both(tested)
        return BeforeAfter(True, len(tested), before, after, after < before - _NOISE)
    shared = [case for case in labeled if case.name not in unseen]
    before, after = both(sample := _spread(shared or labeled))
    loss, added = before - after, [case for case in labeled if case.name in unseen]
    if shared and added and _NOISE < loss <= _FORGOTTEN:
        learned = dice_by_case(new, prepared, _spread(added), "Comparing the models")
        gain = mean(dice - unseen[name] for name, dice in learned.items())
        return BeforeAfter(False, len(sample), before, after, gain * len(added) < loss * len(shared))
    return BeforeAfter(False, len(sample), before, after, loss > _NOISE)


def _spread(cases: list[Case]) -> list[Case]:
    return cases[:: -(-len(cases) // _MOST_SCANS)]
