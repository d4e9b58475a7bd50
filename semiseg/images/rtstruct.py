"""RTSTRUCT: regions as closed contours on parallel planes."""

from dataclasses import dataclass

import numpy as np
import pydicom
from skimage.measure import points_in_poly

from semiseg.errors import SemisegError
from semiseg.images.dicom_headers import referenced_series
from semiseg.images.geometry import Grid
from semiseg.images.planes import Canvas
from semiseg.images.types import Keep, Label, Segment, Segmentation

_SAME_PLANE = 0.05  # mm
_ON_EDGE = 1e-6  # pixels


@dataclass
class _Contour:
    points: np.ndarray  # rows of (y, x) on the canvas
    depth: float
    is_xor: bool

    @property
    def area(self) -> float:
        y, x = self.points.T
        return abs(y @ np.roll(x, 1) - x @ np.roll(y, 1)) / 2

    def surrounds(self, other: "_Contour") -> bool:
        """A contour that is repeated, or only overlaps, is no hole."""
        low, high = self.points.min(0) - 0.5, self.points.max(0) + 0.5
        if (other.points < low).any() or (other.points > high).any() or other.area > 0.97 * self.area:
            return False
        return bool(points_in_poly(other.points, self.points).mean() >= 0.95)


def read(structures: pydicom.Dataset, grid: Grid, keep: Keep) -> Segmentation:
    names = {roi.ROINumber: str(roi.get("ROIName", "")).strip() for roi in structures.StructureSetROISequence}
    drawn, series, outside = Segmentation([], grid), referenced_series(structures), []
    for roi in structures.get("ROIContourSequence", []):
        label = Label(int(roi.ReferencedROINumber), names.get(roi.ReferencedROINumber) or None)
        items = [item for item in roi.get("ContourSequence", []) if item.ContourGeometricType.startswith("CLOSED")]
        if items and not keep(label):
            drawn.left_out.append(label)
        elif items:
            voxels, beyond = _region(items, grid, series, label)
            drawn.segments.append(Segment(label, voxels))
            outside += [label.title] * beyond
    if drawn.segments and not any(len(segment.voxels) for segment in drawn.segments):
        raise SemisegError(f"its contours lie outside its image ({grid}). Export both again.")
    if outside:
        drawn.notes.append(f"contours of {', '.join(outside)} beyond the first or last slice are left out")
    return drawn


def _region(items: list[pydicom.Dataset], grid: Grid, series: list[str], label: Label) -> tuple[np.ndarray, bool]:
    """Its flat voxel indices, and whether it goes on beyond the grid."""
    outlines = [_points(item) for item in items]
    normals = np.array([np.cross(points - points[0], np.roll(points, 1, 0) - points[0]).sum(0) for points in outlines])
    if not (areas := np.linalg.norm(normals, axis=1)).any():
        return np.zeros(0, int), False
    canvas = Canvas.across(normals[areas.argmax()] / areas.max(), grid, series)
    contours = []
    for item, points in zip(items, map(canvas.indices, outlines)):
        if np.ptp(points[:, 0]) > max(1, 1 / canvas.grid.spacing[0]):
            raise SemisegError(
                f"the contours of {label.title} are not parallel. Export it again, on one set of slices."
            )
        contours.append(_Contour(points[:, 1:], points[:, 0].mean(), item.ContourGeometricType.endswith("XOR")))
    contours.sort(key=lambda contour: contour.depth)
    depths = np.array([contour.depth for contour in contours])
    starts = np.flatnonzero(np.diff(depths, prepend=-np.inf) * canvas.grid.spacing[0] > _SAME_PLANE)
    planes = [contours[start:stop] for start, stop in zip(starts, [*starts[1:], len(contours)])]
    voxels = canvas.paint(depths[starts], lambda plane: _plane(planes[plane], canvas.grid.shape[1:]))
    return voxels, bool(depths[0] < -0.5 or depths[-1] > canvas.grid.shape[0] - 0.5)


def _points(item: pydicom.Dataset) -> np.ndarray:
    """From the stored text, because pydicom would make an object of each of millions of numbers."""
    text = item.get_item("ContourData").value
    return np.array(text.strip(b"\0 ").split(b"\\") if isinstance(text, bytes) else text, float).reshape(-1, 3)


def _plane(contours: list[_Contour], shape: tuple[int, ...]) -> np.ndarray:
    """Contours add up, but one inside another is a hole, and one inside a hole is an island."""
    contours, levels = sorted(contours, key=lambda contour: -contour.area), [0] * len(contours)
    for index, contour in enumerate(contours):
        around = (level + 1 for other, level in zip(contours[:index], levels) if other.surrounds(contour))
        levels[index] = max(around, default=0)
    inside = np.zeros(shape, bool)
    for level, contour in sorted(zip(levels, contours), key=lambda pair: pair[0]):
        filled = _filled(contour.points, shape)
        inside[filled] = ~inside[filled] if contour.is_xor else level % 2 == 0
    return inside


def _filled(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The pixels whose centres lie in or on a polygon.

    It goes row by row. scikit-image's tests every pixel against every edge, which takes minutes for a body outline.
    """
    (y, x), (next_y, next_x) = points.T, np.roll(points, -1, 0).T
    changes = np.zeros((shape[0], shape[1] + 1), np.int16)
    for nudge in (-_ON_EDGE, _ON_EDGE):
        heights = np.arange(shape[0])[:, None] + nudge
        rows, edges = np.nonzero((y < heights) != (next_y < heights))
        along = ((rows - y[edges]) / (next_y - y)[edges]).clip(0, 1)
        crossings = x[edges] + along * (next_x - x)[edges]
        order = np.lexsort((crossings, rows))
        rows, (enter, leave) = rows[order][::2], crossings[order].reshape(-1, 2).T
        np.add.at(changes, (rows, np.ceil(enter - _ON_EDGE).clip(0, shape[1]).astype(int)), 1)
        np.add.at(changes, (rows, (np.floor(leave + _ON_EDGE) + 1).clip(0, shape[1]).astype(int)), -1)
    return changes.cumsum(1, dtype=np.int16)[:, :-1] > 0
