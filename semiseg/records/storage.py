"""Reading and writing records, stamped with the format's version."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec

from semiseg.errors import SemisegError
from semiseg.files import plain_value, read_json, write_json
from semiseg.records.migrations import FORMAT, upgraded

Record = TypeVar("Record")


def stamped(record: Any, kept: tuple[type, ...] = ()) -> dict[str, Any]:
    """The record as dicts, lists, text and numbers. Values of the `kept` types stay as they are."""
    return {"format": FORMAT} | msgspec.to_builtins(record, builtin_types=kept, enc_hook=plain_value)


def from_builtins(stored: Any, kind: type[Record], path: Path) -> Record:
    """The record that `path` held, upgraded and validated."""
    try:
        return msgspec.convert(upgraded(stored, kind.__name__, path), kind, dec_hook=lambda kind, value: kind(value))
    except (LookupError, TypeError, ValueError, AttributeError, msgspec.ValidationError) as error:
        raise SemisegError(f"{path} has been changed or damaged ({error}). Restore it, or copy it again.") from error


def write_record(path: Path, record: Any) -> None:
    write_json(path, stamped(record))


def read_record(path: Path, kind: type[Record], **fields: Any) -> Record:
    """`fields` replace stored ones that depend on where the file lies."""
    return from_builtins(read_json(path) | fields, kind, path)
