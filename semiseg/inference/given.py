"""An image as a Python caller gives it, and results in the same form."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from semiseg.datasets.unlabelled import find_scans
from semiseg.errors import SemisegError
from semiseg.images import itk
from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.io import finite, read_scan
from semiseg.images.selection import Selection
from semiseg.images.types import Scan
from semiseg.records.plans import Plans

_MOST_COLOURS = 4  # RGBA


@dataclass(frozen=True)
class Given:
    scan: Scan
    is_itk: bool = False
    is_flat: bool = False
    has_colours_last: bool = False

    @classmethod
    def read(cls, image: Any, spacing: Sequence[float] | None, plans: Plans) -> "Given":
        if not isinstance(image, str | os.PathLike | sitk.Image):
            return cls._of_array(np.asarray(image), spacing, plans)
        if spacing is not None:
            raise SemisegError("Only an array takes a spacing. Leave it out for a file or a SimpleITK image.")
        if isinstance(image, sitk.Image):
            return cls(finite(itk.from_image(image)), is_itk=True)
        scan = _only_scan(Path(image), plans.info.selection)
        return cls(scan, is_flat=scan.grid.shape[0] == 1, has_colours_last=not scan.has_frames)

    @classmethod
    def _of_array(cls, array: np.ndarray, spacing: Sequence[float] | None, plans: Plans) -> "Given":
        refuse_oversized(array.shape)
        may_be_picture = array.ndim == 3 and (spacing is None or len(spacing) == 2)
        has_colours_last = may_be_picture and 3 <= array.shape[-1] <= _MOST_COLOURS < array.shape[0]
        if has_colours_last:
            array = np.moveaxis(array[..., : max(3, len(plans.channels))], -1, 0)
        own = plans.info.selection.spacing
        if spacing is None and (plans.info.unit == "px" or own):
            axes = 2 if plans.stock["original_median_shape_after_transp"][0] == 1 else 3
        else:
            axes = len(spacing) if spacing is not None and min(spacing, default=0) > 0 else 0
        if axes not in (2, 3) or array.ndim - axes not in (0, 1):
            raise SemisegError(f"An array of shape {array.shape} needs a positive spacing for each of its 2 or 3 axes.")
        shape = (1, *array.shape[-axes:])[-3:]
        if spacing is None:
            grid = Grid.unplaced(shape, own)
        else:
            grid = Grid.from_xyz(shape, np.diag((1.0, *spacing)[-3:][::-1]), np.zeros(3))
        return cls(finite(Scan(array.reshape(-1, *shape), grid)), False, axes == 2, has_colours_last)

    def like_image(self, voxels: np.ndarray) -> Any:
        """From (channel, z, y, x)."""
        if self.is_itk:
            return itk.to_image(voxels, self.scan)
        voxels = voxels[:, 0] if self.is_flat else voxels
        return voxels[0] if len(voxels) == 1 else np.moveaxis(voxels, 0, -1 if self.has_colours_last else 0)


def _only_scan(path: Path, selection: Selection) -> Scan:
    found = find_scans(path, False, Path(os.devnull), selection)
    if found.problems:
        raise SemisegError("\n".join(found.problems))
    if len(found.cases) != 1:
        raise SemisegError(f"{path} holds {len(found.cases)} scans. Give one of them, or use `semiseg.predict`.")
    return read_scan(found.cases[0].image)
