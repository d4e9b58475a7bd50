"""Exponential moving averages of a network's weights."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def frozen_copy(network: Module) -> Module:
    return copy.deepcopy(network).requires_grad_(False)


@torch.no_grad()
def ema_update(average: nn.Module, network: nn.Module, decay: Tensor | float, buffers: bool = True) -> None:
    """average = decay * average + (1 - decay) * network. A state dict would list nnU-Net's shared layers twice."""
    pairs: list[tuple[Tensor, Tensor]] = list(zip(average.parameters(), network.parameters()))
    if buffers:
        pairs += [pair for pair in zip(average.buffers(), network.buffers()) if pair[0].is_floating_point()]
    own, other = map(list, zip(*pairs))
    torch._foreach_add_(own, torch._foreach_mul(torch._foreach_sub(other, own), 1 - decay))
