import torch
from torch import Tensor, nn

from semiseg.perturbations.patches import Patches
from semiseg.trainers.base import Losses, RampedTrainer


class CPS(RampedTrainer):
    """Cross pseudo supervision: two differently initialised networks learn each other's hard labels.

    For each, L = L_sup + w(t) · CE(f(u), the other's hard labels), from Chen et al., 2021.
    """

    reference = "Chen et al., 2021, as in SSL4MIS"

    def build(self) -> None:
        self.student, self.partner = self.new_network(), self.new_partner()
        self.optimizer = self.new_optimiser(self.student, self.partner)
        self.export(self.student)
        self.also_scored = {"partner": self.partner}

    def new_partner(self) -> nn.Module:
        return self.new_network(fresh=True)

    def cross_loss(self, logits: Tensor, others: Patches) -> Tensor:
        return self.weight() * self.objective.cross_entropy(logits, others)

    def labeled_losses(self, labeled: Patches) -> Losses:
        partner = self.objective(self.logits(self.partner, labeled.image), labeled)
        return super().labeled_losses(labeled) | {"partner's labelled loss": partner}

    def losses(self, labeled: Patches, unlabeled: Tensor) -> Losses:
        return self.exchange(labeled, unlabeled)[0]

    def exchange(self, labeled: Patches, unlabeled: Tensor) -> tuple[Losses, Tensor]:
        """The four losses, and both networks' probabilities for the unlabelled images."""
        view = self.augmented(unlabeled)
        own_labeled, own = self.together(self.student, labeled.image, view)
        partner_labeled, partner = self.together(self.partner, labeled.image, view)
        probabilities = [self.heads.probabilities(logits) for logits in (own, partner)]
        own_labels, partner_labels = (self.pseudo_label(view, each) for each in probabilities)
        losses = {
            "labelled loss": self.objective(own_labeled, labeled),
            "partner's labelled loss": self.objective(partner_labeled, labeled),
            "cross loss": self.cross_loss(own, partner_labels),
            "partner's cross loss": self.cross_loss(partner, own_labels),
        }
        return losses, torch.stack(probabilities)
