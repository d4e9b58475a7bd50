"""Predicting whole volumes during training, to learn where their patches should be cut."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from semiseg.records.checkpoint import SurveyState
from semiseg.sampling.anchors import Findings
from semiseg.sampling.pool import Pool

# Voxels predicted per voxel trained on. A forward pass is about a sixth of a training pass.
_FIRST_LOOK = 1.0
_SECOND_LOOK = 0.2
_EPOCHS_APART = 10  # on a GPU, the host's share of a look costs more than the network's


class Survey(ABC):
    """Predicts a few volumes after each epoch, those seen longest ago first, at a fixed share of training's cost."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.credit = 0.0
        self.last_seen: dict[int, int] = {}  # by volume: the epoch

    @abstractmethod
    def study(self, index: int, indices: np.ndarray) -> None:
        """Add to the pool's findings what this prediction of a volume shows."""

    def advance(self, epoch: int, trained_voxels: int, predict: Callable[[Tensor], np.ndarray]) -> None:
        """`predict` gives an image's class indices."""
        pool, seen = self.pool, self.last_seen
        self.credit = min(self.credit, 0) + trained_voxels
        for index in sorted(pool.offsets, key=lambda index: seen.get(index, -1)):
            if self.credit <= 0 or epoch - seen.get(index, -_EPOCHS_APART) < _EPOCHS_APART:
                break
            self.credit -= pool.volumes[index].voxels / (_SECOND_LOOK if index in seen else _FIRST_LOOK)
            self.study(index, predict(pool.image(index)))
            seen[index] = epoch
        pool.refresh()

    def add_hard_negatives(self, index: int, false: np.ndarray) -> None:
        """A sample of these voxels. Half of the last one stays, lest it be forgotten again."""
        known, voxels = self.pool.findings.hard_negatives, np.flatnonzero(false)
        sample = np.random.default_rng(0).choice(voxels, math.isqrt(len(voxels)))  # small ones get a turn too
        places = np.stack(np.unravel_index(sample, false.shape), 1)
        known[index] = np.concatenate([known.get(index, places[:0])[::2], places])

    def state(self) -> SurveyState:
        findings = self.pool.findings
        locations, hard_negatives = (
            {index: torch.from_numpy(places) for index, places in each.items()}
            for each in (findings.locations, findings.hard_negatives)
        )
        return SurveyState(self.credit, self.last_seen, findings.boxes, locations, hard_negatives)

    def restore(self, state: SurveyState) -> None:
        locations, hard_negatives = (
            {index: places.numpy() for index, places in each.items()}
            for each in (state.locations, state.hard_negatives)
        )
        self.credit, self.last_seen = state.credit, state.last_seen
        self.pool.findings = Findings(locations, state.boxes, hard_negatives)
        self.pool.refresh()
