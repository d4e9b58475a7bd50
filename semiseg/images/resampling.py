"""Resampling as nnU-Net's `resample_torch_fornnunet` does it, but in pieces and safe to call from threads."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Box = tuple[slice, ...]
_PIECE_VALUES = 1 << 22
_SEPARATE_SLICES_RATIO = 3  # nnU-Net's threshold: slices this thick are picked, never blended


def resampled_shape(shape: Sequence[int], spacing: Sequence[float], target: Sequence[float]) -> list[int]:
    """A 2D target spacing leaves the slices where they are."""
    target = [spacing[0], *target][-3:]
    return [1 if size == 1 else max(1, round(size * old / new)) for size, old, new in zip(shape, spacing, target)]


def has_thick_slices(*spacings: Sequence[float]) -> bool:
    return any(len(spacing) == 3 and spacing[0] > _SEPARATE_SLICES_RATIO * min(spacing) for spacing in spacings)


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, size) for size in shape)


def piece_voxels(channels: int) -> float:
    """How many to resample at a time."""
    return _PIECE_VALUES / channels


def split(box: Box, most: float, by_slices: bool = True) -> Iterator[Box]:
    """Parts of at most so many voxels: whole slices where that is possible and asked for, or else near cubes."""
    sizes = [part.stop - part.start for part in box]
    if math.prod(sizes) <= max(most, 1):
        yield box
        return
    axis = 0 if by_slices and sizes[0] > 1 else int(np.argmax(sizes))
    middle = box[axis].start + sizes[axis] // 2
    for half in (slice(box[axis].start, middle), slice(middle, box[axis].stop)):
        yield from split((*box[:axis], half, *box[axis + 1 :]), most, by_slices)


@dataclass(frozen=True)
class Resampler:
    """Linear interpolation from one (z, y, x) shape to another, for any box of the result."""

    source: Sequence[int]
    target: Sequence[int]
    thick: bool

    def needed(self, box: Box) -> Box:
        """The part of the source that this box of the result depends on."""
        return tuple(slice(math.floor(line[0]), math.ceil(line[-1]) + 1) for line in self._positions(box))

    def __call__(self, values: Tensor, held: Box, box: Box) -> Tensor:
        """`values` are (channel, z, y, x), and hold the part `held` of the source."""
        z, y, x = (line - part.start for line, part in zip(self._positions(box), held))
        below, above = np.floor(z).astype(int), np.ceil(z).astype(int)
        if self.source[0] == self.target[0]:
            planes = values[:, below[0] : below[-1] + 1].float()
        else:
            fraction = torch.as_tensor(z - below, dtype=torch.float32, device=values.device)
            planes = values[:, below].float().lerp(values[:, above].float(), fraction[:, None, None])
        if tuple(self.source[1:]) == tuple(self.target[1:]):
            return planes[..., int(y[0]) : int(y[-1]) + 1, int(x[0]) : int(x[-1]) + 1]
        if planes.shape[2:] == tuple(self.source[1:]) and (len(y), len(x)) == tuple(self.target[1:]):
            return functional.interpolate(planes, (len(y), len(x)), mode="bilinear")
        lines = [planes.new_tensor((2 * line + 1) / size - 1) for line, size in zip((x, y), planes.shape[:1:-1])]
        grid = torch.stack(torch.meshgrid(*lines, indexing="xy"), -1)[None]
        flat = functional.grid_sample(planes.flatten(0, 1)[None], grid, padding_mode="border", align_corners=False)
        return flat[0].unflatten(0, planes.shape[:2])

    def _positions(self, box: Box) -> list[np.ndarray]:
        lines = [
            ((np.arange(part.start, part.stop) + 0.5) * old / new - 0.5).clip(0, old - 1)
            for part, old, new in zip(box, self.source, self.target)
        ]
        return [np.floor(lines[0] + 0.5) if self.thick else lines[0], *lines[1:]]


def resample_image(image: np.ndarray, shape: Sequence[int], thick: bool) -> np.ndarray:
    if image.shape[1:] == tuple(shape):
        return image
    resample, source = Resampler(image.shape[1:], shape, thick), torch.from_numpy(image)
    result = np.empty((len(image), *shape), np.float32)
    for box in split(whole(shape), piece_voxels(len(image))):
        result[:, *box] = resample(source, whole(image.shape[1:]), box).numpy()
    return result


def resample_labels(labels: np.ndarray, shape: Sequence[int], thick: bool) -> np.ndarray:
    """Interpolate each class as a one-hot map and keep the strongest."""
    if labels.shape == tuple(shape):
        return labels
    resample, source = Resampler(labels.shape, shape, thick), torch.from_numpy(np.ascontiguousarray(labels))
    present, result = torch.bincount(source.flatten()).nonzero().flatten().to(torch.uint8), np.empty(shape, np.uint8)
    for box in split(whole(shape), piece_voxels(len(present)) * min(1, result.size / labels.size)):
        held = resample.needed(box)
        result[box] = present[resample(source[held] == present[:, None, None, None], held, box).max(0).indices].numpy()
    return result
