"""A whole training step as one CUDA graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

State = Callable[[], dict[str, Tensor]]
_WARM_UP_STEPS = 3


@contextmanager
def undone(state: State) -> Iterator[None]:
    """Put every state tensor back in place afterwards. Those that were created meanwhile are sums, and become 0."""
    before = {name: tensor.detach().clone() for name, tensor in state().items()}
    yield
    with torch.no_grad():
        for name, tensor in state().items():
            tensor.copy_(before[name]) if name in before else tensor.zero_()


def replayable(step: Callable[[], None], state: State, device: torch.device) -> Callable[[], None]:
    """On CUDA, capture `step`, which must read and write only tensors that stay in place. Elsewhere, return it."""
    if device.type != "cuda":
        return step
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    # Benchmarking pays only here, where shapes are fixed; in prediction it would repeat for every scan.
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        with undone(state):  # cuDNN picks its algorithms and libraries allocate on first use: neither can be captured
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(_WARM_UP_STEPS):
                    step()
            torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):  # NCCL's watchdog is a thread
            step()
    return graph.replay
