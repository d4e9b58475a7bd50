"""Reading and writing records as JSON, stamped with the format's version."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from semiseg.errors import SemisegError
from semiseg.files import read_json, write_bytes
from semiseg.records.migrations import FORMAT, upgraded

Record = TypeVar("Record")


def as_builtins(record: Any) -> Any:
    """Dicts, lists, text and numbers only."""
    return msgspec.to_builtins(record, enc_hook=lambda value: str(value) if isinstance(value, Path) else value.tolist())


def from_builtins(stored: Any, kind: type[Record], path: Path) -> Record:
    """The record that `path` held, upgraded and validated."""
    try:
        return msgspec.convert(upgraded(stored, kind.__name__, path), kind, dec_hook=lambda kind, value: kind(value))
    except (LookupError, TypeError, ValueError, msgspec.ValidationError) as error:
        raise SemisegError(f"{path} has been changed or damaged ({error}). Restore it, or copy it again.") from error


def stamped(record: Any) -> dict[str, Any]:
    return {"format": FORMAT} | as_builtins(record)


def write_record(path: Path, record: Any) -> None:
    write_bytes(path, msgspec.json.format(msgspec.json.encode(stamped(record)), indent=1) + b"\n")


def read_record(path: Path, kind: type[Record], **fields: Any) -> Record:
    """`fields` replace stored ones that depend on where the file lies."""
    return from_builtins(read_json(path) | fields, kind, path)
