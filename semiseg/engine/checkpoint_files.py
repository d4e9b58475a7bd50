"""A run's checkpoint files."""

import logging
import zipfile
from pathlib import Path

from torch import Tensor
from torch.nn import Parameter

from semiseg.errors import SemisegError
from semiseg.inference.model_files import load_tensors, save_tensors
from semiseg.records.checkpoint import Checkpoint
from semiseg.records.storage import from_builtins, stamped

log = logging.getLogger(__name__)
_KEPT = 2


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    path = folder / f"checkpoint_{checkpoint.step:09}.pth"
    save_tensors(path, stamped(checkpoint, kept=(Tensor, Parameter)))
    for older in [other for other in _checkpoints(folder) if other <= path][_KEPT:]:
        older.unlink()


def newest_checkpoint(folder: Path) -> Checkpoint | None:
    for path in _checkpoints(folder):
        try:
            with zipfile.ZipFile(path) as archive:  # torch does not verify the checksums
                state = None if archive.testzip() else load_tensors(path)
        except (zipfile.BadZipFile, SemisegError):
            state = None
        if state is not None:
            return from_builtins(state, Checkpoint, path)
        log.warning(f"{path} is damaged, so the run continues from before it.")
    return None


def _checkpoints(folder: Path) -> list[Path]:
    return sorted(folder.glob("checkpoint_*.pth"), reverse=True)
