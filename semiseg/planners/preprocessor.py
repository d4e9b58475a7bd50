"""Bringing a scan to a model's orientation, intensities and spacing."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from nnunetv2.preprocessing.normalization import default_normalization_schemes as schemes

from semiseg.errors import SemisegError
from semiseg.images.geometry import MAX_VOXELS, Orientation, bounding_box
from semiseg.images.resampling import has_thick_slices, resample_image, resample_labels, resampled_shape
from semiseg.images.types import Scan

_NO_UNIT = [1, 1, 1]
_MAX_GROWTH = 1000  # resampling to this many times the voxels means a wrong unit


@dataclass(frozen=True)
class Placement:
    """How a preprocessed image relates to its scan."""

    orientation: Orientation
    shape: tuple[int, ...]  # oriented, before cropping
    box: tuple[slice, ...]
    spacing: list[float]
    thick: bool
    resampled: list[int]

    @property
    def cropped(self) -> list[int]:
        return [part.stop - part.start for part in self.box]


class Preprocessor:
    """nnU-Net's steps on arrays from our reader. An image is processed without its mask, so no label shows in it."""

    def __init__(self, plans: dict[str, Any], configuration: str) -> None:
        self.plans, self.plan = plans, plans["configurations"][configuration]
        self.of_pictures = plans["image_reader_writer"] != "SimpleITKIOWithReorient"

    @property
    def ct_window(self) -> dict[str, Any]:
        return self.plans["foreground_intensity_properties_per_channel"]

    def place(self, scan: Scan) -> Placement:
        orientation = Orientation.slices_first(scan.grid, self.plans["transpose_forward"][0])
        if self.of_pictures:  # stock takes pictures as they are stored
            orientation = orientation.half_turned()
        voxels = orientation.apply(scan.voxels)
        spacing = self.true_spacing(orientation.spacing(scan.grid), scan.grid.unit == "px")
        box = bounding_box((voxels != 0).any(0))
        cropped = [part.stop - part.start for part in box]
        resampled = resampled_shape(cropped, spacing, self.plan["spacing"])
        if np.prod(resampled, dtype=float) > min(MAX_VOXELS, _MAX_GROWTH * np.prod(cropped, dtype=float)):
            steps = "x".join(f"{step:.3g}" for step in self.plan["spacing"][::-1])
            raise SemisegError(
                f"at the model's spacing of {steps} mm it would have "
                f"{resampled} voxels. Check its header's spacing and units, or crop it."
            )
        thick = has_thick_slices(spacing, self.plan["spacing"])
        return Placement(orientation, voxels.shape[1:], box, spacing, thick, resampled)

    def true_spacing(self, spacing: list[float], is_picture: bool) -> list[float]:
        """If either the scan or the dataset has no unit, their pixels are taken to be the same size."""
        usual = self.plans["original_median_spacing_after_transp"]
        return usual if (is_picture and spacing == _NO_UNIT) or (self.of_pictures and usual == _NO_UNIT) else spacing

    def image(self, scan: Scan, placement: Placement) -> np.ndarray:
        return resample_image(self.normalised(scan, placement), placement.resampled, placement.thick)

    def normalised(self, scan: Scan, placement: Placement) -> np.ndarray:
        """Oriented, cropped and normalised. CT channels stay in Hounsfield units until `window`."""
        data = placement.orientation.apply(scan.voxels)[:, *placement.box].astype(np.float32, order="C")
        inside = None
        if any(self.plan["use_mask_for_norm"]):
            from nnunetv2.preprocessing.cropping.cropping import create_nonzero_mask  # late: it is slow to import

            inside = create_nonzero_mask(data).astype(np.int8) - 1
        for channel, scheme in enumerate(self.plan["normalization_schemes"]):
            if scheme != "CTNormalization":
                normalization = getattr(schemes, scheme)(self.plan["use_mask_for_norm"][channel], {})
                data[channel] = normalization.run(data[channel], inside)
        return data

    def window(self, image: np.ndarray) -> np.ndarray:
        """Normalise CT channels in place. Their window comes from a run's labels, so it is never stored in the data."""
        for channel, scheme in enumerate(self.plan["normalization_schemes"]):
            if scheme == "CTNormalization":
                schemes.CTNormalization(False, self.ct_window[str(channel)]).run(image[channel])
        return image

    def labels(self, indices: np.ndarray, placement: Placement) -> np.ndarray:
        cropped = placement.orientation.apply(indices)[placement.box]
        return resample_labels(cropped, placement.resampled, placement.thick)
