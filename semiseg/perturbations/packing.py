"""Pretrained features inside a batch of 2D images, after the scan's own channels.

They are smooth, so each 4 x 4 cell of one channel holds 16 features of that cell. Joining, tiling and pasting images
then treats their features rightly, at a sixteenth of the cost. Only a warp has to unpack them.
"""

import torch
from torch import Tensor
from torch.nn import functional

CELL = 4
CELL_CENTRES = (slice(CELL // 2, None, CELL),) * 2


def packed(image: Tensor, features: int) -> Tensor:
    """`image` has this many features as its last channels, at full resolution."""
    if not features:
        return image
    return joined(image[:, :-features], image[:, -features:, *CELL_CENTRES])


def joined(own: Tensor, cells: Tensor) -> Tensor:
    return torch.cat([own.contiguous(), functional.pixel_shuffle(cells.contiguous(), CELL)], 1)


def unpacked(image: Tensor, features: int) -> tuple[Tensor, Tensor]:
    """The scan's own channels, and the features of each cell."""
    own, cells = image.tensor_split([-features // CELL**2], 1)
    return own, functional.pixel_unshuffle(cells, CELL)
