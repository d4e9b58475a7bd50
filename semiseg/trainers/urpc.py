from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from semiseg.perturbations.features import element_dropout, feature_noise, peak_dropout
from semiseg.perturbations.patches import Patches
from semiseg.trainers.base import Losses, RampedTrainer, as_float

_PERTURBATIONS = (feature_noise, peak_dropout, partial(element_dropout, rate=0.5))  # of the three coarser heads


class URPC(RampedTrainer):
    """Uncertainty-rectified pyramid consistency: the heads at four scales match their mean (Luo et al., 2021).

    L = the heads' mean L_sup + w(t) · the mean over scales of [(p - m)² weighted by exp(-D)] + D, where m is the
    heads' mean and D = KL(m ‖ p).
    """

    reference = "Luo et al., 2021, as in SSL4MIS"

    def losses(self, labeled: Patches, unlabeled: Tensor) -> Losses:
        count, image = len(labeled.image), torch.cat([labeled.image, self.augmented(unlabeled)])
        with self.autocast():
            outputs = self.student.pyramid(image, _PERTURBATIONS)[: 1 + len(_PERTURBATIONS)]
        outputs = [functional.interpolate(as_float(logits), image.shape[2:]) for logits in outputs]
        scales = [self.heads.probabilities(logits[count:]) for logits in outputs]
        target = self.watched(self.with_prior(torch.stack(scales).mean(0)))
        consistency = pyramid_consistency(list(map(self.heads.distribution, scales)), self.heads.distribution(target))
        return {
            "labelled loss": torch.stack([self.objective(logits[:count], labeled) for logits in outputs]).mean(),
            "consistency": self.weight() * consistency,
        }


def pyramid_consistency(scales: list[Tensor], mean: Tensor) -> Tensor:
    log_mean, terms = mean.clamp_min(1e-8).log(), []
    for scale in scales:
        divergence = (mean * (log_mean - scale.clamp_min(1e-8).log())).sum(1, keepdim=True)
        trust = (-divergence).exp()
        terms.append(((scale - mean).square() * trust).mean() / (trust.mean() + 1e-8) + divergence.mean())
    return torch.stack(terms).mean()
