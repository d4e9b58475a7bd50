"""Finding all that a trainer holds, so that a method needs no code to be resumed or to have a step undone."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from semiseg.engine.optimiser import Optimiser
from semiseg.engine.running_means import RunningMeans

State = Callable[[], dict[str, Tensor]]


def tensors_of(trainer: object) -> dict[str, Tensor]:
    """Every tensor that is an attribute, or in a network, optimiser or log that is one."""
    state: dict[str, Tensor] = {}
    for name, part in vars(trainer).items():
        if isinstance(part, nn.Module):
            tensors = itertools.chain(part.named_parameters(), part.named_buffers())
            state |= {f"{name}.{key}": tensor for key, tensor in tensors}
        elif isinstance(part, Optimiser):
            state |= {f"{name}.{index}": tensor for index, tensor in enumerate(part.state())}
        elif isinstance(part, torch.optim.Optimizer):
            for index, own in part.state_dict()["state"].items():
                state |= {f"{name}.{index}.{key}": value for key, value in own.items() if isinstance(value, Tensor)}
        elif isinstance(part, RunningMeans):
            state |= {f"{name}.{key}": total for key, total in part.sums.items()}
        elif isinstance(part, Tensor):
            state[name] = part
    return state


def torch_optimisers(trainer: object) -> dict[str, torch.optim.Optimizer | LRScheduler]:
    """These create their state on first use and keep some of it in Python, so they are saved as state dicts."""
    return {name: part for name, part in vars(trainer).items() if isinstance(part, torch.optim.Optimizer | LRScheduler)}


@contextmanager
def undone(state: State) -> Iterator[dict[str, Tensor]]:
    """Put every tensor back in place afterwards. Those that were created meanwhile are sums, and become 0."""
    before = {name: tensor.detach().clone() for name, tensor in state().items()}
    try:
        yield before
    finally:
        with torch.no_grad():
            for name, tensor in state().items():
                tensor.copy_(before[name]) if name in before else tensor.zero_()
