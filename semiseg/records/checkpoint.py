"""What a stopped run continues from."""

from dataclasses import dataclass, field
from typing import Any

from semiseg.records.history import Epoch

Tensors = dict[Any, Any]  # this package does not import torch


@dataclass(frozen=True)
class Stage:
    """The steps from `start` up to `stop`, which all compute the same thing."""

    start: int
    stop: int
    uses_unlabeled: bool


@dataclass(frozen=True)
class Schedule:
    stages: list[Stage]
    epoch_ends: list[int]

    @property
    def steps(self) -> int:
        return self.stages[-1].stop


@dataclass(frozen=True)
class SurveyState:
    """By volume, what the foreground prior, or the mining of hard negatives, has found."""

    credit: float
    last_seen: dict[int, int]
    boxes: dict[int, list[list[int]]]
    locations: Tensors
    hard_negatives: Tensors


@dataclass(frozen=True)
class CollapseState:
    best_dice: list[list[float]]  # on training and on validation patches, per class
    shares: list[list[float]]  # per class: its share of the pseudo-labels in healthy epochs, once it is learned
    lost: list[int] = field(default_factory=list)
    healthy_step: int | None = None
    healthy_weights: Tensors | None = None


@dataclass(frozen=True)
class Checkpoint:
    step: int
    epoch: int
    seconds: float
    step_seconds: float
    history: list[Epoch]
    tensors: Tensors
    collapse: CollapseState
    prior: SurveyState | None
    schedule: Schedule | None = None  # a time budget changes it as the run goes
    optimisers: Tensors = field(default_factory=dict)  # state dicts of torch's own optimisers and schedulers
    mining: SurveyState | None = None
