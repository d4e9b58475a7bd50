"""Placing what was drawn on parallel planes, as contours or as frames of a SEG, on any grid."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from semiseg.images.dicom_stacks import lone_gaps
from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.regridding import regrid

_ON_SLICE = 0.3  # slices
_THICKEST = 10.5  # mm; planes further apart do not belong together


@dataclass(frozen=True)
class Canvas:
    """A grid whose slices are parallel to the planes: if possible, the target with its axes in another order."""

    grid: Grid
    target: Grid
    axis: int | None  # of the target, across the planes
    is_own: bool | None  # whether the target is the series that was drawn on, if that is known

    @classmethod
    def across(cls, normal: np.ndarray, target: Grid, series: list[str]) -> "Canvas":
        """`series` are the UIDs of what was drawn on."""
        is_own = target.series in series if target.series and series else None
        climbs = abs(normal @ target.affine[:3, :3])
        axis = int((climbs / target.spacing).argmax())
        order = [axis, *(other for other in range(3) if other != axis)]
        shape = tuple(target.shape[other] for other in order)
        if climbs[order[1:]] @ shape[1:] < 2 * _ON_SLICE * climbs[axis]:
            return cls(Grid(shape, target.affine[:, [*order, 3]]), target, axis, is_own)
        down = np.cross(normal, target.affine[:3, order[2]])
        down /= np.linalg.norm(down)
        steps = np.stack([np.cross(down, normal), down, normal], 1) * target.spacing.min()
        corners = np.linalg.solve(steps, target.corners().T)
        shape = tuple(int(size) + 2 for size in np.ptp(corners, axis=1)[::-1])
        refuse_oversized(shape)
        return cls(Grid.from_xyz(shape, steps, steps @ corners.min(1)), target, None, False)

    def indices(self, points: np.ndarray) -> np.ndarray:
        """(z, y, x) on the canvas, from rows of world positions."""
        to_index = np.linalg.inv(self.grid.affine)
        return points @ to_index[:3, :3].T + to_index[:3, 3]

    def paint(self, depths: np.ndarray, draw: Callable[[int], np.ndarray], thickness: float = 0) -> np.ndarray:
        """Flat indices on the target. `draw` gives the plane at one of the sorted `depths` as a boolean (y, x) array.

        Each plane stands for a slab of `thickness` mm, or else one that reaches halfway to the planes beside it.
        """
        inside = np.zeros(self.grid.shape, bool)
        for plane, slices in enumerate(self._slices(depths, thickness)):
            if slices := [index for index in slices if 0 <= index < len(inside)]:
                inside[slices] |= draw(plane)
        if self.axis is None:
            plain = replace(self.target, viewed=None, acquired=None)
            return np.flatnonzero(regrid(inside.view(np.uint8), self.grid, plain, strict=False))
        return np.flatnonzero(np.moveaxis(inside, 0, self.axis))

    def _slices(self, depths: np.ndarray, thickness: float) -> list[list[int]]:
        """The slices that each plane fills."""
        nearest = [[round(depth)] for depth in depths]
        if self.is_own is not False and self.axis == 0 and self.target.acquired:
            acquired = self.target.acquired.starts[:, 0]
            owners = abs(np.arange(self.grid.shape[0])[:, None] - acquired).argmin(1)
            found = [np.flatnonzero(owners == abs(acquired - depth).argmin()).tolist() for depth in depths]
            return [own if -1 < depth < len(owners) else [] for own, depth in zip(found, depths)]
        if self.is_own is not False and abs(depths - depths.round()).max() <= _ON_SLICE:
            return nearest  # so a mask on every other slice stays one
        gaps = np.diff(depths)
        joined = ~lone_gaps(gaps) & (gaps * self.grid.spacing[0] <= _THICKEST)
        usual = thickness / self.grid.spacing[0] or (np.median(gaps[joined]) if joined.any() else 1)
        reach = (
            np.concatenate(
                [[usual], np.where(joined & (gaps < 1.5 * usual if thickness else True), gaps, usual), [usual]]
            )
            / 2
        )
        starts, stops = (np.ceil((depths + side).round(3)).astype(int) for side in (-reach[:-1], reach[1:]))
        slabs = [list(range(start, stop)) for start, stop in zip(starts, stops)]
        return slabs if any(slabs) else nearest  # a small lesion may lie between two thick slices
