"""Noticing a class that vanishes, and keeping weights from before it did."""

from typing import Any

import numpy as np
from torch import Tensor, nn

_LEARNED_DICE = 0.5
_VANISHED = 0.1  # of the class's usual share of the pseudo-labels
_FORGOTTEN = 0.5  # of its best Dice on the training patches
_FADING = 0.5


class Watchdog:
    def __init__(self, classes: int) -> None:
        self.best_dice = np.zeros(classes)
        self.shares: list[list[float]] = [[] for _ in range(classes)]  # in healthy epochs, once the class is learned
        self.lost: list[int] = []
        self.healthy: dict[str, Any] | None = None

    def observe(self, step: int, dice: np.ndarray, shares: list[float] | None, network: nn.Module) -> None:
        """`dice` is on fixed labelled training patches, and `shares` are the classes' shares of the pseudo-labels."""
        dice = np.nan_to_num(dice)
        learned = self.best_dice > _LEARNED_DICE
        usual = np.array([np.median(history) if history else 0 for history in self.shares])
        relative = (
            np.ones(len(dice)) if shares is None else np.divide(shares, usual, np.ones(len(dice)), where=usual > 0)
        )
        self.lost = np.flatnonzero(learned & ((dice < _FORGOTTEN * self.best_dice) | (relative < _VANISHED))).tolist()
        self.best_dice = np.maximum(self.best_dice, dice)
        # A collapse is gradual, so the weights to fall back on come from before any sign of it.
        if (relative > _FADING).all() and (dice > 0.9 * self.best_dice)[learned].all():
            self.healthy = {"step": step, "weights": snapshot(network)}
            for index in np.flatnonzero(self.best_dice > _LEARNED_DICE) if shares else ():
                self.shares[index].append(shares[index])  # type: ignore[index]

    def state(self) -> dict[str, Any]:
        return vars(self) | {"best_dice": self.best_dice.tolist()}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state, best_dice=np.array(state["best_dice"]))


def snapshot(network: nn.Module) -> dict[str, Tensor]:
    """Weights on the CPU. Layers that nnU-Net lists under several names are copied once."""
    weights = network.state_dict(keep_vars=True)
    copies = {tensor: tensor.detach().to("cpu", copy=True).contiguous() for tensor in set(weights.values())}
    return {name: copies[tensor] for name, tensor in weights.items()}
