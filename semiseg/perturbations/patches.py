"""A batch with its targets, and the random draws that every perturbation uses."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Patches(NamedTuple):
    """All three are (batch, channel, *space), so that one mask or warp serves them alike."""

    image: Tensor
    target: Tensor  # one channel per class or region, in 0-1
    weight: Tensor  # 0 where the target is unknown or unsure; one channel, or one per region

    def map(self, function: Callable[[Tensor], Tensor]) -> "Patches":
        return Patches(*map(function, self))

    def halves(self) -> tuple["Patches", "Patches"]:
        half = len(self.image) // 2
        return self.map(lambda tensor: tensor[:half]), self.map(lambda tensor: tensor[half : 2 * half])

    def rolled(self, shift: int) -> "Patches":
        return self.map(lambda tensor: tensor.roll(shift, 0))

    def paste(self, donor: "Patches", mask: Tensor) -> "Patches":
        """The donor where the mask is 1, and these patches where it is 0."""
        return Patches(*(own.lerp(other, mask) for own, other in zip(self, donor)))


def join(batches: Sequence[Patches]) -> Patches:
    return Patches(*map(torch.cat, zip(*batches)))


def uniform(like: Tensor, low: float, high: float) -> Tensor:
    """One draw per batch item, shaped to broadcast against `like`."""
    return torch.rand(len(like), *[1] * (like.ndim - 1), device=like.device) * (high - low) + low


def chance(like: Tensor, probability: float) -> Tensor:
    """1 or 0 per batch item. Multiplying by it takes the place of an `if`, which a graph cannot hold."""
    return (uniform(like, 0, 1) < probability).float()


def space(tensor: Tensor) -> tuple[int, ...]:
    return tuple(range(2, tensor.ndim))


def coordinates(shape: Sequence[int], device: torch.device) -> list[Tensor]:
    """For each axis, its voxels' offsets from the centre, shaped to broadcast over `shape`."""
    lines = [torch.arange(size, device=device) - (size - 1) / 2 for size in shape]
    return [line.reshape(-1, *[1] * (len(shape) - 1 - axis)) for axis, line in enumerate(lines)]
