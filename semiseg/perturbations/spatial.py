"""Random affine maps. A map is drawn first and applied after, so an image and its targets get the same one."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from semiseg.perturbations.packing import CELL_CENTRES, joined, unpacked
from semiseg.perturbations.patches import Patches, chance, coordinates, uniform
from semiseg.records.plans import Plans

SMALL_ANGLE = 0.3
_THICK_SLICES = 2


@dataclass(frozen=True)
class Symmetries:
    """Which moves keep the labels of a dataset true."""

    spacing: tuple[float, ...]
    mirror_axes: tuple[int, ...]
    any_angle: bool
    sided_axes: tuple[int, ...] = ()  # nothing may travel along these: the side tells two classes apart

    @classmethod
    def of(cls, plans: Plans) -> "Symmetries":
        sided = tuple(axis - 3 + len(plans.patch) for axis in plans.info.sided_axes)
        return cls(plans.spacing, tuple(plans.info.mirror_axes), plans.info.any_angle, sided)


@dataclass(frozen=True)
class Jitter:
    angle: float = 0  # radians either way, in the plane of the last two axes
    any_angle: float = 0  # the chance of any angle, where the data allows it
    quarter_turns: bool = False
    scale: float = 0  # either way, in logs
    aspect: float = 0
    shift: float = 0  # either way, as a share of each side


FAST_VIEW = Jitter(SMALL_ANGLE, any_angle=0.5, quarter_turns=True, scale=0.3, aspect=0.1)
PAPER_VIEW = Jitter(math.radians(20), quarter_turns=True)


def draw_matrices(count: int, jitter: Jitter, symmetries: Symmetries, device: torch.device) -> Tensor:
    """(count, d, d) maps from a patch's voxel offsets to the source's."""
    dimensions, spacing = len(symmetries.spacing), symmetries.spacing
    items = torch.empty(count, device=device)

    def either_way(limit: float) -> Tensor:
        return uniform(items, -limit, limit)

    angle = either_way(jitter.angle)
    if symmetries.any_angle:
        angle += chance(items, jitter.any_angle) * either_way(math.pi)
        angle += jitter.quarter_turns * uniform(items, 0, 4).floor() * (math.pi / 2)
    matrices = _rotations(angle, dimensions - 2, dimensions - 1, dimensions)
    is_stack = dimensions == 3 and spacing[0] > _THICK_SLICES * min(spacing)
    if dimensions == 3 and not is_stack:
        for axis in (1, 2):
            matrices = matrices @ _rotations(either_way(jitter.angle / 2), 0, axis, 3)
    scale = either_way(jitter.scale)
    for axis in range(dimensions):
        stretch = torch.ones_like(scale) if is_stack and axis == 0 else (scale + either_way(jitter.aspect)).exp()
        flip = 1 - 2 * chance(items, 0.5 * (axis in symmetries.mirror_axes))
        matrices[:, :, axis] *= (stretch * flip * spacing[axis])[:, None]
        matrices[:, axis] /= spacing[axis]  # so the rotation is rigid in mm, not in voxels
    return matrices


def _rotations(angle: Tensor, first: int, second: int, dimensions: int) -> Tensor:
    matrices = torch.eye(dimensions, device=angle.device).repeat(len(angle), 1, 1)
    matrices[:, first, first] = matrices[:, second, second] = angle.cos()
    matrices[:, first, second], matrices[:, second, first] = -angle.sin(), angle.sin()
    return matrices


def positions(matrices: Tensor, centres: Tensor, shape: tuple[int, ...]) -> list[Tensor]:
    """For each source axis, where every voxel of a (batch, *shape) output comes from."""
    spread = (-1, *[1] * len(shape))
    lines = coordinates(shape, matrices.device)
    return [
        sum((matrices[:, row, k].view(spread) * line for k, line in enumerate(lines)), centres[:, row].view(spread))
        for row in range(len(shape))
    ]


def draw_grid(like: Tensor, jitter: Jitter, symmetries: Symmetries, pivot: Tensor | None = None) -> Tensor:
    """A `grid_sample` grid that turns each item about `pivot` (batch, d; offsets from the centre) and shifts it."""
    shape = like.shape[2:]
    matrices = draw_matrices(len(like), jitter, symmetries, like.device)
    limits = [jitter.shift * size * (axis not in symmetries.sided_axes) for axis, size in enumerate(shape)]
    shift = torch.stack([uniform(matrices[:, 0, 0], -limit, limit) for limit in limits], 1)
    pivot = torch.zeros_like(shift) if pivot is None else pivot
    centres = pivot - (matrices @ (pivot + shift)[..., None])[..., 0]
    return torch.stack([axis * (2 / size) for axis, size in zip(positions(matrices, centres, shape), shape)][::-1], -1)


def warp(patches: Patches, grid: Tensor, image_mode: str = "bilinear", features: int = 0) -> Patches:
    """What comes in from outside the patch has no class and no weight. The image has `features` packed into it."""
    sample = partial(functional.grid_sample, grid=grid, align_corners=False)
    if features:
        own, cells = unpacked(patches.image, features)
        image = joined(sample(own, mode=image_mode), sample(cells, grid=grid[:, *CELL_CENTRES], mode=image_mode))
    else:
        image = sample(patches.image, mode=image_mode)
    return Patches(image, sample(patches.target, mode="nearest"), sample(patches.weight, mode="nearest"))
