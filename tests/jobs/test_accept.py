"""From a predicted mask to a label, and what becomes of the masks that are left."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from helpers.layouts import write_pet_ct
from helpers.runs import TINY, cli

import semiseg


def labelled():
    return [case.name for case, _ in semiseg.check("images", "labels").masks()]


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def erase(path, value):
    mask = sitk.ReadImage(path)
    sitk.WriteImage(sitk.ChangeLabel(mask, {value: 0}), path)


def test_only_accepting_makes_a_label_of_an_unchanged_mask(project):
    drawn = {name: voxels(f"out/masks/{name}.nii.gz") for name in ("scan01", "scan02")}
    shutil.copy("out/masks/scan01.nii.gz", "labels")
    sitk.WriteImage(sitk.ReadImage("out/masks/scan02.nii.gz") * 1, "labels/scan02.nrrd")  # without its header
    assert labelled() == ["scan00"]
    result = cli("accept", "out", "scan01", "scan02", "scan00", "nothing", ok=False)
    assert "labelled already" in result.stderr and "nothing is no case" in result.stderr
    assert labelled() == ["scan00", "scan01", "scan02"]
    assert all(np.array_equal(voxels(f"labels/{name}.nii.gz"), mask) for name, mask in drawn.items())
    assert [row["case"] for row in rows("out/masks/quality.csv")] == ["scan03", "scan04", "scan05"]
    assert [row["case"] for row in rows("out/reviewed/quality.csv")] == list(drawn)

    before = Path("labels/scan00.nii.gz").read_bytes()
    erase(shutil.copy("labels/scan00.nii.gz", "."), 1)
    (saved,) = semiseg.accept("out", ["scan00.nii.gz"]).saved
    assert saved.replaced[0].read_bytes() == before and np.unique(voxels(saved.path)).tolist() == [0, 2, 3]


def test_of_several_versions_the_edited_one_is_accepted(project):
    drafts = {each.case: each.draft for each in semiseg.suggest("out/model", 5)}
    for path in (drafts["scan01"], drafts["scan02"]):
        erase(path, 1)
    erase("out/masks/scan02.nii.gz", 2)
    sitk.WriteImage(sitk.ReadImage("out/masks/scan03.nii.gz") * 2, "out/masks/scan03.nii.gz")
    result = semiseg.accept("out", ["scan01", "scan02", "scan03"])
    assert np.unique(voxels("labels/scan01.nii.gz")).tolist() == [0, 2, 3] and len(result.saved) == 1
    assert "different masks" in result.problems[0] and "holds label 4" in result.problems[1]


def test_masks_and_rows_follow_the_scans_the_labels_and_the_users_edits(project):
    for name in ("scan02", "scan03"):
        erase(f"out/masks/{name}.nii.gz", 1)
    edited = Path("out/masks/scan02.nii.gz").read_bytes()
    for name in ("scan01", "scan02"):
        Path(f"images/{name}.nii.gz").unlink()
    shutil.copy("references/scan04.nii.gz", "labels")
    result = semiseg.run(output="out", steps=2)
    assert sorted(path.name for path in Path("out/masks").glob("scan*")) == ["scan03.nii.gz", "scan05.nii.gz"]
    assert [path.read_bytes() for path in result.masks.set_aside] == [edited]
    changed, plain = rows("out/masks/quality.csv")
    assert (changed["quality"], float(changed["label 1 ml"])) == ("", 0) and float(plain["label 1 ml"]) > 0
    assert float(changed["label 2 ml"]) == pytest.approx((voxels("out/masks/scan03.nii.gz") == 2).sum() * 0.018)
    objects = {(row["case"], row["class"]) for row in rows("out/masks/objects.csv")}
    assert {case for case, _ in objects} == {"scan03", "scan05"} and ("scan03", "label 1") not in objects
    assert len(result.masks.rows) == 2 and "of 2</b> new masks" in result.report.read_text("utf-8")


def test_corrected_contours_go_back_as_dicom_and_ours_are_no_labels():
    for patient in "ab":
        write_pet_ct(f"d/{patient}", patient, {"GTV": (9.5, 19.5)})
    Path("d/b/structures.dcm").unlink()
    semiseg.run("d", "d", "out", channels="CT,PT", steps=2, settings=TINY, rtstruct=True)
    shutil.copy("out/masks/b.rtstruct.dcm", "d/b")
    review = semiseg.Review("out")
    assert [entry.state for entry in review.entries()] == ["to review", "labelled"]
    review.save("b", review.open("a").mask)
    exported = pydicom.dcmread("out/reviewed/b.rtstruct.dcm")
    assert exported.SeriesDescription == "semiseg, reviewed: GTV" and not list(Path("out/masks").glob("b.*"))
    assert len(exported.ROIContourSequence[0].ContourSequence) == 3
