"""Leaks, reruns, kills and other things that must not change or lose a model."""

import errno
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from helpers.runs import (
    TINY,
    TINY_ARGUMENTS,
    cli,
    command,
    make_setup,
    prepare_phantoms,
    same_weights,
    train,
    weights_of,
    workspace_of,
)

import semiseg
from semiseg.datasets.phantom import write_phantoms
from semiseg.engine.watchdog import Watchdog
from semiseg.errors import Interrupted, SemisegError
from semiseg.trainers.ema_sm2c import EMASM2C
from semiseg.trainers.loop import Loop
from semiseg.trainers.supervised import Supervised
from semiseg.workspace import Workspace, locked

CPU = torch.device("cpu")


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
    assert train(stacks, steps=2, name="kept", resume=True).record["finished"] == run.record["finished"]
    assert same_weights(weights_of(run), weights)
    assert not same_weights(weights_of(train(stacks, steps=3, name="kept", overwrite=True)), weights)


def test_a_truncated_checkpoint_falls_back_to_the_one_before(stacks, tmp_path, caplog):
    setup = make_setup(stacks, "MPLSM2C", steps=6, checkpoint_minutes=0)
    expected = setup.trainer(CPU).fit(tmp_path).weights
    older, newest = sorted(tmp_path.glob("checkpoint_*"))
    newest.write_bytes(newest.read_bytes()[:5000])
    assert same_weights(setup.trainer(CPU).fit(tmp_path).weights, expected)
    assert older.name.endswith("5.pth") and "damaged" in caplog.text


@pytest.mark.skipif(os.name == "nt", reason="POSIX signals")
def test_signals_and_kills_lose_nothing(stacks):
    arguments = ["train", "P", "--steps=150", *TINY_ARGUMENTS, "--workspace", workspace_of(stacks), "--resume"]
    cli(*arguments, "--name=unbroken")
    store = Workspace(workspace_of(stacks))
    work = store.run_folder("broken.unfinished")
    for name, status in (("SIGKILL", -9), ("SIGTERM", 75), ("SIGUSR1", 75), ("SIGINT", 75)):
        known = set(work.glob("checkpoint_*"))
        process = subprocess.Popen(command(*arguments, "--name=broken", "--set=checkpoint_minutes=0.002"))
        while process.poll() is None and set(work.glob("checkpoint_*")) <= known:
            time.sleep(0.01)
        process.send_signal(getattr(signal, name))
        assert process.wait() == status
    cli(*arguments, "--name=broken")
    assert same_weights(*(weights_of(store.run_folder(name)) for name in ("broken", "unbroken")))
    assert not work.exists()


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

    assert (
        train(stacks, trainer=Hungry, steps=2, settings={"labeled_batch": 8}).record["settings"]["labeled_batch"] == 2
    )
    Hungry.limit = 0
    with pytest.raises(SemisegError, match="ran out of memory"):
        train(stacks, trainer=Hungry, steps=2, name="starved")


def test_a_collapsed_model_is_never_exported(stacks):
    class Collapsing(EMASM2C):
        def after_update(self):
            self.student.decoder.seg_layers[-1].bias.data[1] -= 5.0 * (self.step > 160)

    run = train(stacks, trainer=Collapsing, labeled=3, steps=220, settings={"learning_rate": 0.01, "average": 0.9})
    assert "collapsed: label 1" in run.record["warnings"][0]
    assert run.record["history"][-1]["share"][0] == 0
    assert run.scores().by_class()["label 1"]["dice"] > 0.6


@pytest.mark.parametrize("validation, lost", [(None, [1]), (0.6, [1]), (0.9, [])])
def test_a_vanishing_share_is_a_collapse_unless_validation_holds(validation, lost):
    watchdog, network = Watchdog(2), torch.nn.Linear(1, 1)
    for step, (share, dice) in enumerate([(0.1, 0.9), (0.1, 0.9), (0.03, validation), (0.001, validation)]):
        record = {"step": step, "training Dice": [0.9, 0.9], "share": [0.1, share]}
        watchdog.observe(record | ({"validation Dice": [0.9, dice]} if validation else {}), network)
    assert watchdog.lost == lost and watchdog.healthy["step"] == (1 if lost else 3)


