"""Leaks, reruns, kills and other things that must not change or lose a model."""

import errno
import json
import math
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from helpers.runs import (
    prepare_phantoms,
    same_weights,
    train,
    weights_of,
    workspace_of,
)

import semiseg
from semiseg.datasets.phantom import write_phantoms
from semiseg.errors import Interrupted, SemisegError
from semiseg.planners.recipe import RunSize
from semiseg.trainers.supervised import Supervised
from semiseg.workspace import locked


def rewrite(path, change):
    image = nibabel.load(path)
    nibabel.save(nibabel.Nifti1Image(change(np.asarray(image.dataobj)), image.affine), path)


@pytest.mark.parametrize("kind", ["MR", "CT", "masked"])
def test_hidden_and_test_labels_change_no_weight(kind):
    def as_kind(voxels):
        border = np.pad(np.ones((22, 22, 4), bool), ((5, 5), (5, 5), (0, 0)))
        return {"MR": voxels, "CT": np.where(border, voxels, -1000), "masked": voxels * border}[kind].astype(np.int16)

    runs = []
    for root in map(Path, ("honest", "scrambled")):
        write_phantoms(root, 10, 2, (4, 32, 32))
        for path in root.glob("images/*"):
            rewrite(path, as_kind)
        for index in (2, 3, 4, 5, 6, 8, 9) if root.name == "scrambled" else ():
            rewrite(root / f"labels/scan0{index}.nii.gz", lambda mask: np.roll(mask, 11, 0) * np.uint8(2))
        prepared = semiseg.prepare("P", images=root / "images", labels=root / "labels", workspace=root / "w")
        plan = prepared.plans["configurations"]["2d"]
        assert (plan["normalization_schemes"] == ["CTNormalization"], plan["use_mask_for_norm"][0]) == (
            kind == "CT",
            kind == "masked",
        )
        runs.append(train(prepared, labeled=2, steps=25))
    assert same_weights(*map(weights_of, runs))
    assert runs[0].scores().by_class().keys() != runs[1].scores().by_class().keys()  # the change did arrive


def test_the_seed_decides_the_weights(stacks):
    first, again, other = (
        weights_of(train(stacks, steps=3, seed=s, name=f"seed-{n}")) for n, s in enumerate((1, 1, 2))
    )
    assert same_weights(first, again) and not same_weights(first, other)


def test_supervised_ignores_unlabelled_images(tmp_path):
    prepared = prepare_phantoms(tmp_path, 3, 3)
    before = train(prepared, trainer="supervised", steps=4, name="before")
    rewrite("images/scan04.nii.gz", np.flipud)
    assert same_weights(weights_of(before), weights_of(train(prepared, trainer="supervised", steps=4, name="after")))
    assert not before.scores("val").rows and not before.scores("test").rows


def test_a_rerun_never_destroys_a_finished_model(stacks):
    class Failing(Supervised):
        def labeled_losses(self, labeled):
            return {"labelled loss": super().labeled_losses(labeled)["labelled loss"] * torch.nan}

    run = train(stacks, steps=2, name="kept")
    weights = weights_of(run)
    with pytest.raises(SemisegError, match="--overwrite"):
        train(stacks, steps=2, name="kept")
    with pytest.raises(SemisegError, match="steps was 2 and is now 3"):
        train(stacks, steps=3, name="kept", resume=True)
    with pytest.raises(SemisegError, match=r"labelled loss became non-finite.*learning_rate"):
        train(stacks, trainer=Failing, steps=2, name="kept", overwrite=True)
    with locked(run.folder), pytest.raises(SemisegError, match="Another job"):
        train(stacks, steps=2, name="kept", overwrite=True)
    assert train(stacks, steps=2, name="kept", resume=True).record.finished == run.record.finished
    assert same_weights(weights_of(run), weights)
    assert not same_weights(weights_of(train(stacks, steps=3, name="kept", overwrite=True)), weights)


