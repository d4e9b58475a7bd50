import torch
from torch import Tensor

from semiseg.engine.ema import ema_update, frozen_copy
from semiseg.perturbations.components import largest_component
from semiseg.perturbations.mixes import box_mask
from semiseg.perturbations.patches import Patches, join
from semiseg.records.checkpoint import Stage
from semiseg.records.settings import Settings
from semiseg.trainers.base import Losses, Trainer
from semiseg.trainers.options import COMMON, PAPER, Option


class BCP(Trainer):
    """Bidirectional copy-paste: a labelled box goes into an unlabelled image, and the other way round.

    L = the sum over the four regions of (CE + Dice) / 2, times pseudo_weight where the labels are the teacher's
    (Bai et al., 2023).
    """

    reference = "Bai et al., 2023"
    options = COMMON | {
        "largest_component": Option(
            "auto", "keep one object per class in pseudo-labels; auto if the labels do", choices=("auto", "on", "off")
        ),
        "pseudo_weight": Option(0.5, "weight of the pseudo-labelled regions"),
    }
    fast = {"pretraining": 0.25}
    paper = PAPER | {"steps": 40000, "pretraining": 0.25}

    @classmethod
    def unlabeled_multiple(cls, settings: Settings) -> int:
        return 2

    def build(self) -> None:
        super().build()
        self.teacher = frozen_copy(self.student).eval()

    def on_stage_start(self, stage: Stage) -> None:
        ema_update(self.teacher, self.student, decay=0)

    def after_update(self) -> None:
        ema_update(self.teacher, self.student, self.recent(0.99))

    def labeled_losses(self, labeled: Patches) -> Losses:
        return super().labeled_losses(labeled.paste(labeled.rolled(1), self.box(labeled.image)))

    def losses(self, labeled: Patches, unlabeled: Tensor) -> Losses:
        pseudo = self.cleaned(self.pseudo_label(unlabeled, self.predict(self.teacher, unlabeled)))
        pseudo_a, pseudo_b = pseudo._replace(image=self.augmented(unlabeled)).halves()
        repeated = join([labeled] * -(-len(unlabeled) // len(labeled.image)))
        real_a, real_b = repeated.map(lambda tensor: tensor[: len(unlabeled)]).halves()
        box = self.box(unlabeled)
        inward, outward = pseudo_a.paste(real_a, box), real_b.paste(pseudo_b, box)
        on_inward, on_outward = self.together(self.student, inward.image, outward.image)

        def within(region: Tensor, logits: Tensor, patches: Patches) -> Tensor:
            return self.objective(logits, patches._replace(weight=patches.weight * region))

        pseudo_loss = within(1 - box, on_inward, inward) + within(box, on_outward, outward)
        return {
            "labelled loss": within(box, on_inward, inward) + within(1 - box, on_outward, outward),
            "pseudo-label loss": self.settings["pseudo_weight"] * pseudo_loss,
        }

    def box(self, like: Tensor) -> Tensor:
        """One for the whole batch, two thirds of each side."""
        return box_mask(like[:1], [like.new_full([1] * like.ndim, 2 / 3)] * (like.ndim - 2))

    def cleaned(self, pseudo: Patches) -> Patches:
        choice = self.settings["largest_component"]
        if choice == "off" or (choice == "auto" and not self.plans.info.single_objects):
            return pseudo
        objects = largest_component(pseudo.target[:, self.heads.foreground])
        background = [] if self.heads.regions else [1 - objects.sum(1, keepdim=True)]
        return pseudo._replace(target=torch.cat([*background, objects], 1))
