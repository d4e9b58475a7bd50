"""Removing specks from a mask without ever removing an object of ordinary size."""

from collections.abc import Sequence

import cc3d
import numpy as np

from semiseg.images.geometry import bounding_box

ORDINARY = 0.5  # an object is of ordinary size from this share of the smallest in the training masks


def remove_specks(indices: np.ndarray, limits: Sequence[float], voxel_volume: float) -> np.ndarray:
    """Drop each class's objects that are below its limit in mm³, except the largest."""
    cleaned = indices.copy()
    for index, limit in enumerate(limits, 1):
        if limit and (mask := indices == index).any():
            box = bounding_box(mask)
            objects = cc3d.connected_components(mask[box])
            sizes = cc3d.statistics(objects)["voxel_counts"]
            is_speck = (sizes * voxel_volume < limit) & (sizes < sizes[1:].max())
            is_speck[0] = False
            cleaned[box][is_speck[objects]] = 0
    return cleaned
