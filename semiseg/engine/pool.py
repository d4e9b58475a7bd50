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

from semiseg.engine.spots import Choices, Spots, find_spots
from semiseg.parallel import workers
from semiseg.perturbations.patches import Patches
from semiseg.perturbations.spatial import positions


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
class _Shift:
    images: list[Tensor]
    labels: list[Tensor]
    spots: dict[int, Spots]


class _ShiftLoader(SlimDataLoaderBase):
    """Reads the volumes of one shift. It runs on a thread, since decompression frees the GIL and nothing must fork."""

    def __init__(self, volumes: list[Volume], members: list[int]) -> None:
        super().__init__({index: volumes[index] for index in members}, batch_size=len(members))

    def generate_train_batch(self) -> _Shift:
        shift = _Shift([], [], {})
        for index, volume in self._data.items():
            shift.images.append(torch.from_numpy(volume.image()).flatten(1).T.half())
            if volume.labels:
                labels = volume.labels()
                shift.labels.append(torch.from_numpy(labels).flatten())
                shift.spots[index] = find_spots(labels)
        return shift


class Pool:
    """Volumes of any shapes, end to end in one buffer that never moves, so a captured step can keep reading it.

    If they do not all fit, they take shifts: while one is on the device, the next is read in the background.
    """

    def __init__(self, volumes: list[Volume], capacity: int, device: torch.device) -> None:
        self.volumes = volumes
        self.shifts = _pack([volume.voxels for volume in volumes], capacity)
        size = max(sum(volumes[index].voxels for index in shift) for shift in self.shifts)
        self.images = torch.zeros(size, volumes[0].shape[0], dtype=torch.float16, device=device)
        self.labels = torch.zeros(size if volumes[0].labels else 0, dtype=torch.uint8, device=device)
        self.offsets: dict[int, int] = {}  # of the volumes on the device
        self.spots: dict[int, Spots] = {}
        self.boxes: dict[int, list[list[int]]] = {}  # where a survey allows foreground: first and last (z, y, x)
        self.look_alikes: dict[int, np.ndarray] = {}  # (z, y, x) of foreground that it found elsewhere
        self._choices: Choices | None = None
        self._current: int | None = None
        self._coming: dict[int, Future[_Shift]] = {}
        self._reader = workers(1)

    def begin_shift(self, number: int) -> None:
        number %= len(self.shifts)
        if number == self._current:
            return
        shift = (self._coming.pop(number, None) or self._read(number)).result()
        starts = [0, *itertools.accumulate(len(image) for image in shift.images)]
        for buffer, arrays in ((self.images, shift.images), (self.labels, shift.labels)):
            for start, array in zip(starts, arrays):
                buffer[start : start + len(array)] = array
        self.offsets, self._current = dict(zip(self.shifts[number], starts)), number
        self.add_spots(shift.spots)
        del shift
        if len(self.shifts) > 1:
            following = (number + 1) % len(self.shifts)
            self._coming = {following: self._read(following)}

    def _read(self, number: int) -> Future[_Shift]:
        return self._reader.submit(next, _ShiftLoader(self.volumes, self.shifts[number]))

    def add_spots(self, spots: dict[int, Spots]) -> None:
        self.spots |= spots
        self._choices = None

    def choices(self) -> Choices:
        if self._choices is None:
            known = [index for index in self.offsets if index in self.spots]
            spotted = [index for index in known if len(self.spots[index])]
            look_alikes = [np.insert(self.look_alikes[i], 0, i, 1) for i in known if i in self.look_alikes]
            rows = np.concatenate([np.zeros((0, 4), int), *look_alikes])
            self._choices = Choices(known or list(self.offsets), spotted, rows)
        return self._choices

    def image(self, index: int) -> Tensor:
        volume, start = self.volumes[index], self.offsets[index]
        return self.images[start : start + volume.voxels].T.reshape(volume.shape)

    def cut_images(self, anchors: Tensor, matrices: Tensor, patch: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """The images, and 1 where they lie inside their anchors' boxes."""
        offset, size, centre, first, last = _columns(anchors, len(patch))
        places = positions(matrices, centre, patch)
        inside = torch.stack([(place >= low) & (place <= high) for place, low, high in zip(places, first, last)])
        return _blend(self.images, *_corners(offset, size, places)), inside.all(0)[:, None].float()

    def cut_patches(self, anchors: Tensor, matrices: Tensor, patch: tuple[int, ...], membership: Tensor) -> Patches:
        """Labels are interpolated as one-hot maps. Outside a volume is background."""
        offset, size, centre, *_ = _columns(anchors, len(patch))
        indices, weights = _corners(offset, size, positions(matrices, centre, patch))
        classes = self.labels.index_select(0, indices.flatten()).view(indices.shape).clamp(max=len(membership) - 1)
        shares = weights.new_zeros(len(membership), *weights.shape[1:]).scatter_add_(0, classes.long(), weights)
        shares[0] += 1 - weights.sum(0)
        blended = torch.tensordot(membership.T, shares, 1).transpose(0, 1).contiguous()
        target, known = blended[:, :-1], blended[:, -1:]
        return Patches(_blend(self.images, indices, weights), target / known.clamp_min(1e-3), known)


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


def _blend(table: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    channels = [column.index_select(0, indices.flatten()).view(indices.shape) for column in table.T]
    return torch.stack([channel.mul(weights).sum(0) for channel in channels], 1)


def _pack(sizes: list[int], capacity: int) -> list[list[int]]:
    """Divide volumes into shifts of similar size, each drawn from all over the dataset."""
    count = min(len(sizes), math.ceil(sum(sizes) / capacity))
    while True:
        shifts = [list(range(start, len(sizes), count)) for start in range(count)]
        if all(sum(sizes[index] for index in shift) <= capacity or len(shift) == 1 for shift in shifts):
            return shifts
        count = min(len(sizes), count + max(1, count // 10))
