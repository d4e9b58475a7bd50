"""Moving voxels from one grid to another through world coordinates."""

import itertools

import numpy as np

from semiseg.errors import SemisegError
from semiseg.images.geometry import Grid


def regrid(labels: np.ndarray, source: Grid, target: Grid, strict: bool = True) -> np.ndarray:
    """Move a label array to another grid through world coordinates.

    If `strict`, the two must span the same box, or one must be a crop of the other. Anything else is more likely
    a lost header than a real offset.
    """
    if not (source.placed and target.placed):
        if source.shape != target.shape or source.exif_orientation != target.exif_orientation:
            raise _mismatch(source, target)
        return labels
    if _coincide(source, target):
        return labels
    if target.viewed and _misfit(source.as_viewed, target.viewed) <= _misfit(source, target) + 1e-6:
        return regrid(labels, source.as_viewed, target.viewed, strict)
    if source.viewed and _misfit(source.viewed, target) < _misfit(source, target):
        return regrid(labels, source.viewed, target, strict)
    if target.acquired and (straightened := target.acquired.straighten_labels(labels, source, target)) is not None:
        return straightened

    from scipy.ndimage import affine_transform

    to_source, reach = np.linalg.solve(source.affine, target.affine), np.array([*target.shape, 1])
    moved = affine_transform(labels, to_source, output_shape=target.shape, order=0, mode="grid-constant")
    if strict:
        inside, covers = _within(source, target), _within(target, source)
        steps = to_source.round()
        same_lattice = (abs(to_source - steps) @ reach).max() < 0.25 and abs(steps[:3, :3]).sum() == 3
        is_crop = same_lattice and (inside or covers) and np.count_nonzero(moved) == np.count_nonzero(labels)
        # Each program that straightens a series pads it in its own way.
        is_straightened = target.acquired is not None and _share_centres(source, target)
        if not (is_crop or (inside and covers) or is_straightened):
            raise _mismatch(source, target)
    return moved


def _mismatch(source: Grid, target: Grid) -> SemisegError:
    return SemisegError(f"it has {source}, against {target}. Export the mask again on its image's grid.")


def _misfit(one: Grid, other: Grid) -> float:
    """How far apart their voxel sizes are, as a logarithm."""
    return float(abs(np.log(one.spacing.prod() / other.spacing.prod())))


def _share_centres(one: Grid, other: Grid) -> bool:
    """Whether they are centred within two slices of each other."""
    return bool(np.linalg.norm(one.corners().mean(0) - other.corners().mean(0)) < 2 * other.spacing.max())


def interpolate(voxels: np.ndarray, source: Grid, target: Grid) -> np.ndarray:
    """Move (channel, z, y, x) intensities to another grid through world coordinates. Outside is their lowest value."""
    if not (source.placed and target.placed) or _coincide(source, target):
        return np.stack([regrid(channel, source, target) for channel in voxels])

    from scipy.ndimage import affine_transform

    to_source = np.linalg.solve(source.affine, target.affine)
    covered = affine_transform(
        np.ones(source.shape, np.uint8), to_source, 0, target.shape, order=0, mode="grid-constant"
    )
    if not covered.any():
        raise SemisegError(f"it has {source}, which lies outside {target}. Register the two, or leave one out.")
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
