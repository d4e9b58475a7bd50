"""DICOM series: pydicom sorts and checks the slices, and SimpleITK decodes every transfer syntax."""

import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from semiseg.errors import SemisegError
from semiseg.images import itk
from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.types import Scan

warnings.filterwarnings("ignore", module="pydicom")  # about values that break the standard in harmless ways


def read_header(path: Path) -> pydicom.Dataset:
    return pydicom.dcmread(path, defer_size=4096)


def sop_class(header: pydicom.Dataset) -> pydicom.uid.UID:
    if not (kind := header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")):
        raise ValueError("it has no DICOM SOP class")
    return pydicom.uid.UID(kind)


def image_type(header: pydicom.Dataset) -> list[str]:
    return [str(part).upper() for part in np.atleast_1d(header.get("ImageType") or [])]


def plane(header: pydicom.Dataset) -> np.ndarray | None:
    """The direction cosines of an image that has a place in the patient."""
    is_placed = header.get("ImagePositionPatient") and header.get("ImageOrientationPatient")
    return np.array(header.ImageOrientationPatient, float) if is_placed else None


def are_parallel(cosines: np.ndarray, others: np.ndarray) -> bool:
    return bool(abs(cosines - others).max() < 2e-3)


def referenced_series(header: pydicom.Dataset) -> str | None:
    """The UID of the series that an RTSTRUCT or SEG was drawn on."""
    lists = ("RTReferencedSeriesSequence", "ReferencedSeriesSequence")
    for root in ("ReferencedFrameOfReferenceSequence", "ReferencedSeriesSequence"):
        for element in header[root : pydicom.tag.Tag(root) + 1].iterall():
            if element.keyword in lists and element.value:
                return str(element.value[0].SeriesInstanceUID)
    return None


def read(files: tuple[Path, ...]) -> Scan:
    headers = _distinct_headers(files)
    first = headers[0]
    refuse_oversized((first.Columns, first.Rows, len(headers), int(first.get("NumberOfFrames") or 1)))
    if len(headers) == 1:
        scan = _decode(first)
        return Scan(scan.voxels, scan.grid, is_ct=first.Modality == "CT")
    stacks, grid = _arrange(headers)
    voxels = np.concatenate([np.concatenate([_decode(header).voxels for header in stack], 1) for stack in stacks])
    return Scan(voxels, grid, has_frames=len(stacks) > 1, is_ct=first.Modality == "CT")


def sorted_slices(files: tuple[Path, ...]) -> list[pydicom.Dataset]:
    """The headers of a series in the order of its array."""
    headers = _distinct_headers(files)
    return headers if len(headers) == 1 else _arrange(headers)[0][0]


def _distinct_headers(files: tuple[Path, ...]) -> list[pydicom.Dataset]:
    """A slice that was copied twice counts once."""
    return list({header.SOPInstanceUID: header for header in map(read_header, files)}.values())


def _decode(header: pydicom.Dataset) -> Scan:
    path = Path(header.filename)
    pixels: Any = header.get_item("PixelData", keep_deferred=True)
    # GDCM pads a cut file with zeros.
    if pixels is None or (
        not header.file_meta.TransferSyntaxUID.is_compressed
        and not header.file_meta.TransferSyntaxUID.is_deflated
        and pixels.value_tell + pixels.length > path.stat().st_size
    ):
        raise ValueError(f"{path.name} is cut short")
    return itk.from_image(itk.read_image(path, "GDCMImageIO"))


def _arrange(headers: list[pydicom.Dataset]) -> tuple[list[list[pydicom.Dataset]], Grid]:
    """One stack of slices, sorted by position, for each time frame."""
    first = headers[0]
    cosines = np.array(first.ImageOrientationPatient, float)
    if any(abs(np.array(header.ImageOrientationPatient, float) - cosines).max() > 1e-3 for header in headers):
        raise SemisegError("its slices lie in different planes, as in a localiser. Remove this series.")
    normal = np.cross(cosines[:3], cosines[3:])
    by_depth = defaultdict(list)
    for header in sorted(headers, key=lambda header: int(header.get("InstanceNumber") or 0)):
        by_depth[round(float(normal @ np.array(header.ImagePositionPatient, float)), 2)].append(header)
    depths = sorted(by_depth)
    gaps = np.diff(depths)
    if len(gaps) and np.ptp(gaps) > 0.1 * gaps.min() + 0.02:
        raise SemisegError(
            f"a slice is missing: the gap after {depths[gaps.argmax()]} mm is {gaps.max():.2f} mm, "
            f"and others are {gaps.min():.2f} mm. Export the whole series again."
        )
    if len({len(frames) for frames in by_depth.values()}) > 1:
        raise SemisegError("a slice is missing: some positions have more frames than others. Export the series again.")
    stacks = [list(stack) for stack in zip(*(by_depth[depth] for depth in depths))]
    start, end = (np.array(stacks[0][index].ImagePositionPatient, float) for index in (0, -1))
    step = (end - start) / len(gaps) if len(gaps) else normal * float(first.get("SliceThickness") or 1)
    between_rows, between_columns = map(float, first.PixelSpacing)
    steps = np.stack([cosines[:3] * between_columns, cosines[3:] * between_rows, step], 1)
    return stacks, Grid.from_xyz((len(depths), first.Rows, first.Columns), steps, start)
