"""The table of cases: a row per case, with its patient, its split and the files of each channel and mask."""

import itertools
import os
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from semiseg.datasets.cases import Case, Dataset
from semiseg.datasets.channels import ANY, stack_channels
from semiseg.datasets.names import CHANNEL_WORD, channel_kind
from semiseg.datasets.patients import apply_rows, guess_patients
from semiseg.datasets.splits import split_patients
from semiseg.datasets.spreadsheet import Line, cell_key, heading_key, read_lines
from semiseg.errors import SemisegError
from semiseg.files import write_csv
from semiseg.images.discovery import Listing, list_folder, name_clashes, shorten_names
from semiseg.images.io import about, ending
from semiseg.images.selection import AS_FOUND, Selection
from semiseg.images.types import Source

_COLUMN = re.compile(
    r"(?:(?P<image>image|img|scan|channel)|(?P<mask>mask|label|seg(?:mentation)?)|(?P<rater>rater))s?"
    r"(?:[-_ ]?(?:file(?:name)?|path)s?)?(?:(?P<mark>\s*:\s*|[-_ ]+|(?=\d))(?P<name>.+?))?:?",
    re.IGNORECASE,
)
_OWN_COLUMNS = ("case", "patient", "split")


@dataclass(frozen=True)
class _Column:
    index: int
    kind: str  # image, mask or rater
    name: str  # of the channel or class


