"""Losses. Masks are multiplied in and divisors clamped, so a closed mask gives 0 and nothing is read by the host."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from semiseg.networks.label_space import LabelSpace
from semiseg.perturbations.patches import Patches, space

_SMOOTH = 1e-5


@dataclass(frozen=True)
class Objective:
    label_space: LabelSpace
    squared_dice: bool = False  # SSL4MIS's: squared sums, background included

    def cross_entropy(self, logits: Tensor, truth: Patches) -> Tensor:
        if self.label_space.regions:
            each = functional.binary_cross_entropy_with_logits(logits, truth.target, reduction="none")
        else:
            each = -(logits.log_softmax(1) * truth.target).sum(1, keepdim=True)
        return (each * truth.weight).sum() / truth.weight.expand_as(each).sum().clamp_min(1)

    def dice(self, logits: Tensor, truth: Patches) -> Tensor:
        """1 - soft Dice, with sums over the whole batch."""
        probabilities, axes = self.label_space.probabilities(logits), (0, *space(logits))
        predicted, true = probabilities * truth.weight, truth.target * truth.weight
        overlap = (predicted * truth.target).sum(axes)
        if self.squared_dice:
            predicted, true = predicted * probabilities, true * truth.target
        dice = (2 * overlap + _SMOOTH) / (predicted.sum(axes) + true.sum(axes) + _SMOOTH)
        return 1 - (dice if self.squared_dice else dice[self.label_space.foreground]).mean()

    def __call__(self, logits: Tensor, truth: Patches) -> Tensor:
        return (self.cross_entropy(logits, truth) + self.dice(logits, truth)) / 2
