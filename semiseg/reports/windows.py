"""Which intensities are shown as black and as white."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import find_objects, maximum_filter

from semiseg.images.geometry import Grid

_SAMPLE = 200_000  # voxels
_AROUND = 3  # voxels; a structure shows only against what is beside it
_STORED_OFFSET = 1024  # in a CT that was saved without its rescaling


@dataclass(frozen=True)
class Window:
    level: float
    width: float

    def share_of(self, values: np.ndarray) -> float:
        return float(np.mean(abs(values - self.level) <= self.width / 2))

    def as_bytes(self, values: np.ndarray) -> np.ndarray:
        return (255 * ((values.astype(np.float32) - self.level) / self.width + 0.5).clip(0, 1)).round().astype(np.uint8)


BRAIN, SOFT_TISSUE, LUNG, BONE = Window(40, 80), Window(40, 400), Window(-600, 1500), Window(400, 1800)
EIGHT_BITS = Window(127.5, 255)


def suitable(voxels: np.ndarray, indices: np.ndarray, grid: Grid, is_ct: bool) -> tuple[Window, bool]:
    """For one channel or three colours, and whether it is a CT's window."""
    if (grid.is_clinical or is_ct) and (window := ct_window(voxels[0], indices, is_ct)):
        return window, True
    return EIGHT_BITS if len(voxels) == 3 and voxels.dtype == np.uint8 else full_range(voxels), False


def full_range(image: np.ndarray) -> Window:
    """All but the outliers."""
    sample = _sample(image)
    low, high = np.percentile(sample, (0.5, 99.5))
    low, high = (low, high) if high > low else (float(image.min()), float(image.max()))
    return Window((low + high) / 2, high - low or 1)


def ct_window(image: np.ndarray, indices: np.ndarray, is_ct: bool) -> Window | None:
    """The usual window that suits the classes, or None for a volume that is no CT."""
    if not (is_ct or _has_offset(image)):
        return None
    offset, votes = _STORED_OFFSET * _has_offset(image), Counter[Window]()
    for index, box in enumerate(find_objects(indices), 1):
        if box:
            box = tuple(slice(max(part.start - _AROUND, 0), part.stop + _AROUND) for part in box)
            inside = indices[box] == index
            near = maximum_filter(inside, (1, 2 * _AROUND + 1, 2 * _AROUND + 1))
            votes[_narrowest(*(image[box][part].astype(np.float32) - offset for part in (inside, near)))] += 1
    # Bone and air still show in the window for soft tissue, and organs do not show in theirs.
    chosen = max(votes, key=lambda window: (window == SOFT_TISSUE, votes[window]), default=SOFT_TISSUE)
    return Window(chosen.level + offset, chosen.width)


def _narrowest(inside: np.ndarray, near: np.ndarray) -> Window:
    """From the Hounsfield units of a structure, and of that with what is beside it."""
    if BRAIN.share_of(near) > 0.95:
        return BRAIN
    if SOFT_TISSUE.share_of(inside) > 0.75:
        return SOFT_TISSUE
    return max((BONE, LUNG), key=lambda window: window.share_of(inside))


def _has_offset(image: np.ndarray) -> bool:
    """Air is near 0, most of the body lies in the narrow range of fat and muscle, and some of it is bone."""
    sample = _sample(image)
    body = sample[sample > _STORED_OFFSET / 2] - _STORED_OFFSET
    if not len(body) or np.mean(sample < -100) > 0.01:
        return False
    return bool(Window(0, 300).share_of(body) > 0.6 and body.max() > 300)


def _sample(image: np.ndarray) -> np.ndarray:
    step = max(1, round((image.size / _SAMPLE) ** 0.5))
    return image[..., ::step, ::step].astype(np.float32).ravel()
