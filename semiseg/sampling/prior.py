"""The foreground prior: where the anatomy is in unlabelled volumes, so that their patches hold something to learn.

A patch is too small to tell a heart from a look-alike elsewhere, and a teacher that mistakes one gets its mistake
pasted and learned. A whole volume can tell. If every labelled mask is one body of several classes, they show that no
class comes alone. The prior then boxes the bodies that have every class, and pseudo-labels outside the box are
background. Patches are cut at those hard negatives on purpose. A body's size is no evidence against it: a second
lesion may be smaller than any in the masks.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from semiseg.images.geometry import bounding_box
from semiseg.images.objects import numbered_objects
from semiseg.inference.cleanup import ORDINARY
from semiseg.records.checkpoint import PriorState
from semiseg.records.plans import ModelInfo
from semiseg.sampling.anchors import Findings, class_locations
from semiseg.sampling.pool import Pool

# Voxels predicted per voxel trained on. A forward pass is about a sixth of a training pass.
_FIRST_LOOK = 1.0
_SECOND_LOOK = 0.2
_EPOCHS_APART = 10  # on a GPU, the host's share of a look costs more than the network's
_PROPORTION = 0.2  # of its most plentiful class, each measured by its least volume in the masks
_MARGIN = 0.1  # of the box's longest side, so that a part that was missed can still be found


class ForegroundPrior:
    """Predicts a few volumes after each epoch, those seen longest ago first, at a fixed share of training's cost."""

    def __init__(self, pool: Pool, info: ModelInfo) -> None:
        self.pool = pool
        self.smallest = np.min(info.volumes, 0)  # 0 for a class that some cases lack
        self.confines = info.compact and info.settings.confine and np.count_nonzero(self.smallest) > 1
        self.credit = 0.0
        self.last_seen: dict[int, int] = {}  # by volume: the epoch

    def advance(self, epoch: int, trained_voxels: int, predict: Callable[[Tensor], np.ndarray]) -> None:
        """`predict` gives an image's class indices."""
        pool, findings, seen = self.pool, self.pool.findings, self.last_seen
        self.credit = min(self.credit, 0) + trained_voxels
        for index in sorted(pool.offsets, key=lambda index: seen.get(index, -1)):
            if self.credit <= 0 or epoch - seen.get(index, -_EPOCHS_APART) < _EPOCHS_APART:
                break
            self.credit -= pool.volumes[index].voxels / (_SECOND_LOOK if index in seen else _FIRST_LOOK)
            indices = predict(pool.image(index))
            findings.boxes.pop(index, None)
            if self.confines and indices.any():
                bodies = find_bodies(indices, self.smallest, pool.volumes[index].voxel_volume)
                findings.boxes[index] = _widened(bounding_box(bodies))
                self._remember_hard_negatives(index, indices > 0)
                indices[~bodies] = 0
            findings.locations[index], seen[index] = class_locations(indices), epoch
        pool.refresh()

    def _remember_hard_negatives(self, index: int, found: np.ndarray) -> None:
        """A sample of what was found outside the box. Half of the last one stays, lest it be forgotten again."""
        (first, last), known = self.pool.findings.boxes[index], self.pool.findings.hard_negatives
        found[tuple(slice(max(low, 0), high + 1) for low, high in zip(first, last))] = False
        voxels = np.flatnonzero(found)
        sample = np.random.default_rng(0).choice(voxels, math.isqrt(len(voxels)))  # small ones get a turn too
        places = np.stack(np.unravel_index(sample, found.shape), 1)
        known[index] = np.concatenate([known.get(index, places[:0])[::2], places])

    def state(self) -> PriorState:
        findings = self.pool.findings
        locations, hard_negatives = (
            {index: torch.from_numpy(places) for index, places in each.items()}
            for each in (findings.locations, findings.hard_negatives)
        )
        return PriorState(self.credit, self.last_seen, findings.boxes, locations, hard_negatives)

    def restore(self, state: PriorState) -> None:
        locations, hard_negatives = (
            {index: places.numpy() for index, places in each.items()}
            for each in (state.locations, state.hard_negatives)
        )
        self.credit, self.last_seen = state.credit, state.last_seen
        self.pool.findings = Findings(locations, state.boxes, hard_negatives)
        self.pool.refresh()


def find_bodies(indices: np.ndarray, smallest: np.ndarray, voxel_volume: float) -> np.ndarray:
    """The connected body that is most like a labelled one, and every other that has its classes in proportion."""
    found = indices > 0
    bodies, sizes = numbered_objects(found)
    volumes = np.zeros((len(sizes) + 1, len(smallest)))
    np.add.at(volumes, (bodies[found], indices[found] - 1), voxel_volume)
    amounts = volumes[:, smallest > 0] / smallest[smallest > 0]
    kept = (amounts.min(1) > _PROPORTION * amounts.max(1)) | (amounts.min(1) >= ORDINARY)
    kept[1 + np.sqrt(amounts[1:].clip(max=1)).sum(1).argmax()] = True
    return kept[bodies]


def _widened(box: tuple[slice, ...]) -> list[list[int]]:
    margin = round(_MARGIN * max(part.stop - part.start for part in box))
    return [[part.start - margin for part in box], [part.stop - 1 + margin for part in box]]
