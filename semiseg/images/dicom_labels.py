"""Reading DICOM SEG, and the way in for RTSTRUCT."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import highdicom
import numpy as np
from pydicom.sr.codedict import codes
from scipy.ndimage import affine_transform

from semiseg.errors import SemisegError
from semiseg.images import rtstruct
from semiseg.images.dicom_headers import Frame, frames_of, read_header, referenced, referenced_series
from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.planes import Canvas
from semiseg.images.stamp import NOT_REVIEWED
from semiseg.images.types import Keep, Label, Segment, Segmentation

_BACKGROUND = codes.DCM.Background.value


def read(path: Path, image_grid: Grid | None, keep: Keep) -> Segmentation:
    header = read_header(path)
    # A program that edits one exports a new instance, in its own name.
    is_ours = header.get("Manufacturer") == "semiseg" and header.get("ApprovalStatus") != "APPROVED"
    is_prediction = is_ours and str(header.get("SeriesDescription")).startswith(NOT_REVIEWED)
    if "SegmentSequence" in header:
        return replace(_read_seg(highdicom.imread(path), image_grid, keep), is_prediction=is_prediction)
    if "StructureSetROISequence" not in header:
        raise SemisegError("it is neither an RTSTRUCT nor a DICOM SEG. Export the mask as one of those, or as NIfTI.")
    if image_grid is None:
        raise SemisegError("an RTSTRUCT has no grid of its own. Use it with the series it was drawn on.")
    return replace(rtstruct.read(header, image_grid, keep), is_prediction=is_prediction)


def _read_seg(seg: highdicom.Image, grid: Grid | None, keep: Keep) -> Segmentation:
    refuse_oversized((seg.Columns, seg.Rows))
    frames, is_label_map = frames_of(seg), seg.SegmentationType == "LABELMAP"
    by_segment = defaultdict(list)
    for frame in frames:
        by_segment[frame.get("ReferencedSegmentNumber", "SegmentIdentificationSequence")].append(frame)
    is_placed = frames[0].is_placed
    if not is_placed and ("TotalPixelMatrixRows" in seg or max(map(len, by_segment.values())) > 1):
        raise SemisegError("its frames have no positions in the patient. Export the mask as NIfTI or TIFF.")
    if not is_placed:
        grid = Grid.unplaced((1, seg.Rows, seg.Columns))
    drawn = Segmentation([], grid if grid and (grid.placed or not is_placed) else _own_grid(frames))
    kept = []
    for description in seg.SegmentSequence:
        label = Label(int(description.SegmentNumber), str(description.get("SegmentLabel", "")).strip() or None)
        kinds = referenced(description, "CodeValue", "SegmentedPropertyTypeCodeSequence")
        if is_label_map and (label.value in (0, seg.get("PixelPaddingValue")) or _BACKGROUND in kinds):
            continue
        if keep(label):
            kept.append((label, frames if is_label_map else by_segment[label.value]))
        else:
            drawn.left_out.append(label)
    drawn.segments = [Segment(label, _voxels(seg, own, label, drawn.grid)) for label, own in kept]
    is_empty = not any(len(segment.voxels) for segment in drawn.segments)
    if is_empty and any(_inside(seg, frame, label).any() for label, own in kept for frame in own):
        raise SemisegError(f"its segments lie outside its image ({drawn.grid}). Export both again.")
    return drawn


def _inside(seg: highdicom.Image, frame: Frame, label: Label) -> np.ndarray:
    pixels = seg.get_stored_frame(frame.index, as_index=True)
    if seg.SegmentationType == "LABELMAP":
        return pixels == label.value
    return pixels >= (seg.get("MaximumFractionalValue") or 1) / 2


def _voxels(seg: highdicom.Image, frames: list[Frame], label: Label, grid: Grid) -> np.ndarray:
    """Each frame is placed by its own position, so the gaps between frames stay empty."""
    if not frames or not frames[0].is_placed:
        return np.flatnonzero([_inside(seg, frame, label) for frame in frames])
    canvas = Canvas.across(frames[0].steps(1)[:, 2], grid, referenced_series(seg))
    middle = frames[0].steps(1) @ [(seg.Columns - 1) / 2, (seg.Rows - 1) / 2, 0]
    depths = canvas.indices(np.array([frame.position + middle for frame in frames]))[:, 0]
    order = np.argsort(depths)

    def draw(plane: int) -> np.ndarray:
        frame, shape = frames[order[plane]], canvas.grid.shape[1:]
        inside = _inside(seg, frame, label)
        own = Grid.from_xyz((1, *inside.shape), frame.steps(1), frame.position)
        to_frame = np.linalg.solve(own.affine, canvas.grid.affine)
        offset = to_frame[1:3, 3] + to_frame[1:3, 0] * depths[order[plane]]
        if inside.shape == shape and abs(to_frame[1:3, 1:3] - np.eye(2)).max() * max(shape) + abs(offset).max() < 0.25:
            return inside
        return affine_transform(inside, to_frame[1:3, 1:3], offset, shape, order=0, mode="grid-constant")

    return canvas.paint(depths[order], draw, frames[0].thickness)


def _own_grid(frames: list[Frame]) -> Grid:
    """For a SEG without its scan. Its slices are no further apart than they are said to be."""
    first, normal = frames[0], frames[0].steps(1)[:, 2]
    depths = np.array([frame.position @ normal for frame in frames])
    gaps = np.diff(np.unique(depths.round(2)))
    gap = min(gaps[gaps > 0.02], default=first.thickness or 1)
    gap /= max(1, round(gap / (first.thickness or gap)))
    count = round(np.ptp(depths) / gap) + 1
    shape, step = (count, first.header.Rows, first.header.Columns), np.ptp(depths) / (count - 1) if count > 1 else gap
    refuse_oversized(shape)
    return Grid.from_xyz(shape, first.steps(step), frames[depths.argmin()].position)
