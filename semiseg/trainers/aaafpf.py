import torch
from torch import Tensor

from semiseg.networks.extractor import Extractor
from semiseg.perturbations.features import adaptive_noise, distinctiveness
from semiseg.records.settings import Settings
from semiseg.trainers.options import Option
from semiseg.trainers.unimatch import UniMatch


class AAAFPF(UniMatch):
    """UniMatch with AAAFPM: at one skip, noise that spares distinctive voxels takes the place of dropout.

    L is UniMatch's. The skip gets noise of std sigma_max · (1 - distinctiveness), which we reconstructed from the
    AAAFPF supplement.
    """

    reference = "the AAAFPF supplement; we have neither its main text nor its code"
    caveat = "reconstruction"
    options = UniMatch.options | {
        "sigma_max": Option(0.2, "the noise's largest standard deviation"),
        "stage": Option(2, "the skip that gets noise; 1 is full resolution", 1, 8),
        "fixed_noise": Option(False, "sigma_max everywhere (BGN)"),
        "extractor": Option("encoder", "the network's own, or a timm model to download, such as convnextv2_tiny"),
    }

    @classmethod
    def without_effect(cls, settings: Settings) -> dict[str, str]:
        unused = super().without_effect(settings)
        if settings["no_dropout_stage"] == settings["stage"]:
            unused["no_dropout_stage"] = "that skip gets noise, and no dropout anyway"
        return unused | ({"extractor": "fixed_noise is true"} if settings["fixed_noise"] else {})

    def build(self) -> None:
        super().build()
        self.require_stage("stage")
        name = self.settings["extractor"]
        self.extractor = None if name == "encoder" else Extractor(name).to(self.device)

    def perturb(self, skips: list[Tensor], image: Tensor) -> list[Tensor]:
        index = self.settings["stage"] - 1
        perturbed = self.dropped(skips, index + 1, self.settings["no_dropout_stage"])
        distinct: Tensor | float = 0.0
        if not self.settings["fixed_noise"]:
            with torch.no_grad(), self.autocast():
                stages = self.extractor(image) if self.extractor else skips
            distinct = distinctiveness(stages, skips[index].shape[2:])
        perturbed[index] = adaptive_noise(skips[index], distinct, self.settings["sigma_max"])
        return perturbed
