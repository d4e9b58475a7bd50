"""The pretrained models that `backbone` may name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dinov2:
    size: str
    megabytes: int
    steps_per_slice: float  # a CPU takes as many training steps in the time of one slice's features

    @property
    def title(self) -> str:
        return f"DINOv2-{self.size}"

    @property
    def timm_name(self) -> str:
        return f"vit_{self.size}_patch14_dinov2.lvd142m"


BACKBONES = {"dinov2": Dinov2("small", 88, 4), "dinov2-base": Dinov2("base", 346, 10)}
