"""Set up .venv from this checkout, and then: `python dev.py demo`, `python dev.py test` or `python dev.py lint`."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
TASKS = {
    "demo": ["semiseg demo"],
    "test": ["pytest -n 2"],
    "lint": ["ruff check", "ruff format --check", "mypy"],
}


def run(*arguments: str) -> None:
    if status := subprocess.call([PYTHON, "-m", *arguments], cwd=ROOT):
        sys.exit(status)


def main(task: str = "", *extra: str) -> None:
    if task not in TASKS:
        sys.exit(__doc__)
    installed, wanted = ROOT / ".venv" / "installed.toml", (ROOT / "pyproject.toml").read_bytes()
    if not installed.exists() or installed.read_bytes() != wanted:
        if not PYTHON.exists():
            venv.create(ROOT / ".venv", with_pip=True, symlinks=os.name != "nt")
        run("pip", "install", "--quiet", "--editable", ".[dev,review]")
        installed.write_bytes(wanted)
    for command in TASKS[task]:
        run(*command.split(), *extra)


if __name__ == "__main__":
    main(*sys.argv[1:])
