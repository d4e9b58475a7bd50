"""Numbering the cells of a predicted mask.

The network leaves a seam between cells that touch, or at least doubts the voxels there. What is left of a join shows
as a waist, and a watershed cuts there.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter
from skimage.morphology import local_maxima, reconstruction
from skimage.segmentation import watershed

from semiseg.images.objects import numbered_objects
from semiseg.images.seams import fine_axes, with_seams_closed

# The first of each wins a tie, which is common on scans that the network has learned.
_DOUBTS = (10, 50, 255)  # in 255ths: a voxel with more may be a seam
_WAISTS = (0.85, 0.95, 0.6, 0.0)  # how narrow a waist is cut, as a share of the width of the smaller cell
_THINNEST = 0.3  # of the thickest cell in a clump; a thinner core is a ragged edge
_SAME_CELL = 0.5  # intersection over union
_TRIED_VOXELS = 2**18  # of each example


@dataclass(frozen=True)
class Example:
    """A prediction, with the user's own cells."""

    mask: np.ndarray
    doubt: np.ndarray
    spacing: Sequence[float]
    cells: np.ndarray


def number_cells(
    mask: np.ndarray, doubt: np.ndarray, spacing: Sequence[float], most_doubt: int, waist: float
) -> np.ndarray:
    """Each voxel's cell, from 1, for a boolean array."""
    clumps, sizes = numbered_objects(mask)
    usual = np.bincount(clumps[mask], doubt[mask], len(sizes) + 1) / np.append(1, sizes)
    sure = mask & (doubt <= np.maximum(usual, most_doubt).astype(np.uint8)[clumps])  # a faint clump keeps a core too
    if sure.all() or not sure.any():
        return clumps
    depth = distance_transform_edt(sure, spacing).astype(np.float32)
    depth = gaussian_filter(depth, 0.7 * fine_axes(mask.shape, spacing)) * sure  # or the grid makes peaks
    cores = numbered_objects(local_maxima(reconstruction(waist * depth, depth)) & sure if waist else sure)[0]
    thickest, thickness = _largest(depth, clumps), _largest(depth, cores)
    is_core = (cores > 0) & (thickness[cores] >= _THINNEST * thickest[clumps])
    cores = numbered_objects(is_core)[0]
    return with_seams_closed(watershed(-depth, cores, connectivity=3, mask=mask), spacing)


def _largest(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """By object number."""
    largest, inside = np.zeros(int(numbers.max()) + 1, values.dtype), numbers > 0
    np.maximum.at(largest, numbers[inside], values[inside])
    return largest


def best_cut(examples: Iterable[Example]) -> tuple[int, float]:
    """The doubt and the waist that find most of the user's own cells."""
    cuts = list(itertools.product(_DOUBTS, _WAISTS))
    scores = np.zeros(len(cuts))
    for each in examples:
        box = _part_with_cells(each.cells)
        found = (number_cells(each.mask[box], each.doubt[box], each.spacing, *cut) for cut in cuts)
        scores += [matched_share(numbers, each.cells[box]) for numbers in found]
    return cuts[scores.argmax()]


def _part_with_cells(cells: np.ndarray) -> tuple[slice, ...]:
    """Of a large scan, so that trying every cut takes seconds."""
    sides, drawn = np.array(cells.shape), np.flatnonzero(cells)
    while sides.prod() > _TRIED_VOXELS:
        sides[sides.argmax()] = 0.8 * sides.max()
    centre = np.unravel_index(drawn[len(drawn) // 2] if len(drawn) else 0, cells.shape)
    starts = np.clip(centre - sides // 2, 0, cells.shape - sides)
    return tuple(map(slice, starts, starts + sides))


def matched_share(found: np.ndarray, true: np.ndarray) -> float:
    """The share of the cells on both sides that have a counterpart on the other: the F1 score of their detection."""
    sizes = [np.bincount(numbers.ravel()) for numbers in (found, true)]
    both = (found > 0) & (true > 0)
    pairs, shared = np.unique(found[both].astype(np.int64) * len(sizes[1]) + true[both], return_counts=True)
    unions = sizes[0][pairs // len(sizes[1])] + sizes[1][pairs % len(sizes[1])] - shared
    cells = sum(np.count_nonzero(each[1:]) for each in sizes)
    return float(2 * np.count_nonzero(shared > _SAME_CELL * unions) / cells) if cells else 1.0
