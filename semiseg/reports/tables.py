"""Tables as plain text and Markdown."""

import re

from semiseg.evaluation.scores import Scores, is_defined
from semiseg.records.comparison import Difference

Table = list[list[str]]  # the first row is the header

COLUMNS = {
    "dice": "Dice %",
    "jaccard": "Jaccard %",
    "hd95_mm": "HD95 mm",
    "assd_mm": "ASSD mm",
    "paper_dice": "Dice %*",
    "paper_hd95_voxels": "HD95 vox*",
    "paper_asd_voxels": "ASD vox*",
}
CONVENTION = "* The papers' convention: voxels, one-way ASD, and 0 for an empty prediction."


def number(value: float | None, metric: str = "dice") -> str:
    return f"{value * (100 if '%' in COLUMNS[metric] else 1):.2f}" if value is not None and is_defined(value) else "-"


def scores_table(scores: Scores) -> Table:
    by_class = scores.by_class()
    missed = sum(means["missed"] for means in by_class.values())
    means = {metric: scores.mean(metric) for metric in COLUMNS} | {"missed": missed}
    rows = [
        [name, *(number(m[metric], metric) for metric in COLUMNS), str(m["missed"])]
        for name, m in (*by_class.items(), ("mean", means))
    ]
    return [["class", *COLUMNS.values(), "missed"], *rows]


def describe_scores(scores: Scores) -> str:
    lines = [as_text(scores_table(scores)), CONVENTION]
    if any(means["missed"] for means in scores.by_class().values()):
        lines.append("Missed: cases where only one mask has the class. Their Dice is 0; they have no distance in mm.")
    return "\n".join(lines)


def comparison_table(classes: dict[str, Difference]) -> Table:
    return [["class", "with unlabelled", "labelled only", "difference", "95% interval", "verdict"]] + [
        [name, number(each.method), number(each.baseline), *difference_cells(each), each.verdict]
        for name, each in classes.items()
    ]


def difference_cells(difference: Difference) -> tuple[str, str]:
    return f"{100 * difference.mean:+.2f}", f"{100 * difference.low:+.2f} to {100 * difference.high:+.2f}"


def as_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in table)


def as_markdown(table: Table) -> str:
    header, *rows = ([re.sub(r"([\\|<>*_`\[\]&])", r"\\\1", cell) for cell in row] for row in table)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
