"""A whole training step as one CUDA graph, used only if it computes what the plain step does.

torch.compile is not used: it takes a minute to start, and made a CPU step no faster.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor

from semiseg.engine import distributed
from semiseg.engine.state import State, undone
from semiseg.files import last_line

Step = Callable[[], None]
_WARM_UP_STEPS = 3
_NOISE_FACTOR = 4  # times the difference between two plain steps: a GPU does not add in a fixed order
_TOLERANCE = 0.05  # of the step's own change


def capture(step: Step) -> Step:
    """Record `step`, which must read and write only tensors that stay in place. Its warm-up runs it for real."""
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP_STEPS):  # cuDNN picks its algorithms and libraries allocate on first use
            step()
        _refuse_host_reads(step)
        try:
            with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):  # NCCL has a thread
                step()
        except RuntimeError:
            generator.graphsafe_set_state(generator.clone_state())  # or it would refuse to draw outside a capture
            raise
    torch.cuda.current_stream().wait_stream(side)
    return graph.replay


def _refuse_host_reads(step: Step) -> None:
    """The usual obstacle, found here with a clear message and before a broken capture can upset the device."""
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
        try:
            step()
        finally:
            torch.cuda.set_sync_debug_mode("default")


def checked_replay(
    step: Step, set_inputs: Callable[[int], None], state: State, record: Callable[[Step], Step]
) -> tuple[Step, str | None]:
    """The step as `record` captures it; or the plain step, and why. The state is left as it was.

    The two are compared on other inputs than those of the capture, so that a value frozen in the graph shows.
    """
    replay, problem = step, None
    try:
        with undone(state):
            set_inputs(0)
            replay = record(step)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        problem = f"it cannot be captured ({last_line(error.__context__ or error)})"
    if distributed.anywhere(bool(problem))[0]:
        return step, problem or "another process cannot capture it"

    def changes(run: Step) -> dict[str, Tensor]:
        """By attribute, so that a large network cannot hide a small tensor."""
        set_inputs(1)
        with undone(state) as before:
            run()
            parts = defaultdict(list)
            for name, tensor in state().items():
                parts[name.partition(".")[0]].append((tensor.detach().float() - before.get(name, 0)).flatten().cpu())
        return {name: torch.cat(each) for name, each in parts.items()}

    plain, again, replayed = changes(step), changes(step), changes(replay)
    allowed = {
        name: _NOISE_FACTOR * (again[name] - own).norm() + _TOLERANCE * own.norm() for name, own in plain.items()
    }
    differing = [name for name, own in plain.items() if not (replayed[name] - own).norm() <= allowed[name]]
    if distributed.anywhere(bool(differing))[0]:
        return step, f"its replay disagrees with it in {', '.join(differing) or 'another process'}"
    return replay, None
