"""Running a network over a volume of any size, a slab at a time."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from semiseg.devices import channels_last, compute_dtype
from semiseg.images.geometry import bounding_box
from semiseg.networks.interface import Network
from semiseg.networks.label_space import LabelSpace
from semiseg.records.plans import Plans

_BATCH_VOXELS = {"cuda": 1 << 23, "cpu": 1 << 18, "mps": 1 << 20}  # on a CPU, what stays in the cache
_SLAB_VALUES = 1 << 26
_TILE_PATCHES = {2: 3, 3: 2}  # the network is convolutional, so a tile may be larger than a training patch
_DOUBT = 0.05


class SlidingWindow:
    def __init__(self, network: Network, plans: Plans, device: torch.device) -> None:
        self.label_space, self.device, self.dimensions = LabelSpace.of(plans.info), device, len(plans.patch)
        self.patch, self.multiple = [1, *plans.patch][-3:], [1, *network.total_stride][-3:]
        self.dtype = compute_dtype(device)
        self.network = network.folded().to(device, self.dtype, memory_format=channels_last(self.dimensions))  # type: ignore[call-overload]

    def slabs(self, image: Tensor, mirror_axes: Sequence[int] = ()) -> Iterator[Tensor]:
        """Probabilities for a (channel, z, y, x) image, as consecutive (head, z, y, x) slabs."""
        depth = image.shape[1]
        fitting = max(1, _SLAB_VALUES // (self.label_space.count * image[0, 0].numel()))
        size = fitting if self.dimensions == 2 else max(self.patch[0], min(fitting, self._tile(0)))
        overlap = self.patch[0] // 3
        carried = None
        for start in range(0, max(depth - overlap, 1), size - overlap):
            slab = self._with_mirrors(image[:, start : start + size].to(self.device), mirror_axes)
            if carried is not None and overlap:
                slab[:, :overlap] = carried.lerp(slab[:, :overlap], _ramp(overlap, self.device)[:, None, None])
            is_last = start + size >= depth
            carried = slab[:, size - overlap :].clone()
            yield slab if is_last else slab[:, : size - overlap]

    def indices(self, image: Tensor) -> np.ndarray:
        """Its class indices, from one view."""
        return torch.cat([self.label_space.indices(slab) for slab in self.slabs(image)]).cpu().numpy()

    @torch.no_grad()
    def _with_mirrors(self, image: Tensor, mirror_axes: Sequence[int]) -> Tensor:
        """Average mirrored views, but only around what may be foreground: elsewhere they would change nothing."""
        probabilities = self._tiled(image)
        if not mirror_axes:
            return probabilities
        doubt = probabilities.amax(0) > _DOUBT if self.label_space.regions else probabilities[0] < 1 - _DOUBT
        if not doubt.any():
            return probabilities
        box = (slice(None), *self._widened(bounding_box(doubt.cpu().numpy()), doubt.shape))
        axes = [axis - self.dimensions for axis in mirror_axes]
        flips = [flip for count in range(len(axes)) for flip in itertools.combinations(axes, count + 1)]
        for flip in flips:
            probabilities[box] += self._tiled(image[box].flip(flip)).flip(flip)
        probabilities[box] /= len(flips) + 1
        return probabilities

    def _widened(self, box: tuple[slice, ...], shape: Sequence[int]) -> Iterator[slice]:
        for part, size, patch, multiple in zip(box, shape, self.patch, self.multiple):
            length = min(size, _round_up(max(patch, part.stop - part.start + patch // 4), multiple))
            start = int(np.clip((part.start + part.stop - length) // 2, 0, size - length))
            yield slice(start, start + length)

    def _tile(self, axis: int) -> int:
        return _TILE_PATCHES[self.dimensions] * self.patch[axis]

    def _tiled(self, image: Tensor) -> Tensor:
        """Split the rows, and then the columns, into overlapping tiles that fade into each other."""
        axis = next((axis for axis in (1, 2) if image.shape[axis + 1] > self._tile(axis)), None)
        if axis is None:
            return self._forward(image)
        size, overlap = image.shape[axis + 1], self.patch[axis] // 3
        count = math.ceil((size - overlap) / (self._tile(axis) - overlap))
        step = _round_up((size - overlap) / count + overlap, self.multiple[axis]) - overlap
        result = torch.empty(self.label_space.count, *image.shape[1:], device=self.device)
        for start in range(0, size - overlap, step):
            length = min(step + overlap, size - start)
            tile = self._tiled(image.narrow(axis + 1, start, length)).movedim(axis + 1, -1)
            place = result.narrow(axis + 1, start, length).movedim(axis + 1, -1)
            if start:
                tile[..., :overlap] = place[..., :overlap].lerp(tile[..., :overlap], _ramp(overlap, self.device))
            place.copy_(tile)
        return result

    def _forward(self, image: Tensor) -> Tensor:
        shape = image.shape[1:]
        extra = [_round_up(max(n, patch), m) - n for n, patch, m in zip(shape, self.patch, self.multiple)]
        padded = functional.pad(image.to(self.dtype), [side for n in extra[::-1] for side in (n // 2, n - n // 2)])
        inside = tuple(slice(n // 2, n // 2 + size) for n, size in zip(extra, shape))[-self.dimensions :]
        batch = padded.transpose(0, 1) if self.dimensions == 2 else padded[None]
        results = []
        for items in batch.split(max(1, _BATCH_VOXELS[self.device.type] // batch[0, 0].numel())):
            logits = self.network(items.contiguous(memory_format=channels_last(self.dimensions)))[:, :, *inside]
            results.append(
                self.label_space.probabilities(logits.to(torch.float32, memory_format=torch.contiguous_format))
            )
        return torch.cat([result.transpose(0, 1) for result in results], 1) if self.dimensions == 2 else results[0][0]


def _round_up(size: float, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


def _ramp(length: int, device: torch.device) -> Tensor:
    return (torch.arange(length, device=device) + 0.5) / length
