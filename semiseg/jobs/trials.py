"""Trials: short runs of a small network, cross-validated on a run's labelled scans and on nothing else."""

import math
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from semiseg.datasets.cases import Case
from semiseg.engine import distributed
from semiseg.errors import Interrupted
from semiseg.evaluation.scores import case_dice
from semiseg.images.geometry import bounding_box
from semiseg.images.resampling import has_thick_slices, resample_labels
from semiseg.images.types import UNKNOWN
from semiseg.inference.sliding_window import SlidingWindow
from semiseg.jobs.request import Request
from semiseg.planners.recipe import CPU_PICTURES, CPU_SIZES
from semiseg.planners.training_set import TrainingSet
from semiseg.records.plans import Plans
from semiseg.sampling.loading import TrainingData, training_data
from semiseg.sampling.pool import Volume

STEP_COST = 1.3  # with a short run's start and checks
_MOST_SCORED = 8  # scans per fold
_MOST_TRAINED = 16
_UNLABELLED_SCANS = 24
_PREDICTED_PER_TRAINED = 5  # voxels in equal times


@dataclass(frozen=True)
class Fold:
    trained: list[Case]
    scored: list[Case]
    half: int | None = None  # of the only scan: the one that is scored


@dataclass(frozen=True)
class Result:
    dice: np.ndarray  # of each scored scan
    weights: list[dict[str, Tensor]]  # of each fold


def two_folds(cases: TrainingSet) -> list[Fold]:
    """By patients; if there is one, by scans; and if there is one, by its halves."""
    groups = [[case for case in cases.labeled if case.patient == patient] for patient in cases.roles.labeled]
    groups = groups if len(groups) > 1 else [[case] for case in cases.labeled]
    if len(groups) == 1:
        return [Fold(cases.labeled, cases.labeled, half) for half in (0, 1)]
    first, second = ([case for group in groups[start::2] for case in group] for start in (0, 1))
    return [Fold(own[:_MOST_TRAINED], other[:_MOST_SCORED]) for own, other in ((first, second), (second, first))]


def without_half(labels: np.ndarray, half: int | None) -> np.ndarray:
    """The labels, unknown on one side of the foreground's middle slice, or of its middle row in a picture."""
    if half is None:
        return labels
    box = bounding_box((labels > 0) & (labels < UNKNOWN))
    axis = 0 if box[0].stop - box[0].start > 1 else 1
    hidden = labels.copy()
    np.split(hidden, [(box[axis].start + box[axis].stop) // 2], axis)[half][:] = UNKNOWN
    return hidden


@dataclass(frozen=True)
class Trial:
    cases: TrainingSet
    plans: Plans
    request: Request
    device: torch.device

    @classmethod
    def of(cls, cases: TrainingSet, request: Request, steps: int, device: torch.device) -> "Trial":
        """The request's own patches, with a light network."""
        settings = request.settings(cases, device)
        small = CPU_PICTURES if cases.dimensions == 2 else CPU_SIZES[3]
        changes = {name: min(settings[name], getattr(small, name)) for name in ("width", "max_width")}
        if settings.backbone == "none" and settings.optimizer == "muon":
            changes["learning_rate"] = small.learning_rate
        settings = settings.changed(changes | {"network": "light", "steps": steps, "pretraining": 0.0, "warm_up": 0.1})
        return cls(cases, request.plans(cases, settings), request, device)

    def cost(self) -> float:
        """In steps of the run itself."""
        settings, patch = self.plans.info.settings, math.prod(self.plans.patch)
        plan, batch = self.cases.prepared.plans["configurations"], settings.labeled_batch + settings.unlabeled_batch
        shrunk = np.prod(np.divide(plan[self.cases.configuration]["spacing"], self.plans.spacing))
        scored = [case for fold in two_folds(self.cases) for case in fold.scored]
        predicted = shrunk * sum(math.prod(self.cases.stored_shape(case)[1:]) for case in scored)
        share = 1 if self.request.method.unlabeled_draws else settings.labeled_batch / batch
        return 2 * STEP_COST * settings.steps * share + predicted / (_PREDICTED_PER_TRAINED * batch * patch)

    def run(self, earlier: Result | None = None, continues: bool = False) -> Result:
        """With an `earlier` trial's pretrained features, and if it `continues`, from that trial's weights."""
        cases, device, weights = self.cases, self.device, []
        dice: list[float] = []
        unvalidated = replace(cases, roles=replace(cases.roles, val=[], test=cases.roles.val + cases.roles.test))
        data = training_data(unvalidated, self.plans, device, earlier.weights[0] if earlier else None)
        volumes = {case: replace(own, image=cache(own.image)) for case, own in zip(cases.labeled, data.labeled)}
        # Labelled scans may stand in for unlabelled ones, but a held-out one may not.
        others = [own for case, own in zip(cases.unlabeled, data.unlabeled) if case not in volumes]
        for number, fold in enumerate(two_folds(cases)):
            labeled = [_relabelled(volumes[case], partial(without_half, half=fold.half)) for case in fold.trained]
            unlabeled = others[:_UNLABELLED_SCANS] or [replace(each, labels=None) for each in labeled]
            own = TrainingData(labeled, unlabeled, [], data.frozen_weights)
            start = earlier.weights[number] if earlier and continues else None
            trainer = self.request.method.create(self.plans, own, device, start)
            with tempfile.TemporaryDirectory() as folder:
                try:
                    weights.append(trainer.fit(Path(folder), title="Trying a plan").export.weights)
                except Interrupted as error:
                    raise Interrupted("Stopped during the planner's trials. They will start again.") from error
            dice += self._scores(SlidingWindow(trainer.network, self.plans, device), fold, volumes)
        return Result(distributed.from_first(np.array(dice)), weights)

    def _scores(self, window: SlidingWindow, fold: Fold, volumes: dict[Case, Volume]) -> Iterator[float]:
        """On the dataset's own grid, so that a coarse plan pays for what it cannot draw."""
        for case in fold.scored:
            truth = without_half(self.cases.stored_labels(case), None if fold.half is None else 1 - fold.half)
            found = window.indices(torch.from_numpy(volumes[case].image()))
            found = resample_labels(found, truth.shape, has_thick_slices(self.cases.stored_spacing(case)))
            yield case_dice(found, truth)


def _relabelled(volume: Volume, change: Callable[[np.ndarray], np.ndarray]) -> Volume:
    return replace(volume, labels=partial(change, volume.labels()) if volume.labels else None)
