"""The U-Net of both papers: max pooling, dropout in the encoder and nearest-neighbour upsampling."""

from functools import partial
from typing import Any

from dynamic_network_architectures.architectures.unet import PlainConvUNet
from dynamic_network_architectures.building_blocks.helper import get_matching_pool_op
from torch import Tensor, nn
from torch.nn import functional

DROPOUT_RATES = (0.05, 0.1, 0.2, 0.3, 0.5)


class ReferenceUNet(PlainConvUNet):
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
        add_dropout(self)


def add_dropout(network: Any) -> None:
    """Dropout between each encoder stage's convolutions. It is a hook, so the weights keep nnU-Net's names."""
    for index, stage in enumerate(network.encoder.stages):
        block = stage[-1].convs[0]
        if not block._forward_hooks:
            block.register_forward_hook(partial(_drop, DROPOUT_RATES[min(index, len(DROPOUT_RATES) - 1)]))


def _drop(rate: float, block: nn.Module, _: Any, features: Tensor) -> Tensor:
    return functional.dropout(features, rate, block.training)
