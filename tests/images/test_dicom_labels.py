"""RTSTRUCT and DICOM SEG, on their own series and on others."""

from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest
from helpers.dicom import box, grouped, item, write_rtstruct, write_slices
from pydicom.sr.codedict import codes
from scipy.spatial.transform import Rotation
from skimage.draw import polygon2mask

from semiseg.errors import SemisegError
from semiseg.images.dicom_export import write_seg
from semiseg.images.geometry import Grid
from semiseg.images.io import read_mask, read_scan, read_segments
from semiseg.images.types import Label, Source

SHAPE = (10, 31, 33)
MASK = Source("m", (Path("m.dcm"),), dicom=True)


@pytest.fixture
def series():
    return write_slices("scans", np.zeros(SHAPE), range(0, 20, 2), SliceThickness=2)


def own_grid():
    return read_scan(grouped("scans").scans[0]).grid


@pytest.mark.parametrize(
    "contours, voxels",
    [
        ([(3.5, 13.5, 4), (3.5, 13.5, 4)], 100),
        ([(3.5, 13.5, 3.75), (5.5, 8.5, 4.25)], 100),
        ([(3.5, 13.5, 4), (8.5, 18.5, 4)], 175),
        ([(3.5, 13.5, 4), (5.5, 11.5, 4), (7.5, 9.5, 4)], 100 - 36 + 4),
        ([(3.5, 13.5, 4), (5.5, 11.5, 4)] * 2, 100 - 36),
        ([(3.5, 13.5, 4), (3.5, 13.5, 20), (3.5, 13.5, -8)], 100),
        ([(3.5, 13.5, z) for z in (2, 6, 10)], 300),
        ([(3, 13, 4)], 121),
        ([(3.5, 13.5, 4, "CLOSEDPLANAR_XOR"), (8.5, 18.5, 4, "CLOSEDPLANAR_XOR")], 150),
    ],
)
def test_contours_add_up_and_nested_ones_are_holes(series, contours, voxels):
    write_rtstruct("m.dcm", series, {"organ": [box(*contour) for contour in contours]})
    assert read_mask(MASK, own_grid()).indices.sum() == voxels


def test_any_polygon_is_filled_as_scikit_image_fills_it(series):
    random, grid = np.random.default_rng(0), own_grid()
    for _ in range(20):
        angles = np.sort(random.uniform(0, 2 * np.pi, 12))
        points = (15 + random.uniform(4, 22, (12, 1)) * np.c_[np.sin(angles), np.cos(angles)]).round(3)
        data = np.c_[points[:, ::-1], np.full(12, 4)].ravel().tolist()
        write_rtstruct("m.dcm", series, {"a": [item(ContourGeometricType="CLOSED_PLANAR", ContourData=data)]})
        assert (read_mask(MASK, grid).indices[2] == polygon2mask(SHAPE[1:], points)).all()


def test_regions_are_chosen_before_they_are_stacked(series):
    edges = {"Glándula": (10.5, 20.5), "Boost": (12.5, 16.5), "BODY": (1.5, 29.5)}
    write_rtstruct("m.dcm", series, {name: [box(*both, 6)] for name, both in edges.items()})
    assert [len(segment.voxels) for segment in read_segments(MASK, own_grid()).segments] == [100, 16, 784]
    mask = read_mask(MASK, own_grid(), keep=lambda label: label.name == "Glándula")
    assert mask.indices.sum() == 100 and [label.name for label in mask.left_out] == ["Boost", "BODY"]


def test_contours_of_another_place_are_refused(series):
    write_rtstruct("m.dcm", series, {"organ": [box(3.5, 13.5, 400)]})
    with pytest.raises(SemisegError, match="outside its image"):
        read_mask(MASK, own_grid())


@pytest.mark.parametrize("kind", ["RTSTRUCT", "SEG"])
@pytest.mark.parametrize("seed", range(6))
def test_a_drawing_keeps_its_volume_and_place_on_any_grid(series, kind, seed):
    if kind == "SEG":
        drawn = np.zeros(SHAPE, np.uint8)
        drawn[2:8, 6:21, 6:21] = 1
        write_seg(MASK.files[0], [drawn], [Label(1)], grouped("scans").scans[0])
    else:
        write_rtstruct("m.dcm", series, {"organ": [box(5.5, 20.5, z) for z in range(4, 16, 2)]})
    turn = Rotation.random(random_state=seed).as_matrix() if seed > 2 else np.roll(np.eye(3), seed, 1)
    steps = turn * ([1, 1, 1], [1.5, 1.5, 3], [3, 0.5, 1])[seed % 3]
    shape = tuple((36 / np.linalg.norm(steps, axis=0)).astype(int)[::-1])
    affine = Grid.from_xyz(shape, steps, np.array([13.1, 13.1, 9]) - steps @ (np.array(shape[::-1]) - 1) / 2).affine
    places = (
        np.argwhere(read_mask(MASK, Grid(shape, affine, series="1.2.3")).indices) @ affine[:3, :3].T + affine[:3, 3]
    )
    assert len(places) * abs(np.linalg.det(steps)) == pytest.approx(15 * 15 * 12, rel=0.1)
    assert abs(places.mean(0) - [13, 13, 9]).max() < abs(steps).max() / 2


def test_a_sparse_seg_does_not_grow(series):
    drawn = np.zeros(SHAPE, np.uint8)
    drawn[1::4, 3:9, 4:12] = 1
    write_seg(MASK.files[0], [drawn], [Label(1)], grouped("scans").scans[0])
    seg = pydicom.dcmread("m.dcm")
    seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].pop("SpacingBetweenSlices", None)
    seg.save_as("m.dcm")
    assert (read_mask(MASK, own_grid()).indices == drawn).all()
    assert (read_mask(MASK).indices == drawn[1:]).all()


@pytest.mark.parametrize("kind", ["LABELMAP", "FRACTIONAL"])
def test_other_kinds_of_seg(series, kind):
    drawn = np.random.default_rng(0).integers(0, 3, SHAPE).astype(np.uint8)
    slices = [pydicom.dcmread(f"scans/{number}.dcm") for number in range(1, 11)]
    for keyword in (
        "PatientName",
        "PatientBirthDate",
        "PatientSex",
        "AccessionNumber",
        "StudyID",
        "StudyDate",
        "StudyTime",
    ):
        setattr(slices[0], keyword, "")
    tissue = codes.SCT.Tissue
    segments = [highdicom.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL") for n, name in enumerate("ab", 1)]
    seg = highdicom.seg.Segmentation(slices, drawn, kind, segments, highdicom.UID(), 2, highdicom.UID(), 1, *"abcd")
    seg.save_as("scans/m.dcm")
    mask = read_mask(grouped("scans").structures[0], own_grid())
    assert mask.labels == [Label(1, "a"), Label(2, "b")] and (mask.indices == drawn).all()