def write_table(path: Path, dataset: Dataset) -> None:
    """Masks that are no case's get a row without an image. An existing table is kept under another name."""
    folder, roles = path.absolute().parent, dict(dataset.roles)
    roles |= {patient: role for role, patients in split_patients(dataset, {}).items() for patient in patients}
    rank = {patient: index for index, patient in enumerate(dataset.roles)}  # the order in which labels are taken
    file_counts: dict[Path, int] = {}

    def cell(source: Source) -> str:
        file, inside = source.files[0], ""
        if len(source.files) > 1:  # a DICOM series is named by its folder if it fills it, or else by its first file
            shared = Path(os.path.commonpath(source.files))
            if shared not in file_counts:
                file_counts[shared] = sum(len(names) for *_, names in os.walk(shared))
            if file_counts[shared] == len(source.files):
                file = shared
            elif any(other.parent != shared for other in source.files):
                file, inside = shared, f"#{file.relative_to(shared).as_posix()}"
        file = file.absolute()
        return (file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix() + inside

    rows = [
        {"case": case.name, "patient": case.patient, "split": roles.get(case.patient, "")}
        | {column: cell(source) for column, source in _columns_of(case, dataset.selection.channels).items()}
        for case in sorted(dataset.cases, key=lambda case: rank.get(case.patient, len(rank)))
    ]
    rows += [{"mask": cell(mask)} for mask in dataset.strays]
    columns = list(dict.fromkeys(itertools.chain(_OWN_COLUMNS, *rows)))
    columns += ["mask"] * all(column in _OWN_COLUMNS or column.startswith("image") for column in columns)
    columns.sort(key=lambda column: (column not in _OWN_COLUMNS, not column.startswith("image")))
    before = path.read_bytes() if path.exists() else None
    if before is not None:  # it may hold edits
        numbered = (path.with_name(f"{path.stem}.old{number}{path.suffix}") for number in itertools.count(1))
        kept = next(other for other in numbered if not other.exists())
        kept.write_bytes(before)
    write_csv(path, [dict.fromkeys(columns, "") | row for row in rows])
    if before is not None:
        if before == path.read_bytes():
            kept.unlink()
        else:
            dataset.notes.append(f"The table that was in {path} is kept as {kept}.")


def _columns_of(case: Case, channels: tuple[str, ...]) -> dict[str, Source]:
    image = case.image
    if image.channels:
        columns = {f"image:{name}": channel for name, channel in zip(channels, image.channels)}
    elif len(image.files) > 1 and not image.dicom:
        columns = {f"image:{index:04}": replace(image, files=(file,)) for index, file in enumerate(image.files)}
    else:
        columns = {"image": image}
    uses: Counter[str] = Counter()
    for mask, name in case.named_masks:
        column = "rater" if case.raters else f"mask:{name}" if name else "mask"
        uses[column] += 1
        columns[column if uses[column] == 1 else f"{column} #{uses[column]}"] = mask
    return columns


def read_table(path: Path, selection: Selection = AS_FOUND, images: bool = True, masks: bool = True) -> Dataset:
    """Files are relative to the table. A command that needs no `images` or no `masks` does not mind missing ones."""
    lines = read_lines(path, _is_header, "case, image and mask")
    if not lines:
        raise SemisegError(f"{path} has no rows below its header. Add a row for each case.")
    dataset, files = Dataset([], selection=selection), _Files(path.absolute().parent)
    columns = _columns(path, lines, selection, files)
    channels = _channels(path, [column for column in columns if column.kind == "image"], selection.channels)
    drawn = [column for column in columns if column.kind != "image" and masks]
    rows = []
    for line in lines:
        try:
            with about(f"{path}, line {line.number}"):
                rows.append((_case(line, channels, drawn, files, images), line))
        except SemisegError as error:
            dataset.problems.append(str(error))
    scans = [case.image for case, _ in rows]
    named = [replace(short, name=case.name or short.name) for short, (case, _) in zip(shorten_names(scans), rows)]
    guessed, _ = guess_patients(named, [scan.name for scan in named])
    rows = [
        (replace(case, name=scan.name, patient=patient, image=scan), line)
        for (case, line), scan, patient in zip(rows, named, guessed)
    ]
    dataset.cases = [case for case, _ in rows]
    dataset.problems += [*files.problems, *name_clashes(named).values(), *_files_used_twice(path, rows)]
    apply_rows(dataset, path, rows)
    if masks and reviewed_folder(path).is_dir():
        _add_reviewed(dataset, reviewed_folder(path))
    _choose_channels(dataset, channels)
    return dataset


def reviewed_folder(table: Path) -> Path:
    """Where `review` and `accept` put the labels of a table's cases, so that the table is never rewritten."""
    return table.absolute().with_name(f"{table.stem}-labels")


def _add_reviewed(dataset: Dataset, folder: Path) -> None:
    found = {mask.name: mask for mask in list_folder(folder, whole_names=None).scans}
    if listed := [case.name for case in dataset.cases if case.masks and case.name in found]:
        dataset.notes.append(f"{folder}: its masks of {len(listed)} case(s), such as {listed[0]}, replace the table's.")
    dataset.cases = [
        replace(case, raters=False).with_masks([(found[case.name], "")]) if case.name in found else case
        for case in dataset.cases
    ]


def _is_header(names: list[str]) -> bool:
    files = sum(bool(_COLUMN.fullmatch(name) or CHANNEL_WORD.fullmatch(name)) for name in names)
    return "image" in names or (files > 0 and files + sum(name in _OWN_COLUMNS for name in names) > 1)


def _columns(path: Path, lines: list[Line], selection: Selection, files: "_Files") -> list[_Column]:
    """Other columns, such as age or image quality, are the user's own."""
    columns, wanted = [], set(map(channel_kind, selection.channels))
    for index, heading in enumerate(lines[0].header):
        heading = re.sub(r"\s*#\d+$", "", heading)
        cells = [line.cells[index] for line in lines if line.cells[index]]
        has_files = any(ending(Path(cell)) or files.exists(cell) for cell in cells[:20])
        match = _COLUMN.fullmatch(heading)
        if match and (not match["name"] or ":" in match["mark"] or has_files):
            kind, name = next(kind for kind in ("image", "mask", "rater") if match[kind]), match["name"] or ""
            columns.append(_Column(index, kind, "" if name.isdecimal() else name))
        elif has_files and (CHANNEL_WORD.fullmatch(heading) or channel_kind(heading) in wanted):
            columns.append(_Column(index, "image", heading))
        elif heading_key(heading) not in _OWN_COLUMNS and any(ending(Path(c)) and files.exists(c) for c in cells[:20]):
            raise SemisegError(
                f"{path}: the column {heading!r} lists files. Call it image:{heading} or mask:{heading}, or delete it."
            )
    return columns


def _channels(path: Path, columns: list[_Column], wanted: tuple[str, ...]) -> list[_Column]:
    by_kind = {channel_kind(column.name): column for column in columns}
    if not wanted or wanted == (ANY,) or not any(by_kind) or all(map(str.isdecimal, wanted)):
        return columns
    if missing := [name for name in wanted if channel_kind(name) not in by_kind]:
        raise SemisegError(f"{path} has no column image:{missing[0]}, and that is one of the channels. Add it.")
    return [by_kind[channel_kind(name)] for name in wanted]


def _choose_channels(dataset: Dataset, columns: list[_Column]) -> None:
    """Named columns are the channels. With one unnamed column, --channels chooses rows, as it would files."""
    wanted, names = dataset.selection.channels, tuple(column.name for column in columns)
    if names and all(names) and not any(map(str.isdecimal, wanted)):
        dataset.selection = replace(dataset.selection, channels=wanted or names)
    elif len(wanted) < 2 or all(map(str.isdecimal, wanted)):
        stacked = stack_channels([case.image for case in dataset.cases], [], wanted, by_name=False)
        kept = {scan.name: scan for scan in stacked.scans}
        dataset.cases = [replace(case, image=kept[case.name]) for case in dataset.cases if case.name in kept]
        dataset.problems += stacked.problems
        dataset.notes += stacked.notes
        dataset.selection = replace(dataset.selection, channels=stacked.channels)


def _case(line: Line, channels: list[_Column], drawn: list[_Column], files: "_Files", needs_image: bool) -> Case:
    masks = [(files.mask(line.cells[c.index]), c.name) for c in drawn if line.cells[c.index]]
    try:
        image = _image(line, channels, files)
    except SemisegError:
        if needs_image:
            raise
        image = Source(masks[0][0].name if masks else line["case"], ())
    name = line["case"].replace("\\", "/")
    if name.isdecimal() and cell_key(name) == cell_key(own := image.name.rpartition("/")[2]):
        name = own  # with the zeros that a spreadsheet dropped
    if name and {"", ".", ".."} & {part.strip() for part in name.replace(":", "//").split("/")}:
        raise SemisegError(f"{name!r} cannot name a mask's file. Choose a plain name for the case.")
    raters = any(column.kind == "rater" for column in drawn) and len(masks) > 1
    return Case(name, name, image, raters=raters).with_masks(masks)


def _image(line: Line, channels: list[_Column], files: "_Files") -> Source:
    cells = [line.cells[column.index] for column in channels]
    if not any(cells) or not all(cells):
        what = next((column.name for column, cell in zip(channels, cells) if not cell and any(cells)), "")
        raise SemisegError(f"it has no {what or 'image'}. Give the file, or delete the row.")
    scans = list(map(files.scan, cells))
    if len(scans) > 1 and not any(column.name or scan.dicom for column, scan in zip(channels, scans)):
        return Source(scans[0].name.removesuffix("_0000"), tuple(scan.files[0] for scan in scans))
    return Source.of_channels(scans[0].name, scans)


def _files_used_twice(path: Path, rows: list[tuple[Case, Line]]) -> list[str]:
    """A row that was copied and only half edited. Several scans may share a structure set, or a patient's one mask."""
    first: dict[Path, tuple[str, Line]] = {}
    problems = []
    for case, line in rows:
        images = [channel.files[0] for channel in case.image.channels[:1] or [case.image] if channel.files]
        masks = [mask.files[0] for mask in case.masks if not mask.dicom]
        for kind, file in [*(("image", file) for file in images), *(("mask", file) for file in masks)]:
            if file not in first:
                first[file] = kind, line
                continue
            other_kind, other = first[file]
            is_shared = kind == other_kind == "mask" and other is not line and line["patient"] == other["patient"] != ""
            if not is_shared:
                problems.append(f"{path}, line {line.number}: {file} is also in line {other.number}. Correct one.")
    return problems


class _Files:
    """Turns cells into sources. Each DICOM folder is listed once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.problems: list[str] = []
        self._listings: dict[tuple[Path, bool], tuple[Listing, dict[Path, Source]]] = {}

    def exists(self, cell: str) -> bool:
        return os.path.exists(self._path(cell))

    def scan(self, cell: str) -> Source:
        source = self._source(cell, structures=False)
        if source.modality in ("RTSTRUCT", "SEG"):
            raise SemisegError(f"{source} is a DICOM {source.modality}, not a scan. Put it in the mask column.")
        return source

    def mask(self, cell: str) -> Source:
        source = self._source(cell, structures=True)
        if source.dicom and source.modality not in ("RTSTRUCT", "SEG"):
            raise SemisegError(f"{source} is a scan, not an RTSTRUCT or SEG. Put it in the image column.")
        return source

    def _path(self, cell: str) -> Path:
        path = self.folder / cell
        return path if os.path.exists(path) else self.folder / os.path.expanduser(cell.strip('"').replace("\\", "/"))

    def _source(self, cell: str, structures: bool) -> Source:
        path, inside = self._path(cell), ""
        if not os.path.exists(path) and "#" in cell:
            outer, _, inside = cell.rpartition("#")
            path = self._path(outer)
        if not os.path.exists(path):
            raise SemisegError(
                f"{self._path(cell)} does not exist. Give paths in full or from the table's folder; save as CSV UTF-8."
            )
        name = (path.relative_to(self.folder) if path.is_relative_to(self.folder) else path).as_posix()
        name = "/".join(part for part in name.split("/") if part not in ("", "..") and ":" not in part)
        if path.is_dir():
            listing, by_file = self._listing(path, deep=True)
            found = [by_file.get(path / inside)] if inside else listing.structures if structures else listing.scans
            if len(found) != 1 or found[0] is None:
                raise SemisegError(f"{path} holds {len(found)} series. Give one file of the series that you mean.")
            return replace(found[0], name=name)
        if own := ending(path):
            return Source(name[: -len(own)], (path,))
        if source := self._listing(path.parent, deep=False)[1].get(path):
            return replace(source, name=name.removesuffix(".dcm"))
        raise SemisegError(f"{path} is no scan or mask in a supported format. Give another file.")

    def _listing(self, folder: Path, deep: bool) -> tuple[Listing, dict[Path, Source]]:
        if (folder, deep) not in self._listings:
            listing = list_folder(folder, skip=[] if deep else [path for path in folder.iterdir() if path.is_dir()])
            by_file = {file: source for source in listing.scans + listing.structures for file in source.files}
            self._listings[folder, deep] = listing, by_file
            self.problems += listing.problems
        return self._listings[folder, deep]
