"""Whether all scans lie the same way round. A network that need not learn other poses learns the true one sooner."""

from collections.abc import Iterable

import numpy as np
import torch
from torch.nn import functional

_CELLS = 8  # along each axis of a thumbnail
_FEWEST_SCANS = 12
_MARGINS = {2: 0.3, 3: 0.05}  # in correlation, by dimensions: a 2D network learns every pose at little cost


def fixed_axes(images: Iterable[np.ndarray], dimensions: int) -> list[int]:
    """The axes of (z, y, x) along which nine in ten images are clearly more like the others than their mirror images
    are, and none is clearly less.
    """
    small = np.stack([functional.adaptive_avg_pool3d(torch.from_numpy(each)[None], _CELLS)[0] for each in images])
    if len(small) < _FEWEST_SCANS:
        return []
    small, margin = _unit(small), _MARGINS[dimensions]
    others = _unit(small.sum(0) - small)
    leads = {axis: ((small - np.flip(small, axis + 1)) * others).sum((1, 2, 3)) for axis in range(3)[-dimensions:]}
    return [axis for axis, lead in leads.items() if np.percentile(lead, 10) > margin and lead.min() > -2 * margin]


def _unit(images: np.ndarray) -> np.ndarray:
    centred = images - images.mean((1, 2, 3), keepdims=True)
    return centred / (np.sqrt(np.square(centred).sum((1, 2, 3), keepdims=True)) + 1e-8)
