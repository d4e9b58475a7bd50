"""Averaging mirrored views, only where they can change a mask, and in a large box only while they disagree.

The first view covers everything at full resolution. A coarser search for the foreground would be faster, but misses
small parts: at half resolution it found as little as 60% of a heart.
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
_AGREEMENT = 0.85  # Dice of a view and its opposite, from which the other views add little
_CHEAP = 2  # patches; a smaller box gets every view, which costs little and added 0.7 Dice on chest X-rays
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
        flips = [flip for count in range(len(self.axes), 0, -1) for flip in itertools.combinations(self.axes, count)]
        is_refined = torch.zeros_like(probabilities[0], dtype=torch.bool)
        padded = [patch if size <= patch else 1 for size, patch in zip(image.shape[1:], self.patch)]
        for box in self._boxes(probabilities) if flips else ():
            total, part, count = probabilities[:, *box].clone(), image[:, *box], 1
            is_costly = total[0].numel() > _CHEAP * math.prod(self.patch)
            for flip in flips:  # the first is the opposite, which has least in common with the first view
                view = self.predict(part.flip(flip), padded).flip(flip)
                is_settled = count == 1 and is_costly and self._agreement(total, view) >= _AGREEMENT
                total += view
                count += 1
                if is_settled:
                    break
            probabilities[:, *box] = torch.where(is_refined[box], probabilities[:, *box], total / count)
            is_refined[box] = True

    def _agreement(self, first: Tensor, second: Tensor) -> float:
        """The Dice of the class that two views agree on least. One that both lack counts as agreed."""
        heads, masks = self.label_space.classes + 1, [self.label_space.indices(each) for each in (first, second)]
        counts = (masks[0].long() * heads + masks[1]).flatten().bincount(minlength=heads**2).view(heads, heads)
        return float(((2 * counts.diagonal() + 1) / (counts.sum(0) + counts.sum(1) + 1)).min())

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
