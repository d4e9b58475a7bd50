"""What a mask measures: the size of each class, and the size, place and intensity of each object."""

import numpy as np

from semiseg.images.geometry import Grid, bounding_box
from semiseg.images.objects import numbered_objects
from semiseg.images.sizes import VoxelSize
from semiseg.images.types import Label, Scan
from semiseg.images.units import MM_PER_UNIT
from semiseg.records.comparison import Row


def class_sizes(indices: np.ndarray, labels: list[Label], grid: Grid, cells: np.ndarray | None) -> dict[str, float]:
    """And the number of `cells`, if the mask numbers them."""
    voxels = np.bincount(indices[indices > 0], minlength=len(labels) + 1)[1:].tolist()
    size = VoxelSize.of(grid.shape, grid.spacing.tolist(), grid.unit)
    sizes = {f"{label.title} {size.unit}": count * size.amount for label, count in zip(labels, voxels)}
    return sizes if cells is None else sizes | {"cells": len(np.unique(cells[cells > 0]))}


def object_rows(scan: Scan, indices: np.ndarray, labels: list[Label], cells: np.ndarray | None = None) -> list[Row]:
    """A row for each of the numbered `cells`, or else for each connected part of each class."""
    grid, box = scan.grid, bounding_box(indices > 0)
    if not indices[box].any():
        return []
    numbers = numbered_objects(indices[box])[0] if cells is None else cells[box]
    counts, sums, classes = _totals(numbers, indices[box], scan.voxels[:, *box])
    found = np.flatnonzero(counts[1:]) + 1
    found = found[np.argsort(classes[found], kind="stable")]
    means = sums[:, found] / counts[found]
    centres, intensities = means[:3].T + [part.start for part in box], means[3:].T
    places = (centres @ grid.affine[:3, :3].T + grid.affine[:3, 3]) / MM_PER_UNIT[grid.unit]
    size = VoxelSize.of(grid.shape, grid.spacing.tolist(), grid.unit)
    is_flat = grid.shape[0] == 1
    axes = "" if grid.unit == "px" else "xy" if is_flat and not grid.placed else "xyz"
    channels = [f" {number}" for number in range(1, len(scan.voxels) + 1)] if len(scan.voxels) > 1 else [""]
    return [
        {"object": rank if cells is None else number, "class": labels[classes[number] - 1].title}
        | {f"size {size.unit}": int(counts[number]) * size.amount}
        | {f"{axis} {grid.unit}": value for axis, value in zip(axes, place)}
        | dict(zip(("column", "row", "slice")[: 3 - is_flat], centre[::-1]))
        | {f"mean intensity{channel}": value for channel, value in zip(channels, intensity)}
        for rank, (number, place, centre, intensity) in enumerate(
            zip(found.tolist(), places.tolist(), centres.tolist(), intensities.tolist()), 1
        )
    ]


def _totals(numbers: np.ndarray, indices: np.ndarray, voxels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By object number: its voxels, its sums of z, y, x and each channel, and its class. Plane by plane, for memory."""
    length = int(numbers.max()) + 1
    counts, sums, classes = np.zeros(length, int), np.zeros((3 + len(voxels), length)), np.zeros(length, int)
    for z, plane in enumerate(numbers):
        inside = np.nonzero(plane)
        own = plane[inside]
        np.add.at(counts, own, 1)
        classes[own] = indices[z][inside]
        for total, values in zip(sums, (z, *inside, *(channel[z][inside] for channel in voxels))):
            np.add.at(total, own, np.asarray(values, float))
    return counts, sums, classes
