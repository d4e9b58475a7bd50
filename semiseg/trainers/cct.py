import torch
from torch import Tensor

from semiseg.networks.interface import Decoders
from semiseg.perturbations.features import element_dropout, feature_noise, peak_dropout
from semiseg.perturbations.patches import Patches
from semiseg.trainers.base import Losses, RampedTrainer, squared_error


class CCT(RampedTrainer):
    """Cross-consistency: three auxiliary decoders, each on perturbed skips, match the main one (Ouali et al., 2020).

    L = the four decoders' mean L_sup + w(t) · the mean of MSE(auxiliary(u), main(u)).
    """

    reference = "Ouali et al., 2020, as in SSL4MIS"
    perturbations = [feature_noise, element_dropout, peak_dropout]

    def build(self) -> None:
        self.student = self.new_network()
        self.auxiliaries = Decoders([self.new_network(fresh=True) for _ in self.perturbations])
        self.optimizer = self.new_optimiser(self.student, self.auxiliaries)
        self.export(self.student)

    def losses(self, labeled: Patches, unlabeled: Tensor) -> Losses:
        count = len(labeled.image)
        with self.autocast():
            skips = self.student.skips(torch.cat([labeled.image, self.augmented(unlabeled)]))
        outputs = [self.logits(self.student.decode, skips)]
        for decoder, perturb in zip(self.auxiliaries, self.perturbations):
            outputs.append(self.logits(decoder, [perturb(skip) for skip in skips]))  # type: ignore[operator]
        main, *others = (self.heads.probabilities(logits[count:]) for logits in outputs)
        target = self.watched(self.with_prior(main))
        # The main decoder's own error is 0 wherever the prior leaves its output as it is.
        errors = torch.stack([squared_error(each, target) for each in (main, *others)])
        return {
            "labelled loss": torch.stack([self.objective(logits[:count], labeled) for logits in outputs]).mean(),
            "consistency": self.weight() * errors.sum() / len(others),
        }
