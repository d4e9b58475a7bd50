"""A case's mask files, read as its classes."""

import itertools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from semiseg.errors import SemisegError
from semiseg.images.cells import Numbering, numbering
from semiseg.images.geometry import Grid
from semiseg.images.io import about, read_mask, read_scan, read_segments
from semiseg.images.regridding import regrid
from semiseg.images.selection import ClassRule
from semiseg.images.types import Label, Mask, Segment, Segmentation, Source, Value

if TYPE_CHECKING:
    from semiseg.datasets.cases import Case

_SAME_OBJECT = 0.5  # the share of the smaller segment that two files of one class have in common
_SAME_OUTLINE = 0.8  # the Dice of two classes


@dataclass
class MaskFile:
    """What one file holds, whatever --class makes of it."""

    labels: list[Label]
    border: Value | None = None
    numbering: Numbering | None = None
    is_blended: bool = False
    is_one_class: bool = False  # the file's name is its class

    @property
    def has_values(self) -> bool:
        """Rather than named segments, or nothing."""
        return bool(self.labels) and (self.is_one_class or not any(label.name for label in self.labels))


@dataclass
class Drawing:
    content: Mask | Segmentation
    files: list[MaskFile]
    twins: tuple[int, int] | None = None  # two files that have nearly one outline under different names

    @property
    def labels(self) -> list[Label]:
        return self.content.labels if isinstance(self.content, Mask) else [s.label for s in self.content.segments]

    def mask(self) -> Mask:
        return self.content if isinstance(self.content, Mask) else self.content.stacked()

    def inside(self, places: list[int]) -> np.ndarray:
        """Where the labels at these places in `labels` are drawn, whatever else is drawn there too."""
        if isinstance(self.content, Segmentation):
            return self.content.inside([self.content.segments[place] for place in places])
        if len(places) == 1:
            return self.content.indices == places[0] + 1
        return np.isin(self.content.indices, np.add(places, 1))


def read_drawing(case: "Case", grid: Grid | None, overlapping: bool = False, strict: bool = True) -> Drawing:
    """Without a `grid`, on that of the first file. Segments stay `overlapping` only on request, as that is slower."""
    first = case.masks[0]
    if case.raters:
        ratings = [read_mask(source, grid) for source in case.masks]
        return _by_class(case, [_as_segments(_consensus(ratings, case))])
    has_layers = overlapping and (first.dicom or first.files[0].suffix.lower() in (".nrrd", ".nhdr"))
    if not (has_layers or len(case.masks) > 1 or case.mask_names or case.classes or case.image.channels):
        mask = read_mask(first, grid, strict)
        return Drawing(mask, [MaskFile(mask.labels, mask.border, numbering(mask), mask.is_blended)])
    parts = []
    for source, name in case.named_masks:
        parts.append(_read_part(case, source, name, grid, strict))
        grid = parts[0].grid
    return _by_class(case, parts)


def _read_part(case: "Case", source: Source, name: str, grid: Grid | None, strict: bool) -> Segmentation:
    def keep(label: Label) -> bool:
        return not case.classes or bool(_rules_for(label, name, case))

    try:
        return read_segments(source, grid, strict, keep)
    except SemisegError:
        for channel in case.image.channels[1:] if grid else ():  # it may have been drawn on another channel
            try:
                drawn = read_segments(source, read_scan(channel).grid, keep=keep)
            except SemisegError:
                continue
            return _moved(drawn, grid or drawn.grid)
        raise


def _moved(drawn: Segmentation, grid: Grid) -> Segmentation:
    arrays = (regrid(drawn.inside([part]).view(np.uint8), drawn.grid, grid, strict=False) for part in drawn.segments)
    segments = [Segment(part.label, np.flatnonzero(array)) for part, array in zip(drawn.segments, arrays)]
    return replace(drawn, segments=segments, grid=grid)


def _rules_for(label: Label, file_name: str, case: "Case") -> list[ClassRule]:
    """Files that are named as organs all hold the same value, so that says nothing."""
    spellings = [label] if label.name or len({*case.mask_names}) < 2 or not file_name else []
    spellings += [replace(label, name=file_name)] if file_name else []
    return [rule for rule in case.classes if any(map(rule.takes, spellings))]


