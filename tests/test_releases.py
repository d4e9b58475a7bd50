"""What users stored with each release still opens. An archive has generated scans, a workspace and its masks."""

import zipfile
from pathlib import Path

import pytest

import semiseg
from semiseg.jobs.finished import Run

SETTINGS = {"patch": 32, "width": 4, "max_width": 8, "stages": 3, "learning_rate": 0.02, "steps": 400}


@pytest.fixture(autouse=True, params=sorted(Path(__file__).with_name("releases").glob("*.zip")), ids=lambda p: p.stem)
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
    assert semiseg.train("P", settings=SETTINGS, name="finished", resume=True, device="cpu").record == before
    resumed = semiseg.train("P", settings=SETTINGS, name="stopped", resume=True, device="cpu").record
    assert resumed["history"][:18] == before["history"][:18] and resumed["history"][-1]["step"] == 400
