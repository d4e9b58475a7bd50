"""What the readers return."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from semiseg.errors import SemisegError
from semiseg.files import array_digest, digest
from semiseg.images.companions import companions
from semiseg.images.geometry import Grid, Orientation, bounding_box
from semiseg.images.stamp import stamp_for
from semiseg.images.units import Spacing

Value = int | tuple[int, ...]  # what a mask file stores for a class: a number or an RGB colour
UNKNOWN = 255  # the class index of voxels that nobody labelled
MAX_CLASSES = 255  # background included


@dataclass(frozen=True)
class Source:
    """The files of one scan: a single file, one per channel, or a DICOM series."""

    name: str
    files: tuple[Path, ...]
    dicom: bool = False
    patient: str | None = None  # from a DICOM header
    series: str | None = None  # a series' UID; for RTSTRUCT and SEG, that of the series they refer to
    modality: str | None = None  # DICOM's: CT, MR, PT, RTSTRUCT, SEG, ...
    frame_of_reference: str | None = None  # DICOM's UID; scans and structures that share it lie in one space
    description: str | None = None  # DICOM's series description
    spacing: Spacing | None = None  # the user's, which applies if the files have none
    channels: tuple["Source", ...] = ()  # scans that are resampled to the first one's grid
    picked: tuple[int, ...] = ()  # the channels to keep, in this order; all if none is given
    background: Value = 0  # of a mask
    cells: bool = False  # a mask's values number objects of one class
    aliases: tuple[tuple[Value, Value], ...] = ()  # a mask's estimated values, each with the one that it stands for

    @classmethod
    def of_channels(cls, name: str, channels: Sequence["Source"]) -> "Source":
        """One scan from several in one frame of reference. It has the first one's grid and DICOM attributes."""
        files = tuple(path for channel in channels for path in channel.files)
        return replace(channels[0], name=name, files=files, channels=tuple(channels) if len(channels) > 1 else ())

    def signature(self) -> str:
        """Changes whenever a file does. Cheap, because it reads no voxels."""
        paths = [*self.files, *(other for path in self.files for other in companions(path))]
        stamps = {}
        for path in paths:
            with suppress(OSError):  # a missing file is reported when it is read
                stat = path.stat()
                stamps[os.path.realpath(path)] = stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        reading = (self.spacing, self.picked, self.background, self.cells, self.aliases)
        return digest(stamps, reading) if any(reading) else digest(stamps)

    def __str__(self) -> str:
        if not self.files:
            return self.name
        is_series = self.dicom and len(self.files) > 1
        return f"{self.files[0].parent} (series {self.name})" if is_series else str(self.files[0])


@dataclass
class Palette:
    indices: np.ndarray  # (z, y, x)
    colours: np.ndarray  # (index, RGB)


@dataclass
class Scan:
    voxels: np.ndarray  # (channel, z, y, x)
    grid: Grid
    header: Any = None  # whatever the format's writer needs to repeat the geometry
    has_frames: bool = False  # the first axis is a file's fourth dimension, so it may be time
    is_ct: bool = False
    notes: list[str] = field(default_factory=list)
    frame_channels: int = 1  # a time series may have several channels in each frame, which follow each other
    alpha: np.ndarray | None = None  # (z, y, x). Like the palette, it matters only in a mask
    palette: Palette | None = None
    stamp: str | None = None  # in the header of a predicted mask

    @property
    def is_prediction(self) -> bool:
        """Whether it is a mask by semiseg in which no voxel has changed."""
        return self.stamp is not None and self.stamp == stamp_for(self.voxels)

    @property
    def channels(self) -> int:
        """How many channels differ: a grey picture saved as RGB has one."""
        is_grey = len(self.voxels) == 3 and not self.has_frames and (self.voxels[1:] == self.voxels[0]).all()
        return 1 if is_grey else len(self.voxels)

    @property
    def is_colour(self) -> bool:
        """Whether its channels are red, green and blue, as three are in anything but a scanner's volume."""
        return self.channels == 3 and not self.has_frames and not self.grid.is_clinical

    def digest(self) -> str:
        """Of its voxels, as they are stored."""
        return array_digest(plane for channel in self.voxels for plane in channel)

    def frames(self, channels: int) -> list["Scan"]:
        """The scans that a model with so many channels segments: a time series frame by frame, or else this one."""
        if not (self.has_frames and (channels == 1 or self.frame_channels > 1)):
            return [self.with_channels(channels)]
        frames = self.voxels.reshape(-1, self.frame_channels, *self.grid.shape)
        return [replace(self, voxels=frame, has_frames=False).with_channels(channels) for frame in frames]

    def with_channels(self, count: int) -> "Scan":
        if count not in (len(self.voxels), self.channels):
            raise SemisegError(
                f"it has {len(self.voxels)} channel(s) and the model takes {count}. "
                "Give channels as one 4D file, or as NAME_0000, NAME_0001, ..."
            )
        return replace(self, voxels=self.voxels[:count])


