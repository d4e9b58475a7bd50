"""Several processes under torchrun. Every function also works in a lone process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from semiseg.errors import SemisegError

Result = TypeVar("Result")


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


@contextmanager
def process_group(device: str | None) -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    uses_cuda = device in (None, "cuda") and torch.cuda.is_available()
    if uses_cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("cpu:gloo,cuda:nccl" if uses_cuda else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def average_(tensors: list[Tensor]) -> None:
    """Replace each tensor by its mean over the processes, in one exchange."""
    if tensors and world_size() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, part in zip(tensors, (flat / world_size()).split([tensor.numel() for tensor in tensors])):
            tensor.copy_(part.view(tensor.shape))


def anywhere(*flags: bool) -> list[bool]:
    """For each flag, whether any process has it set."""
    if world_size() == 1:
        return list(flags)
    counts = torch.tensor(flags, dtype=torch.int32)
    dist.all_reduce(counts)
    return (counts > 0).tolist()


def from_first(value: Any) -> Any:
    """The first process's value. The others wait for it."""
    box = [value]
    if world_size() > 1:
        dist.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]


def in_first_process(work: Callable[[], Result]) -> Result:
    """Every process gets the first one's result or error, so none is left waiting."""
    result: Any = None
    try:
        result = None if rank() else work()
    except SemisegError as error:
        result = error
    if isinstance(result := from_first(result), SemisegError):
        raise result
    return result
