"""Noticing a class that vanishes, and keeping weights from before it did."""

from typing import Any

import numpy as np
from torch import Tensor, nn

_LEARNED_DICE = 0.5
_VANISHED, _FADING = 0.1, 0.5  # of the class's usual share of the pseudo-labels
_FORGOTTEN, _SLIPPING = 0.5, 0.85  # of its best Dice


class Watchdog:
    def __init__(self, classes: int) -> None:
        self.best_dice = np.zeros((2, classes))  # on training and on validation patches
        self.shares: list[list[float]] = [[] for _ in range(classes)]  # in healthy epochs, once the class is learned
        self.lost: list[int] = []
        self.healthy: dict[str, Any] | None = None

    def observe(self, record: dict[str, Any], network: nn.Module) -> None:
        """Judge one epoch's record."""
        unknown = [np.nan] * len(self.shares)
        dice = np.array([record["training Dice"], record.get("validation Dice", unknown)])
        # Where there is nothing to compare with, a ratio is NaN, and every comparison with it is false.
        of_best = dice / np.where(self.best_dice > _LEARNED_DICE, self.best_dice, np.nan)
        usual = [np.median(history) if any(history) else np.nan for history in self.shares]
        of_usual = np.array(record.get("share", unknown)) / np.where(np.greater(usual, 0), usual, np.nan)
        of_usual[of_best[1] > _SLIPPING] = np.nan  # the share also falls when false positives go, which does no harm
        self.lost = np.flatnonzero((of_best < _FORGOTTEN).any(0) | (of_usual < _VANISHED)).tolist()
        self.best_dice = np.fmax(self.best_dice, dice)
        # A collapse is gradual, so the weights to fall back on come from before any sign of it.
        if not ((of_best < _SLIPPING).any() or (of_usual < _FADING).any()):
            self.healthy = {"step": record["step"], "weights": snapshot(network)}
            for history, share, best in zip(self.shares, record.get("share", ()), self.best_dice[0]):
                history += [share] if best > _LEARNED_DICE else []

    def state(self) -> dict[str, Any]:
        return vars(self) | {"best_dice": self.best_dice.tolist()}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state, best_dice=np.array(state["best_dice"]))


def snapshot(network: nn.Module) -> dict[str, Tensor]:
    """Weights on the CPU. Layers that nnU-Net lists under several names are copied once."""
    weights = network.state_dict(keep_vars=True)
    copies = {tensor: tensor.detach().to("cpu", copy=True).contiguous() for tensor in set(weights.values())}
    return {name: copies[tensor] for name, tensor in weights.items()}
