"""What a run or a prediction comes to, in words."""

from typing import Any

from semiseg.evaluation.scores import Scores, mean
from semiseg.reports.tables import as_text, comparison_table, describe_scores, number
from semiseg.workspace import main_role

NOTHING_HELD_OUT = "No labelled patient was held out, so there is no score. Look at the masks before you rely on them."
_LISTED = 10


def describe_run(record: dict[str, Any]) -> str:
    minutes, steps = record["seconds"] / 60, record["settings"]["steps"]
    lines = [f"{record['trainer']}: {steps} steps in {minutes:.1f} min ({record['device']})."]
    lines += [f"Warning: {warning}" for warning in record["warnings"]]
    for name, dice in record["history"][-1].items():
        if name.endswith("'s validation Dice"):
            lines.append(f"The {name}, on patches: {number(mean(dice))}")
    for role, title in (("val", "Validation"), ("test", "Test")):
        if rows := record["scores"].get(role):
            scores = Scores(rows)
            heading = f"{title}, {len(scores.by_case())} scans of {len({row['patient'] for row in rows})} patients:"
            is_main = role == main_role(record)
            lines.append(
                f"{heading}\n{describe_scores(scores)}" if is_main else f"{heading} Dice {number(scores.mean())}"
            )
    if "comparison" in record:
        lines += [describe_comparison(record["comparison"]), as_text(comparison_table(record["comparison"]["classes"]))]
    elif not (record["patients"]["val"] or record["patients"]["test"]):
        lines.append(NOTHING_HELD_OUT)
    return "\n".join(lines)


def describe_comparison(comparison: dict[str, Any]) -> str:
    overall = comparison["classes"]["mean"]
    finding = {
        "gain": "The unlabelled scans helped",
        "loss": "The labelled-only model was clearly better, and is the one delivered",
        "no measurable gain": "The unlabelled scans gave no measurable gain",
    }[overall["verdict"]]
    design = f"{comparison['folds']}-fold cross-validation" if comparison["folds"] > 1 else "a held-out split"
    return (
        f"{finding}. This comes from {design} over {overall['patients']} patients, with {comparison['steps']} steps "
        "for both models. The final model uses every label, so it has no score of its own."
    )


def describe_doubts(doubtful: list[dict[str, Any]]) -> str:
    lines = [f"  {row['case']}: {row['needs_a_look']}" for row in doubtful[:_LISTED]]
    more = [f"  ... and {len(doubtful) - _LISTED} more in quality.csv"] * (len(doubtful) > _LISTED)
    return "\n".join([f"{len(doubtful)} need a look:", *lines, *more]) if doubtful else "None was flagged for a look."
