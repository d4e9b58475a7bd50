"""Plain names for ITK, which opens no path that is not UTF-8, and on Windows none with an accent or that is long."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from semiseg.images.companions import companions, renamed_data

_LONGEST_PATH = 250


@contextmanager
def readable(path: Path) -> Iterator[str]:
    """The file's own name if ITK can open that, and else the name of a temporary copy."""
    others = companions(path)
    if all(map(_is_plain, (path, *others))):
        yield str(path)
        return
    with scratch_folder() as folder:
        copy, suffix = folder / f"image{path.suffix.lower()}", path.suffix.lower()
        shutil.copyfile(path, copy)
        for other in others:
            ending = other.name[len(path.stem) :].lower() if suffix == ".hdr" else ".data"
            name = f"image{ending}" if len(others) == 1 else other.name
            shutil.copyfile(other, folder / name)
            if suffix != ".hdr" and name != other.name:
                copy.write_bytes(renamed_data(path.read_bytes(), name))
        yield str(copy)


@contextmanager
def writable(path: Path) -> Iterator[str]:
    if _is_plain(path):
        yield str(path)
        return
    with scratch_folder() as folder:
        copy = folder / f"image{path.suffix.lower()}"
        yield str(copy)
        shutil.copyfile(copy, path)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """On Windows, the usual temporary folder has the user's name in its path, and so the user's accents."""
    is_usable = os.name != "nt" or tempfile.gettempdir().isascii()
    with tempfile.TemporaryDirectory(dir=None if is_usable else Path(os.environ["SYSTEMROOT"], "Temp")) as folder:
        yield Path(folder)


def _is_plain(path: Path) -> bool:
    name = str(path.absolute())
    return name.isascii() and len(name) <= _LONGEST_PATH
