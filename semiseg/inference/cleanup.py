"""Removing specks from a mask without ever removing an object of ordinary size."""

import math
from collections.abc import Sequence

import numpy as np

from semiseg.images.geometry import bounding_box
from semiseg.images.objects import numbered_objects
from semiseg.records.training import Speck

ORDINARY = 0.5  # an object is of ordinary size from this share of the smallest in the training masks
_FEWEST_PATIENTS = 3
_REAL_SHARE = 0.1  # a true sliver of a larger object looks like a speck too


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


def find_specks(
    indices: np.ndarray, reference: np.ndarray, limits: Sequence[float], voxel_volume: float
) -> list[tuple[int, float, bool]]:
    """What `remove_specks` would drop: each object's class index and volume, and if the reference overlaps it."""
    dropped, found = remove_specks(indices, limits, voxel_volume) != indices, []
    for index in np.unique(indices[dropped]).tolist():
        box = bounding_box(mask := dropped & (indices == index))
        objects, sizes = numbered_objects(mask[box])
        real = set(np.unique(objects[reference[box] == index]).tolist())
        found += [(index, size * voxel_volume, number in real) for number, size in enumerate(sizes.tolist(), 1)]
    return found


def supported_limit(specks: Sequence[Speck]) -> float:
    """One class's limit: just above the largest false speck up to which several patients show that removal is right."""
    limit, patients, false, real = 0.0, set(), 0.0, 0.0
    for speck in sorted(specks, key=lambda speck: (speck.volume, not speck.is_real)):
        if speck.is_real:
            real += speck.volume
            continue
        false += speck.volume
        patients.add(speck.patient)
        if len(patients) >= _FEWEST_PATIENTS and real <= _REAL_SHARE * false:
            limit = math.nextafter(speck.volume, math.inf)
    return limit
