import math

import torch
from torch import Tensor

from semiseg.perturbations.patches import Patches
from semiseg.trainers.base import Losses
from semiseg.trainers.mean_teacher import MeanTeacher
from semiseg.trainers.options import Option


class UAMT(MeanTeacher):
    """Mean Teacher on the voxels where several noisy teacher passes agree (Yu et al., 2019).

    L = L_sup + w(t) · Σ m (student(u) - teacher(u + noise))² / (2 Σ m), where m marks voxels of low entropy.
    """

    reference = "Yu et al., 2019, as in SSL4MIS"
    options = MeanTeacher.options | {
        "passes": Option(8, "teacher passes for the uncertainty", 1, 64),
        "two_classes": Option(True, "keep the two-class original's constants; false uses the class count"),
    }

    def build(self) -> None:
        super().build()
        self.student.add_dropout()
        self.teacher.add_dropout()

    def losses(self, labeled: Patches, unlabeled: Tensor) -> Losses:
        losses, student = self.student_pass(labeled, unlabeled)
        teacher = self.noisy_teacher(unlabeled)
        passes = torch.stack([self.noisy_teacher(unlabeled) for _ in range(self.settings["passes"])])
        kept = self.certain(passes.mean(0))
        self.watched(teacher, kept)
        error = ((student - teacher).square() * kept).sum() / (self.classes() * kept.sum()).clamp_min(1)
        return losses | {"consistency": self.weight() * error}

    def classes(self) -> int:
        return 2 if self.settings["two_classes"] or self.heads.regions else self.heads.count

    def certain(self, probabilities: Tensor) -> Tensor:
        entropy = torch.special.entr(self.heads.distribution(probabilities)).sum(1, keepdim=True)
        if self.heads.regions:
            entropy = entropy - math.log(self.heads.count)  # leaves the regions' mean entropy
        return (entropy < (0.75 + 0.25 * self.ramp()) * math.log(self.classes())).float()
