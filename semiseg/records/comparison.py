"""How a method compares with a baseline."""

from dataclasses import dataclass
from typing import Any, Literal

Row = dict[str, Any]  # one line of a CSV file, by column
MEAN = "mean"


@dataclass(frozen=True)
class Difference:
    """In Dice, paired over patients, with its 95% t interval."""

    method: float | None
    baseline: float | None
    low: float
    high: float
    patients: int
    p_value: float | None = None

    @property
    def mean(self) -> float:
        return (self.method or 0) - (self.baseline or 0)

    @property
    def verdict(self) -> Literal["gain", "loss", "no measurable gain"]:
        return "gain" if self.low > 0 else "loss" if self.high < 0 else "no measurable gain"


@dataclass(frozen=True)
class Comparison:
    """`run`'s comparison with a labelled-only model."""

    classes: dict[str, Difference]  # and MEAN
    folds: int
    steps: int
    scores: list[Row]  # of the method that was delivered, on each fold's held-out patients
    models: dict[str, str]  # by case: the folder of the model that scored it


@dataclass(frozen=True)
class ComparisonPlan:
    """How `run` divides its time. It comes from a timing, so it is stored for a rerun."""

    folds: list[list[str]]  # the held-out patients of each
    steps: int  # of each compared model
    minutes: float  # for the whole job
