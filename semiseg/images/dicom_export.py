"""Writing a mask as DICOM SEG or RTSTRUCT, on the slices of the series that it was predicted for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
import pydicom
from pydicom.sr.codedict import codes
from scipy.ndimage import find_objects

from semiseg import __version__
from semiseg.errors import SemisegError
from semiseg.files import last_line
from semiseg.images import dicom
from semiseg.images.contours import keyhole_contours
from semiseg.images.dicom_headers import Frame, frame_count, frames_of, is_enhanced, sop_class
from semiseg.images.slicer import colour_bytes
from semiseg.images.stamp import NOT_REVIEWED
from semiseg.images.types import Label, Source

_SHORT_STRING, _LONG_STRING = 16, 64  # bytes
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"  # what planning systems expect a referenced study to be
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)


@dataclass
class _Drawn:
    """A mask with one plane for each frame of its series."""

    headers: list[pydicom.Dataset]
    planes: np.ndarray
    labels: list[Label]
    is_reviewed: bool

    @property
    def algorithm_type(self) -> str:
        return "SEMIAUTOMATIC" if self.is_reviewed else "AUTOMATIC"

    @property
    def frames(self) -> list[Frame]:
        return [frame for header in self.headers for frame in frames_of(header)]

    def new_series(self, number: int) -> dict[str, Any]:
        """The arguments that highdicom takes for any new instance."""
        origin = "semiseg, reviewed: " if self.is_reviewed else NOT_REVIEWED
        return {
            "series_instance_uid": highdicom.UID(),
            "series_number": number,
            "series_description": _text(origin + ", ".join(label.title for label in self.labels)),
            "sop_instance_uid": highdicom.UID(),
            "instance_number": 1,
            "manufacturer": "semiseg",
            "manufacturer_model_name": "semiseg",
            "software_versions": __version__,
            "device_serial_number": "0",
        }


def write_seg(
    path: Path, frames: list[np.ndarray], labels: list[Label], series: Source, is_reviewed: bool = False
) -> None:
    _export(_segmentation, "a DICOM SEG", "--dicom-seg", frames, labels, series, is_reviewed).save_as(path)


def write_rtstruct(
    path: Path, frames: list[np.ndarray], labels: list[Label], series: Source, is_reviewed: bool = False
) -> None:
    _export(_structure_set, "an RTSTRUCT", "--rtstruct", frames, labels, series, is_reviewed).save_as(path)


def _export(
    build: Callable[[_Drawn], pydicom.Dataset],
    kind: str,
    option: str,
    frames: list[np.ndarray],
    labels: list[Label],
    series: Source,
    is_reviewed: bool,
) -> pydicom.Dataset:
    if not series.dicom or len(frames) > 1:
        raise SemisegError(f"{kind} needs a DICOM series with one time frame. Give that series, or omit {option}.")
    try:
        headers, planes = _on_source_frames(frames[0], (series.channels or [series])[0].files)
        for header in headers:
            for keyword in _MAY_BE_EMPTY:
                header.setdefault(keyword, "")  # anonymisers remove these
            for keyword in ("AccessionNumber", "StudyID"):  # and make these too long; the study's UID is enough
                if len(header.get(keyword) or "") > _SHORT_STRING:
                    header[keyword].value = ""
        exported = build(_Drawn(headers, planes, labels, is_reviewed))
    except (ValueError, AttributeError) as error:
        raise SemisegError(f"its headers do not allow {kind} ({last_line(error)}). Omit {option}.") from error
    # Older planning systems refuse UTF-8, so it is declared only where it is needed.
    texts = (str(element.value) for element in exported.iterall() if element.VR in ("SH", "LO", "ST", "LT", "UT", "PN"))
    exported.SpecificCharacterSet = "ISO_IR 100" if all(map(str.isascii, texts)) else "ISO_IR 192"
    return exported


def _on_source_frames(indices: np.ndarray, files: tuple[Path, ...]) -> tuple[list[pydicom.Dataset], np.ndarray]:
    """The scan's headers, and one plane of the mask for each of their frames."""
    headers = dicom.distinct_headers(files)
    if not (arranged := dicom.arrangement(headers)):
        return headers, indices
    stack, acquired = arranged.stacks[0], arranged.grid.acquired
    indices = acquired.restore_labels(indices) if acquired else indices
    if len(headers) > 1:
        for frame in stack:  # a SEG needs it, and a scan does not
            frame.header.SliceThickness = frame.get("SliceThickness") or f"{arranged.grid.spacing[0]:.6g}"
    used = list({id(frame.header): frame.header for frame in stack}.values())
    counts = [frame_count(header) for header in used]
    starts = dict(zip(map(id, used), np.cumsum([0, *counts])))
    planes = np.zeros((sum(counts), *indices.shape[1:]), indices.dtype)
    planes[[starts[id(frame.header)] + frame.index for frame in stack]] = indices
    return used, planes


