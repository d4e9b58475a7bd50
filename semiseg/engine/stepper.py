"""Taking one step: its inputs go into tensors that stay in place, and on a GPU a graph replays the rest."""

import logging
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from semiseg.engine import distributed
from semiseg.engine.replay import Step, capture, checked_replay
from semiseg.engine.schedule import progress_at, rate_at, stage_at
from semiseg.engine.state import State, undone
from semiseg.records.checkpoint import Schedule, Stage
from semiseg.records.plans import ModelInfo
from semiseg.sampling.batches import Batches

log = logging.getLogger(__name__)
_TIMED_SECONDS = 0.7


class Stepper:
    def __init__(self, compute: Callable[[Stage], None], state: State, batches: Batches, info: ModelInfo) -> None:
        self.compute, self.state, self.batches, self.info = compute, state, batches, info
        self.device = batches.anchors.device
        self.record = capture if self.device.type == "cuda" else None
        self.step = 0  # the next, or the one being computed
        # A graph would freeze a Python number.
        self.rate, self.progress, self.done = (torch.zeros((), device=self.device) for _ in range(3))
        self.warnings: list[str] = []
        self._by_start: dict[int, Step] = {}

    def take(self, schedule: Schedule) -> None:
        step, stage = self.step, stage_at(schedule, self.step)
        # Benchmarking pays only here, where shapes are fixed; in prediction it would repeat for every scan.
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            if stage.start not in self._by_start:
                self.release()
                self._by_start[stage.start] = self._prepared(stage, schedule)
            self._set_inputs(step, schedule)
            self._by_start[stage.start]()
        self.step = step + 1

    def release(self) -> None:
        """Free the graph's memory."""
        self._by_start.clear()

    def seconds_per_step(self, schedule: Schedule) -> float:
        """Time a few steps of the last stage, and undo them."""
        times: list[float] = []
        with undone(self.state):
            while distributed.anywhere(len(times) < 3 or (sum(times[1:]) < _TIMED_SECONDS and len(times) < 50))[0]:
                started, self.step = time.monotonic(), schedule.steps - 1
                self.take(schedule)
                self.rate.item()  # waits for the device
                times.append(time.monotonic() - started)
        self.step = 0
        return statistics.median(times[1:])

    def _prepared(self, stage: Stage, schedule: Schedule) -> Step:
        plain, steps = partial(self.compute, stage), (stage.start, (stage.start + stage.stop) // 2)
        if self.record is None:
            return plain
        step, problem = checked_replay(plain, lambda n: self._set_inputs(steps[n], schedule), self.state, self.record)
        if problem and not self.warnings:
            self.warnings.append(f"The step runs without a CUDA graph, and so more slowly, because {problem}.")
            log.warning(self.warnings[0])
        return step

    def _set_inputs(self, step: int, schedule: Schedule) -> None:
        # Seeding every step leaves no generator state to save, and gives each process its own stream.
        seed = int(np.random.SeedSequence([self.info.seed, distributed.rank(), step]).generate_state(1)[0])
        self.step = step
        self.rate.fill_(rate_at(schedule, step, self.info.settings))
        self.progress.fill_(progress_at(schedule, step))
        self.done.fill_(step)
        self.batches.anchors.copy_(self.batches.draw(seed), non_blocking=True)
        _generator(self.device).manual_seed(seed)


def _generator(device: torch.device) -> Any:
    """Whatever has the `manual_seed` of this device alone; `torch.manual_seed` visits every kind of device."""
    return torch.default_generator if device.type == "cpu" else getattr(torch, device.type)
