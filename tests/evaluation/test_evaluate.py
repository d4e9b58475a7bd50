"""`evaluate` reads references as training does, and scores in the scans' own unit."""

from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from helpers.dicom import write_slices
from helpers.files import disc, write_segments
from helpers.layouts import SIDE, check_here, noise, save, spot, write_case, write_pet_ct

import semiseg
from semiseg.datasets.folders import read_folders
from semiseg.errors import SemisegError
from semiseg.images.io import read_scan, write_voxels
from semiseg.images.selection import Selection
from semiseg.reports.tables import describe_scores

AREA = np.count_nonzero(spot())


def dice_of(scores):
    assert not scores.problems
    return {name: means["dice"] for name, means in scores.by_class().items()}


def test_overlapping_segments_are_scored_as_they_were_drawn():
    organ, part = np.zeros((2, 5, 12, 9), np.uint8)
    organ[1:4, 2:10, 2:8], part[1:4, 2:9, 2:8] = 1, 1
    for folder in "pr":
        Path(folder).mkdir()
    write_segments("r/a.seg.nrrd", [organ, part], [("organ", 0, 1), ("part", 1, 1)])
    write_segments("p/a.seg.nrrd", [organ], [("organ", 0, 1)])
    scores = semiseg.evaluate("p", "r")
    assert dice_of(scores) == {"organ": 1, "part": 0}


def test_a_structure_set_beside_its_scans_or_in_a_table():
    for number, name in enumerate(["GTV", "GTV_1"]):
        write_pet_ct(f"d/{number}", f"P{number}", {name: (9.5, 19.5), "Boost": (10.5, 19.5), "BODY": (1.5, 29.5)})
    check_here(channels="CT", csv="t.csv")
    for case in read_folders(Path("d"), Path("d"), Selection(channels=("CT",))).cases:
        scan = read_scan(case.image)
        mask = np.zeros(scan.voxels.shape, np.uint8)
        mask[:, 2:5, 10:20, 10:20] = 1
        write_voxels(Path(f"p/{case.name}.nii.gz"), mask, scan)
    assert dice_of(semiseg.evaluate("p", "d", classes="GTV=GTV*")) == {"GTV": 1}
    assert dice_of(semiseg.evaluate("p", cases="t.csv", classes="GTV=GTV*")) == {"GTV": 1}
    assert any("nearly one name" in problem for problem in semiseg.evaluate("p", cases="t.csv").problems)
    Path("p/1/a.nii.gz").unlink()
    assert list(semiseg.evaluate("p", cases="t.csv", classes="GTV=GTV*").by_case().values()) == [1, 0]


@pytest.mark.parametrize("reference", [spot(), 255 - spot(), spot(0, 1)])
@pytest.mark.parametrize("prediction", [spot(), 255 - spot(), spot(0, 1)])
def test_one_class_is_one_class_however_it_is_stored(reference, prediction):
    for name in "ab":
        save(f"r/{name}.png", reference), save(f"p/{name}.png", prediction)
    assert list(dice_of(semiseg.evaluate("p", "r")).values()) == [1]


def test_classes_that_do_not_meet_are_a_problem_that_class_settles():
    save("r/a.png", spot(0, 100) + spot(1, 200)), save("p/a.png", spot(0, 1) + spot(1, 2))
    assert "no class in common" in semiseg.evaluate("p", "r").problems[0]
    assert dice_of(semiseg.evaluate("p", "r", classes={"x": [100, 1], "y": [200, 2]})) == {"x": 1, "y": 1}


def test_a_file_per_organ_and_a_case_without_a_prediction():
    for name in "abc":
        write_case(f"i/{name}.nii", f"r/{name}/liver.nii|r/{name}/spleen.nii")
    for name in "ab":
        save(f"p/{name}.nii", spot(0, 1) + spot(1, 2))
    scores = semiseg.evaluate("p", "r", classes=["liver=liver", "spleen=spleen"])
    assert scores.by_case() == {"a": 1, "b": 1, "c": 0} and len(scores.problems) == 1
    assert list(scores.by_class()) == ["liver", "spleen"]


