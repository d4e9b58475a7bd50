"""Finding the anatomy in unlabelled volumes, so that their patches hold something to learn from and to paste.

A patch is too small to tell a heart from a look-alike elsewhere, and a teacher that mistakes one gets its mistake
pasted and learned. A whole volume can tell. So if every labelled mask is one body, a survey boxes the bodies that
it finds, and pseudo-labels outside the box are background. Patches are then cut at the look-alikes on purpose.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from semiseg.engine.pool import Pool
from semiseg.engine.spots import find_spots
from semiseg.images.geometry import bounding_box
from semiseg.images.objects import numbered_objects
from semiseg.inference.cleanup import ORDINARY, remove_specks
from semiseg.inference.windows import Windows

# Voxels predicted per voxel trained on. A forward pass is about a sixth of a training pass.
_FIRST_LOOK = 1.0
_SECOND_LOOK = 0.2
_EPOCHS_APART = 10  # on a GPU, the host's share of a look costs more than the network's
_MARGIN = 0.1  # of the box's longest side, so that a part that was missed can still be found


class Survey:
    """Predicts a few volumes after each epoch, those seen longest ago first, at a fixed share of training's cost."""

    def __init__(self, pool: Pool, plans: dict[str, Any]) -> None:
        own = plans["semiseg"]
        self.pool = pool
        self.smallest = np.min(own["volumes"], 0)  # 0 for a class that some cases lack
        self.confines = own["compact"] and own["settings"]["confine"] and self.smallest.any()
        self.credit = 0.0
        self.seen: dict[int, int] = {}  # the epoch of each volume's last look

    def advance(self, epoch: int, trained_voxels: int, windows: Callable[[], Windows]) -> None:
        pool = self.pool
        self.credit = min(self.credit, 0) + trained_voxels
        predictor = windows()
        for index in sorted(pool.offsets, key=lambda index: self.seen.get(index, -1)):
            if self.credit <= 0 or epoch - self.seen.get(index, -_EPOCHS_APART) < _EPOCHS_APART:
                break
            self.credit -= pool.volumes[index].voxels / (_SECOND_LOOK if index in self.seen else _FIRST_LOOK)
            indices = predictor.indices(pool.image(index))
            pool.boxes.pop(index, None)
            if self.confines and indices.any():
                bodies = find_bodies(indices, self.smallest, pool.volumes[index].voxel_volume)
                pool.boxes[index] = _widened(bounding_box(bodies))
                self._remember_look_alikes(index, indices > 0)
                indices[~bodies] = 0
            pool.add_spots({index: find_spots(indices)})
            self.seen[index] = epoch

    def _remember_look_alikes(self, index: int, found: np.ndarray) -> None:
        """A sample of what was found outside the box. Half of the last one stays, lest it be forgotten again."""
        first, last = self.pool.boxes[index]
        found[tuple(slice(max(low, 0), high + 1) for low, high in zip(first, last))] = False
        voxels = np.flatnonzero(found)
        sample = np.random.default_rng(0).choice(voxels, math.isqrt(len(voxels)))  # small ones get a turn too
        places = np.stack(np.unravel_index(sample, found.shape), 1)
        self.pool.look_alikes[index] = np.concatenate([self.pool.look_alikes.get(index, places[:0])[::2], places])

    def state(self) -> dict[str, Any]:
        spots = {index: torch.from_numpy(self.pool.spots[index]) for index in self.seen}
        look_alikes = {index: torch.from_numpy(places) for index, places in self.pool.look_alikes.items()}
        state = {"credit": self.credit, "seen": self.seen, "boxes": self.pool.boxes}
        return state | {"spots": spots, "look_alikes": look_alikes}

    def restore(self, state: dict[str, Any]) -> None:
        self.credit, self.seen, self.pool.boxes = state["credit"], state["seen"], state["boxes"]
        self.pool.look_alikes = {index: places.numpy() for index, places in state.get("look_alikes", {}).items()}
        self.pool.add_spots({index: spots.numpy() for index, spots in state["spots"].items()})


def find_bodies(indices: np.ndarray, smallest: np.ndarray, voxel_volume: float) -> np.ndarray:
    """The connected body that is most like a labelled one, and every other with an ordinary amount of each class."""
    indices = remove_specks(indices, (ORDINARY * smallest).tolist(), voxel_volume)
    found = indices > 0
    bodies, sizes = numbered_objects(found)
    volumes = np.zeros((len(sizes) + 1, len(smallest)))
    np.add.at(volumes, (bodies[found], indices[found] - 1), voxel_volume)
    amounts = volumes[:, smallest > 0] / smallest[smallest > 0]
    kept = (amounts >= ORDINARY).all(1)
    kept[1 + np.sqrt(amounts[1:].clip(max=1)).sum(1).argmax()] = True
    return kept[bodies]


def _widened(box: tuple[slice, ...]) -> list[list[int]]:
    margin = round(_MARGIN * max(part.stop - part.start for part in box))
    return [[part.start - margin for part in box], [part.stop - 1 + margin for part in box]]
