import torch
from torch import Tensor

from semiseg.perturbations.mixes import cutmix_mask
from semiseg.perturbations.patches import Patches, chance
from semiseg.trainers.base import Losses, Trainer
from semiseg.trainers.options import COMMON, PAPER, Option


class FixMatch(Trainer):
    """One network labels the weak view and learns a strong one: UniMatch with a single stream (Sohn et al., 2020).

    L = (L_sup + Dice(f(strong(u)), q)) / 2, over the voxels where the weak view's hard labels q reach the threshold.
    """

    reference = "Sohn et al., 2020"
    options = COMMON | {
        "threshold": Option(0.95, "confidence below which a pseudo-label is left out", 0, 1),
        "cutmix": Option(0.5, "chance that a strong view gets a box from another image", 0, 1),
    }
    fast = {"pretraining": 0.15}
    paper = PAPER | {"steps": 29400}
    unlabeled_draws = 2  # the second batch gives CutMix its boxes

    def losses(self, labeled: Patches, unlabeled: Tensor) -> Losses:
        weak, donors = unlabeled.chunk(2)
        donor = self.label_donors(donors)
        on_labeled, on_weak = self.together(self.student, labeled.image, weak)
        strong = self.strong_view(self.label(weak, on_weak), donor)
        return {
            "labelled loss": self.objective(on_labeled, labeled) / 2,
            "strong loss": self.objective.dice(self.logits(self.student, strong.image), strong) / 2,
        }

    def label(self, image: Tensor, logits: Tensor, draw: int = 0) -> Patches:
        return self.pseudo_label(image, self.heads.probabilities(logits), self.settings["threshold"], draw)

    @torch.no_grad()
    def label_donors(self, image: Tensor) -> Patches:
        logits = self.logits(self.student.eval(), image)
        self.student.train()
        return self.label(image, logits, draw=1)

    def strong_view(self, own: Patches, donor: Patches) -> Patches:
        own, donor = (patches._replace(image=self.strong(patches.image)) for patches in (own, donor))
        return own.paste(donor, cutmix_mask(own.image) * chance(own.image, self.settings["cutmix"]))
