"""Where voxels lie in the world. Arrays are (z, y, x); the world is DICOM's LPS, in mm."""

import itertools
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from semiseg.errors import SemisegError
from semiseg.images.units import MM_PER_UNIT, Spacing, Unit

if TYPE_CHECKING:
    from semiseg.images.slices import Slices

MAX_VOXELS = 2**31
THICK_SLICE_RATIO = 2.0
_SAR = np.array([[0, 0, 1], [0, -1, 0], [-1, 0, 0]])  # the array axes of an image in RAS order


@dataclass(frozen=True, eq=False)
class Grid:
    shape: tuple[int, ...]
    affine: np.ndarray  # from (z, y, x, 1) to the world
    placed: bool = True  # pictures have no position in the world
    exif_orientation: int = 1
    unit: Unit = "mm"  # in which sizes are shown; "px" if the file gives none
    series: str | None = None  # the UID of a DICOM series
    viewed: "Grid | None" = None  # where viewers put the same voxels, if they know no better than the header
    acquired: "Slices | None" = None  # the slices from which it was resampled, if they were tilted or uneven
    oriented: bool = True  # its header says which way the patient lies

    def __post_init__(self) -> None:
        if not (np.isfinite(self.affine).all() and abs(np.linalg.det(self.affine)) > 1e-9 * self.spacing.prod()):
            raise ValueError("its header has no valid spacing or orientation")

    @classmethod
    def from_xyz(cls, shape: tuple[int, ...], steps: np.ndarray, origin: np.ndarray, unit: Unit = "mm") -> "Grid":
        """From a matrix whose columns are one step along x, y and z."""
        affine = np.eye(4)
        affine[:3, :3], affine[:3, 3] = steps[:, ::-1], origin
        return cls(tuple(shape), affine, unit=unit)

    @classmethod
    def unplaced(cls, shape: tuple[int, ...], spacing: Spacing | None = None, exif: int = 1) -> "Grid":
        """A picture or a stack of them, lying as 3D Slicer and ITK-SNAP would put it."""
        steps = np.diag(spacing.mm[::-1]) if spacing else np.eye(3)
        affine = np.eye(4)
        affine[:3, :3] = steps[:, ::-1]
        return cls(tuple(shape), affine, False, exif, spacing.unit if spacing else "px")

    @property
    def spacing(self) -> np.ndarray:
        return np.sqrt((self.affine[:3, :3] ** 2).sum(0))

    @property
    def is_clinical(self) -> bool:
        """Whether it is a volume from a scanner, and no picture or microscope's stack."""
        return self.placed and self.unit == "mm" and min(self.shape) > 1

    @property
    def has_sides(self) -> bool:
        """Whether its left and right are known."""
        return self.is_clinical and self.oriented

    @property
    def as_viewed(self) -> "Grid":
        return self.viewed or self

    @property
    def shown_spacing(self) -> np.ndarray:
        """The spacing in the grid's own unit."""
        return self.spacing / MM_PER_UNIT[self.unit]

    def calibrated(self, spacing: Spacing | None) -> "Grid":
        """With the user's spacing, if it has none of its own, or only what programs write when they know none."""
        is_default = (self.spacing == 1).all() and not self.affine[:3, 3].any()
        return self.with_spacing(spacing) if spacing and (self.unit == "px" or is_default) else self

    def with_spacing(self, spacing: Spacing) -> "Grid":
        affine = self.affine * [*(spacing.mm / self.spacing), 1]
        return replace(self, affine=affine, unit=spacing.unit, viewed=self.as_viewed if self.placed else None)

    def corners(self) -> np.ndarray:
        """The world positions of the eight corner voxels, as rows, with those of the first slice first."""
        indices = np.array([[*corner, 1] for corner in itertools.product(*((0, size - 1) for size in self.shape))])
        return indices @ self.affine[:3].T

    def __str__(self) -> str:
        size, spacing = ("x".join(f"{value:.5g}" for value in row[::-1]) for row in (self.shape, self.shown_spacing))
        if not self.placed:
            return f"{size} pixels" + (f" with EXIF orientation {self.exif_orientation}" * (self.exif_orientation != 1))
        axes = "".join(
            ("LPS" if step[(k := abs(step).argmax())] > 0 else "RAI")[k] for step in self.affine[:3, 2::-1].T
        )
        return f"{size} voxels of {spacing} {self.unit}, axes {axes}, origin {self.affine[:3, 3].round(2).tolist()}"


