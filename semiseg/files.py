"""Reading and writing files so that a kill or a full disk never leaves one that looks whole."""

import csv
import errno
import hashlib
import io
import itertools
import json
import math
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from semiseg.errors import SemisegError

PARTIAL = ".partial-"
REPLACED = "replaced"
_PLAIN_SUFFIX = re.compile(r"\.\w{1,8}", re.ASCII)


@contextmanager
def atomic(path: Path, staging: Path | None = None) -> Iterator[Path]:
    """Yield a hidden path with the ending in lower case, which becomes `path` once it is written and on the disk."""
    staging = staging or path.parent
    ending = "".join(suffix for suffix in path.suffixes[-2:] if _PLAIN_SUFFIX.fullmatch(suffix))
    partial = staging / f"{PARTIAL}{uuid.uuid4().hex[:8]}{ending.lower()}"
    try:
        for folder in (path.parent, staging):
            folder.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:  # torch, ITK and blosc2 report a full disk as RuntimeError
        if isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG:
            raise SemisegError(f"Could not write {path}: its name is too long. Give the scan a shorter one.") from error
        raise SemisegError(f"Could not write {path}: {last_line(error)}. Check free space and permissions.") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def swap_folder(staged: Path, target: Path) -> None:
    """Rename `staged` to `target`, which is never a mix of two. Meanwhile the old one lies beside `staged`."""
    replaced = staged.with_name(REPLACED)
    if target.exists():
        shutil.rmtree(replaced, ignore_errors=True)
        target.rename(replaced)
    staged.rename(target)
    shutil.rmtree(replaced, ignore_errors=True)


def set_aside(paths: Sequence[Path], folder: Path) -> list[Path]:
    """Move files of a folder to a dated place in its hidden `.replaced`, where no command looks. Returns where."""
    date = time.strftime("%Y-%m-%d_%H-%M-%S")
    places = (folder / f".{REPLACED}" / (date + f"_{number}" * (number > 1)) for number in itertools.count(1))
    place = next(place for place in places if not place.exists())
    kept = [place / path.relative_to(folder) for path in paths]
    for path, target in zip(paths, kept):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)
    return kept


def last_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1].rstrip(".")


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """As UTF-8. The bytes of a file name that is not UTF-8 are spelled out."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: Path, content: Any) -> None:
    """NaN, which JSON lacks, becomes null. msgspec's own encoder refuses file names that are not UTF-8."""
    plain = json.loads(json.dumps(msgspec.to_builtins(content, enc_hook=plain_value)), parse_constant=lambda _: None)
    write_text(path, json.dumps(plain, indent=1, ensure_ascii=False) + "\n")


def plain_value(value: Any) -> Any:
    """A path or a NumPy value as JSON can hold it."""
    return str(value) if isinstance(value, Path) else value.tolist()


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise SemisegError(f"{path} is not valid JSON: {error}. Correct it or restore it.") from error
    if not isinstance(content, dict):
        raise SemisegError(f"{path} should hold one JSON object, in braces. Correct it or restore it.")
    return content


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]], columns: Iterable[str] = ()) -> None:
    """`columns` come first, and are there even if no row is."""
    rows = list(rows)
    text = io.StringIO()
    writer = csv.writer(text)
    columns = list(dict.fromkeys([*columns, *(column for row in rows for column in row)]))
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column, "")) for column in columns] for row in rows)
    write_text(path, text.getvalue())


def drop_rows(path: Path, first_cell: str) -> None:
    """From a table of `write_csv`'s. It is many times faster than writing the table again."""
    text, unwanted = io.StringIO(), _cell(first_cell).encode(errors="backslashreplace").decode()
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        rows = csv.reader(file)
        csv.writer(text).writerows([next(rows, []), *(row for row in rows if row[:1] != [unwanted])])
    write_text(path, text.getvalue())


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else round(value, 6)
    # A leading apostrophe stops a spreadsheet from running the text as a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def array_digest(planes: Iterable[Any]) -> str:
    """The digest of an array's values, taken plane by plane so that nothing large is copied."""
    hasher = hashlib.sha256()
    for plane in planes:
        hasher.update(plane.tobytes())
    return hasher.hexdigest()[:20]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def natural_order(name: str) -> list[Any]:
    """A sort key that puts case2 before case10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.casefold()))]


def plain_name(name: str, what: str) -> str:
    """A user's name for something that becomes a folder."""
    if not re.fullmatch(r"\w[\w .+=,-]*", name) or name.endswith((".", " ")):
        raise SemisegError(f"{name!r} cannot be the name of a {what}. Use letters, digits, '-' and '_'.")
    return name