def _by_class(case: "Case", parts: list[Segmentation]) -> Drawing:
    files, named = [], []
    for part, (_, name) in zip(parts, case.named_masks):
        labels = [segment.label for segment in part.segments] + part.left_out
        may_be_cells = not (case.classes or name or any(label.name for label in labels)) and bool(labels)
        numbers = numbering(part.stacked()) if may_be_cells else None
        held = [_named(label, name, len(labels)) for label in labels]
        files.append(MaskFile(held, part.border, numbers, part.is_blended, bool(name)))
        named.append([Segment(_named(each.label, name, len(labels)), each.voxels) for each in part.segments])
    twins = _twins(case, named, parts[0].grid) if len(parts) > 1 else None
    segments = list(itertools.chain(*named))
    if case.classes:
        taken: dict[Label, list[Segment]] = {}
        for part, (_, name) in zip(parts, case.named_masks):
            for segment in part.segments:
                for rule in _rules_for(segment.label, name, case):
                    taken.setdefault(rule.label, []).append(segment)
        segments = [
            Segment(label, own[0].voxels if len(own) == 1 else np.flatnonzero(parts[0].inside(own)))
            for label, own in taken.items()
        ]
    notes = [note for part in parts for note in part.notes]
    draft = parts[0].draft if len(parts) == 1 else None
    is_prediction = any(part.is_prediction for part in parts)
    joined = Segmentation(segments, parts[0].grid, notes=notes, draft=draft, is_prediction=is_prediction)
    return Drawing(joined, files, twins)


def _named(label: Label, file_name: str, count: int) -> Label:
    """A file such as liver.nii.gz gives its name to what it holds."""
    if not file_name or (label.name and count > 1):
        return label
    return Label(1, file_name if count == 1 else f"{file_name} {label.value_text}")


def _twins(case: "Case", files: list[list[Segment]], grid: Grid) -> tuple[int, int] | None:
    """Two raters' files must not be taken for two lesions, or for two organs."""
    segments = [(file, each) for file, own in enumerate(files) for each in own if len(each.voxels)]
    owner = np.zeros(np.prod(grid.shape), np.min_scalar_type(len(segments)))
    twins = None
    segments.sort(key=lambda pair: -len(pair[1].voxels))
    for number, (file, segment) in enumerate(segments, 1):
        counts = np.bincount(owner[segment.voxels])
        owner[segment.voxels] = number
        if len(counts) == 1:
            continue
        shared, (other_file, other) = counts[1:].max(), segments[counts[1:].argmax()]
        is_one_class = other.label.title.casefold() == segment.label.title.casefold()
        if other_file != file and is_one_class and shared > _SAME_OBJECT * len(segment.voxels):
            raise SemisegError(
                f"{case.masks[other_file]} and {case.masks[file]} both outline the same {segment.label.title}, as two "
                "raters or versions would. Remove one, or keep one in the table of cases."
            )
        if other_file != file and 2 * shared > _SAME_OUTLINE * (len(segment.voxels) + len(other.voxels)):
            twins = other_file, file
    return twins


def _as_segments(mask: Mask) -> Segmentation:
    segments = [Segment(label, np.flatnonzero(mask.indices == index)) for index, label in enumerate(mask.labels, 1)]
    return Segmentation(segments, mask.grid)


def _consensus(masks: list[Mask], case: "Case") -> Mask:
    """SCGM's rule: cord where most raters marked 1 or 2, and grey matter (1) where most marked 1."""
    with about(case.masks[0]):
        if any(label.value not in (1, 2) for mask in masks for label in mask.labels):
            raise SemisegError("a rater's mask holds values other than 0, 1 and 2. Download it again.")
    votes = np.stack([np.array([0, *(label.value for label in mask.labels)], np.uint8)[mask.indices] for mask in masks])
    cord, grey = (2 * marked.sum(0) > len(masks) for marked in (votes > 0, votes == 1))
    return Mask(np.where(grey, 1, 2 * cord).astype(np.uint8), [Label(1), Label(2)], masks[0].grid)
