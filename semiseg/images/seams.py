"""Where numbered cells touch. A model learns these seams as background, and they are closed again in its masks."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import maximum_filter, minimum_filter

from semiseg.images.geometry import THICK_SLICE_RATIO


def fine_axes(shape: Sequence[int], spacing: Sequence[float]) -> np.ndarray:
    """1 for each axis along which a seam can run. Across thick slices, it would take up a whole cell."""
    steps = np.where(np.array(shape) > 1, spacing, np.inf)
    return (steps < THICK_SLICE_RATIO * steps.min()).astype(int)


def seams(numbers: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Whether each voxel is of one cell and beside another. Of two that share only a corner, one is enough."""
    size, inside = 1 + 2 * fine_axes(numbers.shape, spacing), numbers > 0
    falling = np.where(inside, numbers.max() - numbers + 1, 0)
    is_beside_lower = maximum_filter(falling, footprint=_faces(size)) > falling
    return inside & (is_beside_lower | (maximum_filter(numbers, size) > numbers))


def parted(numbers: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """The cells as one class, in which no two touch."""
    return ((numbers > 0) & ~seams(numbers, spacing)).view(np.uint8)


def with_seams_closed(numbers: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    size = 1 + 2 * fine_axes(numbers.shape, spacing)
    grown = np.where(numbers, numbers, maximum_filter(numbers, size))
    return np.where(seams(grown, spacing) & minimum_filter(grown > 0, footprint=_faces(size)), grown, numbers)


def _faces(size: np.ndarray) -> np.ndarray:
    """A voxel and those that share a face with it."""
    return abs(np.indices(size.tolist()).T - size // 2).sum(-1).T <= 1
