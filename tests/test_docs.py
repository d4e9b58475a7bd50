"""The manual's examples, and the package as users install it."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from helpers.runs import TINY_ARGUMENTS, cli, workspace_of
from typer.testing import CliRunner

from semiseg.cli import app
from semiseg.datasets.phantom import write_phantoms

ROOT = Path(__file__).resolve().parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


def test_python_examples():
    write_phantoms(Path("semiseg-demo/data"), 3, 4, (4, 32, 32))
    names, (first, second) = {}, blocks("python.md", "python")
    exec(first + second, names)
    assert names["dice"] > 0.7 and names["array"].shape == (4, 32, 32)
    Path("entropy.py").write_text(second.partition("\nsemiseg.train")[0])
    assert (
        "Entropy: 2 steps" in cli("train", "rings", "--trainer", "entropy.py", "--steps", 2, "--set", "weight=1").stdout
    )


def test_the_commands_for_the_papers_tables_are_valid(monkeypatch, stacks):
    monkeypatch.setattr("semiseg.jobs.benchmark._train_all", lambda *_: {})
    commands = [
        line for block in blocks("methods.md", "sh") for line in block.splitlines() if line.startswith("semiseg")
    ]
    assert len(commands) > 10
    for line in commands:
        arguments = shlex.split(re.sub(r"ACDC|SCGM|Prostate", "P", line).replace(",14", ""))[1:]
        arguments += ["--recipe=paper", f"--workspace={workspace_of(stacks)}"]
        assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0, line


@pytest.mark.skipif(os.name == "nt", reason="a bash script")
def test_slurm_script_saves_and_requeues(stacks):
    (script,) = blocks("clusters.md", "bash")
    arguments = shlex.join(
        [
            "P",
            "--name=slurm",
            "--steps=100000",
            "--set=trials=false",
            *TINY_ARGUMENTS,
            f"--workspace={workspace_of(stacks)}",
        ]
    )
    script = re.sub(r"semiseg train .* --resume", f"{sys.executable} -m semiseg train {arguments} --resume", script)
    script = 'scontrol() { echo "$@" > requeued; }\n' + script
    job = subprocess.Popen(["bash", "-c", script], env=os.environ | {"SLURM_JOB_ID": "7"}, stdout=subprocess.PIPE)
    assert job.stdout.readline() and job.stdout.readline().startswith(b"Training")
    time.sleep(3)
    job.send_signal(signal.SIGUSR1)
    job.wait()
    assert Path("requeued").read_text() == "requeue 7\n"
    assert list(workspace_of(stacks).glob("runs/slurm.unfinished/checkpoint_*"))


def test_demo_runs_from_a_wheel():
    shutil.copytree(
        ROOT, "source", symlinks=True, ignore=shutil.ignore_patterns(".*", "semiseg-*", "build", "*.egg-info")
    )
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "./source"], check=True)
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        wheel.extractall("installed")
    assert {path.name.partition("-")[0] for path in Path("installed").iterdir()} == {"semiseg"}
    program = "import semiseg.cli; assert 'installed' in semiseg.__file__; semiseg.cli.main()"
    arguments = [sys.executable, "-c", program, "demo", "--minutes", "0.2"]
    subprocess.run(arguments, check=True, env=os.environ | {"PYTHONPATH": str(Path("installed").resolve())})
    assert len(list(Path("semiseg-demo/masks").glob("scan*"))) == 37
    assert all(Path("semiseg-demo", name).stat().st_size > 10000 for name in ("overlay.png", "report.html"))


def test_packages_import_only_from_those_above():
    order = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/internals.md").read_text("utf-8"), re.MULTILINE)
    assert len(order) == 15
    for index, package in enumerate(order):
        source = "".join(path.read_text("utf-8") for path in (ROOT / "semiseg" / package).glob("*.py"))
        assert not set(re.findall(r"from semiseg\.(\w+)", source)) & set(order[index + 1 :]), package
