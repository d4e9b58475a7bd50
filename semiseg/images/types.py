"""What the readers return."""

import glob
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from semiseg.errors import SemisegError
from semiseg.files import array_digest, digest
from semiseg.images.geometry import Grid, Orientation, bounding_box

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

    def signature(self) -> str:
        """Changes whenever a file does. Cheap, because it reads none of them."""
        detached = [path for path in self.files if path.suffix.lower() in (".mhd", ".nhdr")]
        companions = [other for path in detached for other in path.parent.glob(f"{glob.escape(path.stem)}.*")]
        stats = {str(path.resolve()): path.stat() for path in (*self.files, *companions) if path.exists()}
        return digest({path: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in stats.items()})

    def __str__(self) -> str:
        is_series = self.dicom and len(self.files) > 1
        return f"{self.files[0].parent} (series {self.name})" if is_series else str(self.files[0])


@dataclass
class Scan:
    voxels: np.ndarray  # (channel, z, y, x)
    grid: Grid
    header: Any = None  # whatever the format's writer needs to repeat the geometry
    has_frames: bool = False  # the first axis is a file's fourth dimension, so it may be time
    is_ct: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def channels(self) -> int:
        """How many channels differ: a grey picture saved as RGB has one."""
        is_grey = len(self.voxels) == 3 and not self.has_frames and (self.voxels[1:] == self.voxels[0]).all()
        return 1 if is_grey else len(self.voxels)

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

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Label":
        value = stored["value"]
        return cls(tuple(value) if isinstance(value, list) else value, stored["name"])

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

    def outline(self) -> str:
        """A digest of the drawn shapes, whatever their names, values, file format and axis order."""
        indices = Orientation.anatomical(self.grid).apply(self.indices)
        indices = indices[bounding_box(indices > 0)]
        parts = (indices == index for index in range(1, len(self.labels) + 1))
        return digest(sorted(array_digest(part) for part in parts if part.any()))


def stack_segments(segments: list[tuple[Label, np.ndarray]], grid: Grid) -> Mask:
    """Join segments, each given as flat voxel indices. Where they overlap the smaller wins, so a lesion survives."""
    labels = list({label.title: label for label, _ in reversed(segments)}.values())[::-1]
    refuse_many_classes(len(labels))
    titles = [label.title for label in labels]
    indices = np.zeros(grid.shape, np.uint8)
    overlap = 0
    for label, voxels in sorted(segments, key=lambda segment: (-len(segment[1]), segment[0].title)):
        overlap += int(np.count_nonzero(indices.flat[voxels]))
        indices.flat[voxels] = titles.index(label.title) + 1
    notes = [f"segments overlap in {overlap} voxels, which go to the smaller segment"] if overlap else []
    return Mask(indices, labels, grid, notes)


def refuse_many_classes(foreground: int) -> None:
    if foreground >= MAX_CLASSES:
        raise SemisegError(f"it has more than {MAX_CLASSES} classes. Check that it is a mask and not an image.")
