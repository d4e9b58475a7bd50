"""Numbering the cells of a predicted mask.

The network leaves a seam between cells that touch. Where it has missed one, or a part of one, the waist between the
two cells shows it, and a watershed cuts there.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter
from skimage.morphology import local_maxima, reconstruction
from skimage.segmentation import watershed

from semiseg.images.objects import numbered_objects
from semiseg.images.seams import fine_axes, with_seams_closed

# How narrow a waist is cut, as a share of the width of the smaller cell; 0 cuts none. The first wins a tie.
WAISTS = (0.7, 0.55, 0.85, 0.4, 0.0)
_SAME_CELL = 0.5  # intersection over union


def number_cells(mask: np.ndarray, spacing: Sequence[float], waist: float) -> np.ndarray:
    """Each voxel's cell, from 1, for a boolean array."""
    if waist and mask.any() and not mask.all():
        depth = distance_transform_edt(mask, spacing).astype(np.float32)
        depth = (
            gaussian_filter(depth, 0.7 * fine_axes(mask.shape, spacing)) * mask
        )  # or each step of the grid is a peak
        cores = local_maxima(reconstruction(waist * depth, depth)) & mask
        numbers = watershed(-depth, numbered_objects(cores)[0], connectivity=3, mask=mask)
    else:
        numbers = numbered_objects(mask)[0]
    return with_seams_closed(numbers, spacing)


def best_waist(examples: Iterable[tuple[np.ndarray, np.ndarray, Sequence[float]]]) -> float:
    """The one that finds most of the user's own cells. Each example is a predicted mask, their numbers and spacing."""
    scores = np.zeros(len(WAISTS))
    for mask, true, spacing in examples:
        scores += [matched_share(number_cells(mask, spacing, waist), true) for waist in WAISTS]
    return WAISTS[scores.argmax()]


def matched_share(found: np.ndarray, true: np.ndarray) -> float:
    """The share of the cells on both sides that have a counterpart on the other: the F1 score of their detection."""
    sizes = [np.bincount(numbers.ravel()) for numbers in (found, true)]
    both = (found > 0) & (true > 0)
    pairs, shared = np.unique(found[both].astype(np.int64) * len(sizes[1]) + true[both], return_counts=True)
    unions = sizes[0][pairs // len(sizes[1])] + sizes[1][pairs % len(sizes[1])] - shared
    cells = sum(np.count_nonzero(each[1:]) for each in sizes)
    return float(2 * np.count_nonzero(shared > _SAME_CELL * unions) / cells) if cells else 1.0
