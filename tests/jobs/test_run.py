"""The whole job, from two folders to masks."""

import shutil
from pathlib import Path

import pytest
from helpers.runs import cli, shorten_default, train

import semiseg
from semiseg.datasets.phantom import write_phantoms
from semiseg.jobs.finished import Run
from semiseg.records.training import Roles
from semiseg.trainers.ema_sm2c import EMASM2C


@pytest.fixture
def short_runs(monkeypatch):
    shorten_default(monkeypatch, 100)


def test_run_compares_delivers_and_does_only_new_work(short_runs):
    write_phantoms(Path(), 2, 4, (4, 32, 32))
    first = semiseg.run("images", "labels", "out")
    comparison = first.run.record.comparison
    assert comparison.folds == 2 and comparison.classes["mean"].patients == 2
    assert first.run.record.patients == Roles(["scan00", "scan01"], [], [])
    assert semiseg.evaluate("out/masks", "references").mean() > 0.6
    assert "Did the unlabelled scans help?" in first.report.read_text("utf-8")
    assert "calibrated on 2 held-out" in first.report.read_text("utf-8")

    stamps = {path: path.stat().st_mtime_ns for path in Path("out/masks").glob("scan*")}
    assert semiseg.run("images", "labels", "out").run.record.finished == first.run.record.finished
    assert stamps == {path: path.stat().st_mtime_ns for path in stamps} and len(stamps) == 4

    shutil.copy("references/scan03.nii.gz", "out/masks")
    Path("labels/scan01.nii.gz").unlink()
    second = semiseg.run("images", "labels", "out")
    assert second.masks.edited == [Path("out/masks/scan03.nii.gz")]
    assert Path("out/masks/scan03.nii.gz").read_bytes() == Path("references/scan03.nii.gz").read_bytes()
    assert Path("out/masks/scan04.nii.gz").stat().st_mtime_ns != stamps[Path("out/masks/scan04.nii.gz")]
    page = second.report.read_text("utf-8")
    assert not second.run.record.comparison and "there is no score" in page and "mean Dice" not in page


def test_the_best_recipe_is_a_longer_run_of_its_own(stacks, monkeypatch):
    shorten_default(monkeypatch, 4)
    fast, best = (train(stacks, recipe=name) for name in ("fast", "best"))
    assert best.record.history[-1].step == 3 * fast.record.history[-1].step and best.folder != fast.folder
    write_phantoms(Path(), 1, 1, (4, 32, 32))
    assert semiseg.run("images", "labels", "out", recipe="best").run.record.settings.steps == 12


def test_run_delivers_the_baseline_if_it_is_clearly_better(short_runs, monkeypatch):
    write_phantoms(Path(), 20, 1, (4, 32, 32))
    monkeypatch.setattr(EMASM2C, "fast", EMASM2C.fast | {"learning_rate": 0.0})
    record = semiseg.run("images", "labels", "out").run.record
    assert record.trainer == "Supervised" and record.labeled_scans == 20
    assert record.comparison.folds == 1 and record.comparison.classes["mean"].high < 0


def test_run_never_learns_from_test_patients_and_keeps_the_users_files(monkeypatch):
    shorten_default(monkeypatch, 3)
    write_phantoms(Path(), 3, 2, (4, 32, 32))
    Path("split.csv").write_text("case,split\nscan02,test\nscan04,test\n")
    first = semiseg.run("images", "labels", "out", patients="split.csv")
    records = [Run.open(path.parent).record for path in Path("semiseg-workspace").rglob("run.json")]
    assert len(records) == 5 and all("scan02" not in each.patients.labeled for each in records)
    assert max(each.unlabeled_scans for each in records) == 1 and list(first.run.scores().by_case()) == ["scan02"]
    assert len(first.masks.rows) == 2 and "test patient" in first.report.read_text("utf-8")

    Path("out/model/notes.txt").write_text("mine")
    semiseg.run("images", "labels", "out", patients="split.csv")
    assert Path("out/model/notes.txt").read_text() == "mine"
    with pytest.raises(semiseg.SemisegError, match="holds the labels"):
        semiseg.predict("images", "labels", ["out/model"], overwrite=True)
    arguments = ["evaluate", "-p", "out/masks", "-r", "references", "--csv", "labels/scan00.nii.gz"]
    assert "no table" in cli(*arguments, ok=False).stderr
