"""What masks mean: --class, the background, numbered cells and names that are nearly one."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers.files import disc, nifti
from helpers.layouts import SIDE, check_here, noise, save, spot, voxels_of, write_case, write_pairs, write_pet_ct

import semiseg
from semiseg.datasets.mask_checks import look_alikes
from semiseg.errors import SemisegError
from semiseg.images.io import read_scan, write_voxels
from semiseg.images.selection import Selection
from semiseg.images.types import UNKNOWN, Label

AREA = np.count_nonzero(spot())


def three_values():
    return spot(0, 10) + spot(1, 40) + spot(2, 90)


def three_colours():
    return np.dstack([spot(0), spot(1, 128), spot(2)])


@pytest.mark.parametrize(
    "mask, classes, expected",
    [
        (three_values, ["liver=10,40"], {Label(10, "liver"): 2}),
        (three_values, {"b": 90, "a": [10]}, {Label(90, "b"): 1, Label(10, "a"): 1}),
        (three_values, ["a=10", "a=90"], {Label(10, "a"): 2}),
        (three_values, "all=*", {Label(1, "all"): 3}),
        (three_values, "some=1-50", {Label(1, "some"): 2}),
        (three_values, ["whole=40,10", "core=40"], {Label(10, "whole"): 1, Label(40, "core"): 1}),
        (
            three_colours,
            ["a=#FF0000,rgb(0, 128, 0)", "b=blue"],
            {Label((255, 0, 0), "a"): 2, Label((0, 0, 255), "b"): 1},
        ),
        (three_colours, {"a": [(0, 0, 255)]}, {Label((0, 0, 255), "a"): 1}),
        (lambda: 255 - spot(), "dark=0", {Label(0, "dark"): 1}),
    ],
)
def test_classes_are_chosen_merged_and_named(mask, classes, expected):
    write_pairs("a", "b", mask=mask)
    checked = check_here(classes=classes)
    assert not checked.problems and checked.classes == list(expected)
    assert voxels_of(checked) == [{label.name: discs * AREA for label, discs in expected.items()}] * 2


def test_a_class_that_matches_nothing_stops_and_lists_what_there_is():
    write_pairs("a", mask=three_values)
    assert "10, 40, 90" in check_here(classes=["a=10", "b=4"]).problems[0]


@pytest.mark.parametrize("text", ["liver", "=1", "a=", "a=255,0,0", "background=x"])
def test_a_malformed_class_is_refused(text):
    with pytest.raises(SemisegError, match="--class"):
        Selection.parse([text])


def test_clinical_structure_sets_with_pet_and_ct():
    for number, name in enumerate(["GTV", "GTV_1", "gtv p"]):
        others = {f"ring {index}": (1.5 + index / 9, 29.5) for index in range(24)}
        write_pet_ct(f"d/{number}", f"P{number}", {name: (9.5, 19.5), "Boost": (12.5, 16.5), **others})
    problems = check_here(csv="cases.csv").problems
    assert "--channels CT,PT" in problems[0] and "'GTV' and 'GTV_1'" in problems[1]
    for channels, side, voxels in (("CT", SIDE, 300), ("CT,PT", SIDE, 300), ("PET", 17, 75), ("PT,CT", 17, 75)):
        for checked in (
            check_here(channels=channels, classes="GTV=GTV*"),
            semiseg.check(cases="cases.csv", channels=channels, classes="GTV=GTV*"),
        ):
            assert not checked.problems and voxels_of(checked) == [{"GTV": voxels}] * 3
            assert read_scan(checked.dataset.cases[0].image).voxels.shape == (len(channels.split(",")), 8, side, side)
            assert [name == "CT" for name in checked.channel_names] == [name == "CT" for name in channels.split(",")]
    assert "there are CT, PT" in check_here(channels="MR").problems[0]


@pytest.mark.parametrize(
    "names, alike",
    [
        (("tumor", "Tumour"), True),
        (("Parotid_L", "Left parotid"), True),
        (("SpinalCord", "Spinal_Cord"), True),
        (("GTV", "GTVp"), True),
        (("GTV1", "GTV2"), True),
        (("Kidney_L", "Kidney_R"), False),
        (("GTV", "CTV"), False),
        (("L1", "L2"), False),
        (("liver", "spleen"), False),
    ],
)
def test_names_that_are_nearly_one(names, alike):
    assert bool(look_alikes({Label(1, name): {name} for name in names})) == alike
    assert not look_alikes({Label(1, name): {"a", "b"} for name in names})  # drawn side by side, they are two


@pytest.mark.parametrize(
    "mask, background, titles",
    [
        (lambda: 255 - spot(), 255, ["label 0"]),
        (lambda: 255 - spot(0, 127) - spot(1), 255, ["label 0", "label 128"]),
        (lambda: 2 - spot(0, 1), 2, ["label 1"]),
        (lambda: 255 - np.dstack([0 * spot(), spot(), spot()]), 255, ["label #ff0000"]),
    ],
)
def test_the_background_is_what_surrounds_the_drawing(mask, background, titles):
    write_pairs("a", "b", "c", mask=mask)
    save("l/c.png", np.full_like(mask(), background))
    checked = check_here()
    assert not checked.problems and checked.dataset.selection.background == background
    assert voxels_of(checked) == [dict.fromkeys(titles, AREA)] * 2 + [{}]


def test_one_inverted_mask_stops_until_the_background_is_stated():
    write_pairs("a", "b", "c")
    save("l/b.png", 255 - spot())
    for classes in (None, "x=255"):
        (problem,) = check_here(classes=classes).problems
        assert "b.png" in problem and "--class background=0" in problem
    assert not check_here(classes="background=0").problems


def test_empty_masks_stop():
    write_pairs("a", "b", mask=lambda: 0 * spot())
    assert "anything drawn" in check_here().problems[0]


def test_numbered_cells_are_one_class_also_where_there_are_few_and_on_a_second_look():
    places = [(y, x) for y in range(3, SIDE, 6) for x in range(3, SIDE, 6)]
    for seed, count in enumerate((15, 18, 20, 2)):
        chosen = np.random.default_rng(seed).permutation(places)[:count]
        write_case(f"i/{seed}.png")
        cells = sum(number * disc(place, 2, (SIDE, SIDE)) for number, place in enumerate(chosen, 1))
        save(f"l/{seed}.png", cells.astype(np.uint8))
    assert voxels_of(check_here()) == [{"label 1": 13 * count} for count in (15, 18, 20, 2)]
    first = semiseg.prepare("cells", images="i", labels="l")
    assert semiseg.prepare("cells") == first and all(case.masks[0].cells for case in first.cases)


def test_one_mask_of_many_like_objects_stops_until_the_user_says_what_they_are():
    places = [(y, x) for y in range(3, SIDE, 6) for x in range(3, SIDE, 6)][:15]
    write_case("i/a.png")
    save("l/a.png", sum(n * disc(place, 2, (SIDE, SIDE)) for n, place in enumerate(places, 1)).astype(np.uint8))
    assert "--class '*=*'" in check_here().problems[0]
    for rule, count in (("*=*", 15), ("cells=*", 1)):
        checked = check_here(classes=rule)
        assert not checked.problems and len(checked.classes) == count


def test_a_class_that_only_some_masks_have_is_named():
    write_pairs(*"abcd")
    save("l/a.png", spot() + spot(1, 100))
    assert "label 100 is drawn in 1 of 4 masks" in check_here().notes[0]


def test_one_drawn_slice_of_a_wide_structure_stops():
    for name, radius in (("wide", 8), ("small", 1)):
        mask = np.zeros((9, SIDE, SIDE), np.uint8)
        mask[4] = disc((16, 16), radius, (SIDE, SIDE))
        nifti(f"i/{name}.nii", np.random.default_rng(radius).normal(size=mask.shape), (1, 1, 2))
        nifti(f"l/{name}.nii", mask, (1, 1, 2))
    (problem,) = check_here().problems
    assert "wide.nii" in problem and "--undrawn" in problem and not check_here(undrawn="unknown").problems


def test_options_may_use_the_names_that_a_dataset_declares():
    write_case("raw/imagesTr/a_0000.nii|raw/imagesTr/a_0001.nii")
    save("raw/labelsTr/a.nii", spot(0, 1) + spot(1, 2) + spot(2, 3) + spot(3, 4))
    labels = {"background": 0, "liver": 1, "tumour": 2, "vessel": 3, "ignore": 4}
    Path("raw/dataset.json").write_text(json.dumps({"channel_names": {"0": "T2", "1": "ADC"}, "labels": labels}))
    prepared = semiseg.prepare("P", source="raw", classes="organ=liver,tumour", channels="adc")
    (case,) = prepared.cases
    scan = read_scan(case.image)
    assert prepared.plans["channel_names"] == ["ADC"] and len(scan.voxels) == 1
    reference = prepared.read_reference(case, scan.grid, prepared.description.labels)
    assert np.array_equal(reference[0], spot(0, 1) + spot(1, 1) + spot(3, UNKNOWN))
    assert semiseg.prepare("P").selection == prepared.selection


def test_a_grey_that_compression_shifts_from_file_to_file_is_one_class():
    for name, grey in zip("abc", (84, 86, 86)):
        save(f"i/{name}.png", noise(name, (96, 96)))
        save(f"l/{name}.jpg", np.uint8(grey * disc((28, 28), 20, (96, 96)) + 255 * disc((70, 70), 20, (96, 96))))
    checked = check_here()
    assert not checked.problems and [list(mask) for mask in voxels_of(checked)] == [["label 86", "label 255"]] * 3
    assert all(mask["x"] > 1100 for mask in voxels_of(check_here(classes="x=85")))


def test_a_mask_of_values_among_structure_sets_is_not_taken_for_empty():
    for number in "12":
        write_pet_ct(f"d/P{number}", f"P{number}", {"BODY": (1.5, 29.5), "GTV": (9.5, 19.5)})
    Path("d/P2/structures.dcm").unlink()
    scan = read_scan(check_here(channels="CT").dataset.cases[1].image)
    write_voxels(Path("d/P2/a_mask.nii.gz"), np.stack([spot(0, 1)] * 8)[None], scan)
    assert "--class 'GTV=GTV*,1'" in check_here(channels="CT", classes="GTV=GTV*").problems[0]
    assert voxels_of(check_here(channels="CT", classes="GTV=GTV*,1")) == [{"GTV": 300}, {"GTV": 8 * AREA}]
