"""What a DICOM header says about its file and about each of its frames."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

warnings.filterwarnings("ignore", module="pydicom")  # about values that break the standard in harmless ways

_PROJECTIONS = ("CR", "DX", "MG", "XA", "RF", "IO", "PX")
# What tells apart the frames at one position, in the order in which they are sorted: the keyword, and the functional
# group that holds it in an enhanced file.
_DIMENSIONS = (
    ("EchoNumbers", ""),
    ("EchoTime", ""),
    ("EffectiveEchoTime", "MREchoSequence"),
    ("TemporalPositionIdentifier", ""),
    ("TemporalPositionIndex", "FrameContentSequence"),
    ("DiffusionBValue", "MRDiffusionSequence"),
    ("AcquisitionNumber", ""),
    ("TriggerTime", ""),
    ("NominalCardiacTriggerDelayTime", "CardiacSynchronizationSequence"),
    ("FrameReferenceTime", ""),
    ("InstanceNumber", ""),
)


def read_header(path: Path) -> pydicom.Dataset:
    return pydicom.dcmread(path, defer_size=4096, force=True)  # older files have no preamble


def sop_class(header: pydicom.Dataset) -> pydicom.uid.UID:
    if not (kind := header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")):
        raise ValueError("it has no DICOM SOP class")
    return pydicom.uid.UID(kind)


def image_type(header: pydicom.Dataset) -> list[str]:
    return [str(part).upper() for part in np.atleast_1d(header.get("ImageType") or [])]


def frame_count(header: pydicom.Dataset) -> int:
    return int(header.get("NumberOfFrames") or 1)


def is_enhanced(header: pydicom.Dataset) -> bool:
    return "PerFrameFunctionalGroupsSequence" in header or "SharedFunctionalGroupsSequence" in header


def referenced(header: pydicom.Dataset, keyword: str, *sequences: str) -> list[str]:
    """The distinct values of an attribute anywhere in some sequences."""
    elements = (element for name in sequences for item in header.get(name) or () for element in item.iterall())
    return list(
        dict.fromkeys(str(element.value) for element in elements if element.keyword == keyword and element.value)
    )


def referenced_series(header: pydicom.Dataset) -> list[str]:
    """The series that an RTSTRUCT or SEG was drawn on."""
    return referenced(header, "SeriesInstanceUID", "ReferencedFrameOfReferenceSequence", "ReferencedSeriesSequence")


def are_parallel(cosines: np.ndarray, others: np.ndarray) -> bool:
    return bool(abs(cosines - others).max() < 2e-3)


@dataclass(eq=False)
class Frame:
    """One picture of a file. An enhanced file has many, each with attributes of its own."""

    header: pydicom.Dataset
    index: int = 0

    def get(self, keyword: str, group: str = "") -> Any:
        if group and is_enhanced(self.header):
            own = self.header.get("PerFrameFunctionalGroupsSequence")
            for groups in ([own[self.index]] if own else []) + list(
                self.header.get("SharedFunctionalGroupsSequence", [])
            ):
                if groups.get(group) and keyword in groups.get(group)[0]:
                    return groups.get(group)[0].get(keyword)
        return self.header.get(keyword)

    @property
    def position(self) -> np.ndarray:
        return np.array(self.get("ImagePositionPatient", "PlanePositionSequence") or [], float)

    @property
    def cosines(self) -> np.ndarray:
        return np.array(self.get("ImageOrientationPatient", "PlaneOrientationSequence") or [], float)

    @property
    def is_placed(self) -> bool:
        """Whether it has a place in the patient of its own."""
        if not is_enhanced(self.header) and (frame_count(self.header) > 1 or self.get("Modality") in _PROJECTIONS):
            return False
        return self.position.size == 3 and self.cosines.size == 6 and bool(self.cosines.any())

    @property
    def pixel_spacing(self) -> np.ndarray:
        """Between rows and between columns; empty if it has none."""
        return np.array(self.get("PixelSpacing", "PixelMeasuresSequence") or [], float)

    @property
    def thickness(self) -> float:
        """0 if it is not given."""
        keywords = ("SpacingBetweenSlices", "SliceThickness")
        return next((abs(float(found)) for key in keywords if (found := self.get(key, "PixelMeasuresSequence"))), 0.0)

    def steps(self, across: float) -> np.ndarray:
        """Columns for one step along x, y and z, where the next slice lies `across` mm along the normal."""
        along_row, down_column = self.cosines.reshape(2, 3)
        rows, columns = self.pixel_spacing if self.pixel_spacing.size == 2 else (1, 1)
        return np.stack([along_row * columns, down_column * rows, np.cross(along_row, down_column) * across], 1)

    def order(self) -> tuple[Any, ...]:
        """A key that sorts the frames at every position alike: by kind, such as magnitude, then echo, then time."""
        kind = str(self.get("FrameType", "MRImageFrameTypeSequence") or self.get("ImageType"))
        numbers = (np.atleast_1d(self.get(keyword, group) or 0)[0] for keyword, group in _DIMENSIONS)
        *dimensions, instance = map(float, numbers)
        return kind, dimensions, f"{self.get('AcquisitionDate')} {self.get('AcquisitionTime')}", instance, self.index


def frames_of(header: pydicom.Dataset) -> list[Frame]:
    return [Frame(header, index) for index in range(frame_count(header))]
