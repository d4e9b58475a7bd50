"""The connected objects of a mask."""

import cc3d
import numpy as np


def numbered_objects(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each voxel's object number, from 1, and the objects' sizes in voxels. Touching corners connect."""
    numbers = cc3d.connected_components(np.pad(mask, (0, 1)))  # cc3d fails on an array that is a single line
    return numbers[:-1, :-1, :-1], cc3d.statistics(numbers)["voxel_counts"][1:].astype(np.int64)
