"""A run's data on the device, and the weak views that each step cuts from it."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from semiseg.devices import memory_bytes
from semiseg.networks.label_space import LabelSpace
from semiseg.perturbations.patches import Patches
from semiseg.perturbations.spatial import FAST_VIEW, PAPER_VIEW, Symmetries, draw_matrices
from semiseg.planners.recipe import POOL_SHARE
from semiseg.records.plans import Plans
from semiseg.sampling.anchors import draw_anchors
from semiseg.sampling.loading import TrainingData
from semiseg.sampling.pool import Pool

_MONITORED_BATCHES = 8


class Batches:
    """The host draws where to cut (`draw`); the device does the rest from `anchors`, which never moves."""

    def __init__(self, data: TrainingData, plans: Plans, unlabeled_draws: int, device: torch.device) -> None:
        settings = self.settings = plans.info.settings
        self.patch, self.sided_axes, self.symmetries = plans.patch, plans.info.sided_axes, Symmetries.of(plans)
        self.view = FAST_VIEW if settings.augmentation == "fast" else PAPER_VIEW
        self.membership = LabelSpace.of(plans.info).membership().to(device)
        self.sizes = settings.labeled_batch, settings.unlabeled_batch * unlabeled_draws
        self.anchors = torch.zeros(sum(self.sizes), 1 + 4 * len(self.patch), dtype=torch.int64, device=device)
        self.allowed = torch.ones(self.sizes[1], 1, *self.patch, device=device)  # where pseudo-labels may be foreground

        memory = settings.pool_mb * 2**20 or POOL_SHARE * memory_bytes(device)
        capacity = max(2, int(memory / (2 * data.labeled[0].shape[0] + 1)))
        pool = partial(Pool, device=device, features=plans.feature_channels)
        self.fixed_validation = self._fixed_patches(pool(data.validation, capacity)) if data.validation else None
        self.labeled = pool(data.labeled, capacity // 2)
        self.fixed_training = self._fixed_patches(self.labeled)
        room = max(capacity - len(self.labeled.images), capacity // 2)
        self.unlabeled = pool(data.unlabeled, room) if unlabeled_draws else None
        self.pools = [self.labeled, self.unlabeled] if self.unlabeled else [self.labeled]
        self.load_shard(0)

    def load_shard(self, number: int) -> None:
        for pool in self.pools:
            pool.load_shard(number)

    def draw(self, seed: int) -> Tensor:
        random, sides = np.random.default_rng(seed), dict.fromkeys(self.sided_axes, math.nan)
        foreground, shares = self.settings.foreground, (self.settings.mining, self.settings.look_alikes)
        rows = [
            draw_anchors(pool.candidates, count, self.patch, foreground, random, sides, hard_negatives)
            for pool, count, hard_negatives in zip(self.pools, self.sizes, shares)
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
        return draw_matrices(len(anchors), self.view, self.symmetries, anchors.device)

    def _fixed_patches(self, pool: Pool) -> Patches:
        """The same unturned patches after every epoch, for monitoring Dice."""
        pool.load_shard(0)
        count, device = _MONITORED_BATCHES * self.sizes[0], self.anchors.device
        rows = draw_anchors(pool.candidates, count, self.patch, 1.0, np.random.default_rng(0), {})
        anchors = torch.from_numpy(rows).to(device)
        unturned = torch.eye(len(self.patch), device=device).expand(count, -1, -1)
        return pool.cut_patches(anchors, unturned, self.patch, self.membership)
