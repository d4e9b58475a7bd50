"""Showing that a long phase moves: a bar on a terminal, a line now and then in a log, and a caller's callbacks."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from tqdm import tqdm

from semiseg.errors import Interrupted

log = logging.getLogger(__name__)
Item = TypeVar("Item")

_QUIET_SECONDS = 3  # a shorter phase shows nothing
_SECONDS_BETWEEN_LINES = 30


@dataclass(frozen=True)
class Status:
    phase: str  # such as "Training"
    done: int
    total: int
    detail: str = ""


@dataclass(frozen=True)
class _Callbacks:
    progress: Callable[[Status], object] | None = None
    cancel: Callable[[], bool] | None = None


_callbacks: ContextVar[_Callbacks | None] = ContextVar("callbacks", default=None)


@contextmanager
def watched(
    progress: Callable[[Status], object] | None = None, cancel: Callable[[], bool] | None = None
) -> Iterator[None]:
    """Follow or stop whatever semiseg does in this thread, inside the `with` block.

    Args:
        progress: Called after each scan and each training step, with `.phase`, `.done`, `.total` and `.detail`.
        cancel: Asked as often. Once it returns true, a training saves its state, and `Interrupted` is raised.
    """
    token = _callbacks.set(_Callbacks(progress, cancel))
    try:
        yield
    finally:
        _callbacks.reset(token)


def is_cancelled() -> bool:
    return bool((callbacks := _callbacks.get()) and callbacks.cancel and callbacks.cancel())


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
        if (callbacks := _callbacks.get()) and callbacks.progress:
            callbacks.progress(Status(self.title, self.done, self.total, self.detail))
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
            if is_cancelled():
                raise Interrupted("Stopped on request.")
            yield item
            progress.advance()
    finally:
        progress.close()
