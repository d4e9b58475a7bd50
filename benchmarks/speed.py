"""semiseg beside stock nnU-Net and medpy, and then every command and the Python API, on this machine's device.

python benchmarks/speed.py [--only peers|commands]
"""

import contextlib
import tempfile
from pathlib import Path
from typing import Literal

import typer
from commands import time_commands
from common import DATA
from peers import time_peers

from semiseg.devices import choose_device, describe


def main(
    data: Path = DATA,
    only: Literal["peers", "commands"] | None = None,
    steps: int | None = None,
    dice: float = 80,
    patience: float = 3,
) -> None:
    """--steps shortens the default ACDC run. Stock trains for --patience times as long as we take to reach --dice."""
    data = data.resolve()
    print(describe(choose_device()))
    jobs = {"peers": lambda: time_peers(data, steps, dice, patience), "commands": lambda: time_commands(data)}
    for name in [only] if only else jobs:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            print()
            jobs[name]()


if __name__ == "__main__":
    typer.run(main)
