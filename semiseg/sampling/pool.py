"""Training data that lives on the device, and cutting warped patches out of it."""

import itertools
import math
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np
import torch
from batchgenerators.dataloading.data_loader import SlimDataLoaderBase
from torch import Tensor
from torch.nn import functional

from semiseg.parallel import workers
from semiseg.perturbations.packing import packed
from semiseg.perturbations.patches import Patches
from semiseg.perturbations.spatial import positions
from semiseg.progress import tracked
from semiseg.sampling.anchors import Candidates, Findings, Locations, class_locations


@dataclass(frozen=True)
class Volume:
    """A preprocessed case. An unlabelled one has no way to reach a label."""

    shape: tuple[int, ...]  # (channel, z, y, x)
    voxel_volume: float
    image: Callable[[], np.ndarray]
    labels: Callable[[], np.ndarray] | None = None

    @property
    def voxels(self) -> int:
        return math.prod(self.shape[1:])


@dataclass
class _Shard:
    images: list[Tensor]
    labels: list[Tensor]
    locations: dict[int, Locations]


class _ShardLoader(SlimDataLoaderBase):
    """Reads the volumes of one shard. It runs on a thread, since decompression frees the GIL and nothing must fork."""

    def __init__(self, volumes: list[Volume], members: list[int], shown: bool) -> None:
        super().__init__({index: volumes[index] for index in members}, batch_size=len(members))
        self.shown = shown

    def generate_train_batch(self) -> _Shard:
        shard = _Shard([], [], {})
        members = self._data.items()
        for index, volume in tracked(members, "Loading", len(members)) if self.shown else members:
            shard.images.append(torch.from_numpy(volume.image()).flatten(1).T.half())
            if volume.labels:
                labels = volume.labels()
                shard.labels.append(torch.from_numpy(labels).flatten())
                shard.locations[index] = class_locations(labels)
        return shard


