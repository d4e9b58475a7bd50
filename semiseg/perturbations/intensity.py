"""Changes of brightness, contrast, sharpness and noise, drawn for each batch item."""

import torch
from torch import Tensor
from torch.nn import functional

from semiseg.perturbations.patches import chance, space, uniform


def fast_intensity(image: Tensor, strength: float = 1.0) -> Tensor:
    """The default recipe's changes, for z-scored images."""

    def sometimes(probability: float, low: float, high: float) -> Tensor:
        return strength * chance(image, probability) * uniform(image, low, high)

    unit, low, span = to_unit(image)
    unit = unit.clamp_min(1e-6).log().mul_(sometimes(0.6, -0.5, 0.5).exp())
    coarse = torch.rand(len(image), 1, *[4] * (image.ndim - 2), device=image.device) * 2 - 1
    unit = unit.add_(resize(coarse * sometimes(0.5, 0, 0.3), image.shape[2:])).exp_()
    image = blur(unit * span + low, sometimes(0.35, 0.3, 1.3), radius=3)
    changed = strength * chance(image, 0.8)
    image = image * (changed * uniform(image, -0.4, 0.4)).exp() + changed * uniform(image, -0.4, 0.4)
    return image + torch.randn_like(image) * sometimes(0.3, 0, 0.15)


def colour_jitter(image: Tensor) -> Tensor:
    """UniMatch's brightness and contrast factors."""
    unit, low, span = to_unit(image)
    changed = chance(image, 0.8)
    unit = (unit * (1 + changed * uniform(image, -0.5, 0.5))).clamp(0, 1)
    mean = unit.mean(space(image), keepdim=True)
    return (mean + (unit - mean) * (1 + changed * uniform(image, -0.5, 0.5))).clamp(0, 1) * span + low


def paper_intensity(image: Tensor) -> Tensor:
    """UniMatch's strong view, before CutMix."""
    return blur(colour_jitter(image), chance(image, 0.5) * uniform(image, 0.1, 2.0), radius=5)


def input_noise(image: Tensor, std: float = 0.1) -> Tensor:
    """SSL4MIS's clipped Gaussian noise, on the image's own range."""
    return image + (torch.randn_like(image) * std).clamp(-2 * std, 2 * std) * to_unit(image)[2]


def to_unit(image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each image and channel scaled to 0-1, with the offset and span that undo it."""
    low = image.amin(space(image), keepdim=True)
    span = (image.amax(space(image), keepdim=True) - low).clamp_min(1e-6)
    return (image - low) / span, low, span


def blur(image: Tensor, sigma: Tensor, radius: int | None = None) -> Tensor:
    """A Gaussian of each item's own width over the last two axes, as two small matrix products."""
    width = sigma.reshape(-1, *[1] * (image.ndim - 1)).clamp_min(1e-3)
    for _ in range(2):
        line = torch.arange(image.shape[-1], device=image.device)
        distance = (line[:, None] - line).abs()
        kernel = (-0.5 * (distance / width).square()).clamp_min(-30).exp()  # smaller values are slow denormals
        kernel = kernel if radius is None else kernel * (distance <= radius)
        image = (image @ (kernel / kernel.sum(-2, keepdim=True))).transpose(-1, -2)
    return image.contiguous()


def resize(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return functional.interpolate(tensor, shape, mode="bilinear" if len(shape) == 2 else "trilinear")
