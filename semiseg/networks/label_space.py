"""What a network's output channels mean: classes that exclude each other, or nnU-Net's overlapping regions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from semiseg.records.plans import ModelInfo


@dataclass(frozen=True)
class LabelSpace:
    classes: int  # without background
    regions: list[list[int]]  # each region's class indices; empty for plain classes
    region_classes: list[int]  # the class that each region paints, in order

    @classmethod
    def of(cls, info: ModelInfo) -> "LabelSpace":
        return cls(len(info.labels), list(info.regions.values()), info.region_classes)

    @property
    def count(self) -> int:
        return len(self.regions) or self.classes + 1

    @property
    def foreground(self) -> slice:
        return slice(0 if self.regions else 1, None)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.regions else logits.softmax(1)

    def distribution(self, probabilities: Tensor) -> Tensor:
        """Channels that sum to 1, for entropies and divergences. A region is a choice between two."""
        return torch.cat([probabilities, 1 - probabilities], 1) / self.count if self.regions else probabilities

    def hard(self, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Targets of 0 and 1 for a (batch, head, *space) tensor, and the confidence in them."""
        if self.regions:
            return (probabilities > 0.5).to(probabilities.dtype), torch.maximum(probabilities, 1 - probabilities)
        confidence, winner = probabilities.max(1, keepdim=True)
        return torch.zeros_like(probabilities).scatter_(1, winner, 1), confidence

    def indices(self, probabilities: Tensor) -> Tensor:
        """Class indices for a (head, *space) tensor."""
        indices = torch.zeros_like(probabilities[0], dtype=torch.uint8)
        if self.regions:
            for region, index in zip(probabilities, self.region_classes):
                indices.masked_fill_(region > 0.5, index)
            return indices
        best = probabilities[0]
        for index in range(1, len(probabilities)):  # several times faster than argmax over the first axis on a CPU
            indices.masked_fill_(probabilities[index] > best, index)
            best = torch.maximum(best, probabilities[index])
        return indices

    def doubt(self, probabilities: Tensor) -> Tensor:
        """The chance that `indices` is wrong, by the network's own probabilities."""
        return (0.5 - (probabilities - 0.5).abs().amin(0) if self.regions else 1 - probabilities.amax(0)).clamp_min(0)

    def membership(self) -> Tensor:
        """A (class index, head + 1) table of each class's target, and 1. A last row of zeros is for unknown voxels."""
        table = torch.zeros(self.classes + 2, self.count + 1)
        for head, members in enumerate(self.regions or [[index] for index in range(self.count)]):
            table[members, head] = 1
        table[:-1, -1] = 1
        return table
