"""Running again: what is continued, scored, kept and remembered."""

import logging
import os
import re
import shutil
from pathlib import Path

import pytest
from helpers.runs import TINY, same_weights, weights_of

import semiseg
from semiseg.datasets.cases import Case
from semiseg.datasets.phantom import write_phantoms
from semiseg.images.io import read_scan, write_voxels
from semiseg.images.types import Source
from semiseg.jobs import before_after
from semiseg.planners.prepared import Prepared
from semiseg.reports.rounds import describe_outcome


@pytest.fixture
def no_report(first_round, monkeypatch):
    """It takes as long as one of these rounds."""
    monkeypatch.setattr("semiseg.jobs.report.write_report", lambda *_: None)


def label(*names):
    for name in names:
        shutil.copy(f"references/{name}.nii.gz", "labels")


def test_a_round_scores_the_last_model_and_continues_from_it(project):
    before = semiseg.evaluate("out/masks", "references").by_case()
    label("scan01", "scan02")
    result = semiseg.run(output="out")
    first, second = result.rounds
    assert second.unseen == pytest.approx({name: before[name] for name in ("scan01", "scan02")}, abs=0.01)
    assert [each.dice for each in semiseg.Model("out/model").info.held_out] == list(second.unseen.values())
    assert second.is_continued and second.is_delivered and second.steps == first.steps / 5
    assert result.run.record.labeled_scans == 3 and result.run.record.identity.init_from
    after = semiseg.evaluate("out/masks", "references").by_case()
    assert sum(after[name] - before[name] for name in ("scan03", "scan04", "scan05")) > 0
    page = result.report.read_text("utf-8")
    assert f"<td>{100 * sum(second.unseen.values()) / 2:.2f}</td>" in page and "1 earlier round(s) of 150 steps" in page


def test_a_worse_model_is_not_delivered(project, no_report):
    weights, masks = weights_of("out/model"), Path("out/masks/scan03.nii.gz").read_bytes()
    label("scan01")
    latest = semiseg.run(output="out", steps=2, afresh=True).rounds[-1]
    assert latest.compared.after < latest.compared.before - 0.1 and not latest.is_delivered
    assert "is worse, so the last one is kept" in describe_outcome(latest)
    assert same_weights(weights, weights_of("out/model")) and masks == Path("out/masks/scan03.nii.gz").read_bytes()
    assert not same_weights(weights, weights_of(Path("semiseg-workspace/runs", latest.run)))


@pytest.mark.parametrize(
    "after, reserved, is_worse",
    [
        ({"old": 0.89, "new": 0.3}, [], False),
        ({"old": 0.8, "new": 0.45}, [], True),
        ({"old": 0.8, "new": 0.8}, [], False),
        ({"old": 0.6, "new": 0.95}, [], True),
        ({"old": 0.95, "new": 0.95, "test": 0.65}, ["test"], True),
    ],
)
def test_what_counts_as_worse(monkeypatch, after, reserved, is_worse):
    before = {"old": 0.9, "new": 0.4, "test": 0.7}
    cases = {name: Case(name, name, None, masks=(name,)) for name in before}
    prepared = Prepared(Path(), None, None, list(cases.values()), {}, {}, {}, {}, reserved=reserved)
    monkeypatch.setattr(before_after, "dice_by_case", lambda model, _, own, __: {x.name: model[x.name] for x in own})
    compared = before_after.compare_models(before, after, prepared, [cases["old"], cases["new"]], {"new": 0.4})
    assert compared.is_worse == is_worse


def test_a_model_that_knows_a_test_patient_is_neither_continued_nor_kept(project, no_report):
    label("scan01")
    Path("split.csv").write_text("case,split\nscan00,test\n")
    result = semiseg.run(output="out", patients="split.csv", steps=2)
    assert result.run.record.patients.labeled == ["scan01"] and not result.run.record.identity.init_from
    assert "worse" in (outcome := describe_outcome(result.rounds[-1])) and "kept for testing" in outcome


def test_other_classes_start_afresh(project, no_report):
    result = semiseg.run(output="out", classes={"ring": 2}, steps=2)
    assert [label.title for label in semiseg.Model(result.run).labels] == ["ring"]
    assert "classes have changed" in describe_outcome(result.rounds[-1])


@pytest.mark.parametrize("with_workspace", [True, False])
def test_a_moved_project_needs_no_training(project, no_report, with_workspace, tmp_path):
    if not with_workspace:
        shutil.move("semiseg-workspace", tmp_path / "elsewhere")
    os.chdir(tmp_path)
    Path("project").rename("moved")
    assert len(semiseg.run("moved/images", "moved/labels", "moved/out", steps=150, settings=TINY).rounds) == 1
    Path("moved").rename("again")
    Path("again/images/scan05.nii.gz").unlink()
    assert {each.case for each in semiseg.suggest("again/out/model", 9)} == {f"scan0{n}" for n in range(1, 5)}


def test_one_drawn_and_one_empty_mask_are_enough_and_messages_are_of_run(no_report, caplog):
    write_phantoms(Path(), 2, 1, (4, 32, 32))
    mask = read_scan(Source("", (Path("labels/scan00.nii.gz"),)))
    write_voxels(Path("labels/scan00.nii.gz"), 0 * mask.voxels, mask)
    with caplog.at_level(logging.INFO, "semiseg"):
        record = semiseg.run("images", "labels", "out", steps=3, settings=TINY | {"threshold": 0.5}).run.record
    assert record.labeled_scans == 2 and record.settings.steps == 3 and record.settings["threshold"] == 0.5
    assert re.findall(r"(\d+) steps", caplog.text) == ["3"] and not re.search("held out|validation", caplog.text)


def test_a_cancelled_round_is_saved_and_continued(project, no_report):
    label("scan01")
    seen = []

    def steps():
        return [status.done for status in seen if status.phase == "Training"]

    with semiseg.watched(seen.append, lambda: len(steps()) == 7), pytest.raises(semiseg.Interrupted) as stop:
        semiseg.run(output="out")
    assert "--resume" not in str(stop.value)
    with semiseg.watched(seen.append):
        assert len(semiseg.run(output="out").rounds) == 2
    assert steps() == list(range(1, 31))


def test_a_round_leaves_nothing_of_a_stopped_one_or_of_a_case_accepted_meanwhile(project, no_report):
    label("scan01")
    seen = []
    with semiseg.watched(seen.append, lambda: "Training" in str(seen)), pytest.raises(semiseg.Interrupted):
        semiseg.run(output="out")
    assert list(Path("semiseg-workspace/runs").glob("*.unfinished"))

    def accept(status):
        if (status.phase, status.done) == ("Training", 1):
            assert semiseg.accept("out", "scan02").saved

    with semiseg.watched(accept):
        rows = semiseg.run(output="out", steps=2).masks.rows
    assert len(rows) == 3 and not Path("out/masks/scan02.nii.gz").exists()
    assert not list(Path("semiseg-workspace/runs").glob("*.unfinished"))
