"""Metrics per case and class, and their means."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from semiseg.errors import SemisegError
from semiseg.evaluation.metrics import DISTANCES, PAPER_METRICS, measure
from semiseg.images.sizes import VoxelSize, column
from semiseg.images.types import UNKNOWN, Label
from semiseg.images.units import MM_PER_UNIT, Unit
from semiseg.records.comparison import Row


@dataclass
class Scores:
    rows: list[Row]
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def stored(cls, rows: list[Row]) -> "Scores":
        """From JSON, where an undefined value is null."""
        return cls([{key: math.nan if value is None else value for key, value in row.items()} for row in rows])

    @property
    def unit(self) -> Unit:
        """Of most rows' distances. Those in pixels and those in a real unit never share a mean."""
        return Counter(map(unit_of, self.rows)).most_common(1)[0][0] if self.rows else "mm"

    def by_class(self) -> dict[str, dict[str, float]]:
        """Means over cases, with the number of cases where only one of the two masks has the class."""
        grouped = defaultdict(list)
        for row in self.rows:
            grouped[row["name"]].append(row)
        unit = self.unit
        return {
            name: {metric: mean(row[metric] for row in rows) for metric in ("dice", "jaccard")}
            | {column(metric, unit): mean(distance(row, metric, unit) for row in rows) for metric in DISTANCES}
            | {metric: mean(row[metric] for row in rows) for metric in PAPER_METRICS}
            | {"missed": sum(is_defined(row["dice"]) and not is_defined(distance(row, "hd95")) for row in rows)}
            for name, rows in grouped.items()
        }

    def mean(self, metric: str = "dice") -> float:
        """Over cases, then classes. "hd95" and "assd" are in `unit`."""
        key, by_class = column(metric, self.unit) if metric in DISTANCES else metric, self.by_class().values()
        if missing := next((means for means in by_class if key not in means), None):
            raise SemisegError(f"These scores have no {metric}. Ask for one of {', '.join(missing)}.")
        return mean(means[key] for means in by_class)

    def by_case(self) -> dict[str, float]:
        grouped = defaultdict(list)
        for row in self.rows:
            grouped[row["case"]].append(row["dice"])
        return {case: mean(dice) for case, dice in grouped.items()}


def is_defined(value: float | None) -> bool:
    return value is not None and not math.isnan(value)


def mean(values: Iterable[float | None]) -> float:
    defined = [value for value in values if value is not None and is_defined(value)]
    return sum(defined) / len(defined) if defined else math.nan


def unit_of(row: Row) -> Unit:
    return next(unit for unit in MM_PER_UNIT if column("hd95", unit) in row)


def distance(row: Row, metric: str, unit: Unit | None = None) -> float:
    """In `unit`, or else in the row's own."""
    own = unit_of(row)
    if not is_defined(value := row[column(metric, own)]) or (unit and (unit == "px") != (own == "px")):
        return math.nan
    return value * MM_PER_UNIT[own] / MM_PER_UNIT[unit or own]


def case_dice(prediction: np.ndarray, reference: np.ndarray) -> float:
    """The mean over the classes that either has, where the reference is known. Rightly empty, a scan scores 1."""
    found, true = prediction[reference != UNKNOWN], reference[reference != UNKNOWN]
    own, other, both = (np.bincount(each, minlength=UNKNOWN)[1:] for each in (found, true, true[found == true]))
    present = own + other > 0
    return float(np.mean(2 * both[present] / (own + other)[present])) if present.any() else 1.0


def score_case(
    case: str,
    prediction: np.ndarray,
    reference: np.ndarray,
    classes: Sequence[Label],
    spacing: np.ndarray,
    unit: Unit,
) -> list[Row]:
    """One row per class, from two arrays of class indices. Voxels unknown in the reference do not count."""
    prediction = np.where(reference == UNKNOWN, 0, prediction)
    return [
        score_class(case, label, prediction == index, reference == index, spacing, unit)
        for index, label in enumerate(classes, 1)
    ]


def score_class(
    case: str, label: Label, predicted: np.ndarray, true: np.ndarray, spacing: np.ndarray, unit: Unit
) -> Row:
    """From two boolean arrays. `spacing` is in mm, as a grid's is, and the row is in `unit`."""
    metrics = measure(predicted, true, (spacing / MM_PER_UNIT[unit]).tolist())
    size = VoxelSize.of(true.shape, spacing.tolist(), unit)
    return (
        {"case": case, "label": label.value if isinstance(label.value, int) else label.value_text}
        | {column(name, unit) if name in DISTANCES else name: value for name, value in metrics.items()}
        | {column("predicted", size.unit): int(np.count_nonzero(predicted)) * size.amount}
        | {column("reference", size.unit): int(np.count_nonzero(true)) * size.amount, "name": label.title}
    )
