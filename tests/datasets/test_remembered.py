"""A model remembers how its dataset was read. Two steps of training are enough to see that."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers.layouts import SIDE, check_here, noise, save, spot, write_case, write_pairs, write_pet_ct
from helpers.runs import train
from PIL import Image

import semiseg
from semiseg.errors import SemisegError
from semiseg.images.io import read_mask
from semiseg.images.types import Source


def trained_on(**options):
    return train(semiseg.prepare("P", workspace="w", **options), trainer="supervised", steps=2)


def test_a_colour_picture_is_a_file_or_an_array_with_its_colours_last():
    picture = noise("a", (SIDE, SIDE + 8, 3))
    save("i/a.png", picture), save("l/a.png", np.pad(spot(), ((0, 0), (0, 8))))
    model = semiseg.Model(trained_on(images="i", labels="l"))
    file, *arrays = map(model.predict_with_quality, ("i/a.png", picture, np.moveaxis(picture, -1, 0)))
    assert file.mask.shape == picture.shape[:2] and np.ptp(file.doubt)
    assert all(np.array_equal(each.doubt, file.doubt) for each in arrays)


def test_predict_and_evaluate_need_no_option_again():
    for number, name in enumerate(["GTV", "GTV_1"]):
        write_pet_ct(f"d/P{number}", f"P{number}", {name: (9.5, 19.5), "BODY": (1.5, 29.5)})
    run = trained_on(images="d", labels="d", channels="CT,PT", classes="GTV=GTV*")
    check_here(csv="t.csv")
    for output, inputs in (("a", {"inputs": "d"}), ("b", {"cases": "t.csv"})):
        result = semiseg.predict(output=output, models=[run], dicom_seg=True, **inputs)
        assert not result.problems and [row["mask"] for row in result.rows] == ["P0.nii.gz", "P1.nii.gz"]
        assert read_mask(Source("", (Path(output, "P0.nii.gz"),))).grid.shape == (8, SIDE, SIDE)
    for scores in (semiseg.evaluate("a", "d"), semiseg.evaluate("b", cases="t.csv")):
        assert not scores.problems and [(row["name"], row["reference_ml"]) for row in scores.rows] == [("GTV", 0.6)] * 2
    shutil.rmtree("d/P1/b")
    assert "no PT" in semiseg.predict("d", "c", [run]).problems[0]
    with pytest.raises(SemisegError, match="no PT"):
        semiseg.predict("d/P1", "c", [run])


@pytest.mark.parametrize("spacing, size, absent", [(None, "px", (" mm", " ml", "µm")), ("2um", "µm²", (" mm", " ml"))])
def test_pictures_keep_their_unit_and_background(caplog, spacing, size, absent):
    caplog.set_level("INFO", "semiseg")
    write_pairs(*"abcd", mask=lambda: 255 - spot())
    run = trained_on(images="i", labels="l", spacing=spacing)
    save("i/stray.png", spot())
    result = semiseg.predict("i", "out", [run])
    assert len(result.rows) == 4 and "stray.png: it looks like a mask" in result.problems[0]
    black = np.count_nonzero(np.array(Image.open("out/a.png")) == 0)
    row = next(csv.DictReader(Path("out/quality.csv").read_text("utf-8").splitlines()))
    assert black < SIDE**2 and float(row[f"label 0 {size}"]) == pytest.approx(black * (4 if spacing else 1))
    assert semiseg.evaluate("out", "l").unit == run.scores("val").unit == size.rstrip("²")
    page = semiseg.report(run, masks="out", workspace="w").read_text("utf-8")
    assert f"reference {size}" in page and not any(unit in page + caplog.text for unit in absent)


@pytest.mark.skipif(os.name == "nt", reason="Windows has neither kind of name")
def test_odd_file_names_cost_no_other_case_its_mask():
    latin, long = b"M\xfcller".decode(errors="surrogateescape"), "x" * 251
    write_pairs("a", latin)
    write_case(f"i/{long}.png|i/z.png")
    check_here(csv="t.csv")
    result = semiseg.predict("i", "out", [trained_on(cases="t.csv")])
    assert not result.problems and {path.stem for path in Path("out").glob("*.png")} == {"a", latin, long, "z"}
    Path("t.csv").write_text(f"case,image\n{long}yy,i/a.png\nz,i/z.png\n")
    result = semiseg.predict(output="more", cases="t.csv", workspace="w")
    assert [row["case"] for row in result.rows] == ["z"] and "too long" in result.problems[0]
