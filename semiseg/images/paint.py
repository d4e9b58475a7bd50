"""What a picture's palette and transparency mean when it is a mask."""

import numpy as np

from semiseg.images.geometry import rim
from semiseg.images.types import Scan

_WHITE = 255


def painted(scan: Scan, zero_is_background: bool = True) -> np.ndarray:
    """A mask's (channel, z, y, x) values, with black wherever nothing is drawn."""
    voxels = scan.voxels
    if len(voxels) == 3 and not scan.has_frames and scan.channels == 3 and voxels.dtype != np.uint8:
        voxels = (voxels // 256 if voxels.max() > _WHITE else voxels).round().astype(np.uint8)  # colours have 8 bits
    if scan.alpha is not None and scan.alpha.min() < scan.alpha.max():
        return _visible(voxels, scan.alpha)
    if scan.alpha is not None and not scan.alpha.any() and not np.ptp(voxels, axis=(1, 2, 3)).any():
        return np.zeros_like(voxels)
    if scan.palette is not None and zero_is_background:
        return _indexed(voxels, scan.palette.indices, scan.palette.colours)
    return voxels


def _visible(voxels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    from scipy.ndimage import maximum_filter

    visible = alpha > maximum_filter(alpha, (1, 5, 5)) // 2  # without the faint half of a soft edge
    black, white = ((voxels == value).all(0) & visible for value in (0, _WHITE))
    if (black == visible).all() or (white == visible).all():
        return alpha[None]
    shown = voxels * visible
    if not white.any() and not rim(visible).any():  # on a transparent ground, black is ink
        shown[:, black] = _WHITE
    return shown


def _indexed(voxels: np.ndarray, indices: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """Index 0 is background in any colour, unless the palette was sorted by a program that knows no classes."""
    used = palette[np.flatnonzero(np.bincount(indices.ravel()))]
    if len(np.unique(used, axis=0)) < len(used):  # colours that do not tell the classes apart
        return indices[None]
    has_black, has_ink = not used.any(1).all(), palette[1:].any()
    is_on_white = (palette[0] != _WHITE).any() and (palette[rim(indices)] == _WHITE).all(1).mean() > 0.5
    return voxels if has_black or is_on_white or not has_ink else voxels * (indices != 0)
