"""Showing a run's progress, with its Dice so far, and feeding TensorBoard if it is installed."""

import importlib.util
from pathlib import Path

from semiseg.engine import distributed
from semiseg.evaluation.scores import mean
from semiseg.progress import Progress
from semiseg.records.history import Epoch


class Display(Progress):
    def __init__(self, title: str, steps: int, done: int, names: list[str], folder: Path) -> None:
        super().__init__(title, steps, done)
        self.names, self.board = names, None
        if not distributed.rank() and importlib.util.find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(str(folder / "tensorboard"), purge_step=done + 1)

    def show(self, epoch: Epoch) -> None:
        kept = " ".join(f"{name} {share:.0%}" for name, share in zip(self.names, epoch.pseudo_kept or ()))
        parts = [f"validation Dice {100 * mean(epoch.validation_dice):.1f}"] if epoch.validation_dice else []
        self.detail = ", ".join(parts + [f"pseudo-labels kept: {kept}"] * bool(kept))
        curves = {"training Dice": epoch.training_dice, "validation Dice": epoch.validation_dice, **epoch.means}
        for name, values in (curves | {"share": epoch.pseudo_share, "kept": epoch.pseudo_kept}).items():
            for title, value in zip(self.names if len(values or ()) > 1 else ["value"], values or ()):
                if self.board and value is not None:
                    self.board.add_scalar(f"{name}/{title}", value, epoch.step)

    def close(self) -> None:
        super().close()
        if self.board:
            self.board.close()
