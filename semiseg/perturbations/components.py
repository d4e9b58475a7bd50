"""Connected components with fixed shapes and no reads back to the host, for use inside a captured step."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def largest_component(masks: Tensor) -> Tensor:
    """Keep the largest component of each channel of (batch, channel, *space) masks of 0 and 1."""
    flat = masks.flatten(0, 1).flatten(1)
    voxels = flat.shape[1]
    pool = functional.max_pool2d if masks.ndim == 4 else functional.max_pool3d
    # Each voxel points at the highest-numbered one it is known to touch; number 0 is the background.
    parent = functional.pad(flat * torch.arange(1, voxels + 1, device=masks.device), (1, 0)).long()
    for _ in range(math.ceil(math.log2(voxels)) // 2 + 1):
        highest = pool(parent[:, 1:].float().reshape(masks.shape), 3, 1, 1).reshape(flat.shape) * flat
        parent = parent.scatter_reduce(1, parent[:, 1:], highest.long(), "amax")
        for _ in range(3):
            parent = parent.gather(1, parent)
    sizes = torch.zeros_like(parent, dtype=flat.dtype).scatter_add(1, parent[:, 1:], flat)
    return (parent[:, 1:] == sizes.argmax(1, keepdim=True)).reshape(masks.shape) * masks
