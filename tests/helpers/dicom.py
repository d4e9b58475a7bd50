"""Writing small DICOM files."""

from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid

from semiseg.images.dicom_series import group_dicom

AXIAL, CORONAL, SAGITTAL = [1, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, -1], [0, 1, 0, 0, 0, -1]


def item(**fields):
    dataset = pydicom.Dataset()
    dataset.update({keyword: value for keyword, value in fields.items() if value is not None})
    return dataset


def instance(kind, **fields):
    dataset = item(**{"SOPClassUID": kind, "SOPInstanceUID": uid.generate_uid(), "PatientID": "P1", **fields})
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def new_series(**fields):
    """The attributes that the files of a CT series share."""
    uids = {key: uid.generate_uid() for key in ("SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID")}
    return {"kind": uid.CTImageStorage, "Modality": "CT", "PixelSpacing": [1, 1], **uids, **fields}


def write_image(path, pixels, **fields):
    dataset = instance(**fields)
    if pixels is not None:
        is_colour = pixels.shape[-1] == 3
        dataset.set_pixel_data(pixels, "RGB" if is_colour else "MONOCHROME2", 8 * pixels.itemsize)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return dataset


def write_slices(folder, voxels, depths, plane=AXIAL, **fields):
    """Slices at some heights. Returns the series' attributes."""
    series = new_series(**fields)
    for number, (pixels, z) in enumerate(zip(voxels, depths), 1):
        place = {"ImagePositionPatient": [0, 0, round(z, 4)], "ImageOrientationPatient": plane}
        write_image(f"{folder}/{number}.dcm", pixels.astype(np.int16), **{"InstanceNumber": number, **place, **series})
    return series


def box(low, high, z, kind="CLOSED_PLANAR"):
    corners = [[low, low, z], [high, low, z], [high, high, z], [low, high, z]]
    return item(ContourGeometricType=kind, ContourData=np.ravel(corners).tolist())


def write_rtstruct(path, series, regions):
    """`regions` are lists of contours, by name."""
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series["SeriesInstanceUID"])])
    frame = item(FrameOfReferenceUID=series.get("FrameOfReferenceUID"), RTReferencedStudySequence=[study])
    write_image(
        path,
        None,
        kind=uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        SpecificCharacterSet="ISO_IR 192",
        SeriesInstanceUID=uid.generate_uid(),
        ReferencedFrameOfReferenceSequence=[frame],
        StructureSetROISequence=[item(ROINumber=number, ROIName=name) for number, name in enumerate(regions, 1)],
        ROIContourSequence=[
            item(ReferencedROINumber=number, ContourSequence=contours)
            for number, contours in enumerate(regions.values(), 1)
        ],
    )


def grouped(folder):
    return group_dicom(sorted(path for path in Path(folder).rglob("*") if path.is_file()), Path(folder))
