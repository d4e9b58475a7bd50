"""Requests to save and stop."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PARENT = os.getppid()


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """An event that Ctrl-C, SIGTERM and, where it exists, SIGUSR1 set instead of ending the process."""
    requested = threading.Event()
    names = ("SIGINT", "SIGTERM", "SIGUSR1") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    previous = {number: signal.signal(number, lambda *_: requested.set()) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def launcher_is_gone() -> bool:
    """torchrun does not pass SIGUSR1 on. It dies of it, and leaves its workers to notice."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.getppid() != _PARENT
