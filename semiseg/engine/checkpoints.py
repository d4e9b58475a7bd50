"""Saving a run's state, and knowing when to."""

import logging
import signal
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from semiseg.errors import SemisegError
from semiseg.files import FORMAT_VERSION, check_version
from semiseg.inference.model_files import load_tensors, save_tensors

log = logging.getLogger(__name__)
_KEPT = 2


def save_checkpoint(folder: Path, step: int, state: dict[str, Any]) -> None:
    path = folder / f"checkpoint_{step:09}.pth"
    save_tensors(path, {"format": FORMAT_VERSION, **state})
    for older in [other for other in _checkpoints(folder) if other <= path][_KEPT:]:
        older.unlink()


def newest_checkpoint(folder: Path) -> dict[str, Any] | None:
    for path in _checkpoints(folder):
        try:
            with zipfile.ZipFile(path) as archive:  # torch does not verify the checksums
                state = None if archive.testzip() else load_tensors(path)
        except (zipfile.BadZipFile, SemisegError):
            state = None
        if state is not None:
            return check_version(state, path)
        log.warning(f"{path} is damaged, so the run continues from before it.")
    return None


def _checkpoints(folder: Path) -> list[Path]:
    return sorted(folder.glob("checkpoint_*.pth"), reverse=True)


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
