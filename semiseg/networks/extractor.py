"""Pretrained timm models. Their weights are downloaded only when a user's option asks for them."""

import logging
from typing import Any

import timm
from torch import Tensor, nn

from semiseg.errors import SemisegError
from semiseg.files import last_line
from semiseg.perturbations.intensity import to_unit

log = logging.getLogger(__name__)


def timm_stages(name: str, pretrained: bool, **arguments: Any) -> Any:
    if pretrained:
        log.info(f"Loading the weights of {name}; timm downloads them from huggingface.co once, and caches them.")
    try:
        return timm.create_model(name, pretrained=pretrained, features_only=True, **arguments)
    except Exception as error:  # timm and the hub have many errors for a wrong name or no connection
        raise SemisegError(
            f"timm cannot load {name}: {last_line(error)}. Check the name and the connection."
        ) from error


class Extractor(nn.Module):
    """A frozen model's stages for the first channel of a batch. It sees a 3D patch slice by slice."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = timm_stages(name, pretrained=True).eval().requires_grad_(False)
        for statistic in ("mean", "std"):
            values = Tensor(self.model.pretrained_cfg[statistic])
            self.register_buffer(statistic, values[:, None, None])

    def forward(self, image: Tensor) -> list[Tensor]:
        grey = to_unit(image[:, :1])[0].reshape(-1, 1, *image.shape[-2:])
        stages = self.model((grey - self.mean) / self.std)
        if getattr(self.model, "output_fmt", None) == "NHWC":
            stages = [stage.movedim(-1, 1) for stage in stages]
        return [stage.unflatten(0, (len(image), *image.shape[2:-2])).movedim(-3, 1) for stage in stages]
