"""A run's cases as volumes that are read, and resampled to its spacing, only when a pool asks."""

from dataclasses import dataclass

import numpy as np

from semiseg.datasets.cases import Case
from semiseg.images.resampling import has_thick_slices, resample_image, resample_labels, resampled_shape
from semiseg.planners.preprocessor import Preprocessor
from semiseg.planners.training_set import TrainingSet
from semiseg.records.plans import Plans
from semiseg.sampling.pool import Volume


@dataclass(frozen=True)
class TrainingData:
    labeled: list[Volume]
    unlabeled: list[Volume]
    validation: list[Volume]


def training_data(cases: TrainingSet, plans: Plans, most: int | None = None) -> TrainingData:
    """`most` limits the volumes of each kind."""
    preprocessor = Preprocessor(plans.stock, plans.configuration)

    def volume(case: Case, labeled: bool) -> Volume:
        (channels, *stored), spacing = cases.stored_shape(case), cases.stored_spacing(case)
        shape, thick = resampled_shape(stored, spacing, plans.spacing), has_thick_slices(spacing)
        return Volume(
            (channels, *shape),
            float(np.prod(np.multiply(stored, spacing) / shape)),
            lambda: preprocessor.window(resample_image(cases.stored_image(case), shape, thick)),
            (lambda: resample_labels(cases.stored_labels(case), shape, thick)) if labeled else None,
        )

    return TrainingData(
        [volume(case, labeled=True) for case in cases.labeled[:most]],
        [volume(case, labeled=False) for case in cases.unlabeled[:most]],
        [volume(case, labeled=True) for case in cases.validation[:most]],
    )
