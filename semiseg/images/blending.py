"""Telling a mask's classes from the values that anti-aliasing or JPEG compression put between them."""

import math
from dataclasses import dataclass

import numpy as np

from semiseg.errors import SemisegError
from semiseg.images.geometry import Grid
from semiseg.images.types import MAX_CLASSES, refuse_many_classes

_BLENDABLE_GAP = 5  # classes closer in value than this are numbered, not painted, and are never snapped
_MANY_SHADES = 8
_JPEG_RIPPLE, _JPEG_ERROR = 16, 48


@dataclass
class Palette:
    pixels: np.ndarray  # (channel, z, y, x)
    codes: np.ndarray  # (z, y, x): one number per colour
    values: np.ndarray  # the distinct codes, sorted
    points: np.ndarray  # (value, channel)
    counts: np.ndarray

    def count_where(self, condition: np.ndarray) -> np.ndarray:
        return np.bincount(np.searchsorted(self.values, self.codes[condition]), minlength=len(self.values))


def real_values(palette: Palette, grid: Grid, lossy: bool) -> np.ndarray:
    """Which of the palette's values are classes."""
    values, points, counts = palette.values, palette.points, palette.counts
    everything = np.ones(len(values), bool)
    is_numbered = grid.placed and np.ptp(points) == len(values) - 1 < MAX_CLASSES
    if len(values) <= 2 or np.ptp(points) < 2 * _BLENDABLE_GAP or is_numbered:
        return everything
    if palette.pixels.dtype != np.uint8:  # only 8-bit pictures blend into so many values
        refuse_many_classes(len(values) - 2)

    from scipy.ndimage import maximum_filter, minimum_filter

    pixels = palette.pixels
    low, high = (extreme(pixels, size=(1, 3, 3, 3)) for extreme in (minimum_filter, maximum_filter))
    flat = (high - low <= lossy * _JPEG_RIPPLE).all(0)
    solid = palette.count_where(flat)
    if lossy:
        return _jpeg_classes(points, solid)
    thin = (solid == 0) & (counts < 0.2 * np.count_nonzero(~flat))  # a thin real class lines much more of the edge
    thin[[0, -1]] = False
    between = thin & (palette.count_where(((low < pixels) & (pixels < high)).any(0)) >= 0.5 * counts)
    # Where blending is plain to see, the faint peaks of thin lines are blends too.
    blended = thin if between.sum() >= _MANY_SHADES else between
    if counts[blended].sum() > max(0.6 * counts[values != 0].sum(), 0.1 * math.prod(grid.shape)):
        raise SemisegError(f"it has {len(values)} shades and few flat areas. Check that it is a mask and not an image.")
    refuse_many_classes(int(np.count_nonzero(~blended)) - 1)
    gaps = abs(points[~blended][:, None] - points[~blended]).max(-1)
    return everything if ((gaps > 0) & (gaps < _BLENDABLE_GAP)).any() else ~blended


def _jpeg_classes(points: np.ndarray, solid: np.ndarray) -> np.ndarray:
    """The commonest values of flat areas, each standing for all that compression could have made of it."""
    real = np.zeros(len(points), bool)
    for index in np.argsort(-solid, kind="stable")[: min(np.count_nonzero(solid), 1000)]:
        real[index] = (abs(points[real] - points[index]).max(1) > _JPEG_ERROR).all()
    if not real.any() or abs(points[:, None] - points[real]).max(-1).min(1).max() >= 128:
        raise SemisegError("JPEG compression has blurred its classes. Save the mask as PNG.")
    return real
