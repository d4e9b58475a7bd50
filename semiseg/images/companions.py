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
    if suffix == ".hdr":
        return [analyze_data(path)]
    return [tiff_sidecar(path)] if suffix in (".tif", ".tiff") else []


def tiff_sidecar(path: Path) -> Path:
    """nnU-Net keeps the spacing of x.tif and x_0000.tif in x.json."""
    own = path.with_suffix(".json")
    return own if os.path.exists(own) else path.with_name(re.sub(r"_\d{4}$", "", path.stem) + ".json")


def analyze_data(header: Path) -> Path:
    candidates = [header.with_suffix(suffix) for suffix in (".img", ".IMG", ".img.gz", ".IMG.GZ")]
    return next(filter(os.path.exists, candidates), candidates[0])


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


def renamed_data(header: bytes, name: str) -> bytes:
    """A detached header that names another data file."""
    return _DATA_FILE.sub(lambda match: match[0].replace(match[1], name.encode()), header, 1)
