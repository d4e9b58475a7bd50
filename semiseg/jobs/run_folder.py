"""Claiming and finishing a run's folder, so that no kill, rerun or second job loses a model.

All work happens in NAME.unfinished. The finished folder is complete before it is renamed to NAME.
"""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from semiseg.errors import SemisegError
from semiseg.files import REPLACED, swap_folder
from semiseg.inference.model_files import save_model
from semiseg.records.plans import Plans
from semiseg.records.storage import read_record, write_record
from semiseg.records.training import Identity, RunRecord, Started
from semiseg.workspace import RUN_FILE, UNFINISHED, read_run

_STARTED = "started.json"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def work(self) -> Path:
        return self.path.with_name(self.path.name + UNFINISHED)

    def started(self) -> Started | None:
        return read_record(self.work / _STARTED, Started) if (self.work / _STARTED).exists() else None

    def finished(self) -> RunRecord | None:
        return read_run(self.path) if (self.path / RUN_FILE).exists() else None

    def has_checkpoint(self) -> bool:
        return any(self.work.glob("checkpoint_*"))

    def claim(
        self, changes: Callable[[Identity], list[str]], resume: bool, overwrite: bool
    ) -> RunRecord | Started | None:
        """The run to keep or to continue, or None to start one. `changes` says how a stored run differs from ours."""
        if (self.work / REPLACED).exists() and not self.path.exists():  # killed inside `swap_folder`
            (self.work / REPLACED).rename(self.path)
        started, exists = self.started(), self.path.exists()
        has_progress = started is not None and self.has_checkpoint()
        if exists and not (self.path / RUN_FILE).exists():
            raise SemisegError(f"{self.path} exists and is not a run. Move it away, or choose another --name.")
        if not (resume or overwrite) and (has_progress or exists):
            remedy = "--resume to continue it, " * has_progress
            raise SemisegError(
                f"The run {self.path} exists. Pass {remedy}--overwrite to replace it, or another --name."
            )
        # Without progress, a start counts only if it was to overwrite a finished run, which must not pass for it.
        continues = started is not None and (has_progress or (exists and not changes(started.identity)))
        stored = (started if continues else self.finished()) if resume else None
        if stored and (found := changes(stored.identity)):
            raise SemisegError(
                f"{self.path} cannot be resumed: {'; '.join(found)}. Pass --overwrite, or another --name."
            )
        if not isinstance(stored, Started):
            shutil.rmtree(self.work, ignore_errors=True)
        return stored

    def start(self, started: Started) -> None:
        write_record(self.work / _STARTED, started)

    def finish(self, plans: Plans, weights: dict[str, Tensor], record: RunRecord) -> None:
        staged = self.work / "model"
        save_model(staged, plans, weights)
        write_record(staged / RUN_FILE, record)
        if (self.work / "tensorboard").exists():
            shutil.copytree(self.work / "tensorboard", staged / "tensorboard", dirs_exist_ok=True)
        swap_folder(staged, self.path)
        (self.work / _STARTED).unlink()
        shutil.rmtree(self.work)
