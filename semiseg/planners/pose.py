"""Whether all scans lie the same way round. A network that need not learn other poses learns the true one sooner."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy.ndimage import maximum_filter
from torch.nn import functional

from semiseg.images.types import UNKNOWN

_CELLS = 8  # along each axis of a thumbnail
_FEWEST_SCANS = 12
_MARGINS = {2: 0.3, 3: 0.05}  # in correlation, by dimensions: a 2D network learns every pose at little cost


def fixed_axes(
    images: Iterable[np.ndarray], labeled: Iterable[tuple[np.ndarray, np.ndarray]], dimensions: int
) -> list[int]:
    """The axes of (z, y, x) along which nine in ten images are clearly more like the others than their mirror images
    are, and none is clearly less.

    The `labeled` images must show it without their objects too. Otherwise only the objects happen to lie in one place,
    and the network would learn that there can be none elsewhere.
    """
    small, margin = _thumbnails(images), _MARGINS[dimensions]
    if len(small) < _FEWEST_SCANS:
        return []
    bare = _thumbnails(_without_objects(*pair) for pair in labeled)
    others, everyone = _unit(small.sum(0) - small), _unit(small.sum(0, keepdims=True))

    def is_fixed(axis: int) -> bool:
        lead, bare_lead = (
            ((a - np.flip(a, axis + 1)) * b).sum((1, 2, 3)) for a, b in ((small, others), (bare, everyone))
        )
        return np.percentile(lead, 10) > margin and lead.min() > -2 * margin and np.median(bare_lead) > margin

    return list(filter(is_fixed, range(3)[-dimensions:]))


def _without_objects(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    objects = maximum_filter((labels > 0) & (labels < UNKNOWN), 3)
    return np.where(objects, 0 if objects.all() else image[~objects].mean(), image)


def _thumbnails(images: Iterable[np.ndarray]) -> np.ndarray:
    return _unit(np.stack([functional.adaptive_avg_pool3d(torch.from_numpy(each)[None], _CELLS)[0] for each in images]))


def _unit(images: np.ndarray) -> np.ndarray:
    centred = images - images.mean((1, 2, 3), keepdims=True)
    return centred / (np.sqrt(np.square(centred).sum((1, 2, 3), keepdims=True)) + 1e-8)
