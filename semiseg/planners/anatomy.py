"""What a run's own labels say about the anatomy: its size, its objects, and which classes differ only by side."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import binary_dilation, find_objects

from semiseg.images.geometry import bounding_box
from semiseg.images.objects import numbered_objects
from semiseg.images.types import UNKNOWN

_SPECK_VOXELS = 8
_COARSE_SIZE = 48


@dataclass
class Anatomy:
    extent: list[float]  # of all foreground in a typical case, in mm along each axis
    thickness: float  # of the thinnest class, in mm
    sided_axes: list[int]
    smallest_object: list[float]  # per class, in mm³
    single_objects: bool  # no class ever has two objects
    compact: bool  # in every case, all foreground is one body
    volumes: list[list[float]]  # per case and class, in mm³


def study(cases: Iterable[tuple[np.ndarray, Sequence[float]]], classes: int) -> Anatomy:
    """`cases` are (z, y, x) class indices with their spacing."""
    extents, volumes, thickness, sides = [], [], defaultdict(list), defaultdict(list)
    objects: dict[int, list[float]] = defaultdict(list)
    single_objects = compact = True
    for indices, spacing in cases:
        indices = np.where(indices == UNKNOWN, 0, indices)
        indices = np.pad(indices[bounding_box(indices > 0)], 1)
        volumes.append([0.0] * classes)
        boxes = {index: box for index, box in enumerate(find_objects(indices), 1) if box}
        if boxes:
            extents.append((np.array(indices.shape) - 2) * spacing)
        compact &= bool(boxes) and len(_object_sizes(indices > 0)) == 1
        for index, box in boxes.items():
            mask = np.pad(indices[box] == index, 1)
            sizes = _object_sizes(mask)
            objects[index] += list(sizes * np.prod(spacing))
            single_objects &= len(sizes) == 1
            volumes[-1][index - 1] = float(mask.sum() * np.prod(spacing))
            outline = sum(np.count_nonzero(np.diff(mask, axis=axis)) / spacing[axis] for axis in (1, 2))
            thickness[index].append(3 * mask.sum() / outline)
        for pair in itertools.combinations(boxes, 2):
            if 0.4 < volumes[-1][pair[0] - 1] / volumes[-1][pair[1] - 1] < 2.5:
                sides[pair].append(_mirror_side(indices, pair, boxes, spacing))
    # Two classes differ by side if they mirror each other, the same way round, in at least half of the cases.
    sided = {side[0] for found in sides.values() for side in found if side and 2 * found.count(side) >= len(extents)}
    return Anatomy(
        extent=np.median(extents, 0).tolist(),
        thickness=float(min(np.median(values) for values in thickness.values())),
        sided_axes=sorted(sided),
        smallest_object=[float(min(objects[index + 1], default=0)) for index in range(classes)],
        single_objects=bool(single_objects),
        compact=compact,
        volumes=volumes,
    )


def _object_sizes(mask: np.ndarray) -> np.ndarray:
    """In voxels, without the slips of a brush."""
    sizes = numbered_objects(mask)[1]
    return sizes[sizes >= min(_SPECK_VOXELS, sizes.max())]


def _mirror_side(
    indices: np.ndarray, pair: tuple[int, int], boxes: dict[int, tuple[slice, ...]], spacing: Sequence[float]
) -> tuple[int, bool] | None:
    """The axis along which one class is the other's mirror image, in shape and surroundings; and the side."""
    longest = np.max([[part.stop - part.start for part in boxes[index]] for index in pair], 0)
    strides = np.maximum(1, longest // _COARSE_SIZE)
    points, centres, surroundings = [], [], []
    for index in pair:
        around = [slice(max(part.start - n, 0), part.stop + n, n) for part, n in zip(boxes[index], strides)]
        crop = indices[tuple(around)]
        mask = crop == index
        if not mask.any():
            return None
        voxels = np.argwhere(mask)
        points.append(voxels - voxels.mean(0))
        centres.append((voxels.mean(0) * strides + [part.start for part in around]) * spacing)
        rim = crop[binary_dilation(mask, np.ones((1, 3, 3), bool)) & ~mask]
        surroundings.append(np.bincount(rim, minlength=UNKNOWN) / max(len(rim), 1))
    axis = int(abs(centres[0] - centres[1]).argmax())
    contact = max(surroundings[0][pair[1]], surroundings[1][pair[0]])
    differences = np.delete(abs(surroundings[0] - surroundings[1]), [0, *pair])
    points[0][:, axis] *= -1
    first, second = ({*map(tuple, (cloud - cloud[0] + cloud[0].round()).round())} for cloud in points)
    overlap = 2 * len(first & second) / (len(first) + len(second))
    # Parts of one organ touch and are often roughly alike, so they have to match closely.
    is_twin = differences.sum() < 0.4 and overlap > (0.75 if contact > 0.02 else 0.45)
    return (axis, bool(centres[0][axis] < centres[1][axis])) if is_twin else None
