"""Perturbations of a network's features: UniMatch's, CCT's three, and AAAFPM (our reconstruction)."""

import torch
from torch import Tensor
from torch.nn import functional

from semiseg.perturbations.intensity import resize
from semiseg.perturbations.patches import space, uniform


def channel_dropout(features: Tensor, rate: float = 0.5) -> Tensor:
    keep = torch.rand(*features.shape[:2], *[1] * (features.ndim - 2), device=features.device) >= rate
    return features * (keep / (1 - rate)).to(features.dtype)


def feature_noise(features: Tensor) -> Tensor:
    return features * torch.empty_like(features[:1]).uniform_(0.7, 1.3)


def element_dropout(features: Tensor, rate: float = 0.3) -> Tensor:
    return functional.dropout(features, rate)


def peak_dropout(features: Tensor) -> Tensor:
    """Zero the voxels where the features are strongest."""
    attention = features.mean(1, keepdim=True)
    return features * (attention < attention.amax(space(features), keepdim=True) * uniform(features, 0.7, 0.9))


@torch.no_grad()
def distinctiveness(stages: list[Tensor], shape: tuple[int, ...]) -> Tensor:
    """AAAFPM's map in 0-1: how unlike its neighbours and its whole image each voxel's hypercolumn is."""
    columns = torch.cat([resize(functional.normalize(stage.float(), dim=1), shape) for stage in stages], 1)
    mean_column = functional.normalize(columns.mean(space(columns), keepdim=True), dim=1)
    columns = functional.normalize(columns, dim=1)
    neighbours = _neighbour_sum(columns) / _neighbour_sum(torch.ones_like(columns[:, :1])).clamp_min(1)
    unlike = 1 - (columns * (neighbours + mean_column)).sum(1, keepdim=True) / 2
    low = unlike.amin(space(unlike), keepdim=True)
    span = unlike.amax(space(unlike), keepdim=True) - low
    return (unlike - low) / span.clamp_min(1e-6) * (span >= 1e-6)


def adaptive_noise(features: Tensor, distinct: Tensor | float, sigma_max: float) -> Tensor:
    """Gaussian noise that spares the distinctive voxels."""
    return (features + torch.randn_like(features) * (sigma_max * (1 - distinct))).to(features.dtype)


def _neighbour_sum(tensor: Tensor) -> Tensor:
    total = tensor
    for axis in space(tensor):
        length, line = tensor.shape[axis] - 1, total
        total = line.clone()
        total.narrow(axis, 1, length).add_(line.narrow(axis, 0, length))
        total.narrow(axis, 0, length).add_(line.narrow(axis, 1, length))
    return total - tensor
