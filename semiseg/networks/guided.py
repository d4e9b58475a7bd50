"""A U-Net that also sees pretrained features, which come packed into its input."""

from typing import Any

from dynamic_network_architectures.building_blocks.simple_conv_blocks import ConvDropoutNormReLU
from torch import Tensor
from torch.nn import functional

from semiseg.networks.unet import UNet
from semiseg.perturbations.packing import unpacked

_STAGE = 2  # its resolution is about that of the features
_DROPOUT = 0.2


class GuidedUNet(UNet):
    def __init__(self, input_channels: int, feature_channels: int, **arguments: Any) -> None:
        super().__init__(input_channels=input_channels, **arguments)
        self.feature_channels, self.stage = feature_channels, min(_STAGE, self.stage_count - 1)
        layers = {name: arguments[name] for name in ("norm_op", "norm_op_kwargs", "nonlin", "nonlin_kwargs")}
        width = self.encoder.output_channels[self.stage]
        self.guide = ConvDropoutNormReLU(arguments["conv_op"], feature_channels, width, 1, 1, **layers)

    def skips(self, image: Tensor) -> list[Tensor]:
        own, features = unpacked(image, self.feature_channels)
        guide = self.guide(functional.dropout2d(features, _DROPOUT, self.training))
        skips = []
        for index, stage in enumerate(self.encoder.stages):
            own = stage(own)
            if index == self.stage:
                own = functional.dropout2d(own, _DROPOUT, self.training) + functional.interpolate(guide, own.shape[2:])
            skips.append(own)
        return skips

    def forward(self, image: Tensor) -> Tensor:
        return self.decode(self.skips(image))
