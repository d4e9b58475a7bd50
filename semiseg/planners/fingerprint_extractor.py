from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
from nnunetv2.experiment_planning.dataset_fingerprint.fingerprint_extractor import DatasetFingerprintExtractor

from semiseg.datasets.fingerprints import ImageFingerprint


class FingerprintExtractor(DatasetFingerprintExtractor):
    """nnU-Net's fingerprint from the images alone, so that unlabelled cases count and hidden labels cannot leak."""

    def __init__(self, images: list[ImageFingerprint]) -> None:
        self.images = images

    def run(self, overwrite_existing: bool = False) -> dict[str, Any]:
        usual_axis = Counter(image.slice_axis or 0 for image in self.images).most_common(1)[0][0]
        cropped = [np.prod(image.cropped_shape) / np.prod(image.shape) for image in self.images]
        return {
            "spacings": [image.slices_first(image.spacing, usual_axis) for image in self.images],
            "shapes_after_crop": [image.slices_first(image.cropped_shape, usual_axis) for image in self.images],
            "median_relative_size_after_cropping": float(np.median(cropped)),
            "foreground_intensity_properties_per_channel": {},
            "slice_axis": usual_axis,
        }

    @classmethod
    def foreground_intensities(cls, cases: Iterable[tuple[np.ndarray, np.ndarray]]) -> dict[str, dict[str, float]]:
        """The statistics that CT normalisation needs, from a run's own (image, foreground) pairs."""
        samples = [
            cls.collect_foreground_intensities(foreground[None], image)[0]
            for image, foreground in cases
            if foreground.any()
        ]
        return {
            str(channel): {
                "mean": float(values.mean()),
                "std": float(values.std()),
                "percentile_00_5": float(np.percentile(values, 0.5)),
                "percentile_99_5": float(np.percentile(values, 99.5)),
            }
            for channel, values in enumerate(np.concatenate(samples, 1))
        }
