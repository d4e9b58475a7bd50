from torch import Tensor

from semiseg.engine.ema import ema_update, frozen_copy
from semiseg.perturbations.intensity import input_noise
from semiseg.perturbations.patches import Patches
from semiseg.trainers.base import Losses, squared_error
from semiseg.trainers.cross_teaching import CrossTeaching


class S4CVnet(CrossTeaching):
    """Cross Teaching, and both learners also match a weight average of the transformer (Wang et al., 2022).

    For each, L = L_sup + 7 w(t) · Dice(f(u), the other's hard labels) + w(t) · MSE(f(u), teacher(u + noise)), with
    a linear w.
    """

    reference = "Wang et al., 2022"

    def build(self) -> None:
        super().build()
        self.teacher = frozen_copy(self.partner)
        self.also_scored = {"transformer": self.partner, "teacher": self.teacher}

    def after_update(self) -> None:
        ema_update(self.teacher, self.partner, self.decay(), buffers=False)

    def ramp(self) -> Tensor:
        return self.progress

    def cross_loss(self, logits: Tensor, others: Patches) -> Tensor:
        return 7 * super().cross_loss(logits, others)

    def losses(self, labeled: Patches, unlabeled: Tensor) -> Losses:
        losses, (own, partner) = self.exchange(labeled, unlabeled)
        teacher = self.with_prior(self.predict(self.teacher, input_noise(unlabeled)))
        weight = self.weight() * (self.progress >= 1 / 30)
        return losses | {
            "consistency": weight * squared_error(own, teacher),
            "partner's consistency": weight * squared_error(partner, teacher),
        }
