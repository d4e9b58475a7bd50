"""Removing specks from a mask without ever removing an object of ordinary size."""

from collections.abc import Sequence

import numpy as np

from semiseg.images.geometry import bounding_box
from semiseg.images.objects import numbered_objects

ORDINARY = 0.5  # an object is of ordinary size from this share of the smallest in the training masks


def remove_specks(indices: np.ndarray, limits: Sequence[float], voxel_volume: float) -> np.ndarray:
    """Drop each class's objects that are below its limit in mm³, except the largest."""
    cleaned = indices.copy()
    for index, limit in enumerate(limits, 1):
        if limit and (mask := indices == index).any():
            box = bounding_box(mask)
            objects, sizes = numbered_objects(mask[box])
            is_speck = np.array([False, *(sizes * voxel_volume < limit) & (sizes < sizes.max())])
            cleaned[box][is_speck[objects]] = 0
    return cleaned
