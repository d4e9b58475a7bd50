"""Telling a mask's classes from the values that blurring or JPEG compression put between and around them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from semiseg.errors import SemisegError
from semiseg.images.geometry import Grid
from semiseg.images.objects import patches
from semiseg.images.types import MAX_CLASSES, refuse_many_classes

_BLENDABLE_GAP = 5  # classes closer in value than this are numbered, not painted, and are never snapped
_MANY_SHADES = 8
_JPEG_RIPPLE, _JPEG_ERROR = 16, 48
_SPECKLE = 4  # pixels in a patch of ripple, on average
_BLUR_REACH = 6  # pixels from a blurred line to the background


@dataclass
class Classes:
    points: np.ndarray  # (class, channel), with the background
    nearest: np.ndarray  # the class of each shade
    snapped: int = 0  # pixels

    def purified(self) -> "Classes":
        """With black, white and pure colours restored, so that they are the same in every file."""
        points = np.select([self.points <= _JPEG_RIPPLE, self.points >= 255 - _JPEG_RIPPLE], [0, 255], self.points)
        return replace(self, points=points)


@dataclass
class Shades:
    """The distinct values or colours of a mask, sorted."""

    pixels: np.ndarray  # (channel, z, y, x)
    ranks: np.ndarray  # (z, y, x): the shade of each pixel
    points: np.ndarray  # (shade, channel)
    counts: np.ndarray

    def count_where(self, condition: np.ndarray | np.bool_) -> np.ndarray:
        return np.bincount(self.ranks[condition], minlength=len(self.points))

    def distances(self, points: np.ndarray) -> np.ndarray:
        """From each shade to the nearest of `points`, in the channel that differs most."""
        return np.min([abs(self.points - point).max(1) for point in points], 0)

    def all_real(self) -> Classes:
        return Classes(self.points, np.arange(len(self.points)))

    def snapped_to(self, real: np.ndarray) -> Classes:
        nearest = np.argmin([abs(self.points - point).sum(1) for point in self.points[real]], 0)
        return Classes(self.points[real], nearest, int(self.counts[~real].sum()))


def real_values(shades: Shades, grid: Grid, lossy: bool) -> Classes:
    """Which shades are classes. `lossy` says that the file is a JPEG."""
    points, pixels = shades.points, shades.pixels
    is_numbered = np.ptp(points) < 2 * _BLENDABLE_GAP or (
        grid.placed and np.ptp(points) == len(points) - 1 < MAX_CLASSES
    )
    if len(points) <= 2 or (is_numbered and not lossy):
        return shades.all_real()
    if pixels.dtype != np.uint8:  # only 8-bit pictures blend into so many values
        refuse_many_classes(len(points) - 2)

    from scipy.ndimage import maximum_filter, minimum_filter

    low, high = (extreme(pixels, size=(1, 3, 3, 3)) for extreme in (minimum_filter, maximum_filter))
    if lossy or _has_ripple(shades):
        return _jpeg_classes(shades, high - low)
    return _unblended(shades, low, high, math.prod(grid.shape))


def _has_ripple(shades: Shades) -> bool:
    """Whether it was once a JPEG: specks of slightly different values lie both on the ground and on the drawing."""
    ground = shades.points[shades.counts.argmax()]
    offsets = shades.distances(ground[None])
    specks = (offsets > 0) & (offsets < _BLENDABLE_GAP)
    if offsets.max() <= _JPEG_ERROR or not specks.any() or np.count_nonzero(offsets > _JPEG_ERROR) < 2:
        return False
    _, sizes = patches(specks[shades.ranks] * (shades.ranks + 1))
    on_ground = shades.counts[(offsets > 0) & (offsets <= _JPEG_RIPPLE)].sum()
    # A blurred edge has faint specks too, but they lie at the foot of a slope.
    has_slope = ((offsets > _JPEG_RIPPLE) & (offsets < offsets.max() - _JPEG_RIPPLE)).any()
    return bool(sizes.mean() < _SPECKLE and (not has_slope or _bumps(offsets[shades.ranks]) > max(on_ground / 8, 8)))


def _bumps(offsets: np.ndarray) -> int:
    """How many pixels differ a little from the ground, and more than their neighbours along the row."""
    middle = offsets[..., 1:-1]
    return int(np.count_nonzero((middle > offsets[..., :-2]) & (middle > offsets[..., 2:]) & (middle <= _JPEG_RIPPLE)))


def _peaks(points: np.ndarray, weights: np.ndarray, radius: int) -> np.ndarray:
    """The shades that have no weightier peak within `radius`."""
    peaks = np.zeros(len(points), bool)
    for index in np.argsort(-weights, kind="stable")[: min(np.count_nonzero(weights), 1000)]:
        peaks[index] = (abs(points[peaks] - points[index]).max(1) > radius).all()
    return peaks


def _jpeg_classes(shades: Shades, contrast: np.ndarray) -> Classes:
    """The commonest values of flat areas, each standing for all that compression could have made of it."""
    points, solid = shades.points, shades.count_where(contrast.max(0) <= _JPEG_RIPPLE)
    real = _peaks(points, solid, _JPEG_ERROR)
    if points.shape[1] == 1 and real.sum() == 1 and np.ptp(points) > 255 - _JPEG_ERROR:  # thin lines are never flat
        real[0 if points[real][0] > 127 else -1] = True
    if real.sum() < 2 or shades.distances(points[real]).max() >= 128:
        raise SemisegError("JPEG compression has blurred its classes. Export the mask again, as PNG.")
    if solid[shades.distances(points[real]) > _JPEG_RIPPLE].sum() > 0.1 * solid.sum():
        raise SemisegError("it has smooth gradients. Check that it is a mask and not an image.")
    _refuse_lost_class(shades, real, contrast)
    return shades.snapped_to(real).purified()


def _unblended(shades: Shades, low: np.ndarray, high: np.ndarray, size: int) -> Classes:
    """`low` and `high` are the extremes around each pixel, and `size` counts the pixels of the whole mask."""
    pixels, points, counts = shades.pixels, shades.points, shades.counts
    flat = (high - low).max(0) == 0
    solid = shades.count_where(flat)
    on_slope = shades.count_where(((low < pixels) & (pixels < high)).any(0)) >= 0.5 * counts
    rare = counts < 0.2 * np.count_nonzero(~flat)  # a thin real class lines much more of the edge
    slopes = (solid == 0) & on_slope
    slopes[[0, -1]] = False
    blended, has_no_areas = slopes & rare, (solid < 0.02 * counts)[1:].all()
    if is_blurred := blended.sum() >= _MANY_SHADES or (has_no_areas and slopes.sum() > 1):
        # Where blending is plain to see, the faint peaks of thin lines are blends too.
        is_crisp = (shades.count_where(~low.any(0)) >= 0.5 * counts) & (points.max(1) > _JPEG_ERROR)
        blended = (solid < 0.02 * counts) & (rare | ~is_crisp)
        blended[[0, -1]] = False
    if counts[blended].sum() > max(0.6 * counts[points.any(1)].sum(), 0.1 * size) and not _are_lines(shades):
        raise SemisegError(f"it has {len(points)} shades and few flat areas. Check that it is a mask and not an image.")
    refuse_many_classes(int(np.count_nonzero(~blended)) - 1)
    real = ~blended
    gaps = abs(points[real][:, None] - points[real]).max(-1)
    if ((gaps > 0) & (gaps < _BLENDABLE_GAP)).any():
        # Each shade of a blur is scattered along the edges. A numbered class is in one place, or in two.
        if not (is_blurred and np.median(np.bincount(patches(shades.ranks)[0])[1:]) > 2):
            return shades.all_real()
        real = _peaks(points, real * (solid + 1), _JPEG_RIPPLE)
    _refuse_lost_class(shades, real, high - low)
    classes = shades.snapped_to(real)
    if is_blurred and classes.points.shape == (2, 1):
        is_plateau = solid[real][-1] >= 0.02 * counts[real][-1]
        classes.points[-1] = classes.points[-1] if is_plateau else 255  # a line's peak differs from file to file
        return classes.purified() if np.ptp(classes.points) > 128 else classes
    return classes


def _refuse_lost_class(shades: Shades, real: np.ndarray, contrast: np.ndarray) -> None:
    """A class too thin to stay flat leaves a colour that the others cannot mix, or a terrace between them."""
    points = shades.points
    terraces = shades.count_where(contrast.max(0) <= _JPEG_ERROR)[shades.distances(points[real]) > _JPEG_ERROR]
    has_terrace = real.sum() > 2 and terraces.sum() > 0.02 * (shades.counts.sum() - shades.counts.max())
    if has_terrace or (points > points[real].max(0) + 2 * _JPEG_ERROR).any():
        raise SemisegError("blurring or compression has washed out one of its classes. Export the mask again, as PNG.")


def _are_lines(shades: Shades) -> bool:
    """Whether most of it lies near a pure black or white ground, as blurred vessels do and a textured area does not."""
    from scipy.ndimage import maximum_filter

    ground = shades.pixels.max(0) == 0 if shades.counts[0] > shades.counts[-1] else shades.pixels.min(0) == 255
    return bool(ground.mean() > 0.1 and maximum_filter(ground, 2 * _BLUR_REACH + 1)[~ground].mean() > 0.7)