class Pool:
    """Volumes of any shapes, end to end in one buffer that never moves, so a captured step can keep reading it.

    If they do not all fit, they are divided into shards: while one trains, the next is read in the background.
    """

    def __init__(self, volumes: list[Volume], capacity: int, device: torch.device, features: int = 0) -> None:
        """The last `features` channels are pretrained ones, which patches hold packed."""
        self.volumes, self.features = volumes, features
        self.shards = _pack([volume.voxels for volume in volumes], capacity)
        size = max(sum(volumes[index].voxels for index in shard) for shard in self.shards)
        self.images = torch.zeros(size, volumes[0].shape[0], dtype=torch.float16, device=device)
        self.labels = torch.zeros(size if volumes[0].labels else 0, dtype=torch.uint8, device=device)
        self.offsets: dict[int, int] = {}  # of the volumes on the device
        self.findings, self._shapes = Findings(), [volume.shape[1:] for volume in volumes]
        self.refresh()
        self._current: int | None = None
        self._coming: dict[int, Future[_Shard]] = {}
        self._reader = workers(1)

    def load_shard(self, number: int) -> None:
        number %= len(self.shards)
        if number == self._current:
            return
        shard = (self._coming.pop(number, None) or self._read(number)).result()
        starts = [0, *itertools.accumulate(len(image) for image in shard.images)]
        for buffer, arrays in ((self.images, shard.images), (self.labels, shard.labels)):
            for start, array in zip(starts, arrays):
                buffer[start : start + len(array)] = array
        self.offsets, self._current = dict(zip(self.shards[number], starts)), number
        self.findings.locations |= shard.locations
        self.refresh()
        del shard
        if len(self.shards) > 1:
            following = (number + 1) % len(self.shards)
            self._coming = {following: self._read(following)}

    def _read(self, number: int) -> Future[_Shard]:
        return self._reader.submit(next, _ShardLoader(self.volumes, self.shards[number], self._current is None))

    def refresh(self) -> None:
        """Call after changing `findings`."""
        self.candidates = Candidates(self.offsets, self._shapes, self.findings)

    def image(self, index: int) -> Tensor:
        volume, start = self.volumes[index], self.offsets[index]
        return self.images[start : start + volume.voxels].T.reshape(volume.shape)

    def labels_of(self, index: int) -> np.ndarray:
        volume, start = self.volumes[index], self.offsets[index]
        return self.labels[start : start + volume.voxels].view(volume.shape[1:]).cpu().numpy()

    def cut_images(self, anchors: Tensor, matrices: Tensor, patch: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """The images, and 1 where they lie inside their anchors' boxes."""
        offset, size, centre, first, last = _columns(anchors, len(patch))
        places = positions(matrices, centre, patch)
        inside = torch.stack([(place >= low) & (place <= high) for place, low, high in zip(places, first, last)])
        return self._blend(*_corners(offset, size, places)), inside.all(0)[:, None].float()

    def cut_patches(self, anchors: Tensor, matrices: Tensor, patch: tuple[int, ...], membership: Tensor) -> Patches:
        """Labels are interpolated as one-hot maps. Outside a volume is background."""
        offset, size, centre, *_ = _columns(anchors, len(patch))
        indices, weights = _corners(offset, size, positions(matrices, centre, patch))
        classes = self.labels.index_select(0, indices.flatten()).view(indices.shape).clamp(max=len(membership) - 1)
        shares = weights.new_zeros(len(membership), *weights.shape[1:]).scatter_add_(0, classes.long(), weights)
        shares[0] += 1 - weights.sum(0)
        blended = torch.tensordot(membership.T, shares, 1).transpose(0, 1).contiguous()
        target, known = blended[:, :-1], blended[:, -1:]
        return Patches(self._blend(indices, weights), target / known.clamp_min(1e-3), known)

    def _blend(self, indices: Tensor, weights: Tensor) -> Tensor:
        rows, shares = indices.flatten(1).T, weights.flatten(1).T.to(self.images.dtype)
        blended = functional.embedding_bag(rows, self.images, mode="sum", per_sample_weights=shares)
        image = packed(blended.view(*indices.shape[1:], -1).movedim(-1, 1), self.features)
        return image.to(torch.float32, memory_format=torch.contiguous_format)


def _columns(anchors: Tensor, dimensions: int) -> tuple[Tensor, ...]:
    """The fields that `draw_anchors` packs. All but the centre broadcast against (batch, *patch)."""
    spread = anchors.T.reshape(-1, len(anchors), *[1] * dimensions)
    size, _, first, last = spread[1:].split(dimensions)
    return spread[0], size, anchors[:, 1 + dimensions : 1 + 2 * dimensions] / 2, first, last


def _corners(offset: Tensor, sizes: Tensor, places: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The buffer indices and weights of linear interpolation, each (2^d, batch, *patch)."""
    indices, weights = torch.zeros_like(offset[None]), torch.ones_like(offset[None], dtype=torch.float32)
    for position, size in zip(places, sizes):
        lower = position.floor()
        ends = torch.stack([lower, lower + 1])
        inside = ends.clamp_min(0).minimum(size - 1)
        shares = (1 - (ends - position).abs()) * (ends == inside)
        indices = (indices[:, None] * size + inside.long()).flatten(0, 1)
        weights = (weights[:, None] * shares).flatten(0, 1)
    return indices + offset, weights


def _pack(sizes: list[int], capacity: int) -> list[list[int]]:
    """Divide volumes into shards of similar size, each drawn from all over the dataset."""
    count = min(len(sizes), math.ceil(sum(sizes) / capacity))
    while True:
        shards = [list(range(start, len(sizes), count)) for start in range(count)]
        if all(sum(sizes[index] for index in shard) <= capacity or len(shard) == 1 for shard in shards):
            return shards
        count = min(len(sizes), count + max(1, count // 10))
