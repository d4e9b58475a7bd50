"""Masks for CutMix, CowMix and ClassMix: 1 where the donor is pasted."""

import math

import torch
from torch import Tensor

from semiseg.perturbations.intensity import blur
from semiseg.perturbations.patches import coordinates, space, uniform


def box_mask(like: Tensor, sides: list[Tensor]) -> Tensor:
    """A box at a random place wholly inside each item. `sides` are shares of each axis."""
    mask = torch.ones_like(sides[0])
    for size, side, line in zip(like.shape[2:], sides, coordinates(like.shape[2:], like.device)):
        length = (side * size).round().clamp(1, size)
        start = (uniform(side, 0, 1) * (size - length + 1)).floor() - size / 2
        mask = mask * ((line > start) & (line < start + length))
    return mask


def cutmix_mask(like: Tensor, smallest: float = 0.02, largest: float = 0.4) -> Tensor:
    """A box that covers a uniform share of the item, with an aspect ratio from 0.3 to 1/0.3."""
    share, dimensions = uniform(like, smallest, largest), like.ndim - 2
    side = share ** (1 / dimensions)
    stretch = uniform(like, 0.3, 1 / 0.3).sqrt().clamp(side, 1 / side)  # no side may pass the item's
    return box_mask(like, [side] * (dimensions - 2) + [side * stretch, side / stretch])


def cowmix_mask(like: Tensor, share: float = 0.5, widths: tuple[float, float] = (8, 32)) -> Tensor:
    """Smoothed noise, cut at the level that `share` of it lies below. In 3D the pattern runs through the slices."""
    noise = torch.randn(len(like), 1, *[1] * (like.ndim - 4), *like.shape[-2:], device=like.device)
    noise = blur(noise, uniform(like, *map(math.log, widths)).exp())
    std, mean = torch.std_mean(noise, space(noise), keepdim=True)
    level = mean + std * math.sqrt(2) * torch.full_like(mean, 2 * share - 1).erfinv()
    return (noise < level).float()


def classmix_mask(target: Tensor) -> Tensor:
    """The voxels of a random half of the classes that each donor has, background included."""
    present = target.amax(space(target), keepdim=True) > 0.5
    order = torch.rand(present.shape, device=target.device) + ~present
    rank = (order[:, None] < order[:, :, None]).sum(2)
    return class_voxels(target, rank < present.sum(1, keepdim=True) // 2)


def class_voxels(target: Tensor, chosen: Tensor) -> Tensor:
    return ((target * chosen).amax(1, keepdim=True) > 0.5).float()