def _text(text: str) -> str:
    """As DICOM's long string, in which a backslash would separate values."""
    return " ".join(text.replace("\\", "/").split()).encode(errors="replace")[:_LONG_STRING].decode(errors="ignore")


def _segmentation(drawn: _Drawn) -> pydicom.Dataset:
    algorithm = highdicom.AlgorithmIdentificationSequence("semiseg", codes.DCM.ArtificialIntelligence, __version__)
    descriptions = [
        highdicom.seg.SegmentDescription(
            *(index + 1, _text(label.title), codes.SCT.Tissue, codes.SCT.Tissue, drawn.algorithm_type, algorithm),
            display_color=highdicom.color.CIELabColor.from_rgb(*colour_bytes(index, label)),
        )
        for index, label in enumerate(drawn.labels)
    ]
    return highdicom.seg.Segmentation(drawn.headers, drawn.planes, "BINARY", descriptions, **drawn.new_series(900))


def _structure_set(drawn: _Drawn) -> pydicom.Dataset:
    first, frames, now = drawn.headers[0], drawn.frames, datetime.now()
    if not (first.get("FrameOfReferenceUID") and all(frame.is_placed and frame.pixel_spacing.size for frame in frames)):
        raise ValueError("it has no frame of reference, position or pixel spacing")
    structures = highdicom.SOPClass(
        study_instance_uid=first.StudyInstanceUID,
        sop_class_uid=pydicom.uid.RTStructureSetStorage,
        modality="RTSTRUCT",
        transfer_syntax_uid=pydicom.uid.ImplicitVRLittleEndian,  # the explicit one ends a contour at 64 kB
        **drawn.new_series(901),
    )
    structures.copy_patient_and_study_information(first)
    for keyword in ("ContentDate", "ContentTime"):  # a structure set has a date of its own
        structures.pop(keyword, None)
    series = _item(SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=list(map(_reference, frames)))
    study = _item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=first.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    space = first.FrameOfReferenceUID
    structures.update(
        _item(
            OperatorsName="",
            FrameOfReferenceUID=space,
            PositionReferenceIndicator=first.get("PositionReferenceIndicator", ""),
            StructureSetLabel="semiseg",
            StructureSetName=structures.SeriesDescription,
            StructureSetDate=now.strftime("%Y%m%d"),
            StructureSetTime=now.strftime("%H%M%S"),
            ApprovalStatus="UNAPPROVED",
            ReferencedFrameOfReferenceSequence=[_item(FrameOfReferenceUID=space, RTReferencedStudySequence=[study])],
            StructureSetROISequence=[],
            ROIContourSequence=[],
            RTROIObservationsSequence=[],
        )
    )
    for number, (label, box) in enumerate(zip(drawn.labels, find_objects(drawn.planes, len(drawn.labels))), 1):
        structures.StructureSetROISequence.append(
            _item(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=space,
                ROIName=_text(label.title),
                ROIGenerationAlgorithm=drawn.algorithm_type,
            )
        )
        region = _item(ReferencedROINumber=number, ROIDisplayColor=list(colour_bytes(number - 1, label)))
        if box:
            slices = zip(frames[box[0]], drawn.planes[box[0]])
            region.ContourSequence = [item for frame, plane in slices for item in _contours(plane == number, frame)]
        structures.ROIContourSequence.append(region)
        structures.RTROIObservationsSequence.append(
            _item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType="", ROIInterpreter="")
        )
    return structures


def _contours(plane: np.ndarray, frame: Frame) -> Iterator[pydicom.Dataset]:
    for contour in keyhole_contours(plane):
        points = frame.position + contour[:, ::-1] @ frame.steps(1)[:, :2].T
        item = _item(
            ContourImageSequence=[_reference(frame)],
            ContourGeometricType="CLOSED_PLANAR",
            NumberOfContourPoints=len(points),
        )
        # As the stored text, because pydicom would make an object of each of millions of numbers.
        text = "\\".join(map(str, points.round(4).ravel().tolist())).encode()
        item.add_new("ContourData", "OB", text + b" " * (len(text) % 2))
        yield item


def _reference(frame: Frame) -> pydicom.Dataset:
    item = _item(ReferencedSOPClassUID=sop_class(frame.header), ReferencedSOPInstanceUID=frame.header.SOPInstanceUID)
    if is_enhanced(frame.header):
        item.ReferencedFrameNumber = frame.index + 1
    return item


def _item(**attributes: Any) -> pydicom.Dataset:
    item = pydicom.Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item
