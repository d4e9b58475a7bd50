"""The files beside a mask, and objects.csv."""

import csv
from pathlib import Path

import numpy as np
import pytest
from helpers.dicom import grouped, write_slices
from helpers.files import GRID, nifti
from helpers.runs import train

import semiseg
from semiseg.datasets.phantom import phantom
from semiseg.images.geometry import Grid
from semiseg.images.io import read_mask, read_scan
from semiseg.images.types import Label, Scan, Source
from semiseg.images.units import Spacing
from semiseg.inference.measurements import object_rows

SHAPE = (4, 32, 32)


@pytest.fixture
def series():
    image = phantom(20, SHAPE)[0].astype(float)
    write_slices("scans/a", 1000 * image / image.max(), range(0, 32, 8), Modality="MR", PixelSpacing=[1.5, 1.5])
    return grouped("scans").scans[0]


def table(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_dicom_outputs_are_added_to_a_finished_folder_and_match_its_mask(trained, series):
    semiseg.predict("scans", "masks", [trained])
    assert not semiseg.predict("scans", "masks", [trained], rtstruct=True, dicom_seg=True).problems
    grid, written = read_scan(series).grid, Path("masks/a.rtstruct.dcm").read_bytes()
    mask = read_mask(Source("a", (Path("masks/a.nii.gz"),))).indices
    assert mask.max() == 3
    assert [(read_mask(each, grid).indices == mask).all() for each in grouped("masks").structures] == [True, True]
    semiseg.predict("scans", "masks", [trained], rtstruct=True)
    assert Path("masks/a.rtstruct.dcm").read_bytes() == written
    (sizes,), objects = table("masks/quality.csv"), table("masks/objects.csv")
    own = [float(row["size ml"]) for row in objects if row["class"] == "label 2"]
    assert sum(own) == pytest.approx(float(sizes["label 2 ml"])) == (mask == 2).sum() * 0.018


def test_contours_of_an_earlier_mask_go_and_the_users_own_stay(trained, stacks, series):
    semiseg.predict("scans", "masks", [trained], rtstruct=True, dicom_seg=True)
    Path("masks/a.seg.dcm").write_bytes(b"edited")
    semiseg.predict("scans", "masks", [train(stacks, steps=2, name="newer")], overwrite=True)
    assert not Path("masks/a.rtstruct.dcm").exists()
    Path("masks/a.nii.gz").unlink()
    (problem,) = semiseg.predict("scans", "masks", [trained], dicom_seg=True).problems
    assert "a.seg.dcm exists" in problem and Path("masks/a.seg.dcm").read_bytes() == b"edited"


def test_rtstruct_needs_dicom(trained):
    nifti("scans/a.nii", phantom(20, SHAPE)[0])
    (problem,) = semiseg.predict("scans", "masks", [trained], rtstruct=True).problems
    assert "a.nii: an RTSTRUCT needs a DICOM series" in problem and not list(Path("masks").glob("a*"))


@pytest.mark.parametrize("seed", range(3))
def test_each_object_has_its_size_place_and_intensity(seed):
    voxels, indices = np.random.default_rng(seed).normal(size=(2, *GRID.shape)), np.zeros(GRID.shape, np.uint8)
    boxes = np.s_[3:5, 8:11, 2 : 4 + seed], np.s_[1:3, 2:4, 1:4], np.s_[1:2, 4:6, 1:9]
    for box, index in zip(boxes, (1, 2, 1)):
        indices[box] = index
    rows = object_rows(Scan(voxels, GRID), indices, [Label(1, "a"), Label(2, "b")])
    assert [(row["object"], row["class"]) for row in rows] == [(1, "a"), (2, "a"), (3, "b")]
    for row, box in zip(rows, (boxes[2], boxes[0], boxes[1])):
        centre = [(part.start + part.stop - 1) / 2 for part in box]
        assert row["size ml"] == pytest.approx(indices[box].size * 0.009)
        assert [row["slice"], row["row"], row["column"]] == pytest.approx(centre)
        assert [row["x mm"], row["y mm"], row["z mm"]] == pytest.approx(GRID.affine[:3] @ [*centre, 1])
        assert row["mean intensity 2"] == pytest.approx(voxels[1][box].mean())


def test_a_picture_has_areas_in_its_own_unit():
    indices = np.zeros((1, 8, 8), np.uint8)
    indices[0, 2:4, 4:7] = 1
    scan = Scan(200 * indices[None], Grid.unplaced(indices.shape, Spacing.parse("0.5um")))
    expected = {"size µm²": 1.5, "x µm": 2.5, "y µm": 1.25, "column": 5, "row": 2.5, "mean intensity": 200}
    assert object_rows(scan, indices, [Label(1)]) == [pytest.approx({"object": 1, "class": "label 1"} | expected)]
    assert object_rows(scan, 0 * indices, [Label(1)]) == []
