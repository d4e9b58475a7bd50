"""RTSTRUCT and DICOM SEG."""

from pathlib import Path

import highdicom
import numpy as np
import pydicom
from pydicom.sr.codedict import codes
from skimage.draw import polygon

from semiseg import __version__
from semiseg.errors import SemisegError
from semiseg.files import last_line
from semiseg.images import dicom
from semiseg.images.geometry import Grid, refuse_oversized
from semiseg.images.types import Keep, Label, Segment, Segmentation, Source


def read(path: Path, image_grid: Grid | None, keep: Keep) -> Segmentation:
    header = dicom.read_header(path)
    if header.Modality == "SEG":
        refuse_oversized((header.Columns, header.Rows, int(header.NumberOfFrames)))
        return _read_seg(path)
    if image_grid is None:
        raise SemisegError("an RTSTRUCT has no grid of its own. Use it with the series it was drawn on.")
    return _read_rtstruct(pydicom.dcmread(path), image_grid, keep)


def _read_rtstruct(structures: pydicom.Dataset, grid: Grid, keep: Keep) -> Segmentation:
    names = {roi.ROINumber: str(roi.ROIName) for roi in structures.StructureSetROISequence}
    to_index = np.linalg.inv(grid.affine)
    segments, left_out = [], []
    for roi in structures.ROIContourSequence:
        name = names[roi.ReferencedROINumber]
        contours = [c for c in roi.get("ContourSequence", []) if c.ContourGeometricType.startswith("CLOSED")]
        if contours and not keep(label := Label(int(roi.ReferencedROINumber), name)):
            left_out.append(label)
            continue
        inside = np.zeros(grid.shape, bool)
        for contour in contours:
            points = np.reshape(contour.ContourData, (-1, 3)) @ to_index[:3, :3].T + to_index[:3, 3]
            axis = int(np.ptp(points, axis=0).argmin())
            index = round(points[:, axis].mean())
            if abs(points[:, axis] - index).max() > 0.3 or not 0 <= index < grid.shape[axis]:
                raise SemisegError(f"a contour of {name} lies on no slice of its image ({grid}). Export both again.")
            plane = np.moveaxis(inside, axis, 0)[index]
            plane[polygon(*np.delete(points, axis, 1).T, plane.shape)] ^= True  # a contour inside another is a hole
        if contours:
            segments.append(Segment(Label(int(roi.ReferencedROINumber), name), np.flatnonzero(inside)))
    return Segmentation(segments, grid, left_out)


def _read_seg(path: Path) -> Segmentation:
    segmentation = highdicom.seg.segread(path)
    segments = []
    for number in map(int, segmentation.segment_numbers):
        volume = segmentation.get_volume(segment_numbers=[number])
        name = str(segmentation.get_segment_description(number).segment_label)
        segments.append(Segment(Label(number, name), np.flatnonzero(volume.array >= 0.5)))
    return Segmentation(segments, Grid(volume.spatial_shape, volume.affine))


def write_seg(path: Path, frames: list[np.ndarray], labels: list[Label], series: Source) -> None:
    if not series.dicom or len(frames) > 1:
        raise SemisegError("DICOM SEG needs a DICOM series with one time frame. Predict it without --dicom-seg.")
    try:
        segmentation = _segmentation(frames[0], labels, series)
    except (ValueError, AttributeError) as error:
        raise SemisegError(f"its headers do not allow a DICOM SEG ({last_line(error)}). Omit --dicom-seg.") from error
    segmentation.save_as(path)


def _segmentation(indices: np.ndarray, labels: list[Label], series: Source) -> pydicom.Dataset:
    algorithm = highdicom.AlgorithmIdentificationSequence("semiseg", codes.DCM.ArtificialIntelligence, __version__)
    descriptions = [
        highdicom.seg.SegmentDescription(
            number, label.title[:64], codes.SCT.Tissue, codes.SCT.Tissue, "AUTOMATIC", algorithm
        )
        for number, label in enumerate(labels, 1)
    ]
    slices = dicom.sorted_slices((series.channels or [series])[0].files)
    required = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID")
    for header in slices:
        for keyword in (*required, "StudyDate", "StudyTime"):
            header.setdefault(keyword, "")  # anonymisers remove these, and they may be empty
    return highdicom.seg.Segmentation(
        slices,
        indices,
        "BINARY",
        descriptions,
        series_instance_uid=highdicom.UID(),
        series_number=900,
        sop_instance_uid=highdicom.UID(),
        instance_number=1,
        manufacturer="semiseg",
        manufacturer_model_name="semiseg",
        software_versions=__version__,
        device_serial_number="0",
    )
