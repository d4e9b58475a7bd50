"""Who is who, and on which side of a split."""

import json
import re
from pathlib import Path

import pytest
from helpers.layouts import check_here, write_case, write_pairs

import semiseg
from semiseg.datasets.splits import split_patients


def grid(template, first, second):
    return [template.format(one, other) for one in first for other in second]


@pytest.mark.parametrize(
    "names, patients",
    [
        (grid("patient00{}_{}", "1234", "123"), 4),
        (grid("P{}-{}", "12", "123"), 2),
        (grid("liver_0{}_{}", "123", "1234"), 3),
        (grid("img_case{}_slice{}", "12", "12"), 2),
        (grid("{}_{}", ["alpha", "beta"], ["ED", "ES", "visit1", "frame02"]), 2),
        (grid("patient000{}_{}CH_ED", "12", "24"), 2),
        (grid("{}_{}", ["17", "18"], ["L_CC", "R_MLO"]), 2),
        (grid("{}/{}", ["ann", "bob", "cy"], ["visit1", "visit2"]), 3),
        (grid("north/{}/{}/image", ["ann", "bob"], ["baseline", "followup"]), 2),
        (grid("{}/{}", ["001", "002"], "123"), 2),
        (grid("{}/{}", ["pre", "post"], ["case1", "case2"]), 2),
        (grid("P0{0}/IMG_{0}{1}", "123", "12"), 3),
        (grid("{0}/{0} ({1})", ["benign", "malignant", "normal"], "123"), 9),
        (grid("{0}/{0}_{1}", ["north", "south", "east"], "ab"), 6),
        (grid("site{}/{}", "123", "12"), 6),
        (grid("{}/case{}", ["north", "south"], "12"), 4),
        (grid("site{}_00{}", "123", "12"), 6),
        (grid("{}_scan{}", ["lung"], "123"), 3),
        (grid("CHN_000{}_{}", "123", "0"), 3),
    ],
)
def test_patients_by_name(names, patients):
    write_pairs(*names)
    checked = check_here()
    assert not checked.problems and len(checked.dataset.cases) == len(names)
    assert [len(cases) for cases in checked.patients.values()] == [len(names) // patients] * patients


@pytest.mark.parametrize("names", [grid("{}/{}", ["ann", "bob", "cy"], "12"), grid("k{0}/IMG_{0}{1}", "123", "12")])
def test_a_folder_that_may_be_a_patient_stops_with_both_remedies(names):
    write_pairs(*names)
    (problem,) = check_here(csv="cases.csv").problems
    for pattern, count in zip(re.findall(r"--patient-pattern '(.*?)'", problem), (3, 6), strict=True):
        checked = check_here(patient_pattern=pattern)
        assert not checked.problems and len(checked.patients) == count
    assert not semiseg.check(cases="cases.csv").problems


@pytest.mark.parametrize("layout", ["i/{0}/{1}.png l/{0}/{1}.png", "d/{0}/images/{1}.png d/{0}/masks/{1}.png"])
@pytest.mark.parametrize("folders", [("train", "val", "test"), ("TrainSet", "Validation", "testing")])
def test_folders_say_the_split(layout, folders):
    for folder in folders:
        for number in "123":
            write_case(*layout.format(folder, number).split())
    checked = check_here()
    split = split_patients(checked.dataset, {})
    assert not checked.problems and [len(split[role]) for role in ("train", "val", "test")] == [3, 3, 3]
    assert all(folder in patient for folder, role in zip(folders, ("train", "val", "test")) for patient in split[role])


def test_an_unlabelled_test_folder_is_held_out_and_the_labels_still_validate():
    write_pairs(*(f"train/{letter}" for letter in "abcde"))
    write_case("i/test/z.png")
    assert split_patients(check_here().dataset, {}) == {"train": list("abcd"), "val": ["e"], "test": ["z"]}


def test_a_patient_in_two_folders_of_the_split_stops():
    write_pairs("train/patient1_1", "train/patient2_1", "test/patient1_2")
    assert "patient1 is in two splits" in check_here().problems[0]


@pytest.mark.parametrize("root", ["nnUNet_preprocessed", "elsewhere"])
def test_nnunet_splits_are_honoured_where_it_keeps_them(monkeypatch, root):
    raw, splits = Path("nnUNet_raw/Dataset003_X"), Path(root, "Dataset003_X/splits_final.json")
    for name in "abcd":
        write_case(f"{raw}/imagesTr/{name}_0000.nii", f"{raw}/labelsTr/{name}.nii")
    (raw / "dataset.json").write_text(json.dumps({"channel_names": {"0": "T2"}, "labels": {"background": 0, "x": 255}}))
    if root == "elsewhere":
        monkeypatch.setenv("nnUNet_preprocessed", root)
    splits.parent.mkdir(parents=True)
    splits.write_text(json.dumps([{"train": ["c", "d"], "val": ["a", "b"]}]))
    for checked in (semiseg.check(source=raw), semiseg.check(raw / "imagesTr", raw / "labelsTr")):
        assert not checked.problems and split_patients(checked.dataset, {})["val"] == ["a", "b"]
    splits.write_text(json.dumps([{"train": ["c", "d"], "val": ["a", "b_0000"]}]))
    assert "lists b_0000" in semiseg.check(source=raw).problems[0]
