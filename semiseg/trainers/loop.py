"""The hooks of nnU-Net's `run_training`, filled in for data on the device and one captured graph per step."""

import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from torch import Tensor, nn

from semiseg.engine import checkpoints, distributed
from semiseg.engine.batches import Batches, TrainingData
from semiseg.engine.optimiser import Optimiser
from semiseg.engine.progress import Progress
from semiseg.engine.replay import replayable, undone
from semiseg.engine.survey import Survey
from semiseg.engine.tally import Tally
from semiseg.engine.watchdog import Watchdog, snapshot
from semiseg.errors import Interrupted, SemisegError
from semiseg.inference.model_files import heads_of, labels_of
from semiseg.inference.windows import Windows
from semiseg.perturbations.patches import Patches, space
from semiseg.planners.nnunet_layout import nnunet_layout

log = logging.getLogger(__name__)
_EPOCHS = 40
_SHORTEST_EPOCH = 20
_SURVEY_FROM = 0.1  # of the run; earlier predictions point nowhere


@dataclass
class Outcome:
    weights: dict[str, Tensor]
    history: list[dict[str, Any]]
    seconds: float
    warnings: list[str]


class Loop(nnUNetTrainer):
    """Runs whatever a subclass's `build` creates and its `update` computes."""

    network: nn.Module  # the one to export
    also_scored: dict[str, nn.Module] = {}  # on the validation patches, at the end
    unlabeled_draws = 1  # unlabelled batches per step

    def __init__(self, plans: dict, configuration: str, fold: int, dataset_json: dict, device: torch.device) -> None:
        with nnunet_layout({}):
            super().__init__(plans | {"continue_training": False}, configuration, fold, dataset_json, device)
        self.device, self.plans, self.plan = device, plans, plans["configurations"][configuration]
        self.settings: dict[str, Any] = plans["semiseg"]["settings"]
        self.seed: int = plans["semiseg"]["seed"]
        self.heads = heads_of(plans)
        self.names = list(plans["semiseg"]["regions"]) or [label.title for label in labels_of(plans)]
        self.steps: int = self.settings["steps"]
        self.pretraining_steps = min(round(self.settings["pretraining"] * self.steps), self.steps - 1)
        self.epoch_steps = max(_SHORTEST_EPOCH, math.ceil(self.steps / _EPOCHS))
        self.num_epochs, self.num_val_iterations_per_epoch = math.ceil(self.steps / self.epoch_steps), 1
        self.inference_allowed_mirroring_axes = tuple(plans["semiseg"]["mirror_axes"])
        self.step, self.seconds = 0, 0.0
        self.history: list[dict[str, Any]] = []
        self.tally, self.watchdog = Tally(), Watchdog(len(self.names))
        # The host fills these before each step; a graph would freeze a Python number.
        self.rate, self.progress, self.done = (torch.zeros((), device=device) for _ in range(3))
        self.stop = threading.Event()
        self._replays: dict[bool, Callable[[], None]] = {}

    def build(self) -> None:
        raise NotImplementedError

    def update(self, labeled: Patches, unlabeled: Tensor | None) -> None:
        """One step. `unlabeled` is None during pre-training."""
        raise NotImplementedError

    def on_pretraining_end(self) -> None:
        pass

    def logits(self, network: nn.Module, image: Tensor) -> Tensor:
        raise NotImplementedError

    def state(self) -> dict[str, Tensor]:
        """Every tensor of every network, optimiser and tensor attribute: a method needs no code to be resumed."""
        state: dict[str, Tensor] = {f"tally.{name}": total for name, total in self.tally.sums.items()}
        for name, part in vars(self).items():
            if isinstance(part, nn.Module):
                tensors = itertools.chain(part.named_parameters(), part.named_buffers())
                state |= {f"{name}.{key}": tensor for key, tensor in tensors}
            elif isinstance(part, Optimiser):
                state |= {f"{name}.{index}": tensor for index, tensor in enumerate(part.state())}
            elif isinstance(part, Tensor):
                state[name] = part
        return state

    def attach(self, data: TrainingData) -> None:
        """Put the data on the device and build the networks."""
        self.batches = Batches(data, self.plans, self.unlabeled_draws, self.device)
        self.survey = Survey(self.batches.unlabeled, self.plans) if self.batches.unlabeled else None
        self.initialize()

    def fit(self, folder: Path) -> Outcome:
        """Train, continuing from the newest whole checkpoint in `folder`."""
        self.folder = folder
        if state := distributed.from_first(checkpoints.newest_checkpoint(folder) if not distributed.rank() else None):
            self.load_checkpoint(state)
        self.display = Progress(self.step, self.steps, self.names, folder, shown=not distributed.rank())
        try:
            with checkpoints.stop_requests() as self.stop:
                self.run_training()
        finally:
            self.display.close()
        return self._outcome()

    def seconds_per_step(self) -> float:
        """Time a few steps of each phase, and undo them."""
        phases = ((0, self.pretraining_steps), (self.pretraining_steps, self.steps))
        with undone(self.state):
            total = sum((end - start) * self._time_step(start) for start, end in phases if end > start)
        self.step = 0
        return total / self.steps

    def _time_step(self, step: int) -> float:
        self.step = step
        times: list[float] = []
        while distributed.anywhere(len(times) < 3 or (sum(times[1:]) < 1 and len(times) < 30))[0]:
            started = time.monotonic()
            self._take_step(self.batches.draw(self._seed(len(times))))
            self.rate.item()  # waits for the device
            times.append(time.monotonic() - started)
        return float(np.median(times[1:]))

    def initialize(self) -> None:
        torch.manual_seed(self.seed)
        self.build()
        self.was_initialized = True

    def get_dataloaders(self) -> tuple[Iterator[Tensor], Iterator[dict[str, Patches]]]:
        anchors = (self.batches.draw(self._seed(self.step)) for _ in itertools.count())
        return anchors, itertools.repeat(self.batches.monitored)

    def on_train_start(self) -> None:
        self.dataloader_train, self.dataloader_val = self.get_dataloaders()
        self._clock = self._saved_at = time.monotonic()

    def on_epoch_start(self) -> None:
        self.num_iterations_per_epoch = min((self.current_epoch + 1) * self.epoch_steps, self.steps) - self.step

    def on_train_epoch_start(self) -> None:
        self.batches.begin_shift(self.current_epoch)

    def train_step(self, batch: Tensor) -> dict:
        overdue = time.monotonic() - self._saved_at > 60 * self.settings["checkpoint_minutes"]
        stop, overdue = distributed.anywhere(self.stop.is_set(), overdue)
        if stop or overdue:
            self.save_checkpoint()
        if stop:
            distributed.from_first(None)  # torchrun would end the first process while it still saves
            raise Interrupted(f"Stopped and saved at step {self.step} of {self.steps}. Continue with --resume.")
        if self.step == self.pretraining_steps > 0:
            self.on_pretraining_end()
        self._take_step(batch)
        self.step += 1
        self.display.bar.update()
        return {}

    def _take_step(self, anchors: Tensor) -> None:
        step, settings, pretraining = self.step, self.settings, self.step < self.pretraining_steps
        warm_up = min(1, (step + 1) / max(settings["warm_up"] * self.steps, 1))
        self.rate.fill_(settings["learning_rate"] * warm_up * (1 - step / self.steps) ** 0.9)
        self.progress.fill_(max(step - self.pretraining_steps, 0) / (self.steps - self.pretraining_steps))
        self.done.fill_(step)
        self.batches.anchors.copy_(anchors, non_blocking=True)
        if pretraining not in self._replays:
            self._replays = {pretraining: replayable(lambda: self.whole_step(pretraining), self.state, self.device)}
        # Seeding every step leaves no generator state to save, and gives each process its own stream.
        _generator(self.device).manual_seed(self._seed(step))
        self._replays[pretraining]()

    def whole_step(self, pretraining: bool) -> None:
        """Everything that is captured: sampling, augmentation, the networks and the optimiser."""
        self.update(self.batches.cut_labeled(), None if pretraining else self.batches.cut_unlabeled())

    def _seed(self, step: int) -> int:
        return int(np.random.SeedSequence([self.seed, distributed.rank(), step]).generate_state(1)[0])

    def on_train_epoch_end(self, train_outputs: list[dict]) -> None:
        self._refuse_non_finite()
        distributed.average_(list(self.tally.sums.values()))
        record: dict[str, Any] = {"step": self.step, **self.tally.take_means()}
        if "share" in record:
            record["kept"] = [kept / max(share, 1e-12) for kept, share in zip(record.pop("sure"), record["share"])]
        self.history.append(record)

    def on_validation_epoch_start(self) -> None:
        self.network.eval()

    def validation_step(self, batch: dict[str, Patches]) -> dict[str, list[float]]:
        scores = {f"{name} Dice": self._dice(self.network, patches) for name, patches in batch.items()}
        if self.step == self.steps and "validation" in batch:
            for name, network in self.also_scored.items():
                scores[f"{name}'s validation Dice"] = self._dice(network.eval(), batch["validation"])
        return scores

    def _dice(self, network: nn.Module, patches: Patches) -> list[float]:
        logits = torch.cat([self.logits(network, image) for image in patches.image.split(self.batches.sizes[0])])
        predicted = self.heads.hard(self.heads.probabilities(logits))[0] * patches.weight
        true, axes = patches.target * patches.weight, (0, *space(logits))
        dice = 2 * (predicted * patches.target).sum(axes) / (predicted + true).sum(axes)
        return torch.where(true.sum(axes) > 0, dice, torch.nan)[self.heads.foreground].tolist()

    def on_validation_epoch_end(self, val_outputs: list[dict]) -> None:
        record = self.history[-1]
        record |= val_outputs[0]
        already_lost = self.watchdog.lost
        self.watchdog.observe(record, self.network)
        if self.watchdog.lost and not already_lost and not distributed.rank():
            log.warning(f"Step {self.step}: {self._lost_classes()} has vanished from the predictions.")

    def on_epoch_end(self) -> None:
        self.display.epoch(self.history[-1])
        self.current_epoch += 1
        if self.survey and self.settings["foreground"] and _SURVEY_FROM * self.steps <= self.step < self.steps:
            self.batches.begin_shift(self.current_epoch)
            trained = self.epoch_steps * self.plan["batch_size"] * math.prod(self.plan["patch_size"])
            self.survey.advance(self.current_epoch, trained, self._windows)
        if self.current_epoch % (_EPOCHS // 10) == 0 or self.step == self.steps:
            self.save_checkpoint()

    def on_train_end(self) -> None:
        self._replays.clear()

    def _windows(self) -> Windows:
        return Windows(self.network, self.plan, self.heads, self.device)

    def save_checkpoint(self, filename: str | None = None) -> None:
        self._refuse_non_finite()
        distributed.average_(list(self.tally.sums.values()))
        self._saved_at = now = time.monotonic()
        self.seconds, self._clock = self.seconds + now - self._clock, now
        if not distributed.rank():
            state = {
                "tensors": {name: tensor.detach().cpu() for name, tensor in self.state().items()},
                "survey": self.survey and self.survey.state(),
                "watchdog": self.watchdog.state(),
            }
            counters = {name: getattr(self, name) for name in ("step", "current_epoch", "seconds", "history")}
            checkpoints.save_checkpoint(self.folder, self.step, state | {"counters": counters})

    @torch.no_grad()
    def load_checkpoint(self, filename_or_checkpoint: dict[str, Any]) -> None:
        saved, state = filename_or_checkpoint, self.state()
        for name, tensor in saved["tensors"].items():
            if name.startswith("tally."):
                self.tally.sums[name.removeprefix("tally.")] = tensor.to(self.device)
            else:
                state[name].copy_(tensor)
        self.__dict__.update(saved["counters"])
        self.watchdog.restore(saved["watchdog"])
        if self.survey:
            self.survey.restore(saved["survey"])

    def _refuse_non_finite(self) -> None:
        terms = self.tally.non_finite()
        weights = torch.stack([parameter.isfinite().all() for parameter in self.network.parameters()]).all()
        if not distributed.anywhere(bool(terms) or not weights)[0]:
            return
        cause = f"The weights diverged at learning_rate={self.settings['learning_rate']:g}; lower it with --set."
        if not self.batches.is_finite():
            cause = "A scan has intensities too large to train on; give its channel a normalisation in dataset.json."
        raise SemisegError(f"The {' and '.join(terms) or 'update'} became non-finite by step {self.step}. {cause}")

    def _lost_classes(self) -> str:
        return " and ".join(self.names[index] for index in self.watchdog.lost)

    def _outcome(self) -> Outcome:
        weights, warnings, healthy = snapshot(self.network), [], self.watchdog.healthy
        if self.watchdog.lost and healthy:
            weights = healthy["weights"]
            warnings.append(
                f"Training collapsed: {self._lost_classes()} vanished. The model has the weights of step "
                f"{healthy['step']}, from before that. Try another trainer, or label more scans."
            )
        if unlearned := [name for name, dice in zip(self.names, self.watchdog.best_dice[0]) if dice < 0.3]:
            warnings.append(f"The model has not learned {' and '.join(unlearned)}. Train longer, or check the labels.")
        return Outcome(weights, self.history, self.seconds, warnings)


def _generator(device: torch.device) -> Any:
    """Whatever has the `manual_seed` of this device alone; `torch.manual_seed` visits every kind of device."""
    return torch.default_generator if device.type == "cpu" else getattr(torch, device.type)
