"""Saving a reviewed mask, in every layout of labels. No model is needed for that."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from helpers.files import write_segments
from helpers.layouts import SIDE, noise, spot, write_case, write_pairs, write_pet_ct

import semiseg
from semiseg.images.io import read_scan, write_values, write_voxels
from semiseg.images.types import Source

APART = {"images": "i", "labels": "l"}


def plain():
    write_pairs("a")
    write_case("i/b.png")
    return APART


def suffixed():
    write_case("i/a.jpg", "l/a_gt.png")
    write_case("i/b.jpg")
    return APART


def inverted():
    write_pairs("a", "c", mask=lambda: 255 - spot())
    write_case("i/b.png")
    return APART


def one_folder():
    write_case("d/a.nii.gz", "d/a_mask.nii.gz")
    write_case("d/b.nii.gz")
    return {"images": "d", "labels": "d"}


def a_file_per_organ():
    write_case("i/a.nii.gz", "l/a/liver.nii.gz|l/a/spleen.nii.gz")
    write_case("i/b.nii.gz")
    return APART


def merged_values():
    write_pairs("a", mask=lambda: spot(0, 3) + spot(1, 7))
    write_case("i/b.png")
    return APART | {"classes": {"organ": [3, 7]}}


def segments():
    write_case("i/a.nii.gz|i/b.nii.gz")
    Path("l").mkdir()
    grid = read_scan(Source("", (Path("i/a.nii.gz"),))).grid
    write_segments("l/a.seg.nrrd", [[spot(0, 1) + spot(1, 2)] * 4], [("right", 0, 1), ("left", 0, 2)], grid)
    return APART


def structure_sets():
    for patient in "ab":
        write_pet_ct(f"d/{patient}", patient, {"GTV_1": (9.5, 19.5), "BODY": (1.5, 29.5)})
    Path("d/b/structures.dcm").unlink()
    return {"images": "d", "labels": "d", "channels": "CT,PT", "classes": "GTV=GTV*"}


def table():
    write_case("i/a.png", "l/x.png")
    write_case("i/b.png")
    Path("t.csv").write_text("case,image,mask\na,i/a.png,l/x.png\nb,i/b.png,\n")
    return {"cases": "t.csv"}


def contents(*folders):
    return {path.read_bytes() for folder in folders for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "layout",
    [plain, suffixed, inverted, one_folder, a_file_per_organ, merged_values, segments, structure_sets, table],
)
def test_a_saved_mask_is_read_like_the_other_labels_and_nothing_is_lost(layout):
    options = layout()
    before, review = contents("."), semiseg.Review("out", **options)
    titles, first = [each.title for each in review.classes], review.open("a").mask
    assert [entry.name for entry in review.entries()][:2] == ["b", "a"] and not review.open("b").mask.any()
    drawn = {"a": np.roll(first, 2, 1), "b": np.roll(first, 1, 2)}
    for name, mask in drawn.items():
        review.save(name, mask)
    checked, again = semiseg.check(**options), semiseg.Review("out")
    assert not checked.problems and [label.title for label in checked.classes] == titles
    assert all(np.array_equal(again.open(name).mask, mask) and mask.any() for name, mask in drawn.items())
    assert before <= contents(".")


def test_first_labels_are_drawn_upright_with_named_classes_and_saved_on_the_scans_grid():
    voxels = noise("scan", (6, 20, 5))  # stored towards posterior, right and inferior
    voxels[0, -1, 0] = 255
    affine = np.array([[0, 2, 0, 0], [-3, 0, 0, 0], [0, 0, -9, 0], [0, 0, 0, 1.0]])
    Path("i").mkdir()
    nibabel.save(nibabel.Nifti1Image(voxels, affine), "i/a.nii.gz")
    review = semiseg.Review("out", **APART)
    review.add_class("liver"), review.add_class("=cyst")
    view = review.open("a")
    assert view.sides == [("I", "S"), ("A", "P"), ("R", "L")] and view.spacing == [9, 3, 2]
    assert view.image[0, -1, 0, 0] == 255 and "no mask" in review.problems[0]
    with pytest.raises(semiseg.SemisegError, match="painted with 3"):
        review.save("a", view.mask + 3)
    review.keep("a", 2 * (view.image[0] == 255).astype(np.uint8))
    review = semiseg.Review("out")
    assert [each.title for each in review.classes] == ["liver", "=cyst"] and not list(Path("l").iterdir())
    saved = review.save("a", review.open("a").unsaved)
    label, scan = sitk.ReadImage(saved.path), sitk.ReadImage("i/a.nii.gz")
    assert label.GetMetaData("Segment0_Name") == "=cyst" and label.GetDirection() == scan.GetDirection()
    assert np.array_equal(sitk.GetArrayFromImage(label).T > 0, voxels == 255) and review.open("a").unsaved is None


def test_cells_keep_their_numbers():
    write_case("i/a.tif")
    review = semiseg.Review("out", classes="cells=*", **APART)
    cells = np.select([spot(place) > 0 for place in range(3)], [1, 300, 7])[None]
    assert np.array_equal(tifffile.imread(review.save("a", cells).path), cells[0])
    assert np.array_equal(semiseg.Review("out").open("a").mask, cells)
    assert [line.split(",")[1] for line in Path("out/reviewed/objects.csv").read_text().split()[-3:]] == [
        "1",
        "7",
        "300",
    ]


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd", ".mha", ".tif", ".png"])
def test_a_prediction_is_no_label_and_no_scan_in_any_project_until_it_is_edited(ending):
    Path("i").mkdir(), Path("l").mkdir()
    for name in "abc":
        sitk.WriteImage(sitk.GetImageFromArray(noise(name)), f"i/{name}{ending}")
    scan = read_scan(Source("", (Path(f"i/a{ending}"),)))
    for name, values in {"a": spot(), "b": 0 * spot(), "c": spot()}.items():
        write_values(Path(f"l/{name}{ending}"), values[None, None], scan, is_prediction=name != "c")
    assert [case.name for case, _ in semiseg.check("i", "l").masks()] == ["c"]

    stamped = read_scan(Source("", (Path(f"l/a{ending}"),)))
    stamped.voxels = stamped.voxels.copy()
    stamped.voxels[0, 0, SIDE - 1, 0] = 255
    write_voxels(Path(f"l/a{ending}"), stamped.voxels, stamped)  # as an editor that keeps the header
    assert read_scan(Source("", (Path(f"l/a{ending}"),))).stamp
    assert [case.name for case, _ in semiseg.check("i", "l").masks()] == ["a", "c"]
    Path(f"l/b{ending}").rename(f"i/z{ending}")
    assert "looks like a mask" in semiseg.check("i", "l").problems[0]
