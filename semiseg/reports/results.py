"""A benchmark's tables and plot."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from semiseg.evaluation.paired import compare, holm
from semiseg.evaluation.scores import Scores, is_defined, mean
from semiseg.files import write_bytes, write_csv, write_text
from semiseg.records.comparison import MEAN, Difference, Row
from semiseg.records.training import ROLE_NAMES, RunRecord
from semiseg.reports import latex, tables
from semiseg.reports.figures import as_png, new_figure
from semiseg.reports.published import published_dice

_SIGNIFICANT = 0.05


@dataclass(frozen=True)
class _Cell:
    """One method with one number of labelled patients, over its seeds."""

    method: str
    labeled: int
    records: list[RunRecord]

    @cached_property
    def scores(self) -> list[Scores]:
        return [Scores.stored(record.scores.get(record.main_role, [])) for record in self.records]

    @cached_property
    def by_class(self) -> list[dict[str, dict[str, float]]]:
        return [each.by_class() for each in self.scores]

    @property
    def columns(self) -> dict[str, str]:
        """Each metric's heading."""
        return tables.columns(self.scores[0].unit)

    @property
    def rows(self) -> list[Row]:
        return [row for each in self.scores for row in each.rows]

    def values(self, metric: str, name: str = MEAN) -> list[float]:
        """Per seed, for one class or for their mean."""
        seeds = [[each[name]] if name != MEAN else each.values() for each in self.by_class]
        return [value for classes in seeds if is_defined(value := mean(means[metric] for means in classes))]

    def spread(self, metric: str, name: str = MEAN) -> str:
        values = self.values(metric, name)
        deviation = f" ± {tables.number(statistics.stdev(values), metric)}" if len(values) > 1 else ""
        return tables.number(mean(values), metric) + deviation


@dataclass(frozen=True)
class _Test:
    cell: _Cell
    difference: Difference
    adjusted: float  # the p-value after Holm's correction


def write_results(folder: Path, runs: list[tuple[str, RunRecord]], baseline: str) -> str:
    """Write the files, and return the main tables as text. Each run comes with its row's title."""
    if not runs:
        return "No run has finished yet."
    groups = defaultdict(list)
    for method, record in runs:
        groups[method, len(record.patients.labeled)].append(record)
    cells = [_Cell(*key, records) for key, records in groups.items()]
    classes, tests = list(cells[0].by_class[0]), _paired_tests(cells, baseline)
    note = _note([record for _, record in runs])
    overview, tested = _overview(cells, classes), [_tests_table(tests, baseline)] * bool(tests)
    per_class = [["method", "labelled", "class", *cells[0].columns.values()]] + [
        [cell.method, str(cell.labeled), name, *(cell.spread(metric, name) for metric in cells[0].columns)]
        for cell in cells
        for name in classes
    ]
    _write_rows(folder, cells, tests, baseline)
    write_text(folder / "results.md", "\n".join([*map(tables.as_markdown, (overview, *tested, per_class)), note, ""]))
    write_text(folder / "results.tex", _paper_table(cells, classes, tests, baseline))
    write_bytes(folder / "dice.png", _dice_against_labels(cells))
    return "\n\n".join(map(tables.as_text, (overview, *tested))) + f"\n{note}"


def _paired_tests(cells: list[_Cell], baseline: str) -> list[_Test]:
    baselines = {cell.labeled: cell for cell in cells if cell.method == baseline}
    others = [cell for cell in cells if cell.method != baseline and cell.labeled in baselines]
    differences = [compare(cell.rows, baselines[cell.labeled].rows)[MEAN] for cell in others]
    adjusted = holm([1.0 if each.p_value is None else each.p_value for each in differences]) if others else []
    return list(map(_Test, others, differences, adjusted))


def _overview(cells: list[_Cell], classes: list[str]) -> tables.Table:
    table = [
        ["method", "labelled", "seeds", *classes, *cells[0].columns.values(), "missed", "published Dice", "ms/step"]
    ]
    for cell in cells:
        collapsed, published = sum(record.collapsed for record in cell.records), published_dice(cell.records[0])
        table.append(
            [cell.method + f" ({collapsed} collapsed)" * bool(collapsed), str(cell.labeled), str(len(cell.records))]
            + [cell.spread("dice", name) for name in classes]
            + [cell.spread(metric) for metric in cells[0].columns]
            + [str(sum(means[name]["missed"] for means in cell.by_class for name in classes))]
            + [f"{published:.2f}" if published else "-", f"{mean(map(_step_ms, cell.records)):.0f}"]
        )
    return table


def _tests_table(tests: list[_Test], baseline: str) -> tables.Table:
    return [["method", "labelled", f"Dice against {baseline}", "95% interval", "patients", "p (paired t, Holm)"]] + [
        [
            *(test.cell.method, str(test.cell.labeled), *tables.difference_cells(test.difference)),
            *(str(test.difference.patients), f"{test.adjusted:.2g}"),
        ]
        for test in tests
    ]


