"""A benchmark's tables and plot."""

import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from semiseg.evaluation.scores import Scores, is_defined, mean
from semiseg.files import write_bytes, write_csv, write_text
from semiseg.reports import tables
from semiseg.reports.figures import as_png, new_figure
from semiseg.reports.published import published_dice
from semiseg.workspace import main_role

Record = dict[str, Any]


def write_results(folder: Path, runs: list[tuple[dict[str, Any], Record]], common: dict[str, Any]) -> str:
    """Write the files, and return the main table as text.

    `runs` are (the settings that vary, the run's record), and `common` the other settings that were given.
    """
    if not runs:
        return "No run has finished yet."
    role = main_role(runs[0][1])
    groups: dict[tuple[str, int], list[Record]] = defaultdict(list)
    figures = {}
    for variant, record in runs:
        method = " ".join([record["trainer"], *(f"{key}={str(value).lower()}" for key, value in variant.items())])
        groups[method, len(record["patients"]["labeled"])].append(record)
        figures[method, len(record["patients"]["labeled"])] = published_dice(record, common | variant)
    scores = {key: [Scores(record["scores"][role]) for record in records] for key, records in groups.items()}
    classes = list(next(iter(scores.values()))[0].by_class())

    overview = [
        ["method", "labelled", "seeds", *classes, *tables.COLUMNS.values(), "missed", "published Dice", "ms/step"]
    ]
    per_class, rows = [["method", "labelled", "class", *tables.COLUMNS.values()]], []
    for (method, labeled), records in groups.items():
        seeds, published = scores[method, labeled], figures[method, labeled]
        by_class = [each.by_class() for each in seeds]
        step_times = [1000 * record["seconds"] / record["settings"]["steps"] for record in records]
        collapsed = sum(any("collapsed" in warning for warning in record["warnings"]) for record in records)
        overview.append(
            [method + f" ({collapsed} collapsed)" * bool(collapsed), str(labeled), str(len(records))]
            + [_spread([means[name]["dice"] for means in by_class], "dice") for name in classes]
            + [_spread([each.mean(metric) for each in seeds], metric) for metric in tables.COLUMNS]
            + [str(sum(means[name]["missed"] for means in by_class for name in classes))]
            + [f"{published:.2f}" if published else "-", f"{mean(step_times):.0f}"]
        )
        for name in classes:
            cells = [_spread([means[name][metric] for means in by_class], metric) for metric in tables.COLUMNS]
            per_class.append([method, str(labeled), name, *cells])
            for record, means, step_time in zip(records, by_class, step_times):
                run = {"method": method, "labeled": labeled, "seed": record["identity"]["seed"], "class": name}
                rows.append(run | means[name] | {"published_mean_dice": published or "", "ms_per_step": step_time})
    devices = ", ".join(sorted({record["device"] for _, record in runs}))
    releases = " and ".join(sorted({record["versions"]["semiseg"] for _, record in runs}))
    patients = "Test" if role == "test" else "Validation"
    note = f"{patients} patients, mean ± sd over seeds; semiseg {releases}; {devices}. {tables.CONVENTION}"
    write_csv(folder / "results.csv", rows)
    write_text(
        folder / "results.md", "\n".join([tables.as_markdown(overview), tables.as_markdown(per_class), note, ""])
    )
    write_text(folder / "results.tex", "\n".join([tables.as_latex(overview), tables.as_latex(per_class)]))
    write_bytes(folder / "dice.png", _dice_against_labels(scores))
    return f"{tables.as_text(overview)}\n{note}"


def _spread(values: list[float], metric: str) -> str:
    values = [value for value in values if is_defined(value)]
    deviation = f" ± {tables.number(statistics.stdev(values), metric)}" if len(values) > 1 else ""
    return tables.number(mean(values), metric) + deviation


def _dice_against_labels(scores: dict[tuple[str, int], list[Scores]]) -> bytes:
    figure, (axes,) = new_figure(1, 8, 4.5)
    for index, method in enumerate(dict.fromkeys(method for method, _ in scores)):
        counts = sorted(labeled for other, labeled in scores if other == method)
        dice = [[100 * each.mean() for each in scores[method, labeled]] for labeled in counts]
        errors = [statistics.stdev(values) if len(values) > 1 else 0 for values in dice]
        axes.errorbar(counts, list(map(mean, dice)), errors, marker="osD^"[index // 10 % 4], capsize=3, label=method)
    axes.set(xlabel="labelled patients", ylabel="mean Dice (%)", xticks=sorted({labeled for _, labeled in scores}))
    figure.legend(loc="outside right upper", fontsize=8, frameon=False)
    return as_png(figure)
