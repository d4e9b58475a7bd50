from torch import Tensor

from semiseg.perturbations.patches import Patches
from semiseg.records.settings import Settings
from semiseg.trainers.base import Losses
from semiseg.trainers.mixing import MixingTrainer
from semiseg.trainers.options import PAPER


class EMASM2C(MixingTrainer):
    """The default. A weight-averaged teacher labels clean images, and the student learns them mixed by SM²C.

    L = L_sup + w(t) · (CE + Dice)(student(mix(u)), mix(q)) / 2, over the voxels where the teacher's hard labels q
    reach the threshold. It joins the SM²C paper's mix to the teacher of Tarvainen and Valpola, 2017.
    """

    reference = "ours, from SM²C and Mean Teacher"
    fast = {"mosaic": False, "pretraining": 0.15}
    paper = PAPER | {"mosaic": False, "average": 0.99}
    guided = {"threshold": 0.8, "pretraining": 0.3, "jitter": False}
    self_training = {
        "full": {},
        "gentle": {"mix": "cutmix", "threshold": 0.0, "pretraining": 0.5},
        "none": {"consistency": 0.0},
    }

    @classmethod
    def title(cls, settings: Settings) -> str:
        return super().title(settings) + " (no self-training)" * (not cls.uses_unlabeled(settings))

    @classmethod
    def uses_unlabeled(cls, settings: Settings) -> bool:
        return settings["consistency"] > 0

    def losses(self, labeled: Patches, unlabeled: Tensor) -> Losses:
        teacher = self.predict(self.network, unlabeled)
        mixed = self.mixed(self.pseudo_label(unlabeled, teacher, self.settings["threshold"]))
        if mixed.image.shape[1:] == labeled.image.shape[1:]:
            on_labeled, on_mixed = self.together(self.student, labeled.image, mixed.image)
        else:
            on_labeled, on_mixed = (self.logits(self.student, patches.image) for patches in (labeled, mixed))
        weight = self.settings["consistency"] * (self.progress / 0.1).clamp(max=1).square()
        return {
            "labelled loss": self.objective(on_labeled, labeled),
            "mixed loss": weight * self.objective(on_mixed, mixed),
        }
