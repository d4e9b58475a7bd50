"""The score by round, in words and as a table."""

from dataclasses import dataclass

from semiseg.evaluation.scores import mean
from semiseg.records.rounds import BeforeAfter, Round
from semiseg.reports.tables import Table, number


@dataclass(frozen=True)
class Section:
    table: Table
    outcome: str | None
    is_setback: bool


def section(rounds: list[Round]) -> Section | None:
    """None until there has been a second round."""
    if len(rounds) < 2:
        return None
    return Section(_table(rounds), describe_outcome(rounds[-1]), rounds[-1].is_worse)


def describe_latest_score(rounds: list[Round]) -> str | None:
    return describe_unseen(rounds[-1].unseen) if rounds and rounds[-1].unseen else None


def describe_method(rounds: list[Round]) -> str:
    """What a methods paragraph must add about a model that did not start from nothing."""
    delivered = [each for each in rounds if each.is_delivered]
    start = max((index for index, each in enumerate(delivered) if not each.is_continued), default=0)
    if not (earlier := delivered[start:-1]):
        return ""
    return (
        f" Training continued from {len(earlier)} earlier round(s) of {sum(each.steps for each in earlier)} steps in "
        f"all, the first with {earlier[0].labeled_scans} labelled scans."
    )


def describe_unseen(unseen: dict[str, float]) -> str:
    same = _unchanged(unseen)
    return (
        f"Before learning the {len(unseen)} new label(s), the last model scored Dice {number(mean(unseen.values()))} "
        "on them." + f" Masks that were accepted unchanged ({same}) count as 100." * bool(same)
    )


def describe_outcome(latest: Round) -> str | None:
    """None for a first round."""
    if not latest.compared:
        return latest.why_afresh and f"The new model cannot be compared with the last, because {latest.why_afresh}."
    scores = _describe_compared(latest.compared)
    if not latest.compared.is_worse:
        return f"The new model is delivered: {scores}."
    if latest.is_delivered:
        return f"The new model is worse: {scores}. It is delivered all the same, because {latest.why_afresh}."
    return (
        f"The new model is worse, so the last one is kept: {scores}. Check the new labels, or `run` with more "
        f"--minutes or --afresh. The workspace has the new model as the run {latest.run}."
    )


def _table(rounds: list[Round]) -> Table:
    heading = ["round", "labels", "new", "last model's Dice % on them", "unchanged"]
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
            ", ".join(["worse"] * each.is_worse + ["delivered" if each.is_delivered else "not delivered"]),
        ]
        for count, each in enumerate(rounds, 1)
    ]


def _unchanged(unseen: dict[str, float]) -> int:
    return sum(dice == 1 for dice in unseen.values())


def _describe_compared(compared: BeforeAfter) -> str:
    scores = f"Dice {number(compared.after)} (before: {number(compared.before)})"
    if compared.on_test:
        return f"on {compared.scans} test scan(s) it has {scores}"
    return f"it fits {compared.scans} earlier label(s) with {scores}"
