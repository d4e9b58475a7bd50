"""The mixed view of the SM²C paper, with each of its ablations as an option."""

from semiseg.errors import SemisegError
from semiseg.perturbations import mixes, sm2c
from semiseg.perturbations.intensity import colour_jitter, input_noise
from semiseg.perturbations.patches import Patches
from semiseg.perturbations.spatial import draw_grid, warp
from semiseg.records.settings import Settings
from semiseg.trainers.base import Trainer
from semiseg.trainers.options import COMMON, Option


class MixingTrainer(Trainer):
    options = COMMON | {
        "mix": Option("sm2c", "the perturbation", choices=("sm2c", "ordinary", "cutmix", "cowmix", "classmix", "none")),
        "mosaic": Option(True, "SM²C part 1: tile four images; false feeds the tiles as a larger batch"),
        "paste": Option(True, "SM²C part 2: paste predicted objects between images"),
        "jitter": Option(True, "SM²C part 3: warp each object before pasting it"),
        "sigma": Option(4, "SM²C's object groups per image, its own included", 1, 16, planned=True),
        "deform": Option(False, "extra technique 1: warp whole images before mixing"),
        "cutout": Option(False, "extra technique 2: blank one box in each image"),
        "noise": Option(False, "extra technique 3: colour jitter and Gaussian noise"),
        "threshold": Option(0.95, "confidence below which a pseudo-label is left out", 0, 1),
        "consistency": Option(1.0, "final weight of the loss on mixed images"),
    }

    @classmethod
    def unlabeled_multiple(cls, settings: Settings) -> int:
        return 4 if settings["mix"] == "sm2c" and settings["mosaic"] else 1

    @classmethod
    def validate(cls, settings: Settings) -> None:
        if settings["mix"] == "sm2c" and settings["jitter"] and not settings["paste"]:
            raise SemisegError("SM²C's jitter (part 3) needs its paste (part 2). Set jitter=false too.")

    @classmethod
    def without_effect(cls, settings: Settings) -> dict[str, str]:
        unused = super().without_effect(settings)
        if settings["mix"] != "sm2c":
            return unused | dict.fromkeys(("mosaic", "paste", "jitter", "sigma"), f"mix is {settings['mix']}")
        if not settings["paste"]:
            return unused | {"sigma": "paste is false"}
        return unused

    def mixed(self, patches: Patches) -> Patches:
        settings, symmetries, mix = self.settings, self.batches.symmetries, self.settings["mix"]
        is_fast, features = settings.augmentation == "fast", self.plans.feature_channels
        jitter = sm2c.FAST_JITTER if is_fast else sm2c.PAPER_JITTER
        if settings["deform"]:
            patches = warp(patches, draw_grid(patches.image, jitter, symmetries), features=features)
        if mix == "sm2c" and settings["paste"]:
            probability, moves = sm2c.FAST_CHANCE if is_fast else None, jitter if settings["jitter"] else None
            patches = sm2c.paste_objects(
                patches, settings["sigma"], self.heads.foreground, probability, moves, symmetries, features=features
            )
        elif mix in ("cutmix", "cowmix", "classmix"):
            donor = patches.rolled(1)
            masks = {
                "cutmix": lambda: mixes.cutmix_mask(donor.image, 0.5, 0.5),
                "cowmix": lambda: mixes.cowmix_mask(donor.image),
                "classmix": lambda: mixes.classmix_mask(donor.target),
            }
            patches = patches.paste(donor, masks[mix]())
        image = self.strong(patches.image) if mix == "ordinary" else self.augmented(patches.image)
        patches = patches._replace(image=input_noise(colour_jitter(image)) if settings["noise"] else image)
        if settings["cutout"]:
            patches = sm2c.cutout(patches)
        return patches.map(sm2c.mosaic) if mix == "sm2c" and settings["mosaic"] else patches
