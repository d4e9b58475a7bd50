"""Reading a DICOM scan: pydicom reads the headers, and SimpleITK decodes every transfer syntax."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from semiseg.errors import SemisegError
from semiseg.images import itk
from semiseg.images.dicom_headers import Frame, frame_count, frames_of, image_type, is_enhanced, read_header
from semiseg.images.dicom_stacks import Arranged, arrange
from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.staging import scratch_folder
from semiseg.images.types import Scan
from semiseg.images.units import Spacing

_SPACINGS = ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing", "ImagePlanePixelSpacing")
_TIMINGS = ("FrameTime", "FrameTimeVector", "CineRate")
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
_CENTIMETRES = 3  # an ultrasound region's code for its unit


def read(files: tuple[Path, ...]) -> Scan:
    headers = distinct_headers(files)
    first = headers[0]
    if cut := next((header for header in headers if "Columns" not in header or "PixelData" not in header), None):
        raise SemisegError(f"{Path(cut.filename).name} is cut short, or holds no pixels. Copy or export it again.")
    if "MOSAIC" in image_type(first):
        raise SemisegError("it is a mosaic, with a whole volume tiled in each picture. Convert it with dcm2niix.")
    if "TotalPixelMatrixRows" in first and frame_count(first) > 1:
        raise SemisegError("it is a whole slide in tiles. Export the regions that you need as TIFF or PNG.")
    refuse_oversized((first.Columns, first.Rows, sum(map(frame_count, headers))))
    arranged = arrangement(headers)
    scan = _volume(arranged) if arranged else _single(first)
    return replace(scan, header=None, is_ct=first.get("Modality") == "CT")


def distinct_headers(files: tuple[Path, ...]) -> list[pydicom.Dataset]:
    """A slice that was copied twice counts once. Some anonymisers give all slices one UID."""
    keywords = ("SOPInstanceUID", "InstanceNumber", "ImagePositionPatient")
    return list({str([header.get(key) for key in keywords]): header for header in map(read_header, files)}.values())


def arrangement(headers: list[pydicom.Dataset]) -> Arranged | None:
    """None for a file that is a scan by itself, as ITK places it: one picture, a cine, or a plain stack of frames."""
    frames = [frame for header in headers for frame in frames_of(header)]
    if len(headers) == 1 and not (is_enhanced(headers[0]) and frames[0].is_placed):
        return None
    if not all(frame.is_placed for frame in frames):
        raise SemisegError("its pictures have no positions, so they form no volume. Give each as a case of its own.")
    return arrange(frames)


def _volume(arranged: Arranged) -> Scan:
    decoded: dict[int, np.ndarray] = {}

    def pixels(frame: Frame) -> np.ndarray:
        if id(frame.header) not in decoded:
            decoded[id(frame.header)] = _decode(frame.header).voxels
        return decoded[id(frame.header)][:, frame.index]

    grid, stacks = arranged.grid, arranged.stacks
    refuse_oversized((len(stacks), *grid.shape))
    voxels = np.concatenate([np.stack([pixels(frame) for frame in stack], 1) for stack in stacks])
    if grid.acquired:
        voxels = np.stack([grid.acquired.straighten(channel, grid.shape) for channel in voxels])
    channels = len(voxels) // len(stacks)
    return Scan(voxels, grid, has_frames=len(stacks) > 1, notes=arranged.notes, frame_channels=channels)


def _single(header: pydicom.Dataset) -> Scan:
    scan = _decode(header)
    has_spacing = any(np.all(Frame(header).get(key, "PixelMeasuresSequence") or 0) for key in _SPACINGS)
    grid = replace(scan.grid, series=header.get("SeriesInstanceUID"), unit="mm" if has_spacing else "px")
    grid = replace(grid, oriented="ImageOrientationPatient" in header)
    if frame_count(header) > 1 and (header.get("Modality") == "US" or any(key in header for key in _TIMINGS)):
        # Colour in a cine is the machine's annotation, or noise from its compression.
        grey = scan.voxels[0] if scan.channels == 1 else np.tensordot(_LUMINANCE, scan.voxels, 1)
        affine = grid.affine / [grid.spacing[0], 1, 1, 1]  # ITK puts the frame time there
        grid = replace(grid, shape=(1, *grid.shape[1:]), affine=affine)
        scan = replace(scan, voxels=grey[:, None], has_frames=True)
    return replace(scan, grid=grid if has_spacing else _calibrated(grid, header))


def _calibrated(grid: Grid, header: pydicom.Dataset) -> Grid:
    """Ultrasound gives its pixel size by region. The largest that shows anatomy counts."""
    regions = [
        region
        for region in header.get("SequenceOfUltrasoundRegions", [])
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
        and region.get("PhysicalDeltaX")
        and region.get("PhysicalDeltaY")
    ]
    if not regions:
        return grid
    region = max(regions, key=lambda each: each.get("RegionLocationMaxX1", 0) - each.get("RegionLocationMinX0", 0))
    return grid.with_spacing(Spacing((1, 10 * abs(region.PhysicalDeltaY), 10 * abs(region.PhysicalDeltaX)), "mm"))


def _decode(header: pydicom.Dataset) -> Scan:
    path, syntax = Path(header.filename), header.file_meta.get("TransferSyntaxUID")
    pixels: Any = header.get_item("PixelData", keep_deferred=True)
    is_plain = not (syntax and (syntax.is_compressed or syntax.is_deflated))
    if is_plain and pixels.value_tell + pixels.length > path.stat().st_size:
        raise ValueError(f"{path.name} is cut short")  # GDCM would pad it with zeros
    if syntax == pydicom.uid.RLELossless and header.SamplesPerPixel > 1 and header.BitsAllocated > 8:
        raise SemisegError("deep colour with run-length compression is not supported. Export it uncompressed.")
    if not (is_enhanced(header) and Frame(header).is_placed):
        return itk.from_image(itk.read_image(path, "GDCMImageIO"))
    scan = _decode_bare(path)
    keywords = (("RescaleSlope", 1), ("RescaleIntercept", 0))
    slopes, intercepts = (
        np.array(
            [frame.get(key, "PixelValueTransformationSequence") or usual for frame in frames_of(header)], np.float32
        )
        for key, usual in keywords
    )
    return replace(scan, voxels=scan.voxels * slopes[:, None, None] + intercepts[:, None, None])


def _decode_bare(path: Path) -> Scan:
    """An enhanced file's stored values. GDCM would rescale every frame as the first, so it is told of no rescaling."""
    bare = pydicom.dcmread(path)
    for keyword in (
        "PerFrameFunctionalGroupsSequence",
        "SharedFunctionalGroupsSequence",
        "RescaleSlope",
        "RescaleIntercept",
    ):
        bare.pop(keyword, None)
    with scratch_folder() as folder:
        bare.save_as(folder / "bare.dcm")
        return itk.from_image(itk.read_image(folder / "bare.dcm", "GDCMImageIO"))
