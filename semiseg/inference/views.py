"""Averaging mirrored views, only around what the first view found or nearly found.

That view covers everything at full resolution: at half resolution it found as little as 60% of a heart. Every mirror
image counts, even where two agree: leaving the others out cost up to 0.7 Dice on validation scans.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.ndimage import find_objects, label
from torch import Tensor
from torch.nn import functional

from semiseg.images.resampling import Box
from semiseg.networks.label_space import LabelSpace

_CANDIDATE = 0.3  # probability of foreground; from less, other views would hardly lift a voxel over a half
_MARGIN = 16  # the context around a candidate is a patch divided by this
_WHOLE = 1.35  # patches; the network learned on all of a scan this small, and relies on seeing its edges
_CELL = 4  # voxels; candidates in neighbouring cells share a box


@dataclass(frozen=True)
class Views:
    predict: Callable[[Tensor, Sequence[int]], Tensor]  # from an image, and the size to pad it to
    label_space: LabelSpace
    axes: list[int]  # that may be mirrored, counted from the last
    patch: list[int]
    multiple: list[int]

    def refine(self, probabilities: Tensor, image: Tensor) -> None:
        """Turn the first view's probabilities into the average, in place."""
        flips = [flip for count in range(len(self.axes)) for flip in itertools.combinations(self.axes, count + 1)]
        is_refined = torch.zeros_like(probabilities[0], dtype=torch.bool)
        padded = [patch if size <= patch else 1 for size, patch in zip(image.shape[1:], self.patch)]
        for box in self._boxes(probabilities) if flips else ():
            first, part = probabilities[:, *box], image[:, *box]
            total = sum((self.predict(part.flip(flip), padded).flip(flip) for flip in flips), first)
            probabilities[:, *box] = torch.where(is_refined[box], first, total / (len(flips) + 1))
            is_refined[box] = True

    def _boxes(self, probabilities: Tensor) -> list[Box]:
        """Around each group of candidate voxels, largest first, unless an earlier box holds it already."""
        foreground = probabilities.amax(0) if self.label_space.regions else 1 - probabilities[0]
        cell = [min(_CELL, size) for size in self.patch]
        cells = (functional.max_pool3d(foreground[None], cell, ceil_mode=True)[0] > _CANDIDATE).cpu().numpy()
        objects = find_objects(label(cells, np.ones((3, 3, 3)))[0])
        boxes: list[Box] = []
        for found in sorted(objects, key=lambda box: -math.prod(part.stop - part.start for part in box)):
            if cells[found].any():
                core = [slice(part.start * n, part.stop * n) for part, n in zip(found, cell)]
                boxes.append(box := self._with_context(core, foreground.shape))
                cells[tuple(slice(-(-part.start // n), part.stop // n) for part, n in zip(box, cell))] = False
        return boxes

    def _with_context(self, box: Sequence[slice], shape: Sequence[int]) -> Box:
        parts = []
        for part, size, patch, multiple in zip(box, shape, self.patch, self.multiple):
            wanted = max(patch // 2, part.stop - part.start + 2 * (patch // _MARGIN))
            wanted = size if size <= _WHOLE * patch else wanted
            length = min(size, math.ceil(wanted / multiple) * multiple)
            start = int(np.clip((part.start + part.stop - length) // 2, 0, size - length))
            parts.append(slice(start, start + length))
        return tuple(parts)
