"""Kill preprocessing, training and prediction at random moments, rerun each, and compare with an unbroken job.

python benchmarks/kills.py
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import typer
from common import row, timed

from semiseg.datasets.phantom import write_phantoms
from semiseg.files import file_digest

SMALL = [f"--set={setting}" for setting in ("patch=32", "width=8", "max_width=32", "checkpoint_minutes=0.003")]
STAGES = {  # the command, the folder it makes, and the files there that must come out the same
    "preprocessing": ("plan-and-preprocess -d P --images images --labels labels", "datasets", "*.b2nd"),
    "training": (f"train P --steps=60 --name=run --resume {' '.join(SMALL)}", "runs", "checkpoint_final.pth"),
    "prediction": ("predict -i images -o semiseg-workspace/masks", "masks", "[!.]*.*[zv]"),
}


def start(arguments: list[str], folder: Path) -> subprocess.Popen[bytes]:
    """Start afresh, and return once the command has begun to write: a kill during imports would prove nothing."""
    shutil.rmtree(folder, ignore_errors=True)
    process = subprocess.Popen([sys.executable, "-m", "semiseg", *arguments], stdout=subprocess.DEVNULL)
    while process.poll() is None and not any(folder.glob("*/*")):
        time.sleep(0.005)
    return process


def main(kills: int = 21, seed: int = 0, only: str = "") -> None:
    chance, home = random.Random(seed), Path.cwd()
    row("Stage", "Kills", "Reruns identical to the unbroken job"), row(*["---"] * 3)
    with tempfile.TemporaryDirectory() as temporary:
        os.chdir(temporary)
        write_phantoms(Path(), 10, 30, (6, 48, 48))
        for stage, (command, made, pattern) in STAGES.items():
            arguments, folder = command.split(), Path("semiseg-workspace", made)
            process, began = start(arguments, folder), time.time()
            assert process.wait() == 0
            writing = max(path.stat().st_mtime for path in folder.rglob("*")) - began
            expected = {path: file_digest(path) for path in folder.rglob(pattern)}
            assert expected
            killed = identical = 0
            while only in ("", stage) and killed < kills // len(STAGES):
                process = start(arguments, folder)
                time.sleep(chance.uniform(0, writing))
                process.kill()
                if process.wait():
                    killed += 1
                    timed("semiseg", *arguments)
                    identical += expected == {path: file_digest(path) for path in folder.rglob(pattern)}
            row(stage, killed, identical)
        os.chdir(home)


if __name__ == "__main__":
    typer.run(main)
