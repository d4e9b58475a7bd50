"""The table of cases."""

import csv
import shutil
from pathlib import Path

import pytest
from helpers.dicom import write_slices
from helpers.layouts import check_here, files_of, noise, write_case, write_pairs

import semiseg
from semiseg.errors import SemisegError


def rows_of(path):
    return list(csv.reader(Path(path).read_text("utf-8").splitlines()))


def test_the_table_says_everything_and_prepares_the_same_dataset():
    write_pairs("007", "=1+1", "p1_a", "p1_b", "é, ü")
    write_case("i/z.png")
    check_here(csv="cases.csv")
    assert rows_of("cases.csv") == [
        ["case", "patient", "split", "image", "mask"],
        ["007", "007", "train", "i/007.png", "l/007.png"],
        ["'=1+1", "'=1+1", "train", "i/=1+1.png", "l/=1+1.png"],
        ["p1_a", "p1", "train", "i/p1_a.png", "l/p1_a.png"],
        ["p1_b", "p1", "train", "i/p1_b.png", "l/p1_b.png"],
        ["z", "z", "", "i/z.png", ""],
        ["é, ü", "é, ü", "val", "i/é, ü.png", "l/é, ü.png"],
    ]
    folders, table = semiseg.prepare("F", images="i", labels="l"), semiseg.prepare("T", cases="cases.csv")
    assert table.split == folders.split and table.fingerprints == folders.fingerprints


@pytest.mark.parametrize(
    "text",
    [
        "case,image,mask\n01,i/01.png,l/01.png\n02,i/02.png,\n",
        "\ufeffMy study;;\r\n;;\r\nMask ; Case ID;Image file;Image quality\r\n"
        " l\\01.png;1;i\\01.png;good\r\n;;\r\n;2;i\\02.png\r\n",
        'image\tlabel\tage\nROOT/i/01.png\t./l/01.png\t61\n"i/02.png"\t\t',
    ],
)
def test_as_spreadsheets_save_it(text):
    write_case("i/01.png|i/02.png", "l/01.png")
    Path("t.csv").write_bytes(text.replace("ROOT", str(Path.cwd())).encode())
    checked = semiseg.check(cases="t.csv")
    assert (
        not checked.problems and files_of(checked) == files_of(check_here()) and list(checked.patients) == ["01", "02"]
    )


def test_any_layout_is_one_table_away_and_moves_with_it():
    write_case("d/q.png|d/r.png", "d/s.png|d/t.png")
    Path("d/t.csv").write_text("case,image:dapi,image:gfp,mask:nucleus,mask:vesicle\nA,q.png,r.png,s.png,t.png\n")
    shutil.move("d", "moved")
    checked = semiseg.check(cases="moved/t.csv")
    assert not checked.problems and checked.channel_names == ["dapi", "gfp"]
    assert [label.title for label in checked.classes] == ["nucleus", "vesicle"]


@pytest.mark.parametrize(
    "row, message",
    [
        ("b,,,i/gone.png,", "line 3: .*gone.png does not exist"),
        ("a,,,i/b.png,", "same case name"),
        ("../b,,,i/b.png,", "line 3: '../b' cannot name"),
        ("b,,,i/b.png,l/a.png", "line 3: .*a.png is also in line 2"),
        ("b,,,l/b.png,", "looks like a mask"),
        ("b,,holdout,i/b.png,", "line 3: the split 'holdout'"),
        ("b,A,test,i/b.png,", "A is in two splits"),
    ],
)
def test_a_wrong_row_is_named(row, message):
    write_pairs("a", "b")
    Path("t.csv").write_text(f"case,patient,split,image,mask\na,A,train,i/a.png,l/a.png\n{row}\n")
    with pytest.raises(SemisegError, match=message):
        semiseg.prepare("P", cases="t.csv")


def test_a_column_of_files_is_not_passed_over():
    write_pairs("a")
    Path("t.csv").write_text("case,image,liver\na,i/a.png,l/a.png\n")
    with pytest.raises(SemisegError, match="mask:liver"):
        semiseg.check(cases="t.csv")


def test_series_that_share_folders_keep_apart():
    for name in "ab":
        write_slices(name, noise(name, (4, 16, 16)), range(4), PatientID=name)
        for number, folder in enumerate(["d", "d", "d", "d/more" if name == "a" else "d"], 1):
            Path(folder).mkdir(exist_ok=True)
            Path(f"{name}/{number}.dcm").rename(f"{folder}/{name}{number}.dcm")
    assert files_of(semiseg.check("d", csv="t.csv")) == files_of(semiseg.check(cases="t.csv"))


def test_an_edited_table_is_not_lost():
    write_pairs("a")
    for _ in range(2):
        check_here(csv="t.csv")
    assert len(list(Path().glob("*.csv"))) == 1
    Path("t.csv").write_text("edited")
    assert "t.old1.csv" in check_here(csv="t.csv").notes[0] and Path("t.old1.csv").read_text() == "edited"
