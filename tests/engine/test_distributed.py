import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers.runs import (
    TINY,
    TINY_ARGUMENTS,
    workspace_of,
)

import semiseg


def launch(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*launcher, f"--master-port={port}", *map(str, arguments)]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=variables)


def torchrun(*arguments):
    process = launch(*arguments)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_train_every_method_in_step(stacks):
    Path("check.py").write_text(f"""
import sys, torch
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from pathlib import Path
from helpers.runs import Setup
from semiseg.engine import distributed
from semiseg.planners.prepared import Prepared
from semiseg.trainers import MODULES
with distributed.process_group("cpu"):
    for name in MODULES:
        trainer = Setup.small(Prepared.load(Path({str(stacks.folder)!r})), name, steps=3).trainer(torch.device("cpu"))
        weights = trainer.fit(Path(name)).export.weights
        first_weights, first_anchors = distributed.from_first((weights, trainer.batches.anchors))
        assert all(weights[key].equal(first_weights[key]) for key in weights), name
        assert trainer.batches.anchors.equal(first_anchors) == (distributed.rank() == 0)
        assert trainer.settings.labeled_batch == 2
""")
    torchrun("check.py")


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_sigusr1_to_torchrun_saves_and_ends_the_workers(stacks):
    arguments = ["-m", "semiseg", "train", "P", "--steps=70", *TINY_ARGUMENTS, "--name=two", "--resume"]
    arguments += ["--workspace", workspace_of(stacks)]
    process, work = launch(*arguments), workspace_of(stacks) / "runs/two.unfinished"
    while process.poll() is None and not (work / "started.json").exists():
        time.sleep(0.01)
    process.send_signal(signal.SIGUSR1)
    assert "Stopped and saved" in process.communicate(timeout=60)[0]  # it returns once the workers have ended
    assert any(work.glob("checkpoint_*"))
    assert torchrun(*arguments).count("Model: ") == 1
    assert semiseg.Model("two", workspace=workspace_of(stacks)).info.settings.by_name().items() >= TINY.items()
