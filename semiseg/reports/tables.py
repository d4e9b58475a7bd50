"""Tables as plain text and Markdown."""

import re

from semiseg.evaluation.scores import Scores, is_defined
from semiseg.images.sizes import column
from semiseg.images.units import Unit
from semiseg.records.comparison import Difference

Table = list[list[str]]  # the first row is the header

CONVENTION = "* The papers' convention: voxels, one-way ASD, and 0 for an empty prediction."


def columns(unit: Unit) -> dict[str, str]:
    """The heading of each metric."""
    return {
        "dice": "Dice %",
        "jaccard": "Jaccard %",
        column("hd95", unit): f"HD95 {unit}",
        column("assd", unit): f"ASSD {unit}",
        "paper_dice": "Dice %*",
        "paper_hd95_voxels": "HD95 vox*",
        "paper_asd_voxels": "ASD vox*",
    }


def number(value: float | None, metric: str = "dice") -> str:
    scale = 100 if metric.endswith(("dice", "jaccard")) else 1
    return f"{value * scale:.2f}" if value is not None and is_defined(value) else "-"


def scores_table(scores: Scores) -> Table:
    by_class, headings = scores.by_class(), columns(scores.unit)
    missed = sum(means["missed"] for means in by_class.values())
    means = {metric: scores.mean(metric) for metric in headings} | {"missed": missed}
    rows = [
        [name, *(number(m[metric], metric) for metric in headings), str(m["missed"])]
        for name, m in (*by_class.items(), ("mean", means))
    ]
    return [["class", *headings.values(), "missed"], *rows]


def describe_scores(scores: Scores) -> str:
    lines = [as_text(scores_table(scores)), CONVENTION]
    if any(means["missed"] for means in scores.by_class().values()):
        lines.append("Missed: cases where only one mask has the class. Their Dice is 0; they have no distance.")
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
