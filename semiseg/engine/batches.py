"""A run's data on the device, and the weak views that each step cuts from it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiseg.devices import memory_bytes
from semiseg.engine import distributed
from semiseg.engine.pool import Pool, Volume
from semiseg.engine.spots import draw_anchors
from semiseg.inference.model_files import freedom_of, heads_of
from semiseg.perturbations.patches import Patches
from semiseg.perturbations.spatial import FAST_VIEW, PAPER_VIEW, draw_matrices

_MONITORED_BATCHES = 8


@dataclass
class TrainingData:
    labeled: list[Volume]
    unlabeled: list[Volume]
    validation: list[Volume]


class Batches:
    """The host draws where to cut (`draw`); the device does the rest from `anchors`, which never moves."""

    def __init__(self, data: TrainingData, plans: dict[str, Any], unlabeled_draws: int, device: torch.device) -> None:
        own, (plan,) = plans["semiseg"], plans["configurations"].values()
        settings = own["settings"]
        self.patch, self.foreground = tuple(plan["patch_size"]), settings["foreground"]
        self.look_alikes: float = settings["look_alikes"]
        self.sided_axes: list[int] = own["sided_axes"]
        self.freedom = freedom_of(plans)
        self.view = FAST_VIEW if settings["augmentation"] == "fast" else PAPER_VIEW
        self.membership = heads_of(plans).membership().to(device)
        self.sizes = settings["labeled_batch"], settings["unlabeled_batch"] * unlabeled_draws
        self.anchors = torch.zeros(sum(self.sizes), 1 + 4 * len(self.patch), dtype=torch.int64, device=device)
        self.allowed = torch.ones(self.sizes[1], 1, *self.patch, device=device)  # where pseudo-labels may be foreground

        memory = settings["pool_mb"] * 2**20 or memory_bytes(device) / 4 / (
            distributed.world_size() if device.type == "cpu" else 1
        )
        capacity = max(2, int(memory / (2 * data.labeled[0].shape[0] + 1)))
        self.monitored: dict[str, Patches] = {}
        if data.validation:
            self.monitored["validation"] = self._fixed_patches(Pool(data.validation, capacity, device))
        self.labeled = Pool(data.labeled, capacity // 2, device)
        self.monitored["training"] = self._fixed_patches(self.labeled)
        room = max(capacity - len(self.labeled.images), capacity // 2)
        self.unlabeled = Pool(data.unlabeled, room, device) if unlabeled_draws else None
        self.pools = [self.labeled, self.unlabeled] if self.unlabeled else [self.labeled]
        self.begin_shift(0)

    def begin_shift(self, number: int) -> None:
        for pool in self.pools:
            pool.begin_shift(number)

    def draw(self, seed: int) -> Tensor:
        random, sides = np.random.default_rng(seed), dict.fromkeys(self.sided_axes, math.nan)
        rows = [
            draw_anchors(pool, count, self.patch, self.foreground, random, sides, self.look_alikes)
            for pool, count in zip(self.pools, self.sizes)
        ]
        return torch.from_numpy(np.concatenate(rows))

    def cut_labeled(self) -> Patches:
        anchors = self.anchors[: self.sizes[0]]
        return self.labeled.cut_patches(anchors, self._matrices(anchors), self.patch, self.membership)

    def cut_unlabeled(self) -> Tensor | None:
        if self.unlabeled is None:
            return None
        anchors = self.anchors[self.sizes[0] :]
        images, self.allowed = self.unlabeled.cut_images(anchors, self._matrices(anchors), self.patch)
        return images

    def is_finite(self) -> bool:
        return all(pool.images.isfinite().all() for pool in self.pools)

    def _matrices(self, anchors: Tensor) -> Tensor:
        return draw_matrices(len(anchors), self.view, self.freedom, anchors.device)

    def _fixed_patches(self, pool: Pool) -> Patches:
        """The same unturned patches after every epoch, for following Dice."""
        pool.begin_shift(0)
        count, device = _MONITORED_BATCHES * self.sizes[0], self.anchors.device
        anchors = torch.from_numpy(draw_anchors(pool, count, self.patch, 1.0, np.random.default_rng(0), {})).to(device)
        unturned = torch.eye(len(self.patch), device=device).expand(count, -1, -1)
        return pool.cut_patches(anchors, unturned, self.patch, self.membership)
