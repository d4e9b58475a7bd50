"""How far to trust a mask, judged without a reference."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiseg.images.appearance import ASPECTS, UNUSUAL, deviations
from semiseg.images.types import Label

_UNSURE_MARGIN = 0.1
_VOLUME_FACTOR = 4


@dataclass
class Quality:
    score: float  # 0 to 1: an optimistic estimate of the mask's mean Dice
    strangeness: float  # how many spreads the scan's most unusual aspect lies from the training scans'
    volumes_ml: list[float]
    concerns: list[str]  # why the mask needs a look; empty if it does not


class Agreement:
    """The Dice that a mask would have if the averaged probabilities of its views were the truth."""

    def __init__(self, heads: int) -> None:
        self.sums = torch.zeros(3, heads, dtype=torch.float64)

    def add(self, foreground: Tensor) -> None:
        flat = foreground.flatten(1)
        chosen = flat > 0.5
        self.sums += torch.stack([(flat * chosen).sum(1), flat.sum(1), chosen.sum(1)]).cpu()

    def dice(self) -> np.ndarray:
        """NaN for a head with nothing predicted."""
        overlap, expected, chosen = self.sums.numpy()
        return np.where(chosen > 0, 2 * overlap / (expected + chosen + 1e-9), np.nan)


def judge(
    dice: np.ndarray, volumes: np.ndarray, appearance: list[float], labels: list[Label], training: dict[str, Any]
) -> Quality:
    """`volumes` are in mm³, and `training` is what the model remembers of its data."""
    concerns = []
    seen = np.array(training["volumes"])
    always = seen.min(0) > 0
    missing = always & (volumes == 0)
    score = float(np.mean([*dice[~np.isnan(dice)], *[0.0] * missing.sum()] or [1.0]))
    offsets = abs(deviations(appearance, training["appearance"]))
    if offsets.max() > UNUSUAL:
        aspects = " and ".join(dict.fromkeys(aspect for aspect, offset in zip(ASPECTS, offsets) if offset > UNUSUAL))
        concerns.append(f"unlike the training scans in {aspects}: check the modality and body part")
    for label, volume, known, expected in zip(labels, volumes, seen.T, always):
        if expected and not volume:
            concerns.append(f"no {label.title} was found")
        elif volume > known.max() * _VOLUME_FACTOR or (expected and volume < known.min() / _VOLUME_FACTOR):
            concerns.append(f"{label.title} has an unusual volume")
    if not concerns and score < training["usual_score"] - _UNSURE_MARGIN:
        concerns.append("the model is unsure")
    return Quality(score, float(offsets.max()), (volumes / 1000).tolist(), concerns)
