"""Following a run's health: Dice on fixed patches, and classes that collapse or are never learned."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from semiseg.engine import distributed
from semiseg.engine.collapse import observed, snapshot, unobserved
from semiseg.networks.label_space import LabelSpace
from semiseg.perturbations.patches import Patches, space
from semiseg.records.history import Epoch, PerClass
from semiseg.records.plans import ModelInfo
from semiseg.sampling.batches import Batches

log = logging.getLogger(__name__)
_LEARNED_AT_ALL = 0.3  # Dice on training patches


@dataclass(frozen=True)
class Export:
    weights: dict[str, Tensor]
    collapsed: bool
    warnings: list[str]


class Monitor:
    def __init__(self, batches: Batches, info: ModelInfo, logits: Callable[[nn.Module, Tensor], Tensor]) -> None:
        self.batches, self.logits = batches, logits
        self.label_space, self.names = LabelSpace.of(info), info.target_names
        self.history: list[Epoch] = []
        self.collapse = unobserved(len(self.names))

    def observe(
        self, step: int, means: dict[str, list[float]], network: nn.Module, others: dict[str, nn.Module]
    ) -> None:
        """Add an epoch to the history. `means` are what its steps logged, and `others` more networks to validate."""
        share, sure, validation = means.get("pseudo_share"), means.get("pseudo_sure"), self.batches.fixed_validation
        epoch = Epoch(
            step,
            self.dice(network, self.batches.fixed_training),
            self.dice(network, validation) if validation else None,
            share,
            [kept / max(found, 1e-12) for kept, found in zip(sure, share)] if sure and share else None,
            {name: values for name, values in means.items() if name not in ("pseudo_share", "pseudo_sure")},
            {name: self.dice(other, validation) for name, other in others.items()} if validation else {},
        )
        self.history.append(epoch)
        already_lost, self.collapse = self.collapse.lost, observed(self.collapse, epoch, network)
        if self.collapse.lost and not already_lost and not distributed.rank():
            log.warning(f"Step {step}: {self._lost_classes()} has vanished from the predictions.")

    @torch.no_grad()
    def dice(self, network: nn.Module, patches: Patches) -> PerClass:
        images = patches.image.split(self.batches.sizes[0])
        logits = torch.cat([self.logits(network.eval(), image) for image in images])
        predicted = self.label_space.hard(self.label_space.probabilities(logits))[0] * patches.weight
        true, axes = patches.target * patches.weight, (0, *space(logits))
        dice = 2 * (predicted * patches.target).sum(axes) / (predicted + true).sum(axes)
        pairs = torch.stack([dice, true.sum(axes)], 1)[self.label_space.foreground].tolist()
        return [value if amount > 0 else None for value, amount in pairs]

    def export(self, network: nn.Module) -> Export:
        """The network's weights, or the last healthy ones if a class is lost."""
        state = self.collapse
        healthy = state.healthy_weights if state.lost else None
        warnings = [
            f"Training collapsed: {self._lost_classes()} vanished. The model has the weights of step "
            f"{state.healthy_step}, from before that. Try another trainer, or label more scans."
        ] * bool(healthy)
        if unlearned := [name for name, dice in zip(self.names, state.best_dice[0]) if dice < _LEARNED_AT_ALL]:
            warnings.append(f"The model has not learned {' and '.join(unlearned)}. Train longer, or check the labels.")
        return Export(healthy or snapshot(network), bool(healthy), warnings)

    def _lost_classes(self) -> str:
        return " and ".join(self.names[index] for index in self.collapse.lost)
