"""Where voxels lie in the world. Arrays are (z, y, x); the world is DICOM's LPS, in mm."""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from semiseg.errors import SemisegError
from semiseg.images.units import MM_PER_UNIT, Spacing, Unit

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

    def __post_init__(self) -> None:
        if not np.isfinite(self.affine).all() or np.linalg.matrix_rank(self.affine[:3, :3]) < 3:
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
        grid = cls.from_xyz(shape, np.eye(3), np.zeros(3), "px").calibrated(spacing)
        return replace(grid, placed=False, exif_orientation=exif)

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def shown_spacing(self) -> np.ndarray:
        """The spacing in the grid's own unit."""
        return self.spacing / MM_PER_UNIT[self.unit]

    def calibrated(self, spacing: Spacing | None) -> "Grid":
        """With the user's spacing, if it has none of its own."""
        if spacing is None or self.unit != "px":
            return self
        return replace(self, affine=self.affine * [*(spacing.mm / self.spacing), 1], unit=spacing.unit)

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
        cosines = (_SAR @ (grid.affine[:3, :3] / grid.spacing)).round(4)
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


def regrid(labels: np.ndarray, source: Grid, target: Grid, strict: bool = True) -> np.ndarray:
    """Move a label array to another grid through world coordinates.

    If `strict`, the two must span the same box, or one must be a crop of the other. Anything else is more likely
    a lost header than a real offset.
    """
    mismatch = SemisegError(f"it has {source}, against {target}. Export the mask again on its image's grid.")
    if not (source.placed and target.placed):
        if source.shape != target.shape or source.exif_orientation != target.exif_orientation:
            raise mismatch
        return labels
    if _coincide(source, target):
        return labels

    from scipy.ndimage import affine_transform

    to_source, reach = np.linalg.solve(source.affine, target.affine), np.array([*target.shape, 1])
    moved = affine_transform(labels, to_source, output_shape=target.shape, order=0, mode="grid-constant")
    if strict:
        inside, covers = _within(source, target), _within(target, source)
        steps = to_source.round()
        same_lattice = (abs(to_source - steps) @ reach).max() < 0.25 and abs(steps[:3, :3]).sum() == 3
        is_crop = same_lattice and (inside or covers) and np.count_nonzero(moved) == np.count_nonzero(labels)
        if not (is_crop or (inside and covers)):
            raise mismatch
    return moved


def interpolate(voxels: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """Move (channel, z, y, x) intensities to another grid through world coordinates. Outside is their lowest value."""
    if not (source.placed and target.placed) or _coincide(source, target):
        return np.stack([regrid(channel, source, target) for channel in voxels])

    from scipy.ndimage import affine_transform

    covered = regrid(np.ones(source.shape, np.uint8), source, target, strict=False)
    if not covered.any():
        raise SemisegError(f"it has {source}, which lies outside {target}. Register the two, or leave one out.")
    to_source = np.linalg.solve(source.affine, target.affine)
    moved = np.empty((len(voxels), *target.shape), np.float32)
    for channel, output in zip(voxels, moved):
        affine_transform(channel, to_source, output=output, order=1, mode="nearest")
        output[covered == 0] = channel.min()
    return moved


def _coincide(one: Grid, other: Grid) -> bool:
    error = abs(np.linalg.solve(one.affine, other.affine) - np.eye(4)) @ [*other.shape, 1]
    return one.shape == other.shape and bool(error.max() < 0.25)


def _within(inner: Grid, outer: Grid) -> bool:
    corners = np.array([[*corner, 1] for corner in itertools.product(*((-0.5, n - 0.5) for n in inner.shape))])
    indices = np.linalg.solve(outer.affine, inner.affine @ corners.T)[:3].T
    return bool(((indices > -1.4) & (indices < np.array(outer.shape) + 0.4)).all())


def bounding_box(mask: np.ndarray) -> tuple[slice, ...]:
    """The smallest box around a boolean array's true voxels, or the whole array if it has none."""
    box: list[slice] = []
    for axis in range(mask.ndim):
        used = np.flatnonzero(mask[tuple(box)].any(tuple(other for other in range(mask.ndim) if other != axis)))
        box.append(slice(int(used[0]), int(used[-1]) + 1) if len(used) else slice(0, mask.shape[axis]))
    return tuple(box)
