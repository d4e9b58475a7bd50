import torch
from torch import Tensor

from semiseg.perturbations.patches import Patches
from semiseg.records.settings import Settings
from semiseg.trainers.base import Losses, RampedTrainer, squared_error
from semiseg.trainers.mean_teacher import MeanTeacher
from semiseg.trainers.options import Option


class ICT(MeanTeacher):
    """Interpolation consistency: a blend of two images should give the same blend of the teacher's probabilities.

    L = L_sup + w(t) · MSE(student(λa + (1 - λ)b), λ teacher(a) + (1 - λ) teacher(b)), from Verma et al., 2019.
    """

    reference = "Verma et al., 2019, as in SSL4MIS"
    options = RampedTrainer.options | {"alpha": Option(0.2, "blends are drawn from Beta(alpha, alpha)", 0.01, 100)}

    @classmethod
    def unlabeled_multiple(cls, settings: Settings) -> int:
        return 2

    def losses(self, labeled: Patches, unlabeled: Tensor) -> Losses:
        first, second = unlabeled.chunk(2)
        share = self.draw_shares(first)
        losses, student = self.student_pass(labeled, first.lerp(second, share))
        on_first, on_second = self.watched(self.with_prior(self.predict(self.teacher, unlabeled))).chunk(2)
        return losses | {"consistency": self.weight() * squared_error(student, on_first.lerp(on_second, share))}

    def draw_shares(self, like: Tensor) -> Tensor:
        alpha = like.new_full((2, len(like), *[1] * (like.ndim - 1)), self.settings["alpha"])
        gammas = torch._standard_gamma(alpha)  # torch.distributions would check its arguments on the host
        return gammas[0] / gammas.sum(0)
