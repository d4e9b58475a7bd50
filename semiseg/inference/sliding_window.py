"""Running a network over a volume of any size, a block at a time."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from acvl_utils.cropping_and_padding.padding import pad_nd_image
from torch import Tensor

from semiseg.devices import channels_last, compute_dtype
from semiseg.images.resampling import Box, split, whole
from semiseg.inference.views import Views
from semiseg.networks.interface import Network
from semiseg.networks.label_space import LabelSpace
from semiseg.perturbations.packing import packed
from semiseg.records.plans import Plans

_BATCH_VOXELS = {"cuda": 1 << 23, "cpu": 1 << 18, "mps": 1 << 20}  # on a CPU, what stays in the cache
_BLOCK_VALUES = 1 << 26
_TILE_PATCHES = {2: 3, 3: 2}  # the network is convolutional, so a tile may be larger than a training patch


class SlidingWindow:
    def __init__(self, network: Network, plans: Plans, device: torch.device) -> None:
        self.label_space, self.device, self.dimensions = LabelSpace.of(plans.info), device, len(plans.patch)
        self.patch, self.multiple = [1, *plans.patch][-3:], [1, *network.total_stride][-3:]
        self.features = plans.feature_channels
        self.dtype, self.layout = compute_dtype(device), channels_last(self.dimensions)
        self.network = network.folded().to(device, self.dtype, memory_format=self.layout)  # type: ignore[call-overload]
        axes = [axis - self.dimensions for axis in plans.info.mirror_axes]
        self.views = Views(self._tiled, self.label_space, axes, self.patch, self.multiple)

    def blocks(self, shape: Sequence[int], growth: float = 1) -> list[Box]:
        """Parts whose probabilities fit in memory, where each voxel stands for `growth` of the network's."""
        return list(
            split(whole(shape), _BLOCK_VALUES / (self.label_space.count + self.features) / growth, self.dimensions == 2)
        )

    @torch.no_grad()
    def probabilities(self, image: Tensor, box: Box, mirror: bool = False) -> Tensor:
        """(head, z, y, x) for a box of a (channel, z, y, x) image. The network also sees what lies around the box."""
        margins = [min(patch // 4, part.start) for part, patch in zip(box, self.patch)]
        around = [slice(part.start - n, part.stop + patch // 4) for part, n, patch in zip(box, margins, self.patch)]
        block = image[:, *around].to(self.device)
        probabilities = self._tiled(block, self.patch)
        if mirror:
            self.views.refine(probabilities, block)
        return probabilities[:, *(slice(n, n + part.stop - part.start) for part, n in zip(box, margins))]

    def indices(self, image: Tensor) -> np.ndarray:
        """The image's class indices, from one view."""
        indices = np.empty(image.shape[1:], np.uint8)
        for box in self.blocks(indices.shape):
            indices[box] = self.label_space.indices(self.probabilities(image, box)).cpu().numpy()
        return indices

    def _tiled(self, image: Tensor, smallest: Sequence[int]) -> Tensor:
        """Split one axis after another into overlapping tiles that fade into each other. Pad to `smallest`."""
        tiles = [_TILE_PATCHES[self.dimensions] * patch for patch in self.patch]
        axis = next((axis for axis in range(3)[-self.dimensions :] if image.shape[axis + 1] > tiles[axis]), None)
        if axis is None:
            return self._forward(image, smallest)
        size, overlap = image.shape[axis + 1], self.patch[axis] // 3
        count = math.ceil((size - overlap) / (tiles[axis] - overlap))
        step = math.ceil(((size - overlap) / count + overlap) / self.multiple[axis]) * self.multiple[axis] - overlap
        ramp = (torch.arange(overlap, device=self.device) + 0.5) / overlap
        result = torch.empty(self.label_space.count, *image.shape[1:], device=self.device)
        for start in range(0, size - overlap, step):
            length = min(step + overlap, size - start)
            tile = self._tiled(image.narrow(axis + 1, start, length), smallest).movedim(axis + 1, -1)
            place = result.narrow(axis + 1, start, length).movedim(axis + 1, -1)
            if start:
                tile[..., :overlap] = place[..., :overlap].lerp(tile[..., :overlap], ramp)
            place.copy_(tile)
        return result

    def _forward(self, image: Tensor, smallest: Sequence[int]) -> Tensor:
        padded, (_, *inside) = pad_nd_image(
            image.to(self.dtype), smallest, return_slicer=True, shape_must_be_divisible_by=self.multiple
        )
        batch = padded.transpose(0, 1) if self.dimensions == 2 else padded[None]
        results = []
        for items in batch.split(max(1, _BATCH_VOXELS[self.device.type] // batch[0, 0].numel())):
            logits = self.network(packed(items, self.features).contiguous(memory_format=self.layout))[
                :, :, *inside[-self.dimensions :]
            ]
            plain = logits.to(torch.float32, memory_format=torch.contiguous_format)
            results.append(self.label_space.probabilities(plain))
        return torch.cat([result.transpose(0, 1) for result in results], 1) if self.dimensions == 2 else results[0][0]
