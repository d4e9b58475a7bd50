"""Whether a file's voxels are those of a mask, whatever its name."""

import numpy as np

from semiseg.images.objects import patches
from semiseg.images.paint import painted
from semiseg.images.types import Scan

_FEW_VALUES = 12
_NEAR = 16  # grey levels from black or white, for a mask that was compressed or resized
_SAMPLED_ROWS = 16


def looks_like_mask(scan: Scan) -> bool:
    """Whether it is made of flat patches. It looks at one slice, and at a few rows of an ordinary image."""
    if scan.is_prediction:
        return True
    if scan.has_frames or scan.is_ct or len(scan.voxels) not in (1, 3):
        return False
    plane = _fullest_slice(scan.voxels)
    rows = plane[:, :: max(1, plane.shape[1] // _SAMPLED_ROWS)]
    is_extreme = (rows <= _NEAR) | (rows >= 255 - _NEAR)
    if (rows[..., 1:] != rows[..., :-1]).any(0).mean() > 0.5 and is_extreme.mean() < 0.8:
        return False
    if scan.alpha is not None or scan.palette is not None:
        plane = _fullest_slice(painted(scan))
    codes = np.tensordot(256.0 ** np.arange(len(plane)), plane, 1)
    values, ranks, counts = np.unique(codes, return_inverse=True, return_counts=True)
    if len(values) == 1:
        return not values[0]
    if len(values) <= _FEW_VALUES:
        return bool((ranks[:, 1:] == ranks[:, :-1]).mean() > 0.7)
    return _is_black_and_white(plane) or _has_plateaus(counts) or _is_patchwork(ranks, counts)


def _fullest_slice(voxels: np.ndarray) -> np.ndarray:
    """(channel, y, x). It is the slice with the most edges in a few of its rows."""
    if min(voxels.shape[1:]) == 1:
        return np.moveaxis(voxels, 1 + int(np.argmin(voxels.shape[1:])), 1)[:, 0]
    rows = voxels[:, :, :: max(1, voxels.shape[2] // _SAMPLED_ROWS)]
    return voxels[:, (rows[..., 1:] != rows[..., :-1]).sum((0, 2, 3)).argmax()]


def _is_black_and_white(plane: np.ndarray) -> bool:
    """Nearly all is one or the other, and much of it exactly so, which a noisy or overexposed image is not."""
    dark, bright = plane <= _NEAR, (plane >= 255 - _NEAR) & (plane <= 255)
    black, white, grey = (np.count_nonzero(part) for part in (dark, bright, ~dark & ~bright))
    return bool(grey < 0.7 * min(black, white) and ((plane == 0) | (plane == 255)).mean() > 0.7)


def _has_plateaus(counts: np.ndarray) -> bool:
    """On a wide and even ground, most pixels have a value that is far commoner than the values next to it."""
    ground, padded = counts.max(), np.pad(counts, 1)
    plateaus = counts[counts > 5 * np.maximum(padded[:-2], padded[2:])].sum()
    return bool(ground > 0.5 * counts.sum() and plateaus - ground > 0.5 * (counts.sum() - ground))


def _is_patchwork(ranks: np.ndarray, counts: np.ndarray) -> bool:
    """Many values on a plain ground, each in one or two patches of some size: cells, or an atlas."""
    ground = counts.argmax()
    drawn = ranks[:, 1:] != ground
    if counts[ground] < 0.1 * ranks.size or (drawn & (ranks[:, 1:] == ranks[:, :-1])).sum() < 0.5 * drawn.sum():
        return False
    _, sizes = patches(np.where(ranks == ground, 0, ranks + 1).astype(np.uint32)[None])
    return bool(len(sizes) < 3 * len(counts) and np.median(sizes) >= 6)
