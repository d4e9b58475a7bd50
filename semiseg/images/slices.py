"""Parallel slices that form no grid, because the gantry was tilted or their distance changes.

No common mask format holds such a stack, so it is resampled to a grid. Masks go there and back.
"""

from dataclasses import dataclass

import numpy as np

from semiseg.images.geometry import Grid, Orientation


@dataclass(frozen=True, eq=False)
class Slices:
    stacked: Grid  # as if they were evenly spaced from the first to the last
    starts: np.ndarray  # (slice, 3): each one's first pixel, in (z, y, x) indices of the grid

    def straighten(self, voxels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Interpolate (slice, y, x) intensities onto the grid. The padding has their lowest value."""
        result, lowest = np.empty(shape, np.float32), float(voxels.min())
        places = np.interp(range(shape[0]), self.starts[:, 0], range(len(voxels))).round(3)
        for plane, place in zip(result, places):
            index, fraction = int(place), place % 1
            plane[:] = _shifted(voxels[index].astype(np.float32), self.starts[index, 1:], shape[1:], 1, lowest)
            if fraction:
                above = _shifted(voxels[index + 1].astype(np.float32), self.starts[index + 1, 1:], shape[1:], 1, lowest)
                plane += fraction * (above - plane)
        return result

    def straighten_labels(self, labels: np.ndarray, source: Grid, target: Grid) -> np.ndarray | None:
        """Labels on the grid, if they were drawn on the slices themselves.

        Viewers stack those without regard to tilt or distance, so only the first or the last slice is in its place.
        """
        labels = Orientation.anatomical(self.stacked).undo(Orientation.anatomical(source).apply(labels))
        distances = np.linalg.norm(self.stacked.corners()[:, None] - source.corners(), axis=-1).min(1)
        if labels.shape != self.stacked.shape or min(distances[:4].max(), distances[4:].max()) > target.spacing.min():
            return None
        nearest = abs(np.arange(target.shape[0])[:, None] - self.starts[:, 0]).argmin(1)
        return np.stack([_shifted(labels[index], self.starts[index, 1:], target.shape[1:]) for index in nearest])

    def restore_labels(self, labels: np.ndarray) -> np.ndarray:
        """Labels on the slices, from labels on the grid."""
        return np.stack([_shifted(labels[round(z)], -np.array(yx), self.stacked.shape[1:]) for z, *yx in self.starts])


def _shifted(plane: np.ndarray, by: np.ndarray, shape: tuple[int, ...], order: int = 0, fill: float = 0) -> np.ndarray:
    from scipy.ndimage import affine_transform

    offset = -by if order else -by.round()
    return affine_transform(plane, [1, 1], offset, shape, order=order, mode="grid-constant", cval=fill)
