"""Showing a run's progress: a bar on a terminal, a line now and then in a log, and TensorBoard if it is installed."""

import importlib.util
import logging
import time
from pathlib import Path
from typing import Any

from tqdm import tqdm

from semiseg.evaluation.scores import mean

log = logging.getLogger(__name__)


class Progress:
    def __init__(self, start: int, steps: int, names: list[str], folder: Path, shown: bool) -> None:
        self.names, self.steps, self.shown = names, steps, shown
        self.start, self.started = start, time.monotonic()
        self.last_tenth = 10 * start // steps
        visible = shown and log.isEnabledFor(logging.INFO)
        layout = "{percentage:3.0f}%|{bar}| {n}/{total}, {remaining} left{postfix}"
        self.bar = tqdm(
            total=steps, initial=start, disable=None if visible else True, bar_format=layout, smoothing=0.02
        )
        self.board = None
        if shown and importlib.util.find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(str(folder / "tensorboard"), purge_step=start + 1)

    def epoch(self, record: dict[str, Any]) -> None:
        step, parts = record["step"], []
        if "validation Dice" in record:
            parts.append(f"validation Dice {100 * mean(record['validation Dice']):.1f}")
        if "kept" in record:
            kept = " ".join(f"{name} {share:.0%}" for name, share in zip(self.names, record["kept"]))
            parts.append(f"pseudo-labels kept: {kept}")
        self.bar.set_postfix_str(", ".join(parts))
        if self.shown and self.bar.disable and 10 * step // self.steps > self.last_tenth:
            self.last_tenth = 10 * step // self.steps
            left = (time.monotonic() - self.started) / max(step - self.start, 1) * (self.steps - step)
            self.start, self.started = step, time.monotonic()  # pre-training steps are quicker than the rest
            log.info(", ".join([f"Step {step}/{self.steps}", f"{tqdm.format_interval(left)} left", *parts]))
        for name, values in record.items():
            if self.board and isinstance(values, list):
                for title, value in zip(self.names if len(values) > 1 else ["value"], values):
                    self.board.add_scalar(f"{name}/{title}", value, step)

    def close(self) -> None:
        self.bar.close()
        if self.board:
            self.board.close()
