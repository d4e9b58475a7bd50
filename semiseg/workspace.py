"""The folder where datasets and runs are stored."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from semiseg.errors import SemisegError
from semiseg.files import plain_name
from semiseg.records.storage import read_record
from semiseg.records.training import RunRecord

PathLike = str | os.PathLike[str]
RUN_FILE = "run.json"
UNFINISHED = ".unfinished"


class Workspace:
    def __init__(self, root: PathLike | None = None) -> None:
        self.root = Path(root or os.environ.get("SEMISEG_WORKSPACE") or "semiseg-workspace")

    def dataset_folder(self, name: str) -> Path:
        """Names match in any letter case, as they must on Windows and macOS."""
        folder = self.root / "datasets" / plain_name(name, "dataset")
        return next((other for other in folder.parent.glob("*") if other.name.casefold() == name.casefold()), folder)

    def run_folder(self, name: str) -> Path:
        return self.root / "runs" / plain_name(name, "run")

    def finished_runs(self) -> dict[Path, RunRecord]:
        """Each run's record, oldest first."""
        runs = {path.parent: read_run(path.parent) for path in self.root.glob(f"runs/*/{RUN_FILE}")}
        return dict(sorted(runs.items(), key=lambda item: item[1].finished))

    def unfinished_runs(self) -> list[str]:
        return sorted(path.name.removesuffix(UNFINISHED) for path in self.root.glob(f"runs/*{UNFINISHED}"))

    def find_run(self, run: PathLike) -> Path:
        """A run's name, or the path of a model folder."""
        for folder in (Path(run), self.root / "runs" / run):
            if (folder / RUN_FILE).is_file():
                return folder
        if str(run) in self.unfinished_runs():
            raise SemisegError(f"The run {run} has not finished. Repeat its train command with --resume.")
        raise SemisegError(
            f"{run} is no run in {self.root} and no semiseg model folder. `semiseg runs` lists the runs."
        )

    def newest_run(self) -> Path:
        runs = self.finished_runs()
        if not runs:
            raise SemisegError(f"There is no trained model in {self.root} yet. Run `semiseg train`, or pass -m.")
        newest = {run.dataset: folder for folder, run in runs.items()}
        if len(newest) > 1:
            choices = ", ".join(f"{folder.name} ({dataset})" for dataset, folder in newest.items())
            raise SemisegError(f"{self.root} has runs of several datasets. Choose one with -m: {choices}.")
        return list(runs)[-1]


@dataclass(frozen=True)
class Move:
    """A folder that was moved or copied. What lay beside it is looked for beside it again, and then where it was."""

    before: Path
    now: Path

    def __call__(self, path: PathLike) -> Path:
        if self.before == self.now or Path(path).anchor != self.before.anchor:
            return Path(path)
        beside = Path(os.path.normpath(self.now / os.path.relpath(path, self.before)))
        return beside if beside.exists() else Path(path)


def read_run(folder: Path) -> RunRecord:
    return read_record(folder / RUN_FILE, RunRecord)


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Keep other processes out of a folder. The system frees the lock of a process that dies."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder.with_name(f".{folder.name}.lock")).acquire(timeout=-1 if wait else 0)
    except Timeout as error:
        raise SemisegError(f"Another job is working on {folder}. Wait for it to end.") from error
    with lock:
        yield
