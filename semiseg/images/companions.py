"""The other files that belong to an image file: its detached data, or its sidecar."""

import os
import re
from pathlib import Path

_DATA_FILE = re.compile(rb"^(?:ElementDataFile\s*=|data ?file:)[ \t]*(.*?)\s*$", re.IGNORECASE | re.MULTILINE)


def companions(path: Path) -> list[Path]:
    """They need not exist."""
    suffix = path.suffix.lower()
    if suffix in (".mhd", ".nhdr") and path.is_file():
        return _data_files(path)
    return [tiff_sidecar(path)] if suffix in (".tif", ".tiff") else []


def tiff_sidecar(path: Path) -> Path:
    """nnU-Net keeps the spacing of x.tif and x_0000.tif in x.json."""
    own = path.with_suffix(".json")
    return own if own.exists() else path.with_name(re.sub(r"_\d{4}$", "", path.stem) + ".json")


def _data_files(header: Path) -> list[Path]:
    """A header names one file, a list of them, or a pattern with its first number, last number and step."""
    text = header.read_bytes()
    if not (match := _DATA_FILE.search(text)):
        return []
    names = [os.fsdecode(match[1])]
    if names[0].startswith("LIST"):
        names = os.fsdecode(text[match.end() :]).strip().splitlines()
    elif numbered := re.fullmatch(r"([^%]*%\d*d[^%\s]*) (\d{1,5}) (\d{1,5}) ([1-9]\d*)( \d)?", names[0]):
        names = [numbered[1] % n for n in range(int(numbered[2]), int(numbered[3]) + 1, int(numbered[4]))]
    return [header.parent / name for name in names]
