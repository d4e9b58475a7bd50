"""The U-Net of both papers. Plans name this module, and stock nnU-Net imports it."""

from typing import Any

from dynamic_network_architectures.building_blocks.helper import get_matching_pool_op
from torch import nn

from semiseg.networks.unet import UNet


class ReferenceUNet(UNet):
    """With max pooling, dropout in the encoder and nearest-neighbour upsampling."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        conv, decoder = arguments["conv_op"], self.decoder
        for stage, stride in zip(self.encoder.stages[1:], arguments["strides"][1:]):
            stage[0].convs[0].conv.stride = (1,) * len(stride)
            stage.insert(0, get_matching_pool_op(conv, pool_type="max")(stride))
        for index, up in enumerate(decoder.transpconvs):
            upsample = nn.Upsample(scale_factor=up.stride)
            decoder.transpconvs[index] = nn.Sequential(conv(up.in_channels, up.out_channels, 1), upsample)
            decoder.seg_layers[index] = conv(up.out_channels, decoder.num_classes, 3, padding=1)
        self.add_dropout()
