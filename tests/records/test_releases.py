"""What users stored with each release still opens. An archive has generated scans, a workspace and its masks."""

import json
import zipfile
from pathlib import Path

import pytest

import semiseg
from semiseg.files import file_digest
from semiseg.jobs.finished import Run
from semiseg.records.receipts import read_receipt

SETTINGS = {"patch": 32, "width": 4, "max_width": 8, "stages": 3, "learning_rate": 0.02, "steps": 400}


@pytest.fixture(
    autouse=True, params=sorted((Path(__file__).parents[1] / "releases").glob("*.zip")), ids=lambda p: p.stem
)
def unpacked(request, in_empty_folder):
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall()
    for path in Path().rglob("*.json"):
        path.write_text(path.read_text().replace("ROOT", Path.cwd().as_posix()))


def test_a_model_gives_the_masks_it_gave():
    assert not semiseg.predict("scans/images", "again", ["finished"]).problems
    assert semiseg.evaluate("again", "masks").mean() > 0.97  # not 1: only some processors compute in bf16
    assert semiseg.report("finished").exists() and len(semiseg.suggest("finished")) == 2


def test_a_finished_run_is_kept_and_a_stopped_one_continues():
    before = Run.open("finished").record
    assert (
        semiseg.train("P", settings=SETTINGS, name="finished", resume=True, device="cpu").record.finished
        == before.finished
    )
    resumed = semiseg.train("P", settings=SETTINGS, name="stopped", resume=True, device="cpu").record
    assert str(resumed.history[:18]) == str(before.history[:18]) and resumed.history[-1].step == 400
    assert f"Release {before.identity.release} began this run" in resumed.warnings[-1]


def test_every_stored_record_opens_whole():
    for path in Path().rglob("run.json"):
        stored, record = json.loads(path.read_text()), Run.open(path.parent).record
        assert stored["settings"].items() <= record.settings.by_name().items()
        assert len(record.history) == len(stored["history"]) and record.scores.keys() == stored["scores"].keys()
        if comparison := stored.get("comparison"):
            assert record.comparison.classes["mean"].mean == pytest.approx(comparison["classes"]["mean"]["difference"])
            assert "Did the unlabelled scans help?" in semiseg.report(path.parent).read_text("utf-8")


def test_masks_from_then_are_recognised_as_ours():
    for mask in sorted(Path("masks").glob("scan*"), reverse=True):
        assert file_digest(mask) in read_receipt(Path("masks"), mask.name.partition(".")[0]).jobs
    assert mask.name == "scan00.nii.gz"