def test_numbered_cells_against_one_class():
    places = [(y, x) for y in range(3, SIDE, 6) for x in range(3, SIDE, 6)]
    for seed in range(3):
        chosen = np.random.default_rng(seed).permutation(places)[: 15 + seed]
        cells = sum(number * disc(place, 2, (SIDE, SIDE)) for number, place in enumerate(chosen, 1))
        save(f"r/{seed}.png", cells.astype(np.uint8)), save(f"p/{seed}.png", (cells > 0).astype(np.uint8))
    assert dice_of(semiseg.evaluate("p", "r")) == {"label 1": 1}


def test_a_class_drawn_in_only_some_references_is_named():
    for name, mask in (("a", spot(0, 1) + spot(1, 2)), ("b", spot(0, 1))):
        save(f"r/{name}.png", mask), save(f"p/{name}.png", mask)
    assert semiseg.evaluate("p", "r").notes[0].startswith("label 2 is drawn in 1 of 2 references")


@pytest.mark.parametrize(
    "spacing, expected",
    [
        (None, {"hd95_px": 2, "reference_px": AREA}),
        ("0.5mm", {"hd95_mm": 1, "reference_mm2": AREA / 4}),
        ("3um", {"hd95_um": 6, "reference_um2": AREA * 9}),
    ],
)
def test_pictures_are_measured_in_pixels_until_they_have_a_spacing(spacing, expected):
    save("r/a.png", spot()), save("p/a.png", np.roll(spot(), 2, 1))
    scores = semiseg.evaluate("p", "r", spacing=spacing)
    (row,) = scores.rows
    assert {key: row[key] for key in expected} == pytest.approx(expected) and not any("_ml" in key for key in row)
    assert scores.mean("hd95") == pytest.approx(next(iter(expected.values())))
    assert (" mm" in describe_scores(scores)) == (spacing == "0.5mm")
    with pytest.raises(SemisegError, match="hd95_"):
        scores.mean("hd95_miles")


def test_microscopy_is_in_micrometres_even_if_the_reference_has_lost_its_calibration():
    stack = np.stack([spot()] * 5)
    for folder, sizes in (("p", {"PhysicalSizeX": 0.2, "PhysicalSizeY": 0.2, "PhysicalSizeZ": 2.0}), ("r", {})):
        Path(folder).mkdir()
        tifffile.imwrite(f"{folder}/a.ome.tif", stack, metadata={"axes": "ZYX", **sizes})
    (row,) = semiseg.evaluate("p", "r").rows
    assert row["reference_um3"] == pytest.approx(5 * AREA * 0.08) and row["hd95_um"] == 0


def test_a_reference_on_tilted_slices_is_straightened_as_its_scan_is():
    tilted = [1, 0, 0, 0, 0.96, -0.28]
    drawn = np.stack([spot(0, 1)] * 8)
    write_slices("d/s", 900 * drawn.astype(int) + noise("s", drawn.shape), range(0, 32, 4), tilted)
    Path("t.csv").write_text("case,image,mask\ns,d/s,d/s_mask.nrrd\n")
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames("d/s"))
    reference = sitk.GetImageFromArray(drawn)
    reference.CopyInformation(reader.Execute())
    sitk.WriteImage(reference, "d/s_mask.nrrd")
    scan = read_scan(read_folders(Path("d"), Path("d")).cases[0].image)
    write_voxels(Path("p/s.nii.gz"), (scan.voxels > 550).astype(np.uint8), scan)
    assert semiseg.evaluate("p", cases="t.csv").mean() > 0.9 and semiseg.evaluate("p", "d").mean() > 0.9


def test_a_table_needs_no_scans_to_give_references():
    save("r/odd.png", spot()), save("p/a.png", spot())
    Path("t.csv").write_text("case,mask\na,r/odd.png\n")
    assert dice_of(semiseg.evaluate("p", cases="t.csv")) == {"label 255": 1}
