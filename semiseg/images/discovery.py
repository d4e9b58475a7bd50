"""Finding the scans in a folder."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from semiseg.errors import SemisegError
from semiseg.files import natural_order
from semiseg.images.io import ending
from semiseg.images.types import Source

_NOT_SCANS = re.compile(
    r"(.*\.(txt|md|rst|pdf|docx?|xlsx?|csv|tsv|json|ya?ml|xml|html?|cfg|ini|log|db|z?raw|img|img\.gz|npz|pkl|py|bval|bvec|mrml)"
    r"|dicomdir|readme|licen[cs]e|notes|icon\r)",
    re.IGNORECASE,
)
_NOT_DATA = (".", "__MACOSX", "semiseg-workspace")
_CHANNEL = re.compile(r"(.+)_(\d{4})")
_EXTENDED = re.compile(r"(.+_\d{4})[-_. ]")  # x_0001_mask says that x_0001 is a case
_MAX_CHANNEL_FILES = 8  # more than this are numbered cases, such as slice_0000 to slice_0099


@dataclass
class Listing:
    """Sources are named by their path below the folder, without ending or channel number."""

    scans: list[Source] = field(default_factory=list)
    structures: list[Source] = field(default_factory=list)  # RTSTRUCT and DICOM SEG
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def list_folder(root: Path, skip: Collection[Path] = (), whole_names: Collection[str] | None = ()) -> Listing:
    """List a folder and its subfolders, or one file.

    A name in `whole_names` is a case even if it ends like a channel number; None means that every name is.
    """
    if not root.exists():
        raise SemisegError(f"{root} does not exist. Check the path.")
    base = root if root.is_dir() else root.parent
    listing, dicom_files = Listing(), []
    for path in _walk(root, {folder.resolve() for folder in skip}) if root.is_dir() else [root]:
        if found := ending(path):
            listing.scans.append(Source(path.relative_to(base).as_posix()[: -len(found)], (path,)))
        elif _NOT_SCANS.fullmatch(path.name):
            continue
        elif path.suffix.lower() in (".dcm", ".dicom", ".ima") or _has_dicom_mark(path):
            dicom_files.append(path)
        else:
            listing.notes.append(f"{path}: skipped, because it is not in a supported image format.")
    if whole_names is not None:
        _group_channels(listing, whole_names)
    if dicom_files:
        from semiseg.images.dicom_series import group_dicom

        grouped = group_dicom(dicom_files, base)
        listing.scans += grouped.scans
        listing.structures += grouped.structures
        listing.problems += grouped.problems
        listing.notes += grouped.notes
    listing.scans.sort(key=lambda source: natural_order(source.name))
    return listing


def shorten_names(sources: list[Source]) -> list[Source]:
    """Drop the folders from each name that is unique without them."""
    uses = Counter(stem(source).casefold() for source in sources)
    return [replace(source, name=stem(source)) if uses[stem(source).casefold()] == 1 else source for source in sources]


def name_clashes(sources: list[Source]) -> dict[str, str]:
    """A message for each name that several scans share."""
    by_name = defaultdict(list)
    for source in sources:
        by_name[source.name.casefold()].append(source)
    return {
        name: f"{' and '.join(map(str, twins))} have the same case name. Rename or remove one."
        for name, twins in by_name.items()
        if len(twins) > 1
    }


def stem(source: Source) -> str:
    return source.name.rpartition("/")[2]


def _walk(root: Path, skip: set[Path]) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    seen = skip | {root.resolve()}
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        visible = {Path(folder, name).resolve(): name for name in sorted(subfolders) if not name.startswith(_NOT_DATA)}
        subfolders[:] = [name for real, name in visible.items() if real not in seen]
        seen.update(visible)
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith((".", "~$")))


def _has_dicom_mark(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def _group_channels(listing: Listing, whole_names: Collection[str]) -> None:
    groups, scans = defaultdict(list), []
    others = (*whole_names, *(stem(source).casefold() for source in listing.scans))
    whole_names = {*whole_names, *(match[1] for match in map(_EXTENDED.match, others) if match)}
    for source in listing.scans:
        if match := _CHANNEL.fullmatch(source.name):
            groups[match[1]].append((int(match[2]), source))
        else:
            scans.append(source)
    # If only the first file of each of several sets has a mask, the others may well be its channels.
    are_sets = sum(len(members) > 1 for members in groups.values()) > 1
    is_certain = not are_sets or any(
        number and stem(source).casefold() in whole_names for members in groups.values() for number, source in members
    )
    for name, members in groups.items():
        members.sort(key=lambda member: member[0])
        numbers, sources = [number for number, _ in members], [source for _, source in members]
        is_named_whole = is_certain and any(stem(source).casefold() in whole_names for source in sources)
        if numbers[0] != 0 or numbers[-1] >= _MAX_CHANNEL_FILES or (is_named_whole and len(sources) > 1):
            scans += sources
        elif numbers == list(range(len(numbers))):
            scans.append(Source(name, tuple(source.files[0] for source in sources)))
        else:
            listing.problems.append(f"{sources[0]}: its channel files are numbered {numbers}. Number them from _0000.")
    listing.scans = scans
