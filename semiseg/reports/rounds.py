"""The score by round, in words and as a table."""

from semiseg.evaluation.scores import mean
from semiseg.records.rounds import Round, Trial
from semiseg.reports.tables import Table, number


def describe_unseen(unseen: dict[str, float]) -> str:
    same = _unchanged(unseen)
    return (
        f"Before learning the {len(unseen)} new label(s), the last model scored Dice {number(mean(unseen.values()))} "
        "on them." + f" {same} of them match its own masks exactly, and count as 100." * bool(same)
    )


def describe_outcome(latest: Round) -> str | None:
    """None for a first round."""
    if not latest.trial:
        return latest.why_afresh and f"The new model cannot be compared with the last, because {latest.why_afresh}."
    scores = f"Dice went from {number(latest.trial.before)} to {number(latest.trial.after)} on {_scans(latest.trial)}"
    if not latest.trial.is_worse:
        return f"The new model is delivered: {scores}."
    if latest.is_delivered:
        return f"The new model is worse: {scores}. It is delivered all the same, because {latest.why_afresh}."
    return (
        f"The new model is worse, so the last one is kept: {scores}. Check the new labels, or train for longer or "
        f"with --afresh. The workspace has the new model as the run {latest.run}."
    )


def is_setback(latest: Round) -> bool:
    return bool(latest.trial and latest.trial.is_worse)


def rounds_table(rounds: list[Round]) -> Table:
    """A model's score comes from the labels of the round after it."""
    heading = ["round", "labelled scans", "new labels", "Dice % on them, before learning them", "unchanged masks"]
    return [[*heading, "steps", "minutes", "start", "model"]] + [
        [
            str(count),
            str(each.labeled_scans),
            *(
                [str(len(each.unseen)), number(mean(each.unseen.values())), str(_unchanged(each.unseen))]
                if each.unseen
                else ["", "", ""]
            ),
            str(each.steps),
            f"{each.seconds / 60:.1f}",
            "continued" if each.is_continued else "afresh",
            ", ".join(["worse"] * is_setback(each) + ["delivered" if each.is_delivered else "not delivered"]),
        ]
        for count, each in enumerate(rounds, 1)
    ]


def _unchanged(unseen: dict[str, float]) -> int:
    return sum(dice == 1 for dice in unseen.values())


def _scans(trial: Trial) -> str:
    return f"{trial.scans} " + ("test scan(s)" if trial.on_test else "scan(s) that both models learned from")