@dataclass(frozen=True)
class Orientation:
    """The transposition and flips that bring an array into a standard order, however its file stores it."""

    order: tuple[int, ...]
    flips: tuple[int, ...]  # stored axes

    @classmethod
    def anatomical(cls, grid: Grid) -> "Orientation":
        """Axes towards superior, anterior and right, as nearly as the grid allows."""
        return cls._of_steps(tuple(grid.affine[:3, :3].ravel().tolist()))

    @classmethod
    @lru_cache(64)  # a dataset has few orientations, and each is asked for many times
    def _of_steps(cls, flat_steps: tuple[float, ...]) -> "Orientation":
        steps = np.reshape(flat_steps, (3, 3))
        cosines = (_SAR @ (steps / np.linalg.norm(steps, axis=0))).round(4)
        axes = range(3)
        # Ties, at 45 degrees, are broken by world direction and never by storage order.
        directions = (cosines * np.sign(cosines[0] + cosines[1] / np.e + cosines[2] / np.pi)).T.tolist()
        order = max(
            itertools.permutations(axes),
            key=lambda order: (abs(cosines[axes, order]).sum().round(3), [directions[axis] for axis in order]),
        )
        return cls(order, tuple(axis for world, axis in enumerate(order) if cosines[world, axis] < 0))

    @classmethod
    def slices_first(cls, grid: Grid, usual_axis: int) -> "Orientation":
        """Anatomical order with the slice axis first: the scan's own if it has one, or else the dataset's."""
        anatomical, own = cls.anatomical(grid), slice_axis(grid)
        first = anatomical.order[usual_axis if own is None else own]
        return cls((first, *(axis for axis in anatomical.order if axis != first)), anatomical.flips)

    def half_turned(self) -> "Orientation":
        """With rows and columns reversed: an axial slice as radiologists see it, and a picture as it is stored."""
        return Orientation(self.order, tuple({*self.flips} ^ {*self.order[1:]}))

    def apply(self, array: np.ndarray) -> np.ndarray:
        flipped = np.flip(array, tuple(axis - 3 for axis in self.flips))
        return np.moveaxis(flipped, [axis - 3 for axis in self.order], (-3, -2, -1))

    def undo(self, array: np.ndarray) -> np.ndarray:
        moved = np.moveaxis(array, (-3, -2, -1), [axis - 3 for axis in self.order])
        return np.flip(moved, tuple(axis - 3 for axis in self.flips))

    def spacing(self, grid: Grid) -> list[float]:
        return [float(f"{grid.spacing[axis]:.5g}") for axis in self.order]  # headers keep only float32


def slice_axis(grid: Grid) -> int | None:
    """The anatomical axis along which a scan is a stack of slices, or None if it is nearly isotropic."""
    anatomical = Orientation.anatomical(grid)
    shape, spacing = [grid.shape[axis] for axis in anatomical.order], anatomical.spacing(grid)
    if 1 in shape:
        return shape.index(1)
    return int(np.argmax(spacing)) if max(spacing) >= THICK_SLICE_RATIO * sorted(spacing)[1] else None


def refuse_oversized(shape: tuple[int, ...]) -> None:
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        size = "x".join(map(str, shape))
        raise SemisegError(f"its header claims {size} voxels, above the limit of 2^31. Crop or downsample it.")


def rim(array: np.ndarray) -> np.ndarray:
    """The values on the edge of a picture, or on the faces of a volume."""
    axes = [axis for axis, size in enumerate(array.shape) if size > 1] or [0]
    return np.concatenate([np.moveaxis(array, axis, 0)[end].ravel() for axis in axes for end in (0, -1)])


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """The smallest box around a boolean array's true voxels, or the whole array if it has none."""
    # acvl-utils' imports torch, and SciPy's find_objects is many times slower on a large volume.
    box: list[slice] = []
    for axis in range(mask.ndim):
        used = np.flatnonzero(mask[tuple(box)].any(tuple(other for other in range(mask.ndim) if other != axis)))
        box.append(slice(int(used[0]), int(used[-1]) + 1) if len(used) else slice(0, mask.shape[axis]))
    return tuple(box)
