"""Resampling as nnU-Net's `resample_torch_fornnunet` does it, but in pieces and safe to call from threads."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_PIECE_VALUES = 1 << 22
_SEPARATE_SLICES_RATIO = 3  # nnU-Net's threshold: slices this thick are picked, never blended


def resampled_shape(shape: Sequence[int], spacing: Sequence[float], target: Sequence[float]) -> list[int]:
    """A 2D target spacing leaves the slices where they are."""
    target = [spacing[0], *target][-3:]
    return [1 if size == 1 else max(1, round(size * old / new)) for size, old, new in zip(shape, spacing, target)]


def has_thick_slices(*spacings: Sequence[float]) -> bool:
    return any(len(spacing) == 3 and spacing[0] > _SEPARATE_SLICES_RATIO * min(spacing) for spacing in spacings)


def resample_slabs(slabs: Iterable[Tensor], depth: int, shape: Sequence[int], thick: bool) -> Iterator[Tensor]:
    """Resize a (channel, depth, y, x) volume that arrives as consecutive slabs.

    The pieces that come out depend only on `shape` and the channel count, so several streams can be zipped.
    """
    position = ((np.arange(shape[0]) + 0.5) * depth / shape[0] - 0.5).clip(0, depth - 1)
    position = np.floor(position + 0.5) if thick else position
    below, above = np.floor(position).astype(int), np.ceil(position).astype(int)
    stream = iter(slabs)
    held, first = next(stream), 0
    count = max(1, _PIECE_VALUES // (len(held) * shape[1] * shape[2]))
    for start in range(0, shape[0], count):
        piece = slice(start, start + count)
        while first + held.shape[1] <= above[piece][-1]:
            done = min(below[start] - first, held.shape[1])
            held, first = torch.cat([held[:, done:], next(stream)], 1), first + done
        if depth == shape[0]:
            planes = held[:, start - first : start + count - first].float()
        else:
            fraction = torch.as_tensor((position - below)[piece], dtype=torch.float32, device=held.device)
            lower, upper = (held[:, index[piece] - first].float() for index in (below, above))
            planes = lower.lerp(upper, fraction[:, None, None])
        same = planes.shape[2:] == tuple(shape[1:])
        yield planes if same else functional.interpolate(planes, tuple(shape[1:]), mode="bilinear")
    for _ in stream:  # a producer may tally what it yields
        pass


def resample_image(image: np.ndarray, shape: Sequence[int], thick: bool) -> np.ndarray:
    if image.shape[1:] == tuple(shape):
        return image
    result, start = np.empty((len(image), *shape), np.float32), 0
    for piece in resample_slabs([torch.from_numpy(image)], image.shape[1], shape, thick):
        result[:, start : start + piece.shape[1]] = piece.numpy()
        start += piece.shape[1]
    return result


def resample_labels(labels: np.ndarray, shape: Sequence[int], thick: bool) -> np.ndarray:
    """Interpolate each class as a one-hot map and keep the strongest."""
    if labels.shape == tuple(shape):
        return labels
    source = torch.from_numpy(np.ascontiguousarray(labels))
    present = torch.bincount(source.flatten()).nonzero().flatten().to(torch.uint8)
    slabs = (slab == present[:, None, None, None] for slab in source.split(4))
    pieces = resample_slabs(slabs, len(labels), shape, thick)
    return torch.cat([present[piece.max(0).indices] for piece in pieces]).numpy()
