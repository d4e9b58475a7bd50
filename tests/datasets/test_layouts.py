"""Which file is what, with no option."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers.layouts import check_here, files_of, noise, save, spot, write_case, write_pairs
from PIL import Image

import semiseg
from semiseg.errors import SemisegError

ONE = ["label 255"]


@pytest.mark.parametrize(
    "scans, masks, classes",
    [
        ("d/cyst ({}).png", "d/cyst ({})_mask.png|d/cyst ({})_mask_1.png", ONE),
        ("i/x{}.png", "l/x{}_lesion1.png|l/x{}_lesion2.png", ONE),
        ("i/{}_training.tif", "l/{}_manual1.gif", ONE),
        ("i/Eye_{}L.png", "l/Eye_{}L_1stHO.png", ONE),
        ("i/img00{}.nii", "l/label00{}.nii", ONE),
        ("i/volume-{}.nii", "l/segmentation-{}.nii", ONE),
        ("i/PANCREAS_000{}.nii", "l/label{}.nii", ONE),
        ("i/x{}.png", "l/x{}.png.png", ONE),
        ("i/s{}/ct.nii", "l/s{}.nii", ONE),
        ("i/s{}_0000.nii", "l/s{}_0000.nii", ONE),
        ("d/s{}_ct.nii", "d/s{}_seg.nii", ONE),
        ("d/images/{}.png", "d/masks/{}.png", ONE),
        ("d/photos/{}.png", "d/outlines/{}.png", ONE),
        ("d/x{}_photo.png", "d/x{}_mask.png", ONE),
        ("d/x{}.tif", "d/x{}.png", ONE),
        ("d/x{}.png", "d/x{}_outline.png", ONE),
        ("d/case_{}/imaging.nii", "d/case_{}/segmentation.nii", ONE),
        ("d/a{}f/images/a{}f.png", "d/a{}f/masks/0c{}7e1.png|d/a{}f/masks/9b{}d44.png", ONE),
        ("d/s{}/ct.nii", "d/s{}/segmentations/liver.nii|d/s{}/segmentations/rib_left_1.nii", ["liver", "rib_left_1"]),
        ("d/s{}/ct.nii", "d/s{}/liver.nii|d/s{}/spleen.nii", ["liver", "spleen"]),
        ("d/s{}/image.nii", "d/s{}/mask_GTV.nii|d/s{}/mask_cord.nii", ["cord", "GTV"]),
        ("i/s{}.nii", "l/s{}/liver.nii|l/s{}/spleen.nii", ["liver", "spleen"]),
        ("i/s{}.nii", "l/s{}_liver.nii|l/s{}_spleen.nii", ["liver", "spleen"]),
        ("i/s{}.nii", "l/liver_s{}.nii|l/spleen_s{}.nii", ["liver", "spleen"]),
        ("i/x{}.png", "l/leftMask/x{}.png|l/rightMask/x{}.png", ["left", "right"]),
        ("i/x{}.png", "l/1. Aneurysms/x{}_MA.tif|l/2. Exudates/x{}_EX.tif", ["1_Aneurysms_MA", "2_Exudates_EX"]),
        ("d/b{}/b{}_t1.nii|d/b{}/b{}_t1ce.nii|d/b{}/b{}_flair.nii", "d/b{}/b{}_seg.nii", ONE),
        ("d/G-{}-000/G-{}-000-t1n.nii|d/G-{}-000/G-{}-000-t2f.nii", "d/G-{}-000/G-{}-000-seg.nii", ONE),
        ("d/p{}/T2.nii|d/p{}/ADC.nii", "d/p{}/mask.nii", ONE),
        ("d/p{}/t2.nii|d/p{}/flair.nii", "d/p{}/tumour.nii", ONE),
        ("i/t2/p{}.nii|i/adc/p{}.nii", "l/p{}.nii", ONE),
        ("i/sub-{}/anat/sub-{}_T1w.nii|i/sub-{}/anat/sub-{}_FLAIR.nii", "l/sub-{}/anat/sub-{}_mask.nii", ONE),
    ],
)
def test_common_layouts_need_no_option_and_survive_the_table(scans, masks, classes):
    expected = {}
    for number in "1234":
        own = scans.replace("{}", number), masks.replace("{}", number) * (number != "4")
        write_case(*own)
        expected[frozenset(own[0].split("|"))] = frozenset(filter(None, own[1].split("|")))
    checked = check_here(csv="cases.csv")
    assert not checked.problems and files_of(checked) == expected and len(checked.patients) == 4
    assert [label.title for label in checked.classes] == classes
    voxels = len(masks.split("|")) * np.count_nonzero(spot()) * (4 if ".nii" in masks else 1)
    assert [sum(mask.voxels) for _, mask in checked.masks()] == [voxels] * 3
    assert checked.channel_count == len(scans.split("|"))
    again = semiseg.check(cases="cases.csv")
    assert not again.problems and files_of(again) == expected and again.classes == checked.classes
    assert again.patients == checked.patients and again.dataset.selection == checked.dataset.selection


@pytest.mark.parametrize(
    "scans, masks, remedy",
    [
        ("i/south/t{}.png|i/east/u{}.png", "l/north/t{}.png", "has no image"),
        ("i/cat_{}.png", "l/dog_{}.png", "has no image"),
        ("i/x{}.png", "l/x{}_2.png", "has no image"),
        ("i/x{}.png|i/x{}_1.png", "l/x{}_mask_1.png", "fits both"),
        ("i/x{}.png", "l/x{}_rater1.png|l/x{}_rater2.png", "two masks"),
        ("i/x{}.png", "l/x{}.png|l/x{}_corrected.png", "two masks"),
        ("d/x{}_dapi.png|d/x{}_gfp.png", "d/x{}_mask.png", "--channels dapi,gfp"),
        ("d/p{}/ct.nii|d/p{}/pet.nii", "d/p{}/seg.nii", "--channels CT,PT"),
        ("d/p{}_t2.nii|d/p{}_adc.nii", "d/p{}_t2_seg.nii", "--channels t2,adc"),
        ("d/p{}/t1.nii|d/p{}/t2.nii|d/p{}/cbv.nii", "d/p{}/seg.nii", "cbv.nii: it is none of t1, t2"),
        ("i/x{}.png", "l/x{}_liver.png|l/x{}.png", "two masks"),
        ("i/x{}_0000.nii|i/x{}_0001.nii", "l/x{}_0000.nii", "has no image"),
        ("i/x{}.png", "l/x{}.pdf", "no mask of these scans"),
    ],
)
def test_a_doubt_stops_check_and_prepare_alike(scans, masks, remedy):
    for number in "123":
        write_case(scans.replace("{}", number), masks.replace("{}", number))
    problems = check_here().problems
    assert remedy in problems[0]
    with pytest.raises(SemisegError) as stop:
        semiseg.run(*(("i", "l") if Path("i").exists() else ("d", "d")), "out")
    assert str(stop.value).splitlines() == problems


@pytest.mark.parametrize("names", [("mask_1", "mask_2"), ("anna", "bob")])
def test_two_outlines_of_one_thing_are_neither_two_lesions_nor_two_classes(names):
    for number in "12":
        write_case(f"i/x{number}.png")
        for shift, name in enumerate(names):
            save(f"l/x{number}_{name}.png", np.roll(spot(), shift, 0))
    assert "raters" in check_here().problems[0]


@pytest.mark.parametrize("images, labels", ["il", "dd"])
def test_a_few_numbered_pictures_are_not_channels_if_their_masks_say_so(images, labels):
    for number in range(4):
        write_case(f"{images}/cell_000{number}.png", f"{labels}/cell_000{number}_mask.png" * (number < 2))
    checked = check_here()
    assert not checked.problems and (len(checked.dataset.cases), len(checked.masks())) == (4, 2)


def test_a_mask_is_never_a_scan():
    write_pairs("a", "b")
    save("i/c.png", spot())
    checked = check_here(csv="cases.csv")
    assert "c.png: it looks like a mask" in checked.problems[0] and len(checked.dataset.cases) == 2
    assert "it has no image" in semiseg.check(cases="cases.csv").problems[0]


def test_an_organ_that_a_scan_does_not_show_has_an_empty_file():
    for number in "123":
        write_case(f"d/s{number}/ct.nii", f"d/s{number}/liver.nii|d/s{number}/spleen.nii")
    save("d/s3/spleen.nii", 0 * spot())
    checked = check_here()
    assert not checked.problems and len(checked.masks()) == len(checked.dataset.cases) == 3


def test_a_missing_sequence_is_named_with_those_that_are_there():
    write_case("d/a_t1.nii|d/a_t2.nii|d/a_flair.nii", "d/a_seg.nii")
    write_case("d/b_t1.nii|d/b_t2.nii", "d/b_seg.nii")
    assert "no flair" in check_here().problems[0] and "--channels t1,t2" in check_here().problems[0]
    checked = check_here(channels="t2,t1")
    assert not checked.problems and [file.name for file in checked.dataset.cases[1].image.files] == [
        "b_t2.nii",
        "b_t1.nii",
    ]
    assert [case.image.files[0].name for case, _ in check_here(channels=["T2"]).masks()] == ["a_t2.nii", "b_t2.nii"]


def test_ct_and_mr_are_not_pooled_even_if_no_name_says_which():
    write_case("i/a.nii", "l/a.nii")
    save("i/b.nii", 8 * noise("b").astype(np.int16) - 1240)
    assert "several modalities" in check_here().problems[0] and not check_here(channels="any").problems


PLAIN = ["a", "b", "ann", "Bo", "x1", "x2", "07", "7", "12", "case3", "p1", "p2", "é", "肝", "liver", "north"]
LOADED = ["left", "t1", "t2", "ct", "img", "mask", "seg", "label", "train", "test", "raw", "v2", "0000", "0001"]


def renamed(draw):
    """Paths for five scans, and for the masks of the first three, as someone might name and nest them."""

    vocabulary = draw.choice([PLAIN, PLAIN + LOADED])

    def name(most=3):
        return draw.choice(["_", "-", " "]).join(draw.sample(vocabulary, draw.randint(1, most)))

    names = draw.sample(sorted({name() for _ in range(20)}), 5)
    roots = draw.choice([("i", "l"), ("d", "d"), (f"d/{name(1)}", f"d/{name(1)}")])
    nested = draw.choice(["", "{group}/", "{name}/", "{group}/{name}/"])
    nestings = nested, draw.choice([nested, nested, ""])
    affixes = [draw.choice(["{name}", "{name}", f"{{name}}_{name(1)}", f"{name(1)}_{{name}}"]) for _ in roots]
    if all("{name}" in nesting for nesting in nestings) and draw.random() < 0.5:
        affixes = [name(1), name(1)]
    groups = [name(1) for _ in range(3)]
    fields = [{"name": own, "group": draw.choice(groups)} for own in names]
    scans, masks = (
        [f"{root}/{nesting}{affix}.png".format(**each) for each in fields]
        for root, nesting, affix in zip(roots, nestings, affixes)
    )
    if draw.random() < 0.2:  # one file is misnamed
        draw.choice([scans, masks])[draw.randrange(3)] = f"{draw.choice(roots)}/{draw.choice(['', 'other/'])}odd.png"
    return scans, masks[:3]


def test_any_renaming_or_nesting_gives_the_same_cases_or_a_stop(seeds=range(150)):
    outcomes = []
    for seed in seeds:
        scans, masks = renamed(random.Random(seed))
        if len({*map(str.casefold, scans + masks)}) < 8:
            continue
        for folder in "ild":
            shutil.rmtree(folder, ignore_errors=True)
        for scan, mask in zip(scans, [*masks, "", ""]):
            write_case(scan, mask)
        try:
            checked = check_here()
        except SemisegError:
            continue
        expected = {frozenset([scan]): frozenset(filter(None, [mask])) for scan, mask in zip(scans, [*masks, "", ""])}
        assert checked.problems or (files_of(checked) == expected and len(checked.classes) == 1), (seed, scans, masks)
        outcomes.append(not checked.problems)
    assert np.mean(outcomes) > 0.15  # always stopping would be no answer


def test_the_contact_sheet_shows_masks_and_suspects_and_stays_out_of_the_data():
    write_pairs(*(f"c{number}" for number in range(45)))
    save("l/c1.png", 255 - spot())
    checked = check_here()
    pixels = np.array(Image.open(checked.sheet)).astype(int)
    assert checked.sheet == Path("semiseg-workspace/check.png") and pixels.shape[0] < 1100
    is_tinted = pixels[..., 0] > pixels[..., 1] + 20
    assert is_tinted[60:220, :180].mean() > 0.8 and 0.03 < is_tinted[60:220, 180:360].mean() < 0.2
    before = sorted(Path("i").rglob("*"))
    assert check_here(workspace="i/work").sheet.exists() and sorted(Path("i").rglob("*")) == before
    with pytest.raises(SemisegError, match="among your scans"):
        check_here(sheet="l/sheet.png")
