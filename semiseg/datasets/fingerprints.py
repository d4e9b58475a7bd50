"""What one pass over a case's files finds out. It is stored, so a case is read again only when it changes."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from semiseg.datasets.cases import Case
from semiseg.datasets.conventions import Conventions
from semiseg.datasets.drawings import Drawing, MaskFile, read_drawing
from semiseg.files import array_digest, digest
from semiseg.images.appearance import appearance
from semiseg.images.content import looks_like_mask
from semiseg.images.geometry import Orientation, bounding_box, slice_axis
from semiseg.images.io import about, read_scan
from semiseg.images.types import Label, Mask, Scan
from semiseg.images.units import Unit


@dataclass
class ImageFingerprint:
    """Axes are in anatomical order, so these are the same however the file stores the scan."""

    digest: str
    shape: list[int]
    cropped_shape: list[int]
    spacing: list[float]
    slice_axis: int | None
    channels: int
    stored_channels: int
    is_ct: bool
    is_picture: bool
    intensity_range: float
    appearance: list[float]
    unit: Unit = "mm"
    is_signed: bool = False  # it has negative values
    looks_like_mask: bool = False
    is_prediction: bool = False

    def slices_first(self, values: list[Any], usual_axis: int) -> list[Any]:
        """`usual_axis` is the dataset's, for a scan that has no slice axis of its own."""
        axis = usual_axis if self.slice_axis is None else self.slice_axis
        return [values[axis], *values[:axis], *values[axis + 1 :]]


@dataclass
class MaskFingerprint:
    digest: str
    outline: str
    labels: list[Label]
    voxels: list[int]  # per label
    sparse_axis: int | None  # the anatomical axis along which only single slices are drawn
    drawn_slices: int
    is_untouched_draft: bool
    sparse_width: float = 0.0  # of what is drawn on those slices, in slice distances
    files: list[MaskFile] = field(default_factory=list)
    twins: tuple[int, int] | None = None
    conventions: Conventions = field(default_factory=Conventions)  # by which it was read


@dataclass
class Fingerprint:
    signature: str
    image: ImageFingerprint
    mask: MaskFingerprint | None = None
    notes: list[str] = field(default_factory=list)


def signature(case: Case) -> str:
    sources = [source.signature() for source in (case.image, *case.masks)]
    return digest(sources, case.mask_names, case.classes if case.masks else ())


def examine(
    case: Case, own_signature: str, show: Callable[[Case, Scan, Mask | None], None] | None = None
) -> Fingerprint:
    """`show` is given what was read."""
    scan, mask = read_scan(case.image), None
    notes = [f"{case.image}: {note}." for note in scan.notes]
    fingerprint = Fingerprint(own_signature, _examine_image(scan), notes=notes)
    if case.masks:
        drawing = read_drawing(case, scan.grid)
        with about(case.masks[0]):
            mask = drawing.mask()
        fingerprint.mask = _examine_mask(mask, drawing, Conventions.of(case))
        if len(seams := case.read_seams(scan.grid)):  # parting two cells is a correction too
            fingerprint.mask.digest = digest(fingerprint.mask.digest, array_digest([seams]))
        fingerprint.notes += [f"{case.masks[0]}: {note}." for note in mask.notes]
    if show:
        show(case, scan, mask)
    return fingerprint


def _examine_image(scan: Scan) -> ImageFingerprint:
    anatomical, channels = Orientation.anatomical(scan.grid), scan.channels
    voxels = anatomical.apply(scan.voxels[:channels])
    sample = voxels[0, :: max(1, voxels.shape[1] // 32), ::2, ::2]
    ranks = [round(share * (sample.size - 1)) for share in (0, 0.02, 0.999)]
    lowest, air, highest = np.partition(sample, ranks, None)[ranks].astype(float)
    return ImageFingerprint(
        digest=array_digest(plane.astype(np.float32, order="C") + 0 for channel in voxels for plane in channel),
        shape=list(voxels.shape[1:]),
        cropped_shape=[part.stop - part.start for part in bounding_box((voxels != 0).any(0))],
        spacing=anatomical.spacing(scan.grid),
        slice_axis=slice_axis(scan.grid),
        channels=channels,
        stored_channels=len(scan.voxels),
        is_ct=bool(scan.is_ct or (channels == 1 and -3100 < air < -850 and highest > 0)),
        is_picture=not scan.grid.placed,
        intensity_range=float(max(highest - lowest, 0) or voxels.max().item() - voxels.min().item()),
        appearance=appearance(scan),
        unit=scan.grid.unit,
        is_signed=bool(lowest < 0),
        looks_like_mask=looks_like_mask(scan),
        is_prediction=scan.is_prediction,
    )


def _examine_mask(mask: Mask, drawing: Drawing, conventions: Conventions) -> MaskFingerprint:
    anatomical = Orientation.anatomical(mask.grid)
    indices = anatomical.apply(mask.indices)
    box = bounding_box(indices > 0)
    drawn = indices[box]
    sparse_axis, drawn_slices = _sparse_axis(drawn > 0, indices.shape)
    outline, sparse_width = mask.outline(), 0.0
    if sparse_axis is not None and slice_axis(mask.grid) in (None, sparse_axis):
        spacing = anatomical.spacing(mask.grid)
        area = np.count_nonzero(drawn) / drawn_slices * np.prod(spacing) / spacing[sparse_axis]
        sparse_width = float(np.sqrt(area) / spacing[sparse_axis])
    return MaskFingerprint(
        digest=digest(array_digest(drawn), box, [asdict(label) for label in mask.labels]),
        outline=outline,
        labels=mask.labels,
        voxels=[int(np.count_nonzero(drawn == index + 1)) for index in range(len(mask.labels))],
        sparse_axis=sparse_axis,
        drawn_slices=drawn_slices,
        is_untouched_draft=mask.is_prediction or mask.draft == outline,
        sparse_width=sparse_width,
        files=drawing.files,
        twins=drawing.twins,
        conventions=conventions,
    )


def _sparse_axis(foreground: np.ndarray, shape: tuple[int, ...]) -> tuple[int | None, int]:
    """The axis along which nearly every drawn slice has empty neighbours, and how many are drawn."""
    for axis in range(3) if min(shape) > 1 else ():
        drawn = np.pad(foreground.any(tuple(other for other in range(3) if other != axis)), 1)
        alone = drawn[1:-1] & ~drawn[:-2] & ~drawn[2:]
        if alone.any() and alone.sum() >= 0.6 * drawn.sum():
            return axis, int(drawn.sum())
    return None, 0
