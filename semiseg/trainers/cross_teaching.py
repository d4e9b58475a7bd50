from torch import Tensor, nn

from semiseg.errors import SemisegError
from semiseg.networks.swin import SwinUNet
from semiseg.perturbations.packing import CELL
from semiseg.perturbations.patches import Patches
from semiseg.records.settings import Settings
from semiseg.trainers.cps import CPS
from semiseg.trainers.options import PAPER, Option


class CrossTeaching(CPS):
    """CPS between the U-Net, which is exported, and a Swin-UNet (Luo et al., 2022).

    For each, L = L_sup + w(t) · Dice(f(u), the other's hard labels).
    """

    reference = "Luo et al., 2022"
    options = CPS.options | {
        "transformer_width": Option(32, "the Swin-UNet's first width; 96 is Swin-T", 32, 96),
        "pretrained": Option(False, "download Swin-T's ImageNet weights, as the paper does"),
    }
    paper = PAPER | {"patch": 224, "labeled_batch": 8, "unlabeled_batch": 8, "transformer_width": 96}

    @classmethod
    def title(cls, settings: Settings) -> str:
        caveats = ["small"] * (settings["transformer_width"] < 96) + ["not pretrained"] * (not settings["pretrained"])
        return f"{cls.__name__} (Swin-UNet {', '.join(caveats)})" if caveats else cls.__name__

    @classmethod
    def validate(cls, settings: Settings) -> None:
        if settings["transformer_width"] % 32 or (settings["pretrained"] and settings["transformer_width"] != 96):
            raise SemisegError("transformer_width must be 32, 64 or 96, and 96 with pretrained=true.")

    def new_partner(self) -> nn.Module:
        width, pretrained = self.settings["transformer_width"], self.settings["pretrained"]
        channels = len(self.plans.channels) + self.plans.feature_channels // CELL**2
        network = SwinUNet(channels, self.heads.count, self.plans.patch, width, pretrained)
        return network.to(self.device)

    def cross_loss(self, logits: Tensor, others: Patches) -> Tensor:
        return self.weight() * self.objective.dice(logits, others)
