"""Finding the foreground in unlabelled volumes, so that their patches hold something to learn from and to paste."""

from collections.abc import Callable
from typing import Any

import torch

from semiseg.engine.pool import Pool
from semiseg.engine.spots import find_spots
from semiseg.inference.windows import Windows

# Voxels predicted per voxel trained on. A forward pass is about a quarter of a training pass.
_FIRST_LOOK = 1.0
_SECOND_LOOK = 0.1


class Survey:
    """Predicts a few volumes after each epoch, those seen longest ago first, at a fixed share of training's cost."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.credit = 0.0
        self.seen: dict[int, int] = {}  # the epoch of each volume's last look

    def advance(self, epoch: int, trained_voxels: int, windows: Callable[[], Windows]) -> None:
        pool = self.pool
        waiting = sorted(pool.offsets, key=lambda index: (self.seen.get(index, -1), hash((index, 1))))
        self.credit = min(self.credit, 0) + trained_voxels
        predictor = windows()
        for index in waiting:
            if self.credit <= 0:
                break
            self.credit -= pool.volumes[index].voxels / (_SECOND_LOOK if index in self.seen else _FIRST_LOOK)
            indices = torch.cat([predictor.heads.indices(slab) for slab in predictor.slabs(pool.image(index))])
            pool.spots[index], self.seen[index] = find_spots(indices.cpu().numpy()), epoch

    def state(self) -> dict[str, Any]:
        spots = {index: torch.from_numpy(self.pool.spots[index]) for index in self.seen}
        return {"credit": self.credit, "seen": self.seen, "spots": spots}

    def restore(self, state: dict[str, Any]) -> None:
        self.credit, self.seen = state["credit"], state["seen"]
        self.pool.spots |= {index: spots.numpy() for index, spots in state["spots"].items()}
