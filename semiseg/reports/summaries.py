"""What a run or a prediction comes to, in words."""

from semiseg.evaluation.scores import Scores, mean
from semiseg.inference.calibration import calibration_error
from semiseg.records.comparison import MEAN, Comparison, Row
from semiseg.records.plans import HeldOut
from semiseg.records.training import ROLE_NAMES, RunRecord
from semiseg.reports.tables import as_text, comparison_table, describe_scores, number

NOTHING_HELD_OUT = "No labelled patient was held out, so there is no score. Look at the masks before you rely on them."
_LISTED = 10


def describe_run(record: RunRecord, other_score: str | None = None) -> str:
    """`other_score` is said if the run has none of its own."""
    lines = [f"{record.trainer}: {record.settings.steps} steps in {record.seconds / 60:.1f} min ({record.device})."]
    lines += [f"Warning: {warning}" for warning in record.warnings]
    for name, dice in record.history[-1].other_networks.items():
        lines.append(f"The {name}'s validation Dice, on patches: {number(mean(dice))}")
    for role in ("val", "test"):
        if rows := record.scores.get(role):
            scores, patients = Scores.stored(rows), {row["patient"] for row in rows}
            heading = f"{ROLE_NAMES[role].capitalize()}, {len(scores.by_case())} scans of {len(patients)} patients:"
            is_main = role == record.main_role
            lines.append(
                f"{heading}\n{describe_scores(scores)}" if is_main else f"{heading} Dice {number(scores.mean())}"
            )
    if record.comparison:
        lines += [describe_comparison(record.comparison), as_text(comparison_table(record.comparison.classes))]
    elif not any(record.scores.values()):
        lines.append(other_score or NOTHING_HELD_OUT)
    return "\n".join(lines)


def describe_comparison(comparison: Comparison) -> str:
    overall = comparison.classes[MEAN]
    finding = {
        "gain": "The unlabelled scans helped",
        "loss": "The labelled-only model was clearly better, and is the one delivered",
        "no measurable gain": "The unlabelled scans gave no measurable gain",
    }[overall.verdict]
    design = f"{comparison.folds}-fold cross-validation" if comparison.folds > 1 else "a held-out split"
    return (
        f"{finding}. This comes from {design} over {overall.patients} patients, with {comparison.steps} steps "
        "for both models. The final model has also learned from those patients, so these are not its scores."
    )


def describe_calibration(held_out: list[HeldOut]) -> str:
    if not held_out:
        return "No held-out scan was there to calibrate it on, so it only ranks the masks."
    error = calibration_error(held_out)
    return f"It is calibrated on {len(held_out)} held-out scan(s), where it is off by {error:.2f} on average."


def describe_doubts(doubtful: list[Row]) -> str:
    lines = [f"  {row['case']}: {row['needs_a_look']}" for row in doubtful[:_LISTED]]
    more = [f"  ... and {len(doubtful) - _LISTED} more in quality.csv"] * (len(doubtful) > _LISTED)
    return "\n".join([f"{len(doubtful)} need a look:", *lines, *more]) if doubtful else "None was flagged for a look."