def test_a_full_disk_leaves_nothing_that_looks_whole(tmp_path, monkeypatch, trained):
    prepared = prepare_phantoms(tmp_path, 3, 1)
    write = Path.write_bytes

    def half(path, content):
        write(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", half)
    with pytest.raises(SemisegError, match="No space"):
        semiseg.prepare("Q", images="images", labels="labels", workspace="full")
    with pytest.raises(SemisegError, match="No space"):
        train(prepared, steps=2)
    assert len(semiseg.predict("images", "full/masks", [trained]).problems) == 4
    written = [*Path("full").rglob("*"), *Path("workspace/runs").rglob("*")]
    assert [path for path in written if path.is_file() and path.suffix != ".lock"] == []


def test_running_out_of_memory_halves_the_batch_or_says_so(stacks):
    class Hungry(Supervised):
        limit = 2

        def labeled_losses(self, labeled):
            if len(labeled.image) > self.limit:
                raise torch.OutOfMemoryError
            return super().labeled_losses(labeled)

    assert train(stacks, trainer=Hungry, steps=2, settings={"labeled_batch": 8}).record.settings.labeled_batch == 2
    Hungry.limit = 0
    with pytest.raises(SemisegError, match="ran out of memory"):
        train(stacks, trainer=Hungry, steps=2, name="starved")


def test_init_from_continues_and_refuses_a_leak(trained, stacks, tmp_path):
    continued = train(stacks, steps=2, init_from=trained)
    assert continued.scores().mean() > 0.7
    with pytest.raises(
        SemisegError, match="width would have no effect, because --init-from keeps that model's width=8"
    ):
        train(stacks, steps=2, init_from=trained, settings={"width": 16})
    plain = semiseg.train("P", steps=2, init_from=trained, workspace=workspace_of(stacks)).record.settings
    assert (plain.width, plain.patch) == (8, 32)
    prepare_phantoms(tmp_path)
    Path("p.csv").write_text("case,split\nscan00,test\n")
    with pytest.raises(SemisegError, match="scan00, which is held out"):
        train(semiseg.prepare("P", patients="p.csv", workspace="workspace"), steps=2, init_from=trained)


def test_training_goes_on_when_the_source_is_gone(tmp_path):
    prepared = prepare_phantoms(tmp_path)
    shutil.rmtree("images")
    assert "not scored" in train(prepared, steps=2).record.warnings[-1]


def test_a_resume_on_another_device_keeps_the_stored_plan(stacks, monkeypatch):
    class Stopping(Supervised):
        def after_update(self):
            if self.step == 2:
                self.stop.set()

    def attempt(size, **options):
        monkeypatch.setattr("semiseg.jobs.request.plan_size", lambda *_: size)
        return semiseg.train(
            "P", trainer=Stopping, name="moved", resume=True, workspace=workspace_of(stacks), **options
        )

    with pytest.raises(Interrupted):
        attempt(RunSize(16, 2, 2, 16, 6))
    with pytest.raises(SemisegError, match="patch was 16 and is now 32"):
        attempt(RunSize(32, 4, 4, 32, 9), settings={"patch": 32})
    settings = attempt(RunSize(32, 4, 4, 32, 9)).record.settings
    assert (settings.patch, settings.labeled_batch, settings.steps) == (16, 2, 6)


def test_stored_files_are_valid_json(stacks):
    def refuse(constant):
        raise AssertionError(constant)

    run = train(stacks, steps=2, name="json", settings={"learning_rate": 0})  # finds nothing, so it has no distances
    assert math.isnan(run.scores().rows[0]["hd95_mm"])
    for name in ("run.json", "plans.json"):
        assert json.loads((run.folder / name).read_text(), parse_constant=refuse)


def test_a_damaged_record_is_named(trained):
    shutil.copytree(trained, "copy")
    stored = json.loads(Path("copy/run.json").read_text())
    for change, message in (({"seconds": "long"}, r"run.json has been changed.*seconds"), ({"format": 99}, "Upgrade")):
        Path("copy/run.json").write_text(json.dumps(stored | change))
        with pytest.raises(SemisegError, match=message):
            semiseg.report("copy")
