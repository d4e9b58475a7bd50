import torch
from torch import Tensor

from semiseg.errors import SemisegError
from semiseg.perturbations.features import channel_dropout
from semiseg.perturbations.patches import Patches
from semiseg.trainers.base import Losses
from semiseg.trainers.fixmatch import FixMatch
from semiseg.trainers.options import Option


class UniMatch(FixMatch):
    """The weak view's labels teach three streams: perturbed features, and two strong views (Yang et al., 2023).

    L = (L_sup + 0.5 L_features + 0.25 L_strong1 + 0.25 L_strong2) / 2. Each is a Dice loss against the weak view's
    confident hard labels.
    """

    reference = "Yang et al., 2023"
    options = FixMatch.options | {"no_dropout_stage": Option(0, "leave this skip without dropout (BWoD)", 0, 8)}

    def losses(self, labeled: Patches, unlabeled: Tensor) -> Losses:
        weak, donors = unlabeled.chunk(2)
        donor, count = self.label_donors(donors), len(labeled.image)
        with self.autocast():
            skips = self.student.skips(torch.cat([labeled.image, weak]))
        perturbed = self.perturb([skip[count:] for skip in skips], weak)
        logits = self.logits(self.student.decode, [torch.cat(pair) for pair in zip(skips, perturbed)])
        on_labeled, on_weak, on_features = logits.split([count, len(weak), len(weak)])
        pseudo = self.label(weak, on_weak)
        first, second = self.strong_view(pseudo, donor), self.strong_view(pseudo, donor)
        on_first, on_second = self.together(self.student, first.image, second.image)
        return {
            "labelled loss": self.objective(on_labeled, labeled) / 2,
            "feature loss": 0.5 * self.objective.dice(on_features, pseudo) / 2,
            "first strong loss": 0.25 * self.objective.dice(on_first, first) / 2,
            "second strong loss": 0.25 * self.objective.dice(on_second, second) / 2,
        }

    def build(self) -> None:
        super().build()
        self.require_stage("no_dropout_stage")

    def require_stage(self, option: str) -> None:
        if self.settings[option] > (stages := self.student.stage_count):
            raise SemisegError(f"{option}={self.settings[option]} is not valid: this network has {stages} stages.")

    def perturb(self, skips: list[Tensor], image: Tensor) -> list[Tensor]:
        return self.dropped(skips, self.settings["no_dropout_stage"])

    def dropped(self, skips: list[Tensor], *spared: int) -> list[Tensor]:
        return [skip if stage in spared else channel_dropout(skip) for stage, skip in enumerate(skips, 1)]
