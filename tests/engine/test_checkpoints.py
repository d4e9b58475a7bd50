import os
import signal
import subprocess
import time

import pytest
import torch
from helpers.runs import (
    TINY_ARGUMENTS,
    Setup,
    cli,
    command,
    same_weights,
    weights_of,
    workspace_of,
)

from semiseg.trainers.supervised import Supervised
from semiseg.workspace import Workspace


def test_a_truncated_checkpoint_falls_back_to_the_one_before(stacks, tmp_path, caplog):
    setup = Setup.small(stacks, "MPLSM2C", steps=6, checkpoint_minutes=0)
    expected = setup.trainer().fit(tmp_path).export.weights
    older, newest = sorted(tmp_path.glob("checkpoint_*"))
    newest.write_bytes(newest.read_bytes()[:5000])
    assert same_weights(setup.trainer().fit(tmp_path).export.weights, expected)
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


def test_timing_leaves_no_trace(stacks):
    trainer = Setup.small(stacks, "MPLSM2C").trainer()
    before = {name: tensor.clone() for name, tensor in trainer.state().items()}
    assert trainer.stepper.seconds_per_step(trainer.schedule) > 0
    assert all(tensor.equal(before.get(name, 0 * tensor)) for name, tensor in trainer.state().items())


def test_torchs_own_optimiser_is_checkpointed(stacks, tmp_path):
    class WithAdam(Supervised):
        def build(self):
            super().build()
            self.adam = torch.optim.Adam(self.student.parameters(), 1e-2)
            self.decay_rate = torch.optim.lr_scheduler.ExponentialLR(self.adam, 0.8)

        def update(self, labeled, unlabeled):
            self.adam.zero_grad()
            self.labeled_losses(labeled)["labelled loss"].backward()
            self.adam.step(), self.decay_rate.step()

    setup = Setup.small(stacks, WithAdam, steps=6, checkpoint_minutes=0)
    unbroken, resumed = setup.trainer(), setup.trainer()
    unbroken.fit(tmp_path)
    max(tmp_path.glob("checkpoint_*")).unlink()
    resumed.fit(tmp_path)
    assert same_weights(resumed.student.state_dict(), unbroken.student.state_dict())
