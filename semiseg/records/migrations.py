"""All that semiseg knows about older stored formats. Each function turns a record of format 1 into format 2."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from semiseg.errors import SemisegError

FORMAT = 2
Stored = dict[str, Any]


def upgraded(stored: Stored, kind: str, path: Path) -> Stored:
    """`kind` is the name of the record's class."""
    if stored.get("format") not in range(1, FORMAT + 1):
        raise SemisegError(
            f"{path} has format {stored.get('format')}, and this semiseg reads 1 to {FORMAT}. Upgrade semiseg."
        )
    return _FROM_FORMAT_1[kind](stored) if stored["format"] == 1 and kind in _FROM_FORMAT_1 else stored


def _manifest(stored: Stored) -> Stored:
    """Without a signature, a case is examined again, by the readers of today."""
    return stored | {"fingerprints": {name: each | {"signature": ""} for name, each in stored["facts"].items()}}


_FROM_FORMAT_1: dict[str, Callable[[Stored], Stored]] = {"Prepared": _manifest}
