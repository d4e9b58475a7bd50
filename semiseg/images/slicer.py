"""3D Slicer's .seg.nrrd, and the label table that gives ITK-SNAP the same names and colours."""

import colorsys
import itertools
import re
from pathlib import Path

import numpy as np

from semiseg.files import atomic, write_text
from semiseg.images import itk
from semiseg.images.types import Label, Mask, Scan, Segment, Segmentation

_DRAFT_TAG = "semiseg.draft"  # Slicer keeps a segment's tags when it saves


def has_segments(scan: Scan) -> bool:
    return isinstance(scan.header, itk.ItkHeader) and "Segment0_Name" in scan.header.metadata


def read_segments(scan: Scan) -> Segmentation:
    fields = scan.header.metadata
    segments, claimed = [], np.zeros(scan.voxels.shape, bool)
    for index in itertools.takewhile(lambda index: f"Segment{index}_Name" in fields, itertools.count()):
        # Before Slicer 4.11, each segment had a layer of its own.
        layer = int(fields.get(f"Segment{index}_Layer", index))
        value = int(fields.get(f"Segment{index}_LabelValue", 1))
        inside = scan.voxels[layer] == value
        claimed[layer] |= inside
        segments.append(Segment(Label(value, fields[f"Segment{index}_Name"].strip()), np.flatnonzero(inside)))
    for value in np.unique(scan.voxels[~claimed & (scan.voxels != 0)]):  # drawn in a program that keeps no names
        segments.append(Segment(Label(int(value)), np.flatnonzero(((scan.voxels == value) & ~claimed).any(0))))
    draft = re.search(rf"{_DRAFT_TAG}:(\w+)", fields.get("Segment0_Tags", ""))
    return Segmentation(segments, scan.grid, draft=draft[1] if draft else None)


def colour(index: int, label: Label) -> tuple[float, ...]:
    """A class's own colour, or else one of a series of distinct ones; in 0-1."""
    if isinstance(label.value, tuple):
        return tuple(part / 255 for part in label.value)
    return colorsys.hsv_to_rgb(index * 0.381966 % 1, 0.75, 1.0)


def colour_bytes(index: int, label: Label) -> bytes:
    """The same colour, in 0-255."""
    return bytes(round(255 * part) for part in colour(index, label))


def _number(index: int, label: Label) -> int:
    return label.value if isinstance(label.value, int) and label.value else 256 + index


def write_segments(path: Path, mask: Mask, is_draft: bool = False) -> None:
    """A draft has a segment for each class, to draw in. Any other mask has only those that are drawn."""
    indices, labels, grid = mask.indices, mask.labels, mask.grid
    tags = f"{_DRAFT_TAG}:{mask.outline()}|" if is_draft else "|"
    numbers = np.array([0, *itertools.starmap(_number, enumerate(labels))])
    image = itk.on_grid(numbers.astype(np.min_scalar_type(numbers.max()))[indices][None], grid.as_viewed)
    listed = [(index, label) for index, label in enumerate(labels) if is_draft or (indices == index + 1).any()]
    for place, (index, label) in enumerate(listed):
        fields = {
            "ID": f"Segment_{index + 1}",
            "Name": label.title,
            "Color": " ".join(f"{part:.3f}" for part in colour(index, label)),
            "LabelValue": numbers[index + 1],
            "Layer": 0,
            "Tags": tags,
            "Extent": " ".join(f"0 {size - 1}" for size in grid.shape[::-1]),
        }
        for key, text in fields.items():
            image.SetMetaData(f"Segment{place}_{key}", str(text))
    image.SetMetaData("Segmentation_MasterRepresentation", "Binary labelmap")
    with atomic(path) as partial:
        itk.write_image(partial, image)


def write_itksnap_labels(path: Path, labels: list[Label]) -> None:
    lines = ['0 0 0 0 0 0 0 "Clear Label"']
    for index, label in enumerate(labels):
        rgb = " ".join(map(str, colour_bytes(index, label)))
        title = " ".join(label.title.replace('"', "'").split())
        lines.append(f'{_number(index, label)} {rgb} 1 1 1 "{title}"')
    write_text(path, "\n".join(lines) + "\n")