def test_a_small_pool_takes_shifts_in_one_buffer_and_resumes(stacks, tmp_path, monkeypatch):
    monkeypatch.setattr("semiseg.trainers.loop._SHORTEST_EPOCH", 2)
    setup = make_setup(stacks, "EMASM2C", steps=12, pool_mb=0.05)
    trainer, seen = setup.trainer(CPU), set()
    pool, draw = trainer.batches.unlabeled, trainer.batches.draw
    address = pool.images.data_ptr()

    def checked_draw(seed):
        for index in pool.offsets:
            torch.testing.assert_close(pool.image(index), torch.from_numpy(pool.volumes[index].image()).half())
        seen.update(pool.offsets)
        return draw(seed)

    trainer.batches.draw = checked_draw
    expected = trainer.fit(tmp_path / "unbroken").weights
    assert len(pool.shifts) > 2 and len(seen) == len(pool.volumes) and pool.images.data_ptr() == address
    assert sum(each.images.nbytes + each.labels.nbytes for each in trainer.batches.pools) < 0.05 * 2**20

    broken = setup.trainer(CPU)
    broken.after_update = lambda: broken.step == 6 and broken.stop.set()
    with pytest.raises(Interrupted):
        broken.fit(tmp_path / "broken")
    assert same_weights(setup.trainer(CPU).fit(tmp_path / "broken").weights, expected)


def test_init_from_continues_and_refuses_a_leak(trained, stacks, tmp_path):
    continued = train(stacks, steps=2, init_from=trained, settings={"width": 16})
    assert continued.scores().mean() > 0.7
    prepare_phantoms(tmp_path)
    Path("p.csv").write_text("case,split\nscan00,test\n")
    with pytest.raises(SemisegError, match="scan00, which is held out"):
        train(semiseg.prepare("P", patients="p.csv", workspace="workspace"), steps=2, init_from=trained)


def test_minutes_choose_the_steps(stacks, monkeypatch):
    monkeypatch.setattr(Loop, "seconds_per_step", lambda self: 0.85)
    assert train(stacks, minutes=0.125).record["settings"]["steps"] == 7


def test_timing_leaves_no_trace(stacks):
    trainer = make_setup(stacks, "MPLSM2C").trainer(CPU)
    before = {name: tensor.clone() for name, tensor in trainer.state().items()}
    assert trainer.seconds_per_step() > 0
    assert all(tensor.equal(before.get(name, 0 * tensor)) for name, tensor in trainer.state().items())


def test_training_goes_on_when_the_source_is_gone(tmp_path):
    prepared = prepare_phantoms(tmp_path)
    shutil.rmtree("images")
    assert "not scored" in train(prepared, steps=2).record["warnings"][-1]


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(
        [*launcher, f"--master-port={port}", *map(str, arguments)], capture_output=True, text=True, env=variables
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_train_every_method_in_step(stacks):
    Path("check.py").write_text(f"""
import sys, torch
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from pathlib import Path
from helpers.runs import make_setup
from semiseg.engine import distributed
from semiseg.planners.prepared import Prepared
from semiseg.trainers import MODULES
with distributed.process_group("cpu"):
    for name in MODULES:
        trainer = make_setup(Prepared.load(Path({str(stacks.folder)!r})), name, steps=3).trainer(torch.device("cpu"))
        weights = trainer.fit(Path(name)).weights
        first_weights, first_anchors = distributed.from_first((weights, trainer.batches.anchors))
        assert all(weights[key].equal(first_weights[key]) for key in weights), name
        assert trainer.batches.anchors.equal(first_anchors) == (distributed.rank() == 0)
        assert trainer.settings["labeled_batch"] == 2
""")
    torchrun("check.py")
    result = torchrun(
        "-m", "semiseg", "train", "P", "--steps=4", *TINY_ARGUMENTS, "--name=two", "--workspace", workspace_of(stacks)
    )
    assert result.stdout.count("Model: ") == 1
    assert semiseg.Model("two", workspace=workspace_of(stacks)).training["settings"].items() >= TINY.items()
