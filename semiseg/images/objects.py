"""The connected objects of a mask."""

import cc3d
import numpy as np


def numbered_objects(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's object number, from 1, and the objects' sizes in voxels. Touching corners connect."""
    numbers = cc3d.connected_components(np.pad(mask, (0, 1)))  # cc3d fails on an array that is a single line
    return numbers[:-1, :-1, :-1], cc3d.statistics(numbers, no_slice_conversion=True)["voxel_counts"][1:].astype(
        np.int64
    )


def patches(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and size of each connected patch of one value, other than 0."""
    numbers, sizes = numbered_objects(values)
    found = np.zeros(len(sizes) + 1, values.dtype)
    found[numbers] = values
    return found[1:], sizes


def are_single_objects(values: np.ndarray) -> bool:
    """Whether nearly every value marks one object of some size, give or take a crumb."""
    found, sizes = patches(values)
    distinct, owner = np.unique(found, return_inverse=True)
    largest = np.zeros(len(distinct))
    np.maximum.at(largest, owner, sizes)
    return bool(np.mean((largest >= 0.8 * np.bincount(owner, sizes)) & (largest >= 4)) >= 0.75)
