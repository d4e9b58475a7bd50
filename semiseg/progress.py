"""Showing that a long phase moves: a bar on a terminal, and a line now and then in a log."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)
Item = TypeVar("Item")

_QUIET_SECONDS = 3  # a shorter phase shows nothing
_SECONDS_BETWEEN_LINES = 30


class Progress:
    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self.title, self.total, self.done, self.detail = title, total, done, ""
        self._last_line, self._next_line = (time.monotonic(), done), time.monotonic() + _QUIET_SECONDS
        self._bar = tqdm(
            desc=title,
            total=total,
            initial=done,
            disable=None if log.isEnabledFor(logging.INFO) else True,
            delay=1,
            leave=False,
            smoothing=0.02,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {n}/{total}, {remaining} left{postfix}",
        )

    def advance(self) -> None:
        self.done += 1
        self._bar.total, self._bar.postfix = self.total, self.detail
        self._bar.update()
        if self._bar.disable and (now := time.monotonic()) > self._next_line and self.done < self.total:
            left = (now - self._last_line[0]) / (self.done - self._last_line[1]) * (self.total - self.done)
            parts = [f"{self.title}: {self.done}/{self.total}", f"{tqdm.format_interval(left)} left", self.detail]
            log.info(", ".join(filter(None, parts)))
            self._last_line, self._next_line = (now, self.done), now + _SECONDS_BETWEEN_LINES

    def close(self) -> None:
        self._bar.close()


def tracked(items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
    """The items, with progress shown as each is dealt with."""
    progress = Progress(title, total)
    try:
        for item in items:
            yield item
            progress.advance()
    finally:
        progress.close()
