"""Metrics per case and class, and their means."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from semiseg.evaluation.metrics import PAPER_METRICS, TRUE_METRICS, measure
from semiseg.images.types import UNKNOWN, Label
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

    def by_class(self) -> dict[str, dict[str, float]]:
        """Means over cases, with the number of cases where only one of the two masks has the class."""
        grouped = defaultdict(list)
        for row in self.rows:
            grouped[row["name"]].append(row)
        return {
            name: {metric: mean(row[metric] for row in rows) for metric in TRUE_METRICS + PAPER_METRICS}
            | {"missed": sum(is_defined(row["dice"]) and not is_defined(row["hd95_mm"]) for row in rows)}
            for name, rows in grouped.items()
        }

    def mean(self, metric: str = "dice") -> float:
        """Over cases, then classes."""
        return mean(means[metric] for means in self.by_class().values())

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


def score_case(
    case: str, prediction: np.ndarray, reference: np.ndarray, classes: Sequence[Label], spacing: np.ndarray
) -> list[Row]:
    """One row per class, from two arrays of class indices. Voxels unknown in the reference do not count."""
    prediction = np.where(reference == UNKNOWN, 0, prediction)
    rows = []
    for index, label in enumerate(classes, 1):
        predicted, true = prediction == index, reference == index
        ml = float(np.prod(spacing)) / 1000
        value = label.value if isinstance(label.value, int) else label.value_text
        volumes = {"predicted_ml": np.count_nonzero(predicted) * ml, "reference_ml": np.count_nonzero(true) * ml}
        metrics = measure(predicted, true, spacing.tolist())
        rows.append({"case": case, "label": value, **metrics, **volumes, "name": label.title})
    return rows
