"""SM²C: scaling-up mix (part 1), multi-class mix (part 2) and multi-class jittering mix (part 3)."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from semiseg.perturbations.mixes import class_voxels, cutmix_mask
from semiseg.perturbations.patches import Patches, coordinates, space
from semiseg.perturbations.spatial import SMALL_ANGLE, Jitter, Symmetries, draw_grid, warp

FAST_CHANCE = 0.6  # that a donor's class is pasted
FAST_JITTER = Jitter(SMALL_ANGLE, any_angle=1.0, scale=0.2, shift=0.22)
PAPER_JITTER = Jitter(math.radians(20), scale=0.2, aspect=0.11, shift=0.25)


def paste_objects(
    patches: Patches,
    sigma: int,
    foreground: slice,
    probability: float | None,
    jitter: Jitter | None,
    symmetries: Symmetries,
    image_mode: str = "bilinear",
    features: int = 0,
) -> Patches:
    """Parts 2 and 3: each item receives objects from sigma - 1 others, which are always the unmixed originals."""
    if symmetries.sided_axes:  # a mirrored object could pass for its twin on the other side
        symmetries = replace(symmetries, mirror_axes=())
    mixed = patches
    for number in range(sigma - 1):
        donor = patches.rolled(1 + number % (len(patches.image) - 1))  # in a small batch, a donor gives twice
        chosen = choose_classes(donor.target[:, foreground], probability)
        if jitter:
            pivot = _centroid(donor.target[:, foreground].amax(1))
            donor = warp(donor, draw_grid(donor.image, jitter, symmetries, pivot), image_mode, features)
        mixed = mixed.paste(donor, class_voxels(donor.target[:, foreground], chosen))
    return mixed


def choose_classes(target: Tensor, probability: float | None) -> Tensor:
    """Each class with a probability; or, given None, a non-empty subset of those present."""
    draws = torch.rand(*target.shape[:2], *[1] * (target.ndim - 2), device=target.device)
    if probability is not None:
        return draws < probability
    draws = draws + (target.amax(space(target), keepdim=True) < 0.5)
    return (draws < 0.5) | (draws == draws.amin(1, keepdim=True))


def mosaic(tensor: Tensor) -> Tensor:
    """Part 1: every four items become one, tiled 2 x 2 in the last two axes without shrinking."""
    tiles = tensor.unflatten(0, (-1, 4)).unbind(1)
    return torch.cat([torch.cat(tiles[:2], -1), torch.cat(tiles[2:], -1)], -2)


def cutout(patches: Patches) -> Patches:
    """One box of each item set to its mean and left out of the loss."""
    mean = patches.image.mean(space(patches.image), keepdim=True)
    mask = cutmix_mask(patches.image, 0.02, 0.25)
    return Patches(patches.image.lerp(mean, mask), patches.target, patches.weight * (1 - mask))


def _centroid(objects: Tensor) -> Tensor:
    total = objects.flatten(1).sum(1).clamp_min(1)
    lines = coordinates(objects.shape[1:], objects.device)
    return torch.stack([(objects * line).flatten(1).sum(1) / total for line in lines], 1)
