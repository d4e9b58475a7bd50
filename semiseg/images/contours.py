"""The outlines of one slice of a mask, as closed polygons."""

import numpy as np
from skimage.measure import find_contours

from semiseg.images.geometry import bounding_box

_Point = tuple[float, float]


def outlines(plane: np.ndarray) -> list[np.ndarray]:
    """Around each region and each hole of a boolean (y, x) array: rows of (y, x), halfway between two pixels."""
    box = bounding_box(plane)
    corner = [part.start - 1 for part in box]
    return [_corners(contour[:-1]) + corner for contour in find_contours(np.pad(plane[box], 1), 0.5)]


def keyhole_contours(plane: np.ndarray) -> list[np.ndarray]:
    """The same outlines, as one polygon for each region.

    A hole is joined to the outline around it by a channel of no width, DICOM's "keyhole". A separate inner contour
    would be a hole to some programs, and filled by others.
    """
    box = bounding_box(plane)
    padded = np.pad(plane[box], 1)
    last_outside = np.maximum.accumulate(np.where(padded, 0, np.arange(len(padded))[:, None]))
    outers: list[list[_Point]] = []
    holes: dict[_Point, list[_Point]] = {}  # by the point of another contour that lies straight above
    for contour in find_contours(padded, 0.5):
        points = [(y, x) for y, x in contour[:-1].tolist()]
        top = points.index(min(points))
        row, column = int(points[top][0]), int(points[top][1])
        if padded[row, column]:
            holes[last_outside[row, column] + 0.5, column] = points[top:] + points[: top + 1]
        else:
            outers.append(points)
    corner = [part.start - 1 for part in box]
    return [_corners(np.array(_joined(outline, holes))) + corner for outline in outers]


def _joined(outline: list[_Point], holes: dict[_Point, list[_Point]]) -> list[_Point]:
    """Each hole is taken out of `holes` as the path goes down its channel, around it and back."""
    path, ahead = [], outline[::-1]
    while ahead:
        path.append(point := ahead.pop())
        if point in holes:
            ahead += [point, *holes.pop(point)[::-1]]
    return path


def _corners(points: np.ndarray) -> np.ndarray:
    """Without the points along a straight line."""
    steps = np.roll(points, -1, 0) - points
    return points[(steps != np.roll(steps, 1, 0)).any(1)]
