"""The hooks of nnU-Net's `run_training`, filled in for data on the device and one captured graph per step."""

import functools
import itertools
import math
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from torch import Tensor, nn

from semiseg.devices import compute_dtype
from semiseg.engine import distributed, signals
from semiseg.engine.checkpoint_files import newest_checkpoint, write_checkpoint
from semiseg.engine.display import Display
from semiseg.engine.monitor import Export, Monitor
from semiseg.engine.running_means import RunningMeans
from semiseg.engine.schedule import EPOCHS, plan_schedule, stage_at, with_steps_left
from semiseg.engine.state import tensors_of, torch_optimisers
from semiseg.engine.stepper import Stepper
from semiseg.errors import Interrupted, SemisegError
from semiseg.inference.sliding_window import SlidingWindow
from semiseg.networks.interface import Network
from semiseg.networks.label_space import LabelSpace
from semiseg.perturbations.patches import Patches
from semiseg.planners.nnunet_layout import nnunet_layout
from semiseg.progress import is_cancelled
from semiseg.records.checkpoint import Checkpoint, Stage
from semiseg.records.history import Epoch
from semiseg.records.plans import Plans
from semiseg.records.settings import Settings
from semiseg.sampling.batches import Batches
from semiseg.sampling.loading import TrainingData
from semiseg.sampling.mining import Mining
from semiseg.sampling.prior import ForegroundPrior

_SURVEYS_FROM = 0.1  # of the run; earlier predictions point nowhere


@dataclass(frozen=True)
class Outcome:
    export: Export
    history: list[Epoch]
    seconds: float
    step_seconds: float
    warnings: list[str]


