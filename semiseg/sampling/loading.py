"""A run's cases as volumes that are read, and resampled to its spacing, only when a pool asks."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from semiseg.datasets.cases import Case
from semiseg.images.resampling import has_thick_slices, resample_image, resample_labels, resampled_shape
from semiseg.planners.preprocessor import Preprocessor
from semiseg.planners.training_set import TrainingSet
from semiseg.records.backbones import BACKBONES
from semiseg.records.plans import Plans
from semiseg.sampling.features import Features
from semiseg.sampling.pool import Volume

_PATCHES_PER_STEP = 4  # unlabelled ones, on a CPU


@dataclass(frozen=True)
class TrainingData:
    labeled: list[Volume]
    unlabeled: list[Volume]
    validation: list[Volume]
    frozen_weights: dict[str, Tensor]  # that went into the images, and so belong to the model


def used_unlabeled(cases: TrainingSet, plans: Plans) -> list[Case]:
    """All of them, unless their pretrained features would cost more than the steps."""
    if not plans.feature_channels:
        return cases.unlabeled
    settings = plans.info.settings
    most = settings.steps * settings.unlabeled_batch / _PATCHES_PER_STEP / BACKBONES[settings.backbone].steps_per_slice
    totals = itertools.accumulate(cases.stored_shape(case)[1] for case in cases.unlabeled)
    return cases.unlabeled[: 1 + sum(1 for _ in itertools.takewhile(lambda total: total < most, totals))]


def training_data(
    cases: TrainingSet,
    plans: Plans,
    device: torch.device,
    earlier: Mapping[str, Tensor] | None = None,
    most: int | None = None,
    with_unlabeled: bool = True,
) -> TrainingData:
    """`earlier` are the weights that the run starts from. `most` limits the volumes of each kind."""
    preprocessor = Preprocessor(plans.stock, plans.configuration)
    features = Features(cases, plans, device, earlier) if plans.feature_channels else None
    labeled, validation = cases.labeled[:most], cases.validation[:most]
    unlabeled = used_unlabeled(cases, plans)[:most] if with_unlabeled else []
    if features:
        features.compute(labeled + unlabeled + validation)

    def volume(case: Case, with_labels: bool) -> Volume:
        stored, spacing = cases.stored_shape(case)[1:], cases.stored_spacing(case)
        shape, thick = resampled_shape(stored, spacing, plans.spacing), has_thick_slices(spacing)

        def image() -> np.ndarray:
            own = preprocessor.window(resample_image(cases.stored_image(case), shape, thick))
            return features.backbone.joined(own, features.tokens(case)) if features else own

        return Volume(
            (len(plans.channels) + plans.feature_channels, *shape),
            float(np.prod(np.multiply(stored, spacing) / shape)),
            image,
            (lambda: resample_labels(cases.stored_labels(case), shape, thick)) if with_labels else None,
        )

    return TrainingData(
        [volume(case, with_labels=True) for case in labeled],
        [volume(case, with_labels=False) for case in unlabeled],
        [volume(case, with_labels=True) for case in validation],
        features.backbone.weights() if features else {},
    )
