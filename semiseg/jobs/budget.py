"""Dividing a time budget between training and the predictions that follow it."""

import logging
import math
import time
from dataclasses import dataclass

import torch

from semiseg.engine import distributed
from semiseg.jobs.memory import within_memory
from semiseg.jobs.request import Request
from semiseg.planners.training_set import TrainingSet
from semiseg.records.backbones import BACKBONES
from semiseg.records.plans import Plans
from semiseg.records.settings import Settings
from semiseg.sampling.loading import training_data

log = logging.getLogger(__name__)
_USABLE_STEPS, _STEPS_PER_CLASS = (300, 1500), 100  # classes are learned one after another
OVERHEAD = 1.1  # validation, the prior and checkpoints, on top of the steps
_LEAST_TRAINING = 0.25  # of a budget, however long the rest takes
_PREDICTED_PER_TRAINED = {2: 5.5, 3: 3}  # voxels in equal times, by dimensions: 3D tiles overlap more
_HOST_SECONDS_PER_VOXEL = 1e-7  # reading, resampling, judging and writing


@dataclass(frozen=True)
class Deadline:
    started: float  # by time.monotonic: when the budget began to run
    scans: int  # to be predicted after training
    closing_seconds: float = 0  # for whatever else follows


@dataclass(frozen=True)
class Allowance:
    steps: int
    seconds: float
    needed_minutes: int  # for a usable model


def usable_steps(classes: int) -> int:
    """With fewer, a model has barely started."""
    return min(max(_STEPS_PER_CLASS * classes, _USABLE_STEPS[0]), _USABLE_STEPS[1])


def time_step(cases: TrainingSet, request: Request, settings: Settings, device: torch.device) -> float:
    """On two scans of each kind, so that a large dataset is not loaded twice."""

    def timed(settings: Settings) -> float:
        plans = request.plans(cases, settings)
        trainer = request.method.create(plans, training_data(cases, plans, device, request.weights, most=2), device)
        return trainer.stepper.seconds_per_step(trainer.schedule)

    return distributed.from_first(within_memory(timed, request, settings, device, lambda: True))


def scan_seconds(plans: Plans, step_seconds: float, uses_unlabeled: bool = True) -> float:
    """An estimate for predicting a typical scan: one pass over all of it, and mirrored views of a part."""
    settings, patch = plans.info.settings, math.prod(plans.patch)
    stored = plans.stock["original_median_shape_after_transp"]
    image = math.prod(plans.stock["configurations"][plans.configuration]["median_image_size_in_voxels"])
    slices, views = stored[0] if len(plans.patch) == 2 else 1, 2 ** len(plans.info.mirror_axes) - 1
    trained = (settings.labeled_batch + settings.unlabeled_batch * uses_unlabeled) * patch
    predicted = slices * (image + views * min(image, max(1.5 * patch, image / 3)))
    steps = predicted / (_PREDICTED_PER_TRAINED[len(plans.patch)] * trained)
    steps += slices * BACKBONES[settings.backbone].steps_per_slice if plans.feature_channels else 0
    return steps * step_seconds + _HOST_SECONDS_PER_VOXEL * math.prod(stored)


def allowance(minutes: float, deadline: Deadline, plans: Plans, step_seconds: float, uses_unlabeled: bool) -> Allowance:
    """What is left for training, now."""
    later = deadline.closing_seconds + deadline.scans * scan_seconds(plans, step_seconds, uses_unlabeled)
    other, per_step = time.monotonic() - deadline.started + later, OVERHEAD * step_seconds
    seconds = max(60 * minutes - other, _LEAST_TRAINING * 60 * minutes)
    if other + seconds > 1.1 * 60 * minutes:
        log.warning(
            f"Starting and predicting take {other / 60:.1f} min, so this will need {(other + seconds) / 60:.1f}."
        )
    needed = math.ceil((other + OVERHEAD * usable_steps(len(plans.info.labels)) * per_step) / 60)
    return Allowance(max(2, int(seconds / per_step)), seconds, needed)
