"""nnU-Net's U-Net behind our interface."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
from dynamic_network_architectures.architectures.unet import PlainConvUNet
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from semiseg.networks.interface import Network, Perturbation

DROPOUT_RATES = (0.05, 0.1, 0.2, 0.3, 0.5)


class UNet(PlainConvUNet, Network):
    """It adds no weights, so stock nnU-Net loads it as a PlainConvUNet."""

    encoder: Any
    decoder: Any

    @property
    def stage_count(self) -> int:
        return len(self.encoder.stages)

    @property
    def total_stride(self) -> list[int]:
        return np.prod(self.encoder.strides, 0).tolist()

    def heads(self) -> list[nn.Module]:
        return list(self.decoder.seg_layers)[::-1]

    def skips(self, image: Tensor) -> list[Tensor]:
        return self.encoder(image)

    def decode(self, skips: list[Tensor]) -> Tensor:
        return self.decoder(skips)

    def pyramid(self, image: Tensor, perturbations: Sequence[Perturbation]) -> list[Tensor]:
        with ExitStack() as undo:
            for head, perturb in zip(self.heads()[1:], perturbations):
                undo.enter_context(head.register_forward_pre_hook(lambda _, inputs, own=perturb: own(inputs[0])))
            self.decoder.deep_supervision = True
            undo.callback(setattr, self.decoder, "deep_supervision", False)
            return self(image)

    def detached_decoder(self) -> nn.Module:
        del self.decoder.encoder  # nnU-Net's decoder holds its encoder, but never calls it
        return self.decoder

    def add_dropout(self) -> None:
        for index, stage in enumerate(self.encoder.stages):
            block = stage[-1].convs[0]
            if not block._forward_hooks:
                block.register_forward_hook(partial(_drop, DROPOUT_RATES[min(index, len(DROPOUT_RATES) - 1)]))

    def folded(self) -> Network:
        network: Any = copy.deepcopy(self).eval().requires_grad_(False)
        for block in [module for module in network.modules() if hasattr(module, "all_modules")]:
            block.all_modules = nn.Sequential(fuse_conv_bn_eval(block.conv, block.norm), block.nonlin)
            del block.conv, block.norm
        return network


def _drop(rate: float, block: nn.Module, _: Any, features: Tensor) -> Tensor:
    return functional.dropout(features, rate, block.training)