def _note(records: list[RunRecord]) -> str:
    devices = ", ".join(sorted({record.device for record in records}))
    note = f"{ROLE_NAMES[records[0].main_role].capitalize()} patients, mean ± sd over seeds; "
    note += f"semiseg {records[0].identity.release}; {devices}. {tables.CONVENTION}"
    planned = [record for record in records if record.identity.recipe != "paper"]
    for name in ("steps", "patch", "labeled_batch"):
        if len(values := {record.settings[name] for record in planned if name not in record.identity.given}) > 1:
            note += f" The runs are not alike: their devices gave them {name} of {sorted(values)}."
    return note


def _write_rows(folder: Path, cells: list[_Cell], tests: list[_Test], baseline: str) -> None:
    by_class, by_case = [], []
    for cell in cells:
        for record, scores, means in zip(cell.records, cell.scores, cell.by_class):
            run = {"method": cell.method, "labeled": cell.labeled, "seed": record.identity.seed}
            extra = {"published_mean_dice": published_dice(record) or "", "ms_per_step": _step_ms(record)}
            by_class += [run | {"class": name} | means[name] | extra for name in means]
            by_case += [
                run | {"patient": row["patient"], "case": row["case"], "name": row["name"]} | row for row in scores.rows
            ]
    write_csv(folder / "results.csv", by_class)
    write_csv(folder / "cases.csv", by_case)
    write_csv(
        folder / "tests.csv",
        (
            {"method": test.cell.method, "labeled": test.cell.labeled, "baseline": baseline}
            | {"difference": test.difference.mean, "low": test.difference.low, "high": test.difference.high}
            | {"patients": test.difference.patients, "p": test.difference.p_value, "p_holm": test.adjusted}
            for test in tests
        ),
    )


def _paper_table(cells: list[_Cell], classes: list[str], tests: list[_Test], baseline: str) -> str:
    """A block for each number of labelled patients, with its best figures in bold."""
    columns = [("dice", name) for name in classes if len(classes) > 1] + [
        (m, MEAN) for m in cells[0].columns if m.startswith(("dice", "hd95", "assd"))
    ]
    header = [name if name != MEAN else cells[0].columns[metric] for metric, name in columns]
    starred, blocks = [test.cell for test in tests if test.adjusted < _SIGNIFICANT], []
    for labeled in sorted({cell.labeled for cell in cells}):
        own = [cell for cell in cells if cell.labeled == labeled]
        block = [[str(labeled), latex.escape(cell.method) + "$^*$" * (cell in starred)] for cell in own]
        for metric, name in columns:
            values = [mean(cell.values(metric, name)) for cell in own]
            best = (max if metric == "dice" else min)(filter(is_defined, values), default=None)
            for row, cell, value in zip(block, own, values):
                text = latex.escape(cell.spread(metric, name))
                row.append(rf"\textbf{{{text}}}" if value == best and len(own) > 1 else text)
        blocks.append(block)
    record, seeds = cells[0].records[0], max(len(cell.records) for cell in cells)
    caption = latex.escape(
        f"{record.dataset}, {len({row['patient'] for row in cells[0].rows})} {ROLE_NAMES[record.main_role]} patients, "
        + (f"mean ± standard deviation over {seeds} seeds." if seeds > 1 else "one seed.")
        + " Classes show Dice %." * (len(classes) > 1)
    )
    if tests:
        caption += f" $^*$Dice differs from {latex.escape(baseline)} "
        caption += f"(paired $t$-test over patients, Holm, $p<{_SIGNIFICANT}$)."
    return latex.table(["Labelled", "Method", *map(latex.escape, header)], blocks, caption)


def _step_ms(record: RunRecord) -> float:
    return 1000 * record.step_seconds / record.settings.steps


def _dice_against_labels(cells: list[_Cell]) -> bytes:
    figure, (axes,) = new_figure(1, 8, 4.5)
    for index, method in enumerate(dict.fromkeys(cell.method for cell in cells)):
        own = sorted((cell for cell in cells if cell.method == method), key=lambda cell: cell.labeled)
        counts, dice = [cell.labeled for cell in own], [[100 * each.mean() for each in cell.scores] for cell in own]
        errors = [statistics.stdev(values) if len(values) > 1 else 0 for values in dice]
        axes.errorbar(counts, list(map(mean, dice)), errors, marker="osD^"[index // 10 % 4], capsize=3, label=method)
    axes.set(xlabel="labelled patients", ylabel="mean Dice (%)", xticks=sorted({cell.labeled for cell in cells}))
    figure.legend(loc="outside right upper", fontsize=8, frameon=False)
    return as_png(figure)
