"""Pretrained features of a picture or slice: a frozen DINOv2 (Oquab et al., 2024), reduced by PCA.

They are computed once per scan and then travel as further channels of its image, so every warp and mix moves them too.
"""

import functools
import logging
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from semiseg.devices import compute_dtype
from semiseg.errors import SemisegError
from semiseg.files import last_line
from semiseg.records.backbones import BACKBONES
from semiseg.records.plans import Plans

log = logging.getLogger(__name__)
_PREFIX = "backbone."  # of its entries among a model's weights
_BLOCKS = [2, 5, 8, 11]
_TOKEN = 14  # pixels
TOKENS = 24**2  # per slice
_SLICES_AT_ONCE = {"cuda": 64, "cpu": 2, "mps": 8}


class Backbone(nn.Module):
    mean: Tensor
    basis: Tensor

    def __init__(self, plans: Plans, weights: Mapping[str, Tensor], device: torch.device) -> None:
        """`weights` are a model's, or else the `pretrained` ones, and then `fit` has to follow."""
        import timm  # late: it is slow to import

        super().__init__()
        with torch.device("meta"):
            self.vit = timm.create_model(BACKBONES[plans.info.settings.backbone].timm_name, dynamic_img_size=True)
        self.register_buffer("mean", torch.zeros(len(_BLOCKS) * self.vit.embed_dim))
        self.register_buffer("basis", torch.zeros(len(self.mean), plans.feature_channels))
        self.stored = {name.removeprefix(_PREFIX): weights[name] for name in weights if name.startswith(_PREFIX)}
        self.load_state_dict({"mean": self.mean, "basis": self.basis} | self.stored, assign=True)
        self.device, self.dtype = device, compute_dtype(device)
        self.vit.to(device, self.dtype).eval().requires_grad_(False)

    def weights(self) -> dict[str, Tensor]:
        return {_PREFIX + name: each for name, each in (self.stored | {"mean": self.mean, "basis": self.basis}).items()}

    @torch.no_grad()
    def tokens(self, pictures: Tensor) -> np.ndarray:
        """(token channel, z, y, x) for the result of `as_pictures`."""
        parts = []
        for part in pictures.split(_SLICES_AT_ONCE[self.device.type]):
            part = part.to(self.device, self.dtype).expand(-1, 3, -1, -1)
            blocks = self.vit.forward_intermediates(part, _BLOCKS, norm=True, intermediates_only=True)
            parts.append(torch.cat(blocks, 1).half().cpu())
        return torch.cat(parts).transpose(0, 1).numpy()

    def fit(self, scans: Iterable[np.ndarray]) -> None:
        """Find the main directions of these scans' tokens, and whiten them half-way."""
        sample = torch.cat([torch.from_numpy(each[:, :: -(-each.shape[1] // 4)]).flatten(1) for each in scans], 1)
        variances, directions = torch.linalg.eigh(sample.float().cov().double())
        count = self.basis.shape[1]
        deviations, directions = variances[-count:].clamp_min(1e-6).sqrt(), directions[:, -count:]
        signs = directions.gather(0, directions.abs().argmax(0)[None]).sign()  # the same on every machine
        self.mean = sample.float().mean(1)
        self.basis = (directions * signs / (deviations * deviations.mean()).sqrt()).float()

    def joined(self, image: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """A (channel, z, y, x) image, with its features as further channels."""
        features = (torch.from_numpy(tokens).float().movedim(0, -1) - self.mean) @ self.basis
        features = functional.interpolate(features.movedim(-1, 1), image.shape[2:], mode="bilinear")
        return np.concatenate([image, features.transpose(0, 1).numpy()])


def has_backbone(weights: Mapping[str, Tensor]) -> bool:
    return f"{_PREFIX}basis" in weights


def without_backbone(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in weights.items() if not name.startswith(_PREFIX)}


def as_pictures(image: np.ndarray, spacing: Sequence[float]) -> Tensor:
    """A normalised image's slices at the backbone's size, in true proportions. Three channels count as colour."""
    aspect = np.clip(image.shape[2] * spacing[-2] / (image.shape[3] * spacing[-1]), 1 / 16, 16)
    shape = [_TOKEN * round(math.sqrt(TOKENS * ratio)) for ratio in (aspect, 1 / aspect)]
    slices = torch.from_numpy(image[: 3 if len(image) == 3 else 1]).transpose(0, 1)
    return functional.interpolate(slices, shape, mode="bilinear", antialias=True).half()


@functools.cache
def pretrained(backbone: str) -> dict[str, Tensor]:
    """The published weights, in the precision that a model stores them in."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from safetensors.torch import load_file

    model = BACKBONES[backbone]
    file = f"timm/{model.timm_name}", "model.safetensors"
    if not isinstance(path := try_to_load_from_cache(*file), str):
        log.info(f"Downloading {model.title} ({file[0]}; {model.megabytes} MB, Apache-2.0) from huggingface.co, once.")
        try:
            path = hf_hub_download(*file)
        except Exception as error:  # the hub has many errors for no connection
            raise SemisegError(f"{model.title} could not be downloaded ({last_line(error)}).") from error
    return {f"{_PREFIX}vit.{name}": tensor.half() for name, tensor in load_file(path).items()}