class Loop(nnUNetTrainer):
    """Decides when to step, validate, survey and save. A subclass says what the networks and a step are."""

    network: Network  # the one to export
    also_scored: dict[str, nn.Module] = {}  # on the validation patches, at the end
    unlabeled_draws = 1  # unlabelled batches per step

    def __init__(self, plans: dict, configuration: str, fold: int, dataset_json: dict, device: torch.device) -> None:
        """nnU-Net allows no other parameters, so `create` is the real constructor."""
        with nnunet_layout({}):
            super().__init__(plans | {"continue_training": False}, configuration, fold, dataset_json, device)
        self.device = device

    @classmethod
    def create(cls, plans: Plans, data: TrainingData, device: torch.device, weights: dict | None = None) -> Any:
        """Put the data on the device and build the networks, from `weights` if there are any."""
        self = cls(plans.stock, plans.configuration, 0, plans.dataset_json(), device)
        self._attach(plans, data, weights)
        return self

    @classmethod
    def uses_unlabeled(cls, settings: Settings) -> bool:
        return bool(cls.unlabeled_draws)

    def _attach(self, plans: Plans, data: TrainingData, weights: dict[str, Tensor] | None) -> None:
        self.plans, self.settings, self.initial_weights = plans, plans.info.settings, weights
        self.frozen_weights = data.frozen_weights
        self.heads, self.dtype = LabelSpace.of(plans.info), compute_dtype(self.device)
        self.schedule = plan_schedule(self.settings)
        self.batches = Batches(data, plans, self.unlabeled_draws * self.uses_unlabeled(self.settings), self.device)
        self.prior = ForegroundPrior(self.batches.unlabeled, plans.info) if self.batches.unlabeled else None
        self.mining = Mining(self.batches.labeled, plans.patch)
        self.stepper = Stepper(self.whole_step, self.state, self.batches, plans.info)
        self.rate, self.progress, self.done = self.stepper.rate, self.stepper.progress, self.stepper.done
        self.logged, self.monitor = RunningMeans(), Monitor(self.batches, plans.info, self.logits)
        self.seconds, self.step_seconds, self.stop = 0.0, 0.0, threading.Event()
        self.initialize()

    @property
    def step(self) -> int:
        return self.stepper.step

    def build(self) -> None:
        raise NotImplementedError

    def update(self, labeled: Patches, unlabeled: Tensor | None) -> None:
        """One step. `unlabeled` is None in a labelled-only stage."""
        raise NotImplementedError

    def on_stage_start(self, stage: Stage) -> None:
        """Called between two stages."""

    def logits(self, network: nn.Module, image: Tensor) -> Tensor:
        raise NotImplementedError

    def state(self) -> dict[str, Tensor]:
        return tensors_of(self)

    def whole_step(self, stage: Stage) -> None:
        """Everything that is captured: sampling, augmentation, the networks and the optimiser."""
        self.update(self.batches.cut_labeled(), self.batches.cut_unlabeled() if stage.uses_unlabeled else None)

    def fit(self, folder: Path, budget: float | None = None, title: str = "Training") -> Outcome:
        """Train, from the newest whole checkpoint in `folder`. A `budget` of seconds adjusts the steps as they go."""
        self.folder, self.budget = folder, budget
        if checkpoint := distributed.in_first_process(lambda: newest_checkpoint(folder)):
            self.load_checkpoint(checkpoint)
        self.display = Display(title, self.schedule.steps, self.step, self.plans.info.target_names, folder)
        try:
            with signals.stop_requests() as self.stop:
                self.run_training()
        finally:
            self.display.close()
        export = self.monitor.export(self.network)
        export = replace(export, weights=export.weights | self.frozen_weights)
        return Outcome(export, self.monitor.history, self.seconds, self.step_seconds, self.stepper.warnings)

    # nnU-Net's hooks

    def initialize(self) -> None:
        torch.manual_seed(self.plans.info.seed)
        self.build()
        self.was_initialized = True

    def on_train_start(self) -> None:
        self.dataloader_train = self.dataloader_val = itertools.repeat(None)  # the data is on the device already
        self.num_epochs, self.num_val_iterations_per_epoch = len(self.schedule.epoch_ends), 0
        self._clock = self._saved_at = time.monotonic()
        self._paced_from: tuple[int, float] | None = None

    def on_epoch_start(self) -> None:
        if self.budget and self.step >= self.schedule.stages[-1].start:
            self._keep_pace(self.budget)
        self.num_iterations_per_epoch = self.schedule.epoch_ends[self.current_epoch] - self.step

    def on_train_epoch_start(self) -> None:
        self.batches.load_shard(self.current_epoch)
        self._tick()

    def train_step(self, batch: None) -> dict:
        overdue = time.monotonic() - self._saved_at > 60 * self.settings.checkpoint_minutes
        stop = self.stop.is_set() or is_cancelled() or signals.launcher_is_gone()
        stop, overdue = distributed.anywhere(stop, overdue)
        if stop or overdue:
            self.step_seconds += self._tick()
            self.save_checkpoint()
        if stop:
            distributed.from_first(None)  # torchrun would end the first process while it still saves
            raise Interrupted(
                f"Stopped and saved at step {self.step} of {self.schedule.steps}. Continue with --resume."
            )
        if (stage := stage_at(self.schedule, self.step)).start == self.step > 0:
            self.on_stage_start(stage)
        self.stepper.take(self.schedule)
        self.display.advance()
        return {}

    def on_train_epoch_end(self, train_outputs: list[dict]) -> None:
        self._gather_logs()
        self.step_seconds += self._tick()

    def on_validation_epoch_start(self) -> None:
        self.network.eval()

    def on_validation_epoch_end(self, val_outputs: list[dict]) -> None:
        others = self.also_scored if self.step == self.schedule.steps else {}
        self.monitor.observe(self.step, self.logged.take_means(), self.network, others)

    def on_epoch_end(self) -> None:
        self.display.show(self.monitor.history[-1])
        self.current_epoch += 1
        if _SURVEYS_FROM * self.schedule.steps <= self.step < self.schedule.steps:
            self._survey()
        if self.current_epoch % (EPOCHS // 10) == 0 or self.step == self.schedule.steps:
            self.save_checkpoint()

    def on_train_end(self) -> None:
        self.stepper.release()

    def save_checkpoint(self, filename: str | None = None) -> None:
        self._gather_logs()
        self._tick()
        if not distributed.rank():
            checkpoint = Checkpoint(
                self.step,
                self.current_epoch,
                self.seconds,
                self.step_seconds,
                self.monitor.history,
                {name: tensor.detach().cpu() for name, tensor in self.state().items()},
                self.monitor.collapse,
                self.prior.state() if self.prior else None,
                self.schedule,
                {name: part.state_dict() for name, part in torch_optimisers(self).items()},
                self.mining.state(),
            )
            write_checkpoint(self.folder, checkpoint)
        self._tick()
        self._saved_at = time.monotonic()

    @torch.no_grad()
    def load_checkpoint(self, filename_or_checkpoint: Checkpoint) -> None:
        saved = filename_or_checkpoint
        for name, part in torch_optimisers(self).items():
            part.load_state_dict(saved.optimisers.get(name) or part.state_dict())
        state = self.state()
        for name, tensor in saved.tensors.items():
            if name.startswith("logged."):
                self.logged.sums[name.removeprefix("logged.")] = tensor.to(self.device)
            else:
                state[name].copy_(tensor)
        self.stepper.step, self.current_epoch = saved.step, saved.epoch
        self.schedule = saved.schedule or self.schedule
        self.seconds, self.step_seconds = saved.seconds, saved.step_seconds
        self.monitor.history, self.monitor.collapse = saved.history, saved.collapse
        if self.prior and saved.prior:
            self.prior.restore(saved.prior)
        if saved.mining:
            self.mining.restore(saved.mining)

    def _survey(self) -> None:
        settings, voxels = self.settings, self.schedule.epoch_ends[0] * math.prod(self.plans.patch)
        self.batches.load_shard(self.current_epoch)
        window = functools.cache(lambda: SlidingWindow(self.network, self.plans, self.device))  # often none is due

        def predict(image: Tensor) -> np.ndarray:
            return window().indices(image)

        if settings.mining:
            self.mining.advance(self.current_epoch, voxels * settings.labeled_batch, predict)
        if self.prior and (settings.foreground or self.prior.confines):
            self.prior.advance(
                self.current_epoch, voxels * (settings.labeled_batch + settings.unlabeled_batch), predict
            )

    def _tick(self) -> float:
        """Add the time since the last call to `seconds`, and return it."""
        before, self._clock = self._clock, time.monotonic()
        self.seconds += self._clock - before
        return self._clock - before

    def _keep_pace(self, budget: float) -> None:
        """Give the run as many more steps as fit, at the pace that its last stage has had, overheads included."""
        self._tick()
        step, seconds = self._paced_from = self._paced_from or (self.step, self.seconds)
        if self.step > step:
            left = distributed.from_first(int((budget - self.seconds) * (self.step - step) / (self.seconds - seconds)))
            self.schedule = with_steps_left(self.schedule, self.current_epoch, left)
            self.display.total = self.schedule.steps

    def _gather_logs(self) -> None:
        """Average the logs over the processes, after making sure that training has not diverged."""
        terms = self.logged.non_finite()
        weights = torch.stack([parameter.isfinite().all() for parameter in self.network.parameters()]).all()
        if distributed.anywhere(bool(terms) or not weights)[0]:
            cause = f"The weights diverged at learning_rate={self.settings.learning_rate:g}; lower it with --set."
            if not self.batches.is_finite():
                cause = (
                    "A scan has intensities too large to train on; give its channel a normalisation in dataset.json."
                )
            raise SemisegError(f"The {' and '.join(terms) or 'update'} became non-finite by step {self.step}. {cause}")
        distributed.average_(list(self.logged.sums.values()))