@dataclass(frozen=True)
class Label:
    """A foreground class, as the user's masks know it."""

    value: Value
    name: str | None = None

    @property
    def value_text(self) -> str:
        return f"#{bytes(self.value).hex()}" if isinstance(self.value, tuple) else str(self.value)

    @property
    def title(self) -> str:
        return self.name or f"label {self.value_text}"


@dataclass
class Mask:
    indices: np.ndarray  # uint8 (z, y, x): 0 is background, and i is labels[i - 1]
    labels: list[Label]
    grid: Grid
    notes: list[str] = field(default_factory=list)
    draft: str | None = None  # in a draft by `suggest`, its `outline` when it was written
    left_out: list[Label] = field(default_factory=list)  # labels that were not asked for, and are background
    is_cells: bool = False  # its values numbered objects, and have become one class
    border: Value | None = 0  # the stored value that surrounds the drawing, if one does
    is_blended: bool = False  # its values are estimates, which may be a few grey levels off in another file
    is_prediction: bool = False  # its file is as semiseg wrote it

    def outline(self) -> str:
        """A digest of the drawn shapes, whatever their names, values, file format and axis order."""
        indices = Orientation.anatomical(self.grid).apply(self.indices)
        indices = indices[bounding_box(indices > 0)]
        parts = (indices == index for index in range(1, len(self.labels) + 1))
        return digest(sorted(array_digest(part) for part in parts if part.any()))


Keep = Callable[[Label], bool]


@dataclass
class Segment:
    label: Label
    voxels: np.ndarray  # flat indices into the grid


@dataclass
class Segmentation:
    """A mask file's segments as they were drawn: they may overlap, and several may have one name."""

    segments: list[Segment]
    grid: Grid
    left_out: list[Label] = field(default_factory=list)  # the segments that were not asked for
    notes: list[str] = field(default_factory=list)
    draft: str | None = None
    is_cells: bool = False
    border: Value | None = 0
    is_blended: bool = False
    is_prediction: bool = False

    def inside(self, segments: Sequence[Segment]) -> np.ndarray:
        """The union of some segments, as a boolean array."""
        inside = np.zeros(self.grid.shape, bool)
        for segment in segments:
            inside.flat[segment.voxels] = True
        return inside

    def stacked(self) -> Mask:
        """One label map. Where segments overlap the smaller wins, so a lesion survives."""
        first: dict[str, Label] = {}
        for segment in self.segments:
            first.setdefault(segment.label.title, segment.label)
        refuse_many_classes(len(first))
        titles, indices, overlap = list(first), np.zeros(self.grid.shape, np.uint8), 0
        for segment in sorted(self.segments, key=lambda segment: (-len(segment.voxels), segment.label.title)):
            index, before = titles.index(segment.label.title) + 1, indices.flat[segment.voxels]
            overlap += int(np.count_nonzero((before != 0) & (before != index)))
            indices.flat[segment.voxels] = index
        notes = [f"segments overlap in {overlap} voxels, which go to the smaller segment"] if overlap else []
        return Mask(
            indices,
            list(first.values()),
            self.grid,
            self.notes + notes,
            self.draft,
            self.left_out,
            self.is_cells,
            self.border,
            is_prediction=self.is_prediction,
        )


def refuse_many_classes(foreground: int) -> None:
    if foreground >= MAX_CLASSES:
        raise SemisegError(
            f"it has more than {MAX_CLASSES} classes. Check that it is a mask and not an image, and "
            "choose or merge its classes with --class."
        )
