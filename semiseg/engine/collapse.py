"""Noticing a class that vanishes, and keeping weights from before it did."""

from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from semiseg.records.checkpoint import CollapseState
from semiseg.records.history import Epoch

_LEARNED_DICE = 0.5
_VANISHED, _FADING = 0.1, 0.5  # of the class's usual share of the pseudo-labels
_FORGOTTEN, _SLIPPING = 0.5, 0.85  # of its best Dice


def unobserved(classes: int) -> CollapseState:
    return CollapseState([[0.0] * classes] * 2, [[]] * classes)


def observed(state: CollapseState, epoch: Epoch, network: nn.Module) -> CollapseState:
    """The state after one more epoch."""
    unknown, best = [None] * len(state.shares), np.array(state.best_dice)
    dice = np.array([epoch.training_dice, epoch.validation_dice or unknown], float)
    # Where there is nothing to compare with, a ratio is NaN, and every comparison with it is false.
    of_best = dice / np.where(best > _LEARNED_DICE, best, np.nan)
    usual = [np.median(history) if any(history) else np.nan for history in state.shares]
    of_usual = np.array(epoch.pseudo_share or unknown, float) / np.where(np.greater(usual, 0), usual, np.nan)
    of_usual[of_best[1] > _SLIPPING] = np.nan  # the share also falls when false positives go, which does no harm
    lost = np.flatnonzero((of_best < _FORGOTTEN).any(0) | (of_usual < _VANISHED)).tolist()
    state = replace(state, lost=lost, best_dice=np.fmax(best, dice).tolist())
    # A collapse is gradual, so the weights to fall back on come from before any sign of it.
    if (of_best < _SLIPPING).any() or (of_usual < _FADING).any():
        return state
    shares = [
        [*history, share] if learned > _LEARNED_DICE else history
        for history, share, learned in zip(state.shares, epoch.pseudo_share or (), state.best_dice[0])
    ]
    return replace(state, shares=shares or state.shares, healthy_step=epoch.step, healthy_weights=snapshot(network))


def snapshot(network: nn.Module) -> dict[str, Tensor]:
    """Weights on the CPU. Layers that nnU-Net lists under several names are copied once."""
    weights = network.state_dict(keep_vars=True)
    copies = {tensor: tensor.detach().to("cpu", copy=True).contiguous() for tensor in set(weights.values())}
    return {name: copies[tensor] for name, tensor in weights.items()}
