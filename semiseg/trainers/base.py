"""What a method builds on. A method says what its networks are and what one step computes, and nothing else."""

from typing import Any

import torch
from torch import Tensor, nn

from semiseg.devices import channels_last
from semiseg.engine.ema import ema_update, frozen_copy
from semiseg.engine.loop import Loop
from semiseg.engine.objective import Objective
from semiseg.engine.optimiser import Optimiser
from semiseg.networks.backbone import without_backbone
from semiseg.networks.build import build_network
from semiseg.networks.interface import Network
from semiseg.perturbations.intensity import fast_intensity, paper_intensity
from semiseg.perturbations.patches import Patches, space
from semiseg.records.settings import ABOUT_UNLABELED, Settings
from semiseg.trainers.options import COMMON, PAPER, Option

Losses = dict[str, Tensor]


class Trainer(Loop):
    """Override `losses`, and `build` if there is more than one network.

    A step is captured as a graph, so it must keep its shapes fixed and never read a tensor's value in Python.
    """

    reference = ""  # the paper
    caveat = ""  # shown after the name wherever results are
    options: dict[str, Option] = COMMON
    fast: dict[str, Any] = {}  # settings that differ from the options' defaults, by recipe
    paper: dict[str, Any] = PAPER
    guided: dict[str, Any] = {}  # and with pretrained features
    self_training: dict[str, dict[str, Any]] = {}  # levels that the planner chooses from, the hardest first

    @classmethod
    def title(cls, settings: Settings) -> str:
        return f"{cls.__name__} ({cls.caveat})" if cls.caveat else cls.__name__

    @classmethod
    def unlabeled_multiple(cls, settings: Settings) -> int:
        """The unlabelled batch must be a multiple of this."""
        return 1

    @classmethod
    def validate(cls, settings: Settings) -> None:
        """Refuse settings that contradict each other."""

    @classmethod
    def without_effect(cls, settings: Settings) -> dict[str, str]:
        """The settings that change nothing beside the others, each with why. Giving one is an error."""
        if not cls.unlabeled_draws:
            return dict.fromkeys(ABOUT_UNLABELED, f"{cls.__name__} uses no unlabelled scans")
        return {} if settings.confine else {"look_alikes": "confine is false"}

    def build(self) -> None:
        """Create the networks and optimisers, and `export` one network."""
        self.student = self.new_network()
        self.optimizer = self.new_optimiser(self.student)
        self.export(self.student)

    def losses(self, labeled: Patches, unlabeled: Tensor) -> Losses:
        """The terms of one step's loss, each with its weight applied."""
        raise NotImplementedError

    def labeled_losses(self, labeled: Patches) -> Losses:
        """The same for a step without unlabelled images."""
        return {"labelled loss": self.objective(self.logits(self.student, labeled.image), labeled)}

    def after_update(self) -> None:
        """Called after the optimiser's step; the place to move a teacher."""

    def update(self, labeled: Patches, unlabeled: Tensor | None) -> None:
        labeled = labeled._replace(image=self.augmented(labeled.image))
        losses = self.labeled_losses(labeled) if unlabeled is None else self.losses(labeled, unlabeled)
        for name, loss in losses.items():
            self.logged.add(name, loss)
        self.optimizer.step(torch.stack(list(losses.values())).sum())
        self.after_update()
        ema_update(self.network, self._exported[0], self.recent(self.settings.average))

    # Networks

    def new_network(self, fresh: bool = False) -> Network:
        """The run's network: from `--init-from` if that was given, unless `fresh`."""
        network: Any = build_network(self.plans)
        for head in network.heads() if self.settings.head_init == "background" else ():
            # Starting from "probably background" saves the hundreds of steps that unlearning random logits takes.
            head.weight.data *= 0.1
            head.bias.data[self.heads.foreground] = -2
        if self.initial_weights and not fresh:
            network.load_state_dict(without_backbone(self.initial_weights))
        return network.to(self.device, memory_format=channels_last(len(self.plans.patch)))

    def new_optimiser(self, *networks: nn.Module) -> Optimiser:
        """The run's optimiser for these networks. It follows the learning rate's schedule."""
        return Optimiser(networks, self.settings.optimizer, self.rate, self.dtype)

    def export(self, network: Network) -> None:
        """Make this network's weight average, `self.network`, the model that the run delivers."""
        self._exported = [network]  # in a list, so that it is not checkpointed twice
        self.network = frozen_copy(network).eval()

    def recent(self, decay: float) -> Tensor:
        """A decay that spans at most the last tenth of the steps so far, or a short run would average its infancy."""
        return (self.done / (self.done + 10)).clamp(max=decay)

    def decay(self) -> Tensor:
        """SSL4MIS's decay for a teacher."""
        return (1 - 1 / (self.done + 1)).clamp(max=0.99)

    def autocast(self) -> torch.autocast:
        kind, is_reduced = "cuda" if self.device.type == "cuda" else "cpu", self.dtype != torch.float32
        return torch.autocast(kind, self.dtype if is_reduced else None, is_reduced, cache_enabled=False)

    def logits(self, network: Any, inputs: Any) -> Tensor:
        """Run a network in the device's fast precision, and return fp32."""
        with self.autocast():
            return as_float(network(inputs))

    def predict(self, network: Any, inputs: Any) -> Tensor:
        """The same, as probabilities."""
        return self.heads.probabilities(self.logits(network, inputs))

    def together(self, network: nn.Module, *images: Tensor) -> tuple[Tensor, ...]:
        """Logits of several batches from one pass, so that batch norm cannot tell them apart."""
        return self.logits(network, torch.cat(images)).split([len(image) for image in images])

    # Targets and views

    @property
    def objective(self) -> Objective:
        return Objective(self.heads, squared_dice=self.settings.dice == "squared")

    def with_prior(self, probabilities: Tensor, draw: int = 0) -> Tensor:
        """Probabilities for the step's unlabelled batch number `draw`, made background outside the prior's boxes."""
        allowed = self.batches.allowed.chunk(self.unlabeled_draws)[draw]
        background = self.batches.membership[0, :-1].view(-1, *[1] * (probabilities.ndim - 2))
        return background.lerp(probabilities, allowed)

    def pseudo_label(self, image: Tensor, probabilities: Tensor, threshold: float = 0.0, draw: int = 0) -> Patches:
        """Hard labels under the prior, weighted 0 below the confidence threshold. They are `watched`."""
        target, confidence = self.heads.hard(self.with_prior(probabilities.detach(), draw))
        return self._counted(Patches(image, target, (confidence >= threshold).to(target.dtype)))

    def watched(self, probabilities: Tensor, kept: Tensor | None = None) -> Tensor:
        """Return soft targets as they are, after logging each class's share, by which a collapse is noticed."""
        target, confidence = self.heads.hard(probabilities.detach())
        self._counted(Patches(target, target, torch.ones_like(confidence) if kept is None else kept))
        return probabilities

    def _counted(self, pseudo: Patches) -> Patches:
        axes = (0, *space(pseudo.target))
        self.logged.add("pseudo_share", pseudo.target.mean(axes)[self.heads.foreground])
        self.logged.add("pseudo_sure", (pseudo.target * pseudo.weight).mean(axes)[self.heads.foreground])
        return pseudo

    def augmented(self, image: Tensor) -> Tensor:
        """The default recipe changes the intensities of whatever a learner sees; the papers' does not."""
        return self.strong(image) if self.settings.augmentation == "fast" else image

    def strong(self, image: Tensor) -> Tensor:
        """A strong view, for methods whose own mechanism is one."""
        change = fast_intensity if self.settings.augmentation == "fast" else paper_intensity
        changed, own = image.clone(), slice(len(self.plans.channels))  # pretrained features stay as they are
        changed[:, own] = change(image[:, own].contiguous())
        return changed


class RampedTrainer(Trainer):
    """A method from SSL4MIS, whose unlabelled term rises over the run: w(t) = consistency · exp(-5 (1 - t)²)."""

    options = COMMON | {"consistency": Option(0.1, "final weight of the unlabelled term")}

    def weight(self) -> Tensor:
        return self.settings["consistency"] * self.ramp()

    def ramp(self) -> Tensor:
        return (-5 * (1 - self.progress).square()).exp()


def as_float(logits: Tensor) -> Tensor:
    """Channels first as well: a softmax over a few channels-last values is slow on a CPU."""
    return logits.to(torch.promote_types(logits.dtype, torch.float32), memory_format=torch.contiguous_format)


def squared_error(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).square().mean()
