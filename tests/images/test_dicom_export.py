"""RTSTRUCT and DICOM SEG as we write them."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pydicom
import pytest
from helpers.dicom import grouped, new_series, write_image, write_slices
from helpers.runs import SHARED, needs_data
from matplotlib.path import Path as Polygon
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

from semiseg.errors import SemisegError
from semiseg.images.contours import keyhole_contours
from semiseg.images.dicom_export import write_rtstruct, write_seg
from semiseg.images.io import read_mask, read_scan
from semiseg.images.types import Label, Source

SHAPE, PATH = (4, 24, 31), Path("m.dcm")
WRITTEN = Source("m", (PATH,), dicom=True)
LABELS = [Label(1, "Tumour"), Label((0, 128, 255), "Glándula\\left"), Label(7)]
needs_validator = pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dicom3tools")


def blobs(seed):
    """Two classes in patches with holes and islands, from single pixels to large ones."""
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=SHAPE), (0, seed % 3, seed % 3))
    return np.digitize(noise, np.quantile(noise, (0.2, 0.85))).astype(np.uint8)


def oblique_series(seed):
    """Its files are numbered against the order of their positions."""
    axes, series = Rotation.random(random_state=seed).as_matrix().T, new_series(PixelSpacing=[0.7, 1.3])
    for number in range(SHAPE[0]):
        position, cosines = ([5, -40, 9] - 2.5 * number * axes[2]).round(4), axes[:2].ravel().round(8)
        place = {"ImagePositionPatient": position.tolist(), "ImageOrientationPatient": cosines.tolist()}
        write_image(f"scans/{number}.dcm", np.zeros(SHAPE[1:], np.int16), InstanceNumber=number, **place, **series)
    return grouped("scans").scans[0]


def errors_of(path):
    result = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    return [line for line in result.stderr.splitlines() if line.startswith("Error")]


@pytest.mark.parametrize("seed", range(9))
def test_contours_fill_to_the_mask_whether_a_reader_adds_or_toggles_them(seed):
    plane = blobs(seed)[0] == 1
    centres = np.argwhere(np.ones_like(plane)) + np.array([0.01, 0.02])
    covers = sum(Polygon(contour).contains_points(centres) for contour in keyhole_contours(plane))
    assert (covers.reshape(plane.shape) == plane).all()


@pytest.mark.parametrize("seed", range(6))
def test_an_rtstruct_reads_back_exactly_and_each_contour_lies_on_the_slice_it_names(seed):
    series, drawn = oblique_series(seed), blobs(seed)
    write_rtstruct(PATH, [drawn], LABELS, series)
    assert (read_mask(WRITTEN, read_scan(series).grid).indices == drawn).all()
    slices = {header.SOPInstanceUID: header for header in map(pydicom.dcmread, series.files)}
    for contour in pydicom.dcmread(PATH).ROIContourSequence[1].ContourSequence:
        named = slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID]
        points = np.reshape(contour.ContourData, (contour.NumberOfContourPoints, 3)) - named.ImagePositionPatient
        assert abs(points @ np.cross(*np.reshape(named.ImageOrientationPatient, (2, 3)))).max() < 1e-3


def test_an_rtstruct_has_names_colours_and_references():
    series = oblique_series(0)
    write_rtstruct(PATH, [blobs(2)], LABELS, series)
    written, first = pydicom.dcmread(PATH), pydicom.dcmread(series.files[0])
    assert [roi.ROIName for roi in written.StructureSetROISequence] == ["Tumour", "Glándula/left", "label 7"]
    assert written.ROIContourSequence[1].ROIDisplayColor == [0, 128, 255]
    assert "ContourSequence" not in written.ROIContourSequence[2]
    assert written.SeriesDescription.startswith("semiseg") and written.ApprovalStatus == "UNAPPROVED"
    assert all(written[key] == first[key] for key in ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID"))
    (named,) = written.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0].RTReferencedSeriesSequence
    assert named.SeriesInstanceUID == first.SeriesInstanceUID != written.SeriesInstanceUID
    assert len(named.ContourImageSequence) == SHAPE[0]


@needs_validator
@pytest.mark.parametrize("write", [write_rtstruct, write_seg])
@pytest.mark.parametrize("is_empty", [False, True])
def test_dciodvfy_finds_no_error(write, is_empty):
    write(PATH, [blobs(2) * (not is_empty)], LABELS, oblique_series(0))
    assert not errors_of(PATH)


@needs_data
@needs_validator
def test_a_real_series_gets_a_valid_rtstruct():
    (series,) = grouped(SHARED / "sarcoma-mr" / "dicom").scans
    grid = read_scan(series).grid
    drawn = read_mask(Source("m", (SHARED / "sarcoma-mr" / "mask.nii.gz",)), grid).indices
    write_rtstruct(PATH, [drawn], LABELS[:1], series)
    assert not errors_of(PATH) and (read_mask(WRITTEN, grid).indices == drawn).all()


def test_a_series_without_a_place_in_the_patient_is_refused():
    write_slices("scans", np.zeros(SHAPE), range(4), FrameOfReferenceUID=None)
    with pytest.raises(SemisegError, match=r"frame of reference.*Omit --rtstruct"):
        write_rtstruct(PATH, [blobs(0)], LABELS, grouped("scans").scans[0])
